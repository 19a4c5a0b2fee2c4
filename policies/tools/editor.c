#include "policies/tools/editor.h"

#include "base/units.h"
#include "policies/load/loader.h"
#include "policies/tools/editor_splice.h"

#define UTF8_MARK "\xef\xbb\xbf"

enum {
    TEXT_MAX = 2 * POLICY_BYTES_MAX,
    MEANING_MAX = 8 * POLICY_BYTES_MAX,
    BYTE_ORDER_MARK = 0xfeff,
};

static const char *const list_keys[EDITOR_LISTS][3] = {
    [EDITOR_ALLOW] = {"network", "allow"},
    [EDITOR_DENY] = {"network", "deny"},
    [EDITOR_USE] = {"use"},
};

static const char *first_newline(struct cursor text)
{
    uint8_t byte;

    while (cursor_take_u8(&text, &byte) && byte != '\n')
        if (byte == '\r')
            return cursor_skip_prefix(&text, "\n") ? "\r\n" : "\r";
    return "\n";
}

/* As source_decode tells them apart. */
static bool starts_utf16(struct editor *editor, uint16_t unit, enum editor_encoding encoding)
{
    if (unit != BYTE_ORDER_MARK && unit >= 0x80)
        return false;
    editor->encoding = encoding;
    editor->has_mark = unit == BYTE_ORDER_MARK;
    return true;
}

static bool decode(struct editor *editor, struct cursor bytes, struct error *error)
{
    struct cursor rest = bytes;
    uint16_t unit;

    if (cursor_take_u16(&rest, &unit) &&
        (starts_utf16(editor, __builtin_bswap16(unit), EDITOR_UTF16_LITTLE) ||
         starts_utf16(editor, unit, EDITOR_UTF16_BIG))) {
        /* Decoding makes every line end a LF; writing puts the CRs back. */
        editor->newline = memmem(bytes.data, bytes.length, "\r\0\n", 3) ? "\r\n" : "\n";
        return source_decode(bytes, &editor->text, error);
    }
    while (cursor_skip_prefix(&bytes, UTF8_MARK))
        editor->has_mark = true;
    editor->newline = first_newline(bytes);
    buffer_append_cursor(&editor->text, bytes);
    return true;
}

static bool parse(struct editor *editor, struct error *error)
{
    struct position fault;

    if (editor->text.failed)
        return error_no_memory(error);
    return node_parse(buffer_view(&editor->text), &editor->root, &fault, error) ||
           error_wrap(error, "line %u", fault.line);
}

bool editor_open(struct editor *editor, struct cursor bytes, struct error *error)
{
    editor->text = buffer_make(TEXT_MAX);
    return decode(editor, bytes, error) && parse(editor, error);
}

void editor_free(struct editor *editor)
{
    buffer_free(&editor->text);
    node_free(&editor->root);
}

static void write_unit(const struct editor *editor, uint16_t unit, struct buffer *bytes)
{
    buffer_append_u16(bytes, editor->encoding == EDITOR_UTF16_BIG ? unit : __builtin_bswap16(unit));
}

void editor_write(const struct editor *editor, struct buffer *bytes)
{
    struct cursor text = buffer_view(&editor->text);
    uint32_t character, previous = 0;

    if (editor->encoding == EDITOR_UTF8) {
        buffer_append_string(bytes, editor->has_mark ? UTF8_MARK : "");
        buffer_append_cursor(bytes, text);
        return;
    }
    if (editor->has_mark)
        write_unit(editor, BYTE_ORDER_MARK, bytes);
    for (; cursor_take_utf8(&text, &character); previous = character) {
        if (character == '\n' && previous != '\r' && editor->newline[0] == '\r')
            write_unit(editor, '\r', bytes);
        /* RFC 2781 §2.1. */
        if (character >= 0x10000)
            write_unit(editor, 0xd800 | (character - 0x10000) >> 10, bytes);
        write_unit(editor, character >= 0x10000 ? 0xdc00 | (character & 0x3ff) : character, bytes);
    }
}

static enum rule_list rule_list(enum editor_list list)
{
    return list == EDITOR_ALLOW ? RULE_ALLOWS : RULE_DENIES;
}

bool editor_read_rule(const char *text, enum editor_list list, struct rule *rule,
                      struct error *error)
{
    return rule_parse(cursor_from_string(text), rule_list(list), rule, error) &&
           rule_finish(rule, rule_list(list), error);
}

bool editor_spell_rule(const struct rule *rule, struct strings *items)
{
    AUTO_BUFFER struct buffer text = buffer_make(2 * HOSTNAME_MAX);

    if (rule->has_protocol && rule->protocol != PROTOCOL_TCP)
        buffer_append_string(&text, rule->protocol == PROTOCOL_TLS ? "https://" : "http://");
    buffer_append_string(&text, rule->text);
    return !text.failed && strings_add_text(items, buffer_view(&text));
}

enum rule_form {
    FORM_PLAIN,
    FORM_NARROWING,
    FORM_FALLBACK,
};

static bool is_on(const struct node *item, const char *key)
{
    const struct node *member = node_member(item, key);
    bool value;

    return member && boolean_parse(node_text(member), &value) && value;
}

static enum rule_form form_of(const struct node *item)
{
    if (is_on(item, "fallback"))
        return FORM_FALLBACK;
    return is_on(item, "inspect") || node_member(item, "methods") || node_member(item, "paths") ||
                   node_member(item, "upload") || node_member(item, "git")
               ? FORM_NARROWING
               : FORM_PLAIN;
}

static bool is_rule(const struct node *item, enum editor_list list, const struct rule *wanted)
{
    const struct node *host = item->kind == NODE_MAP ? node_member(item, "host") : item;
    const struct node *ports = node_member(item, "ports");
    AUTO_RULE struct rule rule = {0};
    struct error error;

    if (!host || !host->text ||
        !rule_parse(cursor_from_string(host->text), rule_list(list), &rule, &error))
        return false;
    for (size_t i = 0; ports && i < ports->count; i++) {
        const char *text = ports->children[i].text;
        uint16_t port;

        if (!text || !port_parse(cursor_from_string(text), &port) ||
            !rule_add_port(&rule, port, &error))
            return false;
    }
    return rule_finish(&rule, rule_list(list), &error) && strcmp(rule.text, wanted->text) == 0;
}

static bool is_use(const struct node *item, const char *wanted)
{
    bool is_file = strpbrk(wanted, "./") != NULL;

    return item->text && (is_file ? strcmp : strcasecmp)(item->text, wanted) == 0;
}

static const struct node *find_list(const struct node *root, const char *const *keys)
{
    for (; *keys; keys++)
        root = node_member(root, *keys);
    return root && root->kind == NODE_LIST ? root : NULL;
}

static bool find_item(const struct editor *editor, enum editor_list list, const char *item,
                      enum rule_form form, size_t *index)
{
    const struct node *items = find_list(&editor->root, list_keys[list]);
    AUTO_RULE struct rule rule = {0};
    struct error error;

    if (!items || (list != EDITOR_USE && !editor_read_rule(item, list, &rule, &error)))
        return false;
    for (*index = 0; *index < items->count; ++*index)
        if (list == EDITOR_USE ? is_use(&items->children[*index], item)
                               : form_of(&items->children[*index]) == form &&
                                     is_rule(&items->children[*index], list, &rule))
            return true;
    return false;
}

bool editor_has(const struct editor *editor, enum editor_list list, const char *item)
{
    size_t index;

    return find_item(editor, list, item, FORM_PLAIN, &index);
}

bool editor_narrows(const struct editor *editor, const char *item)
{
    size_t index;

    return find_item(editor, EDITOR_ALLOW, item, FORM_NARROWING, &index);
}

bool editor_has_restricted(const struct editor *editor, const char *item)
{
    size_t index;

    return editor_narrows(editor, item) ||
           find_item(editor, EDITOR_ALLOW, item, FORM_FALLBACK, &index);
}

/*
 * Writes what the document says, less `count` of `list`'s items from `first`. Layout is left out,
 * and so is a key with nothing under it.
 */
static void write_meaning(const struct node *node, const struct node *list, size_t first,
                          size_t count, struct buffer *out)
{
    size_t stride = node->kind == NODE_MAP ? 2 : 1;

    if (node->kind == NODE_SCALAR)
        buffer_printf(out, "%zu:%s", strlen(node->text), node->text);
    for (size_t i = 0; i + stride <= node->count; i += stride) {
        size_t before_key = buffer_length(out), before_value;

        if (node == list && i >= first && i - first < count)
            continue;
        buffer_append_u8(out, stride == 2 ? '{' : '[');
        if (stride == 2)
            write_meaning(&node->children[i], NULL, 0, 0, out);
        before_value = buffer_length(out);
        write_meaning(&node->children[i + stride - 1], list, first, count, out);
        if (stride == 2 && buffer_length(out) == before_value && !out->failed)
            buffer_truncate(out, before_key);
        else
            buffer_append_u8(out, ';');
    }
}

/* Whether `longer` is `shorter` but for `count` items of one list. */
static bool differs_only_by(const struct editor *shorter, const struct editor *longer,
                            const char *const *keys, size_t first, size_t count)
{
    AUTO_BUFFER struct buffer a = buffer_make(MEANING_MAX), b = buffer_make(MEANING_MAX);

    write_meaning(&shorter->root, NULL, 0, 0, &a);
    write_meaning(&longer->root, find_list(&longer->root, keys), first, count, &b);
    return strcmp(buffer_string(&a), buffer_string(&b)) == 0 && !a.failed && !b.failed;
}

static bool ends_with(const struct node *list, const struct strings *items)
{
    if (!list || list->count < items->count)
        return false;
    for (size_t i = 0; i < items->count; i++) {
        const struct node *item = &list->children[list->count - items->count + i];

        if (splice_is_map(items->items[i])
                ? item->kind != NODE_MAP
                : item->kind != NODE_SCALAR || strcmp(item->text, items->items[i]) != 0)
            return false;
    }
    return true;
}

static struct splice start_draft(const struct editor *editor, struct editor *draft)
{
    *draft = *editor;
    draft->text = buffer_make(TEXT_MAX);
    draft->root = (struct node){0};
    return (struct splice){buffer_view(&editor->text), editor->newline, &draft->text, 0};
}

static void accept_draft(struct editor *editor, struct editor *draft)
{
    editor_free(editor);
    *editor = *draft;
    *draft = (struct editor){0};
}

static bool refuse(struct error *error)
{
    return error_set(error, "its layout does not allow this change alone; make it by hand");
}

bool editor_append(struct editor *editor, const char *const *keys, const struct strings *items,
                   struct error *error)
{
    AUTO_EDITOR struct editor draft = {0};
    struct splice splice = start_draft(editor, &draft);
    const struct node *before = find_list(&editor->root, keys);

    if (items->count == 0)
        return true;
    splice_add(&splice, &editor->root, keys, items);
    if (!parse(&draft, error) || !ends_with(find_list(&draft.root, keys), items) ||
        !differs_only_by(editor, &draft, keys, before ? before->count : 0, items->count))
        return refuse(error);
    accept_draft(editor, &draft);
    return true;
}

bool editor_add(struct editor *editor, enum editor_list list, const struct strings *items,
                struct error *error)
{
    return editor_append(editor, list_keys[list], items, error);
}

const char *const *editor_keys(enum editor_list list)
{
    return list_keys[list];
}

bool editor_remove(struct editor *editor, enum editor_list list, const char *item,
                   struct error *error)
{
    for (size_t index; find_item(editor, list, item, FORM_PLAIN, &index);) {
        AUTO_EDITOR struct editor draft = {0};
        struct splice splice = start_draft(editor, &draft);

        splice_remove(&splice, find_list(&editor->root, list_keys[list]), index);
        if (!parse(&draft, error) || !differs_only_by(&draft, editor, list_keys[list], index, 1))
            return refuse(error);
        accept_draft(editor, &draft);
    }
    return true;
}
