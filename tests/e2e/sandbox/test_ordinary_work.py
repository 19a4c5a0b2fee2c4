"""A developer's tools, as an ordinary user in the default sandbox."""

import hashlib
import io
import json
import tarfile

import pytest

from lab.fwctl import allow
from lab.plan import ALLOWED, DENIED


def sh(fwctl, script, *flags, **options):
    return fwctl.run(*flags, "--", "sh", "-ec", script, **options)


@pytest.mark.tools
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
