"""Loads one sandbox with connections, queries and reloads. Exits 1 unless memory and descriptors
stay flat, and the log holds everything and verifies."""

import argparse
import collections
import contextlib
import json
import pathlib
import subprocess
import sys
import time
from typing import NamedTuple

from bench import meters
from bench.programs import Service, stopping
from bench.rig import MANY_PORTS, NAMES, ORIGIN, Failure, Rig, result_of
from lab.fwctl import ALARMS, GATE, INIT
from lab.waiting import wait_until

# A leak of two bytes a connection would show in a full run.
MEMORY_SLACK_KIB = 1024
# For an idle pipe, or a socket to the upstream resolver.
DESCRIPTOR_SLACK = 4

# ASan otherwise holds on to freed memory, which would look like a leak.
NO_QUARANTINE = "ASAN_OPTIONS=quarantine_size_mb=0:thread_local_quarantine_size_kb=0"


class SoakRig(Rig):
    def __init__(self, programs):
        super().__init__(seconds=0)
        self.programs = programs
        self.fwctl = self.adopt(programs / "fwctl")

    def tool(self, name):
        return self.adopt(self.programs / f"bench-{name}")


class Load:
    """A generator that runs for a time, steered to reach a count in a number of rounds."""

    def __init__(self, goal, start):
        self.goal, self.done = goal, 0
        self._start = start
        self._seconds = 0
        self._process = None

    def begin(self, rounds_left):
        rate = self.done / self._seconds if self.done else 100_000
        milliseconds = (self.goal - self.done) / rounds_left / rate * 1000
        self._process = self._start(max(round(milliseconds), 5))

    def finish(self):
        figures = result_of(self._process)
        self.done += figures["operations"]
        self._seconds += figures["seconds"]


class Reading(NamedTuple):
    kib: int
    descriptors: int


class Soak:
    def __init__(self, rig, folder):
        self.rig, self.folder = rig, folder
        self.policy, self.log = folder / "policy.yaml", folder / "log"
        self.readings = collections.defaultdict(list)
        self.reloads = 0

    def fwctl(self, *arguments, **options):
        return self.rig.start(self.rig.test_core, self.folder, "env", NO_QUARANTINE, self.rig.fwctl,
                              *arguments, **options)

    def write_policy(self):
        rules = [*NAMES, f"reload{self.reloads}.example"]
        self.policy.write_text(json.dumps({"network": {"allow": rules}}))

    def reload(self):
        self.reloads += 1
        self.write_policy()
        self.fwctl("reload").check()

    def loads(self, service, count):
        """Each is named for the records that it must leave."""
        def tunnels(milliseconds):
            return service.client(self.rig.tool("tunnels"), "-t", milliseconds, "-c", 32,
                                  self.rig.hellos, ORIGIN, 443)

        def queries(*expected):
            return lambda milliseconds: service.client(self.rig.tool("queries"), milliseconds,
                                                       service.resolver, *expected)

        return {"connect allow": Load(count, tunnels),
                "dns allow": Load(count, queries("host", ORIGIN)),
                "dns deny": Load(count // 10, queries("deny", "NXDOMAIN"))}

    def read_meters(self, processes):
        meters.settle([process.pid for process in processes.values()])
        for name, process in processes.items():
            memory = meters.memory_kib([process.pid])
            self.readings[name].append(Reading(memory["Anonymous"], process.num_fds()))

    def run(self, count, reloads):
        """Returns how many operations of each kind were done."""
        self.write_policy()
        process = self.fwctl("run", "--quiet", "--policy", self.policy, "--log", self.log,
                             "--log-max-size", count * 200, "--", "sh", "-c",
                             "echo ready; read -r _ || :", stdin=subprocess.PIPE)
        with stopping(process, process.popen.stdin.close):
            process.wait_for_stdout("ready")
            gate = process.descendant(GATE)
            workload, = wait_until(process.descendant(INIT).children, "the workload")
            service = Service(self.rig, ORIGIN, 443, inside=workload.pid)
            service.client("sh", "-ec", MANY_PORTS).check()
            loads = self.loads(service, count)
            while self.reloads < reloads or any(load.done < load.goal for load in loads.values()):
                for load in loads.values():
                    load.begin(max(reloads - self.reloads, 1))
                if self.reloads < reloads:
                    self.reload()
                for load in loads.values():
                    load.finish()
                self.read_meters({"gate": gate, "supervisor": gate.parent()})
        if process.status != 0 or any(alarm in process.stderr for alarm in ALARMS):
            raise Failure(str(process))
        return {kind: load.done for kind, load in loads.items()}

    def count_records(self):
        counts = collections.Counter()
        for path in self.folder.glob(f"{self.log.name}*"):
            with open(path, "rb") as lines:
                for record in map(json.loads, lines):
                    kind = " ".join(record[key] for key in ("event", "verdict") if key in record)
                    counts[kind] += record.get("count", 1)
        return counts


def check_flat(name, readings):
    """The first fifth is the warm-up. Buffers come and go, so a leak shows in the least values."""
    fifth = max(len(readings) // 5, 1)
    early, late = (Reading(*map(min, zip(*part)))
                   for part in (readings[fifth:2 * fifth], readings[-fifth:]))
    print(f"{name}: {early.kib} KiB and {early.descriptors} descriptors early, {late.kib} KiB and "
          f"{late.descriptors} late; at most {max(readings).kib} KiB")
    return (late.kib <= early.kib + MEMORY_SLACK_KIB
            and late.descriptors <= early.descriptors + DESCRIPTOR_SLACK)


def check_log(soak, done):
    expected = done | {"close": done["connect allow"], "policy": soak.reloads}
    logged = soak.count_records()
    for kind, count in expected.items():
        print(f"{kind}: {count} done, {logged[kind]} logged")
    verify = soak.fwctl("verify", soak.log).wait(timeout=1800)
    print((verify.stdout or verify.stderr).partition("\n")[0])
    return verify.status == 0 and all(logged[kind] == count for kind, count in expected.items())


def main():
    parser = argparse.ArgumentParser(prog="scripts/soak", description=__doc__)
    parser.add_argument("--programs", type=pathlib.Path, required=True, metavar="FOLDER",
                        help="where fwctl and the benchmark's programs are")
    parser.add_argument("--count", type=int, default=1_000_000,
                        help="connections, and queries (default: %(default)s of each)")
    parser.add_argument("--reloads", type=int, default=100, help="at least 5 (default: 100)")
    options = parser.parse_args()
    if options.reloads < 5:
        parser.error("--reloads: it takes at least 5 rounds to see a trend")

    with contextlib.closing(SoakRig(options.programs)) as rig, rig.fresh_machine(), \
            rig.scratch() as folder, rig.far_ends("tunnels"):
        soak, start = Soak(rig, folder), time.monotonic()
        done = soak.run(options.count, options.reloads)
        print(f"the load took {time.monotonic() - start:.0f} s")
        if not all([check_flat(name, readings) for name, readings in soak.readings.items()]):
            raise Failure("memory or descriptors grew")
        if not check_log(soak, done):
            raise Failure("the log is not whole")


if __name__ == "__main__":
    try:
        main()
    except Failure as failure:
        sys.exit(f"soak: {failure}")
