"""A rule's `git`, with real git and with requests made by hand, against the lab's forge."""

import gzip
import pathlib
import re
import threading

import pytest
import yaml
from h2.errors import ErrorCodes

from lab import https, origin, wire
from lab.fwctl import GATE, allowing
from lab.plan import ALLOWED
from lab.trial import is_sanitized
from lab.waiting import TIMEOUT, wait_until

A = ALLOWED.name
APP, OTHER = "acme/app", "other/app"
RULE = {"host": A, "git": {"repos": ["git/acme/*"], "push": ["agent/**", "refs/tags/agent-*"]}}
TARGET = f"/git/{APP}.git/git-receive-pack"
TYPE = "content-type: application/x-git-receive-pack-request"
FETCH_TYPE = "content-type: application/x-git-upload-pack-request"
EMPTY_PACK = b"PACK\0\0\0\2\0\0\0\0" + bytes.fromhex("029d08823bd8a8eab510ad6ac75c823cfd3ed31e")
MIB = 1 << 20
GIT_VERSIONS = ["HTTP/1.1", "HTTP/2"]


def url(name=APP):
    return f"https://{A}/git/{name}.git"


def line(text):
    return b"%04x%s" % (len(text) + 4, text.encode())


class Clone:
    """A clone of APP in a live sandbox, with one commit of its own."""

    def __init__(self, sandbox, *flags):
        self.sandbox, self.log = sandbox, sandbox.log
        sandbox.run("git", "clone", "-q", *flags, url(), "app").check()
        self.shell("git config user.name Lab; git config user.email lab@git.example")
        self.commit(100)

    def shell(self, script):
        return self.sandbox.run("sh", "-ec", f"cd app; {script}").check().stdout.strip()

    def commit(self, size, source="urandom"):
        self.head = self.shell(f"head -c {size} /dev/{source} >data; git add data; "
                               "git commit -qm Data; git rev-parse HEAD")

    def push(self, *arguments, remote="origin"):
        return self.sandbox.run("git", "-C", "app", "push", remote, *arguments)


@pytest.fixture
def forge(internet):
    internet.forge.create(APP)
    internet.forge.create(OTHER)
    return internet.forge


@pytest.fixture
def sandbox(fwctl, forge):
    return fwctl.sandbox(policy=allowing(RULE))


@pytest.fixture
def clone(sandbox):
    return Clone(sandbox)


def posts(internet):
    return [each for each in internet.web.requests(method="POST") if "receive" in each["uri"]]


def creation(forge, branch, capabilities="report-status"):
    """A whole push, which makes a branch where main is."""
    head = forge.refs(APP)["refs/heads/main"]
    return line(f"{'0' * 40} {head} refs/heads/{branch}\0 {capabilities}") + b"0000" + EMPTY_PACK


@pytest.mark.parametrize("version", GIT_VERSIONS)
def test_only_a_listed_branch_arrives(clone, forge, internet, version):
    clone.shell(f"git config http.version {version}; git tag v1; git tag agent-1")
    before = forge.refs(APP)
    for specs in (["HEAD:main"], ["HEAD:agent/x", "HEAD:main"], ["v1"], ["HEAD:refs/notes/agent/x"],
                  ["--atomic", "HEAD:agent/x", "HEAD:agent"]):
        refused = clone.push(*specs)
        assert refused.status == 1
        assert re.search(r"\[remote rejected\] .*\(fwctl: no rule lists it", refused.stderr)
        assert re.search(r"remote: fwctl: denied .*; to allow it: add", refused.stderr)
    assert (forge.refs(APP), posts(internet)) == (before, [])
    record = clone.log.wait_for(event="request", refs=["refs/heads/main"])
    assert (record["verdict"], record["reason"]) == ("deny", "git-ref")
    assert "writes refs/heads/main" in record["detail"]

    clone.push("--atomic", "HEAD:agent/x", "agent-1").check()
    pushed = {"refs/heads/agent/x": clone.head, "refs/tags/agent-1": clone.head}
    assert forge.refs(APP) == before | pushed
    assert set(clone.log.wait_for(method="POST", path=TARGET, verdict="allow")["refs"]) == {*pushed}

    deletion = clone.push(":agent/x")
    assert "[remote rejected] agent/x (fwctl: no rule allows a deletion)" in deletion.stderr
    assert "to allow it" not in deletion.stderr
    assert forge.refs(APP) == before | pushed
    clone.push("--force", "HEAD~:agent/x").check()
    assert forge.refs(APP)["refs/heads/agent/x"] == before["refs/heads/main"]


def test_another_repository_is_out_of_reach(clone, internet):
    pushed = clone.push("HEAD:agent/x", remote=url(OTHER))
    fetched = clone.sandbox.run("git", "ls-remote", url(OTHER))
    for result in (pushed, fetched):
        assert result.status != 0 and "a repository that its rules do not list" in result.stderr
    assert not [each for each in internet.web.requests() if OTHER in each["uri"]]
    clone.log.wait_for(event="request", reason="git-ref")


@pytest.mark.parametrize("version", GIT_VERSIONS)
def test_a_large_push_is_probed_and_chunked(clone, forge, version):
    clone.shell(f"git config http.version {version}; git config core.compression 0")
    clone.commit(8 * MIB)
    before = forge.refs(APP)
    assert "[remote rejected] HEAD -> main (fwctl: " in clone.push("HEAD:main").stderr
    assert forge.refs(APP) == before
    clone.push("HEAD:agent/x").check()
    assert forge.refs(APP)["refs/heads/agent/x"] == clone.head


@pytest.mark.slow
def test_a_huge_push_takes_little_memory(fwctl, clone, forge):
    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", status.read_text())[1]) * 1024

    if is_sanitized(fwctl.program):
        pytest.skip("AddressSanitizer keeps what was freed")
    status = pathlib.Path(f"/proc/{clone.sandbox.process.descendant(GATE).pid}/status")
    clone.shell("git config core.compression 0; git config core.bigFileThreshold 1m")
    clone.commit(500_000_000, "zero")
    before = peak()
    clone.push("HEAD:agent/x").check()
    assert forge.refs(APP)["refs/heads/agent/x"] == clone.head
    assert peak() - before < 16 * MIB
    clone.sandbox.stop()
    assert sum(each["bytes_out"] for each in clone.log.records(event="close")) > 500_000_000
    forge.create(APP)


@pytest.mark.parametrize("kind", ["shallow", "signed", "options", "sha256"])
def test_each_kind_of_push_is_read(sandbox, forge, kind):
    forge.create(APP, "sha256" if kind == "sha256" else "sha1")
    clone = Clone(sandbox, *["--depth=1"] * (kind == "shallow"))
    flags = {"signed": ["--signed", "-oci.skip"], "options": ["-oci.skip", "-oa=b c"]}.get(kind, [])
    if kind == "signed":
        clone.shell("ssh-keygen -q -t ed25519 -N '' -f key; git config gpg.format ssh; "
                    "git config user.signingKey $PWD/key")
    before = forge.refs(APP)
    assert "[remote rejected] HEAD -> main (fwctl: " in clone.push(*flags, "HEAD:main").stderr
    clone.push(*flags, "HEAD:agent/x").check()
    assert forge.refs(APP) == before | {"refs/heads/agent/x": clone.head}
    assert "deletion" in clone.push(*flags, ":agent/x").stderr


def test_an_option_that_merges_is_refused(clone, internet):
    refused = clone.push("-omerge_request.auto_merge", "HEAD:agent/x")
    assert "[remote rejected]" in refused.stderr and "the option auto_merge" in refused.stderr
    assert posts(internet) == []


@pytest.mark.parametrize("version", https.VERSIONS)
@pytest.mark.parametrize("field", ["content-encoding: gzip", "expect: 100-continue"])
def test_a_compressed_or_expectant_push_is_read(sandbox, forge, version, field):
    def push(branch):
        body = creation(forge, branch)
        with https.connect(sandbox, version) as client:
            return client.fetch("POST", TARGET, TYPE, field,
                                body=gzip.compress(body) if "gzip" in field else body)

    assert "ng refs/heads/other fwctl: " in push("other").body
    assert "ok refs/heads/agent/x" in push("agent/x").body
    assert set(forge.refs(APP)) == {"refs/heads/main", "refs/heads/agent/x"}


def test_a_client_that_waits_to_continue_is_told_to(sandbox, forge):
    with https.connect(sandbox, https.HTTP1) as client:
        client.offer(wire.request(A, TYPE, "expect: 100-continue", "transfer-encoding: chunked",
                                  method="POST", target=TARGET))
        assert client.socket.recv(100) == b"HTTP/1.1 100 Continue\r\n\r\n"
        for byte in creation(forge, "agent/x"):
            client.offer(b"1\r\n%c\r\n" % byte)
        client.offer(b"0\r\n\r\n")
        assert "ok refs/heads/agent/x" in client.response().body


@pytest.mark.parametrize("version", https.VERSIONS)
def test_what_is_not_understood_is_denied(sandbox, forge, internet, version):
    good = creation(forge, "agent/x")
    many = b"".join(line(f"{'0' * 40} {'1' * 40} refs/heads/agent/{n}") for n in range(1300))
    many += b"0000"
    # The lab's HTTP/2 client does not wait for its window.
    long = (many,) if version == https.HTTP1 else (gzip.compress(many), "content-encoding: gzip")
    for body, *fields in [(b"",), (good[:50],), (b"0000" + good,), long,
                          (creation(forge, "agent/../main"),), (creation(forge, "other", "quiet"),),
                          (good, "content-encoding: br"), (good, "content-encoding: gzip")]:
        with https.connect(sandbox, version) as client:
            assert client.fetch("POST", TARGET, TYPE, *fields, body=body).status == 403
    assert internet.web.requests() == []


@pytest.mark.parametrize("fields", [[], ["content-type: application/json"],
                                    [FETCH_TYPE, "content-type: application/json"],
                                    [FETCH_TYPE, "connection: content-type"]])
def test_a_call_to_an_api_does_not_pass_for_a_fetch(sandbox, internet, fields):
    def status(*fields):
        with https.connect(sandbox, https.HTTP1) as client:
            return client.fetch("POST", f"/git/{APP}/git-upload-pack", *fields, body=b"0000").status

    assert status(*fields) == 403 and internet.web.requests() == []
    assert status(FETCH_TYPE) == 200


def test_nothing_else_on_the_host_passes(sandbox, internet):
    def status(method, target):
        with https.connect(sandbox, https.HTTP1) as client:
            return client.fetch(method, target).status

    refs = "info/refs?service=git-upload-pack"
    for target in ["/", f"/git/{APP}/HEAD", f"/git/{APP}/info/refs", f"/git/ACME/app/{refs}",
                   f"/git/{APP}/{refs}&service=x", f"/git/acme/../{OTHER}/{refs}",
                   f"/git/acme/a/b/{refs}", f"/git/acme/a%2Fb/{refs}", f"/git/acme/.git/{refs}"]:
        assert status("GET", target) == 403
    assert status("POST", f"/git/{APP}.git/info/lfs/objects/batch") == 403
    assert internet.web.requests() == []
    assert status("GET", f"/git/{APP}/{refs}") == 200
    assert status("GET", f"/git//acme/%61pp.git/{refs}") == 200


@pytest.mark.parametrize("tied", [
    A, {"host": A, "methods": ["GET", "POST"]},
    {"host": A, "git": {"repos": [f"git/{OTHER}"], "push": ["main"]}}])
def test_a_tied_rule_lifts_no_limit_on_pushes(fwctl, forge, internet, tied):
    clone = Clone(fwctl.sandbox(policy=allowing(RULE, tied)))
    assert "[remote rejected]" in clone.push("HEAD:main").stderr
    for target in (TARGET + "?a", TARGET + "/", TARGET.upper()):
        with https.connect(clone.sandbox, https.HTTP1) as client:
            assert client.fetch("POST", target, TYPE, body=creation(forge, "other")).status == 403
    assert posts(internet) == []
    assert (clone.sandbox.run("git", "ls-remote", url(OTHER)).status == 0) == (tied != A)
    clone.push("HEAD:agent/x").check()


@pytest.mark.slow
@pytest.mark.parametrize("version", GIT_VERSIONS)
def test_the_refs_of_one_push_are_bounded(clone, forge, version):
    clone.shell(f"git config http.version {version}; "
                "seq -f 'create refs/heads/agent/%g HEAD' 1300 | git update-ref --stdin")
    assert "HTTP 403" in clone.push("refs/heads/agent/*").stderr
    assert "too long" in clone.log.wait_for(event="request", reason="git-ref")["detail"]
    assert clone.push("main", "refs/heads/agent/1*").stderr.count("[remote rejected]") == 413
    assert clone.log.wait_for(event="request", truncated=True)["refs"]
    assert set(forge.refs(APP)) == {"refs/heads/main"}


def test_a_replayed_push_is_judged_anew(fwctl, host, internet, forge):
    def write_policy(branch):
        rule = {"host": f"{A}:{origin.PORT}", "git": {"repos": ["**"], "push": [branch]}}
        return host.put(host.scratch / "git.yaml", yaml.safe_dump(allowing(rule, version=1)))

    def refuse(_request):
        reloaded.wait(TIMEOUT)
        return ErrorCodes.REFUSED_STREAM

    reloaded, body = threading.Event(), creation(forge, "agent/x")
    server = origin.Origin(internet, https.HTTP2, refuse)
    sandbox = fwctl.sandbox("--policy", write_policy("agent/x"))
    with https.connect(sandbox, https.HTTP1, port=origin.PORT) as client:
        client.offer(wire.request(client.host, f"content-length: {len(body)}", method="POST",
                                  target=TARGET) + body)
        wait_until(lambda: server.requests, "the push to arrive")
        write_policy("other")
        fwctl("reload").check()
        reloaded.set()
        assert "ng refs/heads/agent/x" in client.response().body
    assert [request.body for request in server.requests] == [body]


def test_observe_mode_logs_a_push_and_lets_it_pass(fwctl, forge):
    clone = Clone(fwctl.sandbox(policy=allowing(RULE, mode="observe")))
    clone.push("HEAD:main").check()
    assert forge.refs(APP) == {"refs/heads/main": clone.head}
    clone.log.wait_for(verdict="observe", reason="git-ref", refs=["refs/heads/main"])


@pytest.mark.parametrize("keys, words", [
    ({"git": {"push": ["main"]}}, "git has no repos"),
    ({"git": {"repos": []}}, "repos is empty"),
    ({"git": ["acme/app"]}, "git takes a map"),
    ({"git": {"repos": ["a"], "psuh": ["main"]}}, "push"),
    ({"git": {"repos": [f"https://{A}/acme/app"]}}, "is not a repository"),
    ({"git": {"repos": ["a"], "push": ["!main"]}}, "is not a pattern for branches"),
    ({"git": {"repos": ["a"]}, "methods": ["GET"]}, "a rule of their own"),
    ({"git": {"repos": ["a"]}, "inspect": False}, "git cannot be checked without inspection"),
])
def test_a_mistake_is_explained(fwctl, keys, words):
    run = fwctl.run("--", "true", policy=allowing({"host": A} | keys))
    assert run.status != 0 and words in run.stderr
