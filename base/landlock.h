/* Landlock's file rules, over whichever ABI the running kernel has. */
#pragma once

#include <stdint.h>

#include "base/error.h"

/* What a rule grants on a file, or on everything beneath a folder. */
enum landlock_grant {
    LANDLOCK_READ = 1,
    LANDLOCK_WRITE = 2,
    LANDLOCK_EXECUTE = 4,
    LANDLOCK_CONNECT = 8, /* to a Unix socket; from ABI 9 */
};

struct landlock {
    int fd;
    uint64_t handled;
};

/* The kernel's ABI version, or 0 if it has no Landlock. */
int landlock_abi(void);

/*
 * Starts a ruleset that denies all file access. From ABI 6, `scoped` also stops signals to, and
 * connections to the abstract sockets of, processes outside it.
 */
bool landlock_begin(struct landlock *ruleset, bool scoped, struct error *error);

/* Starts one that denies only LANDLOCK_EXECUTE, or only LANDLOCK_CONNECT. */
bool landlock_begin_only(struct landlock *ruleset, enum landlock_grant right, struct error *error);

/* `fd` may be an O_PATH descriptor. `grants` is a mask of enum landlock_grant. */
bool landlock_grant(struct landlock *ruleset, int fd, unsigned grants, struct error *error);

bool landlock_grant_path(struct landlock *ruleset, const char *path, unsigned grants,
                         struct error *error);

/* Applies the ruleset to this process, which must have no_new_privs, and closes it. */
bool landlock_enforce(struct landlock *ruleset, struct error *error);
