"""The ceiling: traffic past it is denied, a setting past it stops the start, and all say so."""

import hashlib
import itertools
import json
import pathlib
import socket

import pytest

from lab import entrances, servers, wire
from lab.entrances import EVERYWHERE, NOWHERE, passes
from lab.fence import PLACEMENTS
from lab.fwctl import allow, allowing
from lab.live import Live
from lab.opener import Opener
from lab.plan import ALLOWED, DENIED, INTRANET, OTHER, RESOLVER, SECOND_RESOLVER
from lab.serve import PASSED, outcome
from lab.waiting import wait_until

pytest_plugins = ["lab.serve"]

SYSTEM = "/etc/fwctl/ceiling.yaml"
SAMPLE = pathlib.Path(__file__).resolve().parents[2] / "samples/ceiling-v1/ceiling.yaml"
A, B = ALLOWED.name, OTHER.name
EVERYTHING = allow("**", "0.0.0.0/0", "::/0")


@pytest.fixture
def system(host):
    """Writes the machine's ceiling."""
    def write(keys):
        host.path("/etc/fwctl").mkdir(exist_ok=True)
        host.write(SYSTEM, keys if isinstance(keys, str) else json.dumps(keys))
    return write


@pytest.fixture
def ceiling(host):
    """Gives the flag for a new file."""
    numbers = itertools.count()
    return lambda keys: [
        "--ceiling", host.put(host.scratch / f"ceiling{next(numbers)}.yaml", json.dumps(keys))]


def status_of(sandbox, url, *flags):
    return sandbox.run("curl", "-s", "-o", "/dev/null", "-w", "%{http_code}", *flags, url).stdout


@pytest.mark.parametrize("placement", [*PLACEMENTS, "split"])
def test_it_binds_every_placement_and_follows_a_reload(fences, system, internet, placement):
    system(allowing(A, DENIED.name))
    fence = fences.make(placement).allow(A, B).start()
    assert [passes(fence, name) for name in (A, B, DENIED.name)] == [EVERYWHERE, NOWHERE, NOWHERE]
    assert not any(B in name for name in internet.dns.names())
    assert {(record["reason"], record["ceiling"]) for record in fence.log.records(host=B)} == {
        ("ceiling", SYSTEM)}
    assert fence.log.wait_for(host=DENIED.name)["reason"] == "not-allowed"

    start = fence.log.wait_for(event="start")
    assert start["ceilings"] == [{"path": SYSTEM, "sha256": hashlib.sha256(
        json.dumps(allowing(A, DENIED.name)).encode()).hexdigest()}]
    system(allowing(B))
    fence.reload().check()
    assert (passes(fence, A), passes(fence, B)) == (NOWHERE, EVERYWHERE)
    assert fence.log.wait_for(event="policy")["ceiling_hash"] != start["ceiling_hash"]
    fence.stop()
    assert (f"hash {start['ceiling_hash'][:12]} at the start; it changed"
            in fence.control("verify", fence.log_path).stdout)


def test_it_binds_every_role_and_can_revoke(proxies, ceiling):
    serve = proxies.signed({"roles": {"ci": {"allow": [A, B]}}},
                           *ceiling(allowing(A, revoked=["gone"])))
    token = proxies.issuer.token("agent", role="ci")
    assert outcome(serve, A, token) == PASSED
    assert outcome(serve, B, token) != PASSED
    serve.log.wait_for(host=B, reason="ceiling")
    assert outcome(serve, A, proxies.issuer.token("gone", role="ci")) != PASSED


def test_ceilings_intersect_and_observe_mode_lifts_none(fwctl, host, system, ceiling):
    system(allowing(A, B))
    sandbox = fwctl.sandbox("--mode", "observe", *ceiling(allowing(A, DENIED.name)))
    assert (passes(sandbox, B), passes(sandbox, DENIED.name)) == (NOWHERE, NOWHERE)
    assert status_of(sandbox, f"http://{ALLOWED.ipv4}/") == "403"
    assert host.packets.all() == []
    assert passes(sandbox, A) == EVERYWHERE
    assert "to allow it" not in sandbox.run("sh", "-c", f"grep {B} $FWCTL_DENIALS").check().stdout


def test_an_address_rule_is_no_way_round(fwctl, host, ceiling):
    sandbox = fwctl.sandbox(*EVERYTHING, *ceiling(allowing(A)))
    assert passes(sandbox, B) == NOWHERE
    assert status_of(sandbox, f"http://{OTHER.ipv4}/") == "403"
    assert status_of(sandbox, f"https://{OTHER.ipv4}/", "-k") == "000"
    assert host.packets.all() == []
    assert passes(sandbox, A) == EVERYWHERE
    assert {record["reason"] for record in sandbox.log.records(verdict="deny")} == {"ceiling"}


def test_with_no_list_of_hosts_only_its_deny_rules_bind(fwctl, host, ceiling):
    sandbox = fwctl.sandbox(*EVERYTHING, *ceiling({"network": {"deny": [B]}}))
    assert passes(sandbox, B) == NOWHERE
    assert host.packets.all() == []
    assert passes(sandbox, A) == EVERYWHERE


def test_its_deny_files_bind_and_are_reloaded(fences, host, system):
    system({"network": {"deny_files": ["blocked"]}})
    host.write("/etc/fwctl/blocked", f"0.0.0.0 {B}\n")
    fence = fences.make().allow(A, B).start()
    assert passes(fence, B) == NOWHERE
    fence.log.wait_for(host=B, reason="ceiling", ceiling_reason="deny-rule")
    host.write("/etc/fwctl/blocked", f"{A}\n")
    fence.reload().check()
    assert (passes(fence, A), passes(fence, B)) == (NOWHERE, EVERYWHERE)


def test_a_list_of_hosts_leaves_the_user_no_parent(fwctl, host, system, ceiling):
    url = f"http://{OTHER.ipv4}:80"

    def fetch(*flags):
        before = len(host.packets.all())
        run = fwctl.run(*allow(A), *flags, "--", "curl", "-s", f"http://{A}/",
                        env={"https_proxy": url})
        return OTHER.ipv4 in str(host.packets.all()[before:]), "is ignored" in run.stderr

    system(allowing(A))
    assert fetch() == (False, True)
    assert fetch(*ceiling(network(parent=url))) == (False, True)
    system(network(allow=[A], parent="environment"))
    assert fetch(*ceiling(allowing(A))) == (True, False)


def test_a_new_one_takes_away_a_resolver_and_a_parent(fences, host, system):
    fence = fences.make()
    fence.write(json.dumps(network(allow=[A], resolvers=[SECOND_RESOLVER],
                                   parent=f"http://{OTHER.ipv4}:9")))
    fence.start()
    assert status_of(fence.place, f"http://{A}/") == "502"
    system(allowing(A))
    assert "under the new ceiling" in fence.reload().stderr
    before = len(host.packets.all())
    assert status_of(fence.place, f"http://{A}/") == "200"
    sent = str(host.packets.all()[before:])
    assert RESOLVER in sent and OTHER.ipv4 not in sent and SECOND_RESOLVER not in sent


def test_a_duration_past_it_is_shown_as_people_write_it(fwctl, ceiling):
    result = fwctl.run("--timeout=2h", *ceiling({"limits": {"timeout": "90s"}}), "--", "true")
    assert "2h, being more than 90s" in result.stderr


def test_nobody_is_asked_about_what_is_past_it(fwctl, host, ceiling):
    sandbox = fwctl.sandbox("--mode", "ask", *ceiling(allowing(A)))
    refused = fwctl("approve", "--yes", B)
    assert refused.status == 1 and "past the ceiling" in refused.stderr
    assert passes(sandbox, B) == NOWHERE
    assert host.packets.all() == []
    fwctl("approve", "--yes", A).check()
    assert passes(sandbox, A) == EVERYWHERE


def test_its_restrictions_hold_over_plain_rules(fwctl, internet, ceiling):
    internet.dns.set(B, OTHER.ipv4, 'TXT "hello"')
    most = allowing({"host": A, "methods": ["GET"], "paths": ["/", "/a/**"]}, B, INTRANET.name,
                    "*.wild.example")
    most["network"]["wildcard_budget"] = {"names": 1}
    sandbox = fwctl.sandbox("--mode", "observe", *ceiling(most), policy=allowing(
        "**", {"host": A, "protocol": "tcp"}, {"host": B, "records": ["TXT"]},
        {"host": INTRANET.name, "private": True}))
    assert status_of(sandbox, f"https://{A}/", "-d", "x") == "403"
    assert status_of(sandbox, f"https://{A}/a/../b", "--path-as-is") == "403"
    assert status_of(sandbox, f"http://{B}:443/") == "403"
    assert status_of(sandbox, f"http://{INTRANET.name}/") == "000"
    assert internet.web.requests() == []
    assert sandbox.run("dig", "+short", B, "TXT").stdout == ""
    assert entrances.by_dns(sandbox, "one.wild.example")
    assert not entrances.by_dns(sandbox, "two.wild.example")
    assert status_of(sandbox, f"https://{A}/") == "200"
    for cause in "method", "path", "protocol", "private-address", "records", "wildcard-budget":
        sandbox.log.wait_for(reason="ceiling", ceiling_reason=cause)


def test_git_itself_reports_a_push_that_is_past_it(fwctl, internet, ceiling):
    internet.forge.create("bounded")
    sandbox = fwctl.sandbox(*allow(A), *ceiling(allowing(
        {"host": A, "git": {"repos": ["git/bounded"], "push": ["agent/**"]}})))
    sandbox.run("sh", "-c", "git init -q /tmp/r; git -C /tmp/r -c user.name=a "
                "-c user.email=a@a.example commit -q --allow-empty -m a").check()
    push = ["git", "-C", "/tmp/r", "push", f"https://{A}/git/bounded"]
    refused = sandbox.run(*push, "HEAD:refs/heads/other")
    assert "remote rejected" in refused.stderr and "past the ceiling" in refused.stderr
    sandbox.run(*push, "HEAD:refs/heads/agent/a").check()
    refs = str(internet.forge.refs("bounded"))
    assert "agent/a" in refs and "other" not in refs


def test_its_upload_budget_spans_the_policys_rules(fwctl, internet, ceiling):
    server = internet.serve(servers.echo)
    sandbox = fwctl.sandbox(
        "--mode", "observe", *allow(f"{ALLOWED.ipv4}:{server.port}"),
        *ceiling(allowing({"host": f"0.0.0.0/0:{server.port}", "upload": 1000})))
    for address in ALLOWED.ipv4, OTHER.ipv4:
        with wire.connect(sandbox, address, server.port) as client:
            client.sendall(b"x" * 600)
            if address == ALLOWED.ipv4:
                assert client.makefile("rb").read(600) == b"x" * 600
            else:
                sandbox.log.wait_for(reason="ceiling", ceiling_reason="upload-budget")
    closes = sandbox.log.wait_for_many(2, event="close")
    assert sum(record["bytes_out"] for record in closes) == 1000


def files(**keys):
    return {"filesystem": keys}


def network(**keys):
    return {"network": keys}


def process(**keys):
    return {"process": keys}


SECRET = {"env": "KEY", "hosts": [A]}

# The key, a ceiling, a policy that is past it, and one that is within it.
SETTINGS = [
    ("mode", {"mode": "enforce"}, {"mode": "ask"}, {}),
    ("mode", {"mode": "ask"}, {"mode": "observe"}, {"mode": "ask"}),
    ("process.nested", process(nested=False), process(nested=True), {}),
    ("process.commands", process(commands=["true"]), process(commands=["true", "sh"]), {}),
    ("process.env.pass", process(env={"pass": ["CI"]}), process(env={"pass": ["KEY"]}),
     process(env={"pass": ["CI"]})),
    ("limits.timeout", {"limits": {"timeout": "1h"}}, {"limits": {"timeout": "2h"}},
     {"limits": {"timeout": "1m"}}),
    ("network.resolvers", network(resolvers=[]), network(resolvers=["192.0.2.53"]), {}),
    ("network.parent", network(parent="none"), network(parent="http://proxy.example"), {}),
    ("network.resolvers", allowing(A), network(resolvers=["192.0.2.53"]), {}),
    ("network.parent", allowing(A), network(parent="environment"), network(parent="none")),
    ("network.publish", network(publish=[3000]), network(publish=["8080:3000"]),
     network(publish=["0:3000"])),
    ("network.treat_as_public", network(treat_as_public=["10.1.0.0/16"]),
     network(treat_as_public=["10.0.0.0/8"]), network(treat_as_public=["10.1.2.0/24"])),
    ("network.ca_file", network(ca_file=[]),
     network(ca_file="/etc/ssl/certs/ca-certificates.crt"), {}),
    ("secrets", {"secrets": [SECRET]}, {"secrets": [SECRET | {"hosts": [A, B]}]},
     {"secrets": [SECRET]}),
    ("ssh.hosts", allowing(f"{A}:22"), {"ssh": {"hosts": [B]}}, {}),
    ("ssh.sign", {"ssh": {"sign": []}}, {"ssh": {"sign": ["git"]}}, {}),
    ("browser", {"browser": ["*.a.example"]}, {"browser": ["**.a.example"]},
     {"browser": ["b.a.example"]}),
    ("filesystem.workspace", files(workspace="read"), files(workspace="write"), {}),
    ("filesystem.home", files(home="ephemeral"), files(home="kept"), {}),
    ("filesystem.devices", files(devices=["/dev/nul*"]), files(devices=["/dev/zero"]),
     files(devices=["/dev/null"])),
    ("filesystem.sockets", files(sockets=[]), files(sockets=["~/socket"]), {}),
    ("filesystem.read", files(sockets=[]), files(read=["~/socket"]), files(read=["~/data"])),
    ("filesystem.read", files(read=["~/data"]), files(read=["~/data/link"]),
     files(read=["~/data/sub"])),
    ("filesystem.read", files(read=["~/data/sub"]), files(read=["~/data/sub/.."]), {}),
    ("filesystem.write", files(read=["~/data"]), files(write=["~/keys"]), {}),
    ("filesystem.write", files(read=["~/data"], write=[]), files(write=["~/data"]),
     files(write=["$FWCTL_PROJECT"])),
    ("filesystem.copy", files(read=[]), files(copy=["~/keys"]), {}),
    ("filesystem.read", files(hide=["~/keys"]), files(read=["~/data/link/key"]), {}),
    ("filesystem.write", files(protect=["~/data"]), files(write=["~/data/sub"]),
     files(read=["~/data"])),
]


@pytest.fixture
def home(host):
    host.put(host.home / "keys/key", "secret")
    host.put(host.home / "data/sub/file", "plain")
    (host.home / "data/link").symlink_to(host.home / "keys")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(host.home / "socket"))
    return {"HOME": host.home, "KEY": "lab-value-4f1c9a7e52d8"}


def test_a_setting_past_it_stops_the_start(fwctl, host, ceiling, home):
    for key, most, past, within in SETTINGS:
        flags = ceiling(most)
        refused = fwctl.run(*flags, "--", "true", policy=past, env=home)
        assert refused.status == 125, (key, refused.stderr)
        assert f"{key}: " in refused.stderr and f"past the ceiling {flags[1]}" in refused.stderr
        checked = fwctl("check", *flags, host.put("past.yaml", json.dumps(past)), env=home)
        assert checked.status == 2 and checked.stderr in refused.stderr
        fwctl.run(*flags, "--", "true", policy=within, env=home).check()


def test_what_it_hides_and_limits_holds_unasked(fwctl, host, ceiling, home):
    host.put("a.key", "secret")
    host.put("Makefile", "")
    flags = ceiling({"filesystem": {"hide": ["~/data/sub", "*.key", "~/absent", "*.none"],
                                    "protect": ["Makefile"]},
                     "process": {"deny_syscalls": ["uname"]}, "limits": {"open_files": 99}})
    run = fwctl.run(*flags, "--read", "~/data", "--hide", "*.key", "--hide", "!a.key", "--",
                    "sh", "-c", "cat a.key ~/data/sub/file; echo >Makefile || echo kept; "
                    "uname || echo refused; ulimit -Hn", env=home).check()
    assert run.stdout.split() == ["kept", "refused", "99"]
    assert "not hiding" not in run.stderr
    inside = fwctl.run(*flags, "--", "true", cwd=host.home / "data/sub", env=home)
    assert inside.status == 125 and "past the ceiling" in inside.stderr


def test_it_grants_nothing(fwctl, host, ceiling, home):
    flags = ceiling(allowing(A, filesystem={"read": ["~/keys"]}, process={"env": {"pass": ["KEY"]}},
                             limits={"disk": "1000TiB"}))
    run = fwctl.run(*flags, "--", "sh", "-c", f"cat ~/keys/key; echo $KEY; curl -s {A}", env=home)
    assert run.stdout == "\n" and host.packets.all() == []
    room = ["--", "stat", "-fc", "%b", "/tmp"]
    assert fwctl.run(*flags, *room).check().stdout == fwctl.run(*room).check().stdout


def test_the_workload_cannot_change_it(fwctl, host):
    path = host.put("ceiling.yaml", json.dumps(allowing(A)))
    sandbox = fwctl.sandbox(*allow(A, B), "--ceiling", path)
    assert sandbox.run("sh", "-c", "echo version: 1 >ceiling.yaml || rm ceiling.yaml").status != 0
    assert json.loads(path.read_text()) == allowing(A)

    # Once it is replaced from outside, the workload may have written it.
    host.put("new.yaml", json.dumps(allowing(A, B))).replace(path)
    assert "the workload could have written" in fwctl("reload").stderr
    assert (passes(sandbox, A), passes(sandbox, B)) == (EVERYWHERE, NOWHERE)


@pytest.mark.parametrize("text, words", [
    (None, "cannot read"), ("", "is empty"), ("network: {alow: []}", "did you mean"),
    ("roles: {ci: {allow: [a.example]}}", "roles has no effect in a ceiling"),
    ("process: {env: {set: {A: b}}}", "set has no effect in a ceiling"),
    ("process: {commands: []}", "nothing could run"),
])
def test_one_that_cannot_be_used_stops_the_start(fwctl, host, text, words):
    path = host.scratch / "ceiling.yaml"
    if text is not None:
        host.put(path, text)
    run = fwctl.run("--ceiling", path, "--", "echo", "ran")
    assert (run.status, run.stdout) == (125, "") and words in run.stderr and str(path) in run.stderr


def test_an_unreadable_one_stops_all_but_a_closed_fence(fwctl, host, fences, system, witness):
    system(allowing(A))
    host.path(SYSTEM).chmod(0o600)
    run = fwctl.run("--", "true")
    assert run.status == 125 and SYSTEM in run.stderr
    system("network: [")
    fence = fences.make()
    assert fence.control(*fence.command()).status == 2
    assert SYSTEM in fence.control("up", "--closed").check().stderr
    witness.assert_closed(fence)
    fence.down()


def test_no_reload_gets_round_it(fences, host, system):
    system(allowing(A, B))
    fence = fences.make().start("--watch", "--mode", "observe")
    assert entrances.by_dns(fence, B)
    system(allowing(A))
    wait_until(lambda: not entrances.by_dns(fence, B), "the ceiling to be followed")

    for spoil in lambda: system(""), lambda: system("network: ["), host.path(SYSTEM).unlink:
        spoil()
        reload = fence.reload()
        assert reload.status != 0 and SYSTEM in reload.stderr
        assert (passes(fence, A), passes(fence, B)) == (EVERYWHERE, NOWHERE)

    system(allowing(A, mode="enforce"))
    assert "mode: observe is past the ceiling" in fence.reload().stderr
    assert passes(fence, A) == NOWHERE and fence.status()["mode"] == "enforce"


def test_an_entry_point_gets_only_the_variables_and_files_within_it(fences, host, system, home):
    system({"process": {"env": {"pass": []}}, "filesystem": {"read": []}})
    fence = fences.make()
    command = fence.command("--user", "nobody", "--", "sh", "-c", "echo $KEY; cat /run/open")
    host.write("/run/open", "open")
    assert fence.control(*command, env={"KEY": "a"}, cwd="/usr/share").stdout == "\n"
    system({"version": 1})
    assert fence.control(*command, env={"KEY": "a"}, cwd="/usr/share").stdout == "a\nopen"


def test_it_binds_exec_publish_and_the_browser(fwctl, host, ceiling):
    opener = Opener(host)
    most = {"network": {"allow": [A], "publish": [3000]}, "process": {"env": {"pass": ["CI"]}}}
    live = Live(fwctl, *ceiling(most), policy={"browser": [A, B]}, env=opener.env)
    for refused in (live.exec("true", flags=["--env", "KEY"], env={"KEY": "a"}),
                    fwctl("publish", live.id, "0:3001"), live.exec("xdg-open", f"https://{B}/")):
        assert refused.status != 0 and "past the ceiling" in refused.stderr
    live.log.wait_for(event="browser", reason="ceiling")
    live.exec("xdg-open", f"https://{A}/", flags=["--env", "CI"], env={"CI": "1"}).check()
    assert opener.wait_for() == [f"https://{A}/"]
    fwctl("publish", live.id, "0:3000").check()
    live.down().check()


def test_allow_adds_no_rule_that_cannot_work(fwctl, host, system):
    system(allowing(f"{A}:443", "a.wild.example", "10.1.0.0/16", filesystem={"devices": []}))
    for past in [B], [f"{A}:22"], ["*.other.example"], ["10.2.0.0/16"], ["--use", "pypi"], [A, B]:
        refused = fwctl("allow", *past)
        assert refused.status == 1 and f"past the ceiling {SYSTEM}" in refused.stderr
        assert not (host.workspace / "fwctl.yaml").exists()
    for wider in A, "*.wild.example", "10.0.0.0/8":
        assert "some hosts or ports" in fwctl("allow", wider).check().stderr
    assert "ceiling" not in fwctl("allow", "10.1.2.3").check().stderr


def test_allow_and_learn_know_a_sandboxs_own_ceiling(fwctl, ceiling):
    sandbox = fwctl.sandbox(*ceiling(allowing(A, f"{DENIED.name}:22")))
    refused = fwctl("allow", B)
    assert refused.status == 1 and "past the ceiling" in refused.stderr
    fwctl("allow", A).check()
    assert (passes(sandbox, A), passes(sandbox, B)) == (EVERYWHERE, NOWHERE)
    learned = fwctl("learn").check()
    assert "past the ceiling" in learned.stderr and f"- {B}" not in learned.stdout
    sandbox.run("dig", DENIED.name)
    sandbox.process.wait_for_stderr(f"fwctl allow {DENIED.name}:22")


def test_explain_and_check_name_it(fwctl, system):
    system(SAMPLE.read_text())
    flags = allow("**", B, "api.example")
    denied = fwctl("explain", *flags, B)
    assert denied.status == 1 and SYSTEM in denied.stdout and "reason    ceiling" in denied.stdout
    assert "to allow it" not in denied.stdout
    allowed = fwctl("explain", *flags, "api.example").check().stdout
    assert "inspected" in allowed and "GET on any path" in allowed and SYSTEM in allowed

    warned = fwctl("check", "--strict", *allow(B))
    assert warned.status == 1 and f"{B} is past the ceiling {SYSTEM}" in warned.stderr
    assert SYSTEM in fwctl("check", "--strict", *allow("api.example")).check().stdout
    assert fwctl("check", "--effective").check().stdout.endswith(
        SAMPLE.with_name("effective.txt").read_text())
