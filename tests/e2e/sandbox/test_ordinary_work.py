"""A developer's tools, as an ordinary user in the default sandbox."""

import base64
import hashlib
import io
import json
import subprocess
import tarfile

import pytest

from lab import forge
from lab.fwctl import allow
from lab.plan import ALLOWED, DENIED, TESTER
from lab.web import page

PROGRAM = """
#include <stdio.h>
static int twice(int number) { return 2 * number; }
int main(void) { printf("%d\\n", twice(21)); }
"""


def sh(fwctl, script, *flags, **options):
    return fwctl.run(*flags, "--", "sh", "-ec", script, **options)


def test_git_clones_commits_and_pushes_over_ssh(fwctl, host, internet):
    host.put(host.home / ".gitconfig", "[user]\nname = A Tester\nemail = tester@example.com\n")
    host.put(host.home / ".ssh/known_hosts", f"{ALLOWED.name} {internet.forge.host_key}")
    key = host.put("deploy_key", internet.forge.client_key, 0o600)
    script = f"""export GIT_SSH_COMMAND='ssh -i {key}'
                 git clone -q git@{ALLOWED.name}:project.git; cd project
                 echo new >file; git add -A; git commit -qm 'Add a file'
                 git push -q origin HEAD:ordinary-work"""

    assert sh(fwctl, script).status != 0
    assert host.packets.all() == []

    sh(fwctl, script, *allow(f"{ALLOWED.name}:22")).check()
    assert (host.workspace / "project/README").read_text() == forge.README
    assert host.shell(f"""git clone -qb ordinary-work https://{ALLOWED.name}/git/project.git copy
                          cd copy; git log -1 --format='%an: %s'
                          git push -q origin :ordinary-work""",
                      user=TESTER, cwd=host.scratch) == "A Tester: Add a file\n"


def test_cmake_builds_a_program(fwctl, host):
    host.put("main.c", PROGRAM)
    host.put("CMakeLists.txt", "cmake_minimum_required(VERSION 3.18)\nproject(sample C)\n"
                               "add_executable(sample main.c)\n")
    result = sh(fwctl, "cmake -B build >&2; cmake --build build -j 2 >&2; build/sample")
    assert result.check().stdout == "42\n"


@pytest.mark.tools
def test_gdb_stops_at_a_breakpoint(fwctl, host):
    host.put("main.c", PROGRAM)
    result = sh(fwctl, """cc -g main.c
        gdb -batch -ex 'break twice' -ex run -ex 'set var number = 50' -ex continue a.out""")
    assert "twice (number=21)" in result.check().stdout and "\n100\n" in result.stdout
    assert "randomization" not in result.stderr


@pytest.mark.tools
def test_pip_installs_into_a_venv(fwctl, host, internet):
    wheel = "sample-1-py3-none-any.whl"
    host.put(host.scratch / "sample.py", "print('from the wheel')")
    for name, text in {"METADATA": "Metadata-Version: 2.1\nName: sample\nVersion: 1\n",
                       "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
                       "RECORD": ""}.items():
        host.put(host.scratch / "sample-1.dist-info" / name, text)
    subprocess.run(["/usr/bin/python3", "-m", "zipfile", "-c", internet.web.files / wheel,
                    "sample.py", "sample-1.dist-info"], cwd=host.scratch, check=True)

    result = sh(fwctl, f"""/usr/bin/python3 -m venv venv
        venv/bin/pip --isolated install -q --no-index https://{ALLOWED.name}/files/{wheel}
        venv/bin/python -m sample""", *allow(ALLOWED.name))
    assert result.check().stdout == "from the wheel\n"


def publish_to_npm(folder, url, manifest):
    """Makes `folder`, which is served at `url`, a registry of one package."""
    tarball = folder / "package.tgz"
    with tarfile.open(tarball, "w:gz") as archive:
        content = json.dumps(manifest).encode()
        entry = tarfile.TarInfo("package/package.json")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))
    dist = {"tarball": url + tarball.name, "shasum": hashlib.sha1(tarball.read_bytes()).hexdigest()}
    (folder / manifest["name"]).write_text(json.dumps({
        "name": manifest["name"], "dist-tags": {"latest": manifest["version"]},
        "versions": {manifest["version"]: {**manifest, "dist": dist}}}))


@pytest.mark.tools
def test_npm_installs_a_package_whose_script_is_fenced(fwctl, host, internet):
    registry = f"https://{ALLOWED.name}/files/"
    script = f"curl -s https://{DENIED.name}/ || echo 'module.exports = \"built\"' >index.js"
    publish_to_npm(internet.web.files, registry,
                   {"name": "sample", "version": "1.0.0", "scripts": {"install": script}})
    host.put("package.json", "{}")
    host.put(".npmrc", f"registry={registry}\ncafile=/etc/ssl/certs/ca-certificates.crt\n"
                       "audit=false\nupdate-notifier=false\n")

    result = sh(fwctl, """npm install sample >&2; node -p 'require("sample")'""",
                *allow(ALLOWED.name))
    assert result.check().stdout == "built\n"
    assert result.log.records(host=DENIED.name, verdict="deny")
    assert host.packets.to(*DENIED.addresses) == []


@pytest.fixture
def chromium(internet):
    """It ignores the system's trust store, so it is given the hash of the lab server's key."""
    key = subprocess.check_output(["openssl", "pkey", "-pubout", "-outform", "DER",
                                   "-in", internet.web.files.parent / "key.pem"])
    pin = base64.b64encode(hashlib.sha256(key).digest()).decode()
    return ["chromium", "--headless", "--dump-dom", "--user-data-dir=/tmp/profile",
            f"--ignore-certificate-errors-spki-list={pin}"]


def test_chromium_loads_only_an_allowed_page(fwctl, host, chromium):
    sandbox = fwctl.sandbox(*allow(ALLOWED.name))
    shown = sandbox.run(*chromium, "--no-sandbox", f"https://{ALLOWED.name}/").check()
    assert page(ALLOWED.name) in shown.stdout

    shown = sandbox.run(*chromium, "--no-sandbox", f"https://{DENIED.name}/")
    assert "ERR_" in shown.stdout + shown.stderr and page(DENIED.name) not in shown.stdout
    sandbox.log.wait_for(host=DENIED.name, verdict="deny")
    assert host.packets.to(*DENIED.addresses) == []


def test_chromium_keeps_its_own_sandbox_when_nested(fwctl, chromium):
    command = [*allow(ALLOWED.name), "--", *chromium, f"https://{ALLOWED.name}/"]
    refused = fwctl.run(*command)
    assert refused.status != 0 and "sandbox" in refused.stderr
    nested = fwctl.run(*command, policy={"process": {"nested": True}})
    assert page(ALLOWED.name) in nested.check().stdout
