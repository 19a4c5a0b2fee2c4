#include "proxy/auth/credentials.h"

#include <stdio.h>

#include "base/base64.h"
#include "proxy/auth/keyring.h"

enum {
    /* Longer than "x-access-token" and its like, and shorter than any token. */
    BASIC_OTHER_HALF_MAX = 20,
    EMAIL_MAX = 80,
    BASIC_MAX = 64 * 1024,
    FAULT_MAX = 512,
};

static const char *const usual_fields[] = {
    "api-key",      "apikey",          "authorization",        "cookie",
    "deploy-token", "job-token",       "private-token",        "x-access-token",
    "x-api-key",    "x-api-token",     "x-amz-security-token", "x-auth-key",
    "x-auth-token", "x-authorization", "x-goog-api-key",       "x-vault-token",
};

/* Where package clients put a token. */
static const char *const registry_fields[] = {"authorization", "deploy-token", "job-token",
                                              "private-token"};

static const char *const usual_parameters[] = {
    "access_token",
    "api_key",
    "apikey",
    "auth_token",
    "client_secret",
    "job_token",
    "key",
    "$key",
    "token",
    "oauth_token",
    "password",
    "private_token",
    "x-amz-credential",
    "x-api-key",
    "x-goog-credential",
};

/* A field's value, cut around the token that it holds. */
struct form {
    struct cursor scheme; /* with its space; or empty */
    bool is_basic;        /* the rest were decoded from base64 */
    struct cursor before;
    struct cursor after;
};

static bool is_blank_or_name(struct cursor half)
{
    struct cursor domain = half, local;

    return half.length <= BASIC_OTHER_HALF_MAX ||
           (half.length <= EMAIL_MAX && cursor_take_until(&domain, '@', &local) &&
            cursor_contains(domain, '.'));
}

/* Servers take a token as the password or as the user, so the other half must not be one. */
static bool split_basic(struct cursor pair, const char *placeholder, struct form *form)
{
    struct cursor password = pair, user;

    if (!cursor_take_until(&password, ':', &user))
        return false;
    if (cursor_equals(password, placeholder)) {
        form->before = cursor_take_up_to(&pair, user.length + 1);
        return is_blank_or_name(user);
    }
    cursor_skip(&pair, user.length);
    form->after = pair;
    return cursor_equals(user, placeholder) && password.length <= BASIC_OTHER_HALF_MAX;
}

static bool holds_placeholder(struct cursor value, const struct secret *secret,
                              struct buffer *decoded, struct form *form)
{
    struct cursor token = value, scheme = cursor_take_while(&token, byte_is_letter);

    *form = (struct form){0};
    if (!cursor_skip_prefix(&token, " "))
        return cursor_equals(value, secret->placeholder);
    form->scheme = cursor_take_up_to(&value, scheme.length + 1);
    form->is_basic = cursor_equals_caseless(scheme, "basic");
    token = cursor_trim(token);
    if (!form->is_basic)
        return scheme.length <= BASIC_OTHER_HALF_MAX && cursor_equals(token, secret->placeholder);
    buffer_truncate(decoded, 0);
    return base64_decode(token, BASE64_STANDARD, decoded) &&
           split_basic(buffer_view(decoded), secret->placeholder, form);
}

/* Puts a registry's token in place of `text`, if that is its placeholder. */
static bool find_token(const struct credentials *credentials, struct cursor *text)
{
    char name[2 * HOSTNAME_MAX];

    return !cursor_contains(*text, 0) &&
           snprintf(name, sizeof(name), "%s %.*s",
                    host_format(credentials->host, credentials->port).text,
                    CURSOR_PRINT(*text)) < (int)sizeof(name) &&
           keyring_find(credentials->keyring, KEY_PACKAGES, name, text);
}

/* Either half of Basic credentials may be the token, so each has a placeholder of its own. */
static bool fill_basic(const struct credentials *credentials, struct cursor text,
                       struct buffer *head)
{
    AUTO_BUFFER struct buffer decoded = buffer_make(BASIC_MAX), whole = buffer_make(BASIC_MAX);
    struct cursor user, password;
    bool has_user, has_password;

    if (!base64_decode(text, BASE64_STANDARD, &decoded))
        return false;
    password = buffer_view(&decoded);
    if (!cursor_take_until(&password, ':', &user))
        return false;
    has_user = find_token(credentials, &user);
    has_password = find_token(credentials, &password);
    if (has_password ? !has_user && !is_blank_or_name(user)
                     : !has_user || password.length > BASIC_OTHER_HALF_MAX)
        return false;
    buffer_printf(&whole, "%.*s:%.*s", CURSOR_PRINT(user), CURSOR_PRINT(password));
    buffer_append_string(head, "Basic ");
    base64_encode(buffer_view(&whole), BASE64_STANDARD, head);
    head->failed |= whole.failed;
    return true;
}

/* Writes the field's value with a registry's token in it. False if it has no placeholder of one. */
static bool fill_registry(const struct credentials *credentials, struct cursor name,
                          struct cursor value, struct buffer *head)
{
    bool is_for_tokens = false;
    const char *scheme = "";

    for (size_t i = 0; i < ARRAY_SIZE(registry_fields); i++)
        is_for_tokens |= cursor_equals_caseless(name, registry_fields[i]);
    if (!is_for_tokens)
        return false;
    if (cursor_skip_prefix_caseless(&value, "basic "))
        return fill_basic(credentials, value, head);
    if (cursor_skip_prefix_caseless(&value, "bearer "))
        scheme = "Bearer ";
    if (!find_token(credentials, &value))
        return false;
    buffer_printf(head, "%s%.*s", scheme, CURSOR_PRINT(value));
    return true;
}

static const struct secret *next_secret(const struct credentials *credentials, size_t *place)
{
    while (*place < credentials->secrets->count) {
        const struct secret *secret = &credentials->secrets->items[(*place)++];

        if (secret_is_for(secret, credentials->host, credentials->port))
            return secret;
    }
    return NULL;
}

static const char *check_field(const struct credentials *credentials, struct cursor name,
                               struct cursor value)
{
    AUTO_BUFFER struct buffer decoded = buffer_make(BASIC_MAX);
    const char *place = NULL;
    const struct secret *secret;
    struct form form;

    for (size_t i = 0; i < ARRAY_SIZE(usual_fields) && !place; i++)
        place = http_name_is(name, usual_fields[i]) ? usual_fields[i] : NULL;
    for (size_t i = 0; !place && (secret = next_secret(credentials, &i));)
        place = http_name_is(name, secret->header) ? secret->header : NULL;
    /* Where browsers, which cannot set a WebSocket's fields, are told to put a key. */
    if (http_name_is(name, "sec-websocket-protocol") &&
        memmem(value.data, value.length, "api-key", strlen("api-key")))
        return "sec-websocket-protocol";
    if (!place || cursor_at_end(&value) || fill_registry(credentials, name, value, &decoded))
        return NULL;
    for (size_t i = 0; (secret = next_secret(credentials, &i));)
        if (holds_placeholder(value, secret, &decoded, &form))
            return NULL;
    return place;
}

const char *credentials_find_foreign_field(const struct credentials *credentials,
                                           const struct http_request *request)
{
    struct cursor fields = request->fields, name, value;
    const char *place = NULL;

    while (!place && http_take_field(&fields, &name, &value))
        place = check_field(credentials, name, value);
    return place;
}

const char *credentials_find_parameter(const struct http_request *request)
{
    for (size_t i = 0; i < ARRAY_SIZE(usual_parameters); i++)
        if (http_request_has_parameter(request, usual_parameters[i]))
            return usual_parameters[i];
    return NULL;
}

static void append_filled(const struct form *form, struct cursor value, struct buffer *head)
{
    AUTO_BUFFER struct buffer whole = buffer_make(2 * (size_t)BASIC_MAX);

    buffer_append_cursor(head, form->scheme);
    if (!form->is_basic) {
        buffer_append_cursor(head, value);
        return;
    }
    buffer_append_cursor(&whole, form->before);
    buffer_append_cursor(&whole, value);
    buffer_append_cursor(&whole, form->after);
    base64_encode(buffer_view(&whole), BASE64_STANDARD, head);
    head->failed |= whole.failed;
}

void credentials_write_value(const void *context, struct cursor name, struct cursor value,
                             struct buffer *head)
{
    AUTO_BUFFER struct buffer decoded = buffer_make(BASIC_MAX);
    const struct credentials *credentials = context;
    const struct secret *secret;
    struct cursor real;
    struct form form;

    for (size_t i = 0; (secret = next_secret(credentials, &i));) {
        if (cursor_equals_caseless(name, secret->header) &&
            holds_placeholder(value, secret, &decoded, &form) &&
            keyring_find(credentials->keyring, KEY_SECRET, keyring_secret_name(secret), &real)) {
            append_filled(&form, real, head);
            return;
        }
    }
    if (!fill_registry(credentials, name, value, head))
        buffer_append_cursor(head, value);
}

const struct secret *credentials_next_carried(const struct credentials *credentials,
                                              const struct http_request *request, size_t *place)
{
    AUTO_BUFFER struct buffer decoded = buffer_make(BASIC_MAX);
    const struct secret *secret;
    struct form form;

    while ((secret = next_secret(credentials, place))) {
        struct cursor fields = request->fields, name, value;

        while (http_take_field(&fields, &name, &value))
            if (cursor_equals_caseless(name, secret->header) &&
                holds_placeholder(value, secret, &decoded, &form))
                return secret;
    }
    return NULL;
}

const char *credentials_find_fault(const struct credentials *credentials,
                                   const struct http_request *request)
{
    static char words[FAULT_MAX];
    const struct secret *secret;
    struct cursor why;

    for (size_t i = 0; (secret = credentials_next_carried(credentials, request, &i));) {
        if (keyring_find(credentials->keyring, KEY_FAULT, keyring_secret_name(secret), &why)) {
            snprintf(words, sizeof(words), "needs the secret %s, which has no value: %.*s",
                     secret->env, CURSOR_PRINT(why));
            return words;
        }
    }
    return NULL;
}

/* A registry's user is kept as a token is, but a name is no secret, and is in its packages. */
static void list_sent(struct cursor value, struct redactor *redactor)
{
    AUTO_BUFFER struct buffer decoded = buffer_make(2 * (size_t)BASIC_MAX);
    struct cursor password, user;

    if (!cursor_skip_prefix_caseless(&value, "basic ")) {
        cursor_skip_prefix(&value, "Bearer ");
        redactor_add(redactor, value);
        return;
    }
    base64_decode(value, BASE64_STANDARD, &decoded);
    password = buffer_view(&decoded);
    if (cursor_take_until(&password, ':', &user))
        redactor_add(redactor, cursor_at_end(&password) ? user : password);
}

void credentials_list_values(const struct credentials *credentials,
                             const struct http_request *request, struct redactor *redactor)
{
    AUTO_BUFFER struct buffer filled = buffer_make(4 * (size_t)BASIC_MAX);
    struct host_text host = host_format(credentials->host, credentials->port);
    struct cursor items = credentials->keyring, fields = request->fields, name, value, sent;
    const struct secret *secret;
    struct key_item item;

    for (size_t i = 0; (secret = next_secret(credentials, &i));)
        if (keyring_find(items, KEY_SECRET, keyring_secret_name(secret), &value))
            redactor_add(redactor, value);
    while (keyring_take(&items, KEY_PACKAGES, &item))
        if (cursor_take_until(&item.name, ' ', &name) && cursor_equals(name, host.text) &&
            !is_blank_or_name(item.value))
            redactor_add(redactor, item.value);
    while (http_take_field(&fields, &name, &value)) {
        buffer_truncate(&filled, 0);
        if (fill_registry(credentials, name, value, &filled))
            list_sent(buffer_view(&filled), redactor);
        else
            credentials_write_value(credentials, name, value, &filled);
        sent = buffer_view(&filled);
        if (!cursor_same(sent, value) && cursor_skip_prefix_caseless(&sent, "basic "))
            redactor_add(redactor, sent);
    }
}
