/*
 * The steps that build a view, by file. Those that take no error record a failure in the view, or
 * want of memory in the plan, and the launch then stops.
 */
#pragma once

#include "launcher/fs/view.h"
#include "launcher/workload/command.h"

/* The system's folders, /dev, /proc and the scratch space. */
void system_plan(struct view *view);
bool system_gives_device(const char *path);

/* Not for a view with no mounts, since the real /var/tmp may hold fwctl's state. */
void system_plan_var(struct view *view);

/* Which folder is the home; what is mounted there; and the files that it starts with. */
void home_find(struct view *view);
bool home_plan(struct view *view, struct error *error);
void home_seed(struct view *view, const char *name, struct buffer *text);
void home_seed_known_hosts(struct view *view);

/*
 * These take a path from the home, such as ".npmrc", and come after hide_plan. A grant of the same
 * path wins over them. home_put gives a writable file that is fresh at each start; home_copy and
 * home_keep do what a preset's entry of filesystem.copy and filesystem.per_project does.
 */
void home_put(struct view *view, const char *name, struct cursor bytes);
void home_copy(struct view *view, const char *name);
void home_keep(struct view *view, const char *name);
void home_plan_copies(struct view *view);
void home_plan_per_project(struct view *view);

/* The last step: settles the plan, and makes on the host what it needs for the home. */
bool home_settle(struct view *view, struct error *error);
bool home_open_per_project(struct view *view, const struct mount *mount, struct error *error);
void home_leave(struct view *view);

/* Where the home is mounted; and a path beneath that, less that. */
const char *home_place(const struct view *view);
const char *home_relative(const struct view *view, const char *path);

/* A policy's path as one beneath home_place. If it is none, the view fails: "cannot VERB ...". */
bool home_locate(struct view *view, const char *written, const char *verb, char path[PATH_MAX]);

/* The user's name, groups and home in /etc; and a terminfo entry that the system lacks. */
void user_plan_names(struct view *view, struct strings *environment);
void user_plan_terminal(struct view *view, struct strings *environment);

void etc_hide_secrets(struct view *view);
bool etc_plan(struct view *view, struct error *error);

/* Lets /etc, or a folder in it, hold more than the host's. False if it is granted or hidden. */
bool etc_make_room(struct view *view, const char *folder);

/* Adds a file at any depth. One that the host has is left as it is, with a notice. */
void etc_add_file(struct view *view, const char *path, struct cursor text);

/* Adds `text` to a file directly in /etc, which need not exist. False if the view cannot have it.
 */
bool etc_append(struct view *view, const char *path, const char *text);

/* `original` with host names looked up in files and DNS alone. False if they already are. */
bool etc_rewrite_nsswitch(struct cursor original, struct buffer *rewritten);

/* The workspace and filesystem.read, write, sockets and devices. */
bool grants_plan(struct view *view, struct error *error);

/* These refuse what is past a ceiling: a grant; and the workspace or an entry of `copy`. */
bool ceiling_check_grant(struct view *view, enum mount_kind kind, const char *written,
                         const struct resolved_path *path, struct error *error);
bool ceiling_check_view(struct view *view, struct error *error);

/* These refuse a grant that a workload may have redirected, or that reaches fwctl's own folders. */
bool grants_check_links(const struct view *view, struct error *error);
bool grants_guard(struct view *view, struct error *error);

/* The report says which absent paths have appeared; the `end` record also gets those `held`. */
bool protect_plan(struct view *view, struct error *error);
void protect_report(const struct view *view, const struct strings *held, struct buffer *json);

/* Read-only if it exists, and otherwise watched: looked for again at the end. */
void protect_resolved(struct view *view, const struct resolved_path *resolved);
void protect_path(struct view *view, const char *folder, const char *path);
void protect_watch(struct view *view, const char *folder, const char *path);

void ssh_plan(struct view *view);

/* Carries the roots that the caller's variables name, and adds them to `all`. */
void company_roots_plan(struct view *view, struct strings *environment, struct buffer *all);

/* Has clients trust those and the launch's CA, by files and by variables. */
void stores_plan(struct view *view, const struct command *command, struct strings *environment);

/* Has Chromium and Chrome trust the certificate in `pem`. */
void browsers_trust(struct view *view, struct cursor pem);

/* filesystem.hide and secrets' files. */
bool hide_plan(struct view *view, struct error *error);
