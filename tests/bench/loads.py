"""Each public function takes one sample of one program, and returns its figures by name.

`record(pids)` is a context for the measured part; see meters.Recorder.
"""

import contextlib
import re
import subprocess
import time

from lab.waiting import wait_until

from . import meters
from .programs import Fwctl
from .rig import NAMES, ORIGIN, PAGE, Failure, result_of

WARM_UP = 0.15
AT_ONCE = 32
BULK_BYTES = 250_000_000
LEAST_REQUEST_RATE = 20_000


def _metered(service, load, record):
    """Runs load(seconds) to measure. A program that has just started is warmed up first."""
    rig, pids = service.rig, service.pids
    if not service.served:
        service.served += load(WARM_UP)["operations"]
        meters.settle(pids)
    with record(service.profiled):
        cpu, sent = meters.cpu_seconds(pids), meters.packets(pids)
        start, idle = time.monotonic(), meters.idle_seconds(rig.test_core)
        figures = load(rig.seconds)
        meters.settle(pids)
        cpu, sent = meters.cpu_seconds(pids) - cpu, meters.packets(pids) - sent
        busy = time.monotonic() - start - (meters.idle_seconds(rig.test_core) - idle)
    count = figures["operations"]
    service.served += count
    figures["rate"] = count / figures["seconds"]
    figures["us"] = 1e6 / figures["rate"]
    if pids:
        figures |= {"cpu_us": cpu / count * 1e6, "packets": sent / count,
                    "busy": cpu / figures["seconds"] * 100,
                    "other": max(busy - cpu, 0) / figures["seconds"] * 100}
    return figures


def _tunnel_client(service, *flags, **options):
    rig = service.rig
    return service.client(rig.tool("tunnels"), *flags, rig.hellos, service.address, service.port,
                          **options)


def _tunnel_load(service, *flags):
    return lambda seconds: result_of(_tunnel_client(service, "-t", round(seconds * 1000), *flags))


def tunnels(rig, program, record, flags=("-c", AT_ONCE)):
    service = rig.service(program)
    return _metered(service, _tunnel_load(service, *flags), record)


def connect_tunnels(rig, program, record):
    return tunnels(rig, program, record, ("-x", "-c", AT_ONCE))


def latency(rig, program, record):
    return tunnels(rig, program, record, ("-c", 1))


def bulk(rig, program, record):
    figures = tunnels(rig, program, record, ("-b", BULK_BYTES))
    figures["gb_rate"] = figures["rate"] * BULK_BYTES / 1e9
    figures["s_gb"] = 1 / figures["gb_rate"]
    if "cpu_us" in figures:
        figures["cpu_s_gb"] = figures["cpu_us"] * 1e3 / BULK_BYTES
    return figures


def queries(rig, program, record, denied):
    expected = ("deny", "NXDOMAIN") if denied else ("host", ORIGIN)
    service = rig.service(program)
    return _metered(service, lambda seconds: result_of(service.client(
        rig.tool("queries"), round(seconds * 1000), service.resolver, *expected)), record)


def _h2load(service, version, count):
    shape = ["--h1", "-c", AT_ONCE] if version == "1.1" else ["-c", 4, "-m", AT_ONCE // 4]
    text = service.client("h2load", *shape, "-n", count, "--connection-inactivity-timeout=10",
                          f"--connect-to={service.address}:{service.port}",
                          f"https://{NAMES[0]}/").check().stdout
    proofs = [f" {count} succeeded", f" {count} 2xx", f"({count * len(PAGE)}) data",
              "protocol: http/1.1" if version == "1.1" else "protocol: h2"]
    if not all(proof in text for proof in proofs):
        raise Failure(f"some responses were wrong:\n{text[-900:]}")
    rate = float(re.search(r"([\d.]+) req/s", text)[1])
    return {"operations": count, "seconds": count / rate}


def requests(rig, program, record, version):
    with program.serving(rig) as service:
        # h2load checks neither certificates nor content. Only fwctl's own authority is trusted
        # here, so this also shows that it decrypts.
        page = service.client("curl", "-sS", f"--http{version}", "--cacert", service.authority,
                              "--capath", rig.folder, "--connect-to",
                              f"::{service.address}:{service.port}", f"https://{NAMES[0]}/").wait()
        if page.stdout != PAGE:
            raise Failure(f"curl did not get the page: {page.stderr}{page.stdout[:300]}")

        # A count, since a run that is ended by the clock cuts responses short. A short
        # one would mostly measure handshakes.
        rate = LEAST_REQUEST_RATE

        def load(seconds):
            nonlocal rate
            figures = _h2load(service, version, round(max(rate, LEAST_REQUEST_RATE) * seconds))
            rate = figures["operations"] / figures["seconds"]
            return figures

        return _metered(service, load, record)


def start_up(rig, program, record, on_both_cores=lambda program: False):
    with rig.scratch() as folder:
        launcher = program.launcher(rig, folder)
        figures = _time_true(rig, folder, launcher, record)
        if on_both_cores(program):
            timer = rig.start(f"{rig.load_core},{rig.test_core}", folder, rig.tool("spawns"),
                              round(rig.seconds * 1000), *launcher, "true")
            figures["both_ms"] = result_of(timer)["p50_us"] / 1e3
        return figures


def exec_in(rig, program, record):
    """A peer has no sandbox that stays up, so it makes one each time."""
    if not isinstance(program, Fwctl):
        return start_up(rig, program, record)
    with rig.scratch() as folder, program.detached(rig, folder) as launcher:
        return _time_true(rig, folder, launcher, record)


def _time_true(rig, folder, launcher, record):
    trial = rig.start(rig.test_core, folder, *launcher, "readlink", "/proc/self/ns/net").wait()
    outside = rig.machine.shell("readlink /proc/self/ns/net")
    if not trial.stdout.startswith("net:") or trial.stdout == outside:
        raise Failure(f"it did not run a command in a sandbox: {trial.stderr[-600:]}")
    timer = rig.start(rig.test_core, folder, rig.tool("spawns"), round(rig.seconds * 1000),
                      *launcher, "true", stdin=subprocess.PIPE)
    wait_until(lambda: not timer.running or meters.name_of(timer.popen.pid) == "bench-spawns",
               "the timer")
    with record([timer.popen.pid]):
        timer.popen.stdin.close()
        figures = result_of(timer)
    return figures | {"ms": figures["p50_us"] / 1e3}


@contextlib.contextmanager
def _idle_tunnels(service, count):
    holder = _tunnel_client(service, "-c", AT_ONCE, "-k", count, stdin=subprocess.PIPE)
    try:
        wait_until(lambda: holder.stdout or not holder.running, "the idle tunnels", timeout=60)
        if holder.running:
            meters.settle(service.pids)
        else:
            result_of(holder)
        yield
    finally:
        holder.popen.stdin.close()
    service.served += result_of(holder)["operations"]
    meters.settle(service.pids)


def _most_tunnels(rig):
    """Each takes two of a proxy's descriptors."""
    return rig.descriptors // 25 * 10


def idle_memory(rig, program, record):
    count = _most_tunnels(rig) // 2
    with program.serving(rig) as service:
        _tunnel_load(service, "-c", 1)(WARM_UP)
        before = meters.memory_kib(service.pids)
        with record(service.profiled), _idle_tunnels(service, count):
            after = meters.memory_kib(service.pids)
    return {"operations": count, "heap_kib": (after["Anonymous"] - before["Anonymous"]) / count,
            "pss_kib": (after["Pss"] - before["Pss"]) / count}


def memory_at_rest(rig, program, record):
    with program.serving(rig) as service, record(service.pids):
        meters.settle(service.pids)
        memory = meters.memory_kib(service.pids)
        return {"operations": 1, "processes": len(service.pids), "pss_mib": memory["Pss"] / 1024,
                "anonymous_mib": memory["Pss_Anon"] / 1024, "rss_mib": memory["Rss"] / 1024}


def tunnel_growth(rig, program, record):
    def beside(count, record):
        with program.serving(rig) as service, _idle_tunnels(service, count):
            pss = meters.memory_kib(service.pids)["Pss"] / 1024
            return _metered(service, _tunnel_load(service, "-c", AT_ONCE), record) | {"pss": pss}

    few = beside(_most_tunnels(rig) // 10, meters.unrecorded)
    many = beside(_most_tunnels(rig), record)
    return {"operations": many["operations"], "held": _most_tunnels(rig),
            "few_mib": few["pss"], "many_mib": many["pss"], "few_us": few["cpu_us"],
            "many_us": many["cpu_us"]}


def decisions(rig, program, record):
    def cost(rules, names):
        with rig.scratch() as folder:
            figures = result_of(rig.start(rig.test_core, folder, rig.tool("decisions"),
                                          round(rig.seconds * 300), rules, names))
        return figures["seconds"] / figures["operations"] * 1e9

    few, many = cost(50, 50), cost(100_000, 50)
    return {"few_ns": few, "many_ns": many, "cold_ns": cost(100_000, 100_000)}
