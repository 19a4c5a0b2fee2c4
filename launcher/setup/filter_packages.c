/* The syntaxes that only package clients have. */
#include <stdio.h>

#include "launcher/setup/filter.h"

enum {
    DEPTH_MAX = 12
};

static bool take_line(struct cursor *text, struct cursor *line)
{
    cursor_skip_prefix(text, "\xef\xbb\xbf");
    while (cursor_take_field(text, '\n', line)) {
        struct cursor rest = cursor_trim(*line);

        if (rest.length > 0 && rest.data[0] != '#' && rest.data[0] != ';')
            return true;
    }
    return false;
}

/* Takes the quotes off, and returns which they were. With none, a comment ends the value. */
static const char *unquote(struct cursor *value, const char *comments)
{
    struct cursor rest = *value = cursor_trim(*value);
    const char *quote = cursor_skip_prefix(&rest, "\"")  ? "\""
                        : cursor_skip_prefix(&rest, "'") ? "'"
                                                         : "";
    size_t length = 0;

    if (quote[0] && cursor_take_until(&rest, (uint8_t)quote[0], value))
        return quote;
    while (length < value->length && !strchr(comments, value->data[length]))
        length++;
    *value = cursor_trim(cursor_take_up_to(value, length));
    return "";
}

static void copy_pairs(struct filter *filter, struct cursor text, char sign, const char *comments)
{
    struct cursor line, key;
    struct setting setting;
    char name[PATH_MAX];

    while (take_line(&text, &line)) {
        const char *key_quote, *quote;

        line = cursor_trim(line);
        /* No client reads a section, so what follows is nobody's. */
        if (line.data[0] == '[') {
            filter->unread++;
            return;
        }
        if (!cursor_take_until(&line, (uint8_t)sign, &key)) {
            filter->unread++;
            continue;
        }
        key_quote = unquote(&key, "");
        quote = unquote(&line, comments);
        if (!cursor_to_string(key, name, sizeof(name)))
            filter->unread++;
        else if (filter_ask(filter, name, line, &setting))
            buffer_printf(&filter->text, "%s%s%s%c%s%s%s\n", key_quote, name, key_quote, sign,
                          quote, setting.value, quote);
    }
}

void filter_npmrc(struct filter *filter, struct cursor text)
{
    copy_pairs(filter, text, '=', "#;");
}

void filter_yarnrc(struct filter *filter, struct cursor text)
{
    copy_pairs(filter, text, ' ', "#");
}

static bool is_in_ini_key(uint8_t byte)
{
    return byte != '=' && byte != ':';
}

void filter_ini(struct filter *filter, struct cursor text)
{
    struct cursor section = {0}, key = {0}, line;
    bool has_section = false, has_key = false; /* in the text that is carried */
    size_t key_indent = 0;
    struct setting setting;
    char name[PATH_MAX];

    while (take_line(&text, &line)) {
        size_t indent = cursor_take_while(&line, byte_is_blank).length;

        if (key.length == 0 || indent <= key_indent) {
            has_key = false;
            key_indent = indent;
            key.length = 0;
            if (cursor_skip_prefix(&line, "[")) {
                has_section = false;
                if (!cursor_take_until(&line, ']', &section))
                    section.length = 0;
                continue;
            }
            key = cursor_trim(cursor_take_while(&line, is_in_ini_key));
            if (!cursor_skip(&line, 1) || cursor_contains(key, '\0'))
                key.length = 0;
        }
        if (key.length == 0 || section.length == 0 || cursor_contains(section, '\0')) {
            filter->unread++;
            continue;
        }
        line = cursor_trim(line);
        snprintf(name, sizeof(name), "%.*s.%.*s", CURSOR_PRINT(section), CURSOR_PRINT(key));
        if (line.length == 0 || !filter_ask(filter, name, line, &setting))
            continue;
        if (!has_section)
            buffer_printf(&filter->text, "[%.*s]\n", CURSOR_PRINT(section));
        if (!has_key)
            buffer_printf(&filter->text, "%.*s =", CURSOR_PRINT(key));
        buffer_printf(&filter->text, " %s\n", setting.value);
        has_section = has_key = true;
    }
}

static bool take_netrc_word(struct cursor *text, struct cursor *word)
{
    cursor_take_while(text, byte_is_blank);
    return cursor_skip_prefix(text, "\"") ? cursor_take_until(text, '"', word)
                                          : cursor_take_word(text, word);
}

void filter_netrc(struct filter *filter, struct cursor text)
{
    struct cursor machine = {0}, word, value;
    bool is_written = false;
    struct setting setting;
    char name[PATH_MAX];

    while (take_netrc_word(&text, &word)) {
        if (cursor_skip_prefix(&word, "#")) {
            cursor_take_field(&text, '\n', &word);
        } else if (cursor_equals(word, "macdef")) {
            while (cursor_take_field(&text, '\n', &word) && cursor_trim(word).length > 0)
                continue;
        } else if (cursor_equals(word, "default") || !take_netrc_word(&text, &value)) {
            machine.length = 0;
            filter->unread++;
        } else if (cursor_equals(word, "machine")) {
            machine = value;
            is_written = false;
        } else if (machine.length > 0 &&
                   (cursor_equals(word, "login") || cursor_equals(word, "password"))) {
            snprintf(name, sizeof(name), "//%.*s%s/:%.*s", CURSOR_PRINT(machine),
                     cursor_contains(machine, ':') ? "" : ":*", CURSOR_PRINT(word));
            if (!filter_ask(filter, name, value, &setting))
                continue;
            if (!is_written)
                buffer_printf(&filter->text, "machine %.*s\n", CURSOR_PRINT(machine));
            buffer_printf(&filter->text, "%.*s %s\n", CURSOR_PRINT(word), setting.value);
            is_written = true;
        }
    }
}

struct xml {
    struct filter *filter;
    struct cursor rest;
    bool failed;
};

static const char *const entities[][2] = {
    {"&amp;", "&"}, {"&lt;", "<"}, {"&gt;", ">"}, {"&quot;", "\""}, {"&apos;", "'"}};

/* From one column of `entities` to the other. */
static void translate(struct cursor text, int from, struct buffer *out)
{
    while (!cursor_at_end(&text)) {
        size_t i = 0;

        while (i < ARRAY_SIZE(entities) && !cursor_skip_prefix(&text, entities[i][from]))
            i++;
        buffer_append_cursor(out, i < ARRAY_SIZE(entities) ? cursor_from_string(entities[i][!from])
                                                           : cursor_take_up_to(&text, 1));
    }
}

static struct cursor take_through(struct xml *xml, const char *end)
{
    struct cursor whole = xml->rest;

    while (!cursor_skip_prefix(&xml->rest, end)) {
        if (!cursor_skip(&xml->rest, 1)) {
            xml->failed = true;
            return xml->rest;
        }
    }
    return cursor_take_up_to(&whole, whole.length - xml->rest.length - strlen(end));
}

/* Takes what is between the brackets of the next tag, and adds the text before it to `content`. */
static struct cursor take_tag(struct xml *xml, struct buffer *content)
{
    while (!xml->failed) {
        translate(take_through(xml, "<"), 0, content);
        if (cursor_skip_prefix(&xml->rest, "!--"))
            take_through(xml, "-->");
        else if (cursor_skip_prefix(&xml->rest, "![CDATA["))
            buffer_append_cursor(content, take_through(xml, "]]>"));
        else if (cursor_skip_prefix(&xml->rest, "?"))
            take_through(xml, "?>");
        else
            break;
    }
    return take_through(xml, ">");
}

/* Looks ahead for the <id> among the children of the element that was just opened. */
static bool find_id(struct xml xml, struct buffer *id)
{
    for (size_t depth = 1; depth > 0 && !xml.failed;) {
        struct cursor tag;

        buffer_truncate(id, 0);
        tag = take_tag(&xml, id);
        if (cursor_skip_prefix(&tag, "/")) {
            if (--depth == 1 && cursor_equals(tag, "id"))
                return true;
        } else if (!cursor_skip_suffix(&tag, "/")) {
            depth++;
        }
    }
    return false;
}

static bool is_in_tag(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || byte == '.' || byte == '-' || byte == '_';
}

/* Attributes are left out. False if nothing of the element was carried. */
static bool copy_element(struct xml *xml, struct cursor tag, const char *parent, unsigned depth)
{
    AUTO_BUFFER struct buffer content = buffer_make(PATH_MAX);
    struct buffer *text = &xml->filter->text;
    struct cursor own = cursor_take_while(&tag, is_in_tag);
    size_t before = buffer_length(text);
    bool is_leaf = true, is_carried = false;
    struct setting setting;
    char name[PATH_MAX];

    if (cursor_skip_suffix(&tag, "/"))
        return false;
    xml->failed |= own.length == 0 || depth == DEPTH_MAX;
    if (find_id(*xml, &content))
        snprintf(name, sizeof(name), "%.*s.%.*s", CURSOR_PRINT(own),
                 CURSOR_PRINT(cursor_trim(buffer_view(&content))));
    else
        snprintf(name, sizeof(name), "%s%s%.*s", parent, depth ? "." : "", CURSOR_PRINT(own));
    buffer_truncate(&content, 0);
    buffer_printf(text, "<%.*s>", CURSOR_PRINT(own));
    for (tag = take_tag(xml, &content); !xml->failed && !cursor_skip_prefix(&tag, "/");
         tag = take_tag(xml, &content)) {
        is_carried |= copy_element(xml, tag, name, depth + 1);
        is_leaf = false;
    }
    xml->failed |= !cursor_same(cursor_trim(tag), own);
    if (is_leaf && !xml->failed && !content.failed &&
        filter_ask(xml->filter, name, cursor_trim(buffer_view(&content)), &setting)) {
        translate(cursor_from_string(setting.value), 1, text);
        is_carried = true;
    }
    buffer_printf(text, "</%.*s>\n", CURSOR_PRINT(own));
    if (!is_carried && !text->failed)
        buffer_truncate(text, before);
    return is_carried;
}

void filter_xml(struct filter *filter, struct cursor text)
{
    AUTO_BUFFER struct buffer ignored = buffer_make(0);
    struct xml xml = {filter, text, false};
    struct cursor tag = take_tag(&xml, &ignored);

    copy_element(&xml, tag, "", 0);
    filter->unread += xml.failed;
}
