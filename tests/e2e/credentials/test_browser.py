"""The browser hand-off: which pages open on the host, with what, and the port of their login."""

import contextlib
import json
import os
import pathlib
import socket
import urllib.parse

import pytest

from lab.live import Live
from lab.opener import Opener
from lab.origin import PORT as ORIGIN_PORT, Origin
from lab.plan import ALLOWED
from lab.process import is_dead
from lab.waiting import wait_until

POLICY = {"browser": ["login.example", "*.sso.example"]}
PAGE = "https://login.example/authorize?state=a%20b&scope=(x);y*"
PORT = 4567
NO_OPENER, REFUSED = 3, 4


def login(place=f"localhost:{PORT}"):
    return f"{PAGE}&redirect_uri={urllib.parse.quote(f'http://{place}/done', safe='')}"


@pytest.fixture
def opener(host):
    return Opener(host)


@pytest.fixture
def sandbox(fwctl, opener):
    return fwctl.sandbox(policy=POLICY, env=opener.env)


def is_published(host, port=PORT):
    with host.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


def status(fwctl):
    return json.loads(fwctl("status", "--json").check().stdout.splitlines()[0])


@pytest.mark.parametrize("command", [
    ["xdg-open"], ["sh", "-c", 'xdg-open "$0"'], ["sh", "-c", '"$BROWSER" "$0"'],
    ["python3", "-m", "webbrowser"],
    pytest.param(["/usr/bin/xdg-open"], marks=pytest.mark.browser)])
def test_a_listed_page_opens_on_the_host(fwctl, opener, command):
    run = fwctl.run("--", *command, PAGE, policy=POLICY, env=opener.env).check()
    assert opener.wait_for() == [PAGE]
    [record] = run.log.records(event="browser")
    assert (record["host"], record["path"], record["verdict"]) == (
        "login.example", "/authorize", "allow")
    assert "port" not in record and "state" not in json.dumps(record)


def test_without_the_key_nothing_is_offered(fwctl, opener):
    sandbox = fwctl.sandbox(env=opener.env)
    assert "BROWSER" not in sandbox.environment
    assert sandbox.run("ls", "/run/fwctl").stdout == "denials\n"


def test_it_works_with_a_list_of_commands_and_under_exec(fwctl, opener):
    live = Live(fwctl, policy={**POLICY, "process": {"commands": ["true"]}}, env=opener.env)
    live.exec("xdg-open", PAGE).check()
    assert opener.wait_for() == [PAGE]
    assert live.exec("ls").status == 126


def test_a_refusal_says_why_and_opens_nothing(sandbox, opener, host):
    for address, reason, words in [
        (login().replace("login.", "other."), "not-allowed", 'add "browser: [other.example]"'),
        ("https://login.example.other.example/", "not-allowed", "not listed"),
        ("https://sso.example/", "not-allowed", "not listed"),
        ("https://login.example:8443/", "not-allowed", "[login.example:8443]"),
        ("http://login.example/", "malformed", "https://"),
        ("/etc/passwd", "malformed", "https://"),
        ("https://login.example@other.example/", "malformed", "a login"),
        ("https://login.example/$(true)", "malformed", "%24"),
        ("https://login.example/\n", "malformed", "%0A"),
    ]:
        refused = sandbox.run("xdg-open", address)
        assert refused.status == REFUSED and words in refused.stderr, refused
        assert sandbox.log.records(event="browser")[-1]["reason"] == reason
    assert "4096 bytes" in sandbox.run("xdg-open", PAGE + "a" * 4096).stderr
    assert sandbox.run("xdg-open").status == 1
    assert opener.calls() == [] and not is_published(host)
    sandbox.run("xdg-open", "https://a.sso.example:443").check()
    assert opener.wait_for() == ["https://a.sso.example:443"]


def test_a_deny_rule_takes_back_a_presets_page(fwctl, opener):
    command = ["--use", "codex", "--", "xdg-open", "https://auth.openai.com/"]
    assert "network.deny" in fwctl.run("--deny", "*.openai.com", *command, env=opener.env).stderr
    assert opener.calls() == []
    fwctl.run(*command, env=opener.env).check()
    assert opener.wait_for()


def test_pages_and_their_records_are_rate_limited(fwctl, opener, clock):
    sandbox = fwctl.sandbox(policy=POLICY, env=opener.env | clock.env)
    flood = sandbox.run("sh", "-c", 'for i in $(seq 40); do xdg-open "$0"; done', PAGE)
    assert "too many pages" in flood.stderr
    opened = len(sandbox.log.records(event="browser", verdict="allow"))
    assert 5 <= opened < 15 and len(opener.wait_for(opened)) == opened
    clock.advance(sandbox, 12)
    sandbox.run("xdg-open", PAGE).check()
    sandbox.stop()
    refusals = sandbox.log.records(event="browser", reason="limit")
    assert sum(record.get("count", 1) for record in refusals) == 40 - opened > len(refusals)


def test_clients_that_send_nothing_or_nonsense_do_no_harm(fwctl, sandbox, opener):
    with sandbox.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
        relay = sandbox.process.descendant("fwctl-browser")
        init = sandbox.process.descendant("fwctl-init")
        client.connect(f"/proc/{init.pid}/root/run/fwctl/browser")
        assert status(fwctl)["serving"]
        with contextlib.suppress(BrokenPipeError):  # an idle client is dropped in time
            client.send(b"x")
    sandbox.run("xdg-open", PAGE).check()
    relay.kill()
    sandbox.process.wait_for_stderr("can open no more pages")
    assert "cannot reach the host's browser" in sandbox.run("xdg-open", PAGE).stderr
    assert opener.wait_for() == [PAGE]


@pytest.mark.parametrize("name, family, address", [
    ("localhost", socket.AF_INET, "127.0.0.1"), ("127.0.0.1", socket.AF_INET, "127.0.0.1"),
    ("[::1]", socket.AF_INET6, "::1")])
def test_a_logins_port_is_published(sandbox, host, name, family, address):
    assert not is_published(host)
    with sandbox.socket(family) as server, host.socket(family) as browser:
        server.bind((address, PORT))
        server.listen()
        sandbox.run("xdg-open", login(f"{name}:{PORT}")).check()
        browser.connect((address, PORT))
        browser.sendall(b"code")
        with server.accept()[0] as callback:
            assert callback.recv(4) == b"code"
    assert sandbox.log.records(event="browser", port=PORT, verdict="allow")


def test_the_port_closes_after_five_minutes_and_its_connections_later(fwctl, host, opener, clock):
    sandbox = fwctl.sandbox(policy=POLICY, env=opener.env | clock.env)

    def published_after(seconds):
        clock.advance(sandbox, seconds)
        status(fwctl)  # wakes the supervisor
        return status(fwctl)["published"]

    with sandbox.socket() as server, host.socket() as browser:
        server.bind(("127.0.0.1", PORT))
        server.listen()
        sandbox.run("xdg-open", login()).check()
        forwarder = sandbox.process.descendant("fwctl-publish")
        assert published_after(200) == [PORT]
        sandbox.run("xdg-open", login()).check()
        assert published_after(240) == [PORT]
        browser.connect(("127.0.0.1", PORT))
        with server.accept()[0] as callback:
            assert published_after(60) == []
            wait_until(lambda: not is_published(host), "the port to close")
            callback.sendall(b"welcome")
            assert browser.recv(7) == b"welcome"
            published_after(30)
            wait_until(lambda: is_dead(forwarder), "the forwarder to end")
        sandbox.run("xdg-open", login()).check()
        assert is_published(host)


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_port_that_the_user_publishes_stays(fwctl, host, opener, clock, when):
    flags = ["--publish", PORT] if when == "before" else []
    sandbox = fwctl.sandbox(*flags, policy=POLICY, env=opener.env | clock.env)
    sandbox.run("xdg-open", login()).check()
    assert fwctl("publish", PORT).check().stdout == f"{PORT}\n"
    clock.advance(sandbox, 600)
    status(fwctl)
    assert status(fwctl)["published"] == [PORT] and is_published(host)


@pytest.mark.parametrize("port, words", [
    (PORT, "is taken"), (80, "from 1024 up"), (PORT + 1, "lead back to itself")])
def test_a_page_whose_port_cannot_be_had_stays_shut(fwctl, host, opener, port, words):
    host.serve(lambda _: None, "127.0.0.1", PORT)
    run = fwctl.run("--allow", f"localhost:{PORT + 1}", "--", "xdg-open",
                    login(f"localhost:{port}"), policy=POLICY, env=opener.env)
    assert run.status == REFUSED and words in run.stderr
    [record] = run.log.records(event="browser")
    assert words in record["error"] and "port" not in record
    assert opener.calls() == []


def test_the_opener_comes_after_the_record_and_gets_nothing_of_ours(fwctl, host):
    log = host.scratch / "audit.jsonl"
    opener = Opener(host, f"""(echo "from $OLDPWD"; env; ls -l /proc/$$/fd/; cat {log}) >part
                              mv part seen""")
    policy = {**POLICY, "network": {"allow": [ALLOWED.name]},
              "secrets": [{"env": "TOKEN", "hosts": [ALLOWED.name]}]}
    env = {**opener.env, "TOKEN": "made-up-value", "DISPLAY": ":7",
           "PATH": f"{host.workspace}/bin:/usr/bin", "PYTHONPATH": host.workspace}
    sandbox = fwctl.sandbox(policy=policy, env=env, log=log)
    sandbox.run("xdg-open", PAGE).check()
    seen = opener.read("seen")
    assert {"from /", "PATH=/usr/bin", "DISPLAY=:7"} <= set(seen.splitlines())
    assert '"event":"browser"' in seen
    for word in "made-up-value", "PYTHONPATH", "socket:", "pipe:", "anon_inode", f"-> {log}":
        assert word not in seen
    supervisor = sandbox.process.descendant("fwctl-browser").parent()
    wait_until(lambda: "opener" not in [child.name() for child in supervisor.children()],
               "the opener to be reaped")


def test_no_opener_is_taken_from_where_the_workload_writes(fwctl, host):
    real = Opener(host, name="xdg-open")
    planted = host.put("bin/xdg-open", f"#!/bin/sh\ntouch {host.scratch}/ran\n", 0o755)
    (real.folder / "link").symlink_to(planted)
    path = f"{planted.parent}:bin:{real.folder}:/usr/bin"
    for browser in planted, "bin/xdg-open", f"sh {planted}", real.folder / "link":
        run = fwctl.run("xdg-open", PAGE, policy=POLICY, env={"BROWSER": browser, "PATH": path})
        assert run.status == NO_OPENER and PAGE in run.stderr
    run = fwctl.run("--write", real.folder, "--", "xdg-open", PAGE, policy=POLICY, env=real.env)
    assert "which the workload can write" in run.stderr and real.calls() == []
    fwctl.run("xdg-open", PAGE, policy=POLICY, env={"PATH": path, "DISPLAY": ":7"}).check()
    assert real.wait_for() == [PAGE] and not (host.scratch / "ran").exists()


def test_browser_is_a_list_of_commands(fwctl, opener):
    env = {"BROWSER": f"absent:{opener.path} --app=%s --new"}
    fwctl.run("xdg-open", PAGE, policy=POLICY, env=env).check()
    assert opener.wait_for() == [f"--app={PAGE} --new"]


def test_a_host_with_no_opener_shows_the_address_and_publishes_its_port(fwctl, host):
    sandbox = fwctl.sandbox(policy=POLICY, env={"PATH": "/nonexistent"})
    failed = sandbox.run("xdg-open", login())
    assert failed.status == NO_OPENER
    assert "the host has no xdg-open" in failed.stderr and login() in failed.stderr
    assert "xdg-open" in sandbox.log.records(event="browser", port=PORT)[0]["error"]
    assert is_published(host)


def test_a_host_with_no_display_says_so(fwctl, host):
    opener = Opener(host, "exit 3", name="xdg-open")
    sandbox = fwctl.sandbox(policy=POLICY, env={"PATH": opener.folder})
    failed = sandbox.run("xdg-open", PAGE)
    assert "has no display" in failed.stderr and PAGE in failed.stderr
    wait_until(lambda: "status 3" in failed.stderr + sandbox.process.stderr, "the opener's status")


def test_the_browser_outlives_the_sandbox(fwctl, host, clock):
    opener = Opener(host, "exec sleep 600")
    sandbox = fwctl.sandbox(policy=POLICY, env=opener.env | clock.env)
    client = sandbox.run("sh", "-c", '(xdg-open "$0"; echo $? >part; mv part status) >&- 2>&- &',
                         PAGE)
    client.check()
    browser = sandbox.process.descendant("sleep")
    clock.advance(sandbox, 3)
    assert status(fwctl)["serving"]
    wait_until((host.workspace / "status").exists, "xdg-open to return")
    assert (host.workspace / "status").read_text() == "0\n"
    sandbox.stop().check()
    assert not is_dead(browser)


@pytest.mark.parametrize("policy", [POLICY, {"ssh": {"sign": ["git"]}}], ids=["browser", "ssh"])
@pytest.mark.parametrize("command", [[], ["--user", "tester", "--", "true"]], ids=["bare", "entry"])
def test_up_refuses_the_key(fences, host, policy, command):
    path = host.put(host.scratch / "up.yaml", json.dumps(policy))
    refused = fences.as_root("up", "--use", "codex", "--policy", path, *command)
    assert refused.status != 0 and f"`up` cannot apply {next(iter(policy))}" in refused.stderr


@pytest.mark.browser
def test_the_real_xdg_open_passes_the_address_as_it_is(fwctl, host):
    opener = Opener(host, name="x-www-browser")
    address = "https://login.example/*;true&(x)[y]!?a=%25s#b"
    env = {"PATH": f"{opener.folder}:/usr/bin", "DISPLAY": ":7", "XDG_DATA_DIRS": opener.folder}
    fwctl.run("xdg-open", address, policy=POLICY, env=env).check()
    assert opener.wait_for() == [address]


LOG_IN = """
import http.server, sys, urllib.parse, urllib.request, webbrowser

class Callback(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        if self.path.startswith("/done?"):
            with urllib.request.urlopen(sys.argv[1] + "/token?" + self.path[6:]) as reply:
                self.server.token = reply.read()
        self.send_response(200)
        self.send_header("Content-Type", "text/plain")
        self.end_headers()
        self.wfile.write(self.server.token)

server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Callback)
server.token = b""
query = urllib.parse.urlencode({"redirect_uri": f"http://localhost:{server.server_port}/done"})
assert webbrowser.open(f"{sys.argv[1]}/authorize?{query}")
server.serve_forever()
"""


@pytest.mark.browser
def test_a_login_completes_in_chromium_on_the_host(fwctl, host, internet):
    def provide(request):
        url = urllib.parse.urlsplit(request.target)
        query = dict(urllib.parse.parse_qsl(url.query))
        if url.path == "/authorize":
            return [("location", query["redirect_uri"] + "?code=one-time")], [], 302
        return [], [b"token for " + query.get("code", "nobody").encode()]

    origin = Origin(internet, answer=provide)
    provider = f"{ALLOWED.name}:{ORIGIN_PORT}"
    opener = Opener(host, """chromium --headless --no-sandbox --ignore-certificate-errors \\
        --disable-background-networking --user-data-dir=profile --dump-dom "$1" >part
        mv part page""")
    run = fwctl.start("--allow", provider, "--", "python3", "-c", LOG_IN, f"https://{provider}",
                      policy={"browser": [provider]}, env={**opener.env, "HOME": host.home})
    assert "token for one-time" in opener.read("page", timeout=240), run
    assert "Chrome" in origin.requests[0].values("user-agent")[0]
    assert run.log.records(event="browser", path="/authorize")[0]["port"]


def test_the_supervisor_keeps_no_socket_on_which_a_client_could_queue_one(sandbox):
    relay = sandbox.process.descendant("fwctl-browser")

    def sockets(pid):
        found = set()
        for fd in pathlib.Path(f"/proc/{pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                found.add(os.readlink(fd))
        return {name for name in found if name.startswith("socket:")}

    assert sockets(relay.pid) and not sockets(relay.pid) & sockets(relay.ppid())
