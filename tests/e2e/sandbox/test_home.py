"""filesystem.copy and filesystem.per_project, in an ephemeral home and in a kept one."""

import json

import pytest

TOKEN = "planted-secret"
KEPT = ["--home", "kept"]
HOMES = pytest.mark.parametrize("home", [[], KEPT], ids=["ephemeral", "kept"])


@pytest.fixture
def sh(fwctl):
    def run(script, *flags, files=None, **options):
        return fwctl.run(*flags, "--", "sh", "-c", script, policy={"filesystem": files or {}},
                         **options)
    return run


def state(host):
    return host.home / ".local/state/fwctl"


def names(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@HOMES
def test_a_copy_is_private_and_fresh(sh, host, home):
    real = host.put(host.home / "dotfiles/rc", "mine\n")
    host.put(host.home / "dotfiles/skills/a/run", "#!/bin/sh\necho skill\n").chmod(0o755)
    (host.home / ".rc").symlink_to("dotfiles/rc")
    (host.home / ".skills").symlink_to("dotfiles/skills")
    (host.home / "dotfiles/skills/up").symlink_to("..")
    for _ in range(2):
        result = sh("set -e; cd; cat .rc; .skills/a/run; ls .skills; echo more >>.rc; "
                    "echo new >new; mv new .rc; cat .rc; rm -r .skills/a; touch .skills/b",
                    *home, "--copy", "~/.rc", "--copy", "~/.skills").check()
        assert (result.stdout, result.stderr) == ("mine\nskill\na\nnew\n", "")
    assert real.read_text() == "mine\n"
    assert sh("ls -A ~", *home).stdout.split() in ([], [host.workspace.name])


def test_a_kept_homes_own_files_come_back(sh, host):
    sh("mkdir -p ~/.a/skills; cd ~/.a; echo kept | tee settings skills/old skills/both", *KEPT).check()
    for name in "settings", "skills/new", "skills/both":
        host.put(host.home / ".a" / name, "real\n")
    result = sh("cd ~/.a; cat settings settings.kept skills/new skills/old skills/both; "
                "sed -i s/real/changed/ settings", *KEPT,
                files={"copy": ["~/.a/settings", "~/.a/skills"]}).check()
    assert result.stdout.split() == ["real", "kept", "real", "kept", "real"]
    assert "settings.kept" in result.stderr and "homes/kept/.a/skills/both" in result.stderr
    assert sh("cd ~/.a; grep -r . | sort", *KEPT).stdout.split() == [
        "settings:kept", "skills/both:kept", "skills/old:kept"]


def test_a_grant_leaves_nothing_in_a_kept_home(sh, host):
    host.put(host.home / ".a/b/notes", "notes\n")
    assert sh("cat ~/.a/b/notes; echo login >~/.a/login", *KEPT, "--read",
              "~/.a/b/notes").stdout == "notes\n"
    assert names(state(host) / "homes/kept") == [".a", ".a/login"]


@pytest.mark.parametrize("hidden", ["~/.a/b/private", "~/.a/**/priv*", "~/.a/b", "~/other"])
def test_hide_wins_over_copy(sh, host, hidden):
    host.put(host.home / ".a/shown", "shown\n")
    (host.home / "other").hardlink_to(host.put(host.home / ".a/b/private", TOKEN))
    result = sh("grep -rh . ~/.a", "--copy", "~/.a", "--hide", hidden)
    assert (result.stdout, result.stderr) == ("shown\n", "")


def test_what_cannot_be_copied_is_refused(sh, host):
    with host.put(host.home / "large", "").open("w") as file:
        file.truncate(65 << 20)
    for path, words in ("~/large", "64 MiB"), ("/etc/hosts", "in the home"), ("~/..", "in the home"):
        result = sh("echo ran", "--copy", path)
        assert result.stdout == "" and words in result.stderr
    assert "not copying" in sh("true", "--copy", "~/absent").check().stderr


def test_only_the_user_can_name_a_credential(fwctl, sh, host):
    settings = host.put(host.home / ".a/settings.json", json.dumps({"env": {"ANY": TOKEN}}))
    login = host.put(host.home / ".a/auth.json", TOKEN + "\n")
    host.put(host.home / ".a/notes.md", "notes\n")
    result = sh("ls ~/.a", "--copy", "~/.a")
    assert result.stdout.split() == ["notes.md", "settings.json"]
    assert f"--copy {login}" in result.stderr

    host.put("fwctl.yaml", "filesystem: {copy: [~/.a, ~/.a/auth.json, ~/.absent]}\n")
    fwctl("trust").check()
    result = fwctl("run", "--", "sh", "-c", "ls ~/.a")
    assert result.stdout == "notes.md\n"
    assert f"--copy {settings}" in result.stderr and "absent" not in result.stderr
    result = fwctl("run", "--copy", str(settings), "--", "sh", "-c", "ls ~/.a")
    assert result.stdout.split() == ["notes.md", "settings.json"]


PER_PROJECT = {"per_project": ["~/.a/history/", "~/.a/prompts.jsonl"]}
READ = "cat ~/.a/history/* ~/.a/prompts.jsonl"


@HOMES
def test_each_project_has_its_own(sh, host, home):
    other = host.put(host.scratch / "other/file", "").parent
    sh(f"git init -q . && git -c user.name=a -c user.email=a@example commit -qm a --allow-empty && "
       f"git worktree add -q {other}/tree && echo one | tee ~/.a/history/1 >>~/.a/prompts.jsonl",
       *home, "--write", str(other), files=PER_PROJECT).check()
    sub = host.put("sub/file", "").parent
    for cwd, seen in (sub, "one\none\n"), (other / "tree", "one\none\n"), (other, ""):
        assert sh(READ, *home, files=PER_PROJECT, cwd=cwd).stdout == seen


def test_shared_history_is_moved_out_of_a_kept_home(sh, host):
    sh("mkdir -p ~/.a/history; cd ~/.a; echo old | tee history/1 prompts.jsonl; echo in >login",
       *KEPT).check()
    result = sh("grep -rh . ~/.a", *KEPT, files=PER_PROJECT)
    moved = state(host) / "earlier/kept/1/.a"
    assert result.stdout == "in\n" and f"{moved}/history" in result.stderr
    assert (moved / "history/1").read_text() == (moved / "prompts.jsonl").read_text() == "old\n"
    assert names(state(host) / "homes/kept") == [".a", ".a/login"]
