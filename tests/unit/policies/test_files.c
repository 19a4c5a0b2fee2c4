/* Loading from files and flags. Each test starts in an empty folder of its own. */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/fd.h"
#include "policies/decide.h"
#include "policies/load/load.h"
#include "policies/load/source.h"
#include "tests/unit/support/unit.h"

static struct policy *policy;
static struct error error;

static int enter_folder(void **state)
{
    char *folder = strdup("/tmp/fwctl-policy-XXXXXX");

    *state = folder;
    return folder && mkdtemp(folder) ? chdir(folder) : -1;
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *walk)
{
    return remove(path);
}

static int leave_folder(void **state)
{
    AUTO_FREE char *folder = *state;

    policy_free(STEAL(policy));
    return nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put_bytes(const char *path, struct cursor bytes)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);

    assert_true(fd >= 0 && fd_write_all(fd, bytes));
}

static void put(const char *path, const char *text)
{
    put_bytes(path, cursor_from_string(text));
}

/* Each word is a file, or a flag as NAME=VALUE. Returns the error, or "". */
static const char *load(const char *words)
{
    CLEANUP(strings_free) struct strings files = {0};
    AUTO_FREE char *copy = strdup(words);
    struct policy_flag flags[16];
    size_t count = 0;

    for (char *rest = copy, *word; (word = strsep(&rest, " "));) {
        if (strchr(word, '=')) {
            flags[count].name = strsep(&word, "=");
            flags[count++].value = word;
        } else {
            assert_true(strings_add(&files, word));
        }
    }
    policy_free(policy);
    policy = policy_load(&files, flags, count, &error);
    return policy ? "" : error.message;
}

static void with_nothing_there_are_only_defaults(UNUSED void **state)
{
    policy = policy_load(&(struct strings){0}, NULL, 0, &error);
    assert_int_equal(policy->network.allow_count, 0);
    assert_int_equal(policy->network.budget_names, 64);
    assert_int_equal(policy->network.budget_bytes, 1024);
    assert_int_equal(policy->limits.connections, 16384);
}

static void a_file_goes_over_those_that_it_uses(void **state)
{
    char path[256];

    assert_int_equal(mkdir("team", 0700), 0);
    put("a.yaml", "limits: {connections: 1}\nuse: [team/b.yml]");
    put("team/b.yml", "limits: {connections: 2}\n"
                      "network: {allow_files: [./c.txt], wildcard_budget: {names: 2}}");
    put("team/c.txt", "# hosts\n\n  c.example  # why\n");
    assert_string_equal(load("./a.yaml"), "");
    assert_int_equal(policy->limits.connections, 1);
    assert_int_equal(policy->network.budget_names, 2);
    assert_string_equal(policy->network.allow[0].source, "./team/c.txt");
    assert_int_equal(policy->network.allow[0].line, 3);
    assert_int_equal(policy->inputs.count, 3);
    snprintf(path, sizeof(path), "%s/team/c.txt", (char *)*state);
    assert_string_equal(policy->inputs.items[2], path);

    assert_string_equal(load("a.yaml team/b.yml"), "");
    assert_int_equal(policy->limits.connections, 2);
    assert_int_equal(policy->inputs.count, 3);
}

static void a_file_used_twice_counts_once(UNUSED void **state)
{
    put("a.yaml", "use: [b.yaml, ./b.yaml, link.yaml]");
    put("b.yaml", "network: {allow: [b.example]}");
    assert_int_equal(symlink("b.yaml", "link.yaml"), 0);
    assert_string_equal(load("a.yaml use=b.yaml"), "");
    assert_int_equal(policy->network.allow_count, 1);
    assert_int_equal(policy->inputs.count, 3);
}

static void a_linked_file_uses_what_is_beside_each_link(UNUSED void **state)
{
    assert_int_equal(mkdir("x", 0700), 0);
    assert_int_equal(symlink("../a.yaml", "x/a.yaml"), 0);
    put("a.yaml", "use: [b.yaml]");
    put("b.yaml", "");
    put("x/b.yaml", "network: {deny: [b.example]}");
    assert_string_equal(load("use=a.yaml use=x/a.yaml"), "");
    assert_int_equal(policy->network.deny_count, 1);
}

static void flags_add_to_files_but_replace_resolvers(UNUSED void **state)
{
    put("a.yaml", "network: {allow: [b.example], resolvers: [192.0.2.1]}\n"
                  "process: {env: {set: {A: file}}}");
    put("b.yaml", "network: {resolvers: [192.0.2.2]}");
    assert_string_equal(load("a.yaml resolver=192.0.2.9:54 resolver=192.0.2.8 use=b.yaml "
                             "allow=a.example deny=c.example mode=enforce read=r write=w "
                             "env=A=x=y env=B"),
                        "");
    assert_int_equal(policy->network.resolver_count, 2);
    assert_string_equal(endpoint_format(&policy->network.resolvers[0]).text, "192.0.2.9:54");
    assert_int_equal(policy->network.allow_count, 2);
    assert_string_equal(policy->network.allow[0].source, "--allow");
    assert_int_equal(policy->network.allow[0].line, 0);
    assert_string_equal(policy->filesystem.read.items[0], "r");
    assert_string_equal(policy->filesystem.write.items[0], "w");
    assert_string_equal(policy->process.env_pass.items[0], "B");
    assert_string_equal(policy->process.env_set.items[0], "A=x=y");
    assert_null(policy->process.env_set.items[1]);
}

static void errors_name_the_file_or_the_flag(UNUSED void **state)
{
    static const char *const rows[][2] = {
        {"gone.yaml", "cannot read \"gone.yaml\": No such file or directory"},
        {".", "cannot read \".\": Is a directory"},
        {"/dev/zero", "\"/dev/zero\" takes the policy past the limit of 16 MiB; shorten it"},
        {"lost.yaml", "lost.yaml:1:7: cannot read \"gone.yaml\": No such file or directory"},
        {"a.yaml", "b.yaml:1:7: \"a.yaml\" leads back to this file; remove one use from the cycle"},
        {"use=mode.yaml",
         "mode.yaml:1:7: an included file cannot set the mode; set it in the main policy"},
        {"allow-file=list", "list:2:3: \"localhost\" needs a port; write localhost:PORT"},
        {"allow-file=utf32", "utf32:1:1: this is neither UTF-8 nor UTF-16; save the file as UTF-8"},
        {"allow-file=gone", "--allow-file: cannot read \"gone\": No such file or directory"},
        {"allow=127.0.0.1:80",
         "--allow: \"127.0.0.1:80\" is a loopback address; write localhost:80"},
        {"deny=\x1b[2J", "--deny: \"\\x1b[2J\" holds a control character; remove it"},
        {"use=claude", "--use: there is no preset \"claude\"; write claude-code"},
        {"mode=lax", "--mode: \"lax\" is not a mode; write enforce, ask or observe"},
        {"read=", "--read: \"\" is not a path; write one such as ~/datasets"},
        {"write=\xff", "--write: \"\\xff\" is not UTF-8; a policy holds only UTF-8 text"},
        {"env=A=\xff", "--env: \"A=\\xff\" is not UTF-8; a policy holds only UTF-8 text"},
        {"env==x", "--env: \"=x\" does not name a variable; write up to 255 letters, digits and _, "
                   "with no digit first"},
        {"colour=x", "--colour is not a policy flag in this build"},
    };

    put("lost.yaml", "use: [gone.yaml]");
    put("a.yaml", "use: [b.yaml]");
    put("b.yaml", "use: [a.yaml]");
    put("mode.yaml", "mode: enforce");
    put("list", "a.example\r\n  localhost\r\n");
    put_bytes("utf32", cursor_make("\xff\xfe\0\0a\0\0\0", 8));
    for (size_t i = 0; i < ARRAY_SIZE(rows); i++)
        assert_string_equal(load(rows[i][0]), rows[i][1]);
}

static void allow_files_may_be_saved_any_way(UNUSED void **state)
{
    static const char utf16[] = "\xff\xfe"
                                "a\0\r\0\n\0B\0";
    const struct cursor contents[] = {
        cursor_from_string("\xef\xbb\xbf"
                           "a\r\nb\r\n"),
        cursor_from_string("a\rb\r"),
        cursor_from_string("\ta \t\n\n# caf\xe9\nB#\n"),
        cursor_make(utf16, sizeof(utf16) - 1),
    };

    for (size_t i = 0; i < ARRAY_SIZE(contents); i++) {
        put_bytes("list", contents[i]);
        assert_string_equal(load("allow-file=list"), "");
        assert_int_equal(policy->network.allow_count, 2);
        assert_string_equal(policy->network.allow[0].text, "a");
        assert_string_equal(policy->network.allow[1].text, "b");
    }
}

static void inclusion_stops_at_sixteen_levels(UNUSED void **state)
{
    for (int i = 0; i <= 17; i++) {
        char path[32], text[64];

        snprintf(path, sizeof(path), "%d.yaml", i);
        snprintf(text, sizeof(text), "use: [%d.yaml, %d.yaml, %d.yaml]", i + 1, i + 1, i + 1);
        put(path, i < 17 ? text : "");
    }
    assert_string_equal(load("1.yaml"), "");
    assert_string_equal(load("0.yaml"), "16.yaml:1:7: \"17.yaml\" passes the limit of 16 levels of "
                                        "inclusion; use it from higher up");
}

static void the_size_limit_covers_all_files(UNUSED void **state)
{
    put("list", "# padded");
    assert_int_equal(truncate("list", 16 << 20), 0);
    put("more", "\n");
    assert_string_equal(load("allow-file=list"), "");
    assert_string_equal(load("allow-file=list allow-file=more"),
                        "--allow-file: \"more\" takes the policy past the limit of 16 MiB; "
                        "shorten it");
}

static void rules_stop_at_two_hundred_thousand(UNUSED void **state)
{
    AUTO_BUFFER struct buffer list = buffer_make(16 << 20);
    struct host host;

    for (int i = 0; i < 200000; i++)
        buffer_printf(&list, i % 2 ? "h%d.example\n" : "one.example:%d\n",
                      i % 2 ? i : i % 65535 + 1);
    put_bytes("list", buffer_view(&list));
    assert_string_equal(load("allow-file=list"), "");
    assert_true(host_parse(cursor_from_string("h199999.example"), &host));
    assert_int_equal(policy_decide(policy, &host, 443).reason, REASON_NONE);
    assert_string_equal(load("allow-file=list deny=x"),
                        "--deny: \"x\" passes the limit of 200,000 rules; cover some with "
                        "wildcards or ranges");
}

static void a_pipe_is_read_but_is_no_input(UNUSED void **state)
{
    char path[32];
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    assert_true(fd_write_all(ends[1], cursor_from_string("network: {allow: [a.example]}")));
    close(ends[1]);
    snprintf(path, sizeof(path), "/dev/fd/%d", ends[0]);
    assert_string_equal(load(path), "");
    close(ends[0]);
    assert_string_equal(policy->network.allow[0].source, path);
    assert_int_equal(policy->inputs.count, 0);
}

static void a_pipe_that_never_ends_times_out(UNUSED void **state)
{
    AUTO_BUFFER struct buffer content = buffer_make(16);
    AUTO_CLOSE int reader = mkfifo("fifo", 0600) == 0 ? source_open("fifo") : -1;
    AUTO_CLOSE int writer = -1;

    assert_false(source_read(reader, 20, &content));
    assert_int_equal(errno, ETIMEDOUT);
    writer = open("fifo", O_WRONLY | O_CLOEXEC);
    assert_true(fd_write_all(writer, cursor_from_string("half")));
    assert_false(source_read(reader, 20, &content));
    assert_int_equal(errno, ETIMEDOUT);
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, leave_folder)

static void roles_add_up_and_the_last_parent_wins(UNUSED void **state)
{
    put("a.yaml", "roles: {ci: {allow: [a]}}\nrevoked: [x]\nnetwork: {parent: 'http://p'}");
    put("b.yaml", "roles: {ci: {allow: [b]}}\nrevoked: [y]\nnetwork: {parent: none}");
    assert_string_equal(load("a.yaml b.yaml allow=c"), "");
    assert_int_equal(policy->network.allow_count, 1);
    assert_int_equal(policy_for_role(policy, "ci")->network.allow_count, 3);
    assert_true(policy_revokes(policy, "x") && policy_revokes(policy, "y"));
    assert_string_equal(policy->network.parent, "none");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(with_nothing_there_are_only_defaults),
        IN_FOLDER(roles_add_up_and_the_last_parent_wins),
        IN_FOLDER(a_file_goes_over_those_that_it_uses),
        IN_FOLDER(a_file_used_twice_counts_once),
        IN_FOLDER(a_linked_file_uses_what_is_beside_each_link),
        IN_FOLDER(flags_add_to_files_but_replace_resolvers),
        IN_FOLDER(errors_name_the_file_or_the_flag),
        IN_FOLDER(allow_files_may_be_saved_any_way),
        IN_FOLDER(inclusion_stops_at_sixteen_levels),
        IN_FOLDER(the_size_limit_covers_all_files),
        IN_FOLDER(rules_stop_at_two_hundred_thousand),
        IN_FOLDER(a_pipe_is_read_but_is_no_input),
        IN_FOLDER(a_pipe_that_never_ends_times_out),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
