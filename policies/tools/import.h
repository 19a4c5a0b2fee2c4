/*
 * Reads another tool's allowlist or settings as the parts of a policy. The result never grants more
 * than the file did unless a note says so, and a note names all that was left out. No file is
 * opened, and nothing is run.
 */
#pragma once

#include "base/list.h"
#include "base/table.h"
#include "policies/policy.h"

#define AUTO_IMPORT CLEANUP(imported_free)

/* Each is a key of a policy. Rules are in canonical form, and format_item quotes any item. */
enum import_list {
    IMPORT_USE,
    IMPORT_ALLOW,
    IMPORT_DENY,
    IMPORT_READ,
    IMPORT_WRITE,
    IMPORT_HIDE,
    IMPORT_PROTECT,
    IMPORT_SOCKETS,
    IMPORT_LISTS
};

struct import_role {
    char *name;
    struct strings allow;
};

/* Whether a bare list of hosts, which does not say, is one to allow or to deny. */
enum import_sense {
    IMPORT_UNSAID,
    IMPORT_ALLOWS,
    IMPORT_DENIES,
};

/* Zeroed is empty. Each file that is read adds to it. */
struct imported {
    enum import_sense sense; /* the caller's to set */
    bool is_users;           /* the same: the file is ~/.claude/settings.json */
    bool is_read_only;       /* the workspace */
    bool had_items;          /* the latest file had some item, if only one that was there */
    struct table seen;
    const char *format;                 /* the name of the one that was read */
    struct strings lists[IMPORT_LISTS]; /* in the file's order, with no item twice */
    struct import_role *roles;
    size_t role_count;
    struct strings notes; /* printable ASCII, one line each: "line 7: not carried: ..." */
};

/*
 * `format` is a name, such as "init-firewall", or NULL to tell it from `path` and the bytes, which
 * may be UTF-8 or UTF-16. `path` is only looked at. The caller frees `import` whatever the result.
 */
bool import_read(const char *path, struct cursor bytes, const char *format, struct imported *import,
                 struct error *error);

/* Writes a whole policy, with the notes as comments. */
void import_write(const struct imported *import, const char *path, struct buffer *text);

/* Parts of one. `heading` goes before the items, if there are any. */
void import_write_list(const struct imported *import, enum import_list list, const char *heading,
                       struct buffer *text);
void import_write_roles(const struct imported *import, struct buffer *text);

/* The key that a list goes under, as in "network.allow". */
const char *import_key(enum import_list list);

/* How many items there are in all the lists and roles. */
size_t import_count(const struct imported *import);

void imported_free(struct imported *import);
