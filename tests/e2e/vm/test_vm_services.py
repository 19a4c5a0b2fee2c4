"""What a sandbox offers its commands, and the bounds on them, when they run in a guest."""

import contextlib
import json
import pathlib
import random
import re
import signal
import socket
import urllib.parse

import pytest

from lab import origin, servers, wire
from lab.fwctl import allow, remedy
from lab.live import StatusLines
from lab.opener import Opener
from lab.plan import ALLOWED, DENIED, TESTER
from lab.vm import MONITOR, PATIENCE
from lab.waiting import select, wait_until
from lab.web import page

NOISE = random.Random(2).randbytes(1 << 20)
SECRET = "lab-value-4f1c9a7e52d8"
SPIN = "ulimit -St 1; while :; do :; done"
PYTHON = ["/usr/bin/python3", "-ISc"]

# On each of ADDRESS,PORT in turn, it sends back all that it got before the client's half-close.
SERVE = """
import socket, sys
listeners = [socket.create_server((address, int(port)), family=socket.AF_INET6 if ":" in address
                                  else socket.AF_INET)
             for address, port in (place.split(",") for place in sys.argv[1:])]
print("listening", flush=True)
for listener in listeners:
    with listener.accept()[0] as client:
        client.sendall(client.makefile("rb").read())
"""

# An HTTP server for one request, on a Unix socket.
ANSWER = r"""
import socket, sys
listener = socket.create_server(sys.argv[1], family=socket.AF_UNIX)
print("listening", flush=True)
client = listener.accept()[0]
client.recv(4096)
client.sendall(b"HTTP/1.0 200 OK\r\n\r\nhi")
"""


def assert_served(host, port):
    with wire.connect(host, "127.0.0.1", port) as client:
        client.settimeout(PATIENCE)
        client.sendall(NOISE)
        client.shutdown(socket.SHUT_WR)
        assert servers.capture(client) == NOISE


def check_denials(guest, internet):
    with StatusLines() as status:
        denied = guest.exec("sh", "-c", f"curl -s http://{DENIED.name}/; true",
                            flags=["--fail-on-deny", *status.flags], pass_fds=[status.fd])
        assert denied.status not in (0, 125) and remedy(DENIED.name) in denied.stderr, denied
        assert select(status.read(), event="denial", host=DENIED.name)
    assert DENIED.name in guest.shell('cat "$FWCTL_DENIALS"')
    assert DENIED.name not in internet.dns.names()
    records = guest.log.records(host=DENIED.name, verdict="deny")
    assert records and not any("program" in record for record in records)


def check_localhost(guest, policy, first):
    def greeting(address, server):
        return guest.exec("bash", "-c", f"head -n 1 </dev/tcp/{address}/{server.port}").stdout

    second = guest.host.serve(servers.speak_first, "127.0.0.1")
    assert greeting("127.0.0.1", first) == greeting("::1", first) == servers.GREETING.decode()
    assert greeting("127.0.0.1", second) == "" and second.visits == []
    guest.fwctl("allow", "--policy", policy, f"localhost:{second.port}").check()
    assert greeting("127.0.0.1", second) == servers.GREETING.decode()


def check_ports(guest, opener):
    server = guest.start(*PYTHON, SERVE, "127.0.0.1,3000", "::1,3001", "127.0.0.1,3002")
    server.wait_for_stdout("listening", PATIENCE)
    assert_served(guest.host, 3000)
    guest.fwctl("publish", guest.id, "4001:3001").check()
    assert_served(guest.host, 4001)

    callback = urllib.parse.quote("http://localhost:3002/", safe="")
    login = f"https://login.example/?redirect_uri={callback}"
    assert guest.exec("xdg-open", "https://unlisted.example/").status != 0
    guest.exec("xdg-open", login).check()
    assert opener.wait_for() == [login]
    assert_served(guest.host, 3002)
    assert server.wait(PATIENCE).status == 0


def start_agent(host, forge):
    env = {"SSH_AUTH_SOCK": str(host.scratch / "agent"), "PATH": "/usr/bin:/bin"}
    host.start("ssh-agent", "-Da", env["SSH_AUTH_SOCK"], user=TESTER).wait_for_stdout("Agent pid")
    host.run("ssh-add", host.put(host.scratch / "key", forge.client_key, 0o600), user=TESTER,
             env=env).check()
    host.put(host.home / ".ssh/known_hosts", f"{ALLOWED.name} {forge.host_key}")
    return env


def test_the_services_of_a_sandbox(vms, host, internet):
    opener, api = Opener(host), origin.Origin(internet)
    local = host.serve(servers.speak_first, "127.0.0.1")
    granted = host.scratch / "granted"
    host.start(*PYTHON, ANSWER, granted, user=TESTER).wait_for_stdout("listening")
    policy = host.put(host.scratch / "live.yaml", f"network:\n  allow:\n    - {ALLOWED.name}:22\n")
    owner = host.start("sh", "-c", "echo $$; exec sleep 1000", user=TESTER)
    owner.wait_for_stdout("\n")
    with open(policy, "a") as file:
        for key, value in {"browser": ["login.example"], "ssh": {"hosts": [ALLOWED.name]},
                           "secrets": [{"env": "API_KEY", "hosts": [ALLOWED.name]}],
                           "filesystem": {"sockets": [str(granted)]}}.items():
            file.write(f"{key}: {json.dumps(value)}\n")
    guest = vms.live(
        "--policy", policy, "--publish", 3000, "--owner", owner.stdout.strip(),
        *allow(ALLOWED.name, f"{ALLOWED.name}:{origin.PORT}", f"localhost:{local.port}"),
        env=opener.env | start_agent(host, internet.forge) | {"API_KEY": SECRET})

    check_denials(guest, internet)
    check_localhost(guest, policy, local)
    check_ports(guest, opener)
    assert guest.shell(f'curl -sS -x "$FWCTL_PROXY" https://{ALLOWED.name}/') == page(ALLOWED.name)
    assert guest.shell('curl -sS --unix-socket "$1" http://socket.example/', granted) == "hi"

    assert SECRET not in guest.shell(
        f'env; curl -fsS -H "Authorization: Bearer $API_KEY" https://{ALLOWED.name}:{origin.PORT}/')
    assert ("authorization", f"Bearer {SECRET}") in api.requests[0].fields

    assert "HEAD" in guest.shell(f"git ls-remote git@{ALLOWED.name}:project.git")
    guest.log.wait_for(event="ssh", action="login", verdict="allow")

    owner.popen.kill()
    wait_until(lambda: guest.log.records(event="end"), "the end of the sandbox", PATIENCE)


@pytest.mark.sanitized
def test_what_was_sent_just_before_the_exit_arrives(vms, host, internet):
    near, far = host.serve(servers.capture, "127.0.0.1"), internet.serve(servers.capture)
    host.put("noise", NOISE)
    vms.run(*allow(f"localhost:{near.port}", f"{ALLOWED.ipv4}:{far.port}"), "--", "bash", "-c",
            f"cat noise >/dev/tcp/127.0.0.1/{near.port} &"
            f"cat noise >/dev/tcp/{ALLOWED.ipv4}/{far.port}; wait").check()
    assert near.result() == NOISE and far.result() == NOISE


def test_a_home_behind_a_link_is_writable(vms, host):
    link = host.scratch / "home"
    link.symlink_to(host.home)
    run = vms.run("--", "sh", "-ec", "echo new >~/file; cat ~/file", env={"HOME": link})
    assert run.check().stdout == "new\n" and not (host.home / "file").exists()


def test_a_kill_for_want_of_memory_is_named(vms):
    run = vms.run("--", "tail", "/dev/zero", memory="256MiB")
    assert run.status == 128 + signal.SIGKILL and "limits.memory (256 MiB)" in run.stderr, run


def test_the_bounds_on_processes_hold_for_a_user(vms):
    guest = vms.live(policy={
        "limits": {"pids": 8, "open_files": 24, "file_size": "64KiB", "cpu_time": "10m"},
        "process": {"deny_syscalls": ["mkdir", "mkdirat"], "commands": ["sh", "sleep", "head",
                                                                        "mkdir"]}})
    assert guest.shell("ulimit -Hn; ulimit -St") == "24\n600\n"
    monitor, = guest.processes(MONITOR)
    limits = pathlib.Path(f"/proc/{monitor.pid}/limits").read_text()
    assert not re.search(r"cpu time +600 |open files +24 |file size +65536 ", limits)
    assert re.search(r"core file size +[01] +[01] ", limits)
    recorded = guest.log.records(event="start")[0]["boundaries"]["resources"]
    assert recorded["applies_to"] == "monitor" and not recorded["core_dumps"]
    assert re.search(rf"open files +\d+ +{recorded['open_files']} ", limits)
    assert recorded.keys().isdisjoint({"file_size_bytes", "cpu_time_ms"})
    held = set()
    for link in pathlib.Path(f"/proc/{monitor.pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # the guest has closed a file meanwhile
            held.add(link.readlink().name)
    assert [name for name in held if name.startswith("mnt:")], held
    assert guest.exec("sh", "-c", "head -c 70000 /dev/zero >big").status == 128 + signal.SIGXFSZ
    assert (guest.host.workspace / "big").stat().st_size == 64 << 10
    assert guest.exec("sh", "-c", SPIN).status == 128 + signal.SIGXCPU
    assert "not permitted" in guest.exec("mkdir", "new").stderr
    assert not (guest.host.workspace / "new").exists()
    assert guest.exec("id").status == guest.exec("sh", "-c", "/usr/bin/id").status == 126
    crowd = guest.exec("sh", "-c", "for n in 1 2 3 4 5 6 7 8 9; do sleep 1000 & echo $n; done")
    assert crowd.stdout.split()[-1] == "7" and "fork" in crowd.stderr, crowd
