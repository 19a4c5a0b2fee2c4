/*
 * A filter reads a configuration file, asks its judge about each setting, and writes a new file of
 * those that may be carried. Nothing else is copied: no comment, and nothing that it does not
 * understand. It does no I/O. There is one for each syntax.
 */
#pragma once

#include <limits.h>

#include "base/buffer.h"

enum {
    FILTER_TEXT_MAX = 16 << 20
};

/* A list is judged one element at a time, each under the list's name. */
struct setting {
    char name[PATH_MAX];  /* with its sections, joined by dots: "registries.corp.index" */
    char value[PATH_MAX]; /* without its quotes */
};

struct filter {
    /* Whether to carry it. This may change it first, or filter an included file. */
    bool (*judge)(struct filter *filter, struct setting *setting);
    struct buffer text; /* what is carried */
    size_t unread;      /* how many items were not understood */
    size_t tables;      /* how many of TOML's have begun, which tells the items of a list apart */
    char section[PATH_MAX]; /* the last header in `text`, for a syntax that has includes */
};

void filter_git(struct filter *filter, struct cursor text);
void filter_toml(struct filter *filter, struct cursor text);
void filter_yaml(struct filter *filter, struct cursor text);

/* "KEY=VALUE" as in npm's file and Go's, Yarn 1's "KEY VALUE", and Python's configparser. */
void filter_npmrc(struct filter *filter, struct cursor text);
void filter_yarnrc(struct filter *filter, struct cursor text);
void filter_ini(struct filter *filter, struct cursor text);

/* A name is as in npm's file: "//HOST:PORT/:login" or "…/:password", with a star for the port. */
void filter_netrc(struct filter *filter, struct cursor text);

/* Names start afresh at an element that has an <id>, as in "server.ID.password". */
void filter_xml(struct filter *filter, struct cursor text);

/* A name is a keyword in lower case. An Include is judged only where it holds for every host. */
void filter_ssh(struct filter *filter, struct cursor text);

/* Each line is a value, named "line". Among patterns, a # starts a comment only at the margin. */
void filter_lines(struct filter *filter, struct cursor text);
void filter_patterns(struct filter *filter, struct cursor text);

/*
 * For a syntax that cannot rename a setting: judges `value`, and leaves what to write in `setting`.
 * False too if either does not fit, or the judge has changed the name.
 */
bool filter_ask(struct filter *filter, const char *name, struct cursor value,
                struct setting *setting);

/* Takes the login out of each URL in `text`, but for ssh's user. False if one may still hold one.
 */
bool filter_remove_logins(char *text);

/* The same for a setting's name, and its value. False too if either looks like a credential's. */
bool filter_clean_name(char *name);
bool filter_clean(struct setting *setting);
