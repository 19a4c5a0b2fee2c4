"""A sample of the gate's longest pauses. It takes the same arguments as those of loads.py."""

import dataclasses
import functools
import json
import struct
import subprocess
import time

from lab import clock
from lab.waiting import wait_until

from . import loads
from .rig import HERE, NAMES, Failure

RULES, TUNNELS, SEALS = 100_000, 2_000, 3
SEAL_INTERVAL = 10


@functools.cache
def _clock_library(rig):
    return clock.build_library(rig.folder)


def _set_clock(rig, seconds):
    """The file is mapped, so it must not be cut short."""
    path = _clock_library(rig).with_suffix(".so.data")
    path.touch()
    with open(path, "r+b") as file:
        file.write(struct.pack("q", seconds))


def _with_clock(rig, program):
    _set_clock(rig, 0)
    path = rig.folder / "with-clock"
    path.write_text(f'#!/bin/sh\nLD_PRELOAD={_clock_library(rig)} exec {program.program} "$@"\n')
    path.chmod(0o755)
    return dataclasses.replace(program, program=path)


def _longest_wait(client):
    """Since the last call."""
    count = client.stdout.count("\n")
    client.popen.stdin.write(b"\n")
    client.popen.stdin.flush()
    wait_until(lambda: client.stdout.count("\n") > count or not client.running, "the client")
    if not client.running:
        raise Failure(f"the client failed: {client.wait().stderr[-600:]}")
    return float(client.stdout.split()[-1])


def _seal(rig, log):
    for number in range(1, SEALS + 1):
        with open(log, "rb") as file:
            file.seek(0, 2)
            _set_clock(rig, number * SEAL_INTERVAL)
            wait_until(lambda: b'"event":"seal"' in file.read(), "a seal", timeout=30)


def pauses(rig, program, record):
    texts = [json.dumps({"network": {"allow": NAMES + [
        f"{stem}{number}.example" for number in range(RULES - len(NAMES))]}}) for stem in "ab"]

    def reload(text):
        (folder / "policy.yaml").write_text(text)
        rig.start(rig.test_core, folder, program.program, "reload", sandbox).check()

    with _with_clock(rig, program).serving(rig) as service, loads._idle_tunnels(service, TUNNELS):
        folder = service.folder
        with open(folder / "log") as log:
            sandbox = json.loads(log.readline())["sandbox"]
        reload(texts[0])
        client = service.client("/usr/bin/python3", rig.adopt(HERE / "steady.py"), service.resolver,
                                NAMES[0], stdin=subprocess.PIPE)
        figures = {}
        _longest_wait(client)
        for name, action in [("rest_ms", lambda: time.sleep(rig.seconds)),
                             ("seal_ms", lambda: _seal(rig, folder / "log")),
                             ("reload_ms", lambda: reload(texts[1]))]:
            action()
            figures[name] = _longest_wait(client)
        client.popen.stdin.close()
        client.check()
    return figures
