/* A guest's kernel, one of its modules, or a name and then their index. A project can have any. */
#include "launcher/vm/kernel.h"
#include "launcher/vm/modules.h"
#include "tests/fuzz/support/fuzz.h"

static void check_resolving(struct cursor index, struct cursor name)
{
    CLEANUP(strings_free) struct strings paths = {0};
    size_t count;

    if (!modules_resolve(index, name, &paths))
        return;
    for (size_t i = 0; i < paths.count; i++)
        assert(memmem(index.data, index.length, paths.items[i], strlen(paths.items[i])));
    count = paths.count;
    assert(modules_resolve(index, name, &paths) && paths.count == count);
}

void fuzz(struct cursor input)
{
    struct cursor release, lines, line;
    SCRATCH(index);

    if (kernel_parse(input, &release) == PARSE_DONE)
        assert(byte_is_digit(release.data[0]) && !cursor_contains(release, '/') &&
               !cursor_contains(release, '\0') && release.length < NAME_MAX);

    modules_describe("a.ko", input, &index);
    lines = buffer_view(&index);
    assert(cursor_take_field(&lines, '\n', &line) && cursor_skip_prefix(&line, "a.ko:"));
    while (cursor_take_field(&lines, '\n', &line))
        assert(cursor_skip_prefix(&line, "alias ") && cursor_skip_suffix(&line, " a"));

    if (cursor_take_field(&input, '\n', &line))
        check_resolving(input, line);
}
