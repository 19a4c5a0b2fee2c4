"""The lab itself, with no fence. A test that nothing arrived is worth only as much as these."""

import socket
import subprocess
import sys

import psutil
import pytest

from lab import forge, servers
from lab.packets import Packet
from lab.plan import ALLOWED, DENIED, TESTER, family_of
from lab.process import is_dead
from lab.resolver import Query
from lab.waiting import wait_until
from lab.web import page


def test_an_idle_host_sends_nothing(host):
    host.shell("sleep 0.2")
    assert host.packets.all() == []


@pytest.mark.parametrize("address", DENIED.addresses)
def test_a_single_packet_is_recorded(host, address):
    with host.socket(family_of(address), socket.SOCK_DGRAM) as sender:
        sender.sendto(b"hello", (address, 9))
    assert host.packets.all() == [Packet("udp", address, 9)]


def test_a_query_is_recorded_in_its_own_case(host, internet):
    assert host.shell("dig +short Allowed.example A").split() == [ALLOWED.ipv4]
    assert internet.dns.queries() == [Query("Allowed.example", "A")]


def test_records_can_be_changed(host, internet):
    internet.dns.set("alias.example", "CNAME allowed.example.")
    internet.dns.set(ALLOWED.name, DENIED.ipv4)
    assert host.shell("dig +short alias.example").split() == ["allowed.example.", DENIED.ipv4]


@pytest.mark.parametrize("family, address", [("-4", ALLOWED.ipv4), ("-6", ALLOWED.ipv6)])
def test_the_web_server_is_trusted_and_keeps_a_record(host, internet, family, address):
    assert host.shell(f"curl -sS {family} https://allowed.example/") == page(ALLOWED.name)
    internet.web.wait_for(sni=ALLOWED.name, address=address, protocol="HTTP/2.0")


@pytest.mark.parametrize("url", ["https://allowed.example/git/project.git",
                                 "git@allowed.example:project.git"])
def test_the_repository_can_be_cloned(host, internet, url):
    host.put(host.home / ".ssh/id_ed25519", internet.forge.client_key, mode=0o600)
    host.put(host.home / ".ssh/known_hosts", f"{ALLOWED.name} {internet.forge.host_key}")
    host.run("git", "clone", url, user=TESTER, cwd=host.workspace).check()
    assert (host.workspace / "project/README").read_text() == forge.README


@pytest.mark.parametrize("address", ALLOWED.addresses)
def test_a_server_knows_the_address_that_was_dialled(host, internet, address):
    server = internet.serve(servers.speak_first)
    with host.socket(family_of(address)) as client:
        client.connect((address, server.port))
        assert client.recv(100) == servers.GREETING
    assert server.visits == [address]


def test_the_internet_leads_nowhere(internet):
    assert internet.shell("ip -4 route show default; ip -6 route show default") == ""


def test_a_machine_dies_with_a_killed_test_process(pytestconfig):
    script = ("from lab.machine import Machine; machine = Machine();"
              "print(machine.popen('sleep', 60).pid, flush=True); input()")
    with subprocess.Popen([sys.executable, "-Bc", script], cwd=pytestconfig.rootpath / "tests",
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE) as runner:
        sleeper = psutil.Process(int(runner.stdout.readline()))
        runner.kill()
    wait_until(lambda: is_dead(sleeper), "the machine's processes to die")
