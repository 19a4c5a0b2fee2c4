/*
 * The hosts that package clients are set up for, from their own files and variables. No client is
 * run, and nothing of a URL is kept but its host and port.
 */
#pragma once

#include "base/buffer.h"
#include "base/list.h"
#include "launcher/setup/tokens.h"

struct registry {
    char *rule;
    char *source; /* a file or a variable, in printable ASCII */

    /*
     * A project's file named an address, a local name or an unusual port. A clone or a workload
     * may have written that, so it is shown and not allowed.
     */
    bool is_doubtful;

    struct tokens_registry place; /* less its source */
};

/* Zeroed is empty. */
struct registries {
    struct registry *items;
    size_t count;
    bool failed;  /* memory ran out */
    bool is_full; /* some were left out, and the user was told */
};

struct registries_source {
    const char *name;
    bool is_project;
};

enum {
    REGISTRIES_MAX = 64
};

struct registries_client;

/* npm, apt, conda or pip; else NULL. */
const struct registries_client *registries_client(const char *name);

/*
 * Adds those of the client's settings; and if asked, its default unless they replace that. False if
 * there is no memory.
 */
bool registries_read(const struct registries_client *client, bool with_default,
                     struct registries *found);

/* The same for the text of one of the client's files, with no I/O and no default. */
bool registries_parse(const struct registries_client *client, struct cursor text,
                      struct registries_source source, struct registries *found);

/* Whether the table of tools knows where a client of this name keeps its registries. */
bool registries_knows(const char *client);

/* Adds those of that client, or with NULL of each for which there is no registries_client. */
void registries_add_found(struct registries *found, const struct tokens *tokens,
                          const char *client);

/* Whether `rule` is the registry that npm uses with no settings. */
bool registries_is_npm_default(const char *rule);

/* Adds the host of an http, https or ssh URL unless it is there. False if `url` is no such URL. */
bool registries_add_url(struct registries *found, struct cursor url,
                        struct registries_source source);

/*
 * Reads a regular file of at most 64 MiB. If there is a file and it cannot be read, the user is
 * told and `content` has failed.
 */
bool registries_read_file(const char *path, struct buffer *content);

/* Where a program on PATH really is; malloc'd, or NULL. */
char *registries_find_program(const char *name);

void registries_free(struct registries *found);
