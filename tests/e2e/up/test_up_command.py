"""`fwctl up --user USER -- COMMAND`, a container's entry point."""

import signal

import pytest

from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fence import GATE_UID, tables
from lab.plan import ALLOWED, DENIED, TESTER
from lab.web import page

PATH = {"PATH": "/usr/sbin:/usr/bin:/bin"}


@pytest.fixture
def fence(fences):
    return fences.make().allow(ALLOWED.name)


def entry_point(fence, *command, user=TESTER.name):
    return fence.control.spawn(*fence.command("--user", user, "--", *command), env=PATH)


def test_the_command_is_fenced_from_its_first_instruction(fence, witness):
    process = entry_point(fence, "curl", "-sS", f"https://{DENIED.name}/",
                          f"https://{ALLOWED.name}/").wait()
    assert process.stdout == page(ALLOWED.name), process
    assert witness.arrived() == set()


def test_the_command_gets_the_environment_the_proxy_and_the_denials(fences, fence):
    workload = fences.entry_point(fence, TESTER.name, env=PATH | {"KEPT": "yes"})
    assert workload.environment["KEPT"] == "yes"
    assert passes(workload, ALLOWED.name) == EVERYWHERE
    assert passes(workload, DENIED.name) == NOWHERE
    workload.run("timeout", "10", "sh", "-c",
                 f'until grep -q {DENIED.name} "$FWCTL_DENIALS"; do sleep 0.05; done').check()
    assert workload.run("sh", "-c", 'echo >>"$FWCTL_DENIALS"').status != 0


@pytest.mark.parametrize("user, uid, gid", [
    (TESTER.name, TESTER.uid, TESTER.uid),
    (str(TESTER.uid), TESTER.uid, TESTER.uid),
    ("5000:5001", 5000, 5001),
    ("root", 0, 0),
])
def test_the_command_has_no_capabilities_and_cannot_lift_the_fence(fences, fence, witness,
                                                                   user, uid, gid):
    workload = fences.entry_point(fence, user, env=PATH)
    lines = workload.run("cat", "/proc/self/status").check().stdout.splitlines()
    status = {key: value.split() for key, value in (line.split(":", 1) for line in lines)}
    assert (set(status["Uid"]), set(status["Gid"])) == ({str(uid)}, {str(gid)})
    assert {int(values[0], 16) for key, values in status.items() if key.startswith("Cap")} == {0}
    assert status["NoNewPrivs"] == ["1"]

    assert workload.run("nft", "flush", "ruleset").status != 0
    assert workload.run("setpriv", f"--reuid={GATE_UID}", "true").status != 0
    witness.assert_closed(workload)


def test_a_root_command_cannot_ask_the_supervisor_to_lift_the_fence(fences, fence, fwctl, witness):
    workload = fences.entry_point(fence, "root", env=PATH)
    assert workload.run(fwctl.program, "down").status == 1
    witness.assert_closed(workload)


@pytest.mark.parametrize("command, status", [
    (["true"], 0),
    (["sh", "-c", "exit 7"], 7),
    (["sh", "-c", "kill -KILL $$"], 137),
    (["/etc/passwd"], 126),
    (["no-such-program"], 127),
])
def test_the_status_is_the_commands_and_the_network_stays_closed(fence, witness, command, status):
    assert entry_point(fence, *command).wait().status == status
    assert fence.log.records(event="end", exit_code=status)
    witness.assert_closed(fence)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1],
                         ids=lambda number: number.name)
def test_signals_are_passed_on(fence, number):
    process = entry_point(fence, "sh", "-c", f"trap 'exit 42' {number.value}; echo ready;"
                                             " for _ in $(seq 400); do sleep 0.05; done")
    process.wait_for_stdout("ready")
    process.popen.send_signal(number)
    assert process.wait().status == 42


def test_as_pid_1_it_reaps_orphans(fence, fwctl, host):
    script = "orphan=$(true & echo $!); while [ -e /proc/$orphan ]; do sleep 0.05; done"
    host.run("unshare", "--pid", "--fork", "--mount-proc", fwctl.program,
             *fence.command("--user", TESTER.name, "--", "timeout", "10", "sh", "-c", script),
             env=fence.control.OPTIONS["env"] | PATH).check()


@pytest.mark.parametrize("user", ["no-such-user", f"{TESTER.name}:no-such-group", str(GATE_UID)])
def test_an_unusable_user_runs_nothing(fence, host, user):
    refused = entry_point(fence, "echo", "ran", user=user).wait()
    assert refused.status != 0 and refused.stdout == "", refused
    assert user.split(":")[-1] in refused.stderr
    assert tables(host) == set()
