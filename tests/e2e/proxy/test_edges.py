"""The ends of a run and of its lists, where a byte, a record or an explanation is easily lost."""

import os
import time

import pytest

from lab import wire
from lab.fwctl import allow
from lab.plan import ALLOWED
from lab.waiting import wait_until


def read_slowly(connection):
    total = 0
    while data := connection.recv(20000):
        total += len(data)
        time.sleep(0.05)
    return total


@pytest.mark.slow
def test_an_upload_reaches_a_slow_server_after_the_command_has_exited(fwctl, internet):
    server = internet.serve(read_slowly)
    upload = (f"import socket; s = socket.create_connection(('{ALLOWED.ipv4}', {server.port}));"
              "s.sendall(bytes(1000000))")
    fwctl.run(*allow(f"{ALLOWED.ipv4}:{server.port}"), "/usr/bin/python3", "-c", upload).check()
    assert server.result() == 1000000


def test_a_name_that_a_tunnel_sends_upstream_is_logged_before_the_200(fwctl, internet):
    internet.dns.set("chosen.wild.example", f"A {ALLOWED.ipv4}")
    sandbox = fwctl.sandbox(*allow("*.wild.example"))
    _, response = wire.tunnel(sandbox, "chosen.wild.example", 443)
    assert response.status == 200
    assert sandbox.log.records(event="lookup", host="chosen.wild.example")


def test_a_system_policy_that_cannot_be_read_stops_the_run(fwctl, host):
    host.shell("mkdir -m 700 /etc/fwctl; echo 'network: {}' >/etc/fwctl/fwctl.yaml")
    result = fwctl.run("echo", "ran")
    assert (result.status, result.stdout) == (125, "")
    assert "/etc/fwctl/fwctl.yaml" in result.stderr


@pytest.mark.slow
def test_a_log_whose_reader_stalls_refuses_traffic_and_lets_the_run_end(fwctl, host):
    pipe = host.scratch / "pipe"
    os.mkfifo(pipe)
    pipe.chmod(0o666)
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    flood = ("import contextlib, socket\nfor i in range(400):\n"
             "  with contextlib.suppress(OSError): socket.gethostbyname(f'n{i}.example')\n"
             f"socket.gethostbyname('{ALLOWED.name}')")
    result = fwctl("run", "--log", pipe, *allow(ALLOWED.name), "/usr/bin/python3", "-c", flood)
    os.close(reader)
    assert result.status == 1
    assert "its reader has stopped reading" in result.stderr
    assert host.packets.all() == []


def test_a_log_that_the_command_would_inherit_is_refused(fwctl, host):
    log = host.put(host.scratch / "log", "")
    with open(log, "a") as output:
        result = fwctl.run("echo", "forged", log=log, stdout=output)
    assert result.status == 125
    assert log.read_text() == ""


@pytest.mark.parametrize("command", [["dig"], ["getent", "ahosts"]])
def test_a_name_that_only_looks_like_a_search_expansion_is_explained(fwctl, host, command):
    with open(host.path("/etc/resolv.conf"), "a") as resolv_conf:
        resolv_conf.write("search corp.example\n")
    result = fwctl.run(*command, "api.eu.corp.example")
    assert "denied api.eu.corp.example (" in result.stderr
    assert "corp.example.corp.example" not in result.stderr


def test_the_list_of_denials_says_when_it_is_full(fwctl):
    sandbox = fwctl.sandbox("--quiet")
    for number in range(1026):
        wire.ask(sandbox, f"n{number}.example")
    lines = sandbox.run("cat", sandbox.environment["FWCTL_DENIALS"]).stdout.splitlines()
    assert lines[1024:] == ["further denials are only in the log"]


def test_an_allowed_host_that_cannot_be_reached_is_explained(fwctl):
    sandbox = fwctl.sandbox(*allow(f"{ALLOWED.name}:1"))
    sandbox.run("curl", f"http://{ALLOWED.name}:1/")
    line = f"cannot reach {ALLOWED.name}:1 (Connection refused)"
    wait_until(lambda: line in sandbox.process.stderr, "the explanation")
    assert not sandbox.log.records(verdict="deny")


def test_a_localhost_rule_for_a_port_of_fwctls_own_is_refused(fwctl):
    result = fwctl.run(*allow("localhost:1023"), "echo", "ran")
    assert (result.status, result.stdout) == (125, "")
    assert "localhost:1023 cannot be allowed" in result.stderr
