"""The benchmark's arithmetic and its rounds, on given figures. Nothing here measures time."""

import collections
import pathlib
import types

import pytest

from bench import report
from bench.__main__ import take_rounds
from bench.measures import MEASURES
from bench.rig import Failure
from bench.targets import Target, interval

MANUAL = pathlib.Path(__file__).resolve().parents[3] / "docs/performance.md"
FWCTL, PEER = types.SimpleNamespace(name="fwctl"), types.SimpleNamespace(name="peer")
TARGET = Target("A job", "ms", (PEER,), at_most=1.05, unit="ms")


def judge(ours, theirs):
    return TARGET.judge({"fwctl": [{"ms": ms} for ms in ours],
                         "peer": [{"ms": ms} for ms in theirs]}, "fwctl")


@pytest.mark.parametrize("count, ranks", [(1, (1, 1)), (6, (1, 6)), (9, (2, 8)), (21, (6, 16)),
                                          (100, (40, 61))])
def test_the_interval_has_the_sign_tests_ranks(count, ranks):
    assert interval(range(count, 0, -1)) == ranks


@pytest.mark.parametrize("ours, verdict, rounds_met", [
    ([100] * 8 + [300], "met", 8),
    ([110] * 8 + [50], "missed", 1),
    ([100] * 7 + [110] * 2, "within the noise", 7),
    ([100] * 5, "too few rounds", 5)])
def test_the_verdict_follows_the_interval(ours, verdict, rounds_met):
    judged = judge(ours, [100] * len(ours))
    assert (judged["verdict"], judged["rounds_met"]) == (verdict, rounds_met)


def test_a_machine_that_drifts_does_not_widen_a_ratio():
    theirs = [100, 200, 300, 400, 500, 600]
    assert report.manual_row(judge([ms * 2 for ms in theirs], theirs)) == [
        "A job", "700 ms", "peer: 350 ms", "2", "≤1.05", "0 of 6", "**missed**"]


def test_a_program_whose_log_is_short_gets_no_figure():
    def stop_service(program):
        if program is PEER:
            raise Failure("its log is short")

    taken = []
    measure = types.SimpleNamespace(
        sample=lambda rig, program, record: taken.append(program.name) or {"ms": 1},
        finish_round=lambda figures: None)
    rig = types.SimpleNamespace(stop_service=stop_service)
    samples, failures = take_rounds(rig, measure, [FWCTL, PEER], 9)
    assert taken[:4] == ["fwctl", "peer", "peer", "fwctl"]
    assert (len(samples["fwctl"]), failures) == (9, {"peer": "its log is short"})
    assert TARGET.judge(samples, "fwctl")["verdict"] == "not measured"


def test_the_manuals_rows_have_the_benchmarks_targets():
    bounds = collections.defaultdict(set)
    for target in (target for measure in MEASURES for target in measure.targets):
        bounds[target.label].add(f"≤{report.number(target.at_most)}")
    heading = f"| {' | '.join(report.HEADINGS)} |\n"
    _, *rows = MANUAL.read_text().split(heading)[1].split("\n\n")[0].splitlines()
    assert rows
    for row in rows:
        label, _, _, _, bound, _, _ = (cell.strip() for cell in row.strip("|").split("|"))
        assert bound.split()[0] in bounds[label] | bounds[label.removesuffix(", inspected")], row
