"""The log is complete, written ahead of the traffic, and a condition for any traffic at all."""

import collections
import datetime
import socket
import time

import dns.message
import pytest

from lab import entrances, hello, servers, wire
from lab.audit import AuditLog
from lab.fwctl import allow
from lab.plan import ALLOWED, DENIED
from lab.waiting import select, wait_until

CURL = ["curl", "-4", "-fsS"]


def test_a_run_is_recorded_from_start_to_end(fwctl):
    script = "curl -4 -fsS https://allowed.example/; exit 7"
    records = fwctl.run(*allow(ALLOWED.name), "--", "sh", "-c", script).log.records()
    events = [record["event"] for record in records if record["event"] != "seal"]
    assert list(dict.fromkeys(events)) == ["start", "dns", "connect", "close", "end"]
    assert len({record["sandbox"] for record in records}) == 1
    for record in records:
        datetime.datetime.strptime(record["time"], "%Y-%m-%dT%H:%M:%S.%fZ")

    allowed = {"host": ALLOWED.name, "verdict": "allow", "rule": ALLOWED.name}
    assert select(records, event="dns", type="A", answers=[ALLOWED.ipv4], **allowed)
    connect, = select(records, event="connect", via="transparent", protocol="tls", port=443,
                      **allowed)
    assert ALLOWED.ipv4 in connect["answers"]
    close, = select(records, event="close", conn=connect["conn"], address=ALLOWED.ipv4)
    assert close["bytes_out"] > 0 and close["bytes_in"] > 0 and close["duration_ms"] >= 0
    assert select(records, event="end", exit_code=7)


@pytest.mark.parametrize("name, verdict", [(ALLOWED.name, "allow"), (DENIED.name, "deny")])
def test_a_request_is_recorded_without_its_secrets(fwctl, name, verdict):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    head = wire.request(name, "Authorization: Bearer hunter2", target="/a/b?token=hunter2")
    wire.exchange(wire.connect(sandbox, ALLOWED.ipv4, 80), head)
    stderr = sandbox.stop().stderr

    connect, = sandbox.log.records(event="connect", protocol="http", host=name, verdict=verdict)
    assert sandbox.log.records(event="request", conn=connect["conn"], method="GET", host=name,
                               path="/a/b", verdict=verdict)
    assert "hunter2" not in sandbox.log.path.read_text() + stderr


def test_hostile_bytes_cannot_forge_or_break_a_record(fwctl):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    for name in ['"}\n{"event":"forged"}', "\xff\xfe\xc0\x80", "\xed\xa0\x80", "\\"]:
        assert not entrances.by_sni(sandbox, name)
    client = wire.connect(sandbox, ALLOWED.ipv4, 80)
    wire.exchange(client, wire.request(ALLOWED.name, target='/"\\\xff'))
    sandbox.stop()
    assert len(sandbox.log.records(event="connect")) == 5
    assert sandbox.log.records(event="forged") == []


def test_a_connection_that_is_open_at_exit_is_closed_in_the_log(fwctl, internet):
    def greet_and_linger(connection):
        connection.sendall(b"hi\n")
        time.sleep(10)

    server = internet.serve(greet_and_linger)
    script = f"read </dev/tcp/{ALLOWED.ipv4}/{server.port}"
    log = fwctl.run(*allow(f"{ALLOWED.ipv4}:{server.port}"), "--", "bash", "-c", script).log
    assert log.wait_for(event="close", bytes_in=3)["seq"] < log.wait_for(event="end")["seq"]


@pytest.mark.parametrize("port, opening, event", [
    (7000, b"", "connect"),
    (8443, hello.for_name(ALLOWED.name), "connect"),
    (8080, wire.request(ALLOWED.name), "request"),
], ids=["tcp", "tls", "http"])
def test_the_record_is_in_the_file_before_the_traffic_arrives(fwctl, internet, port, opening,
                                                              event):
    def count_records(connection):
        wire.read(connection, min(len(opening), 1))
        return len(sandbox.log.records(event=event, verdict="allow"))

    server = internet.serve(count_records, port=port)
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.name}:{port}"))
    address, = wire.resolve(sandbox, ALLOWED.name)
    for index in range(20):
        wire.connect(sandbox, address, port).sendall(opening)
        assert server.result(index) == index + 1


def test_an_existing_log_is_continued(fwctl, host):
    path = host.scratch / "kept.jsonl"
    fwctl.run("--", "true", log=path).check()
    first = path.read_bytes()
    log = fwctl.run(*allow(ALLOWED.name), "--", *CURL, ALLOWED.name, log=path).check().log
    assert path.read_bytes().startswith(first)
    assert len({record["sandbox"] for record in log.records(event="start")}) == 2


def test_the_log_goes_to_the_state_folder_by_default(fwctl, host):
    fwctl("run", "--", "true", env={"XDG_STATE_HOME": host.scratch}).check()
    path, = (host.scratch / "fwctl").rglob("*.jsonl")
    assert AuditLog(path).records(event="end", exit_code=0)


def test_the_workload_cannot_change_a_log_in_its_own_folder(fwctl):
    sandbox = fwctl.sandbox(log="audit.jsonl")
    for attack in ["echo >>audit.jsonl", ": >audit.jsonl", "rm audit.jsonl", "mv audit.jsonl x"]:
        assert sandbox.run("sh", "-c", attack).status != 0, attack
    assert sandbox.log.records(event="start")


@pytest.mark.parametrize("path", ["/etc/audit.jsonl", "/dev/full"])
def test_nothing_runs_without_a_log(fwctl, path):
    result = fwctl("run", "--log", path, "--", "echo", "ran")
    assert (result.status, result.stdout) == (125, "")
    assert path in result.stderr


def test_traffic_stops_while_the_disk_is_full_and_resumes_after(fwctl, host, internet):
    def passes():
        try:
            with wire.connect(sandbox, ALLOWED.ipv4, server.port) as client:
                return wire.echoes(client)
        except ConnectionError:
            return False

    disk = host.scratch / "disk"
    host.shell('mkdir "$1"; mount -t tmpfs -o size=256k tmpfs "$1"', disk)
    server = internet.serve(servers.echo)
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.ipv4}:{server.port}", ALLOWED.name),
                            log=disk / "audit.jsonl")
    filler = host.path(disk / "filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(1 << 20))

    # The log's last page still has room for a few records.
    wait_until(lambda: not passes(), "traffic to stop")
    sandbox.process.wait_for_stderr("cannot write the log")
    assert len(server.visits) <= len(sandbox.log.records(event="connect", verdict="allow"))
    visits = len(server.visits)
    assert not any(passes() for _ in range(5))
    assert wire.resolve(sandbox, ALLOWED.name) == []
    assert (len(server.visits), internet.dns.queries()) == (visits, [])

    filler.unlink()
    wait_until(passes, "traffic to resume", interval=0.1)
    sandbox.process.wait_for_stderr("the log can be written again")
    sandbox.stop().check()
    assert len(server.visits) <= len(sandbox.log.records(event="connect", verdict="allow"))


def test_a_flood_of_denials_is_folded_and_allow_records_are_not(fwctl):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    client = wire.connect(sandbox, "127.0.0.1", 53, socket.SOCK_DGRAM)
    questions = [dns.message.make_query(site.name, "A").to_wire() for site in (DENIED, ALLOWED)]
    for question in questions * 5000:
        client.send(question)
        client.recv(4096)
    sandbox.stop()

    assert len(sandbox.log.records(event="dns", verdict="allow")) == 5000
    denials = sandbox.log.records(verdict="deny")
    assert sum(record.get("count", 1) for record in denials) == 5000
    per_second = collections.Counter(record["time"][:19] for record in denials)
    # A second of the gate's may straddle two of the clock's.
    assert max(per_second.values()) <= 2010
