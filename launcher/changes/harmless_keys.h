/* The keys of git's configuration that run nothing, and the values that they may have. */
#pragma once

#include "base/gitconfig.h"

/* Bounds on a file that is judged. They keep the time linear, and are far above any real file. */
enum {
    HARMLESS_ITEMS_MAX = 100000,
    HARMLESS_HEADER_MAX = 1024,
};

enum harmless_flag {
    /* Where the key may be set. */
    KEY_NEW = 1 << 0,       /* a repository that the workload made */
    KEY_SUBMODULE = 1 << 1, /* the same, once its core.worktree has been checked */
    KEY_USER = 1 << 2,      /* the user's `config` */
    KEY_WORKTREE = 1 << 3,  /* a config.worktree */
    KEY_SEQUENCER = 1 << 4, /* sequencer/opts */

    /* What else holds in the user's files. */
    KEY_FIXED = 1 << 5,    /* a value that is there may not be replaced */
    KEY_STAYS = 1 << 6,    /* or removed */
    KEY_URL = 1 << 7,      /* it is an https or ssh URL */
    KEY_REMOTE = 1 << 8,   /* it names a remote */
    KEY_REFSPEC = 1 << 9,  /* it writes only to its own remote's tracking branches */
    KEY_LAZY = 1 << 10,    /* any command may then fetch, so the remote must be the user's own */
    KEY_UPGRADE = 1 << 11, /* it may only become 1 */
};

struct harmless_key {
    const char *name; /* as for gitconfig_is() */
    bool (*check)(struct cursor value);
    unsigned flags;
};

/* The row for the setting that was just read, if git reads it as we do and its value passes. */
const struct harmless_key *harmless_key_find(const struct gitconfig *config);

bool harmless_is_secure_url(struct cursor url);
bool harmless_is_tracking_refspec(struct cursor refspec, struct cursor remote);

/* A relative path that, by its spelling, stays in the working tree and out of .git. */
bool harmless_is_inner_path(struct cursor path);

bool harmless_is_strategy(struct cursor name);
bool harmless_is_strategy_option(struct cursor option);
bool harmless_is_signing_key(struct cursor key);

/* `choices` are separated by spaces. One that ends in '*' may go on with a plain value. */
bool harmless_is_one_of(struct cursor word, const char *choices);
