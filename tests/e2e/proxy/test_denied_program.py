"""Under `run`, a denied program is named in the log, and told on its own standard error."""

import json
import re
import signal

import pytest

from lab import entrances
from lab.fwctl import INIT, allow, allowing, remedy
from lab.plan import ALLOWED, DENIED, INTRANET, OTHER

CURL = "curl -sS"
READ_ONLY = allowing({"host": ALLOWED.name, "methods": ["GET"]})


def python(sandbox, script):
    """Runs it with a lookup at hand that must be denied, and returns what it prints."""
    prelude = ("import json, os, resource, socket, sys\n"
               "def denied(name='denied.example'):\n"
               "    try: socket.getaddrinfo(name, 443)\n"
               "    except socket.gaierror: return\n"
               "    sys.exit(1)\n")
    return json.loads(sandbox.run("python3", "-ISc", prelude + script).check().stdout)


@pytest.mark.parametrize("command, event", [
    (f"{CURL} https://{DENIED.name}/", "dns"),
    (f"dig {DENIED.name}", "dns"),
    (f"dig +tcp {DENIED.name}", "dns"),
    (f"dig @{ALLOWED.ipv6} {DENIED.name}", "dns"),
    (f"{CURL} --resolve {DENIED.name}:443:{DENIED.ipv4} https://{DENIED.name}/", "connect"),
    (f"{CURL} 'http://[{DENIED.ipv6}]:8080/'", "connect"),
    (f"{CURL} -x $FWCTL_PROXY https://{DENIED.name}/", "connect"),
    (f"{CURL} -x socks5h://${{FWCTL_PROXY#*//}} https://{DENIED.name}/", "connect"),
    (f"{CURL} -d x http://{ALLOWED.name}/", "request"),
    (f"{CURL} --http1.1 -d x https://{ALLOWED.name}/", "request"),
    (f"{CURL} --http2 -d x https://{ALLOWED.name}/", "request"),
])
def test_the_program_is_named_and_told_before_it_is_refused(fwctl, command, event):
    sandbox = fwctl.sandbox(policy=READ_ONLY)
    result = sandbox.run("sh", "-c", f"echo $$; exec {command}")
    line, = sandbox.run("cat", sandbox.environment["FWCTL_DENIALS"]).stdout.splitlines()
    assert result.stderr.startswith(f"fwctl: {line}\n") and result.stderr.count("fwctl: ") == 1
    first = sandbox.log.records(event=event, verdict="deny")[0]
    assert first["program"] == f"/usr/bin/{command.split()[0]}"
    assert first["pid"] == int(result.stdout.split()[0])


def test_a_destination_is_told_again_after_a_second(fwctl, clock):
    sandbox = fwctl.sandbox(env=clock.env)
    for _ in range(2):
        assert remedy(DENIED.name) in sandbox.run("dig", DENIED.name).stderr
        assert remedy(OTHER.name) in sandbox.run("dig", OTHER.name).stderr
        clock.advance(sandbox, 1)


@pytest.mark.parametrize("make", [
    "os.pipe()",
    "[end.detach() for end in socket.socketpair()]",
    "[os.mkfifo('f'), os.open('f', os.O_RDONLY | os.O_NONBLOCK), os.open('f', os.O_WRONLY)][1:]",
])
def test_a_pipe_or_socket_gets_the_line_unless_it_is_full_or_closed(fwctl, make):
    sandbox = fwctl.sandbox()
    told, is_blocking = python(sandbox, f"""
reader, writer = {make}
os.dup2(writer, 2)
denied('first.example')
told = os.read(reader, 4096).decode()
os.set_blocking(2, False)
try:
    while True: os.write(2, b'x' * 4096)
except BlockingIOError: os.set_blocking(2, True)
denied('full.example')
os.close(reader)
denied('closed.example')
print(json.dumps([told, os.get_blocking(2)]))""")
    assert told.endswith(remedy("first.example") + "\n") and is_blocking
    for name in ["full.example", "closed.example"]:
        assert "python" in sandbox.log.records(host=name)[0]["program"]
    assert remedy(DENIED.name) in sandbox.run("dig", DENIED.name).stderr


def test_a_file_is_written_only_as_the_program_could(fwctl):
    sandbox = fwctl.sandbox(policy={"limits": {"file_size": 4096}})
    shared, full, read_only = python(sandbox, """
def attempt(name, flags, before):
    with open(name, 'w') as file: file.write(before)
    os.dup2(os.open(name, flags), 2)
    os.lseek(2, 0, os.SEEK_END)
    denied(name + '.example')
    return open(name).read().removeprefix(before), os.lseek(2, 0, os.SEEK_CUR) - len(before)
print(json.dumps([attempt('shared', os.O_WRONLY, 'mine'), attempt('full', os.O_WRONLY, 'x' * 4096),
                  attempt('read-only', os.O_RDONLY, '')]))""")
    assert remedy("shared.example") in shared[0] and shared[1] == len(shared[0])
    assert full == read_only == ["", 0]
    assert sandbox.stop().status == 0


def test_a_terminal_gets_no_line(fwctl):
    sandbox = fwctl.sandbox()
    assert python(sandbox, """
screen, terminal = os.openpty()
os.dup2(terminal, 2)
denied()
os.write(2, b'end')
print(json.dumps(os.read(screen, 4096).decode()))""") == "end"
    assert "pid" in sandbox.log.records(host=DENIED.name)[0]


def test_fwctls_own_standard_error_gets_no_second_line(fwctl):
    run = fwctl.run("--quiet", "--", "dig", DENIED.name).check()
    assert run.stderr == ""
    assert run.log.records(host=DENIED.name)[0]["program"] == "/usr/bin/dig"


def test_a_programs_name_is_only_text(fwctl):
    sandbox = fwctl.sandbox()
    sandbox.run("bash", "-c", r"""p=$'/tmp/"\n\e[2J\xff'; cp /usr/bin/dig "$p"; "$p" a.example""")
    assert sandbox.log.records(host="a.example")[0]["program"].startswith('/tmp/"\n\x1b[2J')
    shown = sandbox.stop().stderr + fwctl("log").check().stdout
    assert "\x1b[2J" not in shown


def test_a_search_that_never_ends_changes_no_verdict(fwctl):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    init = sandbox.process.descendant(INIT)
    init.send_signal(signal.SIGSTOP)
    assert entrances.passes(sandbox, DENIED.name) == entrances.NOWHERE
    assert entrances.passes(sandbox, ALLOWED.name) == entrances.EVERYWHERE
    init.send_signal(signal.SIGCONT)
    assert len(sandbox.log.records(event="dns", host=DENIED.name, verdict="deny")) == 3


def test_a_waiting_program_is_told_what_it_waits_for(fwctl):
    sandbox = fwctl.sandbox("--mode", "ask")
    result = sandbox.run("sh", "-c", f"{CURL} https://{OTHER.name}/ 2>&1 | head -n 1 >said & "
                         "until [ -s said ]; do sleep 0.01; done; cat said")
    assert result.stdout.startswith(f"fwctl: waiting for approval of {OTHER.name}:443; ")


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_a_lookup_counts_once(fwctl, mode):
    lookup = f"dig {DENIED.name} A {DENIED.name} AAAA {DENIED.name} HTTPS"
    run = fwctl.run("--mode", mode, "--", "sh", "-c", f"{lookup}; {lookup}").check()
    assert re.search(rf" 2x (denied|would deny) {DENIED.name} ", run.stderr)
    assert len(run.log.records(host=DENIED.name, same_lookup=True)) == 4
    assert run.log.records(event="end")[0]["totals"]["denials"] == (2 if mode == "enforce" else 0)


def test_a_query_that_fares_otherwise_counts_by_itself(fwctl):
    run = fwctl.run("--mode", "observe", "--fail-on-deny", "--",
                    "dig", INTRANET.name, "HTTPS", INTRANET.name, "A")
    assert run.status == 123 and f"fwctl: denied {INTRANET.name} " in run.stderr
