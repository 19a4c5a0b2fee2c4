"""With one of fwctl's processes stopped or held up, edits bind or fail, and timeouts hold."""

import contextlib
import fcntl
import os
import signal

import psutil
import pytest

from lab import entrances, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fence import tables
from lab.fwctl import GATE, INIT, allow
from lab.plan import ALLOWED, DENIED, OTHER, TESTER
from lab.process import is_dead
from lab.terminal import CTRL_Z, PROMPT, Terminal
from lab.waiting import wait_until

FULL_PIPE = "mkfifo pipe; exec 3<>pipe; head -c 65536 /dev/zero >&3"


@contextlib.contextmanager
def stopped(*processes):
    for process in processes:
        process.suspend()
    try:
        yield
    finally:
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()


def supervisor_of(process):
    return process.descendant(GATE).parent()


@pytest.fixture
def terminal(host, program):
    with contextlib.closing(Terminal(host, program)) as terminal:
        yield terminal


@pytest.mark.slow
@pytest.mark.parametrize("edit", ["deny", "remove"])
def test_an_edit_that_a_stopped_sandbox_has_not_taken_fails_and_binds_later(fwctl, edit):
    fwctl("allow", ALLOWED.name).check()
    sandbox = fwctl.sandbox()
    with stopped(supervisor_of(sandbox.process)):
        edited = fwctl(edit, ALLOWED.name)
    assert edited.status == 1
    assert "keeps its old policy until it goes on" in edited.stderr
    sandbox.process.wait_for_stderr("reloaded the policy")
    assert passes(sandbox, ALLOWED.name) == NOWHERE


@pytest.mark.slow
def test_an_edit_after_ctrl_z_binds_before_the_command_goes_on(terminal, host):
    terminal.run(f"fwctl allow {ALLOWED.name}")
    host.put("job.py", f"""if True:
        import signal, socket
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
        print("ready", flush=True)
        signal.sigwait([signal.SIGCONT])
        socket.getaddrinfo("{ALLOWED.name}", 443)""")
    terminal.type("fwctl run -- /usr/bin/python3 job.py\n")
    terminal.expect("ready")
    terminal.type(CTRL_Z)
    terminal.expect(PROMPT)
    terminal.type(f"fwctl deny {ALLOWED.name}; echo status $?; fg\n")
    terminal.expect("status 1", timeout=60)
    terminal.expect("gaierror")
    assert host.packets.all() == []


@pytest.mark.slow
def test_a_stopped_sandbox_does_not_fail_the_edit_of_another_policy(fwctl):
    sandbox = fwctl.sandbox(policy={})
    with stopped(supervisor_of(sandbox.process)):
        fwctl("allow", ALLOWED.name).check()


@pytest.mark.slow
def test_a_sandbox_of_which_nothing_is_known_fails_an_edit(fwctl, host):
    sandbox = fwctl.sandbox(policy={})
    [facts] = host.path(f"/tmp/fwctl-{TESTER.uid}").glob("*-facts.json")
    facts.unlink()
    with stopped(supervisor_of(sandbox.process)):
        edited = fwctl("deny", ALLOWED.name)
    assert edited.status == 1
    assert "run `fwctl reload" in edited.stderr


def test_an_edit_binds_while_standard_error_is_a_full_pipe(fwctl, host, program):
    fwctl("allow", ALLOWED.name).check()
    pipe = host.scratch / "errors"
    os.mkfifo(host.path(pipe))
    os.chown(host.path(pipe), TESTER.uid, TESTER.uid)
    with open(host.path(pipe), "r+b", buffering=0) as reader:
        wrapper = f'#!/bin/sh\nexec {program} "$@" 2>{pipe}'
        fwctl.program = host.put(host.scratch / "piped", wrapper, 0o755)
        sandbox = fwctl.sandbox()
        fwctl.program = program
        reader.write(bytes(fcntl.fcntl(reader, fcntl.F_GETPIPE_SZ)))
        assert passes(sandbox, DENIED.name) == NOWHERE

        fwctl("deny", ALLOWED.name).check()
        assert passes(sandbox, ALLOWED.name) == NOWHERE
        os.set_blocking(reader.fileno(), False)
        wait_until(lambda: f"denied {DENIED.name}".encode() in (reader.read(1 << 20) or b""),
                   "the message that was kept")


@pytest.mark.parametrize("has_policy", [True, False], ids=["changed", "new"])
def test_an_edit_binds_in_a_sandbox_that_was_still_starting(fwctl, host, program, has_policy):
    if has_policy:
        fwctl("allow", OTHER.name).check()
    # The notice of observe mode holds up the start, after the policy was read.
    script = f"""{FULL_PIPE}
        {program} run --mode observe --log {host.scratch}/log -- getent hosts {DENIED.name} 2>&3 &
        while [ ! -e {host.scratch}/log ]; do sleep 0.1; done
        {program} deny {DENIED.name} && head -c 65536 <&3 >/dev/null
        wait $!; echo $?"""
    assert host.run("sh", "-c", script, user=TESTER, cwd=host.workspace).stdout == "2\n"
    assert host.packets.all() == []


def test_a_start_with_no_edit_does_not_reload(fwctl, fences, host):
    fwctl("allow", ALLOWED.name).check()
    assert fwctl.run("--", "true").stderr == ""
    assert "policy of" not in fences.as_root("up", "--closed", cwd=host.workspace).check().stderr


@pytest.mark.slow
def test_an_edit_binds_while_the_gate_is_stopped(fwctl):
    fwctl("allow", ALLOWED.name).check()
    sandbox = fwctl.sandbox()
    with stopped(sandbox.process.descendant(GATE)):
        fwctl("deny", ALLOWED.name).check()
    assert passes(sandbox, ALLOWED.name) == NOWHERE


def test_an_edit_reaches_a_policy_whose_name_is_not_utf8(fwctl, host):
    policy = os.fsdecode(bytes(host.scratch) + b"/caf\xe9.yaml")
    fwctl("allow", "--policy", policy, ALLOWED.name).check()
    sandbox = fwctl.sandbox("--policy", policy)
    assert passes(sandbox, ALLOWED.name) == EVERYWHERE
    fwctl("deny", "--policy", policy, ALLOWED.name).check()
    assert passes(sandbox, ALLOWED.name) == NOWHERE


@pytest.mark.slow
@pytest.mark.parametrize("command", ["down", "up"])
def test_a_stopped_fence_is_not_taken_for_an_absent_one(fences, host, command):
    fence = fences.make().start()
    supervisor = fence.supervisor()
    supervisor.send(signal.SIGSTOP)
    try:
        result = fences.as_root(command)
    finally:
        supervisor.send(signal.SIGCONT)
    assert result.status == 1
    assert "does not answer" in result.stderr
    assert "inet fwctl" in tables(host)


def test_the_files_of_a_killed_fence_are_swept_away(fences, host):
    fence = fences.make()
    fence.write(f"network: {{allow: [{{host: {ALLOWED.name}, methods: [GET]}}]}}")
    name = fence.up().status()["id"]
    assert len(list(host.path("/run/fwctl").glob(f"{name}*"))) == 3
    fence.supervisor().kill()
    fence.down()
    assert list(host.path("/run/fwctl").glob(f"{name}*")) == []


@pytest.mark.slow
@pytest.mark.parametrize("victims", [[INIT], [GATE], [INIT, GATE]], ids="+".join)
def test_a_timeout_holds_and_fwctl_exits(fwctl, victims):
    run = fwctl.start("--timeout", "3", "--", "sleep", "600")
    workload = run.descendant("sleep")
    with stopped(*map(run.descendant, victims)):
        assert run.wait(timeout=30).status == 124
    assert is_dead(workload)
    [end] = run.log.records(event="end", timed_out=True)
    assert "gate_death" not in end


@pytest.mark.slow
def test_a_timeout_holds_while_all_of_fwctl_is_stopped(fwctl):
    run = fwctl.start("--timeout", "3", "--", "sleep", "600")
    workload = run.descendant("sleep")
    with stopped(supervisor_of(run), run.descendant(INIT), run.descendant(GATE)):
        wait_until(lambda: is_dead(workload), "the timeout")
    assert run.wait().status == 124


@pytest.mark.slow
def test_a_timeout_ends_fwctl_though_nobody_reads_its_standard_error(host, program):
    script = f"""{{ {program} run --timeout 2 -- sh -c 'yes >&2' 2>&1; echo $? >status; }} |
        while [ ! -s status ]; do sleep 0.1; done; cat status"""
    assert host.run("sh", "-c", script, user=TESTER, cwd=host.workspace).stdout == "124\n"


def test_a_start_that_an_invalid_edit_refuses_ends_its_log(fwctl, host, program):
    host.put("p.yaml", "mode: observe")
    script = f"""{FULL_PIPE}
        {program} run --policy p.yaml --log {host.scratch}/log -- touch ran 2>&3 &
        while [ ! -e {host.scratch}/log ]; do sleep 0.1; done
        echo 'network: [' >p.yaml; head -c 65536 <&3 >/dev/null
        wait $!; echo $?; ls; {program} verify {host.scratch}/log >/dev/null; echo $?"""
    result = host.run("sh", "-c", script, user=TESTER, cwd=host.workspace)
    assert result.stdout.split() == ["125", "p.yaml", "pipe", "0"]


@pytest.mark.slow
def test_a_timeout_ends_the_wait_for_a_reader_after_the_command_has_ended(host, program):
    script = f"{FULL_PIPE}; {program} run --timeout 8 -- getent hosts {DENIED.name} 2>&3; echo $?"
    result = host.run("sh", "-c", script, user=TESTER, cwd=host.workspace, timeout=30)
    assert result.stdout == "2\n"


@pytest.mark.slow
def test_a_timeout_ends_fwctl_though_nobody_reads_its_terminal(terminal, host):
    status = host.put("status", "")
    terminal.type("fwctl run --timeout 2 -- yes; echo $? >status\n")
    assert wait_until(status.read_text, "fwctl's exit", 30) == "124\n"


def test_approve_does_not_take_keys_typed_before_the_question(fwctl, terminal, host):
    sandbox = fwctl.sandbox("--mode", "ask", *allow(ALLOWED.name))
    terminal.type("fwctl approve\n")
    terminal.expect("waiting for questions")
    terminal.type("a\nr")
    terminal.expect("a\r\nr")
    client = wire.connect(sandbox, OTHER.ipv4, 5432)
    terminal.expect(f"allow {OTHER.ipv4}:5432")
    terminal.type("n\n")
    terminal.expect(f"refused {OTHER.ipv4}:5432")
    with pytest.raises(ConnectionResetError):
        client.recv(1)
    assert host.packets.all() == []
    assert entrances.by_sni(sandbox, ALLOWED.name)
