/*
 * The table of tools: what a sandbox gets of the user's set-up for each. No tool has code.
 *
 * A list is one string, with spaces between its words. A place is a path that starts with "~",
 * with "$NAME" or, for the project's, with neither. A variable that is not set has the default that
 * tools.c gives it; with none, there is no such place.
 */
#pragma once

#include "launcher/setup/filter.h"

enum key_use {
    KEY_DROP,
    KEY_KEEP,   /* less the logins of its URLs, and unless it looks like a credential */
    KEY_SWITCH, /* a package client's: kept if it is a boolean or a small number */

    /* Credentials: a secret's placeholder takes their place, or else they are dropped. */
    KEY_TOKEN,
    KEY_TOKEN_BASE64,
    KEY_LOGIN_BASE64, /* "USER:PASSWORD" */

    /* These are kept too, and tell `init` of a host. */
    KEY_REGISTRY,       /* takes the place of the default */
    KEY_EXTRA_REGISTRY, /* is used beside it */
    KEY_MODULE_HOSTS,   /* Go's patterns */
    KEY_ID,             /* the name of the registry in its table */
    KEY_REPLACES,       /* unless it is false, the default is not used */
    KEY_MIRROR_OF,      /* likewise, if it has Maven Central */

    /* These name files, which is heeded only if no workload can have written the setting. */
    KEY_INCLUDE,      /* its settings are carried in the setting's place */
    KEY_PATH,         /* it is shown, read-only */
    KEY_SIGNING_KEY,  /* ssh's: the public key is carried in the setting's place */
    KEY_INSTALLATION, /* a variable's: it is shown as if its bin were on PATH */

    KEY_SIGNS,          /* if it is true, the user is told what signing needs */
    KEY_SIGNING_FORMAT, /* which depends on this */
};

/* The first row that matches a name decides, and a name that none matches is dropped. */
struct tool_key {
    const char *names; /* globs; a file's keys match in either case */
    enum key_use use;
};

struct tool_file {
    const char *inside; /* under the sandbox's home */
    void (*filter)(struct filter *filter, struct cursor text);
    const struct tool_key *keys; /* up to a zeroed one */
    const char *places;          /* all are read, in this order, into the one file */
    const char *instead;         /* places: the first that there is stands for all of `places` */

    /* Where it goes in a kept home, so that `inside` is the workload's own, and lasts. */
    const char *beneath;

    const char *project; /* places with the same syntax, which only tell of registries */
};

struct tool {
    const char *name;
    const struct tool_file *files;    /* up to a zeroed one */
    const struct tool_key *variables; /* likewise; those of the caller's that are passed */

    /* Places. With a program or a part of PATH in the first, all are shown, and their variables
     * set. */
    const char *folders;
    const char *layered;     /* places that, if shown, can be written until the run ends */
    const char *markers;     /* beside a bin folder, one of these makes it an installation */
    const char *credentials; /* hidden at the top of any folder that is shown for a tool */

    /* It is in use if the command is one of `programs`, or something is at one of `signs`. Then: */
    const char *programs, *signs;
    const char *caches;  /* places in the home: folders that are kept, apart for each project */
    const char *sets;    /* NAME=PLACE: variables that are set inside */
    bool has_registries; /* tokens.c judges its settings */
    bool shows_in_use;   /* by a sign, `folders` are shown, whatever PATH has */
};

/* Up to a zeroed one. */
extern const struct tool tools[];

/* Takes the next word of a list, which may be NULL. */
bool tools_next_word(const char **list, char word[PATH_MAX]);

/* Runs its statement with `word` as each of the list's. */
#define FOR_EACH_WORD(word, list)                                                                  \
    for (const char *word##_rest = (list); tools_next_word(&word##_rest, word);)

/* `keys` may be NULL. `flags` are fnmatch's. */
enum key_use tools_key_use(const struct tool_key *keys, const char *name, int flags);

/* Spells out a place, by the caller's variables. A project's stays relative. False if there is
 * none.
 */
bool tools_locate(const char *place, const char *home, char path[PATH_MAX]);

/* Likewise, but as a sandbox would with none of those variables. */
bool tools_locate_default(const char *place, const char *home, char path[PATH_MAX]);

/* The list of places that a file is read from: its `places`, or the one in `word`. */
const char *tools_places(const struct tool_file *file, const char *home, char word[PATH_MAX]);

/* Whether something is at one of the tool's `signs`, for a project in `folder`. */
bool tools_has_sign(const struct tool *tool, const char *home, const char *folder);
