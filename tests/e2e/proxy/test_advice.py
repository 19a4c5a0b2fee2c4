"""Every kind of advice about a denial works when it is followed, and grants no more."""

import copy
import functools
import pathlib
import re
import shlex
from typing import NamedTuple

import pytest
import yaml

from lab import servers
from lab.fwctl import allowing
from lab.plan import ALLOWED, DENIED, INTRANET, OTHER
from lab.serve import UNAUTHENTICATED, outcome

pytest_plugins = ["lab.serve"]

REASONS = pathlib.Path(__file__).resolve().parents[3] / "policies/decide.c"
A, WILD, ONE, TWO = ALLOWED.name, "*.wild.example", "one.wild.example", "two.wild.example"
PORT = 7000  # a greeting on the internet and on the host's loopback
KEY = {"env": "API_KEY", "hosts": [A]}


def get(url, *flags):
    """A command that succeeds if the lab's server answers, whatever it thinks of the request."""
    return (f"curl -ks {' '.join(flags)} -o /dev/null -w '%header{{server}}' \"{url}\" "
            "| grep -q nginx")


def post(url):
    return get(url, "-d x")


def greet(name, port=PORT):
    return f"head -n 1 </dev/tcp/{name}/{port} | grep -q ready"


def tunnel(target):
    return (f"exec 3<>/dev/tcp/127.0.0.1/${{FWCTL_PROXY##*:}}; "
            f"printf 'CONNECT {target} HTTP/1.1\\r\\nHost: {target}\\r\\n\\r\\n' >&3; "
            "grep -q ready <&3")


def not_tls(name):
    return f"curl -s -px $FWCTL_PROXY http://{name}:443/ | grep -q nginx"


def push(name, spec, repository="git/advised"):
    return ("cd $(mktemp -d); git init -q; git -c user.name=a -c user.email=a@a.example commit "
            f"-q --allow-empty -m $PWD; git push -qf https://{name}/{repository} {spec}")


def git(name, repository="git/advised"):
    return allowing({"host": name, "git": {"repos": [repository], "push": ["agent/**"]}})


def budget(*rules, **keys):
    return {"network": {"allow": list(rules), "wildcard_budget": keys}}


class Row(NamedTuple):
    reason: str
    policy: dict
    wanted: str
    advice: str | None  # a part of the line; None if it must give none
    unwanted: list[str] = []  # denied before, and still
    mended: str | None = None  # the command, once advice to the client is followed


ADVICE = [
    Row("not-allowed", {}, get(f"https://{A}/"), f"fwctl allow {A} ",
        [get(f"https://{OTHER.name}/"), greet(A)]),
    Row("not-allowed", {}, greet(ALLOWED.ipv6), f"allow '[{ALLOWED.ipv6}]:{PORT}'",
        [get(f"http://[{ALLOWED.ipv6}]/")]),
    Row("not-allowed", {}, tunnel(f"127.0.0.1:{PORT}"), f"allow localhost:{PORT}", [greet(A)]),
    Row("not-allowed", {}, tunnel(f"127.0.0.9:{PORT}"), None),
    Row("not-allowed", {}, tunnel("localhost:1023"), None),
    Row("port", allowing(A), greet(A), f"allow {A}:{PORT}", [get(f"https://{A}:4431/")]),
    Row("deny-rule", {"network": {"allow": [A], "deny": [A]}}, get(f"https://{A}/"), "remove",
        [get(f"https://{OTHER.name}/")]),
    Row("private-address", allowing(f"{INTRANET.name}:{PORT}"), greet(INTRANET.name),
        f"ports: [{PORT}], private: true", [get(f"https://{INTRANET.name}/")]),
    Row("private-address", allowing({"host": "*.example", "methods": ["GET"]}),
        get(f"https://{INTRANET.name}/"), "copy", [post(f"https://{INTRANET.name}/")]),
    Row("no-name", allowing(A), get(f"https://{ALLOWED.ipv4}/"), f"allow {ALLOWED.ipv4}:443",
        [greet(ALLOWED.ipv4)]),
    Row("no-name", allowing({"host": A, "methods": ["GET"]}, "203.0.113.0/24"),
        get(f"https://{ALLOWED.ipv4}/"), "connect by that host's name", [post(f"https://{A}/")],
        mended=get(f"https://{A}/")),
    Row("name-mismatch", allowing({"host": A, "methods": ["GET"]}, OTHER.ipv4),
        get(f"https://{A}/", f"-x $FWCTL_PROXY --connect-to ::{OTHER.ipv4}"),
        "ask for the tunnel by that name", mended=get(f"https://{A}/", "-x $FWCTL_PROXY")),
    Row("malformed", allowing(A), get(f"http://{A}/", "-H 'Content-Length: x'"), None),
    Row("protocol", allowing(A), not_tls(A), "add {", [not_tls(OTHER.name), greet(A)]),
    Row("protocol", allowing({"host": f"{A}:443", "protocol": "tls"}), not_tls(A), "set protocol",
        [get(f"http://{A}/")]),
    Row("protocol", allowing({"host": WILD, "protocol": "tls"}), not_tls(ONE), "copy",
        [not_tls(TWO)]),
    Row("protocol", allowing({"host": A, "methods": ["GET"]}), not_tls(A), None),
    Row("protocol", allowing({"host": A, "methods": ["GET"]}),
        get(f"https://{A}/", "--no-insecure --capath /none --cacert lab.pem"),
        "have the client trust", mended=get(f"https://{A}/", "--no-insecure")),
    Row("wildcard-budget", budget(f"{WILD}:{PORT}", names=0), greet(ONE),
        f"of new names for the hour); to allow it: fwctl allow {ONE}:{PORT}",
        [greet(TWO), get(f"https://{ONE}/")]),
    Row("wildcard-budget", budget({"host": WILD, "methods": ["GET"]}, bytes=2),
        get(f"https://{ONE}/"),
        "of bytes for the hour); to allow it: raise network.wildcard_budget.bytes",
        [post(f"https://{ONE}/")]),
    Row("search-suffix", allowing(A), f"dig {A}.corp.example | grep -q NOERROR", None),
    Row("limit", allowing(f"{A}:22", f"{A}:{PORT}", limits={"connections": 1}),
        f"exec 3</dev/tcp/{A}/22; read <&3; {greet(A)}", "raise limits.connections",
        [greet(OTHER.name)]),
    Row("limit", allowing(A, limits={"log": 65536}),
        f"curl -fs --fail-early 'http://{A}/?[1-150]' >/dev/null", "raise limits.log"),
    Row("upload-budget", allowing({"host": A, "upload": 1000}),
        get(f"http://{A}/", "-d $(printf %02000d 0)"), "raise that rule's upload", [greet(A)]),
    Row("method", allowing({"host": A, "methods": ["GET"]}), post(f"https://{A}/a"), "add {",
        [post(f"https://{A}/b"), get(f"https://{A}/a", "-X PUT")]),
    Row("path", allowing({"host": WILD, "paths": ["/a"]}), get(f"https://{ONE}/b"), "copy",
        [get(f"https://{TWO}/b"), get(f"https://{ONE}/c"), post(f"https://{ONE}/b")]),
    Row("foreign-credential", allowing(A, secrets=[KEY]),
        get(f"https://{A}/", "-H 'Authorization: Bearer another-key-0123456789'"), "placeholder",
        mended=get(f"https://{A}/", '-H "Authorization: Bearer $API_KEY"')),
    Row("records", allowing(A), f"dig +short {A} TXT | grep -q hello", "records: [TXT]",
        [f"dig +short {A} MX | grep -q example", greet(A)]),
    Row("git-ref", git(A), push(A, "HEAD:main HEAD:refs/tags/v1"), '"main"',
        [push(A, "HEAD:refs/heads/other"), get(f"https://{A}/")]),
    Row("git-ref", git(WILD), push(ONE, "HEAD:main"), "copy", [push(TWO, "HEAD:main")]),
    Row("git-ref", git(A), push(A, ":main"), None),
    Row("path", git(A, "other"), f"git ls-remote https://{A}/git/advised >/dev/null",
        'git: {repos: ["git/advised"]}', [push(A, "HEAD:main")]),
    Row("secret-unavailable", allowing(A, secrets=[KEY | {"command": ["false"]}]),
        get(f"https://{A}/", '-H "Authorization: Bearer $API_KEY"'), None),
    Row("ceiling", {}, get(f"https://{A}/"), None),
    Row("unauthenticated", allowing(A), "", None),
]


def follow(line, policy):
    """Edits the policy as a person would who reads the line. False if it asks for no edit."""
    why, _, advice = line.partition("; to allow it: ")
    network, before = policy.setdefault("network", {}), copy.deepcopy(policy)
    rules = network.get("allow", [])

    def called(text):
        return [rule for rule in rules if isinstance(rule, dict) and rule["host"] == text]

    if request := re.search(r"\(([A-Z]+) (/\S*)", why):
        advice = advice.replace("METHOD", request[1]).replace("PATH", request[2])
    if match := re.match(r"copy the rules for (\S+) with (\{.*?\})", advice):
        rules += [copy.deepcopy(rule) | yaml.safe_load(match[2]) for rule in called(match[1])]
    if match := re.search(r"add (\{.*\}) to network.allow$", advice):
        rules.append(yaml.safe_load(match[1]))
    if match := re.fullmatch(r"set protocol: (\w+) for port \d+ in the rule (\S+)", advice):
        called(match[2])[0]["protocol"] = match[1]
    if advice == "remove that rule":
        network["deny"].remove(re.search(r"the deny rule (\S+)\)", why)[1])
    if advice == "raise that rule's upload":
        called(re.search(r"would take (\S+) past", why)[1])[0]["upload"] *= 10
    if match := re.fullmatch(r"raise ([\w.]+)\.(\w+)", advice):
        functools.reduce(dict.get, match[1].split("."), policy)[match[2]] *= 10
    return policy != before


def test_every_reason_has_a_row():
    reasons = set(re.findall(r'\[REASON_\w+\] = "(.+)"', REASONS.read_text())) - {"none"}
    assert {row.reason for row in ADVICE} == reasons


@pytest.mark.parametrize("row", [row for row in ADVICE if row.wanted], ids=lambda row: row.reason)
def test_advice_works_and_grants_no_more(fwctl, host, internet, row):
    internet.serve(servers.speak_first, port=PORT)
    host.serve(servers.speak_first, "127.0.0.1", port=PORT)
    host.shell("echo search corp.example >>/etc/resolv.conf")
    host.put(host.workspace / "lab.pem", internet.authority.certificate.read_text())
    if "git/advised" in row.wanted:
        internet.forge.create("advised")
    if row.reason == "ceiling":
        host.shell("mkdir /etc/fwctl; echo 'network: {allow: []}' >/etc/fwctl/ceiling.yaml")
    if row.reason == "records":
        internet.dns.set(A, ALLOWED.ipv4, 'TXT "hello"', f"MX 10 {OTHER.name}.")
    policy = copy.deepcopy(row.policy) | {"version": 1}
    path = host.put(host.scratch / "advised.yaml", yaml.safe_dump(policy))

    def run(*commands):
        script = "".join(f"({command}) 2>/dev/null; echo $?\n" for command in commands)
        process = fwctl.run("--policy", path, "--", "bash", "-c", script,
                            env={"API_KEY": "lab-value-4f1c9a7e52d8"}).check()
        return process, [status == "0" for status in process.stdout.split()]

    denied, passed = run(row.wanted)
    assert passed == [False]
    assert denied.log.records(verdict="deny")[0]["reason"] == row.reason
    if row.advice is None:
        assert "to allow it" not in denied.stderr
        return
    line = re.search("^fwctl: (denied .*)", denied.stderr, re.M)[1]
    assert row.advice in line
    if command := re.search("to allow it: fwctl (allow .*)", line):
        fwctl(*shlex.split(command[1])).check()
    elif follow(line, policy):
        host.put(path, yaml.safe_dump(policy))
    _, passed = run(row.mended or row.wanted, *row.unwanted)
    assert passed == [True] + [False] * len(row.unwanted)


@pytest.mark.parametrize("row", [row for row in ADVICE if not row.wanted])
def test_a_client_with_no_token_gets_no_advice(proxies, row):
    serve = proxies.signed(row.policy)
    assert outcome(serve, A) == UNAUTHENTICATED
    assert serve.log.records(verdict="deny")[0]["reason"] == row.reason
    serve.process.wait_for_stderr("denied")
    assert "to allow it" not in serve.process.stderr


@pytest.mark.parametrize("preset, variable, names", [
    ("claude-code-key", "ANTHROPIC_API_KEY", ["claude.ai", "claude.com", "platform.claude.com"]),
    ("codex-key", "CODEX_API_KEY", ["chatgpt.com", "auth.openai.com"]),
])
def test_no_advice_passes_an_agents_key_in(fwctl, preset, variable, names):
    """The names are only looked up, in the lab."""
    run = fwctl.run("--use", preset, "--", "dig", *names, env={variable: "lab-value-4f1c9a7e52d8"})
    assert "to allow it: fwctl allow" in run.stderr and "--use" not in run.stderr
    assert "use" not in yaml.safe_load(fwctl("learn").check().stdout)


def test_a_denied_lookup_is_taken_for_https(fwctl):
    run = fwctl.run("--", "dig", "github.com", DENIED.name)
    assert "fwctl allow github.com (or its whole preset: fwctl allow --use github)" in run.stderr
    assert yaml.safe_load(fwctl("learn").check().stdout) == {
        "version": 1, "network": {"allow": [DENIED.name, "github.com"]}}


def test_learn_marks_a_host_whose_rule_would_drop_a_secret(fwctl):
    fwctl.run("--", "curl", "-s", f"https://{A}/", policy=allowing(A, secrets=[KEY]),
              env={"API_KEY": "lab-value-4f1c9a7e52d8"}).check()
    assert re.search(f"{A}:443 +# CHECK: was inspected", fwctl("learn").check().stdout)
