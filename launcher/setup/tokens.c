/* Which token goes to which host. */
#include "launcher/setup/tokens.h"

#include "base/quote.h"
#include "launcher/setup/setup.h"
#include "policies/decide.h"

/* In a variable's name, an id is in upper case and has _ for any sign. */
static bool is_same_id(const char *a, const char *b)
{
    for (; *a && *b; a++, b++)
        if (byte_to_lower((uint8_t)*a) != byte_to_lower((uint8_t)*b) &&
            !(strchr("_-.", *a) && strchr("_-.", *b)))
            return false;
    return *a == *b;
}

static bool is_named(const struct tokens_registry *registry, const struct token *token)
{
    return token->host.length == 0 && !registry->is_project && registry->has_id &&
           registry->tool == token->tool && is_same_id(registry->id, token->id);
}

/* Whether the user's own settings send `token` there. */
static bool goes_to(const struct tokens *tokens, const struct token *token, const struct host *host,
                    uint16_t port)
{
    for (size_t i = 0; i < tokens->registry_count; i++)
        if (is_named(&tokens->registries[i], token) && tokens->registries[i].port == port &&
            host_equal(&tokens->registries[i].host, host))
            return true;
    return token->host.length > 0 && !host->is_address &&
           hostname_equal(&token->host, &host->name) && (token->port == 0 || token->port == port);
}

/* Whether they send it nowhere, and it has this id. */
static bool is_free(const struct tokens *tokens, const struct token *token, const char *id)
{
    for (size_t i = 0; i < tokens->registry_count; i++)
        if (is_named(&tokens->registries[i], token))
            return false;
    return token->host.length == 0 && id[0] && is_same_id(token->id, id);
}

bool tokens_belong_to(const struct tokens *tokens, const struct token *token,
                      const struct secret *secret)
{
    struct host host;

    for (size_t i = 0; i < secret->ids.count; i++)
        if (is_free(tokens, token, secret->ids.items[i]))
            return true;
    return secret->is_registry && host_parse(cursor_from_string(secret->hosts->name), &host) &&
           goes_to(tokens, token, &host, secret->hosts->ports[0]);
}

enum tokens_tie tokens_find_tie(const struct tokens *tokens, const struct tokens_registry *registry)
{
    enum tokens_tie tie = TIE_NONE;

    if (registry->has_variable)
        return TIE_VARIABLE;
    if (registry->has_login && !registry->is_project)
        return TIE_OWN;
    for (size_t i = 0; i < tokens->count; i++) {
        const struct token *token = &tokens->items[i];

        if (goes_to(tokens, token, &registry->host, registry->port)) {
            if (!registry->is_project || token->host.length == 0 || token->port != 0)
                return TIE_OWN;
            tie = TIE_ANY_USE;
        } else if (tie == TIE_NONE && token->tool == registry->tool &&
                   is_free(tokens, token, registry->id)) {
            tie = TIE_ID;
        }
    }
    return tie;
}

bool tokens_can_reach(const struct tokens_registry *registry)
{
    return registry->is_tls && !registry->host.is_address && !policy_is_localhost(&registry->host);
}

void tokens_write_secret(const struct tokens_registry *registry, enum tokens_tie tie,
                         struct buffer *text)
{
    struct host_text host = host_format(&registry->host, registry->port);
    struct cursor id = cursor_from_string(registry->id);

    if (tie == TIE_VARIABLE)
        buffer_printf(text, "{env: %s, hosts: [%s]}", printable(id).text, host.text);
    else if (tie == TIE_ID)
        buffer_printf(text, "{registry: %s, ids: [%s]}", host.text, printable(id).text);
    else
        buffer_printf(text, "{registry: %s}", host.text);
}

struct token *tokens_get(const struct tokens *tokens, const char *placeholder)
{
    for (size_t i = 0; i < tokens->count; i++)
        if (strcmp(tokens->items[i].placeholder, placeholder) == 0)
            return &tokens->items[i];
    return NULL;
}

static void free_value(struct token *token)
{
    if (token->value)
        explicit_bzero(token->value, strlen(token->value));
    free(token->value);
}

void tokens_add(struct tokens *found, struct token token, struct cursor value)
{
    struct token *slot =
        tokens_get(found, token.placeholder) ?: ARRAY_PUSH(found->items, found->count);

    if (slot) {
        free_value(slot);
        *slot = token;
        slot->value = strndup((const char *)value.data, value.length);
    }
    found->failed |= !slot || !slot->value;
}

void tokens_add_registry(struct tokens *tokens, struct tokens_registry registry)
{
    struct tokens_registry *slot = ARRAY_PUSH(tokens->registries, tokens->registry_count);

    if (slot) {
        *slot = registry;
        slot->source = strdup(registry.source);
    }
    tokens->failed |= !slot || !slot->source;
}

void tokens_free(struct tokens *tokens)
{
    for (size_t i = 0; i < tokens->count; i++)
        free_value(&tokens->items[i]);
    for (size_t i = 0; i < tokens->registry_count; i++)
        free(tokens->registries[i].source);
    free(tokens->items);
    free(tokens->registries);
    strings_free(&tokens->replaced);
    *tokens = (struct tokens){0};
}

void setup_advise_on_tokens(struct view *view)
{
    const struct policy *policy = view->launch->policy;
    CLEANUP(strings_free) struct strings told = {0};
    CLEANUP(tokens_free) struct tokens tokens = {0};

    view->plan.failed |= !tokens_find(&tokens, view->host_home, true);
    for (size_t i = 0; i < tokens.registry_count; i++) {
        const struct tokens_registry *registry = &tokens.registries[i];
        struct host_text host = host_format(&registry->host, registry->port);
        AUTO_BUFFER struct buffer secret = buffer_make(PATH_MAX);
        enum tokens_tie tie = tokens_find_tie(&tokens, registry);

        if (tie == TIE_NONE || registry->is_forge || strings_contain(&told, host.text) ||
            policy_decide(policy, &registry->host, registry->port).reason != REASON_NONE ||
            policy_has_secret(policy, &registry->host, registry->port))
            continue;
        view->plan.failed |= !strings_add(&told, host.text);
        tokens_write_secret(registry, tie, &secret);
        if (tokens_can_reach(registry))
            notice_printf(view->launch,
                          "your token for %s is left out; to have it sent, add to the policy's "
                          "secrets: %s",
                          host.text, buffer_string(&secret));
        else
            notice_printf(view->launch,
                          "your token for %s is left out, since a secret travels only over https, "
                          "to a name; --copy puts the client's own file in the sandbox",
                          host.text);
    }
}
