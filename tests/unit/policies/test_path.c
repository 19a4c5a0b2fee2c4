/* The normal form of a path, and the patterns that hold it. */
#include "policies/path.h"
#include "tests/unit/support/unit.h"

static void paths_have_one_normal_form(UNUSED void **state)
{
    static const char *const rows[][2] = {
        {"/", "/"},
        {"//a///b//", "/a/b/"},
        {"/a/./b/.", "/a/b/"},
        {"/a/b/..", "/a/"},
        {"/a/../b", "/b"},
        {"/a//../b", "/b"},
        {"/a/%2e%2E/b", "/b"},
        {"/%41%7e%2d", "/A~-"},
        {"/a%3a:%2a*", "/a%3A:%2A*"},
        {"/caf\xc3\xa9", "/caf%C3%A9"},
        {"/50%25", "/50%25"},
        {"/@%61%2fb%2F.c%2f%2f", "/@a%2fb%2F.c%2f%2f"},
        {"/%25a/b", "/%25a/b"},
        {"/..a/a../.b%20", "/..a/a../.b%20"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        for (size_t column = 0; column < 2; column++) {
            AUTO_BUFFER struct buffer normal = buffer_make(64);

            assert_true(path_normalise(cursor_from_string(rows[i][column]), &normal));
            assert_string_equal(buffer_string(&normal), rows[i][1]);
        }
    }
}

static void ambiguous_paths_are_refused(UNUSED void **state)
{
    static const char *const rows[] = {
        "",
        "*",
        "a/b",
        "/%",
        "/%4",
        "/%4g",
        "/%+4",
        "/a\\b",
        "/a%5cb",
        "/..%2fb",
        "/a%2F.",
        "/a%2f%2e%2e%2fb",
        "/a%2f.%20%2fb",
        "/a%252fb",
        "/a%3F",
        "/a?",
        "/a%23",
        "/a#",
        "/a;b",
        "/a%3b",
        "/%00",
        "/%0a",
        "/%7f",
        "/a b",
        "/a\tb",
        "/%c0%ae",
        "/\xc1\x9c",
        "/%252e",
        "/%25%32%65",
        "/..",
        "/a/../..",
        "/...",
        "/a/..%20/b",
        "/%20",
        "/a;/../b",
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++) {
        AUTO_BUFFER struct buffer normal = buffer_make(64);

        if (path_normalise(cursor_from_string(rows[i]), &normal))
            fail_msg("%s became %s", rows[i], buffer_string(&normal));
    }
}

static void what_the_buffer_held_is_not_part_of_the_path(UNUSED void **state)
{
    AUTO_BUFFER struct buffer normal = buffer_make(8);

    buffer_append_string(&normal, "/x");
    assert_false(path_normalise(cursor_from_string("/.."), &normal));
    assert_false(path_normalise(cursor_from_string("/too-long/.."), &normal));
}

static bool matches_by_definition(const char *pattern, const char *path)
{
    if (*pattern != '*')
        return *pattern == *path && (!*path || matches_by_definition(pattern + 1, path + 1));
    return matches_by_definition(pattern + 1, path) ||
           (*path && (*path != '/' || pattern[1] == '*') &&
            matches_by_definition(pattern, path + 1));
}

static void fill(struct random *random, char *text, size_t size, const char *alphabet)
{
    size_t length = random_below(random, size);

    for (size_t i = 0; i < length; i++)
        text[i] = alphabet[random_below(random, strlen(alphabet))];
    text[length] = '\0';
}

static void stars_match_as_defined(UNUSED void **state)
{
    struct random random = {1};
    char pattern[8], path[8];

    assert_true(path_matches("/a/**", cursor_from_string("/a/b/c")));
    assert_false(path_matches("/a/**", cursor_from_string("/a")));
    assert_false(path_matches("/a/*", cursor_from_string("/a/b/c")));
    for (int round = 0; round < 100000; round++) {
        fill(&random, pattern, sizeof(pattern), "ab/**");
        fill(&random, path, sizeof(path), "ab/");
        if (path_matches(pattern, cursor_from_string(path)) != matches_by_definition(pattern, path))
            fail_msg("%s and %s", pattern, path);
    }
}

static void every_reading_of_an_encoded_slash_must_match(UNUSED void **state)
{
    static const struct {
        const char *patterns[2], *path;
        bool matches;
    } rows[] = {
        {{"/npm/**"}, "/npm/@a%2fb", true},     {{"/npm/*"}, "/npm/@a%2fb", false},
        {{"/npm/@a/*"}, "/npm/@a%2fb", false},  {{"/npm/*", "/npm/*/*"}, "/npm/@a%2fb", true},
        {{"/npm/@a%2F*"}, "/npm/@a%2fb", true}, {{"/npm/@a%2F*"}, "/npm/@a%2fb%2fc", false},
        {{"/npm/@a%2F*"}, "/npm/@ab", false},   {{"/a/**/b"}, "/a/%2f/b", false},
        {{"/a/*F*"}, "/a/%2F", false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        if (path_matches_any(rows[i].patterns, rows[i].patterns[1] ? 2 : 1,
                             cursor_from_string(rows[i].path)) != rows[i].matches)
            fail_msg("%s and %s", rows[i].patterns[0], rows[i].path);
}

/* A matcher that backtracks would never finish this. */
static void many_stars_meet_a_long_path(UNUSED void **state)
{
    static char path[1 << 16];

    memset(path, 'a', sizeof(path));
    assert_false(path_matches("**a*a**a*a**a*a**a*a**a*b", cursor_make(path, sizeof(path))));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_have_one_normal_form),
        cmocka_unit_test(ambiguous_paths_are_refused),
        cmocka_unit_test(what_the_buffer_held_is_not_part_of_the_path),
        cmocka_unit_test(stars_match_as_defined),
        cmocka_unit_test(every_reading_of_an_encoded_slash_must_match),
        cmocka_unit_test(many_stars_meet_a_long_path),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
