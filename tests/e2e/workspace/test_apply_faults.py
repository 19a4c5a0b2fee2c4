"""apply and undo are all or nothing: killed, interrupted, raced, or with a disk full."""

import os
import re
import signal

import psutil
import pytest

from lab.applying import Tracer, snapshot
from lab.plan import TESTER
from lab.waiting import wait_until

START = """mkdir gone locked; for name in a z gone/b locked/c to-folder; do echo old >$name; done
           chmod 555 locked"""
WORK = """echo new >a; echo new >z; rm -r gone to-folder; mkdir to-folder; ln -s a to-folder/link
          chmod u+w locked; rm locked/c; chmod u-w locked"""

NEED_ROOM = ["write", "sendfile", "fallocate", "fsync", "mkdirat", "symlinkat", "renameat",
             "renameat2"]
CHANGE = ["mkdirat", "symlinkat", "renameat", "renameat2", "unlinkat", "chmod", "fchmodat",
          "fchmod", "write"]


class Scene:
    """A review that waits, with the workspace and the state folder on small disks of their own."""

    def __init__(self, fwctl, host, program, outside):
        self.fwctl, self.host, self.outside = fwctl, host, outside
        self.tracer = Tracer(program, host)
        self.disks = {"workspace": host.workspace, "state": host.home}
        for disk in self.disks.values():
            host.shell('mount -t tmpfs -o "size=2m,mode=755,uid=$2,gid=$2" none "$1"', disk,
                       str(TESTER.uid))

    def prepare(self, command, start=START, work=WORK):
        """Then `command` leads from the files `before` to the files `after`."""
        self.outside(start).check()
        self.fwctl("run", "--workspace", "review", "--name", "one", "--", "sh", "-ec", work).check()
        self.before = self.files()
        self.save()
        self.fwctl("apply").check()
        self.after = self.files()
        if command == "undo":
            self.before, self.after = self.after, self.before
            self.save()
        self.restore()

    def files(self):
        return snapshot(self.host.path(self.host.workspace), skip=[".git"])

    def save(self):
        self.host.shell('rm -rf /run/saved; mkdir /run/saved; cp -a "$@" /run/saved',
                        *self.disks.values())

    def restore(self):
        self.host.shell('find "$@" -mindepth 1 -delete; cp -a /run/saved/* "${1%/*}"',
                        *self.disks.values())

    def find_call(self, command, pattern):
        """The first rename whose line matches, as Tracer.inject takes it."""
        calls = self.tracer.calls(["renameat", "renameat2"], command, "one")
        self.restore()
        return next(call[:2] for call in calls if re.search(pattern, call[2]))

    def kill_at(self, pattern):
        killed = self.tracer.inject(*self.find_call("apply", pattern), "signal=KILL", "apply")
        assert killed.wait().status == -signal.SIGKILL

    def stop_after(self, pattern):
        """Returns the strace of an apply, and that apply, which is stopped."""
        call = self.find_call("apply", pattern)
        self.tracer.forget()
        strace = self.tracer.inject(*call, "signal=STOP", "apply", "one")
        wait_until(self.tracer.has_stopped, "apply to stop")
        return strace, psutil.Process(strace.popen.pid).children()[0]

    def check_whole(self, command, context):
        """After the next command all or nothing is done, and fwctl knows which."""
        self.fwctl("diff", "--stat", "one").check()
        files = self.files()
        assert files in (self.before, self.after), context
        is_applied = (files == self.after) == (command == "apply")
        self.fwctl("undo" if is_applied else "apply").check()
        assert self.files() == (self.before if files == self.after else self.after), context
        return files == self.after


@pytest.fixture
def scene(fwctl, host, program, outside):
    return Scene(fwctl, host, program, outside)


@pytest.mark.slow
@pytest.mark.parametrize("command", ["apply", "undo"])
@pytest.mark.parametrize("fault, names", [("signal=KILL", CHANGE), ("error=ENOSPC", NEED_ROOM)],
                         ids=["killed", "full"])
def test_a_fault_at_any_call_leaves_all_or_nothing(scene, command, fault, names):
    scene.prepare(command)
    outcomes = set()
    for name, number, line in scene.tracer.calls(names, command, "one"):
        if line.startswith("write(2,"):
            continue
        scene.restore()
        result = scene.tracer.inject(name, number, fault, command, "one").wait()
        if "nothing was changed" in result.stderr:
            assert scene.files() == scene.before, line
        is_done = scene.check_whole(command, line)
        assert is_done or result.status != 0, line
        outcomes.add(is_done)
    assert outcomes == {False, True}


@pytest.mark.slow
@pytest.mark.parametrize("command", ["apply", "undo"])
def test_refs_and_files_stay_together_through_a_kill(scene, outside, command):
    scene.prepare(command, "git init -q; echo old >a; git add a; git commit -qm old",
                  "echo new >a; git -c user.name=a -c user.email=a@host.example commit -qam new")
    for name, number, line in scene.tracer.calls(["renameat", "renameat2"], command, "one"):
        scene.restore()
        scene.tracer.inject(name, number, "signal=KILL", command, "one").wait()
        scene.fwctl("diff", "--stat", "one").check()
        said = outside("git status -s; git log -1 --format=%s; cat a").check().stdout
        assert said in ("old\nold\n", "new\nnew\n"), line


@pytest.mark.parametrize("name", ["INT", "TERM"])
@pytest.mark.parametrize("moment", ['"staging"', '"a", RENAME_EXCHANGE'])
def test_a_signal_rolls_back_at_once(scene, name, moment):
    scene.prepare("apply")
    result = scene.tracer.inject(*scene.find_call("apply", moment), f"signal={name}", "apply")
    assert result.wait().status == -signal.Signals[f"SIG{name}"]
    assert scene.files() == scene.before


@pytest.mark.parametrize("command", [["diff"], ["apply"], ["discard", "one"], ["run", "true"]],
                         ids=lambda command: command[0])
def test_any_next_command_finishes_an_apply(scene, command):
    scene.prepare("apply")
    scene.kill_at('"z", RENAME_EXCHANGE')
    assert scene.files() not in (scene.before, scene.after)
    assert "cut short" in scene.fwctl(*command).check().stderr
    assert scene.files() == scene.after


def test_status_names_an_unfinished_apply_and_neither_waits_nor_writes(scene):
    scene.prepare("apply")
    strace, apply = scene.stop_after('"a", RENAME_EXCHANGE')
    halfway = scene.files()
    assert "unfinished apply" in scene.fwctl("status", "--all").check().stdout
    apply.kill()
    strace.wait()
    assert "unfinished apply" in scene.fwctl("status", "--all").check().stdout
    scene.fwctl("prune", "--older-than", "0").check()
    assert scene.files() == halfway
    assert scene.check_whole("apply", "after prune")


@pytest.mark.parametrize("edited, outcome", [("a", "after"), ("z", "before")])
@pytest.mark.parametrize("tidy", ["", "rm .fwctl-*"], ids=["", "cleaned"])
def test_recovery_keeps_an_edit_made_after_the_kill(scene, outside, edited, outcome, tidy):
    scene.prepare("apply")
    scene.kill_at('"z", RENAME_EXCHANGE')
    outside(f"echo user >{edited}; {tidy}").check()
    said = scene.fwctl("diff", "--stat", "one").check().stderr
    if tidy:
        copies = re.search(r"overwritten are in (.*)", said)[1]
        assert scene.host.path(f"{copies}{scene.host.workspace}/{edited}").read_text() == "old\n"
    # Without its slot, nothing shows that the edited file was the applied one.
    expected = scene.before if tidy else getattr(scene, outcome)
    assert scene.files() == {**expected, edited: ("-rw-r--r--", b"user\n")}


@pytest.mark.parametrize("edit, name", [("echo user >z", "z"), ("touch gone/late", "gone"),
                                        ("mv locked ../scratch; ln -s ../scratch/locked .", None)])
def test_a_change_after_the_check_is_never_overwritten(scene, host, outside, edit, name):
    scene.prepare("apply", START + "; chmod 755 locked",
                  WORK + "; chmod 755 locked; touch locked/d")
    strace, apply = scene.stop_after('"staged"')
    outside(edit).check()
    expected = {path: file for path, file in scene.files().items() if ".fwctl-" not in path}
    apply.resume()
    assert strace.wait().status == 1 and f"conflict: {host.workspace}/{name or ''}" in strace.stderr
    assert scene.files() == expected
    assert not (host.scratch / "locked/d").exists()


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_second_apply_waits_and_sees_the_first(scene, fwctl, host, is_killed):
    scene.prepare("apply")
    fwctl("run", "--workspace", "review", "--name", "two", "--", "sh", "-c", "echo two >z").check()
    scene.save()
    strace, first = scene.stop_after('"staged"')
    second = fwctl.spawn("apply", "two")
    changes = f"{host.home}/.local/state/fwctl/changes"
    wait_until(lambda: any(os.path.realpath(link).startswith(changes) for link in os.scandir(
        f"/proc/{second.popen.pid}/fd")), "the second apply to reach the kept changes")
    first.kill() if is_killed else first.resume()
    strace.wait()
    assert second.wait().status == 1 and f"conflict: {host.workspace}/z " in second.stderr
    assert scene.files() == scene.after


@pytest.mark.parametrize("command", ["apply", "undo"])
@pytest.mark.parametrize("disk", ["workspace", "state"])
def test_a_full_disk_changes_nothing(scene, host, disk, command):
    scene.prepare(command)
    filler = host.path(scene.disks[disk] / "filler")
    host.shell('cat /dev/zero >"$1" || true', scene.disks[disk] / "filler")
    failures = 0
    while (result := scene.fwctl(command, "one")).status != 0:
        failures += 1
        assert "No space left" in result.stderr
        assert {**scene.files(), "filler": None} == {**scene.before, "filler": None}
        os.truncate(filler, filler.stat().st_size - 4096)
    filler.unlink()
    assert failures > 1 and scene.files() == scene.after


def test_changes_are_listed_and_discarded_on_a_full_disk(scene, host):
    scene.prepare("apply")
    host.shell('cat /dev/zero >"$1" || true', host.home / "filler")
    assert "gone/b" in scene.fwctl("diff", "--stat").check().stdout
    scene.fwctl("discard").check()
    assert os.listdir(host.path(host.home / ".local/state/fwctl/changes")) == []
