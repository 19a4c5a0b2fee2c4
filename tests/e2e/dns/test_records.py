"""Answers besides addresses: a rule's `records`, and CNAMEs."""

import re
import struct

import dns.flags
import dns.rcode
import pytest
import yaml

from lab import wire
from lab.fwctl import allow
from lab.plan import ALLOWED, DENIED, INTRANET, OTHER
from lab.resolver import Query

SERVICE = "_mongodb._tcp." + ALLOWED.name
RECORDS = [(SERVICE, "SRV", "0 5 27017 other.example."), (ALLOWED.name, "TXT", '"one" "two"'),
           (ALLOWED.name, "MX", "10 other.example.")]
TOLD = 'cat "$FWCTL_DENIALS"'

PING = """
import sys, pymongo
client = pymongo.MongoClient(sys.argv[1])
print(client.admin.command("ping")["ok"], client.address[0])
"""


def listing(*types, host=ALLOWED.name, **network):
    return {"network": {"allow": [{"host": host, "records": list(types)}], **network}}


def answer(place, name, kind, **options):
    reply = wire.ask(place, name, kind, **options)
    assert reply.rcode() == dns.rcode.NOERROR
    return [f"{records.name} {record}" for records in reply.answer for record in records]


@pytest.fixture
def zone(internet):
    internet.dns.set(SERVICE, "SRV 0 5 27017 other.example.")
    internet.dns.set(ALLOWED.name, ALLOWED.ipv4, 'TXT "one" "two"', "MX 10 other.example.")
    return internet.dns


@pytest.mark.parametrize("name, kind, data", RECORDS)
def test_only_a_listed_type_is_answered(fwctl, zone, name, kind, data):
    sandbox = fwctl.sandbox(policy=listing(kind))
    for other in RECORDS:
        for tcp in (False, True):
            assert answer(sandbox, *other[:2], tcp=tcp) == [f"{name}. {data}"] * (other[1] == kind)
    assert wire.resolve(sandbox, OTHER.name) == []
    assert wire.ask(sandbox, "_a._tcp." + DENIED.name, kind).rcode() == dns.rcode.NXDOMAIN
    assert zone.queries() == [Query(name, kind)]
    sandbox.log.wait_for(event="dns", host=name, type=kind, verdict="allow")


@pytest.mark.parametrize("rule", [{"host": ALLOWED.name}, {"host": "*.example", "ports": [1, 2]}])
def test_an_empty_answer_names_the_key_and_fails_no_run(fwctl, zone, rule):
    dig = ["sh", "-c", f"dig +short SRV {SERVICE}; {TOLD}"]
    empty = fwctl.run("--fail-on-deny", "--", *dig, policy={"network": {"allow": [rule]}}).check()
    assert empty.stdout.startswith(f"denied {SERVICE} (no rule for it lists SRV under records)")
    assert empty.stdout in empty.stderr and zone.queries() == []
    assert empty.log.records(event="dns", host=SERVICE, verdict="deny", reason="records")

    advice = yaml.safe_load(re.search(r"add (\{.*\}) to network.allow", empty.stdout)[1])
    assert set(advice.get("ports", [443])) <= set(rule.get("ports", [443]))
    mended = fwctl.run("--", *dig, policy={"network": {"allow": [rule, advice]}})
    assert mended.stdout == "0 5 27017 other.example.\n"


def test_observe_mode_answers_and_learn_names_the_key(fwctl, host, zone):
    result = fwctl.run("--mode", "observe", *allow(ALLOWED.name), "dig", "+short", "SRV", SERVICE)
    assert result.stdout == "0 5 27017 other.example.\n"
    assert result.log.records(verdict="observe", reason="records")
    log = host.put("log.jsonl", result.log.path.read_text())
    assert "under the rule's records" in fwctl("learn", log).stdout


@pytest.mark.parametrize("pattern", [ALLOWED.name, "*.example"])
@pytest.mark.parametrize("budget", [{"names": 3}, {"bytes": 50}])
def test_service_labels_are_paid_for(fwctl, zone, pattern, budget):
    policy = listing("SRV", "TXT", host=pattern, wildcard_budget=budget)
    policy["network"]["allow"].append(SERVICE)
    sandbox = fwctl.sandbox(policy=policy)
    names = [f"_leak{number}._tcp.{ALLOWED.name}" for number in range(10)]
    for name in names:
        for kind in ("SRV", "TXT", "A"):
            wire.ask(sandbox, name, kind)
    assert set(names[:2]) <= zone.names() <= set(names[:4])
    sandbox.log.wait_for(host=names[-1], reason="wildcard-budget")
    assert answer(sandbox, SERVICE, "SRV")


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_a_rule_for_one_service_answers_it_alone(fwctl, zone, mode):
    sandbox = fwctl.sandbox("--mode", mode, policy=listing("SRV", host=SERVICE))
    assert answer(sandbox, SERVICE, "SRV")
    sandbox.log.wait_for(host=SERVICE, verdict="allow")
    wire.ask(sandbox, "_other._tcp." + ALLOWED.name, "SRV")
    sandbox.log.wait_for(host="_other._tcp." + ALLOWED.name, reason="not-allowed")


def test_a_large_answer_comes_whole_over_tcp(fwctl, internet):
    texts = [f'"{number:0250}"' for number in range(100)]
    internet.dns.set(ALLOWED.name, *(f"TXT {text}" for text in texts))
    sandbox = fwctl.sandbox(policy=listing("TXT"))
    assert wire.ask(sandbox, ALLOWED.name, "TXT").flags & dns.flags.TC
    assert sorted(sandbox.run("dig", "+short", "TXT", ALLOWED.name).stdout.split()) == texts


def test_records_come_and_go_with_a_reload(fences, zone):
    fence = fences.make("run").allow(ALLOWED.name).start()
    for types, count in [(["SRV"], 1), (["TXT"], 0)]:
        fence.write(yaml.safe_dump(listing(*types)))
        fence.reload().check()
        assert len(answer(fence, SERVICE, "SRV")) == count


def test_explain_and_check_know_the_key(fwctl, host):
    policy = {**listing("txt"), "roles": {"ci": listing("SRV", host="*.example")["network"]}}
    flags = "--policy", host.put("policy.yaml", yaml.safe_dump(policy))
    assert "records   TXT," in fwctl("explain", *flags, ALLOWED.name).stdout
    assert "records   SRV, TXT," in fwctl("explain", *flags, "--role", "ci", ALLOWED.name).stdout
    assert "records: [TXT]" in fwctl("check", "--effective", *flags).stdout
    for bad, words in [(listing("HTTPS"), "write SRV, TXT or MX"), (listing(), "records is empty"),
                       (listing("MX", host=ALLOWED.ipv4), "have no DNS records")]:
        result = fwctl("check", "--policy", host.put("bad.yaml", yaml.safe_dump(bad)))
        assert result.status != 0 and words in result.stderr


def answer_as_mongod(connection):
    """Says the same to every OP_QUERY, which is all that a client of an old server sends."""
    fields = b"\x10ok\0\1\0\0\0\x08ismaster\0\1\x10maxWireVersion\0\5\0\0\0\0"
    body = struct.pack("<iqiii", 0, 0, 0, 1, 4 + len(fields)) + fields
    with connection.makefile("rb") as requests:
        while header := requests.read(16):
            length, request = struct.unpack("<ii8x", header)
            requests.read(length - 16)
            connection.sendall(struct.pack("<iiii", 16 + len(body), 0, request, 1) + body)


@pytest.mark.tools
def test_mongodbs_driver_finds_its_server_and_options(fwctl, internet):
    port = internet.serve(answer_as_mongod).port
    internet.dns.set("_mongodb._tcp.db.wild.example", f"SRV 0 0 {port} shard.wild.example.")
    internet.dns.set("db.wild.example", 'TXT "authSource=admin"')
    internet.dns.set("shard.wild.example", ALLOWED.ipv4)
    ping = ["/usr/bin/python3", "-c", PING, "mongodb+srv://db.wild.example/?ssl=false"]
    result = fwctl.run("--fail-on-deny", "--", *ping,
                       policy=listing("SRV", "TXT", host=f"*.wild.example:{port}")).check()
    assert result.stdout.split() == ["1", "shard.wild.example"]
    assert Query("db.wild.example", "TXT") in internet.dns.queries()


def test_an_answer_keeps_its_aliases_and_allows_none_of_them(fwctl, host, internet):
    internet.dns.set(ALLOWED.name, "CNAME middle.example.")
    internet.dns.set("middle.example", "CNAME other.example.")
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    for command in (["getent", "ahostsv4", ALLOWED.name], ["dig", "+short", "AAAA", ALLOWED.name],
                    ["dig", "+short", "CNAME", ALLOWED.name]):
        assert sandbox.run(*command).stdout == host.run(*command).stdout != ""
    assert wire.resolve(sandbox, OTHER.name) == wire.resolve(sandbox, "middle.example") == []
    assert sandbox.run("curl", "--resolve", f"{OTHER.name}:443:{OTHER.ipv4}",
                       f"https://{OTHER.name}/").status != 0
    assert host.packets.to(OTHER.ipv4) == []


def test_an_alias_goes_with_the_addresses_that_fail(fwctl, internet):
    internet.dns.set(ALLOWED.name, "CNAME middle.example.")
    internet.dns.set("middle.example", INTRANET.ipv4, OTHER.ipv6)
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    assert answer(sandbox, ALLOWED.name, "A") == []
    assert answer(sandbox, ALLOWED.name, "AAAA") == [f"{ALLOWED.name}. middle.example.",
                                                     f"middle.example. {OTHER.ipv6}"]


def test_a_short_name_has_its_search_domain_in_its_canonical_name(fwctl, host, internet):
    internet.dns.set("db.corp.example", ALLOWED.ipv4)
    host.shell("echo search corp.example >>/etc/resolv.conf")
    command = ["getent", "ahostsv4", "db"]
    assert fwctl.run(*allow("db"), *command).stdout == host.run(*command).stdout != ""
