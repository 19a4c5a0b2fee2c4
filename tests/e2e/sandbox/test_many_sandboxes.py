"""Sandboxes are apart from one another, and each ends whole."""

import os

import pytest

from lab.process import RUN_TIMEOUT, is_dead

COUNT = 100

# Each one takes the same names and the same port, and looks around once all the others have.
TENANT = """
import os, socket, sys
number, *others = sys.argv[1:]
folders = [".", "/tmp", "/run", "/dev/shm", os.environ["HOME"]]
for folder in folders:
    open(f"{folder}/tenant-{number}", "x").close()
servers = [socket.create_server(("127.0.0.1", port)) for port in (8000, 20000 + int(number))]
servers.append(socket.create_server("\\0tenant", family=socket.AF_UNIX))
print("ready", flush=True)
sys.stdin.read()

def answers(other):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", 20000 + int(other))) == 0

print(*{name for folder in folders for name in os.listdir(folder) if name.startswith("tenant-")})
print(*(other for other in others if os.path.exists(f"../{other}")))
print(*(other for other in others if answers(other)))
print(*sorted(int(name) for name in os.listdir("/proc") if name.isdigit()))
"""


def remains(host):
    """The host's processes, mounts and sockets, and the files in its scratch folders."""
    return host.shell("""names=$(ps -e -o comm=); echo "$names" | sort; cat /proc/self/mountinfo
                         find /tmp /run /dev/shm "$1" -path /run/etc -prune -o -type s -print
                         find /tmp /dev/shm ! -type d""", host.home)


@pytest.mark.slow
def test_a_hundred_at_once_are_apart_and_leave_nothing(fwctl, host):
    before = remains(host)
    numbers = list(map(str, range(COUNT)))
    reader, writer = os.pipe()
    with open(reader) as go, open(writer, "w"):
        tenants = [fwctl.start("--", "/usr/bin/python3", "-ISc", TENANT, number, *numbers,
                               cwd=host.put(f"{number}/file", "").parent, stdin=go)
                   for number in numbers]
        for tenant in tenants:
            tenant.wait_for_stdout("ready", RUN_TIMEOUT)
        during = remains(host)
    assert during.count("fwctl-init") == COUNT
    assert sum(line.startswith("/") for line in during.splitlines()) >= COUNT, "control sockets"

    for number, tenant in zip(numbers, tenants):
        assert tenant.check().stdout.splitlines() == [
            "ready", f"tenant-{number}", number, number, "1 2"]
    assert remains(host) == before


@pytest.mark.slow
def test_a_timeout_ends_the_whole_tree(fwctl, host):
    before = remains(host)
    process = fwctl.start("--timeout", "2s", "--", "sh", "-c", """
        trap '' TERM HUP
        (setsid sleep 600 &)
        tail -f /dev/null & kill -STOP $$""")
    tree = [process.descendant(name) for name in ("sh", "sleep", "tail")]
    assert process.wait().status == 124
    assert all(map(is_dead, tree))
    assert "limits.timeout" in process.stderr
    assert process.log.records(event="end", exit_code=124, timed_out=True)
    assert remains(host) == before
