"""Each gate is fwctl executed afresh, and takes its policy and keys in one step."""

import concurrent.futures
import contextlib
import errno
import json
import os
import pathlib
import re
import threading
import time

import pytest

from lab import entrances, https, origin
from lab.fwctl import GATE, GATE_STOPPED, INIT, Fwctl, allow, allowing
from lab.origin import Origin
from lab.plan import ALLOWED, DENIED, OTHER, ROOT
from lab.process import is_dead
from lab.serve import DENIED_BY_POLICY, PASSED, PORT, Serve, outcome
from lab.waiting import wait_until

STATE = "memfd:fwctl-state"


def proc(process, name):
    return pathlib.Path(f"/proc/{process.pid}/{name}")


def restart(place):
    """Kills the gate, and returns the next one once it serves."""
    count, gate = len(place.log.records(event="restart")), place.process.descendant(GATE)
    gate.kill()
    wait_until(lambda: len(place.log.records(event="restart")) > count, lambda: f"{place.process}")
    return place.process.descendant(GATE)


def layout(process):
    """Where its program and its stack begin."""
    lines = proc(process, "maps").read_text().splitlines()
    return tuple(next(line.split("-")[0] for line in lines if line.endswith(name))
                 for name in ("/fwctl", "[stack]"))


def memory_holds(process, text):
    with open(proc(process, "mem"), "rb", buffering=0) as memory:
        for region, access, *_ in map(str.split, proc(process, "maps").read_text().splitlines()):
            start, end = (int(address, 16) for address in region.split("-"))
            # Larger ones are a sanitizer's shadow.
            if access.startswith("rw") and end - start < 128 << 20 and \
                    text.encode() in os.pread(memory.fileno(), end - start, start):
                return True
    return False


@pytest.fixture
def copy(program, host):
    """Runs a copy of the program, which a test may replace."""
    path = host.put(host.scratch / "fwctl", program.read_bytes(), 0o700)
    with contextlib.closing(Fwctl(path, host)) as copy:
        copy.tolerate(GATE_STOPPED)
        yield copy


def test_each_gate_has_an_address_layout_of_its_own(fwctl):
    fwctl.tolerate(GATE_STOPPED)
    sandbox = fwctl.sandbox()
    gate = sandbox.process.descendant(GATE)
    layouts = [layout(gate.parent()), layout(gate), layout(restart(sandbox))]
    assert [len(set(addresses)) for addresses in zip(*layouts)] == [3, 3]


def test_the_gate_has_none_of_the_supervisors_memory_or_environment(fwctl):
    sandbox = fwctl.sandbox("--env", "A=from-the-command-line", env={"B": "from-the-environment"})
    gate = sandbox.process.descendant(GATE)
    for text in ("from-the-command-line", "from-the-environment"):
        assert memory_holds(gate.parent(), text) and not memory_holds(gate, text)
    assert memory_holds(gate, "fwctl allow")

    # The gate wipes what it was given, which leaves its length.
    given = [item for item in proc(gate.parent(), "environ").read_bytes().split(b"\0")
             if b"SAN_OPTIONS=" in item]
    assert proc(gate, "environ").read_bytes() == bytes(sum(len(item) + 1 for item in given))
    assert proc(gate, "mem").stat().st_uid == 0, "it is dumpable"


def test_only_the_supervisor_and_the_gate_have_the_shared_state(fwctl):
    sandbox = fwctl.sandbox("--publish", "8000")
    gate = sandbox.process.descendant(GATE)
    assert all(STATE in proc(process, "maps").read_text() for process in (gate, gate.parent()))
    for name in (INIT, "fwctl-janitor", "fwctl-publish"):
        process = sandbox.process.descendant(name)
        assert STATE not in proc(process, "maps").read_text(), name
        assert not any(STATE in os.readlink(link) for link in proc(process, "fd").iterdir()), name


def test_it_works_under_a_file_size_limit_below_the_shared_state(fwctl, host, monkeypatch):
    monkeypatch.setattr("lab.fwctl.USUAL_LIMITS", ["/usr/bin/prlimit", "--fsize=200000"])
    run = fwctl.run("--fail-on-deny", "--", "sh", "-c", "! getent hosts a.example")
    assert run.status == 123
    assert "0x" not in host.shell("ipcs -m")


def test_a_policy_above_that_limit_runs_nothing_and_says_why(fwctl, host, monkeypatch):
    monkeypatch.setattr("lab.fwctl.USUAL_LIMITS", ["/usr/bin/prlimit", "--fsize=200000"])
    rules = (f"host{number}.example" for number in range(10000))
    policy = host.put(host.home / "large.yaml", json.dumps(allowing(*rules)))
    run = fwctl("run", "--policy", policy, "--", "echo", "ran")
    assert (run.status, run.stdout) == (125, "") and "raise `ulimit -f`" in run.stderr, run


def test_a_limit_on_processes_runs_nothing_and_says_why(fwctl, monkeypatch):
    monkeypatch.setattr("lab.fwctl.USUAL_LIMITS", ["/usr/bin/prlimit", "--nproc=1"])
    # LeakSanitizer could not start its thread at the exit.
    run = fwctl("run", "--", "echo", "ran", env={"LSAN_OPTIONS": "detect_leaks=0"})
    assert (run.status, run.stdout) == (125, "") and "raise `ulimit -u`" in run.stderr, run


def test_a_root_command_cannot_attach_the_state_under_that_limit(fwctl, fences, monkeypatch):
    fwctl.tolerate(GATE_STOPPED)
    # Root has no CAP_IPC_OWNER in a container.
    monkeypatch.setattr("lab.fwctl.USUAL_LIMITS", ["/usr/bin/prlimit", "--fsize=200000",
                                                   "/usr/bin/setpriv", "--bounding-set=-ipc_owner"])
    workload = fences.entry_point(fences.make().allow(ALLOWED.name), "root")
    _, segment = workload.run("/bin/cat", "/proc/sysvipc/shm").stdout.splitlines()
    attach = workload.run("/usr/bin/python3", "-c", f"""import ctypes
ctypes.CDLL(None, use_errno=True).shmat({segment.split()[1]}, None, 0)
print(ctypes.get_errno())""")
    assert int(attach.stdout) == errno.EACCES
    restart(workload)
    assert entrances.by_sni(workload, ALLOWED.name)


@pytest.mark.parametrize("successor", [None, "#!/bin/sh\n"], ids=["removed", "replaced"])
def test_a_gate_restarts_after_an_upgrade(copy, host, successor):
    sandbox = copy.sandbox(*allow(ALLOWED.name))
    copy.program.unlink()
    if successor:
        host.put(copy.program, successor, 0o755)
    restart(sandbox)
    assert entrances.by_sni(sandbox, ALLOWED.name) and not entrances.by_sni(sandbox, DENIED.name)


def test_so_does_a_gate_under_a_uid_that_could_not_execute_the_program(copy, host):
    serve = Serve(copy, host, "shared", ("127.0.0.1", PORT), ["--gate-uid", "64000"])
    serve.write(allowing(ALLOWED.name))
    serve.start(user=ROOT)
    copy.program.unlink()
    assert set(restart(serve).uids()) == {64000}
    assert (outcome(serve, ALLOWED.name), outcome(serve, DENIED.name)) == (PASSED, DENIED_BY_POLICY)
    serve.stop().check()


def test_a_gate_loads_no_library_that_the_workload_left_in_its_folder(fwctl):
    fwctl.tolerate(GATE_STOPPED)
    sandbox = fwctl.sandbox(*allow(ALLOWED.name), env={"LD_LIBRARY_PATH": "/nowhere:"})
    sandbox.run("sh", "-c", "echo broken > libc.so.6").check()
    restart(sandbox)
    assert entrances.by_sni(sandbox, ALLOWED.name)


def test_a_start_through_the_loader_runs_nothing_and_says_why(fwctl, monkeypatch):
    loader = re.search(rb"/lib[\w/-]*/ld-[\w.-]+", fwctl.program.read_bytes()[:4096])
    if not loader:
        pytest.skip("the static program has no loader")
    monkeypatch.setattr("lab.fwctl.USUAL_LIMITS", [loader[0].decode()])
    run = fwctl("run", "--", "echo", "ran")
    assert (run.status, run.stdout) == (125, "") and "through ld.so" in run.stderr, run


def test_gates_that_keep_dying_are_restarted_ever_more_slowly(fwctl):
    fwctl.tolerate(GATE_STOPPED)
    sandbox = fwctl.sandbox()

    def pause_after_a_death():
        gate, before = sandbox.process.descendant(GATE), time.monotonic()
        gate.kill()
        wait_until(lambda: is_dead(gate), "the gate to die")
        sandbox.process.descendant(GATE)
        return time.monotonic() - before

    assert any(pause_after_a_death() > 1 for _ in range(20))


def test_no_request_meets_a_new_key_under_the_old_policy(fences, host, internet):
    names = [ALLOWED.name, OTHER.name]
    placeholder = "Bearer fwctl-placeholder-API_KEY"
    server, fence, is_over = Origin(internet), fences.make("run"), threading.Event()

    def give_key_to(name):
        # Many rules make a reload long, and so any gap in it.
        rules = [*({"host": f"{name}:{origin.PORT}", "inspect": True} for name in names),
                 *(f"host{number}.example" for number in range(10000))]
        path = host.put(host.home / "key", f"key-of-{name}")
        fence.write(json.dumps(allowing(
            *rules, secrets=[{"env": "API_KEY", "file": str(path), "hosts": [name]}])))

    def keep_asking(name, client):
        with client:
            while not is_over.is_set():
                response = client.fetch("GET", f"/{name}", f"authorization: {placeholder}")
                assert response.status == 200

    def seen():
        return {(request.target[1:], *request.values("authorization"))
                for request in server.requests}

    proper = {(name, key) for name in names for key in (placeholder, f"Bearer key-of-{name}")}
    give_key_to(names[0])
    fence.start()
    with concurrent.futures.ThreadPoolExecutor() as pool:
        askers = [pool.submit(keep_asking, name,
                              https.connect(fence.place, https.HTTP1, name, origin.PORT))
                  for name in names * 3]
        try:
            for name in names * 8:
                give_key_to(name)
                fence.reload().check()
                wait_until(lambda: (name, f"Bearer key-of-{name}") in seen(), "the key to be sent")
        finally:
            is_over.set()
    for asker in askers:
        asker.result()
    assert seen() <= proper
