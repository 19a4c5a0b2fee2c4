"""What `apply` and `undo` do with a review's commits, refs and staged changes."""

import pytest

START = "git init -q -b main $INIT; echo 1 >a; echo 1 >b; git add .; git commit -qm one"
COMMIT = "echo 2 >>a; git commit -qam two"
STATE = """git symbolic-ref -q HEAD || git rev-parse HEAD
git for-each-ref | grep -v fwctl/ || true
git status --porcelain; git ls-files -sv; git diff-files --name-only
git submodule -q foreach 'git rev-parse HEAD; git status --porcelain'"""
SUBMODULE = """git init -q -b main ~/lib; git -C ~/lib commit -q --allow-empty -m lib
git -c protocol.file.allow=always submodule -q add ~/lib lib; git commit -qm lib"""
SPARSE = "mkdir x y; echo 1 >x/f; echo 1 >y/f; git add .; git commit -qm folders"


@pytest.fixture
def git(outside):
    return lambda script, **options: outside(script, **options).check().stdout.strip()


@pytest.fixture
def work(review):
    return lambda script, name="job", **options: review(script, "--name", name, **options).check()


def waits(fwctl):
    diff = fwctl("diff", "job").check()
    return "nothing waits" not in (diff.stdout + diff.stderr).lower()


@pytest.mark.parametrize("start, script", [
    pytest.param(START, COMMIT, id="commit"),
    pytest.param(START, "git switch -qc topic; echo 2 >c; git add c; git commit -qm c;"
                 "git tag -am v v1",
                 id="branch and tag"),
    pytest.param(START, "echo 2 >a; git add a; echo 3 >a; git rm -q --cached b;"
                 "echo n >n; git add -N n",
                 id="staged"),
    *[pytest.param(start, script, id=name, marks=pytest.mark.slow) for name, start, script in [
        ("only staged", f"{START}; echo 2 >a", "git add a"),
        ("unborn", "git init -q -b main", "echo 1 >a; git add a; git commit -qm one"),
        ("detached", START, f"git checkout -q --detach; {COMMIT}"),
        ("sha256", f"INIT=--object-format=sha256; {START}", f"{COMMIT}; echo 3 >b; git add b"),
        ("notes", START, "git notes add -m noted"),
        ("gc", START, f"{COMMIT}; git gc -q --prune=now"),
        ("split index", f"{START}; git update-index --split-index", f"{COMMIT}; git mv b c"),
        ("odd names", START, "echo >\"it's\n:x\"; echo >:y; git add .; git branch \"it's\""),
        ("assumed", START, "git update-index --assume-unchanged a"),
        ("sparse", f"{START}; {SPARSE}; git sparse-checkout set --sparse-index x",
         "echo 2 >x/f; git commit -qam x; git mv a c"),
        ("submodule", f"{START}; {SUBMODULE}",
         "cd lib; echo 1 >f; git add f; git commit -qm f; cd ..; git commit -qam bump"),
        ("shallow", f"git init -q -b main ~/up; (cd ~/up; {START}; {COMMIT}); "
         "git clone -q --depth 1 file://$HOME/up .", COMMIT),
        ("linked worktree", f"git init -q -b main ~/up; (cd ~/up; {START}); "
         "git -C ~/up worktree add -qb topic $PWD", f"{COMMIT}; git mv b c"),
    ]]])
def test_apply_gives_what_was_inside_and_undo_takes_it_back(fwctl, git, work, start, script):
    git(start)
    before = git(STATE)
    inside = work(f"{script}\n{STATE}").stdout.strip()
    assert inside != before == git(STATE)

    fwctl("apply", "job").check()
    assert git(STATE) == inside
    git("git fsck --no-dangling")
    assert not waits(fwctl)

    fwctl("undo", "job").check()
    assert git(STATE) == before and git("git for-each-ref refs/heads/fwctl") == ""
    assert waits(fwctl)


def test_git_inside_finds_the_copied_files_unchanged(git, work):
    for version, hashes in (2, "sha1"), (4, "sha256"):
        git(f"rm -rf .git; INIT=--object-format={hashes}; {START}; touch -d 2020-01-01 a b;"
            f"git add .; git update-index --index-version {version}; echo 2 >b")
        assert work("git diff-files --name-only", f"v{version}").stdout == "b\n"


def test_what_was_applied_waits_no_more_and_a_second_apply_follows(fwctl, git, work):
    git(START)
    assert "1 commit" in work(COMMIT).stderr
    fwctl("apply", "job").check()
    fwctl.run("--resume", "job", "--", "git", "-c", "user.name=t",
              "-c", "user.email=t@host.example", "commit", "--allow-empty", "-qm", "three").check()
    fwctl("apply", "job").check()
    assert git("git log --format=%s main") == "three\ntwo\none"
    assert git("git rev-parse main") == git("git rev-parse fwctl/job")

    git("git commit -q --allow-empty -m mine")
    assert not waits(fwctl)
    refused = fwctl("undo", "job")
    assert refused.status != 0 and "refs/heads/main has changed" in refused.stderr


def test_a_branch_and_an_index_that_changed_outside_keep_the_users_work(fwctl, git, work):
    git(f"{START}; echo 2 >b")
    work(f"{COMMIT}; echo 1 >c; git add c")
    git("git commit -q --allow-empty -m mine; echo 3 >b; git add b; echo 2 >b;"
        "echo 1 >d; git add d")
    said = fwctl("apply", "job").check().stderr
    assert "main was left as it is, since it has changed outside" in said
    assert "staged for b was not staged" in said
    assert git("git log -1 --format=%s main; git log -1 --format=%s fwctl/job") == "mine\ntwo"
    assert git("git show :b :c :d") == "3\n1\n1"


def test_the_commits_merge_into_a_branch_that_moved_outside(fwctl, git, work):
    git(START)
    work(f"{COMMIT}; echo 1 >c; git add c; git commit -qm c")
    git("git commit -q --allow-empty -m mine; echo 2 >b")
    fwctl("apply", "job").check()
    git("git merge --no-edit --autostash fwctl/job")
    assert git("git status -s; git stash list; git log -1 --format=%s HEAD^2") == "M b\nc"


@pytest.mark.parametrize("backend", ["--merge", "--apply"])
def test_a_rebase_outside_can_finish_after_an_apply(fwctl, git, work, backend):
    git(f"{START}; git switch -qc up; echo up >b; git commit -qam up; git switch -q main;"
        "echo mine >b; git commit -qam mine")
    work(COMMIT)
    git(f"! git rebase {backend} up")
    said = fwctl("apply", "job").check().stderr
    git("echo both >b; git add b; GIT_EDITOR=true git rebase --continue")
    assert "main was left as it is, since you are rebasing it" in said
    assert git("git log --format=%s main; git log -1 --format=%s fwctl/job").split() == [
        "mine", "up", "one", "two"]


def test_what_would_lose_something_is_put_aside(fwctl, git, work):
    git(f"{START}; git branch old; git branch fwctl/job; git worktree add -qb busy ~/busy")
    one = git("git rev-parse HEAD")
    work("""git update-ref refs/heads/busy $(git commit-tree -p HEAD -m busy HEAD^{tree})
         git branch -qD old; git tag main; git update-ref refs/replace/$(git rev-parse busy) HEAD
         echo 2 >a; git stash -q; echo 3 >a; git stash -q; git commit -q --amend -m other""")
    said = fwctl("apply", "job").check().stderr
    assert git("git rev-parse main old busy fwctl/job").split() == [one] * 4
    busy = git("git rev-parse refs/fwctl/job/heads/busy")
    assert git("git tag; git stash list; git replace") == ""
    assert git("git for-each-ref --format='%(refname:lstrip=3)' refs/fwctl/job").split() == [
        "heads/busy", "heads/main", f"replace/{busy}", "stash/0", "stash/1", "tags/main"]
    assert git("git show refs/fwctl/job/stash/0:a refs/fwctl/job/stash/1:a") == "3\n2"
    for words in ("fwctl/job-2", "rewrote it", "deletes no ref", "checked out in a worktree",
                  "hide a branch"):
        assert words in said


def test_commits_that_change_a_protected_path_wait_until_it_is_named(fwctl, git, work):
    git(START)
    work("echo x >.envrc; echo 2 >a; git add .; git commit -qm two")
    assert "protected .envrc" in fwctl("apply", "job").stderr
    assert git("git log --format=%s; git ls-files") == "one\na\nb"
    assert git("git log -1 --format=%s fwctl/job") == "two"

    fwctl("apply", "job", "--", ".envrc").check()
    assert git("git log -1 --format=%s; git status --porcelain") == "two"


def test_a_protected_file_that_is_only_staged_stays_out_of_the_index(fwctl, git, work):
    git(START)
    work("echo x >.envrc; echo 1 >c; git add .; rm .envrc")
    assert "since it is protected" in fwctl("apply", "job").stderr
    assert git("git ls-files").split() == ["a", "b", "c"]


def test_applying_some_files_moves_no_branch(fwctl, git, work):
    git(START)
    work(f"echo 2 >b; {COMMIT}")
    fwctl("apply", "job", "--", "a").check()
    assert git("git log -1 --format=%s; git log -1 --format=%s fwctl/job") == "one\ntwo"


@pytest.mark.parametrize("damage, cause", [
    ("echo junk >.git/index", "cannot read the commits"),
    ("rm .git/HEAD; mkfifo .git/HEAD", "FIFO"),
    ("rm -rf .git/refs", "cannot read the commits"),
    ("git branch x; mkfifo .git/refs/heads/fifo", "FIFO"),
    ("git branch x; mkfifo .git/objects/info/alternates", "FIFO"),
    ("git hash-object -w a >.git/refs/heads/blob", "not a commit"),
    ("git branch bad $(git commit-tree -m bad $(printf '100644 blob %s\\t.git\\n' "
     "$(git hash-object -w a) | git mktree))", "hasDotgit"),
    ("git commit -qam two; rm -f .git/objects/$(git rev-parse HEAD:a | sed 's|..|&/|')",
     "cannot take the commits"),
    ("printf 'tree %s\\nauthor x\\n\\nbad' $(git write-tree) |"
     "git hash-object -w --literally -t commit --stdin >.git/refs/heads/bad", "missingEmail"),
])
def test_a_damaged_repository_does_not_hold_back_the_files(fwctl, git, work, damage, cause):
    git(START)
    refs = git("git for-each-ref")
    work(f"echo 2 >a; {damage}")
    shown = fwctl("diff", "job")
    assert "+2" in shown.stdout and shown.status == ("cannot read the commits" in shown.stdout)
    applied = fwctl("apply", "job")
    assert applied.status != 0 and cause in applied.stderr
    assert git("cat a") == "2" and git("git fsck --no-dangling 2>&1; git for-each-ref") == refs
    assert "nothing waits" not in fwctl("diff", "job").stderr.lower()


def test_odd_ref_names_reach_neither_the_repository_nor_the_terminal(fwctl, git, work):
    git(START)
    ran = work(COMMIT + r"""
        for name in 'a b' 'x..y' "$(printf 'e\033[2J')" '$(id)' -f; do
            git rev-parse HEAD >".git/refs/heads/$name"
        done; echo 'ref: refs/heads/main' >.git/refs/heads/alias""")
    applied = fwctl("apply", "job").check()
    assert "\033" not in ran.stderr + applied.stderr and "it is a symbolic ref" in applied.stderr
    assert git("ls .git/refs/heads").split() == ["$(id)", "-f", "fwctl", "main"]


def test_a_repository_that_borrows_objects_needs_them_shown(fwctl, host, git, review):
    git(f"git init -q -b main ~/up; (cd ~/up; {START}); git clone -q --shared ~/up .")
    objects = f"{host.home}/up/.git/objects"
    assert f"--read {objects}" in review("git log").stderr
    assert "--read" not in review(COMMIT, "--name", "job", "--read", objects).check().stderr
    fwctl("apply", "job").check()
    assert git("git log --format=%s; git status --porcelain") == "two\none"


def test_alternates_of_the_sandboxs_reach_no_other_repository(fwctl, host, git, work):
    secret = git(f"{START}; git init -q ~/other; cd ~/other; git commit -q --allow-empty -m secret;"
                 "git rev-parse HEAD")
    work(f"echo {host.home}/other/.git/objects >.git/objects/info/alternates;"
         f"echo {secret} >.git/refs/heads/stolen")
    applied = fwctl("apply", "job")
    assert applied.status != 0 and "secret" not in applied.stderr + fwctl("diff", "job").stdout
    assert git(f"git cat-file -e {secret} || echo absent; ls .git/objects/info") == "absent"


def test_what_the_sandbox_configured_does_not_run_outside(fwctl, host, git, work):
    git(START)
    work(f"""{COMMIT}; printf '#!/bin/sh\\ntouch {host.home}/ran' >tool; chmod +x tool; git add tool
         cp tool .git/hooks/reference-transaction
         for key in core.fsmonitor core.alternateRefsCommand uploadpack.packObjectsHook; do
             git config $key $PWD/tool
         done""")
    fwctl("diff", "job").check()
    fwctl("apply", "job").check()
    assert git("git status -s; git branch new; ls ~ | grep ran || true") == "A  tool"
    fwctl("apply", "job", "--", ".git/config").check()
    assert git("git status >/dev/null; ls ~ | grep ran") == "ran"


def test_an_unfinished_rebase_moves_nothing_until_it_is_finished(fwctl, git, work, sh):
    git(f"{START}; git branch topic; {COMMIT}")
    before = git("git symbolic-ref HEAD; git ls-files -s")
    assert "unfinished rebase" in work("git switch -qc work topic; echo 3 >>a;"
                                       "git commit -qam three; ! git rebase main").stderr
    assert fwctl("apply", "job").check().stderr.count("unfinished rebase") == 1
    assert git("git symbolic-ref HEAD; git ls-files -s") == before

    sh("echo both >a; git add a; GIT_EDITOR=true git rebase --continue", "--resume", "job").check()
    fwctl("apply", "job").check()
    assert git("git status -sb; git log --format=%s") == "## work\nthree\ntwo\none"
    assert git("git switch -q -; git branch --show-current") == "main"


def test_a_removed_worktree_goes_when_it_is_named_and_undo_brings_it_back(fwctl, git, work):
    git(f"{START}; git worktree add -q side")
    work("git worktree remove side")
    fwctl("apply", "job", "--", "side", "side/.git", ".git/worktrees").check()
    assert git("git worktree list | wc -l; ls") == "1\na\nb" and not waits(fwctl)
    fwctl("undo", "job").check()
    assert git("git -C side status -sb") == "## side"


@pytest.mark.tools
def test_lfs_objects_arrive_but_none_is_forged_or_removed_unasked(fwctl, git, work):
    git(f"{START}; git lfs install --local; git lfs track '*.bin'; seq 10 >x.bin; seq 20 >y.bin;"
        "git add .; git commit -qm data")
    work("""object() { find .git/lfs/objects -name $(sha256sum <$1 | cut -c-64); }
         seq 30 >z.bin; git add z.bin; git commit -qm more
         rm $(object x.bin); y=$(object y.bin); rm $y; echo forged >$y""")
    assert "2 protected files still wait" in fwctl("apply", "job").check().stderr
    assert git("rm *.bin; git restore .; git lfs fsck >&2; cat *.bin | wc -l") == "60"


def test_only_the_real_rules_ignore_and_never_what_is_tracked(fwctl, git, work):
    git(f"printf 'out/\\n*.log\\n' >.gitignore; {START}")
    work("mkdir out; touch out/x out/kept x.log hidden; git add -f out/kept;"
         "echo hidden >>.gitignore")
    fwctl("apply", "job").check()
    assert git("ls . out").split() == [".:", "a", "b", "hidden", "out", "out:", "kept"]


def test_apply_runs_no_hook_filter_or_git_of_the_projects(fwctl, host, git, work):
    git(f"""{START}; mkdir bin; printf '#!/bin/sh\\ntouch {host.home}/ran; cat' >bin/git
        chmod +x bin/git
        git config filter.f.clean $PWD/bin/git; git config core.fsmonitor $PWD/bin/git
        ln -s $PWD/bin/git .git/hooks/reference-transaction
        ln -s $PWD/bin/git .git/hooks/post-index-change""")
    work("""git config --unset core.fsmonitor; rm .git/hooks/ref* .git/hooks/post-index-change
         echo 'a filter=f' >.gitattributes; echo 2 >a; git commit -qam two""")
    env = {"PATH": f"{host.workspace}/bin:/usr/bin", "GIT_DIR": "/none"}
    fwctl("apply", "job", env=env).check()
    assert git("git log -1 --format=%s; ls ~ | grep -c ran || true") == "two\n0"
    assert git("touch a; git status >/dev/null; ls ~ | grep ran") == "ran"


def test_without_git_the_files_are_applied_and_the_commits_wait(fwctl, git, work):
    git(START)
    work(COMMIT)
    applied = fwctl("apply", "job", env={"PATH": "/none"})
    assert applied.status != 0 and "PATH has no git" in applied.stderr
    assert git("cat a") == "1\n2"
    fwctl("apply", "job").check()
    assert git("git log -1 --format=%s; git status --porcelain") == "two"
