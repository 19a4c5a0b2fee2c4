"""`fwctl up --pid` and `--netns`: a container that is fenced from outside."""

import pytest

from lab import servers, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fence import GATE_UID, tables
from lab.plan import ALLOWED, DENIED, endpoint
from lab.waiting import wait_until
from lab.web import page

NETNS = "/run/netns/box"


@pytest.fixture
def container(fences):
    return fences.container()


@pytest.fixture(params=["--pid", "--netns"])
def fence(fences, host, container, request):
    if request.param == "--pid":
        return fences.around(container, "--pid", container.pid).allow(ALLOWED.name)
    host.shell("ip netns attach box $1", container.pid)
    return fences.around(container, "--netns", NETNS).allow(ALLOWED.name)


def test_a_container_with_no_network_gets_what_is_allowed(fence, container, host, witness):
    fence.up()
    assert fence.log.records(event="start", placement="outside")
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    assert passes(fence, DENIED.name) == NOWHERE
    for family in ("-4", "-6"):
        fetched = container.run("curl", "-sS", family, f"https://{ALLOWED.name}/")
        assert fetched.stdout == page(ALLOWED.name), fetched
    witness.assert_closed(fence)

    assert tables(host) == set()
    witness.assert_open(host)


@pytest.mark.parametrize("supervised", [True, False], ids=["live", "killed"])
def test_a_workload_with_net_admin_that_flushes_the_rules_gets_nowhere(fence, container, host,
                                                                       witness, supervised):
    fence.up()
    if not supervised:
        fence.supervisor().kill()
    container.run("nft", "flush", "ruleset")
    witness.assert_closed(container)
    assert host.packets.all() == []

    fence.allow(DENIED.name).up()
    assert passes(fence, DENIED.name) == EVERYWHERE


def test_the_gates_uid_is_worth_nothing_in_a_container_with_a_network(fences, witness):
    fence = fences.make("pid").start()
    for uid in (0, GATE_UID):
        for address in DENIED.addresses:
            fence.place.run("setpriv", f"--reuid={uid}", "curl", "-m5",
                            f"http://{endpoint(address, 80)}/")
    assert witness.arrived() == set()
    fence.down()
    witness.assert_open(fence)


def test_a_localhost_rule_reaches_the_callers_loopback(fence, host):
    listed, unlisted = (host.serve(servers.echo, "127.0.0.1") for _ in range(2))
    fence.allow(f"localhost:{listed.port}").start()
    with wire.connect(fence, "127.0.0.1", listed.port) as client:
        assert wire.echoes(client)
    assert not fence.place.accepts("127.0.0.1", unlisted.port)
    assert unlisted.visits == []


def test_it_ends_with_the_last_process(fences, container):
    fence = fences.around(container, "--pid", container.pid).start()
    container.close()
    fence.process.check()
    assert fence.log.records(event="end")
    assert fences.processes() == []


def test_it_outlasts_the_process_that_was_named(fences, container, host):
    named = host.start("nsenter", f"--net=/proc/{container.pid}/ns/net", "sh", "-c",
                       "echo $$; exec sleep 60")
    named.wait_for_stdout("\n")
    fence = fences.around(container, "--pid", named.stdout.strip()).allow(ALLOWED.name).start()
    named.popen.kill()
    named.wait()
    assert fence.outlasts(2)
    assert passes(fence, ALLOWED.name) == EVERYWHERE


@pytest.mark.slow
def test_a_named_namespace_lasts_until_its_name_goes(fences, container, host):
    host.shell("ip netns attach box $1", container.pid)
    fence = fences.around(container, "--netns", NETNS).start()
    container.close()
    assert fence.outlasts(2)
    host.shell("ip netns delete box")
    wait_until(lambda: fence.log.records(event="end"), "the fence to end")
    fence.process.check()


def test_two_containers_keep_their_own_policies(fences):
    first, second = (fences.around(container, "--pid", container.pid)
                     for container in (fences.container(), fences.container()))
    first.allow(ALLOWED.name).start()
    second.allow(DENIED.name).start()
    assert (passes(first, ALLOWED.name), passes(first, DENIED.name)) == (EVERYWHERE, NOWHERE)
    assert (passes(second, ALLOWED.name), passes(second, DENIED.name)) == (NOWHERE, EVERYWHERE)


@pytest.mark.parametrize("flag, target", [
    ("--pid", "4000000"),
    ("--pid", "1"),
    ("--netns", "/run/netns/absent"),
    ("--netns", "/etc/passwd"),
    ("--netns", "/proc/1/ns/uts"),
], ids=["no-process", "own-namespace", "no-file", "plain-file", "other-kind"])
def test_a_wrong_target_is_refused(fences, host, flag, target):
    refused = fences.as_root("up", flag, target)
    assert refused.status in (1, 2) and refused.stderr.startswith("fwctl: "), refused
    assert tables(host) == set()
