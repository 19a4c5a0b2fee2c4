"""What is measured, beside what, and against which targets."""

import dataclasses
import functools
import types
from typing import Callable

from . import loads, programs, workspace
from .programs import DIRECT
from .targets import Target, better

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
    is_recorded: bool = True  # by --perf and --syscalls

    def subjects(self, binaries):
        if self.setting is None:
            return [SOURCE_TREE]
        return [dataclasses.replace(binary, **self.setting) for binary in binaries]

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


def dns(name, title, denied, note):
    return Measure(
        name, title, functools.partial(loads.queries, denied=denied),
        {"cpu_us": "CPU µs", "rate": "answers/s", **CORE}, [programs.UNBOUND],
        [better("CPU", "cpu_us", 1.3, programs.UNBOUND)], f"{CAPTURED} {note}")


def inspection(name, version):
    nginx = programs.NGINX_INSPECT
    return Measure(
        name, f"Inspected requests, HTTP/{version}",
        functools.partial(loads.requests, version=version),
        {"rate": "requests/s", "cpu_us": "CPU µs", "packets": "packets", **CORE}, [nginx],
        [Target("requests a second, as a share", "rate", (nginx,), at_least=1)],
        CAPTURED + " Both verify the origin, and speak HTTP/1.1 to it. Where `busy` is well under "
        "100, h2load and the origin set the rate: compare CPU.",
        origin="https", setting={"inspects": True})


def in_workspace(name, *arguments, **options):
    return Measure(f"workspace-{name}", *arguments, origin=None, is_recorded=False, **options)


def many_changes(name, title, commits):
    return in_workspace(
        name, title, functools.partial(workspace.changes, commits=commits),
        {"diff_mib": "diff MiB", "apply_mib": "apply MiB", "diff_s": "diff s",
         "apply_s": "apply s"}, [],
        [Target("diff, MiB", "diff_mib", at_most=64),
         Target("apply, MiB", "apply_mib", at_most=64)],
        "The peak of all processes together, git's included.")


SNI_PEERS = [programs.HAPROXY_AUTO, programs.NGINX_STREAM, programs.SNIPROXY]
TUNNEL_COLUMNS = {"cpu_us": "CPU µs", "rate": "tunnels/s", "packets": "packets", **CORE}

MEASURES = [
    Measure(
        "sni", "A new SNI tunnel", loads.tunnels, TUNNEL_COLUMNS, SNI_PEERS,
        [better("CPU", "cpu_us", 1.1, *SNI_PEERS)], CAPTURED + UNRESOLVED),
    Measure(
        "connect", "A new CONNECT tunnel", loads.connect_tunnels, TUNNEL_COLUMNS,
        [programs.SQUID, programs.SQUID_PLAIN], [better("CPU", "cpu_us", 3, programs.SQUID)],
        "All are connected to directly, and resolve through their caches. fwctl and the first "
        "Squid also check the SNI.", setting={"explicit": True}),
    Measure(
        "bulk", "A download", loads.bulk, {"cpu_s_gb": "CPU s/GB", "gb_rate": "GB/s", **CORE},
        [programs.HAPROXY_SPLICE, DIRECT],
        [better("CPU", "cpu_s_gb", 1, programs.HAPROXY_SPLICE),
         Target("throughput, as a share", "gb_rate", (DIRECT,), at_least=0.8)],
        CAPTURED + " A direct download has both its ends on one core."),
    Measure(
        "latency", "From connect to the first byte", loads.latency,
        {"added_p50_us": "added p50 µs", "added_p99_us": "added p99 µs", "p50_us": "p50 µs",
         "p99_us": "p99 µs", "other": "other %"}, [programs.HAPROXY_AUTO, DIRECT],
        [better("added p50", "added_p50_us", 1, programs.HAPROXY_AUTO),
         better("added p99", "added_p99_us", 1, programs.HAPROXY_AUTO)],
        CAPTURED + UNRESOLVED, finish_round=subtract(DIRECT.name, "p50_us", "p99_us")),
    dns("dns-cached", "A cached DNS answer", False, "Both log every query."),
    dns("dns-denied", "A DNS denial", True,
        "Unbound logs every query; fwctl logs 1,000 denials a second, and counts the rest."),
    inspection("inspect-h1", "1.1"),
    inspection("inspect-h2", "2"),
    Measure(
        "start", "Running `true` in a sandbox", loads.start_up,
        {"ms": "ms", "operations": "runs"}, [programs.BUBBLEWRAP, programs.SANDBOX_RUNTIME],
        [Target("time, as a multiple", "ms", (programs.BUBBLEWRAP,), at_most=1.5),
         better("time", "ms", 30, programs.SANDBOX_RUNTIME)],
        "All run unprivileged, so with no cgroup. bubblewrap has a like view of files, but no "
        "network, log, Landlock or seccomp.", origin=None),
    Measure(
        "exec", "Running `true` in a sandbox that is up", loads.exec_in,
        {"ms": "ms", "operations": "runs"}, [programs.BUBBLEWRAP],
        [Target("time, as a multiple", "ms", (programs.BUBBLEWRAP,), at_most=0.7)],
        "bubblewrap makes a sandbox each time. fwctl logs each command and its exit.",
        origin=None, is_recorded=False),
    Measure(
        "trace", "What --trace adds to a build", workspace.traced_build,
        {"added": "added %", "plain_ms": "ms", "traced_ms": "traced ms", "programs": "programs"},
        [], [Target("added %", "added", at_most=5)],
        "Whole runs of make, with fwctl and the compiler on one core.", origin=None,
        is_recorded=False),
    Measure(
        "idle", "Memory for an idle tunnel", loads.idle_memory,
        {"pss_kib": "PSS KiB", "heap_kib": "heap KiB", "operations": "tunnels"},
        [programs.HAPROXY_AUTO],
        [Target("heap KiB", "heap_kib", at_most=1), Target("PSS KiB", "pss_kib", at_most=1)],
        "User space only. The heap is all resident anonymous memory."),
    Measure(
        "rest", "Memory for a sandbox at rest", loads.memory_at_rest,
        {"pss_mib": "PSS MiB", "anonymous_mib": "anonymous MiB", "rss_mib": "RSS MiB",
         "processes": "processes"}, [], [Target("PSS MiB", "pss_mib", at_most=6)],
        "All of fwctl's processes, without the workload. PSS falls when other programs on this "
        "machine map the same libraries.", origin=None),
    Measure(
        "rules", "A decision, at 50 and at 100,000 rules", loads.decisions,
        {"growth": "growth", "few_ns": "ns at 50", "many_ns": "ns at 100,000",
         "cold_ns": "ns, cold"}, [], [Target("growth", "growth", at_most=1.2)],
        "policy_decide alone, built from this tree whatever --fwctl says. Both sizes are asked "
        "about 50 names; `cold` asks about 100,000.", origin=None, setting=None,
        is_recorded=False),
    Measure(
        "growth", "Ten times the open tunnels", loads.tunnel_growth,
        {"cpu_growth": "CPU growth", "few_us": "µs at 1×", "many_us": "µs at 10×",
         "few_mib": "MiB at 1×", "many_mib": "MiB at 10×", "held": "10× is"}, [],
        [Target("growth of PSS", "memory_growth", at_most=10),
         Target("growth of CPU for a new tunnel", "cpu_growth", at_most=1.2)],
        "New tunnels are opened beside the idle ones. Growth of up to 1.2 counts as flat."),
    in_workspace(
        "review", "Starting a review of 15,000 files", workspace.review,
        {"ms": "ms", "whole_ms": "`true` ms"}, [workspace.COPY],
        [Target("time, as a multiple", "ms", (workspace.COPY,), at_most=1.5)],
        "`ms` is the time to the first command, and `true` that of a whole run. cp copies neither "
        ".git nor ignored files."),
    in_workspace(
        "write", "Starting under `write`, in 15,000 files", workspace.write,
        {"ms": "ms", "first_ms": "first run ms", "whole_ms": "`true` ms", "added_ms": "added",
         "added_first_ms": "added, first run", "added_whole_ms": "added, `true`"}, [],
        [Target("added ms", "added_ms", at_most=2),
         Target("added ms, first run", "added_first_ms", at_most=2)],
        "`ms` is the time to the first command, and `true` that of a whole run. What is added is "
        "beside the binary of --earlier.", has_earlier=True,
        finish_round=subtract(EARLIER, "ms", "first_ms", "whole_ms")),
    in_workspace(
        "ignored", "What 200,000 ignored files add", workspace.ignored,
        {"review_ms": "review ms", "review_first_ms": "first run", "review_whole_ms": "`true`",
         "write_ms": "write ms", "write_first_ms": "first run", "write_whole_ms": "`true`"}, [],
        [Target("added ms", "review_ms", at_most=50),
         Target("added ms, first run", "review_first_ms", at_most=50)],
        "To the same times, in a checkout of 150 files."),
    many_changes("changes", "Memory for 50,000 changes", commits=False),
    many_changes("commit", "Memory for a commit of 50,000 changes", commits=True),
]
