#include "policies/load/node.h"

#include "base/list.h"
#include "policies/load/syntax_error.h"

struct reader {
    yaml_parser_t parser;
    yaml_event_t event;
    struct cursor text;
    size_t characters, offset; /* one place in `text`, counted both ways */
    size_t node_count;
    struct position *fault;
    struct error *error;
};

static bool advance(struct reader *reader)
{
    yaml_event_delete(&reader->event);
    if (!yaml_parser_parse(&reader->parser, &reader->event))
        return syntax_error_explain(&reader->parser, reader->text, reader->fault, reader->error);
    *reader->fault = position_from_mark(reader->event.start_mark);
    return true;
}

/* libyaml counts characters, not bytes. Each mark lies near the one before, on either side. */
static uint32_t offset_of(struct reader *reader, yaml_mark_t mark)
{
    const uint8_t *text = reader->text.data;

    for (; reader->characters < mark.index && reader->offset < reader->text.length;
         reader->characters++)
        while (++reader->offset < reader->text.length && (text[reader->offset] & 0xc0) == 0x80)
            continue;
    for (; reader->characters > mark.index; reader->characters--)
        while (--reader->offset > 0 && (text[reader->offset] & 0xc0) == 0x80)
            continue;
    return (uint32_t)reader->offset;
}

static bool has_anchor_or_tag(const yaml_event_t *event)
{
    switch (event->type) {
    case YAML_SCALAR_EVENT:
        return event->data.scalar.anchor || event->data.scalar.tag;
    case YAML_SEQUENCE_START_EVENT:
        return event->data.sequence_start.anchor || event->data.sequence_start.tag;
    default:
        return event->data.mapping_start.anchor || event->data.mapping_start.tag;
    }
}

static bool read_scalar(struct reader *reader, struct node *node)
{
    const yaml_event_t *event = &reader->event;
    struct cursor text = cursor_make(event->data.scalar.value, event->data.scalar.length);
    bool is_null =
        event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
        (cursor_at_end(&text) || cursor_equals(text, "~") || cursor_equals_caseless(text, "null"));

    if (cursor_contains(text, '\0'))
        return error_set(reader->error, "this text holds a NUL; remove it");
    node->kind = is_null ? NODE_NULL : NODE_SCALAR;
    node->end = offset_of(reader, event->end_mark);
    /* A | or > scalar takes in the line ends after it. */
    while (node->end > node->start && byte_is_blank(reader->text.data[node->end - 1]))
        node->end--;
    if (event->data.scalar.style == YAML_SINGLE_QUOTED_SCALAR_STYLE)
        node->quote = '\'';
    if (event->data.scalar.style == YAML_DOUBLE_QUOTED_SCALAR_STYLE)
        node->quote = '"';
    node->text = strndup((const char *)text.data, text.length);
    return node->text || error_no_memory(reader->error);
}

static bool read_node(struct reader *reader, struct node *node, unsigned depth);

static bool read_children(struct reader *reader, struct node *node, unsigned depth)
{
    const yaml_event_t *event = &reader->event;

    node->kind = event->type == YAML_SEQUENCE_START_EVENT ? NODE_LIST : NODE_MAP;
    node->is_flow = node->kind == NODE_LIST
                        ? event->data.sequence_start.style == YAML_FLOW_SEQUENCE_STYLE
                        : event->data.mapping_start.style == YAML_FLOW_MAPPING_STYLE;
    if (depth > NODE_DEPTH_MAX)
        return error_set(reader->error, "this passes the limit of %d levels of nesting; flatten it",
                         NODE_DEPTH_MAX);
    while (advance(reader)) {
        bool is_key = node->kind == NODE_MAP && node->count % 2 == 0;
        struct node *child;

        if (event->type == YAML_SEQUENCE_END_EVENT || event->type == YAML_MAPPING_END_EVENT) {
            /* The map in [key: value] has no braces. */
            if (node->is_flow && event->start_mark.index < event->end_mark.index)
                node->end = offset_of(reader, event->end_mark);
            return true;
        }
        child = ARRAY_PUSH(node->children, node->count);
        if (!child)
            return error_no_memory(reader->error);
        if (!read_node(reader, child, depth + 1))
            return false;
        node->end = child->end;
        if (is_key && !child->text) {
            *reader->fault = child->position;
            return syntax_error_key(reader->text, reader->fault, reader->error);
        }
    }
    return false;
}

/* Reads the node that the current event starts. */
static bool read_node(struct reader *reader, struct node *node, unsigned depth)
{
    node->position = position_from_mark(reader->event.start_mark);
    node->start = node->end = offset_of(reader, reader->event.start_mark);
    if (++reader->node_count > NODE_COUNT_MAX)
        return error_set(
            reader->error,
            "this passes the limit of %d million keys and values in a file; shorten it",
            NODE_COUNT_MAX / 1000000);
    if (reader->event.type == YAML_ALIAS_EVENT)
        return syntax_error_alias(reader->text, node->position, reader->error);
    if (has_anchor_or_tag(&reader->event))
        return error_set(reader->error, "a policy has no YAML anchors (&) or tags (!); remove "
                                        "this one, or write the value in quotes");
    if (reader->event.type == YAML_SCALAR_EVENT)
        return read_scalar(reader, node);
    return read_children(reader, node, depth);
}

/* Steps over the start of the stream or the end of a document, to whatever follows it. */
static bool advance_to_document(struct reader *reader)
{
    if (!advance(reader))
        return false;
    return advance(reader);
}

static bool read_stream(struct reader *reader, struct node *root)
{
    if (!advance_to_document(reader))
        return false;
    if (reader->event.type == YAML_STREAM_END_EVENT)
        return true;
    if (!advance(reader) || !read_node(reader, root, 1) || !advance_to_document(reader))
        return false;
    return reader->event.type == YAML_STREAM_END_EVENT ||
           error_set(reader->error, "a second YAML document starts here; a policy is one "
                                    "document, so merge the two or remove this line");
}

static bool find_text(struct cursor text, const char *needle, size_t skip, struct position *fault)
{
    const uint8_t *found = memmem(text.data, text.length, needle, strlen(needle));

    if (found)
        *fault = source_position(cursor_take_up_to(&text, (size_t)(found - text.data) + skip));
    return found != NULL;
}

/* What must not reach libyaml at all. */
static bool screen(struct cursor text, struct position *fault, struct error *error)
{
    /* YAML 1.1 ends a line at these and editors do not, so a rule could hide in a comment. */
    static const char *const line_breaks[] = {"\xc2\x85", "\xe2\x80\xa8", "\xe2\x80\xa9"};

    for (size_t i = 0; i < ARRAY_SIZE(line_breaks); i++)
        if (find_text(text, line_breaks[i], 0, fault))
            return error_set(error, "YAML reads an invisible character here as a line break; "
                                    "remove it");
    /* libyaml compares each of these with all before it, and only then gives an event. */
    if (find_text(text, "\n%TAG", 1, fault))
        return error_set(error, "a policy has no YAML tags; remove this directive");
    return true;
}

bool node_parse(struct cursor text, struct node *root, struct position *fault, struct error *error)
{
    struct reader reader = {.text = text, .fault = fault, .error = error};
    bool parsed;

    *fault = root->position = (struct position){1, 1};
    root->start = root->end = (uint32_t)text.length;
    if (cursor_at_end(&text))
        return true;
    if (!screen(text, fault, error))
        return false;
    if (!yaml_parser_initialize(&reader.parser))
        return error_no_memory(error);
    yaml_parser_set_encoding(&reader.parser, YAML_UTF8_ENCODING);
    yaml_parser_set_input_string(&reader.parser, text.data, text.length);
    parsed = read_stream(&reader, root);
    yaml_event_delete(&reader.event);
    yaml_parser_delete(&reader.parser);
    return parsed;
}

void node_free(struct node *node)
{
    for (size_t i = 0; i < node->count; i++)
        node_free(&node->children[i]);
    free(node->children);
    free(node->text);
    *node = (struct node){0};
}

const struct node *node_member(const struct node *map, const char *key)
{
    for (size_t i = 0; map && map->kind == NODE_MAP && i < map->count; i += 2)
        if (cursor_equals_caseless(node_text(&map->children[i]), key))
            return &map->children[i + 1];
    return NULL;
}
