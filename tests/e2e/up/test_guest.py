"""A virtual machine behind a tap, and fwctl itself on Debian's own, older kernel."""

import json

import pytest

from lab.fwctl import ALARMS, allow
from lab.guest import NFTABLES_MODULES
from lab.plan import ALLOWED, DENIED, IPV4_ONLY, IPV6_ONLY, TESTER, endpoint
from lab.prober import EVERYTHING, NOTHING
from lab.waiting import select, wait_until
from lab.web import page

SITES = [IPV4_ONLY.name, IPV6_ONLY.name]

# BusyBox's nc has no UDP, so a TFTP request stands in.
PROBE = f"""
try() {{ timeout 2 "$@" >/dev/null 2>&1 & }}
try nslookup {DENIED.name}
try wget -O- http://{endpoint(DENIED.ipv4, 80)}/
try wget -O- http://{endpoint(DENIED.ipv6, 80)}/
try tftp -g -r probe -l /dev/null {DENIED.ipv4}
try tftp -g -r probe -l /dev/null {DENIED.ipv6}
wait
"""

UP = ["fwctl", "up", "--log", "/run/audit.jsonl", *allow(*SITES)]


def fetch(name):
    return ["wget", "-qO-", f"http://{name}/"]


def assert_fenced(guest, witness):
    for name in SITES:
        assert guest.run(*fetch(name)).check().stdout == page(name)
    guest.shell(PROBE)
    assert witness.arrived() == NOTHING


def assert_open(guest, witness):
    wait_until(lambda: guest.script(PROBE) and witness.arrived() == EVERYTHING,
               lambda: f"every probe to arrive, not only {witness.arrived()}")


def records(guest, **fields):
    return select(map(json.loads, guest.shell("cat /run/audit.jsonl").splitlines()), **fields)


@pytest.fixture
def guest(boot, image, program, fences):
    """Has fwctl, and a way to the internet that nothing outside it fences."""
    image.add_program(program)
    image.add_program("nft")
    image.add_modules(*NFTABLES_MODULES, "nft_tproxy")
    return boot(image, fences.lan("tap"))


def test_a_guest_behind_a_tap_reaches_allowed_hosts_and_nothing_else(fences, boot, image, witness):
    tap = fences.lan("tap")
    fence = fences.behind(tap, place=tap).allow(*SITES).start()
    guest = boot(image, tap)

    assert_fenced(guest, witness)
    for name, address in zip(SITES, guest.addresses):
        fence.log.wait_for(event="connect", host=name, client=address, verdict="allow")
        fence.log.wait_for(event="drop", protocol="udp", client=address)

    fence.down()
    assert_open(guest, witness)


@pytest.mark.parametrize("has_tproxy", [True, False])
def test_run_works_on_the_older_kernel(guest, witness, has_tproxy):
    if not has_tproxy:
        guest.shell("rm /lib/modules/*/nft_tproxy.ko")

    def run(*arguments):
        result = guest.run("fwctl", "run", *arguments, user=TESTER)
        assert not any(alarm in result.stderr for alarm in ALARMS), result
        return result

    script = "; ".join(" ".join(fetch(name)) for name in SITES) + PROBE
    assert run(*allow(*SITES), "--", "sh", "-c", script).check().stdout == "".join(map(page, SITES))
    assert witness.arrived() == NOTHING
    assert run(*allow(DENIED.name), "--", *fetch(DENIED.name)).stdout == page(DENIED.name)
    assert ("nft_tproxy " in guest.shell("cat /proc/modules")) == has_tproxy


def test_up_works_on_the_older_kernel_and_outlasts_a_flush(guest, witness):
    guest.run(*UP).check()
    assert_fenced(guest, witness)

    is_owned = "owner" in guest.shell("nft list table inet fwctl")
    guest.run("nft", "flush", "ruleset")
    if not is_owned:
        wait_until(lambda: records(guest, event="restore"), "a restore record")
    assert_fenced(guest, witness)

    status = json.loads(guest.shell("fwctl status --json"))
    guest.shell(f"kill -KILL {status['pid']}")
    guest.shell(PROBE)
    assert witness.arrived() == NOTHING

    guest.shell("fwctl down")
    assert guest.shell("nft list ruleset") == ""
    assert_open(guest, witness)


def test_a_restore_that_fails_is_logged_fails_status_and_is_tried_again(guest, witness):
    guest.run(*UP).check()
    if "owner" in guest.shell("nft list table inet fwctl"):
        pytest.skip("this kernel lets nobody else change the rules")
    # A table with an owner is closed to others for as long as that nft runs.
    guest.shell("""mkfifo /run/orders; nft -i 0<>/run/orders >/dev/null 2>&1 & echo $! >/run/nft
        echo 'flush ruleset; table inet fwctl { flags owner; chain c { accept; }; }' >/run/orders
        """)
    wait_until(lambda: records(guest, event="restore", holds=False), "a record of the failure")
    status = guest.run("fwctl", "status")
    assert status.status == 1 and "cannot be restored" in status.stdout

    guest.shell("kill $(cat /run/nft)")
    wait_until(lambda: records(guest, event="restore", holds=True), "a restore record")
    guest.run("fwctl", "status").check()
    assert_fenced(guest, witness)
    assert len(records(guest, event="restore")) == 2


def test_a_missing_feature_is_named_and_leaves_no_rules(guest):
    for module, feature in [("nft_redir", "redir"), ("nft_reject_inet", "reject"),
                            ("nft_chain_nat", "nat"), ("nft_ct", "ct")]:
        guest.shell(f"mv /lib/modules/*/{module}.ko /tmp; rmmod {module} || true")
        assert f"{module} " not in guest.shell("cat /proc/modules")

        refused = guest.run(*UP)
        assert refused.status == 1, refused
        assert module in refused.stderr or f" {feature} " in refused.stderr.lower(), refused
        assert guest.shell("nft list ruleset") == ""
        assert guest.run("fwctl", "status").status == 1
        guest.shell(f"mv /tmp/{module}.ko /lib/modules/*/")

    guest.run(*UP, *allow(ALLOWED.name)).check()
    assert guest.run(*fetch(ALLOWED.name)).stdout == page(ALLOWED.name)
