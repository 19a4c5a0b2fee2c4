"""Times the commands that read the state folder: python3 tests/bench/past.py FWCTL [RUNS]."""

import hashlib
import json
import os
import pathlib
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from typing import Any

ROUNDS = 3
COMMANDS = ["status --all", "status --all --json", "log first", "verify first", "report first",
            "learn first", "log", "prune --dry-run --older-than 1ms", "run true"]


def measure(argv: list[str], folder: pathlib.Path) -> tuple[float, float]:
    """Seconds on the clock, and of CPU."""
    env = os.environ | {"XDG_STATE_HOME": str(folder), "XDG_RUNTIME_DIR": str(folder / "run")}
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    result = subprocess.run(argv, env=env, cwd=folder / "workspace", stdin=subprocess.DEVNULL,
                            stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    wall, after = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    if result.returncode != 0:
        sys.exit(f"{argv}: {result.stderr.decode()}")
    return wall, sum(after[:2]) - sum(before[:2])


def copy_run(records: list[dict[str, Any]], sandbox: str, chain: dict[str, Any]) -> bytes:
    """Under another id and name, with no seal. It moves `chain` on."""
    lines = []
    for record in records:
        if record["event"] != "seal":
            names = {"sandbox": sandbox} | ({"name": "other"} if "name" in record else {})
            lines.append(json.dumps(record | names | chain, separators=(",", ":")).encode())
            chain |= {"seq": chain["seq"] + 1, "prev": hashlib.sha256(lines[-1]).hexdigest()}
    return b"\n".join([*lines, b""])


def fill(program: str, folder: pathlib.Path, runs: int, is_shared: bool) -> None:
    """One real run, named `first`, and then copies of it."""
    measure([program, "run", "--name", "first", "true"], folder)
    logs, shared = folder / "fwctl/logs", folder / "shared.jsonl"
    records = list(map(json.loads, next(logs.iterdir()).read_text().splitlines()))
    first = {"seq": 0, "prev": "0" * 64}
    chain = dict(first)
    with open(shared, "wb") as file:
        for number in range(1, runs):
            log = logs / f"{number:06}.jsonl"
            if is_shared:
                file.write(copy_run(records, log.stem, chain))
                log.symlink_to(shared)
            else:
                log.write_bytes(copy_run(records, log.stem, dict(first)))


def main(program: str, runs: str = "20000") -> None:
    program = os.path.abspath(program)
    for is_shared in (False, True):
        with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
            folder = pathlib.Path(name)
            (folder / "workspace").mkdir()
            (folder / "run").mkdir()
            fill(program, folder, int(runs), is_shared)
            print(f"{runs} runs, {'one shared --log' if is_shared else 'a log each'}")
            for command in COMMANDS:
                walls, cpus = zip(*(measure([program, *command.split()], folder)
                                    for _ in range(ROUNDS)))
                print(f"  {command:34} median {statistics.median(walls):.3f} s, CPU "
                      f"{statistics.median(cpus):.3f} s; CPU of the first {cpus[0]:.3f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
