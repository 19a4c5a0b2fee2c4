"""Under its preset, a real agent's login reaches the host's browser."""

import contextlib
import urllib.parse

import pytest

from lab.agents import AGENTS, PATH, install, using
from lab.model import Model
from lab.opener import Opener
from lab.terminal import Terminal
from lab.waiting import wait_until

pytestmark = pytest.mark.tools

TIMEOUT = 240


@pytest.mark.parametrize("name, arguments, site", [
    ("claude", "auth login", "claude.com"),
    ("codex", "login", "auth.openai.com"),
    ("gemini", "--skip-trust", "accounts.google.com"),
    ("copilot", "login --web-flow", "github.com"),
], ids=["claude", "codex", "gemini", "copilot"])
def test_a_login_opens_its_page_and_gets_its_port(fwctl, host, internet, name, arguments, site):
    Model(internet, host)
    install(host, name)
    opener = Opener(host)
    host.put(host.home / ".gemini/settings.json", AGENTS["gemini"].settings[1])
    run = fwctl.start(*using(AGENTS[name].presets), "--", "sh", "-c",
                      f"(echo y; sleep 600) | {name} {arguments}",
                      env={**opener.env, "PATH": PATH, "HOME": host.home})
    wait_until(opener.calls, lambda: f"a page from {run}, after {run.stdout!r}", TIMEOUT)
    page = urllib.parse.urlsplit(opener.calls()[0])
    assert page.hostname == site
    redirect = urllib.parse.urlsplit(dict(urllib.parse.parse_qsl(page.query))["redirect_uri"])
    assert run.log.records(event="browser", host=site, port=redirect.port)
    with host.socket() as browser:
        browser.settimeout(TIMEOUT)
        browser.connect(("127.0.0.1", redirect.port))
        browser.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert browser.recv(5) == b"HTTP/"


def test_with_no_display_gemini_asks_for_a_code(host, internet, program):
    Model(internet, host)
    install(host, "gemini")
    host.put(host.home / ".gemini/settings.json", AGENTS["gemini"].settings[1])
    with contextlib.closing(Terminal(host, program)) as terminal:
        terminal.type(f"PATH=$PATH:{PATH} fwctl run --use gemini -- gemini --skip-trust\n")
        terminal.expect("authorization code", TIMEOUT)
