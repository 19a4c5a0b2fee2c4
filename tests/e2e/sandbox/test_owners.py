"""What chown does in a sandbox, which maps one user and one group."""

import errno
import os

import pytest

from lab.plan import ROOT, TESTER

# Prints the errno of chown, lchown, fchown and fchownat, for each pair of ids.
PROBE = """
import os
file, folder = os.open("/tmp/file", os.O_CREAT), os.open("/tmp", os.O_PATH)
def outcomes(*ids):
    for call, target, options in ((os.chown, "/tmp/file", {}), (os.lchown, "/tmp/file", {}),
                                  (os.chown, file, {}), (os.chown, "file", {"dir_fd": folder})):
        try:
            yield call(target, *ids, **options) or 0
        except OSError as error:
            yield error.errno
for ids in (os.getuid(), os.getgid()), (-1, -1), (-1, 65534), (7, -1), (-1, 8), (7, os.getgid()):
    print(*set(outcomes(*ids)))
"""


@pytest.mark.parametrize("user, flags, foreign", [
    (TESTER, [], errno.EPERM), (TESTER, ["--nested"], 0), (ROOT, [], 0)],
    ids=["user", "nested", "root"])
def test_chown_is_answered_as_the_caller_expects(fwctl, user, flags, foreign):
    result = fwctl.run(*flags, "--", "/usr/bin/python3", "-c", PROBE, user=user).check()
    assert result.stdout.split() == ["0"] * 3 + [str(foreign)] * 3


def test_the_callers_own_ids_still_reach_the_kernel(fwctl):
    script = "import os; os.chown('absent', 0, 0)"
    result = fwctl.run("--", "/usr/bin/python3", "-c", script, user=ROOT)
    assert "FileNotFoundError" in result.stderr


def test_root_unpacks_and_copies_other_users_files(fwctl, host):
    os.chown(host.workspace, ROOT.uid, ROOT.uid)
    host.put("theirs", "text")
    fwctl.run("--", "sh", "-ec", """tar cf a.tar --owner=7 --group=8 theirs; mkdir out
        tar xf a.tar -C out; cp -a theirs out/copy; install -o 7 theirs out/installed""",
              user=ROOT).check()
    for name in "theirs", "copy", "installed":
        file = host.workspace / "out" / name
        assert (file.read_text(), file.owner()) == ("text", "root")


def test_a_denied_chown_stays_denied(fwctl):
    result = fwctl.run("--", "sh", "-c", "touch /tmp/file; chown 7 /tmp/file", user=ROOT,
                       policy={"process": {"deny_syscalls": ["fchownat"]}})
    assert result.status == 1 and "not permitted" in result.stderr
