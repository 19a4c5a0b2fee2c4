/* The commands of a push: a split changes nothing, and a server finds no ref that we did not. */
#include "proxy/wire/git_commands.h"
#include "tests/fuzz/support/fuzz.h"

/* As a careless server reads: any line up to the first flush that starts with two ids. */
static void assert_all_found(struct cursor input, struct cursor refs)
{
    struct cursor digits, line, name, ref;
    uint64_t length;

    while (cursor_take(&input, 4, &digits) && cursor_to_number(digits, 16, UINT16_MAX, &length) &&
           length > 4 && cursor_take(&input, length - 4, &line)) {
        if (cursor_take_while(&line, byte_is_hex).length < 40 || !cursor_skip_prefix(&line, " ") ||
            cursor_take_while(&line, byte_is_hex).length < 40 || !cursor_skip_prefix(&line, " ") ||
            !cursor_skip_prefix(&line, "refs/"))
            continue;
        cursor_skip_suffix(&line, "\n");
        assert(cursor_take_field(&line, 0, &name) && cursor_take_until(&refs, '\n', &ref));
        cursor_skip_prefix(&ref, ":");
        assert(cursor_skip_prefix(&ref, "refs/") && same(ref, name));
    }
    assert(cursor_at_end(&refs));
}

void fuzz(struct cursor input)
{
    for (int is_gzip = 0; is_gzip <= 1; is_gzip++) {
        CLEANUP(git_commands_free) struct git_commands whole, split;
        struct cursor rest = input;
        enum parse result, last = PARSE_MORE;

        assert(git_commands_init(&whole, is_gzip));
        assert(git_commands_init(&split, is_gzip));
        result = git_commands_feed(&whole, input);
        while (!cursor_at_end(&rest))
            last = git_commands_feed(&split, cursor_take_up_to(&rest, piece_size()));
        assert(result == last);
        if (result != PARSE_DONE)
            continue;
        assert(same(buffer_view(&whole.refs), buffer_view(&split.refs)));
        assert(same(buffer_view(&whole.options), buffer_view(&split.options)));
        assert(buffer_length(&whole.refs) > 0 && !holds(buffer_view(&whole.refs), ".."));
        if (!is_gzip)
            assert_all_found(input, buffer_view(&whole.refs));
    }
}
