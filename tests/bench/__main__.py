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

from . import chart, meters, report
from .measures import EARLIER, MEASURES
from .programs import DIRECT, Fwctl
from .rig import BUILD, Failure, Rig

METHOD = """Medians of {rounds} interleaved rounds of {seconds} s, ± half their range. The program
has core {rig.test_core}; load and origin share core {rig.load_core}. CPU is the scheduler's count
for all of the program's processes. Softirq time {softirq}. `other` is what else ran on its core."""

# On loopback, a packet is received in a softirq that runs inside the sender's system call.
SOFTIRQ = {False: "is charged to the process that it interrupts, so each sender pays for the "
                  "delivery of its packets",
           True: "is counted apart by this kernel, so it is in `other` and not in CPU"}


def parse_arguments():
    parser = argparse.ArgumentParser(
        prog="scripts/bench", description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        epilog="measures:\n" + "\n".join(f"  {m.name:<19}{m.title}" for m in MEASURES))
    add = parser.add_argument
    add("--rounds", type=int, metavar="N", help="default 5, or 3 with --quick")
    add("--quick", action="store_true", help="shorter samples, and fewer")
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
        help="a name below, or dns, inspect or workspace; default all")
    options = parser.parse_intermixed_args()

    def named(name):
        return ([m for m in MEASURES if name in (m.name, m.name.split("-")[0])]
                or parser.error(f"there is no measure {name}; see --help"))

    options.measures = [m for name in options.names for m in named(name)] or MEASURES
    if options.rounds is None:
        options.rounds = 3 if options.quick else 5
    if options.rounds < 1:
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
        figures = {}
        for entrant in entrants[first:] + entrants[:first]:
            if entrant.name in failures:
                continue
            try:
                figures[entrant.name] = measure.sample(rig, entrant, meters.unrecorded)
            except (Failure, AssertionError, OSError) as failure:
                failures[entrant.name], samples[entrant.name] = str(failure), []
        measure.finish_round(figures)
        for name, own in figures.items():
            samples[name].append(own)
    return samples, failures


def examine(rig, measure, entrants, kind, failures):
    """Recording costs time, so these samples count for nothing else."""
    for number, entrant in enumerate(entrants, 1):
        if entrant is DIRECT or entrant.name in failures or not measure.is_recorded:
            continue
        recorder = kind(BUILD / f"{measure.name}-{number}.{kind.suffix}")
        print(f"\n  {kind.title} of {entrant.name}:")
        try:
            for line in recorder.summary(measure.sample(rig, entrant, recorder)["operations"]):
                report.paragraph(line, "    ")
        except (Failure, AssertionError, OSError) as failure:
            print(f"  FAILED  {failure}")
            failures[f"{kind.title} of {entrant.name}"] = str(failure)


def run_measure(rig, measure, binaries, options):
    subjects = measure.subjects(binaries)
    entrants = subjects + measure.peers
    if measure.has_earlier and options.earlier:
        entrants.append(Fwctl(EARLIER, rig.adopt(options.earlier.resolve())))
    far_ends = rig.far_ends(measure.origin) if measure.origin else contextlib.nullcontext()
    with rig.fresh_machine(), far_ends:
        samples, failures = take_rounds(rig, measure, entrants, options.rounds)
        result = {"name": measure.name, "title": measure.title, "notes": measure.notes(binaries),
                  "columns": measure.columns, "subjects": [subject.name for subject in subjects],
                  "samples": samples, "failures": failures,
                  "verdicts": [target.judge(samples, subject.name)
                               for target in measure.targets for subject in subjects]}
        report.print_result(result)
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
    method = " ".join(METHOD.format(rounds=options.rounds, seconds=rig.seconds, rig=rig,
                                    softirq=SOFTIRQ[counts_softirq_apart()]).split())
    for words in machine, method, *(f"{b.name} is {path}" for b, path in zip(binaries, paths)):
        report.paragraph(words, "")

    results = [run_measure(rig, measure, binaries, options) for measure in options.measures]
    if len(results) > 1:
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
        with contextlib.closing(Rig(0.4 if options.quick else 1.0)) as rig:
            return run(rig, options)
    except Failure as failure:
        return f"bench: {failure}"
    except KeyboardInterrupt:
        return 130


sys.exit(main())
