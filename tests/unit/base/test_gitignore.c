#include "tests/unit/support/unit.h"

#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/fd.h"
#include "base/gitignore.h"
#include "base/tree.h"

enum {
    ROUNDS = 200,
    TEXT_MAX = 1 << 16
};

#define PICK(random, choices) (choices)[random_below(random, ARRAY_SIZE(choices))]

static const char *const folders[] = {"a", "b", "a/a", "a/b", "a/b/a", "b/ab"};
static const char *const names[] = {"c", "aa", "A",  "a.b", "1", "-",
                                    "]", "*",  "a ", "!",   "#", "\\"};

static void globs_match_whole_paths(UNUSED void **state)
{
    static const struct {
        const char *glob, *path;
        bool is_caseless, matches;
    } cases[] = {
        {"/a/**", "/a/b/c", false, true}, {"**/b/*.git", "/a/b/c.git", false, true},
        {"/a/*", "/a/b/c", false, false}, {"a/**", "a", false, false},
        {"/A/[B-D]", "/a/c", true, true}, {"/A/[B-D]", "/a/c", false, false},
        {"a**b", "a/b", false, false},    {"a[!x]b", "a/b", false, false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        assert_int_equal(gitignore_glob_matches(cursor_from_string(cases[i].glob),
                                                cursor_from_string(cases[i].path),
                                                cases[i].is_caseless),
                         cases[i].matches);
}

/* A matcher that tried every way to share the path among the stars would never end. */
static void many_stars_are_no_trap(UNUSED void **state)
{
    AUTO_BUFFER struct buffer glob = buffer_make(TEXT_MAX), path = buffer_make(TEXT_MAX);

    for (size_t i = 0; i < 50; i++) {
        buffer_append_string(&glob, "**/*a*a*a*a*/");
        buffer_append_string(&path, "aaaaaaaaaaaa/aaaaaaaaaaaa/");
    }
    buffer_append_u8(&glob, 'b');
    assert_false(gitignore_glob_matches(buffer_view(&glob), buffer_view(&path), false));
    buffer_append_u8(&path, 'b');
    assert_true(gitignore_glob_matches(buffer_view(&glob), buffer_view(&path), false));
}

static int git(const char *const *command, struct cursor given, struct buffer *said)
{
    static const char *const variables[] = {"GIT_CONFIG_NOSYSTEM=1", NULL};
    AUTO_CLOSE int input = fd_from_bytes("input", given);
    AUTO_CLOSE int output = fd_from_bytes("output", cursor_make(NULL, 0));
    posix_spawn_file_actions_t actions;
    int status;
    pid_t pid;

    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    assert_int_equal(
        posix_spawnp(&pid, "git", &actions, NULL, (char *const *)command, (char *const *)variables),
        0);
    posix_spawn_file_actions_destroy(&actions);
    assert_int_equal(waitpid(pid, &status, 0), pid);
    assert_true(lseek(output, 0, SEEK_SET) == 0 && fd_read_all(output, said) && WIFEXITED(status));
    return WEXITSTATUS(status);
}

static int enter_repository(void **state)
{
    AUTO_BUFFER struct buffer said = buffer_make(TEXT_MAX);
    char *top = *state = strdup("/tmp/fwctl-gitignore-XXXXXX");

    assert_true(top && mkdtemp(top) && chdir(top) == 0);
    assert_int_equal(git((const char *[]){"git", "init", "-q", NULL}, buffer_view(&said), &said),
                     0);
    for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
        assert_int_equal(mkdir(folders[i], 0700), 0);
    return 0;
}

static int remove_repository(void **state)
{
    AUTO_FREE char *top = *state;
    struct error error;

    return chdir("/") == 0 && tree_remove(AT_FDCWD, top, NULL, &error) ? 0 : -1;
}

static void generate_line(struct random *random, struct buffer *text)
{
    static const char *const starts[] = {"", "", "", "/", "!", "!", "!/", "**/", "#", "\\"};
    static const char *const pieces[] = {
        "a",        "a",     "b",     "c",           ".",
        "?",        "?",     "/",     "/",           "/**/",
        "/**\\/",   "\\/",   "[ab]",  "[!a]",        "[^a-b]",
        "[]]",      "[a-]",  "[b-a]", "[--1]",       "[a/]",
        "[\\]]",    "[",     "\\*",   "[[:upper:]]", "[[:digit:]a]",
        "[[:no:]]", "[[:a]", "\\ ",   "\\\\",        "[a-b-c]"};
    static const char *const ends[] = {"\n", "\n", "\n", "/\n", "/**\n", "  \n", "\r\n", "\\\n"};

    buffer_append_string(text, PICK(random, starts));
    /* Versions of git differ on two stars that follow plain text, so no star is put by another. */
    for (size_t count = random_below(random, 4); count > 0; count--)
        buffer_printf(text, "%s%s", random_below(random, 3) ? "" : "*", PICK(random, pieces));
    buffer_printf(text, "%s%s", random_below(random, 3) ? "" : "*", PICK(random, ends));
}

static void generate_files(struct random *random, struct buffer *shown)
{
    static const char *const files[] = {".git/info/exclude", ".gitignore", "a/.gitignore"};
    struct error error;

    for (size_t i = 0; i < ARRAY_SIZE(files); i++) {
        AUTO_BUFFER struct buffer text = buffer_make(TEXT_MAX);
        AUTO_CLOSE int fd = -1;

        buffer_append_string(&text, random_below(random, 8) ? "" : "\xef\xbb\xbf");
        for (size_t count = 1 + random_below(random, 3); count > 0; count--)
            generate_line(random, &text);
        assert_true(file_make_folders(".git/info", 0700, &error));
        fd = open(files[i], O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        assert_true(fd_write_all(fd, buffer_view(&text)));
        buffer_printf(shown, "%s:\n%s", files[i], buffer_string(&text));
    }
}

static void generated_patterns_ignore_what_git_does(void **state)
{
    static const char *const command[] = {"git", "check-ignore", "--stdin", "-z", NULL};
    AUTO_BUFFER struct buffer paths = buffer_make(TEXT_MAX);
    struct random random = {1};
    size_t ignored = 0, all = 0;

    for (size_t i = 0; i < ARRAY_SIZE(folders); i++) {
        buffer_printf(&paths, "%s%c", folders[i], 0);
        for (size_t j = 0; j < ARRAY_SIZE(names); j++)
            buffer_printf(&paths, "%s/%s%c", folders[i], names[j], 0);
    }
    for (size_t round = 0; round < ROUNDS; round++) {
        AUTO_BUFFER struct buffer shown = buffer_make(TEXT_MAX), said = buffer_make(TEXT_MAX);
        struct cursor rest = buffer_view(&paths), theirs, path;

        generate_files(&random, &shown);
        assert_in_range(git(command, rest, &said), 0, 1);
        for (theirs = buffer_view(&said); cursor_take_until(&rest, '\0', &path); all++) {
            const char *name = (const char *)path.data;
            bool is_ignored = theirs.length > 0 && strcmp((const char *)theirs.data, name) == 0;

            if (is_ignored != (access(name, F_OK) == 0 ? gitignore_has_folder(*state, name)
                                                       : gitignore_has_file(*state, name)))
                fail_msg("git differs on \"%s\" with\n%s", name, buffer_string(&shown));
            cursor_skip(&theirs, is_ignored ? path.length + 1 : 0);
            ignored += is_ignored;
        }
    }
    assert_in_range(ignored, all / 10, all - all / 10);
}

static void only_a_regular_file_ignores_anything(void **state)
{
    char path[PATH_MAX];
    struct error error;

    assert_true(file_replace("rules", cursor_from_string("b/\n"), 0600, &error));
    assert_true(path_join(*state, "a/b/a", path));
    assert_int_equal(mkfifo(".gitignore", 0600) | symlink("../rules", "a/.gitignore"), 0);
    assert_false(gitignore_has_folder(*state, path));
    assert_int_equal(rename("rules", "a/.gitignore"), 0);
    assert_true(gitignore_has_folder(*state, path));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(globs_match_whole_paths),
        cmocka_unit_test(many_stars_are_no_trap),
        cmocka_unit_test_setup_teardown(generated_patterns_ignore_what_git_does, enter_repository,
                                        remove_repository),
        cmocka_unit_test_setup_teardown(only_a_regular_file_ignores_anything, enter_repository,
                                        remove_repository),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
