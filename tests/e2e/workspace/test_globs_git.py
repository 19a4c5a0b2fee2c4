"""Git inside never takes a hidden file for an emptied or a deleted one."""

import signal

import pytest

TRACKED = [".env", "a b'[1]\".key", "run.key", "vault/one", "vault/sub/two"]
HIDE = ["--hide", ".env*", "--hide", "*.key", "--hide", "vault"]
MODES = ["write", "review"]


@pytest.fixture
def tree(host, outside):
    """What HEAD has, but for the file `code`."""
    for name in [*TRACKED, "code"]:
        host.put(name, f"secret of {name}\n", 0o755 if name in ("run.key", "vault/one") else 0o644)
    outside("git init -q; git add .; git commit -qm first").check()
    host.put(".env.local", "untracked\n")
    return outside("git ls-tree -r HEAD | grep -v code$").stdout


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("commit", [
    "git commit -qam second",
    "git add -A; git commit -qm second",
    "git add .; git commit -qm second",
    "env -i git add -A; git commit -qm second",
    "GIT_CONFIG_NOSYSTEM=1 git commit -qam second",
    "git commit -qam second; git rebase -qf HEAD~",
])
def test_a_commit_keeps_hidden_files_as_they_were(sh, tree, mode, commit):
    result = sh(f"""echo new >code; {commit}; cat .env* *.key vault/one
                    git show HEAD:code; git ls-tree -r HEAD | grep -v code$
                    git status --short --untracked-files=no""", "--workspace", mode, *HIDE)
    assert result.check().stdout == "new\n" + tree


@pytest.mark.parametrize("mode", MODES)
def test_a_stash_keeps_them_too_and_loses_nothing(sh, tree, mode):
    result = sh("echo new >code; git stash -q || :; git ls-tree -r stash | grep -v code$; "
                "git stash pop -q; cat code", "--workspace", mode, *HIDE)
    assert result.check().stdout == tree + "new\n"


def test_the_notice_says_how_to_make_the_status_clean(sh, outside, tree):
    result = sh("git add -u; git status --short", *HIDE).check()
    assert result.stdout == "" and "modified until `git add -u`" in result.stderr
    assert outside("git status --short").stdout == "?? .env.local\n"
    assert outside("echo changed >.env; git diff --name-only").stdout == ".env\n"


def test_a_killed_sandbox_leaves_the_repository_as_it_was(fwctl, outside, tree):
    listing = "sha256sum .git/index .git/config .git/info/*"
    before = outside(listing).stdout
    sandbox = fwctl.sandbox(*HIDE)
    sandbox.process.popen.send_signal(signal.SIGKILL)
    sandbox.process.wait()
    assert outside(listing).stdout == before


def test_the_users_own_attributes_and_excludes_still_hold(sh, host, tree):
    host.write("/etc/gitconfig", "[alias]\n\thello = !echo hello")
    result = sh("""mkdir -p ~/.config/git; echo mine >~/.config/git/ignore
                   echo 'code mark' >~/attributes
                   git config --global core.attributesFile ~/attributes
                   touch mine; git add -A; git status --short; git check-attr mark code; git hello
                """, "--home", "kept", *HIDE)
    assert result.check().stdout == "code: mark: set\nhello\n"


def test_a_file_of_the_same_name_in_another_repository_is_added_as_it_is(sh, tree):
    result = sh("cd /tmp; git init -q new; cd new; echo own >.env; touch .env.local; git add .; "
                "git show :.env; git ls-files", *HIDE)
    assert result.check().stdout == "own\n.env\n.env.local\n"


def test_adding_a_hidden_untracked_file_by_force_fails(sh, tree):
    result = sh("git add -f .env.local", *HIDE)
    assert result.status == 128 and ".env.local is hidden, so git cannot add it" in result.stderr


@pytest.mark.parametrize("script, warning", [
    ("echo '*.key filter=crypt' >.gitattributes", "attributes give it a filter"),
    ("ln -s one vault/link; git add vault", "it is a link in a hidden folder"),
    ("echo damaged >.git/index", "git may commit hidden files as empty"),
])
def test_what_git_would_get_wrong_is_announced(sh, outside, tree, script, warning):
    outside(script).check()
    assert warning in sh("true", *HIDE).check().stderr


@pytest.mark.parametrize("script", [
    "git update-index --split-index",
    "git update-index --index-version 4",
    "git worktree add -q linked",
])
def test_other_layouts_are_understood(sh, outside, tree, script):
    outside(script).check()
    result = sh("test ! -d linked || cd linked; git add -A; git ls-tree -r $(git write-tree) | "
                "grep -v code$", *HIDE, "--hide", "**/vault")
    assert result.check().stdout == tree
