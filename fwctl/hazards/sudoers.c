/* One line of sudoers(5). Hosts and target users are not weighed: a grant of ALL is one anywhere.
 */
#include "fwctl/hazards/private.h"

static const struct {
    const char *word;
    enum sudoers_kind kind;
} keywords[] = {
    {"@include", SUDOERS_INCLUDE},           {"#include", SUDOERS_INCLUDE},
    {"@includedir", SUDOERS_INCLUDE_FOLDER}, {"#includedir", SUDOERS_INCLUDE_FOLDER},
    {"Cmnd_Alias", SUDOERS_ALIAS_OF_ALL},    {"Cmd_Alias", SUDOERS_ALIAS_OF_ALL},
    {"Host_Alias", SUDOERS_OTHER},           {"Runas_Alias", SUDOERS_OTHER},
    {"User_Alias", SUDOERS_OTHER},
};

bool sudoers_take_line(struct cursor *text, struct buffer *line)
{
    struct cursor part;
    bool continues = true;

    if (cursor_at_end(text))
        return false;
    buffer_truncate(line, 0);
    while (continues && cursor_take_field(text, '\n', &part)) {
        continues = cursor_skip_suffix(&part, "\\");
        buffer_append_cursor(line, part);
        buffer_append_u8(line, ' ');
    }
    return true;
}

/* A '#' starts a comment unless a digit follows, which makes it a uid or a gid. */
static struct cursor without_comment(struct cursor line)
{
    struct cursor rest = line, before;

    while (cursor_take_until(&rest, '#', &before))
        if (cursor_take_while(&rest, byte_is_digit).length == 0)
            return cursor_take_up_to(&line, line.length - rest.length - 1);
    return line;
}

static bool is_in_item(uint8_t byte)
{
    return byte != ',' && byte != ':' && byte != '(' && byte != ')';
}

/* Options such as CWD=/ come before a command, and arguments after it. */
static bool is_all(struct cursor item, const struct strings *aliases)
{
    struct cursor word = {0};

    while (cursor_take_word(&item, &word) && cursor_contains(word, '=') && word.data[0] != '/')
        continue;
    for (size_t i = 0; i < aliases->count; i++)
        if (cursor_equals(word, aliases->items[i]))
            return true;
    return cursor_equals(word, "ALL");
}

/* After a ':' there may be another "HOSTS = COMMANDS". */
static bool is_all_on_a_host(struct cursor item, const struct strings *aliases)
{
    struct cursor hosts;

    item = cursor_trim(item);
    return !cursor_skip_prefix(&item, "/") && cursor_take_until(&item, '=', &hosts) &&
           is_all(item, aliases);
}

/* "(TARGETS) TAG: COMMAND, COMMAND" */
static bool holds_all(struct cursor commands, const struct strings *aliases)
{
    struct cursor targets;
    uint8_t delimiter;

    for (;;) {
        struct cursor item = cursor_take_while(&commands, is_in_item);

        if (is_all(item, aliases) || is_all_on_a_host(item, aliases))
            return true;
        if (!cursor_take_u8(&commands, &delimiter))
            return false;
        if (delimiter == '(')
            cursor_take_field(&commands, ')', &targets);
    }
}

bool sudoers_take_alias(struct cursor *definitions, const struct strings *aliases,
                        struct cursor *name)
{
    struct cursor commands, before = {0};

    while (cursor_take_field(definitions, ':', &commands)) {
        /* A digest or an escaped colon has one too, and the commands then go on. */
        struct cursor rest = commands, head;

        if (cursor_take_until(&rest, '=', &head) && !cursor_contains(head, '/') &&
            !cursor_contains(head, ',')) {
            before = cursor_trim(head);
            commands = rest;
        }
        *name = before;
        if (name->length > 0 && holds_all(commands, aliases))
            return true;
    }
    return false;
}

/* The users end at the first blank that no comma touches; the hosts follow. */
static struct cursor take_users(struct cursor head)
{
    struct cursor rest = head, word, next;

    while (cursor_take_word(&rest, &word)) {
        next = cursor_trim(rest);
        if (!cursor_skip_suffix(&word, ",") && !cursor_skip_prefix(&next, ","))
            break;
    }
    return cursor_trim(cursor_take_up_to(&head, head.length - rest.length));
}

static enum sudoers_kind kind_of(struct cursor *line)
{
    struct cursor rest = *line, word;

    if (!cursor_take_word(&rest, &word))
        return SUDOERS_OTHER;
    for (size_t i = 0; i < ARRAY_SIZE(keywords); i++) {
        if (cursor_equals(word, keywords[i].word)) {
            *line = rest;
            return keywords[i].kind;
        }
    }
    return cursor_skip_prefix(&word, "Defaults") ? SUDOERS_OTHER : SUDOERS_GRANT_OF_ALL;
}

enum sudoers_kind sudoers_parse_line(struct cursor line, const struct strings *aliases,
                                     struct cursor *subject)
{
    enum sudoers_kind kind = kind_of(&line);
    struct cursor head;

    line = cursor_trim(without_comment(line));
    if (kind == SUDOERS_INCLUDE || kind == SUDOERS_INCLUDE_FOLDER) {
        if (cursor_skip_prefix(&line, "\""))
            cursor_skip_suffix(&line, "\"");
        *subject = line;
        return kind;
    }
    *subject = line;
    if (!cursor_take_until(&line, '=', &head) || !holds_all(line, aliases))
        return SUDOERS_OTHER;
    if (kind == SUDOERS_GRANT_OF_ALL)
        *subject = take_users(head);
    return kind;
}
