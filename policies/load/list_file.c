#include "policies/load/list_file.h"

#include "base/quote.h"
#include "policies/address_class.h"

/* As a spreadsheet ends a row that has empty cells. */
static struct cursor trim_row(struct cursor text)
{
    do
        text = cursor_trim(text);
    while (cursor_skip_suffix(&text, ",") || cursor_skip_suffix(&text, ";"));
    return text;
}

static struct cursor unquote(struct cursor text)
{
    struct cursor rest = text, inner;
    uint8_t mark;

    if (cursor_take_u8(&rest, &mark) && (mark == '"' || mark == '\'') &&
        cursor_take_until(&rest, mark, &inner) && cursor_at_end(&rest))
        return cursor_trim(inner);
    return text;
}

/* The names that systems put at the top of a hosts file, and that blocklists keep there. */
static bool is_own_name(struct cursor name)
{
    static const char *const names[] = {
        "localhost",  "localhost.localdomain",   "localhost4", "localhost4.localdomain4",
        "localhost6", "localhost6.localdomain6", "local",      "broadcasthost",
        "0.0.0.0",
    };

    for (size_t i = 0; i < ARRAY_SIZE(names); i++)
        if (cursor_equals_caseless(name, names[i]))
            return true;
    return cursor_skip_prefix_caseless(&name, "ip6-") && !cursor_contains(name, '.');
}

static bool is_in_cell(uint8_t byte)
{
    return byte != ',' && byte != ';' && byte != '\t';
}

/* After a blank, or first on its line, a semicolon starts a comment in other tools' lists. */
static bool has_remark(struct cursor text)
{
    struct cursor before;

    while (cursor_take_until(&text, ';', &before))
        if (cursor_at_end(&before) || byte_is_blank(before.data[before.length - 1]))
            return true;
    return false;
}

bool list_line_open(struct cursor text, enum rule_list list, struct list_line *line,
                    struct error *error)
{
    struct cursor rest = unquote(trim_row(text)), row = rest, code = text, first, name;
    struct address address = ADDRESS_V4(0, 0, 0, 0);
    struct prefix prefix;

    cursor_take_until(&rest, '#', &row);
    rest = row = trim_row(row);
    cursor_take_until(&text, '#', &code);
    *line = (struct list_line){row, .has_several = !cursor_all(cursor_trim(code), is_in_cell)};
    if (has_remark(row))
        return error_set(error,
                         "%s has a semicolon that may start a comment; write # for a "
                         "comment, or a comma between rules",
                         quote(row).text);
    if (cursor_contains(row, ',') || !cursor_take_word(&rest, &first) || cursor_at_end(&rest))
        return true;
    text = first;
    cursor_take_until(&text, '%', &first);
    if (!cursor_equals(first, "0") && !address_parse(first, &address))
        return true;
    if (list == RULE_ALLOWS)
        return error_set(error,
                         "%s is a line of a hosts file, which only a deny file takes; put "
                         "commas between rules",
                         quote(row).text);
    *line = (struct list_line){rest, .is_hosts = true};
    prefix = prefix_make(&address, 128);
    if (prefix_classify(&prefix) == ADDRESS_LOOPBACK ||
        prefix_classify(&prefix) == ADDRESS_UNUSABLE || !list_line_take(line, &name))
        return true;
    return error_set(error,
                     "%s is given the address %s, which does not block it; write 0.0.0.0 there, "
                     "or put commas between rules",
                     quote(name).text, address_format(&address).text);
}

bool list_line_take(struct list_line *line, struct cursor *entry)
{
    while (!cursor_at_end(&line->rest)) {
        *entry = cursor_take_while(&line->rest, line->is_hosts ? byte_is_not_blank : is_in_cell);
        *entry = unquote(cursor_trim(*entry));
        cursor_skip(&line->rest, 1);
        if (!cursor_at_end(entry) && !(line->is_hosts && is_own_name(*entry)))
            return true;
    }
    return false;
}

bool list_entry_is_word(struct cursor entry)
{
    struct hostname name;

    return !cursor_contains(entry, '.') && hostname_parse(entry, &name);
}
