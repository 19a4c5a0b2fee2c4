"""Debian's Chromium, by itself and under Playwright."""

import base64
import hashlib
import subprocess

import pytest

from lab.fwctl import allow, allowing
from lab.jobs import Job, bind_tool, compare
from lab.plan import ALLOWED, DENIED, ROOT, TESTER
from lab.web import page

pytestmark = pytest.mark.browser

CHROMIUM = ["chromium", "--headless", "--dump-dom", "--user-data-dir=/tmp/profile"]

PLAYWRIGHT = f"""
const {{ chromium }} = require(process.argv[2] + '/node_modules/playwright-core')
async function main() {{
  const browser = await chromium.launch({{ executablePath: '/usr/bin/chromium' }})
  const page = await browser.newPage()
  page.setDefaultTimeout(0)
  await page.goto('http://{ALLOWED.name}/')
  console.log(await page.textContent('body'), await page.evaluate('navigator.onLine'))
  await page.screenshot({{ path: 'page.png' }})
  await browser.close()
}}
main()
"""


@pytest.fixture
def pinned(internet):
    """Chromium ignores the system's trust store, so it gets the hash of the lab server's key."""
    key = subprocess.check_output(["openssl", "pkey", "-pubout", "-outform", "DER",
                                   "-in", internet.web.files.parent / "key.pem"])
    pin = base64.b64encode(hashlib.sha256(key).digest()).decode()
    return [*CHROMIUM, f"--ignore-certificate-errors-spki-list={pin}"]


def test_playwright_finds_the_page_and_the_browser_online(fwctl, host, internet):
    job = Job("playwright", f"node visit.js {bind_tool(host, 'playwright')}",
              f"{page(ALLOWED.name)} true", files={"visit.js": PLAYWRIGHT},
              after="head -c 4 page.png", says=f"denied {ALLOWED.name}")
    compare(job, fwctl, host, internet)


@pytest.mark.parametrize("user", [TESTER, ROOT], ids=lambda user: user.name)
def test_chromium_trusts_the_inspection_authority_and_keeps_the_hosts_policies(fwctl, host, user):
    host.write("/etc/chromium/policies/managed/company.json", "{}")
    script = 'ls /etc/chromium/policies/managed; "$@"'
    result = fwctl.run("--", "sh", "-c", script, "sh", *CHROMIUM, "--no-sandbox",
                       f"https://{ALLOWED.name}/", user=user,
                       policy=allowing({"host": ALLOWED.name, "inspect": True}))
    assert result.stdout.startswith("company.json\n") and page(ALLOWED.name) in result.stdout
    assert result.log.records(event="request", host=ALLOWED.name, verdict="allow")


@pytest.mark.parametrize("absent", ["/etc/chromium/policies", "/etc/chromium /etc/opt"])
def test_its_policy_needs_no_folder_on_the_host(fwctl, host, absent):
    host.shell(f"rm -rf {absent}")
    result = fwctl.run("--", "cat", "/etc/chromium/policies/managed/fwctl.json", "/etc/hosts",
                       policy=allowing({"host": ALLOWED.name, "inspect": True}))
    assert "CACertificates" in result.check().stdout and "localhost" in result.stdout


def test_chromium_loads_no_denied_page(fwctl, host, pinned):
    shown = fwctl.run(*allow(ALLOWED.name), "--", *pinned, "--no-sandbox",
                      f"https://{DENIED.name}/")
    assert "ERR_NAME_NOT_RESOLVED" in shown.stdout + shown.stderr
    assert shown.log.records(host=DENIED.name, verdict="deny")
    assert host.packets.to(*DENIED.addresses) == []


def test_chromium_keeps_its_own_sandbox_when_nested(fwctl, pinned):
    command = [*allow(ALLOWED.name), "--", *pinned, f"https://{ALLOWED.name}/"]
    refused = fwctl.run(*command)
    assert refused.status != 0 and "sandbox" in refused.stderr
    assert page(ALLOWED.name) in fwctl.run("--nested", *command).check().stdout
