/* Formats of one entry a line: bare lists, hosts files, and regular expressions for names. */
#include <stdio.h>

#include "base/quote.h"
#include "policies/load/list_file.h"
#include "policies/tools/import_private.h"

enum {
    PATTERN_MAX = 1024,
    EXPANSIONS_MAX = 256,
};

/* Text with a plain word in it is a title or a remark, whatever host it mentions. */
static bool is_prose(struct cursor text)
{
    for (struct cursor word; cursor_take_word(&text, &word);)
        if (list_entry_is_word(word) || importer_is_among(word, "//|!"))
            return true;
    return false;
}

static void read_line(struct importer *importer, enum import_list list, struct cursor text)
{
    struct cursor rest, entry, word;
    struct list_line line;
    struct error error;

    cursor_skip_prefix(&text, "- ");
    if (!list_line_open(text, list == IMPORT_ALLOW ? RULE_ALLOWS : RULE_DENIES, &line, &error)) {
        importer_skip(importer, list, cursor_make(NULL, 0), error.message);
        return;
    }
    for (rest = line.rest; list_line_take(&line, &entry); rest = line.rest) {
        if (!line.is_hosts && is_prose(entry)) {
            importer_skip(importer, list, cursor_trim(rest), "is not a list of hosts");
            return;
        }
        while (cursor_take_word(&entry, &word))
            importer_add_host(importer, list, word, 0);
    }
}

static void read_lines(struct importer *importer, enum import_list list, struct cursor text)
{
    struct cursor line;

    for (importer->line = 1; cursor_take_field(&text, '\n', &line); importer->line++)
        read_line(importer, list, cursor_trim(line));
}

bool import_list(struct importer *importer, struct cursor text)
{
    read_lines(importer, importer_sense(importer), text);
    return true;
}

bool import_hosts(struct importer *importer, struct cursor text)
{
    if (importer->import->sense == IMPORT_ALLOWS)
        return error_set(importer->error, "a hosts file only denies; leave out --as");
    read_lines(importer, IMPORT_DENY, text);
    return true;
}

/* Ways to write "some labels and a dot" at the start of a pattern. */
static const char *take_wildcard(struct cursor *pattern)
{
    static const char *const leads[][2] = {
        {".*\\.", "**."},           {".+\\.", "**."},
        {"[a-z0-9.-]+\\.", "**."},  {"[a-za-z0-9.-]+\\.", "**."},
        {"[^.]+\\.", "*."},         {"[^.]*\\.", "*."},
        {"[a-z0-9-]+\\.", "*."},    {"[a-za-z0-9-]+\\.", "*."},
        {"[a-z0-9_-]+\\.", "*."},   {"[a-za-z0-9_-]+\\.", "*."},
        {"[[:alnum:]-]+\\.", "*."},
    };

    for (size_t i = 0; i < ARRAY_SIZE(leads); i++)
        if (cursor_skip_prefix_caseless(pattern, leads[i][0]))
            return leads[i][1];
    return NULL;
}

/* Adds the rule, in Squid's spelling, for a pattern with no groups. */
static bool translate(struct cursor pattern, struct strings *rules)
{
    AUTO_BUFFER struct buffer rule = buffer_make(PATTERN_MAX);
    bool is_anchored = cursor_skip_prefix(&pattern, "^");
    const char *lead = take_wildcard(&pattern);
    uint8_t byte;

    if (!lead && (cursor_skip_prefix(&pattern, ".*") || cursor_skip_prefix(&pattern, "*")))
        is_anchored = false;
    if (cursor_skip_prefix(&pattern, "\\.") || cursor_skip_prefix(&pattern, "[.]") ||
        cursor_skip_prefix(&pattern, "."))
        lead = lead || is_anchored ? NULL : "**.";
    else if (!lead && is_anchored)
        lead = "";
    else if (!lead && cursor_contains(pattern, '.'))
        lead = ".";
    cursor_skip_suffix(&pattern, "$");
    if (!lead || cursor_at_end(&pattern))
        return false;
    buffer_append_string(&rule, lead);
    while (!cursor_at_end(&pattern)) {
        if (cursor_skip_prefix(&pattern, "\\.") || cursor_skip_prefix(&pattern, "[.]"))
            byte = '.';
        else if (cursor_skip_prefix(&pattern, "\\-"))
            byte = '-';
        else if (!cursor_take_u8(&pattern, &byte) ||
                 !(byte_is_letter(byte) || byte_is_digit(byte) || strchr(".-_:", byte)))
            return false;
        buffer_append_u8(&rule, byte);
    }
    return !rule.failed && strings_add(rules, buffer_string(&rule));
}

static bool is_not_parenthesis(uint8_t byte)
{
    return byte != '(' && byte != ')';
}

/* Writes out the first group as each of its choices in turn. Groups within groups are refused. */
static bool expand(struct cursor pattern, struct strings *rules, unsigned *budget)
{
    struct cursor rest = pattern, before = cursor_take_while(&rest, is_not_parenthesis);
    struct cursor group, choice, repeated;
    bool is_optional;

    if (*budget == 0 || pattern.length >= PATTERN_MAX)
        return false;
    --*budget;
    if (!cursor_skip_prefix(&rest, "(")) {
        while (cursor_take_field(&pattern, '|', &choice))
            if (!translate(choice, rules))
                return false;
        return true;
    }
    cursor_skip_prefix(&rest, "?:");
    repeated = group = cursor_take_while(&rest, is_not_parenthesis);
    if (!cursor_skip_prefix(&rest, ")"))
        return false;
    is_optional = cursor_skip_prefix(&rest, "?");
    if (take_wildcard(&repeated) && cursor_at_end(&repeated)) {
        bool is_starred = cursor_skip_prefix(&rest, "*");

        if (is_starred || cursor_skip_prefix(&rest, "+"))
            group = cursor_from_string(".+\\.");
        is_optional |= is_starred;
    }
    for (;;) {
        char text[PATTERN_MAX + sizeof(".+\\.")];

        if (!cursor_take_field(&group, '|', &choice)) {
            if (!is_optional)
                return true;
            choice = cursor_from_string("");
            is_optional = false;
        }
        snprintf(text, sizeof(text), "%.*s%.*s%.*s", CURSOR_PRINT(before), CURSOR_PRINT(choice),
                 CURSOR_PRINT(rest));
        if (!expand(cursor_from_string(text), rules, budget))
            return false;
    }
}

void import_regex(struct importer *importer, enum import_list list, struct cursor pattern,
                  uint16_t port)
{
    CLEANUP(strings_free) struct strings rules = {0};
    unsigned budget = EXPANSIONS_MAX, dialect = importer->dialect, line = importer->line;
    struct cursor end = pattern;

    if (!expand(pattern, &rules, &budget) || rules.count == 0) {
        importer_skip(importer, list, pattern,
                      "is a pattern that no rule matches alike; list the hosts, or use **.NAME");
        return;
    }
    importer->dialect = IMPORT_DOT;
    for (size_t i = 0; i < rules.count; i++)
        importer_add_host(importer, list, cursor_from_string(rules.items[i]), port);
    importer->dialect = dialect;
    importer->line = 0;
    if (!cursor_contains(pattern, '^') || !cursor_skip_suffix(&end, "$") ||
        (cursor_skip_prefix(&end, "^.*") && !cursor_skip_prefix(&end, "\\.")))
        importer_note(importer, "a pattern without ^ and $ also matched in the middle of other "
                                "names; its rules do not");
    importer->line = line;
}

/* tinyproxy's default is basic expressions, whose operators have a backslash before them. */
static void import_basic_regex(struct importer *importer, enum import_list list,
                               struct cursor pattern)
{
    AUTO_BUFFER struct buffer extended = buffer_make(2 * pattern.length);
    uint8_t byte;

    while (cursor_take_u8(&pattern, &byte)) {
        bool is_escaped = byte == '\\' && cursor_take_u8(&pattern, &byte);

        if (is_escaped != (strchr("()|?+{}", byte) != NULL))
            buffer_append_u8(&extended, '\\');
        buffer_append_u8(&extended, byte);
    }
    importer->failed |= extended.failed;
    import_regex(importer, list, buffer_view(&extended), 0);
}

/* A leading star matches nothing as a regular expression, so it tells of FilterType fnmatch. */
static bool is_for_fnmatch(struct cursor text)
{
    bool has_star = false;

    for (struct cursor line, word; cursor_take_field(&text, '\n', &line);) {
        if (!cursor_take_word(&line, &word) || word.data[0] == '#')
            continue;
        if (importer_mentions(word, "\\|^|$|(") || word.data[0] == '.')
            return false;
        has_star |= cursor_skip_prefix(&word, "*.");
    }
    return has_star;
}

bool import_tinyproxy(struct importer *importer, struct cursor text)
{
    enum import_list list = importer_sense(importer);
    struct cursor whole, pattern;
    struct list_line line;
    struct error error;

    if (is_for_fnmatch(text)) {
        importer_note(importer, "assumed FilterType fnmatch, by the leading *., so a bare name is "
                                "itself alone");
        read_lines(importer, list, text);
        return true;
    }
    for (importer->line = 1; cursor_take_field(&text, '\n', &whole); importer->line++) {
        if (!list_line_open(whole, RULE_ALLOWS, &line, &error)) {
            importer_skip(importer, list, cursor_make(NULL, 0), error.message);
            continue;
        }
        pattern = line.rest;
        if (cursor_take_word(&pattern, &whole) && cursor_equals_caseless(whole, "Filter") &&
            !cursor_at_end(&pattern))
            return error_set(
                importer->error,
                "this is tinyproxy.conf; import its Filter, %s, with --format "
                "tinyproxy, and --as allow if FilterDefaultDeny is on, or else --as deny",
                printable(cursor_trim(pattern)).text);
        if (cursor_contains(line.rest, '{')) { /* the comma of {1,3} separates nothing */
            import_regex(importer, list, cursor_trim(line.rest), 0);
            continue;
        }
        while (list_line_take(&line, &pattern))
            if (importer_mentions(pattern, "\\("))
                import_basic_regex(importer, list, pattern);
            else if (importer_mentions(pattern, "://") && !importer_mentions(pattern, "\\|^|$"))
                importer_add_host(importer, list, pattern, 0);
            else
                import_regex(importer, list, pattern, 0);
    }
    return true;
}
