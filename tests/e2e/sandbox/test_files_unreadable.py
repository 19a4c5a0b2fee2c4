"""What fwctl cannot read, it does not take to be absent; and it reads git's files as git does."""

import pytest

from lab.files import written
from lab.plan import ROOT, TESTER

SECRET = "planted-secret"
# Leaves `far` as a short path to a folder whose real path is longer than PATH_MAX.
DEEP = """name=$(printf %0250d 0); half=$name; for i in $(seq 9); do half=$half/$name; done
    mkdir -p $half; ln -s $half near; mkdir -p near/$half; ln -s near/$half far; """


@pytest.fixture
def sh(fwctl):
    return lambda script, *flags, **options: fwctl.run(*flags, "--", "sh", "-c", script, **options)


@pytest.fixture
def outside(host):
    """Runs a script in a workspace that is a repository."""
    def run(script, user=TESTER):
        return host.shell(script, user=user, cwd=host.workspace, env={"HOME": str(host.home)})
    run("git init -q")
    return run


def assert_refused(result, *words):
    assert (result.status, result.stdout) == (125, ""), result.stderr
    assert all(word in result.stderr for word in words), result.stderr


INCLUDE = "git config include.path ../more; "
STOPS = {
    "closed": ("chmod 0 .git/config", ".git/config", "Permission denied"),
    "large": ("truncate -s 17M .git/config", ".git/config", "larger than 16 MiB"),
    "fifo": ("rm .git/config; mkfifo .git/config", ".git/config", "not a regular file"),
    "device": ("ln -sf /dev/zero .git/config", ".git/config", "not a regular file"),
    "folder": ("rm .git/config; mkdir .git/config", ".git/config", "Is a directory"),
    "loop": ("ln -sf config .git/config", ".git/config", "levels of symbolic links"),
    "worktree's": ("mkfifo .git/config.worktree", "config.worktree", "not a regular file"),
    "user's": ("touch ~/.gitconfig; chmod 0 ~/.gitconfig", ".gitconfig", "Permission denied"),
    "user's, no repository": ("rm -r .git; mkfifo ~/.gitconfig", ".gitconfig", "not a regular"),
    "include": (INCLUDE + "touch more; chmod 0 more", "more", "Permission denied"),
    "include's folder": ("git config include.path ~/d/more; mkdir -m 0 ~/d", "d/more", "denied"),
    "gitfile": ("mv .git repo; echo gitdir: repo >.git; chmod 0 .git", ".git", "denied"),
    "commondir": ("mkfifo .git/commondir", "commondir", "not a regular file"),
    "long value": ("git config core.hooksPath $(printf %05000d 0)", "hookspath", "too long"),
    "long name": ("git config a.$(printf %05000d 0).b c", ".git/config", "name in it is too long"),
    "tab": (r"printf '[core]\nhooksPath=a\tb\n' >>.git/config", "hookspath", "put it in quotes"),
    "deep hooks": (DEEP + "git config core.hooksPath far", "cannot protect", "too long"),
    "deep link": (DEEP + "ln -s far .vscode", "cannot protect", "too long"),
    "link behind a closed folder": (
        "mkdir box real; ln -s ../real box/on; ln -s box/on .vscode; chmod 0 box", "box", "u+rx"),
}


@pytest.mark.slow
@pytest.mark.parametrize("script, path, cause", STOPS.values(), ids=STOPS)
def test_what_cannot_be_read_stops_the_start(sh, outside, script, path, cause):
    outside(script)
    assert_refused(sh("echo ran"), path, cause)


STARTS = {
    "null": ("ln -s /dev/null ~/.gitconfig; git config core.hooksPath /dev/null", ""),
    "absent include": (INCLUDE, ""),
    "root's global file": ("", "install -m 600 /dev/null ~/.gitconfig"),
    "root's folder": ("mkdir ~/.config", "mkdir -m 700 ~/.config/git"),
    "root's unused include": ("git config includeIf.gitdir:/srv/.path /etc/more",
                              "install -m 600 /dev/null /etc/more"),
    "long alias": ("git config alias.a $(printf %09000d 0)", ""),
    "conflict": ("echo '<<<<<<< ours' >.gitmodules", ""),
}


@pytest.mark.parametrize("as_user, as_root", STARTS.values(), ids=STARTS)
def test_what_git_passes_over_stops_nothing(sh, outside, as_user, as_root):
    outside(as_user)
    outside(as_root, user=ROOT)
    assert sh("git log --all && echo ran").stdout == outside("git log --all && echo ran")


def test_the_folder_that_docker_leaves_for_a_global_file_stops_nothing(sh, outside):
    outside("mkdir ~/.gitconfig", user=ROOT)
    assert sh("echo ran").stdout == "ran\n"


SPELLINGS = {
    "continued": "[core]\nhooksPath = ho\\\nok\\\r\ns\n",
    "marked": "\ufeff[core]\nhooksPath = hooks\n",
    "two headers": "[a][core] hooksPath = hooks\n",
    "escape": '[core]\nhooksPath = "ho\\toks"\n',
    "after a comment's backslash": '[core]\nx = \\t # \\\nhooksPath = hooks\n',
    "after a megabyte": "#" * (1 << 20) + "\n[core]\nhooksPath = hooks\n",
    "nul in a value": "[core]\nhooksPath = hooks\0more\n",
    "nul in a header": '[core "hookspath\0"]\nother = hooks\n',
    "user's home": f"[core]\nhooksPath = ~{TESTER.name}/../workspace/hooks\n",
    "old section": "[includeIf.gitdir.x]\npath = none\n[CORE]HooksPath=hooks",
    "escaped condition": '[includeIf "gitdir:[\\"w]orkspace/"]\npath = ../sub/more\n',
    "one file by two names": "[include]\npath = ../link\npath = ../sub/link\n",
}


@pytest.mark.parametrize("text", SPELLINGS.values(), ids=SPELLINGS)
def test_the_hooks_that_git_finds_are_protected(sh, outside, host, text):
    host.put(".git/config", text)
    host.put("sub/more", "[core]\nhooksPath = hooks\n")
    host.put("sub/link", "[include]\npath = more\n")
    (host.workspace / "link").symlink_to("sub/link")
    hooks = outside("git rev-parse --git-path hooks").removesuffix("\n")
    assert ".git" not in hooks
    host.put(f"{hooks}/pre-commit", "")
    assert written(sh, host.workspace, [f"{hooks}/pre-commit", "other"]) == ["other"]


@pytest.mark.parametrize("name, text", [
    ("repo ", r"gitdir: repo \n"), ("repo", r"gitdir: repo\0x"), ("repo", r"gitdir: repo%9000s")])
def test_the_folder_that_a_git_file_names_is_protected(sh, outside, host, name, text):
    outside(f"mv .git '{name}'; printf '{text}' | sed '/   /s/ /\\r/2g' >.git; git status")
    assert written(sh, host.workspace, [f"{name}/config", "other"]) == ["other"]


def test_a_spoilt_bare_repository_stays_protected(sh, outside, host):
    outside("rm -r .git; git init -q --bare")
    sh("chmod 0 HEAD").check()
    assert written(sh, host.workspace, ["config", "other"]) == ["other"]


def test_the_identity_is_the_one_that_git_finds(sh, outside, host):
    top = host.workspace.parent
    conditions = [f"gitdir:{top}/", f"gitdir:{top}/*", f"gitdir:{top}/*/.git", "gitdir:workspace/",
                  "gitdir:space/", "gitdir:/**/workspace/**/.git", "gitdir:/*/workspace/",
                  "gitdir/i:WORK*/", "gitdir:WORK*/", "gitdir:workspace", "gitdir:./", "gitdir:~/",
                  "gitdir:/"]
    host.put(host.home / "more", '[user]\nname = "In\\ncluded"\n[user "other"]\nname = Other\n')
    for condition in conditions:
        host.put(host.home / ".gitconfig",
                 f'[user]\nname = Plain\n[includeIf "{condition}"]\npath = more\n')
        assert sh("git config user.name").stdout == outside("git config user.name"), condition


def test_closing_the_way_to_a_hidden_files_other_mount_stops_the_start(sh, host):
    host.put("conf/secret", SECRET)
    host.put("box/bound/empty", "")
    host.shell('mount --bind "$1/conf" "$1/box/bound"', host.workspace)
    sh("chmod 0 box", "--hide", "conf/secret").check()
    assert_refused(sh("chmod 700 box; cat box/bound/secret", "--hide", "conf/secret"), "box")


@pytest.fixture
def failing(fwctl, host):
    """Runs fwctl while each of `calls` on `path` fails with EIO."""
    def run(calls, path, *arguments, user=TESTER, env=None):
        home = host.home if user == TESTER else "/run"
        return host.run("strace", "-o/dev/null", "--quiet=all", f"--trace-path={path}",
                        f"--inject={calls}:error=EIO", fwctl.program, *arguments, user=user,
                        cwd=host.workspace if user == TESTER else "/tmp",
                        env={"ASAN_OPTIONS": "detect_leaks=0", "HOME": str(home), **(env or {})})
    return run


@pytest.mark.parametrize("calls, path", [
    ("%%stat", ".vscode"), ("%%stat", ".git/hooks"), ("read", ".git/config"),
    ("getdents64", ".git/hooks"), ("getdents64", ".git/modules"), ("getdents64", ".git/worktrees"),
    ("%%stat,%file", "../home/opt/tool/.npmrc")])
def test_a_failed_call_stops_the_start(failing, outside, host, calls, path):
    outside("mkdir -p .vscode .git/modules .git/worktrees ~/opt/tool/bin;"
            "touch ~/opt/tool/.npmrc")
    path = (host.workspace / path).resolve()
    result = failing(calls, path, "run", "--", "echo", "ran",
                     env={"PATH": f"{host.home}/opt/tool/bin:/usr/bin:/bin"})
    assert_refused(result, str(path), "Input/output error")


@pytest.mark.parametrize("calls, path", [
    ("getdents64", "/etc/ssl"), ("getdents64", "/proc"), ("%%stat", "/proc/irq")])
def test_a_failed_call_stops_roots_start(failing, host, calls, path):
    result = failing(calls, path, "run", "--", "echo", "ran", user=ROOT)
    assert_refused(result, path, "Input/output error")


@pytest.mark.parametrize("calls, path", [("getdents64", "box"), ("%%stat", "box/copy")])
def test_a_failed_call_does_not_shelter_a_hard_link(failing, outside, host, calls, path):
    outside(f"echo {SECRET} >.env; mkdir box; ln .env box/copy")
    result = failing(calls, host.workspace / path, "run", "--hide", ".env", "--", "cat", "box/copy")
    assert result.stdout == "" and "hiding all of" in result.stderr


def test_known_hosts_that_are_left_out_are_named(sh, outside):
    outside("mkdir ~/.ssh; truncate -s 5M ~/.ssh/known_hosts")
    assert "known_hosts: it is larger than 4 MiB" in sh("true").check().stderr


def test_a_command_behind_a_closed_folder_is_not_called_absent(fwctl, outside):
    outside("mkdir -m 0 box")
    result = fwctl.run("--", "box/tool")
    assert result.status == 126 and "Permission denied" in result.stderr


def test_a_sandbox_has_a_bounded_number_of_terminals(fwctl):
    count = "import os\nfor n in range(400): os.openpty(); print(n + 1)"
    result = fwctl.run("--", "/usr/bin/python3", "-c", count)
    assert result.stdout.split()[-1] == "256" and "OSError" in result.stderr


# Hazards and registries


@pytest.mark.parametrize("script, words", [
    ("truncate -s 2M /etc/sudoers", "/etc/sudoers for sudo's rules: it is larger"),
    ("truncate -s 2M /etc/group", "/etc/group for sudo's rules: it is larger"),
    ("mkfifo /etc/sudoers.d/a", "sudoers.d/a for sudo's rules: it is not a regular file"),
    ("cd /etc/sudoers.d; touch $(seq 300)", "too many files"),
    ("seq -f 'Cmnd_Alias A%g = ALL' 70 >>/etc/sudoers", "too many files, users or aliases"),
    (r"printf 'tester ALL=B\nCmnd_Alias A=/bin/true : B=ALL\n' >>/etc/sudoers", "tester full sudo"),
    ("ln -s docker.sock /run/docker.sock", "/run/docker.sock for a runtime socket"),
])
def test_doctor_says_what_it_could_not_search(fwctl, host, script, words):
    host.shell("""mount -t tmpfs -o mode=755 tmpfs /usr/local/bin
        install -m 4755 /dev/null /usr/local/bin/sudo; rm -rf /etc/sudoers*; mkdir /etc/sudoers.d
        echo @includedir /etc/sudoers.d >/etc/sudoers; sed -i '/^sudo:/d; /^wheel:/d' /etc/group
        touch /run/.containerenv; """ + script)
    assert words in fwctl("doctor", user=ROOT, cwd="/", env={"HOME": "/run"}).stdout


def test_doctor_does_not_fault_a_user_for_sudos_closed_rules(fwctl, host):
    host.shell("""mount -t tmpfs -o mode=755 tmpfs /usr/local/bin
        install -m 4755 /dev/null /usr/local/bin/sudo; install -m 440 /dev/null /etc/sudoers
        sed -i '/^sudo:/d; /^wheel:/d' /etc/group; touch /run/.containerenv""")

    def names_sudo(result):
        """What a guest lacks is mended with sudo, which is another matter."""
        return any("sudo" in line and " guest: " not in line for line in result.stdout.splitlines())

    assert not names_sudo(fwctl("doctor").check())
    host.shell(f"echo sudo:x:27:{TESTER.name} >>/etc/group")
    assert names_sudo(fwctl("doctor"))


def test_doctor_says_that_it_could_not_list_processes(failing, host):
    host.write("/run/.containerenv", "")
    assert "/proc for privileged processes" in failing("getdents64", "/proc", "doctor",
                                                       user=ROOT).stdout


def test_unreadable_settings_do_not_bring_in_the_default_registry(fwctl, host):
    host.shell("rm -f /etc/pip.conf /etc/xdg/pip/pip.conf")
    host.put(host.home / "py/bin/pip", "", 0o755)
    host.put(host.home / "py/lib/python3/site-packages/pip/_internal/models/index.py",
             '\nPyPI = Index( "https://public.example/")\n')
    host.put(host.home / ".pip/pip.conf", "index-url = https://private.example/\n", 0)
    result = fwctl("allow", "--from", "pip", env={"PATH": f"{host.home}/py/bin"})
    assert result.status == 1 and "pip.conf: Permission denied" in result.stderr
    assert not (host.workspace / "fwctl.yaml").exists()


def test_registries_past_the_bound_are_named(fwctl, host):
    host.put(".npmrc", "".join(f"@s{n}:registry=https://r{n}.example/\n" for n in range(70)))
    assert "leaving out r64.example:443" in fwctl("allow", "--from", "npm").stderr
