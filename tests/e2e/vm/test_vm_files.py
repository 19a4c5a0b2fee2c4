"""A guest's files are those that `run` would give."""

import pytest

from lab.plan import ROOT, TESTER
from lab.virtiofs import use_virtiofs
from lab.vm import PATIENCE
from lab.waiting import wait_until

REPOSITORY = """git init -qb main; git config user.name a; git config user.email a@b.example
    echo mine | tee a secret guarded replaced >/dev/null; git add a; git commit -qm first"""

SOCKETS_AND_TEMPORARY_FILES = """
import _socket as socket, os
server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind("/tmp/socket")
server.listen()
client.connect("/tmp/socket")
client.send(b"heard")
print(os.read(server._accept()[0], 5).decode())
for folder in ("/tmp", "/var/tmp", "/dev/shm"):
    file = os.open(f"{folder}/gone", os.O_CREAT | os.O_RDWR)
    os.unlink(f"{folder}/gone")
    os.ftruncate(file, 7)
    assert os.fstat(file).st_size == 7
"""

# The rows of "Shared files" in docs/vm.md. Each works outside.
PRELUDE = """
import _socket as socket, mmap, os
def new(name, content=b"old", mode=0o644):
    file = os.open(name, os.O_CREAT | os.O_RDWR, mode)
    os.write(file, content)
    return file
"""
CALLS = {
    "socket": """server, client = socket.socket(socket.AF_UNIX), socket.socket(socket.AF_UNIX)
server.bind("socket"); server.listen(); client.connect("socket"); client.send(b"heard")
assert os.read(server._accept()[0], 5) == b"heard" """,
    "fifo": """os.mkfifo("fifo")
assert os.popen("printf hi >fifo & cat fifo").read() == "hi" """,
    "unlinked": """file = new("gone"); os.unlink("gone"); os.ftruncate(file, 2)
os.fchmod(file, 0o600); assert open(f"/proc/self/fd/{file}").read() == "ol" """,
    "renamed": """file = new("first"); new("second", b"longer"); os.rename("second", "first")
assert (os.fstat(file).st_size, os.pread(file, 9, 0)) == (3, b"old")""",
    "read-only": """os.ftruncate(new("fixed", mode=0o444), 1)""",
    "mapping": """file = new("mapped"); view = mmap.mmap(file, 3); view[:1] = b"a"
assert os.pread(file, 3, 0) == b"ald"; os.pwrite(file, b"b", 1); assert view[:] == b"abd"
view[2:] = b"c"; view.close(); assert os.pread(file, 3, 0) == b"abc" """,
    "times": """new("dated"); os.utime("dated", ns=(0, 1234567891)); os.system("cp -p dated copy")
assert os.stat("copy").st_mtime_ns == 1234567891""",
    "xattr": """new("noted"); os.setxattr("noted", "user.a", b"1")
assert os.getxattr("noted", "user.a") == b"1" """,
    "set-id": """new("raised"); os.chmod("raised", 0o4755)""",
    "set-gid": """os.mkdir("team"); os.chmod("team", 0o2770)
assert os.stat("team").st_mode & 0o7777 == 0o2770""",
    "O_TMPFILE": """os.open(".", os.O_TMPFILE | os.O_RDWR)""",
}
PRINT_FAILURES = f"""{PRELUDE}
for name, code in {CALLS}.items():
    try:
        exec(code)
    except (OSError, AssertionError):
        print(name)
"""


def outside(host, script, folder=None, user=TESTER):
    return host.shell(script, user=user, cwd=folder or host.workspace)


@pytest.fixture(scope="module", params=["9p", "virtiofs"])
def guest_files(request):
    return request.param


@pytest.fixture(scope="module")
def guest(module_vms):
    host = module_vms.host
    outside(host, REPOSITORY)
    shown = host.put(host.scratch / "shown/file", "mine\n").parent
    return module_vms.live("--home", "kept", policy={"filesystem": {
        "hide": ["secret"], "protect": ["guarded", "replaced"], "read": [str(shown)]}})


def test_the_calls_that_differ_are_the_documented_ones(guest, guest_files):
    [start] = guest.log.records(event="start")
    assert start["guest"]["files"] == guest_files
    failed = set(guest.shell('mkdir calls; cd calls; /usr/bin/python3 -ISc "$1"',
                             PRINT_FAILURES).split())
    if guest_files == "virtiofs":
        assert failed == {"set-id", "set-gid", "O_TMPFILE"}
    else:  # the mapping depends on the kernel
        assert failed | {"mapping"} == CALLS.keys() - {"xattr"}


def test_git_commits_and_a_hook_stays_off_the_host(guest):
    guest.shell("echo new >a; git commit -qam second; echo evil >.git/hooks/pre-commit")
    assert outside(guest.host, "git log --format=%s; test ! -e .git/hooks/pre-commit") == (
        "second\nfirst\n")


def test_make_builds_once_and_sees_no_skew(guest):
    guest.host.put("made/Makefile", "c: b\n\tcp b c\nb: a\n\tcp a b\n")
    result = guest.exec("sh", "-ec", "cd made; echo 1 >a; make -s; make -q; echo 2 >a; make -s")
    assert result.check().stderr == "" and outside(guest.host, "cat made/c") == "2\n"


def test_paths_are_hidden_protected_and_read_only(guest):
    shown = guest.host.scratch / "shown/file"
    assert guest.shell("""cat secret guarded "$1"
        for path in secret guarded "$1" /usr/new; do
            if echo theirs >"$path" || mv "$path" moved; then echo "changed $path"; fi
        done""", shown) == "mine\nmine\n"
    assert outside(guest.host, f"cat secret guarded {shown}") == "mine\n" * 3


def test_edits_from_outside_are_seen_at_once(guest):
    assert guest.shell("echo first >edited; cat edited; test ! -e added") == "first\n"
    outside(guest.host, "echo the second >edited; echo new >added")
    assert guest.shell("cat edited added") == "the second\nnew\n"
    outside(guest.host, "mv added edited")
    assert guest.shell("cat edited; test ! -e added") == "new\n"


def test_a_protected_file_that_is_replaced_is_covered_again(guest):
    outside(guest.host, "echo newer >draft; mv draft replaced")
    wait_until(lambda: guest.log.records(event="gap", covered=True), "the cover", PATIENCE)
    assert guest.shell("cat replaced; echo theirs >replaced || echo refused") == "newer\nrefused\n"


def test_sqlite_works_and_so_do_sockets_and_unlinked_files_in_tmp(guest):
    assert guest.shell("""sqlite3 db 'pragma journal_mode=wal; create table t(a);
        insert into t values(7)'; /usr/bin/python3 -ISc "$1" """,
                       SOCKETS_AND_TEMPORARY_FILES) == "wal\nheard\n"
    assert outside(guest.host, "sqlite3 db 'select a from t'") == "7\n"


def test_gnupgs_agent_has_its_socket_in_the_guests_own_folder(guest):
    """The client would give an agent that it started only 5 s."""
    assert guest.shell("""mkdir -m 700 ~/.gnupg; gpg-agent --daemon >/dev/null 2>&1
        gpg-connect-agent --no-autostart 'getinfo socket_name' /bye""") == (
        f"D /run/user/{TESTER.uid}/gnupg/S.gpg-agent\nOK\n")


def test_folders_can_be_made_in_a_set_gid_one(guest):
    outside(guest.host, "mkdir -m 2755 team")
    assert guest.shell("mkdir team/new; stat -c %a team/new") == "2755\n"


def test_the_home_is_kept(guest):
    guest.shell("echo noted >~/note")
    assert guest.fwctl.run("--home", "kept", "--", "sh", "-c", "cat ~/note").stdout == "noted\n"


@pytest.mark.parametrize("user", [TESTER, ROOT], ids=["user", "root"])
def test_git_works_under_tmp_and_a_hook_is_held(vms, host, user):
    outside(host, f"mkdir /tmp/project; cd /tmp/project; {REPOSITORY}", "/", user)
    result = vms.run("--hide", "secret", "--", "sh", "-ec", """cat secret
        echo new >a; git commit -qam second; git remote add origin https://allowed.example/r
        git remote; echo evil >.git/hooks/pre-commit; git config core.fsmonitor evil""",
                     cwd="/tmp/project", user=user, log="/tmp/log").check()
    assert result.stdout == "origin\n" and "pre-commit" in result.stderr
    assert outside(host, """git log --format=%s; git remote; test ! -e .git/hooks/pre-commit
        ! grep evil .git/config""", "/tmp/project", user) == "second\nfirst\norigin\n"


@pytest.mark.parametrize("files", ["9p", "virtiofs"])
def test_a_review_is_shown_and_applied(vms, fwctl, host, files):
    if files == "virtiofs":
        use_virtiofs(vms)
    outside(host, REPOSITORY)
    vms.run("--workspace", "review", "--", "sh", "-ec",
            "echo new >a; git commit -qam second; echo loose >b").check()
    assert outside(host, "cat a; test ! -e b") == "mine\n"
    assert "+loose" in fwctl("diff").check().stdout
    fwctl("apply").check()
    assert outside(host, "cat a b") == "new\nloose\n"


@pytest.mark.parametrize("mode, seen", [("overlay", "new\n"), ("read", "mine\n")])
def test_other_workspaces_leave_the_files_alone(vms, host, mode, seen):
    file = host.put("a", "mine\n")
    assert vms.run("--workspace", mode, "--", "sh", "-c", "echo new >a; cat a").stdout == seen
    assert file.read_text() == "mine\n"
