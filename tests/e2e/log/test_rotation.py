"""A long-lived log is rotated, and its chain runs on from file to file."""

import itertools
import json

import pytest

from lab import wire
from lab.audit import AuditLog
from lab.fwctl import GATE_STOPPED
from lab.waiting import wait_until

SMALL = ["--log-max-size", "16KiB"]


@pytest.fixture
def fence(fences):
    return fences.make()


def rotated(fence):
    """The rotated files by number, oldest first."""
    files = fence.log.path.parent.glob(f"{fence.log.path.name}.[0-9]*")
    return dict(sorted((int(file.suffix[1:]), file) for file in files))


def joined(*files):
    """The files as one AuditLog, whose reader checks the chain."""
    whole = files[0].with_name("joined")
    whole.write_bytes(b"".join(file.read_bytes() for file in files))
    return AuditLog(whole)


class Asker:
    """Fills a log with the denials of names that are all different."""

    def __init__(self, fence):
        self.names = []
        self._fence = fence
        self._numbers = itertools.count()

    def ask(self):
        self.names.append(f"n{next(self._numbers)}.denied.example")
        assert wire.resolve(self._fence, self.names[-1]) == []

    def ask_until(self, condition):
        wait_until(lambda: self.ask() or condition(), "the log to be rotated", interval=0.003)

    def ask_until_file(self, number):
        self.ask_until(lambda: number in rotated(self._fence))


def names_in(log):
    return [record["host"] for record in log.records(event="dns")]


def first_record(file):
    return json.loads(file.read_bytes().partition(b"\n")[0])


def test_no_record_is_lost_and_the_chain_is_unbroken(fence):
    asker = Asker(fence.start(*SMALL))
    asker.ask_until_file(3)
    fence.stop()

    files = [*rotated(fence).values(), fence.log.path]
    assert names_in(joined(*files)) == asker.names
    assert [first_record(file)["event"] for file in files] == (
        ["start"] + ["rotate"] * (len(files) - 1))
    assert len({file.stat().st_mode for file in files}) == 1


@pytest.mark.slow
def test_only_the_newest_files_are_kept(fence):
    Asker(fence.start(*SMALL, "--log-keep", "2")).ask_until_file(4)
    fence.stop()
    newest = max(rotated(fence))
    assert list(rotated(fence)) == [newest - 1, newest]


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["gate", "supervisor"])
def test_the_chain_and_the_numbers_go_on_after_a_kill(fence, fwctl, victim):
    fwctl.tolerate(GATE_STOPPED)
    asker = Asker(fence.start(*SMALL))
    asker.ask_until_file(1)
    getattr(fence, victim)().kill()
    if victim == "supervisor":
        fence.start(*SMALL)
    asker.ask_until_file(3)
    fence.stop()
    assert names_in(joined(*rotated(fence).values(), fence.log.path))[-1] == asker.names[-1]


def test_a_file_that_logrotate_moves_is_followed_by_a_new_one(fence):
    asker = Asker(fence.start())
    asker.ask()
    moved = fence.log.path.rename(fence.log.path.with_name("moved"))
    asker.ask_until(fence.log.path.exists)
    asker.ask()
    fence.stop()
    assert first_record(fence.log.path)["event"] == "rotate"
    assert names_in(joined(moved, fence.log.path)) == asker.names


def test_a_deleted_file_is_followed_by_one_that_shows_the_gap(fence):
    asker = Asker(fence.start())
    fence.log.path.unlink()
    asker.ask_until(fence.log.path.exists)
    fence.stop()
    first = first_record(fence.log.path)
    assert first["event"] == "rotate" and first["seq"] > 0
