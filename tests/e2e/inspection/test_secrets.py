"""The gate puts a secret where its placeholder was, and lets no other credential through."""

import base64

import pytest

from lab import https, origin, servers, wire
from lab.certificates import Authority
from lab.fwctl import allowing
from lab.https import HTTP1, VERSIONS
from lab.origin import Origin
from lab.plan import ALLOWED, OTHER

VALUE, PLACEHOLDER = "lab-value-4f1c9a7e52d8", "fwctl-placeholder-API_KEY"
FOREIGN = "someone-elses-key-0123456789"
HOST = f"{ALLOWED.name}:{origin.PORT}"
BEARER = f"authorization: Bearer {PLACEHOLDER}"


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


FORMS = [
    lambda key: f"Bearer {key}", lambda key: f"token {key}",
    lambda key: basic("x-access-token", key), lambda key: basic(key, ""),
    lambda key: basic(key, "x-oauth-basic"), lambda key: basic("someone.else@corp.example", key),
]

FOREIGN_FIELDS = [
    [f"authorization: Bearer {FOREIGN}"],
    [f"authorization: {basic('user', FOREIGN)}"],
    [f"authorization: {basic(FOREIGN, PLACEHOLDER)}"],
    [f"authorization: {basic(PLACEHOLDER, FOREIGN)}"],
    [f"{BEARER}x"], [f"{BEARER}, Bearer {FOREIGN}"],
    [BEARER, f"authorization: Bearer {FOREIGN}"],
    [f"authorization: Bearer {FOREIGN}", BEARER],
    [BEARER, f"x-api-key: {FOREIGN}"], [f"api-key: {FOREIGN}"], [f"x-goog-api-key: {FOREIGN}"],
    [f"private-token: {FOREIGN}"], [BEARER, f"cookie: session={FOREIGN}"],
    [f"authorization: {basic(FOREIGN + '@', PLACEHOLDER)}"],
    [f"sec-websocket-protocol: realtime, openai-insecure-api-key.{FOREIGN}"],
]

FOREIGN_QUERIES = ["key", "api_key", "access_token", "page=2&access_token", "access%5Ftoken",
                   "api.key", "password"]

each_version = pytest.mark.parametrize("version", VERSIONS)


@pytest.fixture
def start(fwctl):
    def started(*flags, rules=(), **keys):
        secret = {"env": "API_KEY", "hosts": [ALLOWED.name], **keys}
        policy = allowing(HOST, f"{ALLOWED.name}:8080", *rules, secrets=[secret])
        return fwctl.sandbox(*flags, policy=policy, env={"API_KEY": VALUE})
    return started


def fetch(sandbox, version, *fields, method="GET", target="/", name=ALLOWED.name):
    with https.connect(sandbox, version, name, origin.PORT) as client:
        return client.fetch(method, target, *fields)


def assert_never_shown(sandbox, *values):
    process = sandbox.stop()
    for value in values:
        assert value not in sandbox.log.path.read_text() + process.stderr


@each_version
@pytest.mark.parametrize("far", VERSIONS)
def test_the_origin_gets_the_value_in_each_form(start, internet, version, far):
    server, sandbox = Origin(internet, far), start()
    assert sandbox.environment["API_KEY"] == PLACEHOLDER
    for form in FORMS:
        assert fetch(sandbox, version, f"authorization: {form(PLACEHOLDER)}").status == 200
        assert server.requests[-1].values("authorization") == [form(VALUE)]
    assert_never_shown(sandbox, VALUE)


def test_a_secret_may_come_from_a_file_and_go_in_a_header_of_its_own(start, host, internet):
    server = Origin(internet)
    path = host.put(host.home / "key", "from-a-file\n", 0o600)
    sandbox = start(header="X-Api-Key", file=str(path))
    sandbox.run("sh", "-c", f'curl -fsS -H "X-API-KEY: $API_KEY" https://{HOST}/').check()
    assert server.requests[0].values("x-api-key") == ["from-a-file"]

    for field in (f"x-api-key: {FOREIGN}", f"authorization: Bearer {FOREIGN}"):
        assert fetch(sandbox, HTTP1, field).status == 403
    assert len(server.requests) == 1


def test_git_sends_the_value_as_its_password(start, internet):
    def ask_for_a_password(request):
        if not request.values("authorization"):
            return [("www-authenticate", 'Basic realm="lab"')], [], 401
        return [("content-type", "text/plain")], []

    server, sandbox = Origin(internet, answer=ask_for_a_password), start()
    sandbox.run("git", "ls-remote", f"https://x-access-token:{PLACEHOLDER}@{HOST}/a.git").check()
    assert server.requests[-1].values("authorization") == [basic("x-access-token", VALUE)]


@each_version
def test_the_value_goes_nowhere_but_in_its_header(start, internet, version):
    server, sandbox = Origin(internet), start()
    with https.connect(sandbox, version, port=origin.PORT) as client:
        assert client.fetch("POST", f"/{PLACEHOLDER}?q={PLACEHOLDER}", BEARER,
                            f"x-note: {PLACEHOLDER}", body=PLACEHOLDER.encode()).status == 200
        assert client.fetch().status == 200
    assert [str(request).count(VALUE) for request in server.requests] == [1, 0]


@each_version
def test_another_host_gets_only_the_placeholder(start, internet, version):
    server = Origin(internet)
    sandbox = start(rules=[{"host": f"{OTHER.name}:{origin.PORT}", "inspect": True}])
    for key in (PLACEHOLDER, FOREIGN):
        fetch(sandbox, version, f"authorization: Bearer {key}", name=OTHER.name)
        assert server.requests[-1].values("authorization") == [f"Bearer {key}"]


def test_plain_http_never_carries_the_value_or_another_key(start, internet):
    server, sandbox = internet.serve(servers.capture_http, port=8080), start()
    for key, status in [(PLACEHOLDER, 200), (FOREIGN, 403)]:
        with wire.connect(sandbox, ALLOWED.ipv4, 8080) as client:
            head = wire.request(f"{ALLOWED.name}:8080", f"Authorization: Bearer {key}")
            assert wire.exchange(client, head).status == status
    received = server.received().decode()
    assert PLACEHOLDER in received and VALUE not in received and FOREIGN not in received


def test_an_origin_that_is_not_verified_does_not_get_the_value(start, host, internet):
    server = Origin(internet, identity=Authority(host.scratch / "unknown").issue(ALLOWED.name))
    sandbox = start()
    response = fetch(sandbox, HTTP1, BEARER)
    assert response.status == 502 and VALUE not in response.body
    assert server.finished() == []
    assert_never_shown(sandbox, VALUE)


@each_version
@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_any_other_credential_is_denied(start, internet, version, mode):
    server, sandbox = Origin(internet), start("--mode", mode)
    attempts = [*((fields, "/") for fields in FOREIGN_FIELDS),
                *(([BEARER], f"/?{query}={FOREIGN}") for query in FOREIGN_QUERIES)]
    for fields, target in attempts:
        response = fetch(sandbox, version, *fields, target=target)
        assert response.status == 403 and VALUE not in response.body, (fields, target)
        record = sandbox.log.records(event="request")[-1]
        assert record["reason"] == "foreign-credential", (fields, target)
    assert server.server.visits == []

    assert fetch(sandbox, version, BEARER, target="/?monkey=1").status == 200
    assert_never_shown(sandbox, VALUE, FOREIGN)


@each_version
def test_trace_cannot_reflect_the_value(start, internet, version):
    server = Origin(internet)
    assert fetch(start(), version, BEARER, method="TRACE").status == 403
    assert server.server.visits == []


@each_version
@pytest.mark.parametrize("far", VERSIONS)
def test_the_workload_is_given_no_cookie_to_stand_for_the_key(start, internet, version, far):
    Origin(internet, far, lambda _: ([("set-cookie", "session=1"), ("x-kept", "yes")], []))
    headers = fetch(start(), version, BEARER).headers
    assert "x-kept" in headers and "set-cookie" not in headers


def test_a_secret_grants_no_access(fwctl, host):
    policy = {"secrets": [{"env": "API_KEY", "hosts": [ALLOWED.name]}]}
    result = fwctl.run("--", "curl", "-sS", f"https://{ALLOWED.name}/", policy=policy,
                       env={"API_KEY": VALUE})
    assert result.log.records(host=ALLOWED.name, reason="not-allowed")
    assert host.packets.all() == []
