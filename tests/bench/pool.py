"""Samples of how inspected streams share origin connections. They are as those of loads.py."""

import pathlib
import re
from typing import Any

from .programs import Service
from .rig import HERE, NAMES, ORIGIN, PAGE, Failure, Rig

ROUND_TRIP_MS = 50
CONNECTIONS, STREAMS = 10, 100


def far_end(rig: Rig, folder: pathlib.Path) -> list:
    nginx = rig.configure("nginx-far.conf", folder)
    return ["/usr/bin/python3", rig.adopt(HERE / "far_relay.py"), ORIGIN, ROUND_TRIP_MS, folder,
            "nginx", "-e", "stderr", "-c", nginx]


def _h2load(service: Service, connections: int, streams: int, path: str = "/") -> float:
    """Returns the milliseconds from its first connect to its last response."""
    count = connections * streams
    text = service.client("h2load", "-c", connections, "-m", streams, "-n", count,
                          "--connection-inactivity-timeout=20",
                          f"--connect-to={service.address}:{service.port}",
                          f"https://{NAMES[0]}{path}").check().stdout
    proofs = [f" {count} succeeded", f" {count} 2xx", f"({count * len(PAGE)}) data", "protocol: h2"]
    if not all(proof in text for proof in proofs):
        raise Failure(f"some responses were wrong:\n{text[-900:]}")
    service.served += count
    time, unit = re.search(r"finished in ([\d.]+)(m?s)", text).groups()
    return float(time) * (1 if unit == "ms" else 1e3)


def burst(rig: Rig, program: Any, record: Any) -> dict[str, float]:
    service = rig.service(program)
    if not service.served:
        _h2load(service, 1, 1)
    return {"ms": _h2load(service, 1, STREAMS)}


def streams(rig: Rig, program: Any, record: Any) -> dict[str, float]:
    visits = rig.folder / "far/visits"
    with program.serving(rig) as service:
        before = visits.stat().st_size
        _h2load(service, CONNECTIONS, STREAMS, f"/together/{CONNECTIONS * STREAMS}")
        status = pathlib.Path(f"/proc/{service.profiled[0]}/status").read_text()
        return {"connections": visits.stat().st_size - before,
                "gate_mib": int(re.search(r"VmHWM:\s*(\d+)", status)[1]) / 1024}
