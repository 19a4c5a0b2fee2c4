"""The life of `fwctl up` in a shared namespace: starting, repeating, dying and `down`."""

import signal
import socket

import pytest

from lab import servers, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fence import GATE_UID, UP_PLACEMENTS, tables
from lab.fwctl import GATE, allow
from lab.plan import ALLOWED, DENIED, OTHER, RESOLVER, TESTER, endpoint
from lab.prober import QUERY
from lab.waiting import wait_until
from lab.web import page

OTHER_TABLES = """
table ip filter {
    chain OUTPUT { type filter hook output priority 0; tcp dport 25 drop; }
}
table inet fwctl_not_ours {
    chain output { type filter hook output priority -300; accept; }
}
"""


@pytest.fixture
def fence(fences):
    return fences.make().allow(ALLOWED.name)


def test_everything_works_once_up_returns(fence, witness):
    fence.up()
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    assert passes(fence, DENIED.name) == NOWHERE
    assert fence.log.records(event="start", placement="up")
    witness.assert_closed(fence)
    fence.down()
    witness.assert_open(fence)


def test_up_releases_its_output_when_it_detaches(fence, fwctl, host):
    pipeline = '{ "$@"; echo "status $?"; } 2>&1 | cat'
    output = host.shell(pipeline, fwctl.program, *fence.command(), timeout=15,
                        env=fence.control.OPTIONS["env"] | {"PATH": "/usr/bin:/bin"})
    assert output.endswith("status 0\n")
    assert fence.is_serving()


@pytest.mark.parametrize("family", ["-4", "-6"])
def test_an_ordinary_user_needs_no_set_up(fence, host, family):
    fence.start()
    fetched = host.run("curl", "-sS", family, f"https://{ALLOWED.name}/", user=TESTER)
    assert fetched.stdout == page(ALLOWED.name), fetched
    assert host.run("curl", "-sS", family, f"https://{DENIED.name}/", user=TESTER).status != 0
    wait_until(lambda: DENIED.name in host.run("cat", "/run/fwctl/denials", user=TESTER).stdout,
               "the denial to be explained")


def test_the_system_policy_applies_when_none_is_named(fences, fence, host):
    host.write("/etc/fwctl/fwctl.yaml", f"network: {{allow: [{OTHER.name}]}}\n")
    fences.as_root("up").check()
    assert passes(fence, OTHER.name) == EVERYWHERE
    assert passes(fence, ALLOWED.name) == NOWHERE


@pytest.mark.parametrize("text", [f"network: {{allow: [{DENIED.name}]}}", "network: ["],
                         ids=["valid", "invalid"])
def test_closed_ignores_the_system_policy(fences, host, witness, text):
    host.write("/etc/fwctl/fwctl.yaml", text)
    fences.as_root("up", "--closed").check()
    witness.assert_closed(host)
    fences.as_root("down").check()
    witness.assert_open(host)


@pytest.mark.parametrize("flags, uid", [([], GATE_UID), (["--gate-uid", "64123"], 64123)])
def test_the_gate_has_a_uid_of_its_own_and_no_capabilities(fence, flags, uid):
    fence.start(*flags)
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    status = fence.gate().status()
    assert (status["Name"], set(status["Uid"].split())) == (GATE, {str(uid)})
    assert "0" not in status["Gid"].split() + status["Groups"].split()
    assert {int(status[key], 16) for key in ("CapInh", "CapPrm", "CapEff", "CapAmb")} == {0}
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")


def test_the_explicit_proxy_listens_where_it_is_told(fence, host):
    fence.start("--listen", "127.0.0.1:8888")
    assert not host.accepts(*fence.proxy)
    fence.proxy = "127.0.0.1", 8888
    assert passes(fence, ALLOWED.name) == EVERYWHERE


def test_the_log_can_go_to_standard_output(fences, fence):
    process = fences.as_root.spawn("up", "--foreground", "--log", "-")
    process.wait_for_stderr(" is up")
    assert wire.resolve(fence, DENIED.name) == []
    process.popen.terminate()
    fence.log.path.write_text(process.check().stdout)
    assert fence.log.records(event="dns", host=DENIED.name, verdict="deny")


def with_only(capabilities, fwctl, host, fence, *arguments):
    return host.run("/usr/bin/setpriv", f"--bounding-set=-all,{capabilities}", fwctl.program,
                    *arguments, env=fence.control.OPTIONS["env"])


def test_three_capabilities_are_enough(fence, fences, fwctl, host, witness):
    enough = "+net_admin,+setuid,+setgid"
    with_only(enough, fwctl, host, fence, *fence.command()).check()
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    witness.assert_closed(fence)
    with_only(enough, fwctl, host, fence, "down").check()
    assert tables(host) == set()
    wait_until(lambda: not fences.processes(), "the gate and the supervisor to end")


@pytest.mark.parametrize("held, missing", [("+setuid,+setgid", "NET_ADMIN"),
                                           ("+net_admin,+setgid", "SETUID")])
def test_a_missing_capability_is_named(fence, fwctl, host, held, missing):
    refused = with_only(held, fwctl, host, fence, *fence.command())
    assert refused.status == 1 and missing in refused.stderr, refused
    assert not fence.is_serving()


def test_other_tables_are_left_as_they_were(fence, host, witness):
    host.shell("nft -f -", input=OTHER_TABLES)
    before, names = host.shell("nft -a list ruleset"), tables(host)
    fence.up()
    assert tables(host) == names | {"inet fwctl"}
    assert all(f"table {table}" in host.shell("nft -a list ruleset")
               for table in before.split("table ")[1:])
    witness.assert_closed(fence)
    fence.down()
    assert host.shell("nft -a list ruleset") == before


@pytest.mark.parametrize("address", ALLOWED.addresses)
def test_a_second_up_changes_nothing(fence, internet, address):
    port = internet.serve(servers.echo).port
    fence.allow(endpoint(address, port)).up()
    before = fence.status()["pid"]
    client = wire.connect(fence, address, port)
    assert wire.echoes(client)

    assert "already up" in fence.control(*fence.command()).check().stderr
    assert fence.status()["pid"] == before
    assert wire.echoes(client)


def test_a_second_up_with_another_policy_replaces_the_first(fence, fences):
    first = fence.up().supervisor()
    fence.allow(OTHER.name).up()
    first.wait_for_end()
    assert passes(fence, OTHER.name) == EVERYWHERE
    assert passes(fence, ALLOWED.name) == NOWHERE
    assert len(fence.log.records(event="start")) == 2
    assert len(fences.as_root("status", "--json").check().stdout.splitlines()) == 1


def test_simultaneous_ups_leave_one_fence(fence, fences):
    for process in [fence.control.spawn(*fence.command()) for _ in range(4)]:
        process.check()
    assert len(fences.as_root("status", "--json").check().stdout.splitlines()) == 1
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    assert fence.log.records(event="start")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda n: n.name)
def test_a_signal_ends_the_log_and_leaves_the_network_closed(fence, host, witness, number):
    fence.start().process.popen.send_signal(number)
    fence.process.check()
    assert fence.log.records(event="end")
    assert tables(host) == {"inet fwctl"}
    witness.assert_closed(fence)


@pytest.mark.parametrize("placement", UP_PLACEMENTS)
def test_the_network_is_closed_after_sigkill_until_up_recovers(fences, host, witness, placement):
    fence = fences.make(placement).allow(ALLOWED.name).up()
    gate = fence.gate()
    fence.supervisor().kill()
    gate.wait_for_end()

    witness.assert_closed(fence)
    for address in ALLOWED.addresses:
        assert not fence.place.accepts(address, 443)
    assert host.packets.all() == []

    fence.up()
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    assert len(fence.log.records(event="start")) == 2
    witness.assert_closed(fence)


@pytest.mark.parametrize("placement", UP_PLACEMENTS)
def test_a_dns_client_that_keeps_its_port_is_answered_by_the_next_fence(fences, placement):
    """Connection tracking remembers where the first fence redirected it."""
    fence = fences.make(placement).up()
    with wire.connect(fence, RESOLVER, 53, socket.SOCK_DGRAM) as client:
        client.send(QUERY)
        assert client.recv(512)
        fence.supervisor().kill()
        fence.up()
        client.send(QUERY)
        assert client.recv(512)


@pytest.mark.parametrize("command", ["flush ruleset", "delete table inet fwctl",
                                     "flush table inet fwctl"])
def test_flushed_rules_are_kept_or_restored(fence, host, witness, command):
    fence.start()
    before = host.shell("nft -s list ruleset")
    host.run("nft", command)
    wait_until(lambda: host.shell("nft -s list ruleset") == before, "the rules to be back")
    witness.assert_closed(fence)
    assert passes(fence, ALLOWED.name) == EVERYWHERE


@pytest.mark.parametrize("placement", UP_PLACEMENTS)
@pytest.mark.parametrize("killed", [False, True], ids=["live", "killed"])
def test_down_opens_the_network_and_leaves_nothing(fences, host, witness, placement, killed):
    fence = fences.make(placement)
    before = tables(host), tables(fence.place)
    fence.up()
    witness.assert_closed(fence)
    if killed:
        fence.supervisor().kill()

    fence.down()
    assert (tables(host), tables(fence.place)) == before
    assert bool(fence.log.records(event="end")) != killed
    wait_until(lambda: not fences.processes(), "the gate and the supervisor to end")
    witness.assert_open(fence)
    fence.down()


def test_down_by_name_ends_that_fence_alone(fences, witness):
    ended, kept = fences.make("interface").start(), fences.make("interface").start()
    fences.as_root("down", ended.name).check()
    ended.process.check()
    witness.assert_closed(kept)
    assert kept.is_serving()
    witness.assert_open(ended)


def test_an_ordinary_user_cannot_take_a_fence_down(fence, fwctl, witness):
    fence.start()
    for arguments in (["down"], ["down", fence.name], ["reload", fence.name], ["up"]):
        assert fwctl(*arguments).status == 1, arguments
    assert fence.is_serving()
    witness.assert_closed(fence)


def test_down_with_no_name_leaves_a_sandbox_of_run(fences, fwctl):
    sandbox = fences.make("run").allow(ALLOWED.name).start()
    assert "to end it, name it" in fwctl("down").stderr
    assert passes(sandbox, ALLOWED.name) == EVERYWHERE


BAD_USAGE = [
    ["--no-such-flag"],
    ["stray"],
    ["--pid", "soon"],
    ["--pid", "1", "--interface", "lo"],
    ["--pid", "1", "--netns", "/run/netns/box"],
    ["--user", TESTER.name],
    ["--", "true"],
    ["--listen", "3128:"],
    ["--gate-uid", "0"],
    ["--gate-uid", "many"],
    ["--log-max-size", "large"],
    ["--log-keep", "-1"],
    ["--policy", "/run/absent.yaml"],
    allow("*example.com"),
]


def test_bad_usage_changes_nothing(fences, host):
    outcomes = {" ".join(flags): fences.as_root("up", *flags) for flags in BAD_USAGE}
    assert {flags: process for flags, process in outcomes.items()
            if process.status != 2 or not process.stderr.startswith("fwctl: ")} == {}
    assert tables(host) == set()
    assert fences.processes() == []


def test_an_invalid_policy_neither_starts_a_fence_nor_ends_one(fence, host):
    def assert_refused():
        fence.write("network:\n  alow: []\n")
        refused = fence.control(*fence.command())
        assert refused.status == 2 and f"{fence.policy}:2:3:" in refused.stderr, refused

    assert_refused()
    assert tables(host) == set()
    fence.allow(ALLOWED.name).up()
    assert_refused()
    assert passes(fence, ALLOWED.name) == EVERYWHERE


def test_a_busy_port_for_listen_is_named_and_is_not_readiness(fence, host):
    with host.listen(*fence.proxy):
        refused = fence.control(*fence.command("--listen", "127.0.0.1:3128"))
    assert refused.status == 1 and "3128" in refused.stderr, refused
    assert not fence.is_serving()
