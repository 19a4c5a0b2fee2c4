#include "proxy/auth/identity.h"

#include "base/base64.h"
#include "base/hash.h"

enum {
    REMEMBERED_MAX = 4096
};

/* One name's connections. */
struct holder {
    struct table_entry link;
    size_t connections;
};

/* A signature costs more to check than the rest of a connection does. */
struct remembered {
    struct digest digest;
    struct token token;
};

const char *identities_verify(struct identities *identities, struct cursor text,
                              struct cursor keyring, struct token *token)
{
    struct digest digest = digest_bytes(text);
    struct remembered *slot;
    const char *fault;

    if (cursor_at_end(&text))
        return "it has no token";
    identities->remembered = identities->remembered ?: calloc(REMEMBERED_MAX, sizeof(*slot));
    if (!identities->remembered)
        return token_verify(text, keyring, token);
    slot = &identities->remembered[hash_bytes(cursor_from_string(digest.text), 0) % REMEMBERED_MAX];
    if (strcmp(slot->digest.text, digest.text) == 0) {
        *token = slot->token;
        return NULL;
    }
    fault = token_verify(text, keyring, token);
    if (!fault)
        *slot = (struct remembered){digest, *token};
    return fault;
}

void identity_uncount(struct identities *identities, struct identity *identity)
{
    struct holder *holder = identity ? STEAL(identity->holder) : NULL;

    if (holder && --holder->connections == 0) {
        table_remove(&identities->holders, &holder->link);
        free(holder);
    }
}

void identity_free(struct identities *identities, struct identity *identity)
{
    identity_uncount(identities, identity);
    free(identity);
}

static struct holder *need_holder(struct table *holders, uint64_t hash)
{
    struct table_entry *entry = table_first(holders, hash);
    AUTO_FREE struct holder *holder = entry ? NULL : calloc(1, sizeof(*holder));

    if (entry)
        return CONTAINER_OF(entry, struct holder, link);
    return holder && table_insert(holders, &holder->link, hash) ? STEAL(holder) : NULL;
}

bool identity_adopt(struct identities *identities, struct identity **identity,
                    const struct token *token, size_t most)
{
    uint64_t hash = hash_bytes(cursor_from_string(token->name), 0);
    struct identity *made = malloc(sizeof(*made));
    struct holder *holder = made ? need_holder(&identities->holders, hash) : NULL;

    if (!holder) {
        free(made);
        return false;
    }
    *made = (struct identity){
        {made->token.name, made->token.role, hash, token->expires}, *token, holder};
    holder->connections++;
    identity_free(identities, *identity);
    *identity = made;
    return holder->connections <= most;
}

/* RFC 6750 §2.1; and RFC 7617, where the token is the password, or the user if there is none. */
struct cursor identity_find_token(struct cursor value, struct buffer *decoded)
{
    struct cursor password, user = {0};

    if (cursor_skip_prefix_caseless(&value, "Bearer "))
        return cursor_trim(value);
    if (!cursor_skip_prefix_caseless(&value, "Basic ") ||
        !base64_decode(cursor_trim(value), BASE64_STANDARD, decoded))
        return user;
    password = buffer_view(decoded);
    cursor_take_until(&password, ':', &user);
    return cursor_at_end(&password) ? user : password;
}

void identities_free(struct identities *identities)
{
    table_free(&identities->holders, NULL);
    free(identities->remembered);
}
