"""Samples of the commands that read a log. They take the same arguments as those of loads.py."""

import functools
import os
import pathlib
import subprocess
import time
import types
from typing import Any

from .rig import Failure, Rig

OPENSSL = types.SimpleNamespace(name="openssl dgst -sha256")
JQ = types.SimpleNamespace(name="jq -c .")

RECORDS = 200_000
KEY = "--key keys/seal.pub.pem"

# figure: the arguments, and what only a run that read the log prints.
READERS = {"log_ms": ("log", b"exit code 0"), "json_ms": ("log --json", b'"event":"end"'),
           "denied_ms": ("log --denied", b"not-allowed"),
           "report_ms": (f"report {KEY}", b"records are chained"),
           "learn_ms": ("learn", b"host49.example")}


@functools.cache
def _folder(rig: Rig) -> pathlib.Path:
    folder = rig.folder / "logs"
    folder.mkdir()
    with open(folder / "log.jsonl", "wb") as log:
        subprocess.run([rig.tool("log"), str(RECORDS), folder / "keys"], stdout=log, check=True)
        os.fsync(log.fileno())
    return folder


def _milliseconds(rig: Rig, command: list[str], proof: bytes) -> float:
    """The log is in the page cache, and the output goes to a file in memory."""
    folder = _folder(rig)
    with open(os.memfd_create("output"), "w+b") as output:
        start = time.monotonic()
        result = subprocess.run(
            ["taskset", "--cpu-list", str(rig.test_core), *command, "./log.jsonl"], cwd=folder,
            env=os.environ | {"XDG_STATE_HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)},
            stdout=output, stderr=subprocess.PIPE)
        elapsed = time.monotonic() - start
        output.seek(0)
        if result.returncode != 0 or proof not in output.read():
            raise Failure(f"{command} did not read the log: {result.stderr.decode()[-600:]}")
    return elapsed * 1e3


def verify(rig: Rig, program: Any, record: Any) -> dict[str, float]:
    if program is OPENSSL:
        return {"ms": _milliseconds(rig, program.name.split(), b"log.jsonl)= ")}
    return {"ms": _milliseconds(rig, [program.program, "verify", *KEY.split()], b"verified: ")}


def read(rig: Rig, program: Any, record: Any) -> dict[str, float]:
    if program is JQ:
        return dict.fromkeys(READERS, _milliseconds(rig, program.name.split(), b'"event":"end"'))
    return {figure: _milliseconds(rig, [program.program, *arguments.split()], proof)
            for figure, (arguments, proof) in READERS.items()}
