"""`--trace`: the programs that start, and the connections that they make."""

import json
import os
import platform
import signal

import pytest

from lab import servers
from lab.fwctl import GATE, GATE_STOPPED, allow
from lab.live import Live
from lab.plan import ALLOWED, TESTER

PYTHON = "/usr/bin/python3"
TRUE, SH = os.path.realpath("/bin/true"), os.path.realpath("/bin/sh")
KEY = "made-up-key-0123456789abcdef"
WITH_KEY = {"policy": {"secrets": [{"env": "API_KEY", "hosts": [ALLOWED.name]}]},
            "env": {"API_KEY": KEY}}
COMMAND_MAX = 32 << 10


def spawns(log):
    return [record for record in log.records(event="spawn") if "count" not in record]


def counted(log):
    return sum(record.get("count", 0) for record in log.records(event="spawn"))


def trace(fwctl, script, *flags, **options):
    return fwctl.run("--trace", *flags, "--", "sh", "-c", script, **options).check()


def trace_python(fwctl, script, *flags, **options):
    return fwctl.run("--trace", *flags, "--", PYTHON, "-c", script, **options).check()


def test_without_the_flag_nothing_is_traced(fwctl):
    log = fwctl.run(*allow(ALLOWED.name), "--", "curl", "-sS", ALLOWED.name).check().log
    assert log.records(event="spawn") == []
    assert "trace" not in log.wait_for(event="start")
    assert "program" not in log.wait_for(event="connect")
    assert "changes" not in log.wait_for(event="end")


def test_programs_form_a_tree(fwctl, host):
    script = "echo $$; (cd /tmp; env true 'a b' ''; :); :"
    run = trace(fwctl, script)
    shell, env, true = spawns(run.log)
    assert run.log.wait_for(event="start")["trace"] is True
    assert (shell["program"], shell["command"], shell["cwd"], shell["pid"], shell["parent"]) == (
        SH, ["sh", "-c", script], str(host.workspace), int(run.stdout), 0)
    assert (env["cwd"], env["parent"]) == ("/tmp", shell["pid"])
    assert (true["program"], true["command"], true["pid"], true["parent"]) == (
        TRUE, ["true", "a b", ""], env["pid"], shell["pid"])
    assert not {"exec", "truncated"} & {*shell, *env, *true}


def test_an_attempt_that_fails_is_no_program(fwctl):
    run = trace(fwctl, """
        echo 'echo ran' >plain; echo '#!/absent' >orphan; chmod +x orphan; mkdir folder
        for name in ./absent ./plain ./orphan ./folder ./plain/x absent; do env $name; done; :""")
    assert run.stdout == ""
    assert [r["command"][0] for r in spawns(run.log)] == ["sh", "chmod", "mkdir", *["env"] * 6]
    assert spawns(fwctl.run("--trace", "--", "absent").log) == []


@pytest.mark.parametrize("call, file", [
    ("os.execve(os.open('/bin/true', os.O_RDONLY), ['it'], {})", TRUE),
    ("os.execv('/dev/fd/%d' % os.open('/bin/true', os.O_RDONLY), ['it'])", TRUE),
    ("os.chdir('/bin'); os.execv('./true', ['it'])", TRUE),
    ("os.execv('/proc/self/exe', ['it', '-V'])", os.path.realpath(PYTHON)),
    ("os.execv('/tmp/script', ['it'])", "/tmp/script"),
    ("fd = os.memfd_create('copy'); os.write(fd, open('/bin/true', 'rb').read());"
     "os.execve(fd, ['it'], {})", "/memfd:copy (deleted)"),
    ("threading.Thread(target=os.execv, args=('/bin/true', ['it'])).start()", TRUE),
], ids=["fexecve", "dev-fd", "relative", "self", "script", "memfd", "thread"])
def test_a_program_is_found_however_it_is_named(fwctl, call, file):
    first, second = spawns(trace_python(fwctl, f"""import os, threading
with open('/tmp/script', 'w') as script: script.write('#!/bin/sh')
os.chmod('/tmp/script', 0o755)
{call}""").log)
    assert (second["program"], second["command"][0], second["pid"]) == (file, "it", first["pid"])


def test_a_program_that_cannot_be_read_still_has_a_record(fwctl):
    first, second = spawns(trace_python(fwctl, """import ctypes, os
PR_SET_DUMPABLE = 4
ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0)
os.execvp('true', ['true'])""").log)
    assert (second["command"], second["truncated"], second["pid"]) == ([], True, first["pid"])


def test_a_nested_sandbox_has_its_own_root(fwctl):
    inner = "mount -t tmpfs none /tmp; cp /bin/true /tmp/it; /tmp/it"
    run = trace(fwctl, f"unshare -rm sh -c '{inner}'", "--nested")
    assert spawns(run.log)[-1]["program"] == "/tmp/it"


@pytest.mark.tools
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it is x86's second ABI")
def test_a_static_program_of_32_bits_is_seen(fwctl, host):
    host.put(host.workspace / "old.s", """
        .globl _start
        _start: mov $11, %eax; mov $path, %ebx; mov $words, %ecx; xor %edx, %edx; int $0x80
        .data
        path: .asciz "/bin/true"
        words: .long path, path, 0\n""")
    run = trace(fwctl, "as --32 -o old.o old.s && ld -m elf_i386 -o old old.o && ./old")
    assert spawns(run.log)[-1]["command"] == ["/bin/true", "/bin/true"]


@pytest.mark.tools
@pytest.mark.parametrize("debugger", ["strace -f -o /dev/null", "gdb -batch -ex run --args"])
def test_a_debugger_works(fwctl, debugger):
    run = trace(fwctl, f"{debugger} /bin/echo debugged")
    assert "debugged\n" in run.stdout
    assert ["/bin/echo", "debugged"] in [
        [r["command"][0].removeprefix("/usr"), *r["command"][1:]] for r in spawns(run.log)]


@pytest.mark.tools
def test_the_leak_sanitizer_works(fwctl, host):
    host.put(host.workspace / "leak.c",
             "#include <stdlib.h>\nint main(void) { for (int i = 0; i < 9; i++) malloc(9); }")
    run = trace(fwctl, "gcc -w -fsanitize=address -o leak leak.c && ! ./leak 2>&1")
    assert "detected memory leaks" in run.stdout


def test_each_exec_has_its_programs_before_its_exit(fwctl):
    live = Live(fwctl, "--trace")
    for process in [live.start("sh", "-c", f"/bin/true {n}; :") for n in range(8)]:
        process.check()
    for begun in live.log.wait_for_many(8, event="exec"):
        _, shell, true, end = live.log.records(exec=begun["exec"])
        assert (shell["command"], shell["parent"]) == (begun["command"], 0)
        assert (" ".join(true["command"]) + "; :", true["parent"]) == (
            begun["command"][2], shell["pid"])
        assert end["event"] == "exit"


def test_each_connection_names_its_program(fwctl):
    live = Live(fwctl, "--trace", *allow(ALLOWED.name))
    live.exec("sh", "-c", f"""
        curl -s https://{ALLOWED.name}/; curl -s -x $FWCTL_PROXY http://{ALLOWED.name}/
        for i in 1 2; do curl -s -x $FWCTL_PROXY https://other.example/; done; :""").check()
    curls, connects = spawns(live.log)[1:], live.log.wait_for_many(4, event="connect")
    assert [record["verdict"] for record in connects] == ["allow", "allow", "deny", "deny"]
    for curl, connect in zip(curls, connects, strict=True):
        assert (connect["program"], connect["pid"], connect["exec"]) == (
            "/usr/bin/curl", curl["pid"], 1)
        assert curl["seq"] < connect["seq"]


def test_an_inspected_connection_names_its_program(fwctl):
    log = trace(fwctl, f"curl -sS --http2 https://{ALLOWED.name}/",
                policy={"network": {"allow": [{"host": ALLOWED.name, "inspect": True}]}}).log
    assert log.wait_for(event="connect", inspected=True)["pid"] == spawns(log)[-1]["pid"]


def test_a_burst_from_a_fork_is_named_for_its_program(fwctl, internet):
    port = internet.serve(servers.speak_first).port
    log = trace_python(fwctl, f"""import os, socket
if os.fork() == 0:
    clients = [socket.create_connection(('{ALLOWED.ipv4}', {port})) for _ in range(100)]
    for client in clients: client.recv(1)
else:
    os.wait()""", *allow(f"{ALLOWED.ipv4}:{port}")).log
    assert [r.get("pid") for r in log.records(event="connect")] == [spawns(log)[0]["pid"]] * 100


def test_what_is_sent_just_before_the_exit_still_arrives(fwctl, internet):
    server = internet.serve(servers.capture)
    trace_python(fwctl, f"""import os, socket
socket.create_connection(('{ALLOWED.ipv4}', {server.port})).send(b'last words')
os._exit(0)""", *allow(f"{ALLOWED.ipv4}:{server.port}"))
    assert server.result() == b"last words"


def test_credentials_are_masked_in_every_command(fwctl):
    words = ["sh", "-c", "read -r _; :", f"key={KEY}", "https://me:word@host.example/"]
    live = Live(fwctl, "--trace", "--", "sh", "-c", "sleep 600", *words[3:], **WITH_KEY)
    live.exec(*words).check()
    live.log.wait_for(event="spawn", command=["sleep", "600"])
    shown = [r for r in live.log.records() if len(r.get("command", [])) == 5]
    assert sorted(r["event"] for r in shown) == ["exec", "spawn", "spawn", "start"]
    assert {tuple(r["command"][3:]) for r in shown} == {("key=***", "https://***@host.example/")}
    assert KEY not in json.dumps([live.log.records(), live.status()])


@pytest.mark.parametrize("credential, shown", [(KEY, "***"), ("a://me:long-word@b", "a://***")])
@pytest.mark.parametrize("prefix", [[], ["env"]], ids=["first", "later"])
def test_a_cut_shows_no_part_of_a_credential(fwctl, prefix, credential, shown):
    padding = "x" * (COMMAND_MAX - len("true ") - 10)
    run = fwctl.run("--trace", "--", *prefix, "true", padding + credential + "y" * 50_000, "more",
                    **WITH_KEY).check()
    last = spawns(run.log)[-1]
    assert (last["command"], last["truncated"]) == (["true", padding + shown], True)


def test_a_flood_is_summed_and_leaves_room_for_traffic(fwctl):
    run = trace(fwctl, f"for i in $(seq 300); do /bin/true; done; curl -sS {ALLOWED.name}",
                *allow(ALLOWED.name), policy={"limits": {"log": "100KiB"}})
    assert len(spawns(run.log)) + counted(run.log) == 303
    assert counted(run.log) > 0
    assert run.stderr.count("the trace is incomplete") == 1
    assert run.log.records(event="connect", verdict="allow")


def test_a_new_gate_goes_on_with_the_trace(fwctl):
    fwctl.tolerate(GATE_STOPPED)
    sandbox = fwctl.sandbox("--trace")
    sandbox.process.descendant(GATE).send_signal(signal.SIGKILL)
    sandbox.log.wait_for(event="restart")
    sandbox.run("true", "afterwards")
    sandbox.log.wait_for(event="spawn", command=["true", "afterwards"])


def test_the_trace_takes_none_of_the_workloads_pids(fwctl):
    run = trace(fwctl, "/bin/true; :", "--pids", "2")
    assert len(spawns(run.log)) == 2
    assert run.log.wait_for(event="start")["boundaries"]["resources"]["pids"] == 2


@pytest.mark.parametrize("policy", [
    {"limits": {"open_files": 16, "file_size": "1KiB"}},
    {"process": {"commands": ["sh", "true"], "deny_syscalls": ["ptrace", "process_vm_readv"]}},
], ids=["limits", "process"])
def test_other_bounds_leave_the_trace_whole(fwctl, policy):
    run = trace(fwctl, "/bin/true; :", policy=policy)
    assert [record["program"] for record in spawns(run.log)] == [SH, TRUE]


def test_a_trace_that_cannot_be_applied_stops_the_start(fwctl):
    run = fwctl.run("--trace", "--", "echo", "ran",
                    policy={"process": {"deny_syscalls": ["seccomp"]}})
    assert (run.status, run.stdout) == (125, "")
    assert "cannot deny seccomp" in run.stderr


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the call has x86-64's number")
def test_a_second_listener_stops_the_start(fwctl, host):
    listen_and_execute = """import ctypes, os, struct, sys
libc, allow_all = ctypes.CDLL(None), ctypes.c_buffer(struct.pack('HBBI', 6, 0, 0, 0x7fff0000))
SECCOMP, SET_FILTER, NEW_LISTENER, NO_NEW_PRIVS = 317, 1, 8, 38
libc.prctl(NO_NEW_PRIVS, 1, 0, 0, 0)
program = struct.pack('HP', 1, ctypes.addressof(allow_all))
os.set_inheritable(libc.syscall(SECCOMP, SET_FILTER, NEW_LISTENER, program), True)
sys.exit(os.spawnv(os.P_WAIT, sys.argv[1], sys.argv[1:]))"""
    run = host.run(PYTHON, "-c", listen_and_execute, fwctl.program, "run", "--trace", "--", "echo",
                   user=TESTER, cwd=host.workspace)
    assert (run.status, run.stdout) == (125, "")
    assert "the kernel allows only one" in run.stderr


def test_up_refuses_the_key(fences, host):
    policy = host.put(host.scratch / "trace.yaml", "process: {trace: true}")
    result = fences.as_root("up", "--policy", policy)
    assert result.status == 1
    assert "`up` cannot apply process.trace" in result.stderr
