"""A detached sandbox's life: `run --detach`, `--owner`, `--status-fd`, `publish` and `down`."""

import os

import pytest

from lab import servers, wire
from lab.fwctl import GATE, GATE_STOPPED, INIT, allowing
from lab.live import Live, StatusLines, detached_processes
from lab.plan import ALLOWED, TESTER
from lab.process import is_dead
from lab.waiting import wait_until
from lab.web import page

pytest_plugins = ["lab.serve"]

CURL = ["curl", "-sS", f"https://{ALLOWED.name}/"]


def wait_for_end(live):
    record = live.log.wait_for(event="end")
    wait_until(lambda: not live.processes("fwctl"), "the supervisor to exit")
    return record


def test_commands_share_one_sandbox(fwctl, host):
    live = Live(fwctl)
    live.exec("sh", "-c", "echo kept >/tmp/note").check()
    assert live.exec("cat", "/tmp/note").stdout == "kept\n"
    assert not host.path("/tmp/note").exists()


def test_a_forgotten_sandbox_shows_in_status(fwctl, host):
    live = Live(fwctl, "--name", "forgotten")
    live.start("sh", "-c", "echo ready; exec sleep 600").wait_for_stdout("ready")
    status = live.status()
    assert (status["detached"], status["workspace"], status["execs"]) == (
        True, str(host.workspace), 1)
    assert "forgotten" in fwctl("status").check().stdout


def test_a_forgotten_sandbox_obeys_its_timeout(fwctl):
    assert wait_for_end(Live(fwctl, "--timeout", "1s"))["timed_out"]


@pytest.mark.slow
def test_the_sandboxs_timeout_ends_its_commands(fwctl):
    for seconds in 2, 8, 32:  # until the command starts in time
        live = Live(fwctl, "--timeout", seconds)
        result = live.exec("sh", "-c", "echo ready; exec sleep 600")
        if result.stdout:
            break
    assert result.status == 124 and "limits.timeout" in result.stderr


@pytest.mark.parametrize("command", [["exec", "gone", "--", "true"], ["publish", "gone", "80"],
                                     ["down", "gone"]])
def test_one_that_has_ended_is_told_from_a_typing_mistake(fwctl, command):
    assert "has ended" not in fwctl(*command).stderr
    live = Live(fwctl, "--name", "gone")
    live.down().check()
    assert f"it has ended, and `fwctl log {live.id}`" in fwctl(*command).stderr


def test_down_prints_what_was_said_meanwhile(fwctl):
    fwctl.tolerate(GATE_STOPPED)
    live = Live(fwctl)
    live.processes(GATE)[0].kill()
    live.log.wait_for(event="restart")
    assert GATE_STOPPED in live.down().check().stderr


def test_down_sends_each_command_one_sigterm(fwctl):
    script = """if True:
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        print("ready", flush=True)
        while True:
            print(signal.sigwaitinfo([signal.SIGTERM]).si_pid, flush=True)"""
    live = Live(fwctl)
    commands = [live.start("/usr/bin/python3", "-ISc", script) for _ in range(6)]
    for command in commands:
        command.wait_for_stdout("ready")
    live.down().check()
    assert {command.wait().stdout for command in commands} <= {"ready\n", "ready\n1\n"}


@pytest.mark.parametrize("command", ["run", "run --detach", "exec"])
def test_status_lines_that_cannot_be_written_are_a_failure(fwctl, command):
    Live(fwctl)
    with open("/dev/full", "w") as full:
        result = fwctl(*command.split(), "--status-fd", full.fileno(), "--", "true",
                       pass_fds=[full.fileno()])
    assert result.status == 125 and "No space left" in result.stderr


def test_it_ends_with_its_command(fwctl, host):
    os.mkfifo(host.workspace / "go")
    live = Live(fwctl, "--", "sh", "-c", "read _ <go; exit 3")
    (host.workspace / "go").write_text("\n")
    assert wait_for_end(live)["exit_code"] == 3


def test_with_no_command_it_ends_at_sigterm(fwctl):
    live = Live(fwctl)
    live.exec("true").check()
    live.processes(INIT)[0].parent().terminate()
    assert wait_for_end(live)["exit_code"] == 0


def test_it_ends_with_its_owner(fwctl, host):
    owner = host.start("sh", "-c", "echo $$; exec sleep 600", user=TESTER)
    owner.wait_for_stdout("\n")
    live = Live(fwctl, "--owner", owner.stdout.strip())
    live.exec("true").check()
    owner.popen.kill()
    wait_for_end(live)
    fwctl("verify", live.log.path.name, cwd=host.scratch).check()


@pytest.mark.parametrize("flags, status, words", [
    (["--", "no-such-program"], 127, "no-such-program"),
    (["--owner", "999999"], 125, "No such process"),
    (["--fail-on-deny"], 125, "leaves no exit code"),
    (["--publish", "1023"], 125, "cannot be published"),
])
def test_one_that_cannot_start_prints_no_id(fwctl, flags, status, words):
    result = fwctl.run("--detach", *flags)
    assert (result.status, result.stdout) == (status, "") and words in result.stderr
    assert "no sandbox of yours is live" in fwctl("exec", "--", "true").stderr


def test_it_keeps_none_of_its_callers_descriptors(fwctl):
    reader, writer = os.pipe()
    with open(reader) as ours:
        with open(writer, "w") as theirs:
            fwctl.run("--detach", stdout=theirs, stderr=theirs, pass_fds=[writer]).check()
        assert fwctl("exec", ours.read().split()[-1], "--", "true").status == 0


def test_down_ends_everything_and_seals_the_log(fwctl, host):
    live = Live(fwctl)
    live.exec("sh", "-c", "trap '' TERM; setsid sleep 600 &").check()
    running = live.start("sh", "-c", "echo ready; exec sleep 600")
    running.wait_for_stdout("ready")
    inside = live.processes("sleep")
    assert "is down" in live.down().check().stderr
    assert inside and all(map(is_dead, inside))
    fwctl("verify", live.log.path.name, cwd=host.scratch).check()
    assert running.wait().status == 143 and "the sandbox has ended" in running.stderr
    events = [record["event"] for record in live.log.records()]
    assert events[:events.index("end")].count("exit") == 2
    wait_until(lambda: not detached_processes(host), "every process to end")


def test_apply_can_follow_down_at_once(fwctl, host):
    host.shell('id=$($1 run --detach --workspace review); $1 exec $id -- sh -c "echo new >file"\n'
               'test ! -e file; $1 down $id; $1 apply $id', fwctl.program, user=TESTER,
               cwd=host.workspace)
    assert (host.workspace / "file").read_text() == "new\n"


def test_a_foreground_run_takes_commands_and_ends_only_by_name(fwctl):
    run = fwctl.start("--name", "front", "sh", "-c", "echo 1 >/tmp/x; echo ready; exec sleep 600")
    run.wait_for_stdout("ready")
    assert fwctl("exec", "--", "cat", "/tmp/x").check().stdout == "1\n"
    fwctl("down")
    fwctl("exec", "front", "--", "true").check()
    fwctl("down", "front").check()
    assert (run.wait().status, run.stdout) == (143, "ready\n")


@pytest.mark.parametrize("command, status", [
    (["exec", "twin", "--", "true"], 125), (["exec", "--", "true"], 125),
    (["publish", "twin", "3000"], 1), (["down", "twin"], 1), (["down"], 1)])
def test_an_ambiguous_name_lists_the_choices(fwctl, command, status):
    twins = [Live(fwctl, "--name", "twin") for _ in range(2)]
    result = fwctl(*command)
    assert result.status == status
    for live in twins:
        assert live.id in result.stderr
        live.exec("true").check()


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_ended_sandbox_is_named_as_such(fwctl, is_killed):
    live = Live(fwctl)
    if is_killed:
        live.processes("fwctl")[0].kill()
        wait_until(lambda: not live.processes("fwctl"), "the supervisor to die")
    else:
        live.down().check()
    for result, status in (live.exec("true"), 125), (live.down(), 1):
        assert result.status == status and "no live sandbox of yours" in result.stderr


def test_a_sandbox_of_another_version_refuses(fwctl, host):
    live = Live(fwctl)
    script = """if True:
        import os, socket, struct, sys
        control = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        control.connect(sys.argv[1])
        control.send(struct.pack("I32s", 6, b"99.0 (exec 9)"))
        reply, files, _, _ = socket.recv_fds(control, 64, 1)
        print(reply[0], os.pread(files[0], 999, 0).decode())"""
    said = host.run("/usr/bin/python3", "-c", script, live.control_socket(), user=TESTER).stdout
    assert said.startswith("1 ") and "this is 99.0 (exec 9); use the same version" in said
    assert not live.log.records(event="exec")


def test_a_fence_and_a_server_take_no_command(fwctl, fences, proxies):
    proxies.make(allowing()).start()
    assert "started by `fwctl serve`" in fwctl("exec", "--", "true").stderr
    fence = fences.make("shared").start()
    for command, status in (["exec", fence.name, "--", "true"], 125), (
            ["publish", fence.name, "3000"], 1):
        result = fences.as_root(*command)
        assert result.status == status and "started by `fwctl up`" in result.stderr


def test_allow_takes_effect_at_once(fwctl, host):
    policy = host.put(host.scratch / "live.yaml", "network:\n  allow:\n    - other.example\n")
    live = Live(fwctl, "--policy", policy)
    assert live.exec(*CURL).status != 0
    assert host.packets.all() == []
    fwctl("allow", "--policy", policy, ALLOWED.name).check()
    assert live.exec(*CURL).check().stdout == page(ALLOWED.name)


def test_a_published_port_cannot_be_allowed_back_to_itself(fwctl, host):
    policy = host.put(host.scratch / "live.yaml", "network:\n  allow:\n    - other.example\n")
    live = Live(fwctl, "--policy", policy)
    fwctl("publish", "3000").check()
    result = fwctl("allow", "--policy", policy, "localhost:3000")
    assert result.status == 1 and "lead back to itself" in result.stderr
    assert live.exec("curl", "-s", "localhost:3000").status == 7


def echo_at(sandbox, port):
    listener = sandbox.socket()
    listener.bind(("127.0.0.1", port))
    listener.listen()
    return servers.Server(listener, servers.echo)


def echoes(host, port):
    with wire.connect(host, "127.0.0.1", port) as client:
        client.sendall(b"x")
        return client.recv(1) == b"x"


@pytest.mark.parametrize("is_late", [False, True], ids=["flag", "command"])
@pytest.mark.parametrize("given, wanted", [("3000", 3000), ("4000:3000", 4000), ("0:3000", None)])
def test_a_port_is_published_where_it_is_asked_for(fwctl, host, is_late, given, wanted):
    live = Live(fwctl, *([] if is_late else ["--publish", given]))
    sandbox = live.sandbox()
    echo_at(sandbox, 3000)
    if is_late:
        assert not host.accepts("127.0.0.1", 3000)
        printed = int(fwctl("publish", live.id, given).check().stdout)
        assert live.log.records(event="publish", port=3000, host_port=printed)
    port, = live.status()["host_ports"]
    assert port == (wanted or port) and echoes(host, port)
    assert fwctl("publish", live.id, given).check().stdout == f"{port}\n"
    live.down().check()
    assert not host.accepts("127.0.0.1", port)


@pytest.mark.parametrize("given, status, words", [
    ("3000", 1, "0:3000 picks a free port"), ("1023", 1, "fwctl itself uses it"),
    ("http", 2, "is not a port"), ("0", 2, "is not a port"), ("1:2:3", 2, "is not a port")])
def test_a_port_that_cannot_be_published_changes_nothing(fwctl, host, given, status, words):
    live = Live(fwctl)
    with host.listen("127.0.0.1", 3000):
        result = fwctl("publish", live.id, given)
    assert (result.status, result.stdout) == (status, "") and words in result.stderr
    assert live.status()["published"] == [] and not live.log.records(event="publish")


@pytest.mark.parametrize("command", ["run", "exec"])
def test_status_lines_tell_of_the_start_each_denial_and_the_exit(fwctl, command):
    if command == "exec":
        Live(fwctl)
    with StatusLines() as lines:
        result = fwctl(command, *lines.flags, "--fail-on-deny", "--", "sh", "-c",
                       "curl -s 203.0.113.12:81; true", pass_fds=[lines.fd])
        ready, denial, end = lines.read()
    assert (ready["event"], result.status) == ("ready", 123) and ready["sandbox"]
    assert (denial["event"], denial["host"], denial["port"]) == ("denial", "203.0.113.12", 81)
    assert end == {"event": "exit", "exit_code": 123, "timed_out": False, "denials": 1}


@pytest.mark.parametrize("command, words", [
    (["run", "--publish", "1023"], "cannot be published"),
    (["run", "--detach", "--publish", "1023"], "cannot be published"),
    (["exec", "missing"], "no live sandbox")])
def test_status_lines_tell_fwctls_failure_from_the_commands(fwctl, command, words):
    with StatusLines() as lines:
        fwctl(*command, *lines.flags, "--", "true", pass_fds=[lines.fd])
        line, = lines.read()
    assert (line["event"], line["exit_code"]) == ("error", 125) and words in line["message"]


def test_a_detached_sandboxs_status_lines_go_on_to_its_end(fwctl):
    with StatusLines() as lines:
        live = Live(fwctl, *lines.flags, pass_fds=[lines.fd])
        assert [line["sandbox"] for line in lines.read()] == [live.id]
        live.exec("curl", "-s", "203.0.113.12:81")
        assert "1 denial" in live.down().check().stderr
        _, denial, end = lines.read()
    assert (denial["exec"], end["event"], end["denials"]) == (1, "exit", 1)


def test_no_command_runs_once_the_log_is_full(fwctl, host):
    live = Live(fwctl, policy={"limits": {"log": "1MiB"}})
    fill = ["true", *["x" * 1000] * 100]
    for count in range(2000):
        result = live.exec("sh", "-c", "echo >>ran", *fill)
        if result.status != 0:
            break
    assert result.status == 125 and "limits.log" in result.stderr
    assert len((host.workspace / "ran").read_text()) == len(live.log.records(event="exec")) >= count
    live.down().check()
    assert live.log.records(event="end")
