#include "policies/tools/editor_splice.h"

#include "base/units.h"
#include "policies/load/keys.h"

/* New items, and how the document writes such things. */
struct addition {
    const struct strings *items;
    bool is_json;
    char quote;
    size_t step; /* of indentation */
};

static uint8_t byte_at(const struct splice *splice, size_t offset)
{
    return offset < splice->text.length ? splice->text.data[offset] : 0;
}

static bool is_line_end(uint8_t byte)
{
    return byte == '\r' || byte == '\n';
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\t';
}

static size_t line_start(const struct splice *splice, size_t offset)
{
    while (offset > 0 && !is_line_end(byte_at(splice, offset - 1)))
        offset--;
    return offset;
}

static size_t line_end(const struct splice *splice, size_t offset)
{
    while (offset < splice->text.length && !is_line_end(byte_at(splice, offset)))
        offset++;
    return offset;
}

static size_t after_spaces(const struct splice *splice, size_t offset)
{
    while (is_space(byte_at(splice, offset)))
        offset++;
    return offset;
}

static size_t before_spaces(const struct splice *splice, size_t offset)
{
    while (offset > 0 && is_space(byte_at(splice, offset - 1)))
        offset--;
    return offset;
}

/* Passes blanks and comments. */
static size_t next_token(const struct splice *splice, size_t offset)
{
    while (byte_is_blank(byte_at(splice, offset)) || byte_at(splice, offset) == '#')
        offset = byte_at(splice, offset) == '#' ? line_end(splice, offset) : offset + 1;
    return offset;
}

static bool starts_line(const struct splice *splice, size_t offset)
{
    return before_spaces(splice, offset) == line_start(splice, offset);
}

static bool ends_line(const struct splice *splice, size_t offset)
{
    return next_token(splice, offset) >= line_end(splice, offset);
}

static void repeat(struct splice *splice, size_t start, size_t end)
{
    struct cursor text = splice->text;

    if (end > start && cursor_skip(&text, start))
        buffer_append_cursor(splice->out, cursor_take_up_to(&text, end - start));
}

/* Copies up to `start`, and drops what lies between there and `end`. */
static void cut(struct splice *splice, size_t start, size_t end)
{
    repeat(splice, splice->copied, start);
    splice->copied = MAX(splice->copied, end);
}

static void copy_to(struct splice *splice, size_t offset)
{
    cut(splice, offset, offset);
}

static void new_line(struct splice *splice, size_t indent)
{
    buffer_printf(splice->out, "%s%*s", splice->newline, (int)indent, "");
}

static bool is_plain(uint8_t byte)
{
    return byte_is_letter(byte) || byte_is_digit(byte) || (byte && strchr("._-:/", byte));
}

static bool needs_quotes(const char *item)
{
    struct cursor text = cursor_from_string(item);
    bool value;

    return !(byte_is_letter(item[0]) || byte_is_digit(item[0])) || !cursor_all(text, is_plain) ||
           strchr(item, ':') != strrchr(item, ':') || boolean_parse(text, &value) ||
           cursor_equals_caseless(text, "null");
}

bool splice_is_map(const char *item)
{
    struct cursor text = cursor_from_string(item);

    return cursor_skip_prefix(&text, "{\"host\": ");
}

static void write_item(struct splice *splice, const struct addition *addition, size_t index)
{
    const char *item = addition->items->items[index];

    if (splice_is_map(item) || !(addition->is_json || addition->quote || needs_quotes(item)))
        buffer_append_string(splice->out, item);
    else if (addition->quote == '\'' && !strchr(item, '\''))
        buffer_printf(splice->out, "'%s'", item);
    else
        format_string(splice->out, cursor_from_string(item));
}

static void write_flow_key(struct splice *splice, const struct addition *addition, const char *key)
{
    buffer_printf(splice->out, addition->is_json ? "\"%s\": " : "%s: ", key);
}

static void write_flow_value(struct splice *splice, const struct addition *addition,
                             const char *const *keys)
{
    buffer_append_u8(splice->out, *keys ? '{' : '[');
    if (*keys) {
        write_flow_key(splice, addition, *keys);
        write_flow_value(splice, addition, keys + 1);
    }
    for (size_t i = 0; !*keys && i < addition->items->count; i++) {
        buffer_append_string(splice->out, i > 0 ? ", " : "");
        write_item(splice, addition, i);
    }
    buffer_append_u8(splice->out, *keys ? '}' : ']');
}

/* Starts at the end of a line, and stops at the end of the last one that it adds. */
static void write_block(struct splice *splice, const struct addition *addition,
                        const char *const *keys, size_t indent)
{
    for (; *keys; keys++, indent += addition->step) {
        new_line(splice, indent);
        buffer_printf(splice->out, "%s:", *keys);
    }
    for (size_t i = 0; i < addition->items->count; i++) {
        new_line(splice, indent);
        buffer_append_string(splice->out, "- ");
        write_item(splice, addition, i);
    }
}

/* Parts an entry from the one before, as `last` is parted from what comes before it. */
static void write_gap(struct splice *splice, const struct node *last)
{
    if (last && starts_line(splice, last->start)) {
        new_line(splice, 0);
        repeat(splice, line_start(splice, last->start), last->start);
    } else {
        buffer_append_u8(splice->out, ' ');
    }
}

static void append_to_flow(struct splice *splice, const struct addition *addition,
                           const struct node *parent, const char *const *keys)
{
    size_t stride = *keys ? 2 : 1, entries = *keys ? 1 : addition->items->count;
    const struct node *last = parent->count ? &parent->children[parent->count - stride] : NULL;
    size_t end = last ? last[stride - 1].end : parent->start + 1;
    size_t next = next_token(splice, end);
    bool has_comma = byte_at(splice, next) == ',';

    if (has_comma)
        end = next + 1;
    copy_to(splice, end);
    if (last && !has_comma)
        buffer_append_u8(splice->out, ',');
    if (last && starts_line(splice, last->start) && ends_line(splice, end))
        copy_to(splice, line_end(splice, end));
    for (size_t i = 0; i < entries; i++) {
        if (last || i > 0)
            write_gap(splice, last);
        if (*keys) {
            write_flow_key(splice, addition, *keys);
            write_flow_value(splice, addition, keys + 1);
        } else {
            write_item(splice, addition, i);
        }
        if (has_comma || i + 1 < entries)
            buffer_append_u8(splice->out, ',');
    }
}

static void fill_null(struct splice *splice, const struct addition *addition,
                      const struct node *map, const struct node *value, const char *const *keys)
{
    if (map->is_flow) {
        cut(splice, value->start, value->end);
        if (byte_at(splice, value->start - 1) == ':')
            buffer_append_u8(splice->out, ' ');
        write_flow_value(splice, addition, keys);
        return;
    }
    cut(splice, before_spaces(splice, value->start), value->end);
    copy_to(splice, line_end(splice, value->end));
    write_block(splice, addition, keys, map->position.column - 1 + addition->step);
}

static void fill_document(struct splice *splice, const struct addition *addition,
                          const struct node *root, const char *const *keys)
{
    cut(splice, root->start, root->end);
    if (root->start > line_start(splice, root->start))
        new_line(splice, 0);
    buffer_printf(splice->out, "%s:", *keys);
    write_block(splice, addition, keys + 1, addition->step);
    if (!is_line_end(byte_at(splice, root->end)))
        new_line(splice, 0);
}

static size_t indent_step(const struct node *root)
{
    for (size_t i = 1; i < root->count; i += 2) {
        const struct node *value = &root->children[i];

        if (value->count > 0 && !value->is_flow && value->position.column > root->position.column)
            return value->position.column - root->position.column;
    }
    return 2;
}

/* The quotes that the last plain-enough item has by choice. */
static char chosen_quote(const struct node *list)
{
    for (size_t i = list->count; list->kind == NODE_LIST && i-- > 0;)
        if (list->children[i].text && !needs_quotes(list->children[i].text))
            return list->children[i].quote;
    return 0;
}

void splice_add(struct splice *splice, const struct node *root, const char *const *keys,
                const struct strings *items)
{
    struct addition addition = {.items = items, .step = indent_step(root)};
    const struct node *map = NULL, *value = root;

    for (const struct node *member; *keys && (member = node_member(value, *keys)); keys++) {
        map = value;
        value = member;
    }
    addition.is_json = root->is_flow && (root->count == 0 || root->children[0].quote == '"');
    addition.quote = chosen_quote(value);
    if (value->kind == NODE_NULL && map) {
        fill_null(splice, &addition, map, value, keys);
    } else if (value->kind == NODE_NULL) {
        fill_document(splice, &addition, root, keys);
    } else if (value->is_flow && value->kind == (*keys ? NODE_MAP : NODE_LIST)) {
        append_to_flow(splice, &addition, value, keys);
    } else {
        copy_to(splice, line_end(splice, value->end));
        write_block(splice, &addition, keys, value->position.column - 1);
    }
    copy_to(splice, splice->text.length);
}

/* With the line end before them, so that a file with none at its end stays so. */
static void cut_lines(struct splice *splice, size_t first, size_t last)
{
    size_t start = line_start(splice, first);

    if (start > 0 && byte_at(splice, start - 1) == '\n')
        start--;
    if (start > 0 && byte_at(splice, start - 1) == '\r')
        start--;
    cut(splice, start, line_end(splice, last));
}

static void remove_from_flow(struct splice *splice, const struct node *item, bool is_first)
{
    size_t next = next_token(splice, item->end);
    bool has_comma = byte_at(splice, next) == ',';
    size_t end = has_comma ? next + 1 : item->end;

    if (!has_comma && !is_first) {
        size_t comma = next_token(splice, item[-1].end);

        cut(splice, comma, comma + 1);
    }
    if (starts_line(splice, item->start) && ends_line(splice, end))
        cut_lines(splice, item->start, end);
    else if (has_comma && !ends_line(splice, end))
        cut(splice, item->start, after_spaces(splice, end));
    else if (starts_line(splice, item->start))
        cut(splice, item->start, end);
    else
        cut(splice, before_spaces(splice, item->start), end);
}

void splice_remove(struct splice *splice, const struct node *list, size_t index)
{
    const struct node *item = &list->children[index];

    if (list->is_flow)
        remove_from_flow(splice, item, index == 0);
    else
        cut_lines(splice, index == 0 ? list->start : next_token(splice, item[-1].end), item->end);
    copy_to(splice, splice->text.length);
}
