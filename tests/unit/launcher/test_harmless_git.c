/* The same functions, beside the real git. */
#include <fnmatch.h>

#include "launcher/changes/harmless.h"
#include "tests/unit/support/bytes.h"
#include "tests/unit/support/git.h"

/* Runs `script` with `folder` as its home and working directory. */
static void run(const char *script, struct cursor input, struct buffer *output, const char *folder)
{
    SCRATCH(whole);

    buffer_printf(&whole, "export HOME=%s GIT_EDITOR=true; cd; %s", folder, script);
    if (!git_shell(buffer_string(&whole), input, output))
        fail_msg("failed: %s", script);
}

static int make_repositories(void **state)
{
    static char folder[] = "/tmp/fwctl-harmless-XXXXXX";
    SCRATCH(output);

    *state = mkdtemp(folder);
    assert_non_null(*state);
    run("git config --global user.name A; git config --global user.email a@mail.example\n"
        "git config --global protocol.file.allow always\n"
        "git init -b main up; cd up; git config uploadpack.allowFilter true\n"
        "for n in 1 2 3; do echo $n >f; git add f; git commit -m $n; done; git tag v1\n"
        "git branch topic; cd; git clone up start; cd start; git branch -t side origin/topic\n"
        "echo '# mine' >>.git/config; git config alias.st status",
        BYTES(""), &output, folder);
    return 0;
}

static int remove_repositories(void **state)
{
    SCRATCH(output);

    run("rm -rf \"$HOME\"", BYTES(""), &output, *state);
    return 0;
}

/* Runs `commands` in a fresh copy of the clone, and reads `path` there. */
static void read_after(const char *commands, const char *path, struct buffer *text, void **state)
{
    SCRATCH(script);

    buffer_printf(&script, "rm -rf work; cp -a start work; cd work; (%s) >&2; cat %s", commands,
                  path);
    run(buffer_string(&script), BYTES(""), text, *state);
}

static void everyday_changes_are_carried_byte_for_byte(void **state)
{
    static const char *const cases[] = {
        "git switch -c new; git push -u origin new",
        "git switch topic",
        "git branch -m main trunk",
        "git branch -m main 'a\"b'; git branch -m side other",
        "git branch -u origin/topic",
        "git branch -u side",
        "git branch --unset-upstream",
        "git branch -c side other",
        "git switch --detach; git branch -D main",
        "git config branch.main.pushRemote origin; git config branch.side.rebase merges",
        "git config branch.main.description ' two\n\t\"lines\" # \\'",
        "git remote add --no-tags b git@git.example:a; git config branch.main.remote b",
        "git remote set-branches --add origin topic",
        "git remote set-branches origin main topic",
        "git remote rename origin upstream",
        "git remote remove origin",
        "git fetch --filter=blob:none origin",
        "git sparse-checkout set --sparse-index a",
        "git config lfs.repositoryformatversion 0; git config lfs.https://a.example/b.access basic",
        ("git config -f .gitmodules submodule.s.path s\n"
         "git config -f .gitmodules submodule.s.url https://git.example/s\n"
         "git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),s; git submodule init"),
    };
    SCRATCH(base);

    read_after(":", ".git/config", &base, state);
    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        SCRATCH(copy);
        SCRATCH(carried);
        SCRATCH(held);

        read_after(cases[i], ".git/config", &copy, state);
        assert_false(cursor_same(buffer_view(&copy), buffer_view(&base)));
        harmless_carry(buffer_view(&base), buffer_view(&copy), buffer_view(&base), &carried, &held);
        assert_bytes(buffer_view(&held), buffer_view(&carried));
        if (!strstr(cases[i], "branch -c")) /* git puts a copy beside its original */
            assert_bytes(buffer_view(&carried), buffer_view(&copy));
    }
}

static const struct harmless_file *find_file(const char *path)
{
    const struct harmless_file *file = harmless_files;

    while (strcmp(file->path, path) != 0)
        file++;
    return file;
}

static void what_git_writes_stands(void **state)
{
    static const char *const cases[][3] = {
        {"git init new", "new/.git", "config"},
        {"git init --bare --shared --object-format=sha256 new", "new", "config"},
        {"git clone --mirror ../up new", "new", "config"},
        {"git clone --recurse-submodules -c advice.detachedHead=false ../up new", "new/.git",
         "config"},
        {"git clone --depth=1 -b v1 --filter=blob:none --sparse file://$HOME/up new", "new/.git",
         "config"},
        {"git sparse-checkout set --sparse-index a", ".git", "config.worktree"},
        {"! git rebase -r --onto @~2 @~ -X patience -s ort", ".git", "rebase-merge/strategy_opts"},
        {"! git rebase --apply --whitespace=fix -C1 --onto @~2 @~", ".git",
         "rebase-apply/apply-opt"},
        {"! git cherry-pick -x -s -X patience --strategy=ort @~ @~2", ".git", "sequencer/opts"},
        {"! git -c rerere.enabled cherry-pick @~", ".git", "MERGE_RR"},
        {"git bisect start", ".git", "BISECT_START"},
    };
    SCRATCH(submodule);
    SCRATCH(out);
    char worktree[PATH_MAX];

    for (size_t i = 0; i < ARRAY_SIZE(cases); i++) {
        SCRATCH(path);
        SCRATCH(text);

        buffer_printf(&path, "%s/%s", cases[i][1], cases[i][2]);
        read_after(cases[i][0], buffer_string(&path), &text, state);
        if (find_file(cases[i][2])->filter(BYTES(""), buffer_view(&text), &out))
            fail_msg("%s: %s", cases[i][0], buffer_string(&text));
    }
    read_after("git submodule add $HOME/up lib/s", ".git/modules/lib/s/config", &submodule, state);
    assert_true(
        harmless_submodule_worktree("/p/.git/modules/lib/s", buffer_view(&submodule), worktree));
    assert_string_equal(worktree, "/p/lib/s");
    assert_false(harmless_new_submodule(buffer_view(&submodule), &out));
}

static void a_filtered_rebase_continues_and_runs_nothing(void **state)
{
    static const char stop[] = "! git rebase --onto @~2 @~ -x 'touch ran'; git add f";
    static const char path[] = ".git/rebase-merge/git-rebase-todo";

    for (int is_filtered = 0; is_filtered <= 1; is_filtered++) {
        SCRATCH(todo);
        SCRATCH(filtered);
        SCRATCH(files);

        read_after(stop, path, &todo, state);
        assert_true(
            find_file(path + strlen(".git/"))->filter(BYTES(""), buffer_view(&todo), &filtered));
        run("cd work; cat >.git/rebase-merge/git-rebase-todo; git rebase --continue >&2\n"
            "git branch --show-current; ls",
            buffer_view(is_filtered ? &filtered : &todo), &files, *state);
        assert_text(buffer_view(&files), is_filtered ? "main\nf\n" : "main\nf\nran\n");
    }
}

#define BASE "[core]\n\trepositoryformatversion = 0\n[alias]\n\tst = status\n"

static void generate(struct random *random, struct buffer *text)
{
    static const char *const lines[] = {
        "[branch \"b\"]\nremote = .",
        "[branch.c]merge = refs/heads/c",
        "[branch \"b\"]description = \"a\\n[core]\\npager = x\"",
        "[branch \"b\\\"]\\\\\"]\ndescription = a\\\n[core]pager = x",
        "[remote \"r\"]\nurl = https://git.example/a",
        "[remote \"r\"]\nurl = ext::x",
        "[remote \"r\"]\nuploadpack = x",
        "[core]\nsparseCheckout = true # \\\npager = x",
        "[core]\nsparseCheckout = true\rpager = x",
        "[include]path = x",
        "[core][branch \"b\"]rebase = true",
        "pager",
    };
    static const uint8_t strays[] = "\"\\[]=#;. \t\v\r\n"; /* and NUL */

    buffer_append_string(text, BASE);
    for (size_t count = 1 + random_below(random, 5); count > 0; count--)
        buffer_printf(text, "%s\n", RANDOM_ITEM(random, lines));
    for (size_t count = random_below(random, 3); count > 0; count--)
        text->storage[strlen(BASE) + random_below(random, buffer_length(text) - strlen(BASE))] =
            RANDOM_ITEM(random, strays);
}

/* Returns how many settings git sees. */
static size_t check_listing(struct cursor text, const char *own)
{
    static const char *const allowed[] = {
        "core.repositoryformatversion\n0",
        "core.sparsecheckout\ntrue",
        "branch.*.remote\n*",
        "branch.*.merge\n*",
        "branch.*.rebase\ntrue",
        "branch.*.description\n*",
        "remote.*.url\n*",
    };
    SCRATCH(listing);
    struct cursor entry;
    size_t count = 0;

    assert_true(git_list_config(text, &listing));
    for (struct cursor rest = buffer_view(&listing); cursor_take_until(&rest, '\0', &entry);) {
        const char *setting = (const char *)entry.data;
        bool is_allowed = strcmp(setting, own) == 0;

        for (size_t i = 0; i < ARRAY_SIZE(allowed); i++)
            is_allowed |= fnmatch(allowed[i], setting, 0) == 0;
        if (!is_allowed || strstr(setting, "::"))
            fail_msg("git sees %s", setting);
        count++;
    }
    return count;
}

static void git_sees_only_harmless_keys(UNUSED void **state)
{
    struct random random = {1};
    size_t with_changes = 0;

    for (size_t i = 0; i < 300; i++) {
        SCRATCH(text);
        SCRATCH(carried);
        SCRATCH(held);
        SCRATCH(filtered);
        struct cursor without_alias;

        generate(&random, &text);
        harmless_carry(BYTES(BASE), buffer_view(&text), BYTES(BASE), &carried, &held);
        with_changes += check_listing(buffer_view(&carried), "alias.st\nstatus") > 2;
        without_alias = buffer_view(&text);
        cursor_skip(&without_alias, strlen(BASE));
        check_listing(harmless_new_config(without_alias, &filtered) ? buffer_view(&filtered)
                                                                    : without_alias,
                      "");
    }
    assert_in_range(with_changes, 60, 270);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(everyday_changes_are_carried_byte_for_byte),
        cmocka_unit_test(what_git_writes_stands),
        cmocka_unit_test(a_filtered_rebase_continues_and_runs_nothing),
        cmocka_unit_test(git_sees_only_harmless_keys),
    };

    return cmocka_run_group_tests(tests, make_repositories, remove_repositories);
}
