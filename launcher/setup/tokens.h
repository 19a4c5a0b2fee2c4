/*
 * The registries that the user's package clients are set up for, and the tokens that they keep for
 * them. The vault takes the values from here, the launcher their placeholders, and `init` the
 * hosts.
 *
 * A placeholder follows from where its token is written, and never from the value. So the vault and
 * the launcher agree on it, and it outlasts a renewal.
 */
#pragma once

#include "launcher/setup/tools.h"
#include "policies/policy.h"

#define TOKENS_ID_MAX 128

/* Each half of a login is one. */
struct token {
    char placeholder[sizeof("fwctl-placeholder-") + 16];
    char *value;
    const struct tool *tool;
    struct hostname host;   /* empty if the token is for whichever registry has its `id` */
    uint16_t port;          /* 0 for any */
    char id[TOKENS_ID_MAX]; /* the client's own name for the registry */
};

struct tokens_registry {
    const struct tool *tool;
    struct host host;
    uint16_t port;
    bool is_tls, has_login;
    bool is_project;   /* a project's file names it, so it says nothing of where a token may go */
    bool is_forge;     /* a host of Go's modules, whose login is for more than packages */
    bool has_variable; /* a project's file has the client send it the variable `id` */
    bool has_id;
    char id[TOKENS_ID_MAX];
    char *source; /* a file or a variable */
};

/* Zeroed is empty. */
struct tokens {
    struct token *items;
    size_t count;
    struct tokens_registry *registries;
    size_t registry_count;
    struct strings replaced; /* the tools whose public registry is not used */
    bool failed;             /* memory ran out */
};

/* Reads the caller's files and variables; with `reads_project`, the working directory's too. */
bool tokens_find(struct tokens *tokens, const char *home, bool reads_project);

/* The same for the text of one of the user's files, with no I/O. */
void tokens_parse(struct tokens *tokens, const struct tool *tool, const struct tool_file *file,
                  struct cursor text);

/* As in the clients, a later token takes the place of an earlier one with its placeholder. */
void tokens_add(struct tokens *found, struct token token, struct cursor value);
struct token *tokens_get(const struct tokens *tokens, const char *placeholder);

/* It copies the source. */
void tokens_add_registry(struct tokens *tokens, struct tokens_registry registry);

/* Wipes the values. */
void tokens_free(struct tokens *tokens);

/* How sure it is that the user has a token for a registry. */
enum tokens_tie {
    TIE_NONE,
    TIE_ID,       /* only a project's file says that the token with this id goes there */
    TIE_ANY_USE,  /* ~/.netrc has one, but only a project's file says that the host is a registry */
    TIE_VARIABLE, /* only a project's file says that this variable goes there */
    TIE_OWN,
};

enum tokens_tie tokens_find_tie(const struct tokens *tokens,
                                const struct tokens_registry *registry);

/* Whether a secret can be sent there: over TLS, and to a name. */
bool tokens_can_reach(const struct tokens_registry *registry);

/* The item of a policy's `secrets` that has it sent. */
void tokens_write_secret(const struct tokens_registry *registry, enum tokens_tie tie,
                         struct buffer *text);

/* Whether `secret` has this token sent. */
bool tokens_belong_to(const struct tokens *tokens, const struct token *token,
                      const struct secret *secret);

/*
 * Judges a package client's setting. A token gives way to its placeholder if one of `secrets` is
 * for it, and is taken out if none is. A registry is always carried, if need be as a name that
 * leads nowhere, since without it the client would ask a public one for private packages.
 * No variable's value comes out of a setting that is not trusted.
 */
bool tokens_carry(const struct tokens *tokens, const struct secrets *secrets, enum key_use use,
                  bool is_trusted, struct setting *setting);

/* If not, tokens_carry needs no tokens for it. */
bool tokens_may_be_in(enum key_use use, const struct setting *setting);
