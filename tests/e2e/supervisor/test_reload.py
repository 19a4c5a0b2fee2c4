"""`fwctl reload`, SIGHUP and `--watch`."""

import contextlib
import signal

import pytest

from lab import entrances, hello, servers, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fence import PLACEMENTS, policy_text
from lab.fwctl import GATE_STOPPED
from lab.harm import harming
from lab.plan import ALLOWED, DENIED, OTHER, TESTER, endpoint
from lab.waiting import wait_until

BAD_POLICY = f"network:\n  allow: [{DENIED.name}]\n  alow: []\n"

# Each saves standard input as fwctl.yaml. $1 is different each time.
SAVES = {
    "in-place": "cat >fwctl.yaml",
    "rename-over": "cat >.fwctl.yaml.new; mv .fwctl.yaml.new fwctl.yaml",
    "rename-away": "touch fwctl.yaml; mv fwctl.yaml fwctl.yaml~; cat >fwctl.yaml",
    "config-map": "old=$(readlink ..data || true); mkdir ..$1; cat >..$1/fwctl.yaml;"
                  " ln -s ..$1 ..data_tmp; mv -T ..data_tmp ..data; rm -rf $old;"
                  " [ -L fwctl.yaml ] || ln -sf ..data/fwctl.yaml fwctl.yaml",
}


@pytest.fixture(params=PLACEMENTS)
def any_fence(fences, request):
    return fences.make(request.param).allow(ALLOWED.name)


@pytest.fixture(params=["shared", "run"])
def up_or_run(fences, request):
    return fences.make(request.param).allow(ALLOWED.name)


@pytest.fixture
def fence(fences):
    return fences.make().allow(ALLOWED.name)


def wait_for_names(fence, allowed, denied):
    wait_until(lambda: entrances.by_dns(fence, allowed), f"{allowed} to be allowed")
    assert (passes(fence, allowed), passes(fence, denied)) == (EVERYWHERE, NOWHERE)


def test_the_new_policy_holds_once_reload_returns(any_fence):
    fence = any_fence.start()
    assert (passes(fence, ALLOWED.name), passes(fence, OTHER.name)) == (EVERYWHERE, NOWHERE)
    fence.allow(OTHER.name).reload().check()
    assert (passes(fence, ALLOWED.name), passes(fence, OTHER.name)) == (NOWHERE, EVERYWHERE)

    [record] = fence.log.records(event="policy")
    assert record["policy_hash"] == fence.status()["policy_hash"]
    assert record["policy_hash"] != fence.log.wait_for(event="start")["policy_hash"]
    assert OTHER.name in str(record["added"]) and ALLOWED.name in str(record["removed"])
    assert record["by"]


def test_connections_now_denied_are_cut_and_the_rest_are_kept(any_fence, internet):
    kept, cut = internet.serve(servers.echo), internet.serve(servers.capture)

    def rules(*chosen):
        return [endpoint(address, server.port) for server in chosen for address in OTHER.addresses]

    fence = any_fence.allow(*rules(kept, cut)).start()
    keeping, cutting = ([wire.connect(fence, address, server.port) for address in OTHER.addresses]
                        for server in (kept, cut))
    assert all(map(wire.echoes, keeping))
    for client in cutting:
        client.sendall(b"before")
    wait_until(lambda: len(cut.visits) == 2, "both connections to be made")

    fence.allow(*rules(kept)).reload().check()
    for client in cutting:
        wire.offer(client, b"after")
    assert cut.received() == b"before" * 2
    assert all(map(wire.echoes, keeping))
    assert all(record["error"] for record in fence.log.wait_for_many(2, event="close"))


def test_a_new_deny_rule_cuts_connections_by_name(up_or_run):
    fence = up_or_run.allow(ALLOWED.name, OTHER.name).start()
    tls = wire.connect(fence, OTHER.ipv6, 443)
    assert wire.handshake(tls, hello.for_name(OTHER.name)) == "server-hello"
    http = {site: wire.connect(fence, site.ipv4, 80) for site in (ALLOWED, OTHER)}
    for site, client in http.items():
        assert wire.exchange(client, wire.request(site.name)).status == 200

    fence.write(f"network: {{allow: [{ALLOWED.name}, {OTHER.name}], deny: [{OTHER.name}]}}")
    fence.reload().check()
    assert wire.has_ended(http[OTHER])
    with contextlib.suppress(ConnectionResetError):
        wire.read(tls, 1 << 20)
    assert wire.exchange(http[ALLOWED], wire.request(ALLOWED.name)).status == 200


def test_flags_still_apply_after_a_reload(up_or_run):
    fence = up_or_run.start("--allow", OTHER.name, "--deny", DENIED.name)
    fence.allow(DENIED.name).reload().check()
    assert (passes(fence, OTHER.name), passes(fence, DENIED.name)) == (EVERYWHERE, NOWHERE)


def test_a_restarted_gate_has_the_reloaded_policy(up_or_run, fwctl):
    fwctl.tolerate(GATE_STOPPED)
    fence = up_or_run.start()
    fence.allow(OTHER.name).reload().check()
    fence.write(policy_text(ALLOWED.name))
    fence.gate().kill()
    wait_for_names(fence, OTHER.name, ALLOWED.name)


def test_a_bad_file_changes_nothing_and_says_why(up_or_run):
    fence = up_or_run.start()
    before = fence.status()["policy_hash"]
    client = wire.connect(fence, ALLOWED.ipv4, 80)
    assert wire.exchange(client, wire.request(ALLOWED.name)).status == 200

    fence.write(BAD_POLICY)
    refused = fence.reload()
    assert refused.status == 2 and f"{fence.policy}:3:3:" in refused.stderr, refused
    assert "alow" in fence.log.wait_for(event="policy")["error"]
    status = fence.status()
    assert status["policy_hash"] == before and "alow" in status["reload_error"]
    assert wire.exchange(client, wire.request(ALLOWED.name)).status == 200
    assert passes(fence, DENIED.name) == NOWHERE

    fence.allow(DENIED.name).reload().check()
    assert passes(fence, DENIED.name) == EVERYWHERE
    assert not fence.status().get("reload_error")


def test_a_missing_file_changes_nothing(fence, host):
    fence.start()
    host.path(fence.policy).unlink()
    refused = fence.reload()
    assert refused.status != 0 and fence.policy in refused.stderr, refused
    assert passes(fence, ALLOWED.name) == EVERYWHERE


def test_a_relative_path_is_found_again_after_up_has_detached(fences, fence):
    fences.as_root("up", "--policy", "fwctl.yaml", cwd=fence.folder).check()
    fence.allow(OTHER.name)
    fences.as_root("reload").check()
    assert passes(fence, OTHER.name) == EVERYWHERE


def test_reload_fails_when_nothing_is_up(fences):
    assert fences.as_root("reload").status == 1


def test_sighup_reloads_up(fence):
    fence.start().allow(OTHER.name).process.popen.send_signal(signal.SIGHUP)
    wait_for_names(fence, OTHER.name, ALLOWED.name)


def test_run_says_which_changes_it_cannot_make(fences):
    sandbox = fences.make("run").start()
    sandbox.write(f"network: {{allow: [{OTHER.name}]}}\nprocess: {{env: {{set: {{TZ: UTC}}}}}}\n")
    assert "network" in sandbox.reload().check().stderr
    assert passes(sandbox, OTHER.name) == EVERYWHERE


def test_a_localhost_rule_comes_and_goes_with_a_reload(fences, host):
    port = host.serve(servers.echo, "127.0.0.1").port
    sandbox = fences.make("run").start()
    sandbox.allow(f"localhost:{port}").reload().check()
    client = wire.connect(sandbox, "127.0.0.1", port)
    assert wire.echoes(client)
    sandbox.allow().reload().check()
    assert wire.has_ended(client)
    with pytest.raises(ConnectionRefusedError):
        wire.connect(sandbox, "127.0.0.1", port)


@pytest.mark.parametrize("style", SAVES)
def test_watch_follows_each_way_of_saving(fence, host, style):
    def save(number, name):
        host.shell(SAVES[style], number, input=policy_text(name), cwd=fence.folder)

    save(0, ALLOWED.name)
    fence.start("--watch")
    save(1, OTHER.name)
    wait_for_names(fence, OTHER.name, ALLOWED.name)
    save(2, ALLOWED.name)
    wait_for_names(fence, ALLOWED.name, OTHER.name)


def test_watch_follows_included_files(fence, host):
    host.write("/run/lists/domains.txt", ALLOWED.name)
    fence.write("network: {allow_files: [/run/lists/domains.txt]}")
    fence.start("--watch")
    host.write("/run/lists/domains.txt", OTHER.name)
    wait_for_names(fence, OTHER.name, ALLOWED.name)


def test_watch_follows_deny_files(fence, host):
    host.write("/run/lists/hosts", f"0.0.0.0 {OTHER.name}")
    fence.write(f"network: {{allow: [{ALLOWED.name}, {OTHER.name}], "
                "deny_files: [/run/lists/hosts]}")
    fence.start("--watch")
    wait_for_names(fence, ALLOWED.name, OTHER.name)
    host.write("/run/lists/hosts", f"0.0.0.0 {ALLOWED.name}")
    wait_for_names(fence, OTHER.name, ALLOWED.name)


def test_a_reload_tells_of_a_deny_file_that_is_now_empty(fence, host):
    host.write("/run/lists/hosts", f"0.0.0.0 {OTHER.name}")
    fence.write("network: {deny_files: [/run/lists/hosts]}")
    fence.start()
    assert "warning" not in fence.reload().check().stderr
    host.write("/run/lists/hosts", "")
    for _ in range(2):
        assert "has no entries" in fence.reload().check().stderr


def test_watch_goes_on_after_a_bad_file(fence):
    fence.start("--watch").write(BAD_POLICY)
    assert "alow" in fence.log.wait_for(event="policy")["error"]
    assert passes(fence, ALLOWED.name) == EVERYWHERE
    wait_for_names(fence.allow(OTHER.name), OTHER.name, ALLOWED.name)


def test_without_watch_an_edit_waits_for_a_reload(fence):
    assert fence.start().allow(OTHER.name).outlasts(1.5)
    assert passes(fence, OTHER.name) == NOWHERE


# Each runs in the policy's folder.
EXPOSURES = {
    "owned": f"chown {TESTER.uid} fwctl.yaml",
    "world-writable": "chmod 666 fwctl.yaml",
    "group-writable": f"chgrp {TESTER.uid} fwctl.yaml; chmod 664 fwctl.yaml",
    "folder-owned": f"chown {TESTER.uid} .",
}


@pytest.mark.parametrize("exposure", EXPOSURES)
def test_up_refuses_a_changed_policy_that_the_workload_can_write(fence, host, witness, exposure):
    host.shell(EXPOSURES[exposure], cwd=fence.folder)
    fence.start().reload().check()

    refused = fence.allow(DENIED.name).reload()
    assert refused.status == 1 and fence.folder in refused.stderr, refused
    assert fence.log.records(event="policy")[-1]["error"]
    witness.assert_closed(fence)
    assert passes(fence, ALLOWED.name) == EVERYWHERE


def test_a_users_policy_reloads_only_if_every_mount_of_it_is_read_only(fence, host, witness):
    host.shell("mkdir /run/workspace; mount -t tmpfs -o mode=755 tmpfs /run/workspace;"
               ' mkdir /run/workspace/.devcontainer; cd /run/workspace/.devcontainer;'
               ' cp "$1/fwctl.yaml" .; chown -R "$2" .; mount --bind -o ro . "$1"',
               fence.folder, TESTER.uid)
    fence.start()
    host.write("/run/workspace/.devcontainer/fwctl.yaml", policy_text(DENIED.name))
    assert fence.reload().status == 1
    witness.assert_closed(fence)

    host.shell("cd /run/workspace; mount --bind -o ro .devcontainer .devcontainer")
    fence.reload().check()
    assert passes(fence, DENIED.name) == EVERYWHERE


# A container with a root folder of its own, which has the folder $1 at /policy with the options $2.
OWN_ROOT = """
mount -t tmpfs tmpfs /tmp; cd /tmp; mkdir usr policy
mount --rbind -o ro /usr usr; cp -P /bin /lib /lib64 . 2>/dev/null || true
mount --bind -o "$2" "$1" policy
exec chroot . sh -c 'echo $$; exec sleep 60'
"""


@pytest.mark.parametrize("options, status, outcome", [("rw", 1, NOWHERE), ("ro", 0, EVERYWHERE)],
                         ids=["read-write", "read-only"])
def test_roots_policy_reloads_only_if_a_container_has_it_read_only(fences, host, options, status,
                                                                   outcome):
    fence = fences.around(fences.container())
    workload = host.start("nsenter", f"--net=/proc/{fence.place.pid}/ns/net", "unshare", "--mount",
                          "sh", "-ec", OWN_ROOT, "sh", fence.folder, options)
    workload.wait_for_stdout("\n")
    fence.start("--pid", workload.stdout.strip())
    assert fence.allow(DENIED.name).reload().status == status
    assert passes(fence, DENIED.name) == outcome


def test_a_workload_of_run_cannot_write_its_policy_but_its_owner_can(fwctl, host):
    policy = host.put("policy.yaml", policy_text(ALLOWED.name))
    sandbox = fwctl.sandbox("--policy", policy)
    for attempt in ("cat >policy.yaml", "cat >new; mv new policy.yaml"):
        assert sandbox.run("sh", "-ec", attempt, input=policy_text(DENIED.name)).status != 0
    fwctl("reload").check()
    assert passes(sandbox, DENIED.name) == NOWHERE

    policy.write_text(policy_text(DENIED.name))
    fwctl("reload").check()
    assert passes(sandbox, DENIED.name) == EVERYWHERE


def test_run_refuses_a_policy_that_a_rename_has_left_writable(fwctl, host, witness):
    """A rename from outside takes the read-only mount off the name."""
    policy = host.put("policy.yaml", policy_text(ALLOWED.name))
    sandbox = fwctl.sandbox("--policy", policy)
    host.put("saved.yaml", policy_text(ALLOWED.name)).rename(policy)
    written = sandbox.run("sh", "-c", "cat >policy.yaml", input=policy_text(DENIED.name))
    assert fwctl("reload").status == (1 if written.status == 0 else 0)
    witness.assert_closed(sandbox)


def test_run_refuses_a_newly_included_file_that_the_workload_can_write(fences, host, witness):
    sandbox = fences.make("run").start()
    sandbox.place.run("sh", "-c", "cat >domains.txt", input=DENIED.name).check()
    sandbox.write(f"network: {{allow_files: [{host.workspace}/domains.txt]}}")
    refused = sandbox.reload()
    assert refused.status == 1 and "domains.txt" in refused.stderr, refused
    witness.assert_closed(sandbox)


@pytest.mark.parametrize("setting, status", [("protocol: tcp", b"200"), ("protocol: tls", None),
                                             ("protocol: http, methods: [GET]", None)])
def test_a_raw_tunnel_is_cut_if_its_rule_narrows_during_the_dial(fences, internet, setting, status):
    server = internet.serve(servers.echo)
    rule = "network: {allow: [{host: %s, ports: [%d], %%s}]}" % (ALLOWED.name, server.port)
    target = endpoint(ALLOWED.name, server.port)
    fence = fences.make("run")
    fence.write(rule % "protocol: tcp")
    client = wire.connect(fence.start(), *fence.proxy)
    with harming(internet, "input", f"tcp dport {server.port}"):
        client.sendall(f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode())
        fence.log.wait_for(event="connect", verdict="allow")
        fence.write(rule % setting)
        fence.reload().check()
    if status:
        assert status in client.recv(100)
    else:
        fence.log.wait_for(event="close", error="the policy no longer allows it")
