/* Git's configuration, and the files that link git folders. */
#include "base/gitconfig.h"
#include "tests/fuzz/support/fuzz.h"

static void append_quoted(struct buffer *out, struct cursor text)
{
    uint8_t byte;

    buffer_append_u8(out, '"');
    while (cursor_take_u8(&text, &byte))
        buffer_printf(out, "%s%c", strchr("\"\\\n", byte) ? "\\" : "", byte == '\n' ? 'n' : byte);
    buffer_append_u8(out, '"');
}

static void check_reads_back(const struct gitconfig *entry)
{
    SCRATCH(text);
    struct gitconfig again;

    buffer_printf(&text, "[s ");
    append_quoted(&text, entry->subsection);
    buffer_printf(&text, "]\nk=");
    append_quoted(&text, cursor_from_string(entry->value));
    again = gitconfig_make(buffer_view(&text));
    if (!gitconfig_next(&again)) {
        assert(again.failed && entry->subsection.length + sizeof("s..k") > sizeof(again.name));
        return;
    }
    assert(same(again.subsection, entry->subsection) && strcmp(again.value, entry->value) == 0);
    assert(!again.is_cut && !again.is_ambiguous && !gitconfig_next(&again));
}

static void check_same_entries(struct cursor one, struct cursor other)
{
    struct gitconfig a = gitconfig_make(one), b = gitconfig_make(other);

    while (gitconfig_next(&a)) {
        assert(gitconfig_next(&b) && strcmp(a.name, b.name) == 0 && strcmp(a.value, b.value) == 0);
        check_reads_back(&a);
    }
    assert(!gitconfig_next(&b) && a.failed == b.failed);
}

/* Nothing that comes before can keep a setting from being seen, unless the reader says so. */
static void check_hides_nothing(struct cursor input)
{
    SCRATCH(text);
    struct gitconfig config;
    bool is_last = false;

    buffer_append_cursor(&text, input);
    buffer_append_string(&text, "\n\n[Core]hooksPath=last\n");
    for (config = gitconfig_make(buffer_view(&text)); gitconfig_next(&config);)
        is_last = gitconfig_is(&config, "core.hookspath") && strcmp(config.value, "last") == 0;
    assert(is_last || config.failed);
}

static void check_link(struct cursor input)
{
    SCRATCH(text);
    struct cursor path, again;

    if (!gitconfig_parse_link(input, "gitdir: ", &path))
        return;
    assert(path.data == input.data + strlen("gitdir: ") && !cursor_contains(path, '\0'));
    buffer_append_cursor(&text, input);
    buffer_append_string(&text, "\r\n");
    assert(gitconfig_parse_link(buffer_view(&text), "gitdir: ", &again) && same(path, again));
}

void fuzz(struct cursor input)
{
    SCRATCH(windows);
    struct cursor rest = gitconfig_make(input).rest, line;

    buffer_append_string(&windows, "\xef\xbb\xbf");
    while (cursor_take_until(&rest, '\n', &line)) {
        cursor_skip_suffix(&line, "\r");
        buffer_append_cursor(&windows, line);
        buffer_append_string(&windows, "\r\n");
    }
    buffer_append_cursor(&windows, rest);
    check_same_entries(input, buffer_view(&windows));
    check_hides_nothing(input);
    check_link(input);
}
