#include "base/gitconfig.h"

#include <fnmatch.h>

static bool is_key_byte(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '-';
}

static bool is_section_byte(uint8_t byte)
{
    return is_key_byte(byte) || byte == '.';
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\t';
}

static bool is_not_nul(uint8_t byte)
{
    return byte != '\0';
}

/* A line ends with LF, with CR LF, or with the text. */
static bool take_line(struct cursor *text, struct cursor *line)
{
    if (!cursor_take_until(text, '\n', line))
        return cursor_take_field(text, '\n', line);
    cursor_skip_suffix(line, "\r");
    return true;
}

static void add_to_name(struct gitconfig *config, size_t *length, uint8_t byte)
{
    config->failed |= *length == sizeof(config->name);
    if (!config->failed)
        config->name[(*length)++] = (char)byte;
}

static void add_in_lower_case(struct gitconfig *config, size_t *length, struct cursor word)
{
    uint8_t byte;

    while (cursor_take_u8(&word, &byte))
        add_to_name(config, length, byte_to_lower(byte));
}

/* `line` starts after the '['. */
static bool take_header(struct gitconfig *config, struct cursor *line)
{
    size_t length = 0;
    uint8_t byte;

    config->header_length = 0;
    add_in_lower_case(config, &length, cursor_take_while(line, is_section_byte));
    if (cursor_take_while(line, byte_is_blank).length > 0) {
        if (!cursor_skip_prefix(line, "\""))
            return false;
        add_to_name(config, &length, '.');
        while (!cursor_skip_prefix(line, "\"")) {
            cursor_skip_prefix(line, "\\");
            if (!cursor_take_u8(line, &byte))
                return false;
            add_to_name(config, &length, byte);
        }
    }
    if (length == 0 || !cursor_skip_prefix(line, "]"))
        return false;
    add_to_name(config, &length, '.');
    config->header_length = length;
    return true;
}

static bool unescape(uint8_t *byte)
{
    switch (*byte) {
    case 'b':
        *byte = '\b';
        return true;
    case 'n':
        *byte = '\n';
        return true;
    case 't':
        *byte = '\t';
        return true;
    default:
        return *byte == '"' || *byte == '\\';
    }
}

/* `line` starts after the '='. The lines that continue it are taken too. */
static bool read_value(struct gitconfig *config, struct cursor line)
{
    const size_t room = sizeof(config->value) - 1;
    size_t length = 0, kept = 0; /* with and without the unquoted blanks at its end */
    bool quoted = false, has_tab = false;
    uint8_t byte;

    config->is_ambiguous = false;
    while (cursor_take_u8(&line, &byte)) {
        bool is_blank = !quoted && byte_is_blank(byte), is_text = false;

        if (!quoted && (byte == '#' || byte == ';'))
            break;
        if (byte == '"')
            quoted = !quoted;
        else if (byte != '\\')
            is_text = !is_blank || length > 0;
        else if (!cursor_take_u8(&line, &byte))
            take_line(&config->rest, &line);
        else if (unescape(&byte))
            is_text = true;
        else
            return false;
        if (is_text && length++ < room)
            config->value[length - 1] = (char)byte;
        has_tab |= is_text && is_blank && byte != ' ';
        if (!is_blank) {
            kept = length;
            config->is_ambiguous = has_tab;
        }
    }
    config->value[kept < room ? kept : room] = '\0';
    config->is_cut = kept > room;
    return !quoted;
}

/* Git splits a name only once it is a C string, so a NUL in a header can end it with another key.
 */
static bool read_name(struct gitconfig *config, struct cursor key)
{
    size_t length = config->header_length;
    struct cursor middle, part;

    add_in_lower_case(config, &length, key);
    add_to_name(config, &length, '\0');
    if (config->failed)
        return false;
    config->key = cursor_from_string(config->name);
    config->section = cursor_from_string("");
    cursor_take_until(&config->key, '.', &config->section);
    for (middle = config->key; cursor_take_until(&config->key, '.', &part);)
        continue;
    config->subsection = cursor_take_up_to(&middle, middle.length - config->key.length);
    cursor_skip_suffix(&config->subsection, ".");
    return true;
}

static bool is_comment(struct cursor line)
{
    cursor_take_while(&line, byte_is_blank);
    return cursor_at_end(&line) || cursor_skip_prefix(&line, "#") || cursor_skip_prefix(&line, ";");
}

static enum gitconfig_item read_item(struct gitconfig *config, struct cursor line)
{
    struct cursor key;

    if (is_comment(line))
        return GITCONFIG_COMMENT;
    cursor_take_while(&line, byte_is_blank);
    if (cursor_skip_prefix(&line, "[")) {
        if (!take_header(config, &line) || config->failed)
            return GITCONFIG_INVALID;
        if (!is_comment(line))
            config->line = line;
        return GITCONFIG_HEADER;
    }
    key = cursor_take_while(&line, is_key_byte);
    cursor_take_while(&line, is_space);
    if (key.length == 0 || !byte_is_letter(key.data[0]))
        return GITCONFIG_INVALID;
    if (cursor_at_end(&line))
        return read_name(config, key) ? GITCONFIG_FLAG : GITCONFIG_INVALID;
    return cursor_skip_prefix(&line, "=") && read_value(config, line) && read_name(config, key)
               ? GITCONFIG_SETTING
               : GITCONFIG_INVALID;
}

struct gitconfig gitconfig_make(struct cursor text)
{
    cursor_skip_prefix(&text, "\xef\xbb\xbf");
    return (struct gitconfig){.rest = text};
}

enum gitconfig_item gitconfig_next_item(struct gitconfig *config)
{
    struct cursor line = config->line;
    const uint8_t *start = line.length > 0 ? line.data : config->rest.data;
    enum gitconfig_item item;

    if (config->failed || (line.length == 0 && !take_line(&config->rest, &line)))
        return GITCONFIG_END;
    config->line.length = 0;
    item = read_item(config, line);
    line = config->line.length > 0 ? config->line : config->rest;
    config->text = cursor_make(start, (size_t)(line.data - start));
    return item;
}

bool gitconfig_next(struct gitconfig *config)
{
    enum gitconfig_item item;

    do
        item = gitconfig_next_item(config);
    while (item != GITCONFIG_END && item != GITCONFIG_SETTING);
    return item == GITCONFIG_SETTING;
}

bool gitconfig_is(const struct gitconfig *config, const char *name)
{
    return fnmatch(name, config->name, 0) == 0;
}

void gitconfig_write_header(struct buffer *out, struct cursor header)
{
    struct cursor section = cursor_from_string("");
    uint8_t byte;

    cursor_take_until(&header, '.', &section);
    buffer_printf(out, "[%.*s", CURSOR_PRINT(section));
    if (cursor_skip_suffix(&header, ".")) {
        buffer_append_string(out, " \"");
        while (cursor_take_u8(&header, &byte)) {
            if (byte == '"' || byte == '\\')
                buffer_append_u8(out, '\\');
            buffer_append_u8(out, byte);
        }
        buffer_append_u8(out, '"');
    }
    buffer_append_string(out, "]\n");
}

void gitconfig_write_setting(struct buffer *out, struct cursor key, const char *value)
{
    struct cursor rest = cursor_from_string(value), end = rest;
    bool is_quoted = value[0] == ' ' || cursor_skip_suffix(&end, " ") || strpbrk(value, "#;\r");
    uint8_t byte;

    buffer_printf(out, "\t%.*s = %s", CURSOR_PRINT(key), is_quoted ? "\"" : "");
    while (cursor_take_u8(&rest, &byte)) {
        if (strchr("\n\t\"\\", byte))
            buffer_append_u8(out, '\\');
        buffer_append_u8(out, byte == '\n' ? 'n' : byte == '\t' ? 't' : byte);
    }
    buffer_append_string(out, is_quoted ? "\"\n" : "\n");
}

/* Other blanks at either end are part of the path. */
bool gitconfig_parse_link(struct cursor text, const char *prefix, struct cursor *path)
{
    while (cursor_skip_suffix(&text, "\n") || cursor_skip_suffix(&text, "\r"))
        continue;
    if (!cursor_skip_prefix(&text, prefix))
        return false;
    *path = cursor_take_while(&text, is_not_nul);
    return path->length > 0;
}
