#include "gate/ssh/known_hosts.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdio.h>

#include "base/base64.h"
#include "base/list.h"
#include "gate/ssh/key.h"

enum {
    FIELD_MAX = 16 << 10,
    SSH_PORT = 22,
};

/* With '*' and '?'. Brackets stand for themselves. */
static bool matches(struct cursor pattern, const char *name)
{
    struct cursor after_star = {0};
    const char *starred = NULL;

    while (*name || !cursor_at_end(&pattern)) {
        uint8_t byte = 0;

        cursor_take_u8(&pattern, &byte);
        if (byte == '*') {
            after_star = pattern;
            starred = name;
        } else if (*name && (byte == '?' || byte_to_lower(byte) == (uint8_t)*name)) {
            name++;
        } else if (starred && *starred) {
            pattern = after_star;
            name = ++starred;
        } else {
            return false;
        }
    }
    return true;
}

static bool matches_hash(struct cursor field, const char *name)
{
    AUTO_BUFFER struct buffer salt = buffer_make(FIELD_MAX);
    AUTO_BUFFER struct buffer hash = buffer_make(FIELD_MAX);
    uint8_t computed[SHA_DIGEST_LENGTH];
    struct cursor text;

    return cursor_take_until(&field, '|', &text) && base64_decode(text, BASE64_STANDARD, &salt) &&
           buffer_length(&salt) == SHA_DIGEST_LENGTH &&
           base64_decode(field, BASE64_STANDARD, &hash) &&
           HMAC(EVP_sha1(), buffer_view(&salt).data, SHA_DIGEST_LENGTH, (const uint8_t *)name,
                strlen(name), computed, NULL) &&
           cursor_same(buffer_view(&hash), cursor_make(computed, sizeof(computed)));
}

static bool lists(struct cursor field, const char *name)
{
    bool is_listed = false;
    struct cursor pattern;

    if (cursor_skip_prefix(&field, "|1|"))
        return matches_hash(field, name);
    while (cursor_take_field(&field, ',', &pattern)) {
        bool is_negated = cursor_skip_prefix(&pattern, "!");

        if (!matches(pattern, name))
            continue;
        if (is_negated)
            return false;
        is_listed = true;
    }
    return is_listed;
}

static bool read_line(struct cursor line, const char *sought, struct known_key *entry)
{
    struct cursor hosts, type, key;

    if (!cursor_take_word(&line, &hosts) || cursor_skip_prefix(&hosts, "#"))
        return false;
    if (cursor_skip_prefix(&hosts, "@")) {
        entry->kind = cursor_equals(hosts, "revoked") ? KNOWN_REVOKED : KNOWN_AUTHORITY;
        if ((entry->kind == KNOWN_AUTHORITY && !cursor_equals(hosts, "cert-authority")) ||
            !cursor_take_word(&line, &hosts))
            return false;
    }
    return lists(hosts, sought) && cursor_take_word(&line, &type) &&
           cursor_take_word(&line, &key) && base64_decode(key, BASE64_STANDARD, &entry->blob) &&
           ssh_parse_key(buffer_view(&entry->blob), &entry->key) &&
           (entry->kind == KNOWN_REVOKED || cursor_equals(type, entry->key.type->name));
}

static bool add_lines(struct known_hosts *known, struct cursor text, size_t host, const char *name,
                      const char *sought)
{
    struct cursor line;

    while (cursor_take_field(&text, '\n', &line)) {
        struct known_key entry = {.host = host, .blob = buffer_make(FIELD_MAX)}, *added = NULL;
        bool is_wanted = read_line(line, sought, &entry);

        if (is_wanted && (added = ARRAY_PUSH(known->keys, known->count))) {
            *added = entry;
            snprintf(added->name, sizeof(added->name), "%s", name);
            continue;
        }
        is_wanted |= entry.blob.failed && line.length < FIELD_MAX;
        buffer_free(&entry.blob);
        if (is_wanted)
            return false;
    }
    return true;
}

bool known_hosts_add(struct known_hosts *known, struct cursor text, size_t host, const char *name,
                     uint16_t port)
{
    char with_port[sizeof(known->keys->name) + sizeof("[]:65535")];
    size_t first = known->count;

    snprintf(with_port, sizeof(with_port), "[%s]:%u", name, port);
    if (port != SSH_PORT && !add_lines(known, text, host, name, with_port))
        return false;
    for (size_t i = first; i < known->count; i++)
        if (known->keys[i].kind != KNOWN_REVOKED)
            return true;
    return add_lines(known, text, host, name, name);
}

bool known_hosts_revokes(const struct known_hosts *known, const struct ssh_key *key)
{
    struct ssh_key authority;
    bool has_authority = ssh_parse_key(key->authority, &authority);

    for (size_t i = 0; i < known->count; i++)
        if (known->keys[i].kind == KNOWN_REVOKED &&
            (ssh_key_equal(&known->keys[i].key, key) ||
             (has_authority && ssh_key_equal(&known->keys[i].key, &authority))))
            return true;
    return false;
}

bool known_hosts_has(const struct known_hosts *known, size_t host)
{
    for (size_t i = 0; i < known->count; i++)
        if (known->keys[i].host == host && !known_hosts_revokes(known, &known->keys[i].key))
            return true;
    return false;
}

/* A certificate that names no host is good for none. */
static bool certifies(const struct known_key *entry, const struct ssh_key *key, uint64_t now)
{
    struct cursor principals = key->principals, principal;
    struct ssh_key authority;
    bool is_named = false;

    while (ssh_take_string(&principals, &principal))
        is_named |= matches(principal, entry->name);
    return is_named && key->is_for_host && cursor_at_end(&key->critical_options) &&
           key->valid_after <= now && now < key->valid_before &&
           ssh_parse_key(key->authority, &authority) && ssh_key_equal(&authority, &entry->key) &&
           ssh_key_verify(&entry->key, key->signed_part, key->signature);
}

const struct known_key *known_hosts_find(const struct known_hosts *known, const struct ssh_key *key,
                                         uint64_t now)
{
    if (known_hosts_revokes(known, key))
        return NULL;
    for (size_t i = 0; i < known->count; i++) {
        const struct known_key *entry = &known->keys[i];

        if ((entry->kind == KNOWN_KEY && ssh_key_equal(&entry->key, key)) ||
            (entry->kind == KNOWN_AUTHORITY && certifies(entry, key, now)))
            return entry;
    }
    return NULL;
}

void known_hosts_free(struct known_hosts *known)
{
    while (known->count > 0)
        buffer_free(&known->keys[--known->count].blob);
    free(STEAL(known->keys));
}
