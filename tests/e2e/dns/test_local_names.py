"""Names of this machine's loopback, and of its link."""

import re

import pytest

from lab import servers, wire
from lab.fwctl import allow
from lab.host import HOSTS
from lab.plan import ALLOWED

NAME = "dev.example"


@pytest.mark.parametrize("source", ["dns", "hosts"])
@pytest.mark.parametrize("address", ["127.0.0.1", "127.0.1.1", "::1"])
def test_a_name_for_loopback_reaches_only_a_granted_port(fwctl, host, internet, address, source):
    if source == "dns":
        internet.dns.set(NAME, address)
    else:
        host.write("/etc/hosts", f"{HOSTS}{address} {NAME}\n")
    granted, other = host.serve(servers.echo, address), host.serve(servers.echo, address)
    sandbox = fwctl.sandbox(*allow(f"{NAME}:{granted.port}", f"{NAME}:{other.port}",
                                   f"localhost:{granted.port}"))
    assert wire.resolve(sandbox, NAME, "AAAA" if ":" in address else "A") == [address]
    assert wire.echoes(wire.connect(sandbox, address, granted.port))
    assert wire.echoes(wire.tunnel(sandbox, NAME, granted.port)[0])

    with pytest.raises(ConnectionRefusedError):
        wire.connect(sandbox, address, other.port)
    assert wire.tunnel(sandbox, NAME, other.port)[1].status == 403
    assert other.visits == []
    assert f" localhost:{other.port}" in sandbox.stop().stderr


@pytest.mark.parametrize("mode", ["enforce", "observe", "ask"])
def test_a_loopback_address_that_no_allowed_name_has_stays_closed(fwctl, host, mode):
    server = host.serve(servers.echo, "127.0.0.2")
    sandbox = fwctl.sandbox("--mode", mode,
                            *allow(f"localhost:{server.port}", f"{NAME}:{server.port}"))
    for target in [f"127.0.0.2:{server.port}", "app.localhost:1"] if mode == "ask" else []:
        assert "takes a rule" in fwctl("approve", "--yes", target).stderr
    assert wire.tunnel(sandbox, "127.0.0.2", server.port)[1].status == 403
    assert wire.is_reset(sandbox, "127.0.0.2", server.port)
    assert server.visits == []


def test_the_advice_for_a_name_for_loopback_works(fwctl, host, internet):
    internet.dns.set(NAME, "127.0.0.1")
    port = host.serve(servers.speak_first, "127.0.0.1").port
    command = [*allow(f"{NAME}:{port}"), "--", "bash", "-c", f"head -c1 </dev/tcp/{NAME}/{port}"]
    rule = re.search(r"allow.* (localhost:\d+)", fwctl.run(*command).stderr)[1]
    assert fwctl.run(*allow(rule), *command).stdout.encode() == servers.GREETING[:1]


def test_a_name_under_localhost_goes_by_its_rules(fwctl, host):
    granted, other = (host.serve(servers.echo, "127.0.0.1") for _ in range(2))
    sandbox = fwctl.sandbox("--mode", "observe", "--deny", "no.localhost",
                            *allow(f"localhost:{granted.port}", f"app.localhost:{other.port}"))
    address, = wire.resolve(sandbox, "app.localhost")
    assert wire.echoes(wire.connect(sandbox, address, granted.port))
    assert wire.echoes(wire.tunnel(sandbox, "app.localhost", granted.port)[0])
    assert wire.tunnel(sandbox, "no.localhost", granted.port)[1].status == 403
    assert wire.tunnel(sandbox, "app.localhost", other.port)[1].status == 403
    assert other.visits == []
    assert f" localhost:{other.port}" in sandbox.stop().stderr


def test_a_name_that_only_mdns_could_know_is_explained(fwctl, host, internet):
    port = internet.serve(servers.speak_first).port
    command = [*allow(f"nas.local:{port}"), "--", "bash", "-c",
               f'head -c1 </dev/tcp/nas.local/{port}; cat "$FWCTL_DENIALS"']
    result = fwctl.run(*command)
    for text in (result.stdout, result.stderr):
        assert re.search("nas.local .*does not ask mDNS; put its address in /etc/hosts", text)
    assert host.packets.except_dns() == []

    host.write("/etc/hosts", f"{HOSTS}{ALLOWED.ipv4} nas.local\n")
    assert fwctl.run(*command).stdout.encode() == servers.GREETING[:1]
