"""`fwctl learn` prints the smallest policy under which a run has no denial."""

import json
import subprocess

import pytest

from lab import servers
from lab.fwctl import allow
from lab.plan import ALLOWED, DENIED, INTRANET, NEIGHBOUR, OTHER
from lab.trial import is_sanitized
from lab.web import page

OBSERVE = ["--mode", "observe"]


def rules(text):
    """The items of a learned policy's lists, each with its comment."""
    items = [line.strip()[2:].partition("  #") for line in text.splitlines()
             if line.strip().startswith("- ")]
    return {rule.strip(): comment for rule, _, comment in items}


def learn(fwctl, host, run):
    return fwctl("learn", host.put(host.scratch / "copy.jsonl", run.log.path.read_text())).check()


def connect(host, port=443, protocol="tls", **fields):
    return {"event": "connect", "host": host, "port": port, "protocol": protocol,
            "via": "transparent", "verdict": "allow", **fields}


def denied(host, reason, **fields):
    return {"event": "dns", "host": host, "verdict": "deny", "reason": reason, **fields}


@pytest.fixture
def learn_from(fwctl, host):
    """Learns from these records, and shows that the policy loads."""
    def learned(*records):
        log = host.put(host.scratch / "made.jsonl", "".join(json.dumps(r) + "\n" for r in records))
        text = fwctl("learn", log).check().stdout
        fwctl.run("--", "true", policy=text).check()
        return text
    return learned


@pytest.mark.parametrize("mode", ["observe", "enforce"])
def test_a_rerun_under_the_learned_policy_has_no_denial(fwctl, host, internet, mode):
    port = internet.serve(servers.speak_first).port
    script = ["--", "bash", "-ec", f"""
        curl -sS https://{ALLOWED.name}/ http://{ALLOWED.name}/ https://{NEIGHBOUR.name}/
        head -n 1 </dev/tcp/{OTHER.name}/{port}
        head -n 1 </dev/tcp/{DENIED.ipv6}/{port}
        getent hosts ipv4.example"""]
    flags = OBSERVE if mode == "observe" else allow("**", f"**:{port}", f"[{DENIED.ipv6}]:{port}")
    first = fwctl.run(*flags, *script).check()
    policy = learn(fwctl, host, first).stdout
    assert set(rules(policy)) == {ALLOWED.name, f"{NEIGHBOUR.name}:443", f"{OTHER.name}:{port}",
                                  f'"[{DENIED.ipv6}]:{port}"', "ipv4.example:443"}

    again = fwctl.run("--fail-on-deny", *script, policy=policy).check()
    assert again.stdout == first.stdout
    assert again.log.records(verdict="deny") == []
    assert fwctl.run("--", "curl", f"http://{NEIGHBOUR.name}/", policy=policy).log.records(
        reason="port")


@pytest.mark.parametrize("rule, url", [
    (OTHER.name, f"https://{ALLOWED.name}/"),
    (f"{ALLOWED.name}:80", f"https://{ALLOWED.name}/"),
    (f"http://{ALLOWED.name}:443", f"https://{ALLOWED.name}/"),
    (INTRANET.name, f"http://{INTRANET.name}/"),
], ids=["not-allowed", "port", "protocol", "private-address"])
def test_a_denial_is_mended_and_marked(fwctl, host, rule, url):
    curl = ["--", "curl", "-sSf", url]
    first = fwctl.run(*allow(rule), *curl)
    assert first.status != 0
    policy = learn(fwctl, host, first).stdout
    comment, = rules(policy).values()
    assert "was denied" in comment

    again = fwctl.run(*curl, policy=policy).check()
    assert again.stdout == page(url.split("/")[2])
    assert again.log.records(verdict="deny") == []


@pytest.mark.parametrize("records, rule", [
    ([connect("a.example", 9443)], "{host: a.example, ports: [9443], protocol: tls}"),
    ([connect("a.example"), connect("a.example", protocol="http")],
     "{host: a.example, ports: [443], protocol: tcp}"),
    ([connect("a.example", answers=["10.0.0.1"])],
     "{host: a.example, ports: [443], private: true}"),
    ([connect("127.0.0.1", 5432, "tcp")], '"localhost:5432"'),
    ([connect("203.0.113.1", verdict="deny", reason="no-name")], '"203.0.113.1:443"'),
    ([denied("_ldap._tcp.a.example", "not-allowed")], "a.example"),
    ([denied("null", "not-allowed")], '"null"'),
    ([denied("-", "not-allowed")], '"-"'),
])
def test_a_rule_says_just_what_is_needed(learn_from, records, rule):
    assert list(rules(learn_from(*records))) == [rule]


def test_what_no_rule_should_mend_gets_a_comment_at_most(learn_from):
    text = learn_from(
        denied("a.example.corp.example", "search-suffix"),
        denied("1.113.0.203.in-addr.arpa", "not-allowed"),
        denied("barred.example", "deny-rule"),
        denied("loop.example", "private-address", address="127.0.0.1"),
        denied('x.example"\n    - "**', "not-allowed"),
        denied("**", "not-allowed"),
        connect("a.example", 65536 + 22),
        connect("224.0.0.1", verdict="deny", reason="not-allowed"),
        connect("a.example", verdict="deny", reason="malformed"),
        {"event": "drop", "address": "203.0.113.1", "port": 443, "verdict": "deny",
         "reason": "protocol"})
    assert [line for line in text.splitlines() if not line.startswith("#")] == ["version: 1"]
    assert "# Left out: barred.example" in text and "**" not in text


def test_a_denied_metadata_address_gets_no_rule(learn_from):
    text = learn_from(connect("169.254.169.254", 80, verdict="deny", reason="not-allowed"))
    assert rules(text) == {}
    assert "cloud metadata address" in text


def test_a_preset_is_chosen_only_if_most_of_it_was_used(learn_from):
    most = [connect(name) for name in ["github.com", "api.github.com", "codeload.github.com",
                                       "raw.githubusercontent.com"]]
    text = learn_from(*most)
    assert list(rules(text)) == ["github"]
    assert "# github.com:443  CHECK: takes uploads" in text
    assert "# objects.githubusercontent.com:443  granted, but not used" in text

    assert "takes uploads" in rules(learn_from(most[0]))["github.com:443"]
    barred = denied("objects.githubusercontent.com", "deny-rule")
    assert "github" not in rules(learn_from(*most, barred))


def test_a_rerun_under_a_learned_preset_has_no_denial(fwctl, host, internet):
    names = ["pypi.org", "files.pythonhosted.org"]
    for name in names:
        internet.dns.set(name, ALLOWED.ipv4)
    curl = ["--", "curl", "-sSk", *(f"https://{name}/" for name in names)]
    policy = learn(fwctl, host, fwctl.run(*OBSERVE, *curl).check()).stdout
    assert list(rules(policy)) == ["pypi"]
    assert fwctl.run(*curl, policy=policy).check().log.records(verdict="deny") == []


def test_a_known_way_out_is_marked(learn_from):
    learned = rules(learn_from(connect("pastebin.com"), connect("a.example")))
    assert "paste" in learned["pastebin.com:443"]
    assert learned["a.example:443"] == ""


@pytest.mark.parametrize("command", ["learn", "report"])
def test_memory_is_bounded_and_an_overflow_is_told(program, tmp_path, command):
    """Unbounded, either table of these names would pass 64 MiB."""
    if is_sanitized(program):
        pytest.skip("AddressSanitizer cannot start in so little address space")
    log = tmp_path / "large.jsonl"
    with log.open("w") as file:
        for number in range(250_000):
            print(json.dumps(denied(f"n{number}.example", "not-allowed")), file=file)
        print(json.dumps(connect("kept.example")), file=file)
    result = subprocess.run(["/usr/bin/prlimit", f"--as={64 << 20}", program, command, log],
                            env={"XDG_STATE_HOME": tmp_path, "XDG_RUNTIME_DIR": tmp_path},
                            check=True, capture_output=True, text=True)
    assert "overflowed" in result.stdout and "240000" in result.stdout.replace(",", "")
    assert "kept.example" in result.stdout


def test_what_a_restriction_stopped_is_counted_and_gets_no_rule(learn_from):
    text = learn_from(
        connect("github.com"), connect("full.example", verdict="deny", reason="upload-budget"),
        *(denied("github.com", reason, event="request")
          for reason in ["method", "path", "foreign-credential"]))
    assert list(rules(text)) == ["github.com:443"]
    assert "foreign credential (4)" in text
