/*
 * Jansson does the parsing, on a copy in which all that JSON lacks has become spaces. So an offset
 * in that copy is the same in the text.
 */
#include "fwctl/editing/jsonc.h"

enum {
    ONE_LINE_MAX = 60 /* a longer new value is spread over lines */
};

struct document {
    struct cursor text;
    struct buffer bare; /* no comments or byte order mark */
    struct buffer json; /* nor trailing commas */
    const char *newline;
    struct cursor step; /* of indentation */
    struct buffer *out;
    size_t copied;
};

/* A member or an item. */
struct entry {
    size_t start, value_start, end;
    size_t comma; /* 0 if it has none */
};

static void document_free(struct document *document)
{
    buffer_free(&document->bare);
    buffer_free(&document->json);
}

static struct cursor slice(struct cursor text, size_t start, size_t end)
{
    cursor_skip(&text, MIN(start, text.length));
    return cursor_take_up_to(&text, end > start ? end - start : 0);
}

static uint8_t byte_at(struct cursor text, size_t offset)
{
    uint8_t byte = 0;

    text = slice(text, offset, offset + 1);
    cursor_take_u8(&text, &byte);
    return byte;
}

static bool is_space(uint8_t byte)
{
    return byte == ' ' || byte == '\t';
}

static bool is_in_line(uint8_t byte)
{
    return byte != '\r' && byte != '\n';
}

static size_t after(struct cursor text, size_t offset, bool (*test)(uint8_t))
{
    text = slice(text, offset, text.length);
    return offset + cursor_take_while(&text, test).length;
}

static size_t before(struct cursor text, size_t offset, bool (*test)(uint8_t))
{
    while (offset > 0 && test(byte_at(text, offset - 1)))
        offset--;
    return offset;
}

/* Takes a string, or else one byte. */
static struct cursor take_token(struct cursor *text)
{
    struct cursor rest = *text;
    uint8_t byte;

    if (cursor_take_u8(&rest, &byte) && byte == '"')
        while (cursor_take_u8(&rest, &byte) && byte != '"')
            cursor_skip(&rest, byte == '\\');
    return cursor_take_up_to(text, text->length - rest.length);
}

/* One that never ends is not taken, and so is a syntax error. */
static bool take_comment(struct cursor *text, struct cursor *comment)
{
    struct cursor rest = *text;

    if (cursor_skip_prefix(&rest, "//"))
        cursor_take_while(&rest, is_in_line);
    else if (!cursor_skip_prefix(&rest, "/*"))
        return false;
    else
        while (!cursor_skip_prefix(&rest, "*/"))
            if (!cursor_skip(&rest, 1))
                return false;
    return cursor_take(text, text->length - rest.length, comment);
}

static void blank_comments(struct cursor text, struct buffer *out)
{
    struct cursor comment;

    if (cursor_skip_prefix(&text, "\xef\xbb\xbf"))
        buffer_append_string(out, "   ");
    while (!cursor_at_end(&text)) {
        if (take_comment(&text, &comment))
            for (uint8_t byte; cursor_take_u8(&comment, &byte);)
                buffer_append_u8(out, is_in_line(byte) ? ' ' : byte);
        else if (cursor_equals(slice(text, 0, 2), "/*"))
            buffer_append_cursor(out, cursor_take_up_to(&text, text.length));
        else
            buffer_append_cursor(out, take_token(&text));
    }
}

static void blank_trailing_commas(struct cursor text, struct buffer *out)
{
    for (uint8_t last = 0; !cursor_at_end(&text);) {
        struct cursor token = take_token(&text);
        uint8_t first = byte_at(token, 0);
        uint8_t next = first == ',' ? byte_at(text, after(text, 0, byte_is_blank)) : 0;
        bool is_trailing = (next == ']' || next == '}') && last != '[' && last != '{';

        buffer_append_cursor(out, is_trailing ? cursor_from_string(" ") : token);
        last = byte_is_blank(first) ? last : first;
    }
}

static json_t *document_open(struct document *document, struct cursor text, struct error *error)
{
    json_auto_t *root = NULL;
    json_error_t fault;

    document->text = text;
    document->bare = document->json = buffer_make(JSONC_MAX);
    blank_comments(text, &document->bare);
    blank_trailing_commas(buffer_view(&document->bare), &document->json);
    if (document->bare.failed || document->json.failed || cursor_contains(text, '\0')) {
        error_set(error, "it is not UTF-8 text of at most 1 MiB");
        return NULL;
    }
    root = json_loads(buffer_string(&document->json), JSON_REJECT_DUPLICATES, &fault);
    if (json_is_object(root))
        return STEAL(root);
    if (root)
        error_set(error, "it is not a JSON object");
    else
        error_set(error, "line %d: %s", fault.line, fault.text);
    return NULL;
}

json_t *jsonc_parse(struct cursor text, struct error *error)
{
    CLEANUP(document_free) struct document document = {0};

    return document_open(&document, text, error);
}

static size_t next_token(const struct document *document, size_t offset)
{
    return after(buffer_view(&document->bare), offset, byte_is_blank);
}

/* The document is valid, so a value ends at the first of these that is outside its brackets. */
static size_t value_end(const struct document *document, size_t start)
{
    struct cursor bare = buffer_view(&document->bare), rest = slice(bare, start, bare.length);
    size_t depth = 0;

    for (uint8_t byte; (byte = byte_at(rest, 0)) && (depth > 0 || !strchr(",:]} \t\r\n", byte));) {
        depth += byte == '[' || byte == '{';
        depth -= byte == ']' || byte == '}';
        take_token(&rest);
    }
    return bare.length - rest.length;
}

static struct entry entry_after(const struct document *document, size_t offset, bool has_key)
{
    struct entry entry = {.start = next_token(document, offset)};
    size_t next;

    entry.value_start = entry.start;
    if (has_key)
        entry.value_start =
            next_token(document, next_token(document, value_end(document, entry.start)) + 1);
    entry.end = value_end(document, entry.value_start);
    next = next_token(document, entry.end);
    entry.comma = byte_at(document->text, next) == ',' ? next : 0;
    return entry;
}

static struct cursor indent_at(const struct document *document, size_t offset)
{
    size_t start = before(document->text, offset, is_in_line);

    return slice(document->text, start, after(document->text, start, is_space));
}

static bool starts_line(const struct document *document, size_t offset)
{
    struct cursor bare = buffer_view(&document->bare);
    size_t start = before(bare, offset, is_space);

    return start > 0 && !is_in_line(byte_at(bare, start - 1));
}

/* Copies up to `start`, and drops what lies between there and `end`. */
static void cut(struct document *document, size_t start, size_t end)
{
    buffer_append_cursor(document->out, slice(document->text, document->copied, start));
    document->copied = MAX(document->copied, end);
}

static void new_line(struct document *document, struct cursor indent, size_t steps)
{
    buffer_append_string(document->out, document->newline);
    buffer_append_cursor(document->out, indent);
    while (steps-- > 0)
        buffer_append_cursor(document->out, document->step);
}

static void write_key(struct document *document, const char *key)
{
    json_auto_t *string = json_string(key);
    AUTO_FREE char *text = json_dumps(string, JSON_ENCODE_ANY);

    buffer_printf(document->out, "%s: ", text ? text : "");
}

/* With no `indent`, it stays on one line. What goes wrong here fails the check of the result. */
static void write_value(struct document *document, json_t *value, const struct cursor *indent,
                        size_t steps)
{
    AUTO_FREE char *text = json_dumps(value, JSON_ENCODE_ANY);
    size_t count = json_array_size(value) + json_object_size(value);
    void *member = json_object_iter(value);

    if (!text || !indent || count == 0 || strlen(text) <= ONE_LINE_MAX) {
        buffer_append_string(document->out, text ? text : "");
        return;
    }
    buffer_append_u8(document->out, member ? '{' : '[');
    for (size_t i = 0; i < count; i++, member = json_object_iter_next(value, member)) {
        buffer_append_string(document->out, i > 0 ? "," : "");
        new_line(document, *indent, steps + 1);
        if (member)
            write_key(document, json_object_iter_key(member));
        write_value(document, member ? json_object_iter_value(member) : json_array_get(value, i),
                    indent, steps + 1);
    }
    new_line(document, *indent, steps);
    buffer_append_u8(document->out, json_is_object(value) ? '}' : ']');
}

static void remove_entry(struct document *document, struct entry entry)
{
    struct cursor text = document->text;
    bool has_near_comma = entry.comma == after(text, entry.end, is_space);
    size_t end = after(text, has_near_comma ? entry.comma + 1 : entry.end, is_space);
    struct cursor written;
    bool is_first;

    cut(document, entry.start, entry.end);
    written = buffer_view(document->out);
    written = slice(written, 0, before(written, written.length, is_space));
    is_first = cursor_skip_suffix(&written, "\r\n") || cursor_skip_suffix(&written, "\n");
    /* The spaces on one side go with it, and so does a line that it leaves empty. */
    if ((!is_in_line(byte_at(text, end)) || (!entry.comma && !is_first)) && !document->out->failed)
        buffer_truncate(document->out, written.length);
    if (entry.comma || is_first)
        cut(document, entry.end, end);
    if (entry.comma && !has_near_comma)
        cut(document, entry.comma, entry.comma + 1);
}

/* A list or an object that is being rewritten. */
struct container {
    size_t open, close;
    struct entry last;  /* zeroed if it is empty */
    size_t line;        /* the last entry that starts a line; or 0 */
    size_t kept, added; /* how many of its entries stay, and how many are new */
};

static void add_entries(struct document *document, struct container container, json_t *old,
                        json_t *wanted)
{
    struct entry last = container.last;
    bool is_spread = container.line || starts_line(document, container.close);
    struct cursor indent = indent_at(document, container.line ?: container.close);
    size_t at = is_spread ? before(document->text, container.close, byte_is_blank)
                          : MAX(container.open + 1, last.comma ? last.comma + 1 : last.end);
    void *member = json_object_iter(wanted);

    cut(document, at, at);
    for (size_t i = 0; i < container.added; i++, member = json_object_iter_next(wanted, member)) {
        while (member && json_object_get(old, json_object_iter_key(member)))
            member = json_object_iter_next(wanted, member);
        if (is_spread)
            new_line(document, indent, !container.line);
        else if (container.kept + i > 0 &&
                 byte_at(buffer_view(document->out), buffer_length(document->out) - 1) != ' ')
            buffer_append_u8(document->out, ' ');
        if (member)
            write_key(document, json_object_iter_key(member));
        write_value(document,
                    member ? json_object_iter_value(member)
                           : json_array_get(wanted, container.kept + i),
                    is_spread ? &indent : NULL, !container.line);
        if (last.comma || i + 1 < container.added)
            buffer_append_u8(document->out, ',');
    }
}

/* What an old entry becomes, or NULL. An item stays if it is the next one that is wanted. */
static json_t *successor(json_t *old, json_t *wanted, void *member, size_t index, size_t kept)
{
    json_t *next = json_array_get(wanted, kept), *item = json_array_get(old, index);

    if (member)
        return json_object_get(wanted, json_object_iter_key(member));
    return json_equal(item, next) ? next : NULL;
}

static void rewrite(struct document *document, struct entry whole, json_t *old, json_t *wanted)
{
    struct container container = {.open = whole.value_start, .close = whole.end - 1};
    size_t count = json_array_size(old) + json_object_size(old), kept = 0;
    struct cursor indent = indent_at(document, whole.start);
    struct entry entry = {.comma = container.open};
    void *member = json_object_iter(old);

    if (json_equal(old, wanted))
        return;
    if (json_typeof(old) != json_typeof(wanted) || !(json_is_array(old) || json_is_object(old))) {
        cut(document, whole.value_start, whole.end);
        write_value(document, wanted, starts_line(document, whole.start) ? &indent : NULL, 0);
        return;
    }
    for (size_t i = 0; i < count; i++, member = json_object_iter_next(old, member)) {
        container.last = entry = entry_after(document, entry.comma + 1, member);
        container.line = starts_line(document, entry.start) ? entry.start : container.line;
        container.kept += successor(old, wanted, member, i, container.kept) != NULL;
    }
    container.added = json_array_size(wanted) + json_object_size(wanted) - container.kept;
    entry.comma = container.open;
    member = json_object_iter(old);
    for (size_t i = 0; i < count; i++, member = json_object_iter_next(old, member)) {
        json_t *next = successor(old, wanted, member, i, kept);
        bool needs_comma;

        entry = entry_after(document, entry.comma + 1, member);
        if (!next) {
            remove_entry(document, entry);
            continue;
        }
        rewrite(document, entry, member ? json_object_iter_value(member) : next, next);
        needs_comma = ++kept < container.kept || container.added > 0 || container.last.comma;
        if (entry.comma && !needs_comma)
            cut(document, entry.comma, entry.comma + 1);
        if (!entry.comma && needs_comma) {
            cut(document, entry.end, entry.end);
            buffer_append_u8(document->out, ',');
        }
    }
    if (container.added > 0)
        add_entries(document, container, old, wanted);
}

bool jsonc_rewrite(struct cursor text, json_t *wanted, struct buffer *out, struct error *error)
{
    CLEANUP(document_free) struct document document = {.out = out};
    json_auto_t *old = document_open(&document, text, error);
    json_auto_t *result = NULL;
    struct entry whole;

    if (!old)
        return false;
    whole = entry_after(&document, 0, false);
    document.newline = byte_at(text, after(text, 0, is_in_line)) == '\r' ? "\r\n" : "\n";
    document.step = indent_at(&document, next_token(&document, whole.start + 1));
    if (cursor_at_end(&document.step))
        document.step = cursor_from_string("  ");
    rewrite(&document, whole, old, wanted);
    cut(&document, text.length, text.length);
    result = out->failed ? NULL : jsonc_parse(buffer_view(out), error);
    return json_equal(result, wanted) ||
           error_set(error, "its layout does not allow the change; reformat it and try again");
}
