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
    pytest.param(START, "git switch -qc topic; echo 2 >c; git add c; git commit -qm c; git tag -am v v1",
                 id="branch and tag"),
    pytest.param(START, "echo 2 >a; git add a; echo 3 >a; git rm -q --cached b; echo n >n; git add -N n",
                 id="staged"),
    *[pytest.param(start, script, id=name, marks=pytest.mark.slow) for name, start, script in [
        ("only staged", f"{START}; echo 2 >a", "git add a"),
        ("unborn", "git init -q -b main", "echo 1 >a; git add a; git commit -qm one"),
        ("detached", START, f"git checkout -q --detach; {COMMIT}"),
        ("sha256", f"INIT=--object-format=sha256; {START}", f"{COMMIT}; echo 3 >b; git add b"),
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
        git(f"rm -rf .git; INIT=--object-format={hashes}; {START}; touch -d 2020-01-01 a b; git add .;"
            f"git update-index --index-version {version}; echo 2 >b")
        assert work("git diff-files --name-only", f"v{version}").stdout == "b\n"


def test_what_was_applied_waits_no_more_and_a_second_apply_follows(fwctl, git, work):
    git(START)
    assert "1 commit" in work(COMMIT).stderr
    fwctl("apply", "job").check()
    fwctl.run("--resume", "job", "--", "git", "-c", "user.name=t", "-c", "user.email=t@host.example",
              "commit", "-q", "--allow-empty", "-m", "three").check()
    fwctl("apply", "job").check()
    assert git("git log --format=%s main") == git("git log --format=%s fwctl/job") == "three\ntwo\none"

    git("git commit -q --allow-empty -m mine")
    assert not waits(fwctl)
    refused = fwctl("undo", "job")
    assert refused.status != 0 and "refs/heads/main has changed" in refused.stderr


def test_a_branch_and_an_index_that_changed_outside_keep_the_users_work(fwctl, git, work):
    git(f"{START}; echo 2 >b")
    work(f"{COMMIT}; echo 1 >c; git add c")
    git("git commit -q --allow-empty -m mine; echo 3 >b; git add b; echo 2 >b; echo 1 >d; git add d")
    said = fwctl("apply", "job").check().stderr
    assert "main was left as it is, since it has changed outside" in said
    assert "staged for b was not staged" in said
    assert git("git log -1 --format=%s main; git log -1 --format=%s fwctl/job") == "mine\ntwo"
    assert git("git show :b :c :d") == "3\n1\n1"


def test_what_would_lose_something_is_put_aside(fwctl, git, work):
    git(f"{START}; git branch old; git branch fwctl/job; git worktree add -qb busy ~/busy")
    one = git("git rev-parse HEAD")
    work("""git update-ref refs/heads/busy $(git commit-tree -p HEAD -m busy HEAD^{tree})
         git branch -qD old; git tag main; git notes add -m note HEAD
         echo 2 >a; git stash -q; echo 3 >a; git stash -q; git commit -q --amend -m other""")
    said = fwctl("apply", "job").check().stderr
    assert git("git rev-parse main old busy fwctl/job").split() == [one] * 4
    assert git("git tag; git stash list; git notes list") == ""
    assert git("git for-each-ref --format='%(refname:lstrip=3)' refs/fwctl/job").split() == [
        "heads/busy", "heads/main", "notes/commits", "stash/0", "stash/1", "tags/main"]
    assert git("git show refs/fwctl/job/stash/0:a refs/fwctl/job/stash/1:a") == "3\n2"
    for words in "fwctl/job-2", "rewrote it", "deletes no ref", "checked out in a worktree", "hide a branch":
        assert words in said


def test_commits_that_change_a_protected_path_wait_until_it_is_named(fwctl, git, work):
    git(START)
    work("echo x >.envrc; echo 2 >a; git add .; git commit -qm two")
    assert "protected .envrc" in fwctl("apply", "job").stderr
    assert git("git log --format=%s; git ls-files; git log -1 --format=%s fwctl/job") == "one\na\nb\ntwo"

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
    ("printf 'tree %s\\nauthor x\\n\\nbad' $(git write-tree) |"
     "git hash-object -w --literally -t commit --stdin >.git/refs/heads/bad", "missingEmail"),
])
def test_a_damaged_repository_does_not_hold_back_the_files(fwctl, git, work, damage, cause):
    git(START)
    objects = git("git count-objects -v; git for-each-ref")
    work(f"echo 2 >a; {damage}")
    assert "+2" in fwctl("diff", "job").stdout
    applied = fwctl("apply", "job")
    assert applied.status != 0 and cause in applied.stderr
    assert git("cat a") == "2" and git("git count-objects -v; git for-each-ref") == objects
    assert waits(fwctl)


def test_an_unfinished_merge_waits(fwctl, git, work):
    git(f"{START}; git switch -qc topic; git commit -q --allow-empty -m two; git switch -q main")
    assert "unfinished merge" in work("git merge -q --no-ff --no-commit topic").stderr
    assert waits(fwctl)


def test_only_the_real_rules_ignore_and_never_what_is_tracked(fwctl, git, work):
    git(f"printf 'out/\\n*.log\\n' >.gitignore; {START}")
    work("mkdir out; touch out/x out/kept x.log hidden; git add -f out/kept; echo hidden >>.gitignore")
    fwctl("apply", "job").check()
    assert git("ls . out").split() == [".:", "a", "b", "hidden", "out", "out:", "kept"]


def test_apply_runs_no_hook_filter_or_git_of_the_projects(fwctl, host, git, work):
    git(f"""{START}; mkdir bin; printf '#!/bin/sh\\ntouch {host.home}/ran; cat' >bin/git; chmod +x bin/git
        git config filter.f.clean $PWD/bin/git; git config core.fsmonitor $PWD/bin/git
        ln -s $PWD/bin/git .git/hooks/reference-transaction; ln -s $PWD/bin/git .git/hooks/post-index-change""")
    work("""git config --unset core.fsmonitor; rm .git/hooks/ref* .git/hooks/post-index-change
         echo 'a filter=f' >.gitattributes; echo 2 >a; git commit -qam two""")
    fwctl("apply", "job", env={"PATH": f"{host.workspace}/bin:/usr/bin", "GIT_DIR": "/none"}).check()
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
