/* An ignore file, and a path. */
#include "base/gitignore.h"
#include "tests/fuzz/support/fuzz.h"

/* A search that keeps out of a folder must not miss a match by it. */
static void check_is_reached(struct cursor line, struct cursor path)
{
    struct gitignore_rule rule = gitignore_parse(line);
    struct cursor rest = path, name;

    if (!gitignore_matches(&rule, path, true)) {
        assert(!gitignore_matches(&rule, path, false));
        return;
    }
    assert(gitignore_glob_is_valid(rule.glob));
    while (cursor_take_until(&rest, '/', &name))
        assert(
            gitignore_reaches_into(&rule, cursor_make(path.data, path.length - rest.length - 1)));
}

static void check_escaped_matches(struct cursor path)
{
    SCRATCH(glob);
    uint8_t byte;

    for (struct cursor rest = path; cursor_take_u8(&rest, &byte);)
        buffer_append(&glob, (uint8_t[]){'\\', byte}, 2);
    assert(gitignore_glob_matches(buffer_view(&glob), path, false));
    assert(gitignore_glob_matches(buffer_view(&glob), path, true));
}

void fuzz(struct cursor input)
{
    SCRATCH(longer);
    struct cursor file = take_part(&input), path = cursor_take_up_to(&input, 256), line;
    bool is_ignored = false;

    check_escaped_matches(path);
    buffer_append_cursor(&longer, file);
    buffer_append_string(&longer, "\n!*\n");
    assert(gitignore_decides(buffer_view(&longer), path, false, &is_ignored) && !is_ignored);
    while (cursor_take_field(&file, '\n', &line))
        check_is_reached(line, path);
}
