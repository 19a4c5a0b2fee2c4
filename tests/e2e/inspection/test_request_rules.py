"""`methods` and `paths` hold for plain HTTP and for both versions over TLS."""

import contextlib
import ssl
import time

import pytest

from lab import forge, https, wire
from lab.fwctl import allowing
from lab.https import HTTP1, HTTP2, VERSIONS
from lab.plan import ALLOWED, OTHER

PLAIN = "plain"
READ_ONLY = {"host": ALLOWED.name, "methods": ["GET", "HEAD"]}
ACME = {"host": ALLOWED.name, "paths": ["/repos/acme/**", "/users/*/keys"]}

# What the client asks for, and what the origin is sent.
INSIDE = {
    "/repos/acme/a/b": "/repos/acme/a/b",
    "/users/ann/keys": "/users/ann/keys",
    "/repos/acme/a?next=/../%2f;": "/repos/acme/a?next=/../%2f;",
    "/repos/other/../acme/./a": "/repos/acme/a",
    "/repos//acme/b": "/repos/acme/b",
    "/repos/%61cme/%c3%a9": "/repos/acme/%C3%A9",
    "/repos/acme/@acme%2ftool": "/repos/acme/@acme%2ftool",
    "/repos/acme/a%2F%2F.b%2f": "/repos/acme/a%2F%2F.b%2f",
}

OUTSIDE = [
    "/", "/repos/other/a", "/repos/acme-evil/a", "/repos/ACME/a", "/other?/repos/acme/a",
    "/users/ann/bob/keys", "/users/ann/keys/more",
    "/repos/acme/../other", "/repos/acme/%2e%2E/other", "/repos/acme/.%2e/other",
    "/repos/acme/a/../..", "/repos/acme//../other", "/users/../keys",
    "/repos/acme/..%2Fother", "/repos/acme/..%2fother", "/users/a%2Fb/keys",
    "/repos/acme%2fa", "/repos/acme/a%2f..%2f..%2fother", "/repos/acme/a%2f%2e%2e%2F%2e%2e",
    "/repos/acme/%2f..", "/repos/acme/a%252fb", "/users/%2f/keys",
    "/repos/acme/..\\other", "/repos/acme/..%5Cother", "/repos/acme/..;/other",
    "/repos/acme/%252e%252e/other", "/repos/acme/%%32%65%%32%65/other", "/repos/acme/..%00/other",
]

each_form = pytest.mark.parametrize("form", [PLAIN, *VERSIONS])


def connect(sandbox, form):
    if form == PLAIN:
        return https.Http1(wire.connect(sandbox, ALLOWED.ipv4, 80), ALLOWED.name)
    return https.connect(sandbox, form)


def fetch(sandbox, form, *request, **options):
    with connect(sandbox, form) as client:
        return client.fetch(*request, **options)


def last_reason(sandbox):
    return sandbox.log.records(event="request")[-1].get("reason")


@each_form
def test_only_a_listed_method_passes(fwctl, host, internet, form):
    sandbox = fwctl.sandbox(policy=allowing(READ_ONLY))
    response = fetch(sandbox, form, "PUT", "/files/note?private", body=b"hello")
    assert response.status == 403 and "PUT" in response.body and ALLOWED.name in response.body
    sandbox.log.wait_for(event="request", method="PUT", host=ALLOWED.name, path="/files/note",
                         verdict="deny", reason="method")
    sandbox.process.wait_for_stderr("PUT")
    assert fetch(sandbox, form, "get").status == 403
    assert host.packets.all() == []
    assert fetch(sandbox, form, "GET").status == 200

    opened = fwctl.sandbox(policy=allowing(READ_ONLY | {"methods": ["PUT"]}))
    assert fetch(opened, form, "PUT", "/files/note", body=b"hello").status == 201
    assert (internet.web.files / "note").read_text() == "hello"


@each_form
def test_each_request_of_a_connection_is_checked(fwctl, internet, form):
    with connect(fwctl.sandbox(policy=allowing(READ_ONLY)), form) as client:
        assert [client.fetch(method).status for method in ("GET", "DELETE")] == [200, 403]
    assert internet.web.requests(method="DELETE") == []


@pytest.mark.parametrize("flag", ["--http1.1", "--http2"])
@pytest.mark.parametrize("size", [10, 5_000_000])
def test_a_client_that_is_still_sending_hears_why(fwctl, flag, size):
    sandbox = fwctl.sandbox(policy=allowing(READ_ONLY))
    for _ in range(5):
        result = sandbox.run("curl", "-sS", flag, "--header", "Expect:", "--data-binary", "@-",
                             f"https://{ALLOWED.name}/", input="x" * size)
        assert "fwctl: denied" in result.stdout, result
    sandbox.stop()
    assert {record["reason"] for record in sandbox.log.records(verdict="deny")} == {"method"}


def test_a_denied_stream_leaves_the_others_alone(fwctl):
    with connect(fwctl.sandbox(policy=allowing(READ_ONLY)), HTTP2) as client:
        streams = [client.start(client.head(method)) for method in ("GET", "DELETE", "GET")]
        assert [client.response(stream).status for stream in streams] == [200, 403, 200]
        assert client.fetch().status == 200


@each_form
def test_the_path_that_is_checked_is_the_one_sent(fwctl, internet, form):
    sandbox = fwctl.sandbox(policy=allowing(ACME))
    for asked, sent in INSIDE.items():
        assert fetch(sandbox, form, "GET", asked).status == 200, asked
        internet.web.wait_for(uri=sent)
        assert sandbox.log.records(event="request")[-1]["path"] == sent.partition("?")[0]


@each_form
def test_no_spelling_of_another_path_passes(fwctl, host, form):
    sandbox = fwctl.sandbox(policy=allowing(ACME))
    for target in OUTSIDE:
        assert fetch(sandbox, form, "GET", target).status == 403, target
        assert last_reason(sandbox) == "path", target
    assert fetch(sandbox, form, "GET", "/users/ann#/keys").status != 200
    assert host.packets.all() == []


def test_with_no_rule_for_paths_a_path_is_sent_as_it_came(fwctl, internet):
    target = "/@scope%2fname//a;b/../c"
    assert fetch(fwctl.sandbox(policy=allowing(READ_ONLY)), HTTP2, "GET", target).status == 200
    internet.web.wait_for(uri=target)


@each_form
def test_a_header_cannot_override_the_method_or_the_path(fwctl, host, form):
    sandbox = fwctl.sandbox(policy=allowing(READ_ONLY | ACME))
    for field, reason in [("x-http-method-override: DELETE", "method"),
                          ("x-method-override: DELETE", "method"),
                          ("x-original-url: /admin", "path"), ("x-rewrite-url: /admin", "path")]:
        assert fetch(sandbox, form, "GET", "/repos/acme/a", field).status == 403, field
        assert last_reason(sandbox) == reason, field
    assert host.packets.all() == []


def test_rules_add_up_as_pairs_and_a_plain_rule_lifts_nothing(fwctl):
    sandbox = fwctl.sandbox("--allow", ALLOWED.name, "--allow", "**", policy=allowing(
        {"host": ALLOWED.name, "methods": ["GET"], "paths": ["/read"]},
        {"host": ALLOWED.name, "methods": ["POST"], "paths": ["/write"]}))
    assert [fetch(sandbox, HTTP1, method, path).status
            for method in ("GET", "POST") for path in ("/read", "/write")] == [200, 403, 403, 200]


@each_form
def test_an_address_rule_does_not_lift_a_names_rule(fwctl, internet, form):
    sandbox = fwctl.sandbox(policy=allowing(READ_ONLY, "203.0.113.0/24:443", "203.0.113.0/24:80"))
    for _ in ("before the name is looked up", "after"):
        assert fetch(sandbox, form, "DELETE").status == 403
        assert fetch(sandbox, form, "GET").status == 200
        wire.resolve(sandbox, ALLOWED.name)
    assert internet.web.requests(method="DELETE") == []


@each_form
def test_observe_mode_passes_and_logs_what_it_would_deny(fwctl, internet, form):
    sandbox = fwctl.sandbox("--mode", "observe", policy=allowing(READ_ONLY | ACME))
    for method, path, reason in [("POST", "/repos/acme/a", "method"), ("GET", "/other", "path")]:
        assert fetch(sandbox, form, method, path).status == 200
        internet.web.wait_for(method=method, uri=path)
        sandbox.log.wait_for(event="request", path=path, verdict="observe", reason=reason)
    assert sandbox.log.records(verdict="deny") == []


@pytest.mark.parametrize("version", VERSIONS)
def test_a_reload_binds_the_next_request_of_an_open_connection(fences, version):
    fence = fences.make("run").allow(READ_ONLY | {"methods": ["GET", "POST"]}).start()
    with connect(fence.place, version) as client:
        assert client.fetch("POST").status == 200
        fence.allow(READ_ONLY).reload().check()
        assert [client.fetch(method).status for method in ("GET", "POST")] == [200, 403]


@pytest.mark.parametrize("version", ["HTTP/1.1", "HTTP/2"])
def test_git_clones_but_cannot_push_under_the_fetch_preset(fwctl, host, internet, version):
    git = ["git", "-c", f"http.version={version}", "-c", "user.name=T", "-c", "user.email=t@t"]
    url = f"https://{ALLOWED.name}/git/project.git"
    preset = fwctl("presets", "github-fetch").check().stdout
    sandbox = fwctl.sandbox(policy=preset.replace("github.com", ALLOWED.name))
    sandbox.run(*git, "clone", url).check()
    assert (host.workspace / "project/README").read_text() == forge.README

    push = [*git, "-C", "project", "push", "origin"]
    pushed = sandbox.run(*push, "HEAD:refs/heads/leak")
    assert pushed.status != 0 and "403" in pushed.stderr
    sandbox.log.wait_for(event="request", path="/git/project.git/git-receive-pack", verdict="deny")
    assert "leak" not in sandbox.run(*git, "ls-remote", url).check().stdout

    opened = fwctl.sandbox(policy=allowing({"host": ALLOWED.name, "inspect": True}))
    opened.run(*push, "HEAD:refs/heads/leak").check()
    assert "leak" in sandbox.run(*git, "ls-remote", url).check().stdout
    opened.run(*push, ":refs/heads/leak").check()


@pytest.mark.parametrize("how", ["at once", "late", "tunnel"])
def test_naming_a_host_at_another_allowed_address_does_not_lift_its_rule(fwctl, internet, how):
    def post(*rules):
        sandbox = fwctl.sandbox(policy=allowing(f"{OTHER.ipv4}:443", *rules))
        if how == "tunnel":
            client, _ = wire.tunnel(sandbox, str(OTHER.ipv4), 443)
        else:
            client = wire.connect(sandbox, OTHER.ipv4, 443)
        time.sleep(0.5 if how == "late" else 0)
        context = ssl.create_default_context()
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with contextlib.suppress(OSError):
            secured = context.wrap_socket(client, server_hostname=ALLOWED.name)
            https.Http1(secured, ALLOWED.name).fetch("POST", "/x", body=b"data")
        return sandbox

    post(READ_ONLY).log.wait_for(event="connect", verdict="deny")
    assert internet.web.requests(method="POST") == []
    post()
    internet.web.wait_for(method="POST")


@each_form
def test_a_get_cannot_carry_an_upload(fwctl, internet, form):
    sandbox = fwctl.sandbox(policy=allowing(READ_ONLY))
    assert fetch(sandbox, form, "GET", "/", body=b"data").status == 403
    assert internet.web.requests() == []
