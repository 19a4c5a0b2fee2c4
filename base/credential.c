#include "base/credential.h"

#include "base/gitignore.h"
#include "base/macros.h"

/* The first row whose glob fits a name decides. Some names are also those of harmless files. */
static const struct {
    const char *glob, *mark;
} files[] = {
    {"*.example", NULL},
    {"*.sample", NULL},
    {"*.template", NULL},
    {"*.dist", NULL},
    {"*.defaults", NULL},
    {".env", ""},
    {".env.*", ""},
    {".dev.vars", ""},
    {"*.key", ""},
    {"*.pem", "PRIVATE KEY"},
    {"id_*", "PRIVATE KEY"},
    {"*.p12", ""},
    {"*.pfx", ""},
    {"credentials", ""},
    {"credentials.json", ""},
    {"*service*account*.json", "PRIVATE KEY"},
    {"secrets.json", ""},
    {"secrets.y*ml", ""},
    {".netrc", ""},
    {".git-credentials", ""},
    {".npmrc", "_auth"},
    {".pypirc", "password"},
    {"*.tfstate", ""},
    {"*.tfstate.backup", ""},
    {".credentials.json", ""},
    {"auth.json", ""},
    {"*oauth*.json", "token"},
    {"credentials.toml", ""},
    {"hosts.yml", "oauth_token"},
    {".pgpass", ""},
};

static const char *const key_endings[] = {
    "token",      "secret", "password",  "passwd",        "passphrase",  "_pass",
    "_pwd",       "key",    "auth",      "cookie",        "credentials", "_pat",
    "credential", "bearer", "keyhelper", "authorization",
};

static const char *const token_prefixes[] = {
    "sk-",   "sk_",  "ghp_", "gho_", "ghu_",  "ghs_", "github_pat_", "glpat-", "xoxb-",
    "xoxp-", "AKIA", "ASIA", "AIza", "ya29.", "npm_", "pypi-",       "hf_",    "eyJ",
};

static const char *const table_names[] = {"env", "environment", "headers", "http_headers"};

static bool ends_with(struct cursor text, const char *ending)
{
    return text.length >= strlen(ending) && cursor_skip(&text, text.length - strlen(ending)) &&
           cursor_equals_caseless(text, ending);
}

static bool has(struct cursor text, const char *part)
{
    return text.length > 0 && memmem(text.data, text.length, part, strlen(part));
}

const char *credential_mark_of_file(const char *name)
{
    for (size_t i = 0; i < ARRAY_SIZE(files); i++)
        if (gitignore_glob_matches(cursor_from_string(files[i].glob), cursor_from_string(name),
                                   true))
            return files[i].mark;
    return NULL;
}

bool credential_is_key(struct cursor name)
{
    /* These hold a keystroke, and the name of a variable. */
    if (cursor_equals_caseless(name, "key") || ends_with(name, "env_key"))
        return false;
    for (size_t i = 0; i < ARRAY_SIZE(key_endings); i++)
        if (ends_with(name, key_endings[i]))
            return true;
    return false;
}

static bool is_word_byte(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || (byte && strchr("_-.+/~$%!#*^", byte));
}

static bool is_gap_byte(uint8_t byte)
{
    return !is_word_byte(byte);
}

/* The longest run of letters and digits that has both, and with `needs_both_cases` those too. */
static size_t random_length(struct cursor word, bool needs_both_cases)
{
    size_t longest = 0, length = 0;
    bool digit = false, lower = false, upper = false;

    for (uint8_t byte; cursor_take_u8(&word, &byte);) {
        if (!byte_is_letter(byte) && !byte_is_digit(byte)) {
            length = digit = lower = upper = false;
            continue;
        }
        length++;
        digit |= byte_is_digit(byte);
        lower |= byte >= 'a';
        upper |= byte != byte_to_lower(byte);
        if (digit && (needs_both_cases ? lower && upper : lower || upper))
            longest = MAX(longest, length);
    }
    return longest;
}

static bool is_token(struct cursor word, bool is_settings)
{
    for (size_t i = 0; i < ARRAY_SIZE(token_prefixes); i++) {
        struct cursor rest = word;

        if (cursor_skip_prefix(&rest, token_prefixes[i]) && rest.length >= 12 &&
            (is_settings || random_length(rest, false) >= 8))
            return true;
    }
    return is_settings && random_length(word, true) >= 24;
}

/* Not a number, a switch, a path or a variable. */
static bool is_literal(struct cursor value)
{
    return value.length >= 4 && !strchr("$/~.", value.data[0]) &&
           !cursor_equals_caseless(value, "true") && !cursor_equals_caseless(value, "false") &&
           !cursor_equals(value, "null") && !(value.length < 8 && cursor_all(value, byte_is_digit));
}

/* `gap` is what stands between two words: `": "` or ` = `, or after a flag `", "`. */
static bool assigns(struct cursor key, struct cursor gap)
{
    if (cursor_contains(gap, '{') || cursor_contains(gap, ']'))
        return false;
    if (cursor_skip_prefix(&key, "--") || cursor_equals(key, "Bearer"))
        return true;
    return (cursor_contains(gap, ':') || cursor_contains(gap, '=')) && !cursor_contains(gap, ',') &&
           (!cursor_contains(gap, '\n') || has(gap, "'''") || has(gap, "\"\"\""));
}

/* A token may stand alone before the "@" of a URL, where ssh has a short name. */
static bool is_login(struct cursor word, struct cursor after, bool is_settings)
{
    return cursor_skip_prefix(&word, "//") && cursor_skip_prefix(&after, "@") && is_literal(word) &&
           (is_settings ? word.length : random_length(word, false)) >= 16;
}

/* Elsewhere, a bare "key" holds a keystroke. */
static bool is_key_in_query(struct cursor before, struct cursor name)
{
    return cursor_equals_caseless(name, "key") &&
           (ends_with(before, "?") || ends_with(before, "&"));
}

static bool opens_table(struct cursor key, struct cursor gap)
{
    for (size_t i = 0; i < ARRAY_SIZE(table_names); i++)
        if (ends_with(key, table_names[i]))
            return !cursor_contains(gap, '}') && (cursor_contains(gap, '{') || has(gap, "]\n") ||
                                                  has(gap, "]\r") || has(gap, ":\n"));
    return false;
}

bool credential_in_text(struct cursor text, bool is_settings)
{
    struct cursor key = {0}, before = {0};
    bool in_table = false;

    if (has(text, "PRIVATE KEY-----") || has(text, "PRIVATE KEY BLOCK-----"))
        return true;
    while (!cursor_at_end(&text)) {
        struct cursor gap = cursor_take_while(&text, is_gap_byte);
        struct cursor word = cursor_take_while(&text, is_word_byte), user = key, after = text;
        bool is_value = is_literal(word) && (is_settings || random_length(word, false) >= 16);

        /* The brace that ends "${NAME}" ends no table. */
        if ((cursor_contains(gap, '}') && !ends_with(before, "{")) || has(gap, "\n[") ||
            has(gap, "}}") || has(gap, "\"}"))
            in_table = false;
        in_table |= is_settings && opens_table(key, gap);
        /* A password may have any character, so its first word can be short. */
        is_value |= is_settings && ends_with(key, "password") && cursor_contains(gap, '"') &&
                    !has(gap, "\"\"") && word.length > 0 && word.length < 4 && word.data[0] != '$';
        if (is_token(word, is_settings) || is_login(word, after, is_settings) ||
            (is_value && assigns(key, gap) &&
             (credential_is_key(key) || is_key_in_query(before, key) ||
              (in_table && word.length >= 12 && !ends_with(key, "model")))) ||
            (is_value && cursor_equals(gap, ":") && cursor_skip_prefix(&user, "//") &&
             cursor_skip_prefix(&after, "@")))
            return true;
        key = word;
        before = gap;
    }
    return false;
}
