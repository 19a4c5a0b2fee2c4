/* The clients that have shown tokens, and how many connections each of them holds. */
#pragma once

#include "base/table.h"
#include "enforce/enforcer.h"
#include "proxy/auth/token.h"

/* Zeroed is empty. */
struct identities {
    bool are_needed;
    struct table holders;
    struct remembered *remembered;
};

/* One connection's. `client` is what the enforcer and the log know it by. */
struct identity {
    struct client client;
    struct token token;
    struct holder *holder; /* NULL if it only says whose a denial is */
};

/* The token in a Proxy-Authorization field's value, or nothing. It may point into `decoded`. */
struct cursor identity_find_token(struct cursor value, struct buffer *decoded);

/* As token_verify, with a cache. */
const char *identities_verify(struct identities *identities, struct cursor text,
                              struct cursor keyring, struct token *token);

/* Replaces `*identity`. False if that name now has over `most` connections, or memory ran out. */
bool identity_adopt(struct identities *identities, struct identity **identity,
                    const struct token *token, size_t most);

/* These two take NULL. After the first, the connection no longer counts against its client. */
void identity_uncount(struct identities *identities, struct identity *identity);
void identity_free(struct identities *identities, struct identity *identity);

void identities_free(struct identities *identities);
