/* What precedes the pack of a push. */
#include "proxy/wire/git_commands.h"
#include "tests/unit/support/unit.h"

#define ZERO "0000000000000000000000000000000000000000"
#define ID   "1234567890123456789012345678901234567890"
#define LONG ID "123456789012345678901234"
#define MAKE ZERO " " ID " "
#define CERT "push-cert$ report-status|certificate version 0.1\n|pusher a\n|\n|"
#define SIGN "-----BEGIN SSH SIGNATURE-----\n|AAAA\n|"
#define END  "-----END SSH SIGNATURE-----\n|push-cert-end\n||"

/* "|" ends a pkt-line, of which an empty one is a flush; "$" is a NUL. */
static void encode(const char *text, struct buffer *out)
{
    struct cursor rest = cursor_from_string(text), line;
    uint8_t byte;

    while (cursor_take_until(&rest, '|', &line)) {
        buffer_printf(out, "%04zx", line.length ? line.length + 4 : 0);
        while (cursor_take_u8(&line, &byte))
            buffer_append_u8(out, byte == '$' ? 0 : byte);
    }
    buffer_append_cursor(out, rest);
}

static void commands_are_read_or_refused(UNUSED void **state)
{
    static const struct {
        const char *text, *refs; /* NULL if it is invalid */
    } rows[] = {
        {MAKE "refs/heads/a$ atomic|" ID " " ZERO " refs/b\n||PACK", "refs/heads/a\n:refs/b\n"},
        {"shallow " LONG "\n|" LONG " " LONG " refs/a||", "refs/a\n"},
        {MAKE "refs/a$push-options||ci.skip||", "refs/a\n"},
        {CERT MAKE "refs/a\n|" SIGN END, "refs/a\n"},
        {CERT MAKE "refs/a\n|" SIGN MAKE "refs/b\n|" SIGN END, NULL},
        {CERT MAKE "refs/a\n" MAKE "refs/b\n|" SIGN END, NULL},
        {CERT MAKE "refs/a|" SIGN END, NULL},
        {CERT MAKE "refs/a\n||", NULL},
        {CERT SIGN END, NULL},
        {"push-cert$|pusher a\n\n" MAKE "refs/b\n|", NULL},
        {MAKE "refs/a|push-cert$|", NULL},
        {MAKE "refs/a|" MAKE "refs/b$ atomic|", NULL},
        {MAKE "refs/a|shallow " ID "|", NULL},
        {ID " " LONG " refs/a|", NULL},
        {MAKE "HEAD|", NULL},
        {MAKE "refs/a/../b|", NULL},
        {MAKE "refs/a b|", NULL},
        {MAKE "refs/a/|", NULL},
        {"|" MAKE "refs/a||", NULL},
        {"0001", NULL},
        {"0004", NULL},
        {"+00a", NULL},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        AUTO_BUFFER struct buffer bytes = buffer_make(4096);
        CLEANUP(git_commands_free) struct git_commands commands;
        enum parse result = PARSE_MORE;

        encode(rows[i].text, &bytes);
        assert_true(git_commands_init(&commands, false));
        for (struct cursor rest = buffer_view(&bytes); !cursor_at_end(&rest);)
            result = git_commands_feed(&commands, cursor_take_up_to(&rest, 1));
        if (result != (rows[i].refs ? PARSE_DONE : PARSE_INVALID))
            fail_msg("%s gives %d", rows[i].text, result);
        if (rows[i].refs)
            assert_string_equal(buffer_string(&commands.refs), rows[i].refs);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(commands_are_read_or_refused)};

    return cmocka_run_group_tests(tests, NULL, NULL);
}
