#include "launcher/gitconfig.h"

static bool is_name_byte(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '-' || byte == '.';
}

/* `line` starts after the '['. */
static bool take_header(struct gitconfig *config, struct cursor *line)
{
    config->section = cursor_take_while(line, is_name_byte);
    config->subsection = cursor_from_string("");
    cursor_take_while(line, byte_is_blank);
    if (cursor_skip_prefix(line, "\"") && !cursor_take_until(line, '"', &config->subsection))
        return false;
    return cursor_skip_prefix(line, "]");
}

static bool read_value(struct cursor text, char value[PATH_MAX])
{
    size_t length = 0, kept = 0;
    bool quoted = false;
    uint8_t byte;

    while (cursor_take_u8(&text, &byte) && (quoted || (byte != '#' && byte != ';'))) {
        if (byte == '"') {
            quoted = !quoted;
            continue;
        }
        if (byte == '\\' && (!cursor_take_u8(&text, &byte) || (byte != '"' && byte != '\\')))
            return false;
        if (byte == '\0' || length == PATH_MAX - 1)
            return false;
        value[length++] = (char)byte;
        if (quoted || !byte_is_blank(byte))
            kept = length;
    }
    value[kept] = '\0';
    return !quoted;
}

/* Drops the lines that continue `line`, so that they are not taken for entries. */
static void skip_continuation(struct gitconfig *config, struct cursor line)
{
    while (cursor_skip_suffix(&line, "\\") && cursor_take_field(&config->rest, '\n', &line))
        line = cursor_trim(line);
}

bool gitconfig_next(struct gitconfig *config)
{
    struct cursor line;

    while (cursor_take_field(&config->rest, '\n', &line)) {
        line = cursor_trim(line);
        if (cursor_skip_prefix(&line, "[") && !take_header(config, &line))
            config->section = cursor_from_string("");
        line = cursor_trim(line);
        config->key = cursor_take_while(&line, is_name_byte);
        line = cursor_trim(line);
        if (!cursor_skip_prefix(&line, "="))
            continue;
        if (read_value(cursor_trim(line), config->value))
            return true;
        skip_continuation(config, line);
    }
    return false;
}

bool gitconfig_is(const struct gitconfig *config, const char *section, const char *key)
{
    return cursor_equals_caseless(config->section, section) &&
           cursor_equals_caseless(config->key, key);
}
