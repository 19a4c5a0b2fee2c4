#include "proxy/identity.h"

#include "base/base64.h"
#include "base/hash.h"
#include "proxy/admission.h"
#include "proxy/auth/token.h"

enum {
    REMEMBERED_MAX = 4096
};

/* One name's connections. */
struct holder {
    struct table_entry link;
    size_t connections;
};

struct identity {
    struct client client;
    struct token token;
    struct holder *holder; /* NULL if it only says whose a denial is */
};

/* A signature costs more to check than the rest of a connection does. */
struct remembered {
    struct digest digest;
    struct token token;
};

static struct cursor keyring_of(const struct proxy *proxy)
{
    return buffer_view(&proxy->keys.items);
}

static const char *verify(struct proxy *proxy, struct cursor text, struct token *token)
{
    struct identities *identities = &proxy->identities;
    struct digest digest = digest_bytes(text);
    struct remembered *slot;
    const char *fault;

    identities->remembered = identities->remembered ?: calloc(REMEMBERED_MAX, sizeof(*slot));
    if (!identities->remembered)
        return token_verify(text, keyring_of(proxy), token);
    slot = &identities->remembered[hash_bytes(cursor_from_string(digest.text), 0) % REMEMBERED_MAX];
    if (strcmp(slot->digest.text, digest.text) == 0) {
        *token = slot->token;
        return NULL;
    }
    fault = token_verify(text, keyring_of(proxy), token);
    if (!fault)
        *slot = (struct remembered){digest, *token};
    return fault;
}

static struct identity *identity_of(const struct session *session)
{
    return session->who ? CONTAINER_OF(session->who, struct identity, client) : NULL;
}

static void stop_counting(struct session *session)
{
    struct identity *identity = identity_of(session);
    struct holder *holder = identity ? STEAL(identity->holder) : NULL;

    if (holder && --holder->connections == 0) {
        table_remove(&session->proxy->identities.holders, &holder->link);
        free(holder);
    }
}

void identity_drop(struct session *session)
{
    stop_counting(session);
    free(identity_of(session));
    session->who = NULL;
}

static struct holder *need_holder(struct table *holders, uint64_t hash)
{
    struct table_entry *entry = table_first(holders, hash);
    AUTO_FREE struct holder *holder = entry ? NULL : calloc(1, sizeof(*holder));

    if (entry)
        return CONTAINER_OF(entry, struct holder, link);
    return holder && table_insert(holders, &holder->link, hash) ? STEAL(holder) : NULL;
}

/* No client may hold more than is left for the others. */
static bool adopt(struct session *session, const struct token *token)
{
    struct proxy *proxy = session->proxy;
    uint64_t hash = hash_bytes(cursor_from_string(token->name), 0);
    struct identity *identity = malloc(sizeof(*identity));
    struct holder *holder = identity ? need_holder(&proxy->identities.holders, hash) : NULL;

    if (!holder) {
        free(identity);
        return false;
    }
    *identity =
        (struct identity){{identity->token.name, identity->token.role, hash, token->expires},
                          *token,
                          .holder = holder};
    holder->connections++;
    identity_drop(session);
    session->who = &identity->client;
    return holder->connections <= proxy->enforcer->policy->limits.connections &&
           holder->connections + proxy->session_count <= proxy->descriptor_room + 1;
}

bool identity_inherit(struct session *session, const struct session *parent)
{
    return !parent->who || adopt(session, &identity_of(parent)->token);
}

const struct address *identity_source(const struct session *session)
{
    const struct proxy *proxy = session->proxy;

    return proxy->enforcer->names_clients && !proxy->identities.are_needed
               ? &session->client_address
               : NULL;
}

const char *identity_fault(const struct session *session, bool is_new)
{
    const struct identity *identity = identity_of(session);

    if (!identity)
        return session->proxy->identities.are_needed ? "it has no token" : NULL;
    if (!token_signer_is_known(&identity->token, keyring_of(session->proxy)))
        return "its token is not signed by a key that this proxy has";
    if (policy_revokes(session->proxy->enforcer->policy, identity->token.name))
        return "its token's name is revoked";
    return is_new ? token_check_time(&identity->token, time(NULL)) : NULL;
}

/* A token that is genuine, but expired or revoked, still says whose the denial is. */
bool identity_establish(struct session *session, struct cursor text, struct verdict *verdict)
{
    struct token token;
    bool has_room = true;

    if (!session->proxy->identities.are_needed)
        return true;
    verdict->why = cursor_at_end(&text) ? "it has no token" : verify(session->proxy, text, &token);
    if (verdict->why || !session->who || strcmp(session->who->name, token.name) != 0 ||
        strcmp(session->who->role, token.role) != 0)
        upstream_close(session, NULL);
    if (verdict->why)
        identity_drop(session);
    else
        has_room = adopt(session, &token);
    verdict->why = verdict->why ?: identity_fault(session, true);
    verdict->decision.reason = verdict->why ? REASON_UNAUTHENTICATED : REASON_LIMIT;
    verdict->remedy = verdict->why ? "" : "raise limits.connections";
    if (!verdict->why && !has_room)
        verdict->why = "this client has too many connections open";
    if (verdict->why)
        stop_counting(session);
    else
        proxy_remove_pending(session);
    return !verdict->why;
}

/* RFC 6750 §2.1; and RFC 7617, where the token is the password, or the user if there is none. */
static struct cursor find_token(struct cursor value, struct buffer *decoded)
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

bool identity_establish_http(struct session *session, const struct http_request *request,
                             struct verdict *verdict)
{
    AUTO_BUFFER struct buffer decoded = buffer_make(2 * (size_t)TOKEN_MAX);

    return !session->proxy->identities.are_needed ||
           identity_establish(session, find_token(request->proxy_authorization, &decoded), verdict);
}

void identities_free(struct identities *identities)
{
    table_free(&identities->holders, NULL);
    free(identities->remembered);
}
