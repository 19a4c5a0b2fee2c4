#include "tests/unit/support/unit.h"

#include <string.h>

#include "base/macros.h"
#include "launcher/changes/protected.h"

static void the_outermost_protected_part_of_a_path_is_found(UNUSED void **state)
{
    static const struct {
        const char *path, *part;
    } cases[] = {
        {".aider.conf.yml", ".aider.conf.yml"},
        {"prek.toml", "prek.toml"},
        {"a/b/.VSCode/tasks.json", "a/b/.VSCode"},
        {".husky/.envrc", ".husky"},
        {".github/hooks/a.json", ".github/hooks"},
        {".github/mcp.json", ".github/mcp.json"},
        {".github/workflows/.envrc", ".github/workflows/.envrc"},
        {".config/mise.toml", ".config/mise.toml"},
        {".claude/worktrees/a/.claude/settings.json", ".claude/worktrees/a/.claude"},
        {".claude/worktrees2", ".claude"},
        {".claude/worktrees/a/main.c", NULL},
        {".github/workflows/test.yml", NULL},
        {".github", NULL},
        {".envrc.example", NULL},
        {"lefthook.go", NULL},
        {"mise/main.rs", NULL},
        {"\xff", NULL},
        {"", NULL},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        size_t length = 0;
        const struct protected_path *row = protected_find(cases[i].path, &length);

        assert_int_equal(row != NULL, cases[i].part != NULL);
        if (cases[i].part)
            assert_int_equal(length, strlen(cases[i].part));
    }
}

static void only_a_whole_first_name_may_start_one(UNUSED void **state)
{
    assert_true(protected_may_start(".GitHub"));
    assert_true(protected_may_start(".envrc"));
    assert_false(protected_may_start(".git"));
    assert_false(protected_may_start(".githubs"));
    assert_false(protected_may_start("hooks"));
}

static void a_runner_is_known_by_its_name(UNUSED void **state)
{
    assert_string_equal(protected_runner("Makefile"), "make");
    assert_null(protected_runner("Makefile.md"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_outermost_protected_part_of_a_path_is_found),
        cmocka_unit_test(only_a_whole_first_name_may_start_one),
        cmocka_unit_test(a_runner_is_known_by_its_name),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
