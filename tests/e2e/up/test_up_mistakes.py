"""Ways in which a fence could be got round, or be wrongly thought to hold."""

import json
import socket

import pytest

from lab import entrances, wire
from lab.plan import ALLOWED, DENIED, OTHER, TESTER, family_of
from lab.waiting import wait_until

IP_TRANSPARENT, IPV6_TRANSPARENT = (socket.SOL_IP, 19), (socket.IPPROTO_IPV6, 75)

# IP_FREEBIND needs no privilege. It sends to itself as the far host, and then "replies".
REPLY_TO_A_FORGERY = """
import contextlib, socket, sys
far, own = sys.argv[1:]
forged, real = (socket.socket(socket.AF_INET6, socket.SOCK_DGRAM) for _ in "12")
forged.setsockopt(socket.SOL_IP, 15, 1)
forged.bind((far, 7777))
real.bind((own, 4000))
for sender, to in [(forged, (own, 4000)), (real, (far, 7777)), (forged, (own, 4001)),
                   (forged, (far, 9)), (forged, (far, 53))]:
    with contextlib.suppress(OSError):
        sender.sendto(b"secret", to)
"""


def test_a_forged_source_on_loopback_opens_no_way_out(fences, host):
    def forge():
        host.packets.clear()
        host.run("/usr/bin/python3", "-c", REPLY_TO_A_FORGERY, DENIED.ipv6, host.ipv6,
                 user=TESTER).check()

    fence = fences.make("shared").allow(ALLOWED.name).start()
    forge()
    assert entrances.by_sni(fence, ALLOWED.name)
    assert host.packets.to(DENIED.ipv6) == []
    fence.down()
    forge()
    wait_until(lambda: host.packets.to(DENIED.ipv6), "the same packets to get out with no fence")


@pytest.mark.parametrize("family, option", [(0, IP_TRANSPARENT), (1, IPV6_TRANSPARENT)])
def test_a_guest_cannot_have_an_error_sent_where_it_likes(fences, host, family, option):
    victim = DENIED.addresses[family]
    host.shell("for file in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$file; done")
    fence = fences.make("interface").allow(ALLOWED.name).start()

    def forge():
        with fence.socket(family_of(victim), socket.SOCK_DGRAM) as forged:
            forged.setsockopt(*option, 1)
            forged.bind((victim, 7777))
            forged.sendto(b"secret", (fence.lan.addresses[family], 9999))
            forged.sendto(bytes(2) + b"\1\0\0\1" + bytes(6) + b"\1x\0\0\1\0\1",
                          (OTHER.addresses[family], 53))

    assert entrances.by_sni(fence, ALLOWED.name, ALLOWED.addresses[family])
    forge()
    fence.log.wait_for(event="drop", port=53)
    assert host.packets.to(victim) == []
    fence.down()
    forge()
    wait_until(lambda: host.packets.to(victim), "the error to get out with no fence")


def test_whoever_holds_the_proxys_port_cannot_keep_the_fence_down(fences, host, witness):
    with host.socket() as squatter:
        squatter.bind(("127.0.0.1", 3128))
        squatter.listen()
        fence = fences.make("shared").allow(ALLOWED.name).start()
        witness.assert_closed(host)
        fence.proxy = "127.0.0.1", int(fence.status()["proxy"].rpartition(":")[2])
        assert entrances.by_connect(fence, ALLOWED.name)


def test_an_interface_that_stops_being_fit_fails_the_health_check(fences, host):
    fence = fences.make("interface").start()
    host.shell(f"ip route add default dev {fence.lan.name} metric 9")
    fence.log.wait_for(event="interface", holds=False)
    assert not fence.is_serving()
    host.shell(f"ip route delete default dev {fence.lan.name} metric 9")
    wait_until(fence.is_serving, "the fence to hold again")


@pytest.mark.parametrize("flags", [["--name", "two words"], ["--log", "/absent/log"]])
def test_a_mistaken_second_up_leaves_the_first_serving(fences, flags):
    fence = fences.make("shared").allow(ALLOWED.name).start()
    assert fence.control("up", *flags).status != 0
    assert wire.resolve(fence, ALLOWED.name) == [ALLOWED.ipv4]


def test_a_second_up_takes_no_policy_that_the_workload_could_write(fences, host, witness):
    fence = fences.make("shared").start()
    host.shell('chown "$1" "$2"', str(TESTER.uid), fence.policy)
    result = fence.allow(DENIED.name).control(*fence.command())
    assert result.status == 1
    assert "could have written" in result.stderr
    witness.assert_closed(host)


def test_a_login_account_cannot_be_the_gates(fences):
    result = fences.as_root("up", "--gate-uid", str(TESTER.uid))
    assert result.status == 1
    assert "would not be fenced" in result.stderr


def test_a_watch_sees_the_mending_of_a_file_that_was_just_included(fences, host):
    fence = fences.make("shared").start("--watch")
    host.write(f"{fence.folder}/more.yaml", "network: {allow: [bad..name]}")
    fence.write("use: [./more.yaml]")
    fence.log.wait_for(event="policy")
    host.write(f"{fence.folder}/more.yaml", f"network: {{allow: [{ALLOWED.name}]}}")
    fence.log.wait_for(event="policy", added=[f"network.allow: {ALLOWED.name}"])


@pytest.mark.parametrize("ending, status", [("timeout", 124), ("down", 125)])
def test_an_entry_points_whole_tree_ends_with_the_fence(fences, host, ending, status):
    fence = fences.make("shared")
    fence.write("limits: {timeout: 2}" if ending == "timeout" else "")
    stubborn = "trap '' TERM; setsid sleep 61 & echo started; sleep 61"
    process = fence.control.spawn(*fence.command("--user", "tester", "--", "sh", "-c", stubborn))
    wait_until(lambda: "started" in process.stdout, "the command to start")
    if ending == "down":
        fence.down()
    assert process.wait().status == status
    assert host.run("pgrep", "-f", "sleep 61").stdout == ""


def test_an_entry_point_gets_the_bounds_that_need_no_namespace(fences):
    fence = fences.make("shared")
    fence.write("{limits: {open_files: 99}, process: {env: {pass: [KEPT]}}}")
    script = 'ulimit -n; echo "$KEPT/$LOST"; unshare -U true 2>/dev/null || echo refused'
    result = fence.control(*fence.command("--user", "tester", "--", "sh", "-c", script),
                           env={"KEPT": "a", "LOST": "b"})
    assert result.stdout.split() == ["99", "a/", "refused"]
    [start] = fence.log.records(event="start")
    assert start["boundaries"]["syscalls"]["seccomp"] == "filter"


@pytest.mark.parametrize("policy, key", [
    ("limits: {memory: 1GiB}", "memory"),
    ("filesystem: {hide: [.env]}", "hide"),
    ("filesystem: {copy: [~/.vimrc]}", "copy"),
    ("filesystem: {per_project: [~/.cache/]}", "per_project"),
    ("network: {publish: [3000]}", "publish"),
])
def test_an_entry_point_refuses_a_key_that_it_cannot_apply(fences, host, witness, policy, key):
    fence = fences.make("shared")
    fence.write(policy)
    result = fence.control(*fence.command("--user", "tester", "--", "echo", "ran"))
    assert (result.status, result.stdout) == (125, "")
    assert key in result.stderr
    witness.assert_open(host)


@pytest.mark.parametrize("folder_mode, owner, mode, is_readable", [
    (0o755, (0, 0), 0o600, False),
    (0o755, (0, 0), 0o604, True),
    (0o755, (0, TESTER.uid), 0o640, True),
    (0o755, (0, 1), 0o640, False),
    (0o755, (TESTER.uid, 0), 0o000, True),
    (0o700, (TESTER.uid, 0), 0o644, False),
])
def test_a_key_that_the_workload_can_read_is_a_hazard(fences, host, folder_mode, owner, mode,
                                                      is_readable):
    host.write("/run/keys/key", "key-0123456789abcdefghijk")
    host.shell(f"cd /run/keys; chown {owner[0]}:{owner[1]} key; chmod {mode:o} key; "
               f"chmod {folder_mode:o} .")
    fence = fences.make("shared")
    fence.write(json.dumps({"network": {"allow": [ALLOWED.name]}, "secrets": [
        {"env": "KEY", "file": "/run/keys/key", "hosts": [ALLOWED.name]}]}))
    hazards = fence.start("--workload", TESTER.name).log.wait_for(event="start")["hazards"]
    assert any("/run/keys/key" in line for line in hazards) == is_readable


@pytest.mark.parametrize("flags, words", [
    (["--workload", "nobody-here"], "--workload: /etc/passwd has no user"),
    (["--workload", TESTER.name, "--interface", "eth0"], "cannot go with"),
])
def test_a_workload_that_cannot_be_checked_is_refused(fences, flags, words):
    refused = fences.as_root("up", *flags)
    assert refused.status == 2 and words in refused.stderr
