"""Measures fwctl beside other programs. Exits 1 if one of them failed to do the work."""

import argparse
import contextlib
import json
import os
import pathlib
import platform
import re
import signal
import subprocess
import sys
import time

from . import chart, meters, report
from .measures import EARLIER, MEASURES, Measure
from .programs import DIRECT, Fwctl
from .rig import BUILD, Failure, Rig

METHOD = """Medians of interleaved rounds, with 95% confidence intervals; under 6 rounds, with their
range. A ratio is fwctl's cost over the other's in the same round: lower is better. The program has
core {rig.test_core}; load and origin share core {rig.load_core}. CPU is the scheduler's count for
all of the program's processes. Softirq time {softirq}. `other` is what else ran on its core.
{instructions}"""

INSTRUCTIONS = {False: "This machine has no counter of instructions, so none are shown.",
                True: "Instructions are counted in one more sample of each program."}

QUICK_ROUNDS = 3

# One process can be lucky in its memory's layout, so no figure rests on one.
ROUNDS_A_START = 7

FAILURES = (Failure, AssertionError, OSError)

# On loopback, a packet is received in a softirq that runs inside the sender's system call.
SOFTIRQ = {False: "is charged to the process that it interrupts, so each sender pays for the "
                  "delivery of its packets",
           True: "is counted apart by this kernel, so it is in `other` and not in CPU"}


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="measures:\n" + "\n".join(
            f"{' ' if m.is_default else '*'} {m.name:<19}{m.title}" for m in MEASURES))
    add = parser.add_argument
    add("--rounds", type=int, metavar="N", help="default: each measure's own, up to 21")
    add("--quick", action="store_const", dest="rounds", const=QUICK_ROUNDS,
        help=f"{QUICK_ROUNDS} rounds")
    add("--fwctl", action="append", type=pathlib.Path, default=[], metavar="PATH",
        help="measure this binary and build none; repeat it to compare several")
    add("--earlier", type=pathlib.Path, metavar="PATH",
        help="the binary that workspace-write compares with")
    add("--json", type=pathlib.Path, metavar="FILE", help="write every sample and verdict")
    add("--chart", type=pathlib.Path, metavar="FILE.svg", help="draw the results")
    add("--perf", action="store_true", help="profile the gate, in one more sample")
    add("--syscalls", action="store_true", help="count system calls, in one more sample of each")
    add("--print-targets", action="store_true", help=argparse.SUPPRESS)
    add("names", nargs="*", metavar="MEASURE",
        help="a name below, or its first word; default all but those with *")
    options = parser.parse_intermixed_args()

    def named(name):
        return ([m for m in MEASURES if name in (m.name, m.name.split("-")[0])]
                or parser.error(f"there is no measure {name}; see --help"))

    options.measures = ([m for name in options.names for m in named(name)]
                        or [m for m in MEASURES if m.is_default])
    if options.rounds is not None and options.rounds < 1:
        parser.error("--rounds must be at least 1")
    for path in filter(None, (*options.fwctl, options.earlier)):
        if not (path.is_file() and os.access(path, os.X_OK)):
            parser.error(f"{path} is not a program")
    for path in filter(None, (options.json, options.chart)):
        if not path.parent.is_dir():
            parser.error(f"cannot write {path}: there is no folder {path.parent}")
    return options


def build_targets(options):
    """What scripts/bench must build."""
    return ["bench-origin", "bench-queries", "bench-spawns", "bench-tunnels",
            *([] if options.fwctl else ["program"]),
            *(["bench-log"] if any(m.name.startswith("log-") for m in options.measures) else []),
            *(["bench-decisions"] if any(m.name == "rules" for m in options.measures) else [])]


def describe_machine():
    model = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    versions = subprocess.run(
        ["dpkg-query", "--show", "--showformat", "${Package} ${source:Upstream-Version}\n",
         "haproxy", "nginx", "sniproxy", "squid", "unbound", "bubblewrap"],
        capture_output=True, text=True).stdout.splitlines()
    congestion = pathlib.Path("/proc/sys/net/ipv4/tcp_congestion_control").read_text().strip()
    return ", ".join([model[1] if model else platform.machine(), f"Linux {platform.release()}",
                      f"TCP {congestion}", *versions])


def counts_softirq_apart():
    configuration = subprocess.run(
        ["zcat", "--force", "/proc/config.gz", f"/boot/config-{platform.release()}"],
        capture_output=True).stdout
    return b"\nCONFIG_IRQ_TIME_ACCOUNTING=y" in configuration


def take_rounds(rig, measure, entrants, rounds):
    """Each round starts one program later. One that fails loses all its samples."""
    samples, failures = {entrant.name: [] for entrant in entrants}, {}
    for number in range(rounds):
        first = number % len(entrants)
        is_last = number + 1 == rounds or (number + 1) % ROUNDS_A_START == 0
        figures = {}
        for entrant in entrants[first:] + entrants[:first]:
            if entrant.name in failures:
                continue
            try:
                figures[entrant.name] = measure.sample(rig, entrant, meters.unrecorded)
            except FAILURES as failure:
                failures[entrant.name] = str(failure)
        for entrant in entrants if is_last else []:
            try:
                rig.stop_service(entrant)
            except FAILURES as failure:
                failures.setdefault(entrant.name, str(failure))
        measure.finish_round(figures)
        for name, own in figures.items():
            samples[name].append(own)
    return samples | {name: [] for name in failures}, failures


def recordings(rig, measure, entrants, kind, failures):
    """Yields each program's name, and the summary of a recording.

    Recording costs time, so these samples count for nothing else.
    """
    for number, entrant in enumerate(entrants, 1):
        if entrant is DIRECT or entrant.name in failures or not measure.is_recorded:
            continue
        recorder = kind(BUILD / f"{measure.name}-{number}.{kind.suffix}")
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(rig.stop_service, entrant)
                operations = measure.sample(rig, entrant, recorder)["operations"]
            yield entrant.name, recorder.summary(operations)
        except FAILURES as failure:
            print(f"  FAILED  {kind.title} of {entrant.name}: {failure}")
            failures[f"{kind.title} of {entrant.name}"] = str(failure)


def examine(rig, measure, entrants, kind, failures):
    for name, lines in recordings(rig, measure, entrants, kind, failures):
        print(f"\n  {kind.title} of {name}:")
        for line in lines:
            report.paragraph(line, "    ")


def run_measure(rig, measure, binaries, options):
    rig.seconds, start = measure.seconds, time.monotonic()
    subjects = measure.subjects(binaries)
    entrants = subjects + measure.peers
    if measure.has_earlier and options.earlier:
        entrants.append(Fwctl(EARLIER, rig.adopt(options.earlier.resolve())))
    far_ends = rig.far_ends(measure.origin) if measure.origin else contextlib.nullcontext()
    with rig.fresh_machine(), far_ends:
        samples, failures = take_rounds(rig, measure, entrants, options.rounds or measure.rounds)
        result = {"name": measure.name, "title": measure.title, "notes": measure.notes(binaries),
                  "columns": measure.columns, "subjects": [subject.name for subject in subjects],
                  "samples": samples, "failures": failures, "seconds": time.monotonic() - start,
                  "verdicts": [target.judge(samples, subject.name)
                               for target in measure.targets for subject in subjects]}
        report.print_result(result)
        if options.counts_instructions and measure.is_recorded:
            counts = dict(recordings(rig, measure, entrants, meters.Instructions, failures))
            report.print_instructions(counts, result["subjects"])
            result["instructions"] = counts
        if options.syscalls:
            examine(rig, measure, entrants, meters.SystemCalls, failures)
        if options.perf:
            examine(rig, measure, subjects, meters.Profile, failures)
    return result


def run(rig, options):
    paths = options.fwctl or [BUILD / "bin/fwctl"]
    binaries = [Fwctl(f"fwctl {number}" if len(paths) > 1 else "fwctl", rig.adopt(path.resolve()))
                for number, path in enumerate(paths, 1)]
    machine = describe_machine()
    options.counts_instructions = meters.Instructions.are_counted()
    method = " ".join(METHOD.format(rig=rig, softirq=SOFTIRQ[counts_softirq_apart()],
                                    instructions=INSTRUCTIONS[options.counts_instructions]).split())
    for words in machine, method, *(f"{b.name} is {path}" for b, path in zip(binaries, paths)):
        report.paragraph(words, "")

    results = [run_measure(rig, measure, binaries, options) for measure in options.measures]
    report.print_summary(results)
    if options.json:
        options.json.write_text(json.dumps(
            {"machine": machine, "method": method, "measures": results}, indent=1) + "\n")
    if options.chart:
        options.chart.write_text(chart.draw(results))
    return int(any(result["failures"] for result in results))


def main():
    options = parse_arguments()
    if options.print_targets:
        return print(*build_targets(options))
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.closing(Rig(Measure.seconds)) as rig:
            return run(rig, options)
    except Failure as failure:
        return f"bench: {failure}"
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
