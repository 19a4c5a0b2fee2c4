"""Real clients, with no set-up: a denied host sees nothing, and an allowed one is reached."""

import hashlib
import pathlib
import urllib.parse

import pytest

from lab import forge
from lab.fwctl import allow
from lab.plan import ALLOWED, OTHER
from lab.web import page

SOURCES = pathlib.Path(__file__).parents[2] / "lab/clients"
HTTPS, HTTP = "https://allowed.example/", "http://allowed.example/"
CURL = ["curl", "-fsS"]
JAVA = ["java", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]

# The command, and what the web server must have seen of its request.
CLIENTS = {
    "curl-http1": ([*CURL, "--http1.1", HTTPS], {"protocol": "HTTP/1.1", "sni": ALLOWED.name}),
    "curl-http2": ([*CURL, "--http2", HTTPS], {"protocol": "HTTP/2.0"}),
    "curl-tls12": ([*CURL, "--tls-max", "1.2", HTTPS], {"sni": ALLOWED.name}),
    "curl-plain": ([*CURL, HTTP], {"sni": ""}),
    "python": (["python3", "fetch.py", HTTPS], {"sni": ALLOWED.name}),
    "python-plain": (["python3", "fetch.py", HTTP], {"sni": ""}),
    "node": (["node", "--use-openssl-ca", "fetch.mjs", HTTPS], {"sni": ALLOWED.name}),
    "java": ([*JAVA, "Fetch.java", HTTPS], {"protocol": "HTTP/2.0"}),
    # Java offers an upgrade to h2c with every plain request.
    "java-plain": ([*JAVA, "Fetch.java", HTTP], {"protocol": "HTTP/1.1"}),
}

# Node's fetch has no proxy setting.
PROXY_CLIENTS = ["curl-http1", "curl-http2", "curl-plain", "python", "python-plain", "java"]

both_routes = pytest.mark.parametrize("proxied", [False, True], ids=["transparent", "proxied"])


def run(sandbox, command, proxied):
    if not proxied:
        return sandbox.run(*command)
    url = sandbox.environment["FWCTL_PROXY"]
    proxy = urllib.parse.urlsplit(url)
    java = f"-Dhttps.proxyHost={proxy.hostname} -Dhttps.proxyPort={proxy.port}"
    return sandbox.run("env", f"http_proxy={url}", f"https_proxy={url}",
                       f"JAVA_TOOL_OPTIONS={java}", *command)


@pytest.fixture
def denied_then_allowed(fwctl, host):
    """Runs a command with ALLOWED denied, then allowed, and returns the second Result."""
    def attempt(command, proxied):
        closed = fwctl.sandbox(*allow(OTHER.name))
        assert run(closed, command, proxied).status != 0
        closed.log.wait_for(host=ALLOWED.name, verdict="deny", reason="not-allowed")
        assert host.packets.all() == []

        opened = fwctl.sandbox(*allow(ALLOWED.name))
        result = run(opened, command, proxied).check()
        record = opened.log.wait_for(event="connect", host=ALLOWED.name, verdict="allow")
        assert record["via"] in (("connect", "http") if proxied else ("transparent",))
        return result
    return attempt


def case(client, proxied):
    return pytest.param(client, proxied, id=client + "-proxied" * proxied,
                        marks=[pytest.mark.tools] * client.startswith(("node", "java")))


@pytest.mark.parametrize("client, proxied", [
    *(case(client, False) for client in CLIENTS),
    *(case(client, True) for client in PROXY_CLIENTS),
])
def test_a_client_fetches_a_page(denied_then_allowed, host, internet, client, proxied):
    command, seen = CLIENTS[client]
    for source in SOURCES.glob("*.*"):
        host.put(source.name, source.read_text())

    assert denied_then_allowed(command, proxied).stdout == page(ALLOWED.name)
    internet.web.wait_for(host=ALLOWED.name, **seen)


@both_routes
def test_git_clones_over_https(denied_then_allowed, host, proxied):
    denied_then_allowed(["git", "clone", f"{HTTPS}git/project.git"], proxied)
    assert (host.workspace / "project/README").read_text() == forge.README


@both_routes
@pytest.mark.parametrize("site", [HTTP, HTTPS], ids=["http", "https"])
def test_apt_downloads_a_package(denied_then_allowed, host, internet, site, proxied):
    package = bytes(range(256)) * 1024
    (internet.web.files / "sample_1_all.deb").write_bytes(package)
    (internet.web.files / "Packages").write_text(
        "Package: sample\nVersion: 1\nArchitecture: all\nFilename: sample_1_all.deb\n"
        f"Size: {len(package)}\nSHA256: {hashlib.sha256(package).hexdigest()}\n")
    host.put("apt/etc/apt/sources.list", f"deb [trusted=yes] {site}files ./\n")
    host.put("apt/var/lib/apt/lists/partial/.keep", "")
    host.put("apt/var/cache/apt/archives/partial/.keep", "")
    config = host.put("apt.conf", f'Dir "{host.workspace}/apt"; Acquire::Retries "0";')

    script = "apt-get update --error-on=any && apt-get download sample"
    denied_then_allowed(["env", f"APT_CONFIG={config}", "sh", "-c", script], proxied)
    assert (host.workspace / "sample_1_all.deb").read_bytes() == package


@pytest.mark.parametrize("transport", ["+notcp", "+tcp"])
def test_dig_gets_the_real_addresses(fwctl, host, transport):
    dig = ["dig", transport, "+short", ALLOWED.name, "A", ALLOWED.name, "AAAA"]

    assert fwctl.run("--", *dig).check().stdout == ""
    assert host.packets.all() == []

    assert fwctl.run(*allow(ALLOWED.name), "--", *dig).check().stdout.split() == ALLOWED.addresses


def test_a_redirect_cannot_lead_to_a_denied_host(fwctl, host, internet):
    curl = [*CURL, "--location", f"{HTTPS}redirect?to=https://other.example/"]

    assert fwctl.run(*allow(ALLOWED.name), "--", *curl).status != 0
    assert host.packets.to(*OTHER.addresses) == []
    assert internet.dns.names() == {ALLOWED.name}

    assert fwctl.run(*allow(ALLOWED.name, OTHER.name), "--", *curl).stdout == page(OTHER.name)
