/*
 * The YAML that tools write: maps and lists by indentation, whose values are scalars on one line,
 * or [lists] of them. Anything else is left out, with all that is indented beneath it.
 */
#include "launcher/setup/filter.h"

enum {
    DEPTH_MAX = 8
};

struct yaml {
    struct filter *filter;
    struct buffer name; /* with a dot before it */
    struct parent {
        struct cursor key; /* as it is written, with its colon */
        size_t indent, name_length;
    } parents[DEPTH_MAX];
    size_t depth, written; /* how many of the parents are open, and how many of those in the text */
};

static bool is_space(uint8_t byte)
{
    return byte == ' ';
}

static bool is_at_end(struct cursor line)
{
    line = cursor_trim(line);
    return cursor_at_end(&line) || line.data[0] == '#';
}

/* A plain scalar ends at ": ", at " #", or at one of `stops`. */
static bool take_scalar(struct cursor *line, const char *stops, struct cursor *value,
                        const char **quote)
{
    struct cursor rest;
    uint8_t byte;

    rest = *line = cursor_trim(*line);
    *quote = cursor_skip_prefix(line, "\"") ? "\"" : cursor_skip_prefix(line, "'") ? "'" : "";
    if (**quote)
        return cursor_take_until(line, (uint8_t)(*quote)[0], value) &&
               !cursor_contains(*value, '\\');
    for (*value = rest; !cursor_equals(rest, ":") && !cursor_skip_prefix(&rest, ": ") &&
                        !cursor_skip_prefix(&rest, " #") && !cursor_skip_prefix(&rest, "\t#") &&
                        cursor_take_u8(&rest, &byte) && !strchr(stops, byte);)
        *line = rest;
    *value = cursor_trim(cursor_take_up_to(value, value->length - line->length));
    return value->length > 0 && !strchr("[]{}&*!|>%@`#?", value->data[0]);
}

static bool copy_scalar(struct yaml *yaml, struct cursor value, const char *quote,
                        struct buffer *out)
{
    struct setting setting;

    if (!filter_ask(yaml->filter, buffer_string(&yaml->name) + 1, value, &setting))
        return false;
    buffer_printf(out, "%s%s%s%s", buffer_length(out) ? ", " : "", quote, setting.value, quote);
    return true;
}

/* `lead` is "KEY:" or "-". False if `line` is not understood. */
static bool copy_value(struct yaml *yaml, size_t indent, struct cursor lead, struct cursor line)
{
    AUTO_BUFFER struct buffer values = buffer_make(FILTER_TEXT_MAX);
    struct buffer *text = &yaml->filter->text;
    bool is_list = cursor_skip_prefix(&line, "[");
    struct cursor value;
    const char *quote;

    do {
        if (!take_scalar(&line, is_list ? ",]" : "", &value, &quote) ||
            (!is_list && !is_at_end(line)))
            return false;
        copy_scalar(yaml, value, quote, &values);
        line = cursor_trim(line);
    } while (is_list && cursor_skip_prefix(&line, ","));
    if (is_list && (!cursor_skip_prefix(&line, "]") || !is_at_end(line)))
        return false;
    text->failed |= values.failed;
    if (buffer_length(&values) == 0)
        return true;
    for (; yaml->written < yaml->depth; yaml->written++)
        buffer_printf(text, "%*s%.*s\n", (int)yaml->parents[yaml->written].indent, "",
                      CURSOR_PRINT(yaml->parents[yaml->written].key));
    buffer_printf(text, "%*s%.*s %s%s%s\n", (int)indent, "", CURSOR_PRINT(lead), is_list ? "[" : "",
                  buffer_string(&values), is_list ? "]" : "");
    return true;
}

/* True if the line opens a map or a list. */
static bool copy_line(struct yaml *yaml, size_t indent, struct cursor line)
{
    struct cursor lead = line, key;
    bool is_element = cursor_skip_prefix(&line, "- "), is_understood = true;
    const char *quote;

    /* A list may stand at the indentation of its key. */
    while (yaml->depth > 0 && yaml->parents[yaml->depth - 1].indent >= indent + is_element)
        yaml->depth--;
    yaml->written = MIN(yaml->written, yaml->depth);
    buffer_truncate(&yaml->name, yaml->depth ? yaml->parents[yaml->depth - 1].name_length : 0);
    if (!is_element) {
        is_understood = take_scalar(&line, "", &key, &quote) && cursor_skip_prefix(&line, ":") &&
                        !cursor_contains(key, '\0');
        if (is_understood)
            buffer_printf(&yaml->name, ".%.*s", CURSOR_PRINT(key));
    }
    is_understood &= !yaml->name.failed && buffer_length(&yaml->name) > 0;
    lead = cursor_trim(cursor_take_up_to(&lead, lead.length - line.length));
    if (is_understood && !is_element && is_at_end(line) && yaml->depth < DEPTH_MAX) {
        yaml->parents[yaml->depth++] = (struct parent){lead, indent, buffer_length(&yaml->name)};
        return true;
    }
    yaml->filter->unread += !is_understood || !copy_value(yaml, indent, lead, cursor_trim(line));
    return false;
}

void filter_yaml(struct filter *filter, struct cursor text)
{
    struct yaml yaml = {filter, .name = buffer_make(PATH_MAX)};
    size_t deepest = SIZE_MAX; /* a line that is indented further goes on with the last value */
    struct cursor line;

    while (cursor_take_field(&text, '\n', &line)) {
        size_t indent = cursor_take_while(&line, is_space).length;

        if (is_at_end(line) || cursor_equals(cursor_trim(line), "---"))
            continue;
        if (indent > deepest)
            filter->unread++;
        else
            deepest = copy_line(&yaml, indent, cursor_trim(line)) ? SIZE_MAX : indent;
    }
    buffer_free(&yaml.name);
}
