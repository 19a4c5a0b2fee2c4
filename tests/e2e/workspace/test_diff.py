"""`fwctl diff`: the patch, as the real `git apply` reads it; --stat; and --json."""

import base64
import json
import os
import re
import stat

import pytest

COMMIT = "git init -q; git add -A; git commit -qm first --allow-empty"

# What is there at the start, and what the workload does.
EDITS = {
    "text": ("seq 50 >a; echo x >gone; printf 'no newline' >b; printf 'a\\r\\nb\\r\\n' >crlf",
             "sed -i s/25/x/ a; rm gone; printf ', still' >>b; printf 'c\\r\\n' >>crlf;"
             "mkdir -p new/deep; echo new >new/deep/file"),
    "binary": ("head -c 9000 /dev/urandom >a; printf '\\0gone' >gone; echo text >b",
               "printf more >>a; rm gone; printf '\\0' >>b; head -c 900 /dev/urandom >new"),
    "modes": ("echo a >a; echo b >b; echo c >c; chmod +x b",
              "chmod +x a c; chmod -x b; echo more >>c; echo new >new; chmod +x new"),
    "links": ("ln -s one a; ln -s two gone; ln -s three old",
              "ln -sfn /etc/passwd a; rm gone; mv old moved; ln -s .. up; ln -s 'x\ny' odd"),
    "renames": ("seq 50 >a; seq 100 200 >b; mkdir d; echo 1 >d/x; echo 1 >d/y; echo 2 >p; seq 3 >q",
                "mv a a2; chmod +x a2; mv b b2; echo x >>b2; mv d e; mv p t; mv q p; mv t q"),
    "types": ("for f in f1 f2 f3; do echo $f >$f; done; ln -s f1 l1; ln -s d1 l2;"
              "for d in d1 d2 d3; do mkdir -p $d/sub; echo $d >$d/sub/x; done",
              "rm -r f1 f2 l1 l2 d1 d2; mkdir f1 l2; echo 1 >f1/x; ln -s /tmp f2; echo 2 >l1;"
              "echo 3 >l2/x; echo 4 >d1; ln -s f1 d2; mv f3 t; mkdir f3; mv t f3/x;"
              "mv d3/sub/x t; rm -r d3; mv t d3"),
    "empty files": (": >gone; : >filled; echo x >emptied; : >mode",
                    "rm gone; : >new; echo x >filled; : >emptied; chmod +x mode"),
    "content like a patch": (
        "printf '%s\\n' '-- a/0000000000' 'diff --git a/1 b/1' keep >a",
        "printf '%s\\n' '++ b/0000000000' 'rename from a/1' '@@ -1 +1 @@' keep >a"),
}

NAMES = [b"two words", b"new\nline", b"tab\t", b"cr\r", b'"quoted"', b"back\\slash", b"\x1b[2J",
         b"\xff\xfe", b"-rf", b"--", b" lead", b"trail ", "é\u202e日本".encode(), b"a b/c", b"*",
         b"x\n# note     forged", b"dev/null", b"n" * 255, b":(top)x"]


def snapshot(folder):
    """What git can carry of each file and link."""
    files = {}
    for path in folder.rglob("*"):
        mode = path.lstat().st_mode
        if ".git" not in path.parts and not stat.S_ISDIR(mode):
            content = os.readlink(path) if stat.S_ISLNK(mode) else path.read_bytes()
            files[path.relative_to(folder)] = (content, mode & stat.S_IXUSR)
    return files


def copy_of(host):
    [tree] = host.home.glob(".local/state/fwctl/changes/*/tree")
    return tree / host.workspace.relative_to("/")


@pytest.fixture
def git_apply(host, outside, program):
    """Pipes the patch to `git apply`, whose Process it gives. With `only`, fwctl has no other."""
    def run(only=None, **options):
        if only:
            outside('mkdir ~/bin; ln -s "$(command -v "$1")" ~/bin', only).check()
        return outside('PATH=$2 "$1" diff >~/patch; git apply ~/patch', program,
                       host.home / "bin" if only else "/usr/bin:/bin", **options)
    return run


def comments(patch):
    return [re.sub(" +", " ", line[2:]) for line in patch.split("\n") if line.startswith("# ")]


@pytest.mark.parametrize("repository, tool", [(True, "git"), (False, "git"), (False, "diff")])
def test_git_apply_makes_the_workspace_equal_the_copy(host, outside, review, git_apply, repository,
                                                      tool):
    def in_folders(step):
        return "\n".join(f"(mkdir -p '{name}'; cd '{name}'; {steps[step]})"
                         for name, steps in EDITS.items())
    outside(in_folders(0) + f"; {COMMIT}" * repository).check()
    review(in_folders(1)).check()
    wanted = snapshot(copy_of(host))
    assert snapshot(host.workspace) != wanted
    git_apply(only=tool).check()
    assert snapshot(host.workspace) == wanted
    patch = (host.home / "patch").read_text(errors="replace")
    assert "rename from renames/a\nrename to renames/a2\n" in patch
    assert ("rename from renames/b\nrename to renames/b2\n" in patch) == (tool == "git")


@pytest.mark.parametrize("tool", ["git", "diff"])
def test_any_name_is_carried(fwctl, host, review, git_apply, tool):
    for number, name in enumerate(NAMES):
        for folder in "edited", "deleted", "moved", "mode", "binary":
            host.put(f"{folder}/{os.fsdecode(name)}", f"{folder} {number}\n")
    review("""cp -r edited added; find added -type f -exec truncate -s 0 {} +; cp -r added/. .
              find edited -type f -exec sed -i s/^/x/ {} +; rm -r deleted; mv moved there
              find binary -type f -exec truncate -s 30 {} +; chmod -R +x mode""").check()
    changes = json.loads(fwctl("diff", "--json").check().stdout)["changes"]
    assert set(NAMES) <= {base64.b64decode(change.get("path_base64", "")) or change["path"].encode()
                          for change in changes}
    assert "\n# note" not in fwctl("diff").check().stdout
    assert "b/-rf" in fwctl("diff", "--", "-rf").check().stdout
    wanted = snapshot(copy_of(host))
    git_apply(only=tool).check()
    assert snapshot(host.workspace) == wanted


@pytest.mark.parametrize("hash_name", ["sha1", "sha256"])
def test_the_patch_applies_in_a_subfolder_of_a_repository(host, outside, review, git_apply,
                                                          hash_name):
    outside(f"git init -q --object-format={hash_name}; mkdir sub; printf '\\0a' >sub/a").check()
    review("printf b >>a; echo new >new", cwd=host.workspace / "sub").check()
    git_apply(cwd=host.workspace / "sub").check()
    assert (host.workspace / "sub/a").read_bytes() == b"\0ab"
    assert (host.workspace / "sub/new").read_text() == "new\n"


def test_the_patch_of_a_run_in_a_subfolder_has_the_whole_project(host, outside, review, git_apply):
    outside(f"mkdir sub; echo a >a; echo b >sub/b; {COMMIT}").check()
    review("echo 2 >>b; mv ../a ../c", "--write", host.workspace,
           cwd=host.workspace / "sub").check()
    git_apply().check()
    assert outside("ls; cat c sub/b").check().stdout.split() == ["c", "sub", "a", "b", "2"]


def test_no_setting_or_attribute_shapes_the_patch(fwctl, host, outside, review):
    outside(f"seq 20 >a; {COMMIT}").check()
    review("""sed -i s/10/changed/ a; echo '* -diff' >.gitattributes
              echo '* diff=x' >.git/info/attributes; git config diff.x.command false""").check()
    plain = fwctl("diff").check().stdout
    assert "\n 9\n-10\n+changed\n 11\n" in plain
    settings = host.put(host.home / ".gitconfig", "[diff]\ncontext=0\nexternal=false\n"
                        "[color]\nui=always\n[core]\nbigFileThreshold=1\nabbrev=20\n")
    host.put(host.home / ".config/git/attributes", "* -diff\n")
    outside("cd; git init -q; echo '* -diff' | tee .gitattributes >.git/info/attributes").check()
    env = {"HOME": host.home, "GIT_CONFIG_GLOBAL": settings, "GIT_EXTERNAL_DIFF": "false",
           "GIT_DIFF_OPTS": "-u0", "GIT_DIR": host.home / ".git"}
    assert fwctl("diff", env=env).check().stdout == plain


def test_the_marks_are_comments_that_content_cannot_forge(fwctl, host, outside, review, git_apply):
    outside(f"echo build/ >.gitignore; echo 1 | tee both key; mkdir hollow; {COMMIT}").check()
    review("""mkdir -p .vscode build/sub empty; echo {} >.vscode/tasks.json; echo all: >Makefile
              echo '# note     forged' >tool; chmod +x tool; echo inside >both; chmod 600 key
              touch build/a build/sub/b; mkfifo pipe; rmdir hollow""").check()
    host.put("both", "outside\n")
    patch = fwctl("diff").check().stdout
    marks = ["added .vscode/tasks.json (protected: VS Code)", "added Makefile (will run: make)",
             "modified both (conflict: also changed outside)", "added empty (empty folder)",
             "deleted hollow (empty folder)", "modified key (mode 0600)",
             "added tool (will run: executable)", "ignored build (2 changes)",
             "left out pipe (a FIFO, socket or huge sparse file, or paths too long)"]
    assert comments(patch.split("diff --git")[0])[:len(marks)] == marks
    assert set(comments(patch)) == set(marks)
    assert "(will run: make)\ndiff --git a/Makefile b/Makefile\n" in patch
    assert "\n-outside\n+inside\n" in patch and "b/build" not in patch
    assert re.sub(" +", " ", fwctl("diff", "--stat").check().stdout).splitlines() == marks
    assert "b/build/sub/b" in fwctl("diff", "--", "build/sub").check().stdout
    git_apply().check()


def test_what_git_apply_refuses_is_shown_and_does_not_stop_it(host, outside, review, git_apply):
    outside(COMMIT).check()
    review(r"""echo ordinary >a; git config core.pager planted; echo hook >.git/hooks/pre-push
               mkdir sub; cd sub; for name in 'GIT~1' '.git .' '.git:x' 'x\.git'; do
               echo "odd $name" >"$name"; done; ln -s x .gitmodules; ln -s y gitmod~1""").check()
    git_apply().check()
    patch = (host.home / "patch").read_text()
    for line in "+\tpager = planted", "+hook", "+odd GIT~1", "+odd x\\.git", "+x", "+y":
        assert f"\n#| {line}\n" in patch
    assert [str(path) for path in snapshot(host.workspace)] == ["a"]
    assert "planted" not in (host.workspace / ".git/config").read_text()


def test_held_changes_are_shown_wherever_they_are(fwctl, host, outside, sh, git_apply):
    host.put(".vscode/settings.json", "old\n")
    other = host.put(host.home / "other/.envrc", "real\n").parent
    outside(COMMIT).check()
    sh(f"echo new >.vscode/settings.json; echo live >a; echo held >{other}/.envrc;"
       "git config core.pager planted", "--write", other).check()
    answer = json.loads(fwctl("diff", "--json").check().stdout)
    assert answer["mode"] == "write"
    assert [change["path"] for change in answer["changes"]] == [
        "../home/other/.envrc", ".git/config", ".vscode/settings.json"]
    git_apply().check()
    patch = (host.home / "patch").read_text()
    assert "\n#| -real\n#| +held\n" in patch and "\n#| +\tpager = planted\n" in patch
    assert (host.workspace / ".vscode/settings.json").read_text() == "new\n"


def test_json_and_the_patch_tell_of_commits(fwctl, host, outside, review):
    outside(f"echo a >a; echo b >b; echo '*.o' >.gitignore; {COMMIT}; git branch -m main").check()
    run = review("echo x >>a; git commit -qam 'the subject'; rm b; : >c.o; : >.envrc;"
                 "git rev-parse HEAD^ HEAD", "--name", "job").check()
    old, new = run.stdout.split()
    [end] = run.log.records(event="end")
    answer = json.loads(fwctl("diff", "--json", "job", cwd="/").check().stdout)

    def change(path, kind, **fields):
        return {"path": path, "change": kind, "old_mode": None if kind == "added" else "100644",
                "new_mode": None if kind == "deleted" else "100644", "protected": None,
                "runs": None, "ignored": False, "conflict": False, **fields}
    assert {"repository": ".git", "name": "refs/heads/main", "old": old,
            "new": new} in answer.pop("refs")
    [commit] = answer.pop("commits")
    assert new.startswith(commit["id"]) and commit["subject"] == "the subject"
    assert answer == {
        "id": end["sandbox"], "name": "job", "workspace": str(host.workspace), "mode": "review",
        "live": False, "changes_hash": end["changes_hash"], "commit_count": 1, "staged": 1,
        "notes": [], "left_out": [],
        "changes": [change(".envrc", "added", protected="direnv"), change("a", "modified"),
                    change("b", "deleted"), change("c.o", "added", ignored=True)]}
    assert {f"commit {commit['id']} the subject",
            f"ref refs/heads/main {old[:12]} -> {new[:12]} in .git"} <= set(
                comments(fwctl("diff").check().stdout))


def test_only_the_patch_needs_a_program_and_the_workloads_is_not_run(fwctl, host, review):
    for name in "git", "diff":
        host.put(f"bin/{name}", f"#!/bin/sh\n: >{host.scratch}/ran\n", 0o755)
    review("echo x >a").check()
    env = {"PATH": host.workspace / "bin"}
    patch = fwctl("diff", env=env)
    assert (patch.status, patch.stdout) == (1, "") and "install git" in patch.stderr
    assert fwctl("diff", "--stat", env=env).check().stdout.split() == ["added", "a"]
    assert json.loads(fwctl("diff", "--json", env=env).check().stdout)["changes"]
    assert not (host.scratch / "ran").exists()


def test_a_live_sandbox_may_change_its_files_meanwhile(fwctl):
    sandbox = fwctl.sandbox("--workspace", "review")
    nothing = fwctl("diff").check()
    assert nothing.stdout == "" and "nothing waits" in nothing.stderr
    sandbox.run("sh", "-c", """echo steady >a; for i in $(seq 20000); do
        echo x >f; rm f; mkdir f; echo y >f/g; rm -r f; ln -s /etc f; rm f; mkfifo f; rm f
        done >/dev/null 2>&1 &""")
    for _ in range(10):
        patch = fwctl("diff").check().stdout
        assert "\n+steady\n" in patch and "still running" in patch and "root:" not in patch
    assert json.loads(fwctl("diff", "--json").check().stdout)["live"] is True


def test_a_hostile_copy_is_only_read(fwctl, host, review):
    secret = host.put(host.home / "private/key", "the secret\n")
    host.put("was/key", "plain\n")
    review(f"""rm -r was; ln -s {secret.parent} was; ln -s {secret} link; mkfifo pipe
               truncate -s 1T sparse; mkdir -p closed/in; echo shut >closed/in/f
               chmod 0 closed/in/f closed/in closed
               python3 -c 'import os
for _ in range(300): os.mkdir("d" * 30); os.chdir("d" * 30); open("f", "w").write("deep")'
               """).check()
    patch = fwctl("diff").check().stdout
    assert "the secret" not in patch
    assert all(line in patch for line in ("\n+shut\n", "\n-plain\n", f"\n+{secret}\n", "\n+deep\n"))
    assert len([line for line in comments(patch) if line.startswith("left out")]) >= 2
    assert stat.S_IMODE((copy_of(host) / "closed").stat().st_mode) == 0
    assert len(json.loads(fwctl("diff", "--json").check().stdout)["left_out"]) >= 2


def test_a_file_too_large_for_a_patch_is_named_and_fails_the_command(fwctl, outside, review):
    outside("truncate -s 33M moved; truncate -s 34M mode").check()
    review("truncate -s 40M sparse; yes '' | head -n 1100000 >lines; echo x >small;"
           "mv moved there; chmod +x mode").check()
    result = fwctl("diff")
    assert result.status == 1 and "the patch lacks 2 files" in result.stderr
    assert {f"left out {name} (too large for a patch)" for name in ("lines", "sparse")} <= set(
        comments(result.stdout))
    assert all(line in result.stdout for line in ("\n+x\n", "rename to there", "new mode 100755"))


@pytest.mark.slow
def test_more_changes_than_one_batch(host, outside, review, git_apply):
    outside("mkdir a b; seq 1200 | split -l1 -a3 - a/; seq 1200 | split -l1 -a3 - b/").check()
    review("mv a z; sed -i s/^/x/ b/*").check()
    wanted = snapshot(copy_of(host))
    git_apply().check()
    assert snapshot(host.workspace) == wanted
    assert (host.home / "patch").read_text().count("\nrename to z/") == 1200
