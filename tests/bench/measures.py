"""What is measured, beside what, and against which targets."""

import dataclasses
import functools
import types
from typing import Callable

from . import jobs, loads, logs, pause, pool, programs, veth, vm, workspace
from .programs import DIRECT
from .targets import Target

CAPTURED = ("fwctl captures its clients transparently, in a network namespace of their own; the "
            "peers are connected to directly.")
UNRESOLVED = " fwctl looks each name up in its cache; the peers are given the origin's address."

# `busy` is the program's share of its core; `other` is what else that core did meanwhile.
CORE = {"busy": "busy %", "other": "other %"}

SOURCE_TREE = types.SimpleNamespace(name="this source tree")
EARLIER = "earlier fwctl"


@dataclasses.dataclass
class Measure:
    name: str
    title: str
    sample: Callable
    columns: dict  # figure: heading. The chart shows the first.
    peers: list
    targets: list
    note: str
    origin: str | None = "tunnels"
    setting: dict | None = dataclasses.field(default_factory=dict)  # None: runs no fwctl binary
    finish_round: Callable = lambda figures: None
    has_earlier: bool = False  # the binary of --earlier is a peer
    is_recorded: bool = True  # by --perf and --syscalls, and for its instructions
    also_inspects: bool = False  # each binary is measured plain and inspected
    rounds: int = 21
    seconds: float = 0.2  # of a sample
    is_default: bool = True  # otherwise it runs only when it is named

    def subjects(self, binaries):
        if self.setting is None:
            return [SOURCE_TREE]
        plain = [dataclasses.replace(binary, **self.setting) for binary in binaries]
        return plain + [dataclasses.replace(one, name=f"{one.name}, inspected", inspects=True)
                        for one in plain if self.also_inspects]

    def notes(self, binaries):
        return [self.note, *(
            f"{binary.name} has no `serve`, so this is the explicit proxy of `run`."
            for binary in binaries if (self.setting or {}).get("explicit")
            and not binary.has_serve())]


def subtract(baseline, *keys):
    """A finish_round that gives each other program the figures added_KEY."""
    def finish_round(figures):
        for name, own in figures.items():
            if baseline in figures and name != baseline:
                own |= {f"added_{key}": own[key] - figures[baseline][key] for key in keys}
    return finish_round


def dns(name, title, denied, note, **options):
    return Measure(
        name, title, functools.partial(loads.queries, denied=denied),
        {"cpu_us": "CPU µs", "rate": "answers/s", **CORE}, [programs.UNBOUND],
        [Target(f"CPU for a{title[1:]}", "cpu_us", (programs.UNBOUND,), at_most=1 / 1.3,
                unit="µs")], f"{CAPTURED} {note}", **options)


def inspection(name, version):
    nginx = programs.NGINX_INSPECT
    return Measure(
        name, f"Inspected requests, HTTP/{version}",
        functools.partial(loads.requests, version=version),
        {"us": "µs each", "rate": "requests/s", "cpu_us": "CPU µs", "packets": "packets", **CORE},
        [nginx], [Target(f"Time for an inspected HTTP/{version} request, 32 at once", "us",
                         (nginx,), at_most=1, unit="µs")],
        CAPTURED + " Both verify the origin, and speak HTTP/1.1 to it. Where `busy` is well under "
        "100, h2load and the origin set the rate: compare CPU.",
        origin="https", setting={"inspects": True},
        rounds=6, seconds=0.7)  # A short sample would mostly be its handshakes.


def job(name, title, work, rounds):
    return Measure(
        f"job-{name}", title, functools.partial(jobs.sample, job=work), {"ms": "ms"}, [DIRECT],
        [Target(title, "ms", (DIRECT,), at_most=1.05, unit="ms")],
        "`direct` has no sandbox. The job shares its core with the gate; start-up is left out.",
        origin=jobs.origin, also_inspects=True, is_recorded=False, rounds=rounds)


def in_workspace(name, *arguments, rounds=6, **options):
    return Measure(f"workspace-{name}", *arguments, origin=None, is_recorded=False, rounds=rounds,
                   seconds=1, is_default=False, **options)


def many_changes(name, title, commits):
    return in_workspace(
        name, title, functools.partial(workspace.changes, commits=commits),
        {"diff_mib": "diff MiB", "apply_mib": "apply MiB", "diff_s": "diff s",
         "apply_s": "apply s"}, [],
        [Target(f"{title}: `{command}`", f"{command}_mib", at_most=64, unit="MiB")
         for command in ("diff", "apply")],
        "The peak of all processes together, git's included.", rounds=1)


SNI_PEERS = [programs.HAPROXY_AUTO, programs.NGINX_STREAM, programs.SNIPROXY]
TUNNEL_COLUMNS = {"cpu_us": "CPU µs", "rate": "tunnels/s", "packets": "packets", **CORE}

MEASURES = [
    job("npm", "`npm install`", jobs.NPM, rounds=9),
    job("git", "`git clone`", jobs.GIT, rounds=21),
    job("cmake", "A CMake build", jobs.CMAKE, rounds=9),
    Measure(
        "sni", "A new SNI tunnel", loads.tunnels, TUNNEL_COLUMNS, SNI_PEERS,
        [Target("CPU for a new SNI tunnel", "cpu_us", (peer,), at_most=1, unit="µs")
         for peer in (programs.HAPROXY_AUTO, programs.NGINX_STREAM)], CAPTURED + UNRESOLVED),
    Measure(
        "connect", "A new CONNECT tunnel", loads.connect_tunnels, TUNNEL_COLUMNS,
        [programs.SQUID, programs.SQUID_PLAIN],
        [Target("CPU for a new CONNECT tunnel", "cpu_us", (programs.SQUID,), at_most=1 / 3,
                unit="µs")],
        "All are connected to directly, and resolve through their caches. fwctl and the first "
        "Squid also check the SNI.", setting={"explicit": True}),
    Measure(
        "bulk", "A download", loads.bulk, {"cpu_s_gb": "CPU s/GB", "gb_rate": "GB/s", **CORE},
        [programs.HAPROXY_SPLICE, DIRECT],
        [Target("CPU for a GB, origin on loopback", "cpu_s_gb", (programs.HAPROXY_SPLICE,),
                at_most=1, unit="s"),
         Target("Time for a GB", "s_gb", (DIRECT,), at_most=1.25, unit="s")],
        CAPTURED + " A direct download has both its ends on one core."),
    Measure(
        "bulk-veth", "A download from behind a veth", veth.bulk,
        {"cpu_s_gb": "CPU s/GB", "gb_rate": "GB/s", **CORE}, [programs.HAPROXY_SPLICE],
        [Target("CPU for a GB, origin behind a veth", "cpu_s_gb", (programs.HAPROXY_SPLICE,),
                at_most=1, unit="s")],
        CAPTURED + " The origin is across a veth pair, with an MTU of 1,500."),
    Measure(
        "latency", "From connect to the first byte", loads.latency,
        {"added_p50_us": "added p50 µs", "added_p99_us": "added p99 µs", "p50_us": "p50 µs",
         "p99_us": "p99 µs", "other": "other %"}, [programs.HAPROXY_AUTO, DIRECT],
        [Target(f"Latency added, {rank}", f"added_{rank}_us", (programs.HAPROXY_AUTO,), at_most=1,
                unit="µs") for rank in ("p50", "p99")],
        CAPTURED + UNRESOLVED, finish_round=subtract(DIRECT.name, "p50_us", "p99_us"), rounds=9),
    dns("dns-cached", "A cached DNS answer", False, "Both log every query."),
    dns("dns-denied", "A DNS denial", True,
        "Unbound logs every query; fwctl logs 1,000 denials a second, and counts the rest.",
        rounds=9),
    inspection("inspect-h1", "1.1"),
    inspection("inspect-h2", "2"),
    Measure(
        "start", "Running `true` in a sandbox",
        functools.partial(loads.start_up,
                          on_both_cores=lambda program: program is not programs.SANDBOX_RUNTIME),
        {"ms": "ms", "both_ms": "ms, two cores", "operations": "runs"},
        [programs.BUBBLEWRAP, programs.SANDBOX_RUNTIME],
        [Target("`run -- true`, on two cores", "both_ms", (programs.BUBBLEWRAP,), at_most=1.3,
                unit="ms"),
         Target("`run -- true`", "ms", (programs.BUBBLEWRAP,), at_most=1.3, unit="ms"),
         Target("`run -- true`", "ms", (programs.SANDBOX_RUNTIME,), at_most=1 / 30, unit="ms")],
        "All run unprivileged, so with no cgroup. bubblewrap has a like view of files, but no "
        "network, log, Landlock or seccomp.", origin=None, rounds=14),
    Measure(
        "exec", "Running `true` in a sandbox that is up", loads.exec_in,
        {"ms": "ms", "operations": "runs"}, [programs.BUBBLEWRAP],
        [Target("`exec -- true`", "ms", (programs.BUBBLEWRAP,), at_most=0.7, unit="ms")],
        "bubblewrap makes a sandbox each time. fwctl logs each command and its exit.",
        origin=None, is_recorded=False, rounds=9),
    Measure(
        "trace", "What --trace adds to a build", workspace.traced_build,
        {"traced_ms": "traced ms", "plain_ms": "ms", "programs": "programs"}, [],
        [Target("A build under `--trace`", "traced_ms", over=("without", "plain_ms"), at_most=1.05,
                unit="ms")],
        "Whole runs of make, with fwctl and the compiler on one core.", origin=None,
        is_recorded=False, rounds=9, is_default=False),
    Measure(
        "vm", "A guest kernel, under emulation", vm.boot,
        {"ms": "ms", "cpu_ms": "CPU ms", "job_ms": "job ms"}, [vm.BARE, vm.NO_GUEST],
        [Target("A guest's boot, emulated", "ms", (vm.BARE,), at_most=1.1, unit="ms"),
         Target("CPU for that boot", "cpu_ms", (vm.BARE,), at_most=1.1, unit="ms")],
        "`ms` and `CPU ms` are to the first command's output. The job copies, searches and removes "
        f"{vm.FILES} files in the workspace. The bare guest has no sandbox, and sets up no "
        "network.", origin=None, is_recorded=False, rounds=6, is_default=False),
    Measure(
        "idle", "Memory for an idle tunnel", loads.idle_memory,
        {"pss_kib": "PSS KiB", "heap_kib": "heap KiB", "operations": "tunnels"},
        [programs.HAPROXY_AUTO],
        [Target("Memory for an idle tunnel, heap", "heap_kib", at_most=1, unit="KiB"),
         Target("Memory for an idle tunnel, PSS", "pss_kib", at_most=1, unit="KiB")],
        "User space only. The heap is all resident anonymous memory.", rounds=3),
    Measure(
        "rest", "Memory for a sandbox at rest", loads.memory_at_rest,
        {"pss_mib": "PSS MiB", "anonymous_mib": "anonymous MiB", "rss_mib": "RSS MiB",
         "processes": "processes"}, [],
        [Target("Memory for an idle sandbox, PSS", "pss_mib", at_most=6, unit="MiB")],
        "All of fwctl's processes, without the workload. PSS falls when other programs on this "
        "machine map the same libraries.", origin=None, rounds=6),
    Measure(
        "rules", "A decision, at 50 and at 100,000 rules", loads.decisions,
        {"few_ns": "ns at 50", "many_ns": "ns at 100,000", "cold_ns": "ns, cold"}, [],
        [Target("A decision at 100,000 rules", "many_ns", over=("50 rules", "few_ns"), at_most=1.2,
                unit="ns")],
        "policy_decide alone, built from this tree whatever --fwctl says. Both sizes are asked "
        "about 50 names; `cold` asks about 100,000.", origin=None, setting=None,
        is_recorded=False, rounds=9),
    Measure(
        "growth", "Ten times the open tunnels", loads.tunnel_growth,
        {"few_us": "µs at 1×", "many_us": "µs at 10×",
         "few_mib": "MiB at 1×", "many_mib": "MiB at 10×", "held": "10× is"}, [],
        [Target("Memory with 8,000 open tunnels", "many_mib", over=("800", "few_mib"), at_most=10,
                unit="MiB"),
         Target("CPU for a new tunnel beside them", "many_us", over=("800", "few_us"), at_most=1.2,
                unit="µs")],
        "New tunnels are opened beside the idle ones. Growth of up to 1.2 counts as flat.",
        rounds=6),
    Measure(
        "pause", "The gate's longest pause", pause.pauses,
        {"reload_ms": "in a reload, ms", "seal_ms": "in a seal, ms", "rest_ms": "in neither, ms"},
        [], [Target("The longest pause in a reload", "reload_ms", at_most=10, unit="ms"),
             Target("The longest pause in a seal", "seal_ms", at_most=10, unit="ms")],
        "The longest wait of a client that sends a DNS query each millisecond, beside "
        f"{pause.TUNNELS:,} idle tunnels. The reload replaces {pause.RULES:,} rules. The "
        f"supervisor shares the gate's core, and its clock is moved on for {pause.SEALS} seals.",
        is_recorded=False, rounds=6, seconds=0.5),
    in_workspace(
        "review", "Starting a review of 15,000 files", workspace.review,
        {"ms": "ms", "whole_ms": "`true` ms"}, [workspace.COPY],
        [Target("Starting a review of 15,000 files", "ms", (workspace.COPY,), at_most=1.5,
                unit="ms")],
        "`ms` is the time to the first command, and `true` that of a whole run. cp copies neither "
        ".git nor ignored files."),
    in_workspace(
        "write", "Starting under `write`, in 15,000 files", workspace.write,
        {"ms": "ms", "first_ms": "first run ms", "whole_ms": "`true` ms", "added_ms": "added",
         "added_first_ms": "added, first run", "added_whole_ms": "added, `true`"}, [],
        [Target("Added to a start under `write`", "added_ms", at_most=2, unit="ms"),
         Target("Added to the first such start", "added_first_ms", at_most=2, unit="ms")],
        "`ms` is the time to the first command, and `true` that of a whole run. What is added is "
        "beside the binary of --earlier.", has_earlier=True,
        finish_round=subtract(EARLIER, "ms", "first_ms", "whole_ms")),
    in_workspace(
        "ignored", "What 200,000 ignored files add", workspace.ignored,
        {"review_ms": "review ms", "review_first_ms": "first run", "review_whole_ms": "`true`",
         "write_ms": "write ms", "write_first_ms": "first run", "write_whole_ms": "`true`"}, [],
        [Target("Added to a review by 200,000 ignored files", "review_ms", at_most=50, unit="ms"),
         Target("Added to the first such review", "review_first_ms", at_most=50, unit="ms")],
        "To the same times, in a checkout of 150 files."),
    many_changes("changes", "Memory for 50,000 changes", commits=False),
    many_changes("commit", "Memory for a commit of 50,000 changes", commits=True),
    Measure(
        "log-verify", f"Verifying a log of {logs.RECORDS:,} records", logs.verify, {"ms": "ms"},
        [logs.OPENSSL], [Target("`verify`", "ms", (logs.OPENSSL,), at_most=5, unit="ms")],
        "The gate's writer makes the log: queries, connections, requests and denials, with a seal "
        "for each 1,000 records.", origin=None, is_recorded=False),
    Measure(
        "log-read", "Reading the same log", logs.read,
        {figure: figure.replace("_", " ") for figure in logs.READERS}, [logs.JQ],
        [Target(f"`{arguments.removesuffix(logs.KEY).strip()}`", figure, (logs.JQ,), at_most=0.5,
                unit="ms")
         for figure, (arguments, _) in logs.READERS.items()],
        "jq runs once a round, and that time stands in each column.", origin=None,
        is_recorded=False, rounds=7),
    Measure(
        "pool-streams", "1,000 inspected streams on 10 connections", pool.streams,
        {"connections": "origin connections", "gate_mib": "gate MiB"}, [],
        [Target("Origin connections for 1,000 inspected streams", "connections", at_most=20),
         Target("The gate's memory with those streams open", "gate_mib", at_most=24, unit="MiB")],
        "The origin counts, and answers none until it has all. The memory is the gate's peak RSS.",
        origin=pool.far_end, setting={"inspects": True}, is_recorded=False, rounds=3),
    Measure(
        "pool-burst", "100 inspected HTTP/2 requests, 50 ms from the origin", pool.burst,
        {"ms": "ms"}, [DIRECT],
        [Target("A burst of 100 inspected requests, 50 ms from the origin", "ms", (DIRECT,),
                at_most=1.2, unit="ms")],
        "On one new connection, with its handshakes. The gate has inspected that host before.",
        origin=pool.far_end, setting={"inspects": True}, is_recorded=False, rounds=11),
]
