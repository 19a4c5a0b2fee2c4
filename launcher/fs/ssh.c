/*
 * ssh refuses an included configuration file that belongs to neither root nor the user, and in a
 * user namespace root's files belong to nobody. So each is covered with a copy that is the user's.
 */
#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include "launcher/fs/steps.h"

#define SSH_FOLDER "/etc/ssh"

enum {
    CONFIG_MAX = 1 << 20,
    DEPTH_MAX = 4
};

static void copy_includes(struct view *view, struct cursor text, unsigned depth);

/* A file that ssh would refuse outside is left for it to refuse inside. */
static void copy(struct view *view, const char *folder, const char *name, unsigned depth)
{
    AUTO_BUFFER struct buffer text = buffer_make(CONFIG_MAX);
    AUTO_RESOLVED_PATH struct resolved_path resolved;
    struct stat status;

    if (!view_find(view, &resolved, folder, name) || stat(resolved.real, &status) < 0 ||
        status.st_uid != 0 || status.st_mode & (S_IWGRP | S_IWOTH) ||
        plan_find(&view->plan, MOUNT_TEXT, resolved.real) ||
        !(path_is_within(resolved.real, "/etc") ||
          plan_find(&view->plan, MOUNT_INSTALLED, resolved.real)) ||
        !view_read(view, "/", resolved.real, &text))
        return;
    plan_add_text(&view->plan, MOUNT_TEXT, resolved.real, buffer_string(&text));
    view->plan.failed |= text.failed;
    copy_includes(view, buffer_view(&text), depth + 1);
}

static void copy_matches(struct view *view, struct cursor word, unsigned depth)
{
    char written[PATH_MAX], pattern[PATH_MAX], parent[PATH_MAX];
    AUTO_FOLDER DIR *folder = NULL;
    const struct dirent *entry;

    if (cursor_skip_prefix(&word, "\""))
        cursor_skip_suffix(&word, "\"");
    if (!cursor_to_string(word, written, sizeof(written)) ||
        !path_join(written[0] == '/' ? "/" : SSH_FOLDER, written, pattern))
        return;
    path_parent(pattern, parent);
    folder = opendir(parent);
    while ((entry = path_next_entry(folder)))
        if (fnmatch(path_name(pattern), entry->d_name, FNM_PERIOD) == 0)
            copy(view, parent, entry->d_name, depth);
}

static void copy_includes(struct view *view, struct cursor text, unsigned depth)
{
    struct cursor line, word;

    while (depth < DEPTH_MAX && cursor_take_field(&text, '\n', &line))
        if (cursor_take_word(&line, &word) && cursor_equals_caseless(word, "include"))
            while (cursor_take_word(&line, &word))
                copy_matches(view, word, depth);
}

void ssh_plan(struct view *view)
{
    AUTO_BUFFER struct buffer text = buffer_make(CONFIG_MAX);

    if (geteuid() != 0 && view_read(view, SSH_FOLDER, "ssh_config", &text))
        copy_includes(view, buffer_view(&text), 0);
}
