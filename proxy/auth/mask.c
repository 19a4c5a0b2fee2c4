#include "proxy/auth/mask.h"

#include <openssl/crypto.h>

#include "base/json.h"
#include "policies/parent.h"

enum {
    FIRST_BYTES = 16, /* too many to guess, and few enough to compare at every place */
    PASSWORD_MAX = 4096,
};

/* `hidden` has a flag for each byte of `text`. The time taken says nothing of a near miss. */
static void hide_value(struct cursor text, struct cursor value, bool *hidden)
{
    for (; value.length > 0 && text.length >= value.length; cursor_skip(&text, 1), hidden++)
        if (CRYPTO_memcmp(text.data, value.data, MIN(value.length, FIRST_BYTES)) == 0 &&
            CRYPTO_memcmp(text.data, value.data, value.length) == 0)
            memset(hidden, true, value.length);
}

static void hide_values(struct cursor text, struct cursor keyring, enum key_kind kind, bool *hidden)
{
    struct key_item item;

    while (keyring_take(&keyring, kind, &item))
        hide_value(text, item.value, hidden);
}

/* As the URL spells it, and decoded. A login with no password is a token. */
static void hide_parent_password(struct cursor text, struct cursor keyring, bool *hidden)
{
    uint8_t decoded[PASSWORD_MAX];
    struct cursor url, user;
    struct parent parent;
    struct error ignored;
    size_t length = 0;

    if (!keyring_find(keyring, KEY_PARENT, "", &url) || !parent_parse(url, &parent, &ignored))
        return;
    cursor_take_until(&parent.userinfo, ':', &user);
    hide_value(text, parent.userinfo, hidden);
    while (length < sizeof(decoded) && cursor_take_unescaped(&parent.userinfo, &decoded[length]))
        length++;
    hide_value(text, cursor_make(decoded, length), hidden);
    explicit_bzero(decoded, length);
}

/* RFC 3986 §3.2, and appendix C for what ends a URL within other text. */
static bool is_in_authority(uint8_t byte)
{
    return !byte_is_blank(byte) && !cursor_contains(cursor_from_string("/?#\"<>"), byte);
}

static void hide_logins(struct cursor text, bool *hidden)
{
    struct cursor rest = text, skipped;

    while (cursor_take_until(&rest, ':', &skipped)) {
        struct cursor after = rest, authority;
        size_t start, length;

        if (!cursor_skip_prefix(&after, "//"))
            continue;
        start = text.length - after.length;
        authority = cursor_take_while(&after, is_in_authority);
        length = authority.length;
        while (cursor_take_until(&authority, '@', &skipped))
            continue;
        if (authority.length < length)
            memset(hidden + start, true, length - authority.length - 1);
    }
}

void mask_add_text(struct buffer *json, const char *key, struct cursor text, size_t limit,
                   struct cursor keyring)
{
    AUTO_BUFFER struct buffer shown = buffer_make(json->limit);
    AUTO_FREE bool *hidden = calloc(text.length + 1, sizeof(*hidden));
    uint8_t byte;

    if (!hidden) {
        json->failed = true;
        return;
    }
    hide_values(text, keyring, KEY_SECRET, hidden);
    hide_values(text, keyring, KEY_PACKAGES, hidden);
    hide_parent_password(text, keyring, hidden);
    hide_logins(text, hidden);
    for (size_t i = 0; i < limit && cursor_take_u8(&text, &byte); i++)
        if (!hidden[i])
            buffer_append_u8(&shown, byte);
        else if (i == 0 || !hidden[i - 1])
            buffer_append_string(&shown, "***");
    json_add_text(json, key, buffer_view(&shown));
    json->failed |= shown.failed;
}
