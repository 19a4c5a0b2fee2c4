/* sudoers(5), which a workload with root in its container may have written. */
#include "fwctl/hazards/private.h"
#include "tests/fuzz/support/fuzz.h"

static bool is_grant(struct cursor line, const char *more, const struct strings *aliases)
{
    SCRATCH(longer);
    struct cursor subject;

    buffer_append_cursor(&longer, line);
    buffer_append_string(&longer, more);
    return sudoers_parse_line(buffer_view(&longer), aliases, &subject) == SUDOERS_GRANT_OF_ALL;
}

static void check_line(struct cursor line, struct strings *aliases)
{
    const struct strings none = {0};
    struct cursor subject, name;
    enum sudoers_kind kind = sudoers_parse_line(line, aliases, &subject);

    assert(!cursor_contains(line, '\n'));
    assert(is_grant(line, "# ALL=ALL, ALL", aliases) == (kind == SUDOERS_GRANT_OF_ALL));
    assert(kind == SUDOERS_GRANT_OF_ALL || !is_grant(line, "", &none));
    if (kind == SUDOERS_GRANT_OF_ALL) {
        assert(aliases->count > 0 || holds(line, "ALL"));
        assert(!cursor_contains(subject, '=') && is_grant(line, ", /bin/true", aliases));
    }
    while (kind == SUDOERS_ALIAS_OF_ALL && sudoers_take_alias(&subject, aliases, &name)) {
        assert(name.length > 0 && !cursor_contains(name, '='));
        assert(strings_add_text(aliases, name));
    }
}

void fuzz(struct cursor input)
{
    CLEANUP(strings_free) struct strings aliases = {0};
    SCRATCH(text);
    SCRATCH(line);

    /* No text keeps the rule after it from being seen. */
    buffer_append_cursor(&text, input);
    buffer_append_string(&text, "\n\nlast ALL = \\\n ALL\n");
    for (input = buffer_view(&text); sudoers_take_line(&input, &line);)
        check_line(buffer_view(&line), &aliases);
    assert(is_grant(buffer_view(&line), "", &aliases) && holds(buffer_view(&line), "last"));
}
