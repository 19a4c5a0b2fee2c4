#include "launcher/changes/harmless.h"
#include "tests/unit/support/bytes.h"

#define CORE   "[core]\n\trepositoryformatversion = 0\n"
#define URL    "\turl = https://git.example/a\n"
#define ORIGIN "[remote \"origin\"]\n" URL
#define BRANCH "[branch \"b\"]\n"
#define NEW    "[remote \"new\"]\n"
#define MERGE  "\tmerge = refs/heads/b\n"

static void check_carry(const char *base, const char *copy, const char *real, const char *carried,
                        const char *held)
{
    SCRATCH(our_carried);
    SCRATCH(our_held);

    harmless_carry(cursor_from_string(base), cursor_from_string(copy), cursor_from_string(real),
                   &our_carried, &our_held);
    assert_text(buffer_view(&our_carried), carried);
    assert_text(buffer_view(&our_held), held);
}

static void other_changes_are_held(UNUSED void **state)
{
    static const char *const cases[][2] = {
        {CORE, CORE "\thooksPath = .husky\n"},
        {CORE, CORE "\tworktree = ../..\n"},
        {CORE, CORE "\tsparseCheckout\n"},
        {CORE, CORE "\tsparseCheckout = maybe\n"},
        {CORE, CORE "[user]\n\tname = x\n"},
        {CORE, CORE "[url \"https://b.example/\"]\n\tinsteadOf = https://git.example/\n"},
        {CORE, CORE "[filter \"lfs\"]\n\tclean = git-lfs clean -- %f\n"},
        {CORE, CORE "[submodule \"s\"]\n\tupdate = !x\n"},
        {CORE, CORE "[submodule \"s\"]\n\turl = /srv/s\n"},
        {CORE, CORE "[submodule \"../s\"]\n" URL},
        {CORE, CORE "[remote \"--upload-pack=x\"]\n" URL},
        {CORE, CORE NEW "\tfetch = +refs/heads/*:refs/remotes/new/*\n"},
        {CORE, CORE BRANCH "\tremote = origin\n"},
        {CORE, CORE BRANCH "\tremote = https://git.example/a\n"},
        {CORE, CORE BRANCH "\tmergeOptions = -s x\n"},
        {CORE, CORE BRANCH "\tmerge = --upload-pack=x\n"},
        {CORE, CORE BRANCH "\tdescription = a\tb\n"},
        {CORE, CORE BRANCH MERGE "<<<<<<<\n"},
        {CORE, CORE "# a note\n"},
        {CORE ORIGIN, CORE ORIGIN URL},
        {CORE ORIGIN, CORE ORIGIN "\tpushurl = https://b.example/\n"},
        {CORE ORIGIN, CORE ORIGIN "\tfetch = +refs/heads/*:refs/heads/*\n"},
        {CORE ORIGIN, CORE ORIGIN "\tfetch = +refs/heads/*:refs/remotes/other/*\n"},
        {CORE ORIGIN, CORE ORIGIN "\tfetch = a:refs/remotes/origin/../../heads/a\n"},
        {CORE ORIGIN, CORE ORIGIN "\tmirror = true\n"},
        {CORE ORIGIN, CORE "[remote \"origin\"]\n\turl = https://b.example/\n"},
        {CORE ORIGIN "\tpushurl = no_push\n", CORE ORIGIN},
        {CORE ORIGIN "\tproxy = proxy.example\n", CORE},
        {CORE ORIGIN BRANCH "\tremote = origin\n", CORE BRANCH "\tremote = origin\n"},
        {CORE BRANCH "\tpushRemote = no_push\n", CORE},
        {CORE "[submodule \"s\"]\n\tupdate = none\n", CORE},
        {CORE "[transfer]\n\tfsckObjects = true\n", CORE},
        {CORE "[extensions]\n\tworktreeConfig = true\n", CORE},
        {CORE "[include]\n\tpath = more\n", CORE "[include]\n\tpath = more\n" ORIGIN},
        {"[core]\n\trepositoryformatversion = 1\n", CORE},
        {"", ORIGIN}, /* in a config.worktree, it would add a URL to the user's remote */
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        check_carry(cases[i][0], cases[i][1], cases[i][0], cases[i][0], cases[i][1]);
}

static void changes_are_merged_by_key(UNUSED void **state)
{
    static const struct {
        const char *base, *copy, *real, *carried, *held; /* NULL if nothing is held */
    } cases[] = {
        {CORE, CORE BRANCH MERGE, "# mine\n" CORE ORIGIN, "# mine\n" CORE ORIGIN BRANCH MERGE,
         NULL},
        {CORE, CORE "[Branch.B]merge=\"refs/\"hea\\\nds/b ;x", CORE, CORE BRANCH MERGE, NULL},
        {CORE, CORE BRANCH MERGE, CORE BRANCH MERGE, CORE BRANCH MERGE, NULL},
        {CORE, CORE BRANCH MERGE, CORE BRANCH "merge=c\n", CORE BRANCH "merge=c\n",
         CORE BRANCH MERGE},
        {CORE, CORE BRANCH MERGE, CORE "x = a\\", CORE "x = a\\\n\n" BRANCH MERGE, NULL},
        {CORE BRANCH "# why\n" MERGE, CORE, CORE BRANCH "# why\n" MERGE, CORE "# why\n", NULL},
        {CORE, CORE "\tpager = x\n" BRANCH MERGE, CORE, CORE BRANCH MERGE,
         CORE "\tpager = x\n" BRANCH MERGE},
        {CORE, CORE NEW URL "\tpromisor = true\n\tuploadpack = x\n", CORE, CORE NEW URL,
         CORE NEW URL "\tpromisor = true\n\tuploadpack = x\n"},
        {CORE ORIGIN, CORE ORIGIN BRANCH "\tremote = origin\n", CORE, CORE,
         CORE BRANCH "\tremote = origin\n"},
        {CORE ORIGIN, CORE, CORE ORIGIN "prune\n", CORE ORIGIN "prune\n",
         CORE "[remote \"origin\"]\nprune\n"},
        {CORE, CORE, "[broken", "[broken", NULL},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++)
        check_carry(cases[i].base, cases[i].copy, cases[i].real, cases[i].carried,
                    cases[i].held ? cases[i].held : cases[i].carried);
}

static void urls_are_judged_by_their_transport(UNUSED void **state)
{
    static const struct {
        const char *url;
        bool is_carried, is_kept_in_new;
    } cases[] = {
        {"https://me:token@git.example:8443/a%20b/c.git", true, true},
        {"ssh://git@git.example/~me/a", true, true},
        {"git@git.example:a/b.git", true, true},
        {"http://git.example/a", false, true},
        {"git://git.example/a", false, true},
        {"file:///srv/a", false, true},
        {"/srv/a:b", false, true},
        {"../a", false, true},
        {"ext::sh -c x", false, false},
        {"helper::a", false, false},
        {"helper://git.example/a", false, false},
        {"-u./x", false, false},
        {"-oProxyCommand=x:a", false, false},
        {"ssh://-oProxyCommand=x/a", false, false},
        {"ssh://me@-x/a", false, false},
        {"ssh://%2dx/a", false, false},
        {"ssh://a`x`.example/a", false, false},
        {"git.example:-a", false, false},
        {"https://git.example/%0ahost=b", false, false},
        {"https://git.example/../a", false, false},
        {"https:///a", false, false},
        {"", false, false},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        SCRATCH(text);
        SCRATCH(out);
        const char *copy;

        buffer_printf(&text, CORE NEW "\turl = %s\n", cases[i].url);
        copy = buffer_string(&text);
        check_carry(CORE, copy, CORE, cases[i].is_carried ? copy : CORE, copy);
        harmless_new_config(buffer_view(&text), &out);
        assert_text(buffer_view(&out), cases[i].is_kept_in_new ? "" : CORE);
    }
}

static void a_worktree_stays_beneath_the_superproject(UNUSED void **state)
{
    static const char *const cases[][3] = {
        {"/p/.git/modules/a", "../../../a", "/p/a"},
        {"/p/.git/modules/a/modules/b/c", "../../../../../../a/b/c", "/p/a/b/c"},
        {"/p/.git/modules/a", "../../../../bin"},
        {"/p/.git/modules/a", "../../../a/../../bin"},
        {"/p/.git/modules/a", "../../../.git/hooks"},
        {"/p/.git/modules/a", "../../hooks"},
        {"/p/.git/modules/a", "../../../"},
        {"/p/.git/modules/a", "/home/me"},
        {"/p/.git/modules/a", "../../../a\nworktree = ../../../link"},
        {"/p/x/.git", "../../../bin"},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        SCRATCH(text);
        SCRATCH(out);
        char worktree[PATH_MAX];

        buffer_printf(&text, CORE "worktree = %s\n", cases[i][1]);
        assert_int_equal(harmless_submodule_worktree(cases[i][0], buffer_view(&text), worktree),
                         cases[i][2] != NULL);
        if (cases[i][2])
            assert_string_equal(worktree, cases[i][2]);
        assert_false(harmless_new_submodule(buffer_view(&text), &out));
        assert_true(harmless_new_config(buffer_view(&text), &out));
        assert_text(buffer_view(&out), CORE);
    }
}

#define STEPS "rebase-merge/git-rebase-todo"

static void files_lose_what_runs(UNUSED void **state)
{
    static const struct {
        const char *path, *before;
        struct cursor text;
        const char *harmless; /* NULL if it stands */
    } cases[] = {
        {"config", "", LITERAL("# new\n" CORE "[user]name=A\n"), NULL},
        {"config", "", LITERAL(CORE "bare\nfsmonitor = x\n[bad\nbare = true"), CORE},
        {"config", "", LITERAL("[core \"pager\0\"]\nbare = true\n"), ""},
        {"config", CORE "pager = x\n", LITERAL(CORE "pager = x\n" ORIGIN), NULL},
        {"config", CORE "pager = x\n", LITERAL(CORE "pager = y\n"), CORE "pager = x\n"},
        {"config.worktree", "", LITERAL("[core]\n\tsparseCheckout = true\n"), NULL},
        {"config.worktree", "", LITERAL(CORE "\tworktree = /\n" ORIGIN), ""},
        {STEPS, "", LITERAL("pick 1 exec x\n\n# exec x\n; x\nf -C 2\nupdate-ref refs/heads/a"),
         NULL},
        {STEPS, "", LITERAL("exec a\n \tx\ta\r\np 1\n\rx a\nx"), "noop\nnoop\np 1\nnoop\nnoop\n"},
        {STEPS, "", LITERAL("p 1\0\n\vx a\nfuture a\n"), "noop\nnoop\nnoop\n"},
        {STEPS, "x b\nexec make\n", LITERAL("exec make\nexec make a\n"), "exec make\nnoop\n"},
        {"rebase-merge/strategy", "", LITERAL("ort\n"), NULL},
        {"rebase-merge/strategy", "", LITERAL("ort/../../x\n"), ""},
        {"rebase-merge/strategy", "mine\n", LITERAL("mine\n"), NULL},
        {"rebase-merge/strategy", "mine\n", LITERAL("x\n"), "mine\n"},
        {"rebase-merge/strategy_opts", "", LITERAL(" --ours \"find-renames=50%\"\n"), NULL},
        {"rebase-merge/strategy_opts", "", LITERAL(" --index-output=/x\n"), ""},
        {"rebase-merge/gpg_sign_opt", "", LITERAL("-Sme@mail.example\n"), NULL},
        {"rebase-apply/gpg_sign_opt", "", LITERAL("--directory=x\n"), ""},
        {"rebase-merge/autostash", "", LITERAL("--index\n"), ""},
        {"rebase-apply/apply-opt", "", LITERAL(" '-p2' '--directory=a/b' '--exclude=*.c'\n"), NULL},
        {"rebase-apply/apply-opt", "", LITERAL(" '--unsafe-paths'\n"), ""},
        {"rebase-apply/apply-opt", "", LITERAL(" '--directory=../a'\n"), ""},
        {"rebase-apply/apply-opt", "", LITERAL(" '--build-fake-ancestor=/x'\n"), ""},
        {"sequencer/opts", "", LITERAL("[options]\nstrategy=x\nmainline=1\n"),
         "[options]\n\tmainline = 1\n"},
        {"BISECT_START", "", LITERAL("topic/a\n"), NULL},
        {"BISECT_START", "", LITERAL("-f\n"), ""},
        {"MERGE_RR", "", LITERAL("ab.1\tsrc/a b\0"), NULL},
        {"MERGE_RR", "", LITERAL("ab\ta\0cd\t../.ssh/id\0"), ""},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        const struct harmless_file *file = harmless_files;
        SCRATCH(out);

        while (strcmp(file->path, cases[i].path) != 0)
            file++;
        if (file->filter(cursor_from_string(cases[i].before), cases[i].text, &out) !=
            (cases[i].harmless != NULL))
            fail_msg("case %zu", i);
        assert_text(buffer_view(&out), cases[i].harmless ? cases[i].harmless : "");
    }
}

static void what_is_too_long_is_never_harmless(UNUSED void **state)
{
    static const struct {
        const char *start, *repeated, *end;
        size_t count;
    } cases[] = {
        {BRANCH "\tdescription = ", "a", "\n", 5000},
        {"[branch \"", "a", "\"]\n" MERGE, 2000},
        {BRANCH, "a", " = b\n" MERGE, 5000},
        {"", "[a]", BRANCH MERGE, 200000},
    };

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        SCRATCH(text);
        SCRATCH(out);

        buffer_printf(&text, CORE "%s", cases[i].start);
        for (size_t count = 0; count < cases[i].count; count++)
            buffer_append_string(&text, cases[i].repeated);
        buffer_append_string(&text, cases[i].end);
        check_carry(CORE, buffer_string(&text), CORE, CORE, buffer_string(&text));
        assert_true(harmless_new_config(buffer_view(&text), &out));
        assert_text(buffer_view(&out), CORE);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(other_changes_are_held),
        cmocka_unit_test(changes_are_merged_by_key),
        cmocka_unit_test(urls_are_judged_by_their_transport),
        cmocka_unit_test(a_worktree_stays_beneath_the_superproject),
        cmocka_unit_test(files_lose_what_runs),
        cmocka_unit_test(what_is_too_long_is_never_harmless),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
