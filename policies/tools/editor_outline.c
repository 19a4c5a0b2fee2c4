#include "policies/tools/editor_outline.h"

#include <yaml.h>

#include "base/list.h"

struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    struct cursor text;
    struct cursor rest; /* what follows `mark` */
    yaml_mark_t mark;
    struct error *error;
};

static bool is_before(yaml_mark_t a, yaml_mark_t b)
{
    return a.line < b.line || (a.line == b.line && a.column < b.column);
}

/* libyaml counts characters, not bytes. Its marks seldom go back, so this is linear over all. */
static size_t offset_of(struct reader *reader, yaml_mark_t mark)
{
    uint32_t character;

    if (is_before(mark, reader->mark)) {
        reader->rest = reader->text;
        reader->mark = (yaml_mark_t){0};
    }
    while (is_before(reader->mark, mark) && cursor_take_utf8(&reader->rest, &character)) {
        if (character == '\r')
            cursor_skip_prefix(&reader->rest, "\n");
        if (character == '\r' || character == '\n')
            reader->mark = (yaml_mark_t){.line = reader->mark.line + 1};
        else
            reader->mark.column++;
    }
    return reader->text.length - reader->rest.length;
}

static bool advance(struct reader *reader)
{
    yaml_event_delete(&reader->event);
    return yaml_parser_parse(&reader->parser, &reader->event) ||
           error_set(reader->error, "line %zu is not YAML", reader->parser.problem_mark.line + 1);
}

static bool read_scalar(struct reader *reader, struct outline *outline)
{
    yaml_scalar_style_t style = reader->event.data.scalar.style;
    struct cursor text =
        cursor_make(reader->event.data.scalar.value, reader->event.data.scalar.length);
    bool is_null =
        style == YAML_PLAIN_SCALAR_STYLE &&
        (cursor_at_end(&text) || cursor_equals(text, "~") || cursor_equals_caseless(text, "null"));

    outline->kind = is_null ? NODE_NULL : NODE_SCALAR;
    outline->end = offset_of(reader, reader->event.end_mark);
    /* A | or > scalar takes in the line ends after it. */
    while (outline->end > outline->start && byte_is_blank(reader->text.data[outline->end - 1]))
        outline->end--;
    if (style == YAML_SINGLE_QUOTED_SCALAR_STYLE)
        outline->quote = '\'';
    if (style == YAML_DOUBLE_QUOTED_SCALAR_STYLE)
        outline->quote = '"';
    outline->text = strndup((const char *)text.data, text.length);
    return outline->text || error_no_memory(reader->error);
}

static bool read_value(struct reader *reader, struct outline *outline, unsigned depth)
{
    const yaml_event_t *event = &reader->event;

    outline->start = outline->end = offset_of(reader, event->start_mark);
    outline->column = event->start_mark.column;
    if (event->type == YAML_SCALAR_EVENT)
        return read_scalar(reader, outline);
    if (event->type == YAML_ALIAS_EVENT || depth > NODE_DEPTH_MAX)
        return error_set(reader->error, "line %zu has an alias, or is nested too deeply",
                         event->start_mark.line + 1);
    outline->kind = event->type == YAML_SEQUENCE_START_EVENT ? NODE_LIST : NODE_MAP;
    outline->is_flow = outline->kind == NODE_LIST
                           ? event->data.sequence_start.style == YAML_FLOW_SEQUENCE_STYLE
                           : event->data.mapping_start.style == YAML_FLOW_MAPPING_STYLE;
    while (advance(reader)) {
        struct outline *child;

        if (event->type == YAML_SEQUENCE_END_EVENT || event->type == YAML_MAPPING_END_EVENT) {
            /* The map in [key: value] has no braces. */
            if (outline->is_flow && is_before(event->start_mark, event->end_mark))
                outline->end = offset_of(reader, event->end_mark);
            return true;
        }
        child = ARRAY_PUSH(outline->children, outline->count);
        if (!child)
            return error_no_memory(reader->error);
        if (!read_value(reader, child, depth + 1))
            return false;
        outline->end = child->end;
    }
    return false;
}

static bool read_stream(struct reader *reader, struct outline *root)
{
    bool is_read = advance(reader);

    if (!is_read || !advance(reader))
        return false;
    return reader->event.type == YAML_STREAM_END_EVENT ||
           (advance(reader) && read_value(reader, root, 1) && advance(reader));
}

bool outline_parse(struct cursor text, struct outline *root, struct error *error)
{
    struct reader reader = {.text = text, .rest = text, .error = error};
    bool is_read;

    root->start = root->end = text.length;
    if (cursor_at_end(&text))
        return true;
    if (!yaml_parser_initialize(&reader.parser))
        return error_no_memory(error);
    yaml_parser_set_encoding(&reader.parser, YAML_UTF8_ENCODING);
    yaml_parser_set_input_string(&reader.parser, text.data, text.length);
    is_read = read_stream(&reader, root);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return is_read;
}

void outline_free(struct outline *outline)
{
    for (size_t i = 0; i < outline->count; i++)
        outline_free(&outline->children[i]);
    free(outline->children);
    free(outline->text);
    *outline = (struct outline){0};
}

const struct outline *outline_member(const struct outline *map, const char *key)
{
    for (size_t i = 0; map && map->kind == NODE_MAP && i + 1 < map->count; i += 2)
        if (map->children[i].text && strcasecmp(map->children[i].text, key) == 0)
            return &map->children[i + 1];
    return NULL;
}

void outline_write_meaning(const struct outline *outline, const struct outline *list, size_t first,
                           size_t count, struct buffer *out)
{
    size_t stride = outline->kind == NODE_MAP ? 2 : 1;

    if (outline->kind == NODE_SCALAR)
        buffer_printf(out, "%zu:%s", strlen(outline->text), outline->text);
    for (size_t i = 0; i + stride <= outline->count; i += stride) {
        size_t before_key = buffer_length(out), before_value;

        if (outline == list && i >= first && i - first < count)
            continue;
        buffer_append_u8(out, stride == 2 ? '{' : '[');
        if (stride == 2)
            outline_write_meaning(&outline->children[i], NULL, 0, 0, out);
        before_value = buffer_length(out);
        outline_write_meaning(&outline->children[i + stride - 1], list, first, count, out);
        if (stride == 2 && buffer_length(out) == before_value && !out->failed)
            buffer_truncate(out, before_key);
        else
            buffer_append_u8(out, ';');
    }
}
