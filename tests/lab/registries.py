"""A private registry for npm, PyPI, conda, cargo, Go and Maven, with packages that are made here.

Each ecosystem has a library `acme` that says GREETING; cargo and Go also have a program.
"""

import base64
import hashlib
import http.server
import io
import json
import pathlib
import ssl
import struct
import tarfile
import urllib.parse
import zipfile

import pytest

NAME, PORT, ADDRESS = "packages.example", 8443, "203.0.113.20"
AUTHORITY = f"{NAME}:{PORT}"
URL = f"https://{AUTHORITY}"

USER, TOKEN = "gitlab+deploy-token-1234567", "planted-5f0c1b9a/7e2d4c68+a1b3"
GREETING = "hello from acme"

CLIENTS = pathlib.Path(__file__).resolve().parents[2] / "build/tools/clients"

INSTALL = """
mount --bind "$1" /usr/local/src
mount -t tmpfs -o mode=755 tmpfs /usr/local/bin
cd /usr/local/src
for program in env/bin/uv env/bin/uvx env/bin/bun env/bin/micromamba node_modules/.bin/*; do
    ln -s "$PWD/$program" /usr/local/bin
done
cd /etc; rm -rf apt conda npmrc pip.conf xdg/pip
"""


def install_clients(host):
    """Puts those of build/tools on the host's PATH, and removes this machine's registries."""
    if not CLIENTS.exists():
        pytest.skip("build/tools/clients is missing; scripts/test --all fetches it")
    host.shell(INSTALL, CLIENTS)


def trust_in_java(host, internet):
    """Writes Java's trust store, as a JKS with one certificate. keytool would take seconds."""
    certificate = ssl.PEM_cert_to_DER_cert(internet.authority.certificate.read_text())
    store = struct.pack(">4IH3sQH5sI", 0xfeedfeed, 2, 1, 2, 3, b"lab", 0, 5, b"X.509",
                        len(certificate)) + certificate
    digest = hashlib.sha1("changeit".encode("utf-16-be") + b"Mighty Aphrodite" + store).digest()
    host.path("/etc/ssl/certs/java/cacerts").write_bytes(store + digest)


def basic(user=USER, password=TOKEN):
    return base64.b64encode(f"{user}:{password}".encode()).decode()


def with_login(path):
    """The URL of `path`, with the user and the token in it."""
    login = ":".join(urllib.parse.quote(part, safe="") for part in (USER, TOKEN))
    return f"https://{login}@{AUTHORITY}{path}"


def _tar(files, compression="gz"):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode=f"w:{compression}") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755 if text.startswith("#!") else 0o644
            tar.addfile(entry, io.BytesIO(text.encode()))
    return archive.getvalue()


def _zip(files):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as zipped:
        for name, text in files.items():
            zipped.writestr(zipfile.ZipInfo(name), text)
    return archive.getvalue()


def npm_package(name, **fields):
    manifest = {"name": name, "version": "1.0.0", **fields}
    tarball = _tar({"package/package.json": json.dumps(manifest),
                    "package/index.js": f"module.exports = '{GREETING}'",
                    "package/cli.js": "#!/usr/bin/env node\nconsole.log(require('.'))"})
    path = f"/npm/{name}/-/package-1.0.0.tgz"
    dist = {"tarball": URL + path, "shasum": hashlib.sha1(tarball).hexdigest()}
    return {path: tarball,
            f"/npm/{name}": json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"},
                                        "versions": {"1.0.0": {**manifest, "dist": dist}}})}


def _pypi():
    wheel = "acme-1-py3-none-any.whl"
    return {"/simple/acme/": f'<!DOCTYPE html><a href="../../wheels/{wheel}">{wheel}</a>',
            f"/wheels/{wheel}": _zip({
                "acme.py": f"def main(): print('{GREETING}')\nif __name__ == '__main__': main()\n",
                "acme-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: acme\nVersion: 1\n",
                "acme-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
                "acme-1.dist-info/entry_points.txt": "[console_scripts]\nacme = acme:main\n",
                "acme-1.dist-info/RECORD": ""})}


def _conda():
    index = {"name": "acme", "version": "1", "build": "0", "build_number": 0, "depends": [],
             "subdir": "noarch", "noarch": "generic"}
    program = f"#!/bin/sh\necho {GREETING}\n"
    paths = [{"_path": "bin/acme", "path_type": "hardlink", "size_in_bytes": len(program),
              "sha256": hashlib.sha256(program.encode()).hexdigest()}]
    package = _tar({"info/index.json": json.dumps(index), "info/files": "bin/acme\n",
                    "info/paths.json": json.dumps({"paths": paths, "paths_version": 1}),
                    "bin/acme": program}, "bz2")
    index |= {"size": len(package), "sha256": hashlib.sha256(package).hexdigest()}
    return {"/conda/noarch/acme-1-0.tar.bz2": package,
            "/conda/noarch/repodata.json": json.dumps({"info": {"subdir": "noarch"},
                                                       "packages": {"acme-1-0.tar.bz2": index}})}


def _cargo():
    crate = _tar({"acme-1.0.0/Cargo.toml": '[package]\nname = "acme"\nversion = "1.0.0"\n'
                                           'edition = "2021"\n',
                  "acme-1.0.0/src/lib.rs": f'pub const GREETING: &str = "{GREETING}";',
                  "acme-1.0.0/src/main.rs": 'fn main() { println!("{}", acme::GREETING) }'})
    return {"/cargo/config.json": json.dumps({"dl": f"{URL}/crates", "auth-required": True}),
            "/cargo/ac/me/acme": json.dumps({"name": "acme", "vers": "1.0.0", "deps": [],
                                             "cksum": hashlib.sha256(crate).hexdigest(),
                                             "features": {}, "yanked": False}),
            "/crates/acme/1.0.0/download": crate}


def _go():
    module = "corp.example/acme"
    at, info = f"/go/{module}/@v", json.dumps({"Version": "v1.0.0"})
    files = {"go.mod": f"module {module}\n",
             "acme.go": f'package acme\nconst Greeting = "{GREETING}"\n',
             "greet/main.go": f'package main\nimport ("os"; "{module}")\n'
                              'func main() { os.Stdout.WriteString(acme.Greeting + "\\n") }\n'}
    return {f"{at}/list": "v1.0.0\n", f"{at}/v1.0.0.info": info,
            f"{at}/v1.0.0.mod": files["go.mod"],
            f"{at}/v1.0.0.zip": _zip({f"{module}@v1.0.0/{name}": text
                                      for name, text in files.items()})}


def _maven():
    """A parent POM, which Maven fetches with no plugin."""
    path = "/maven/example/acme/1/acme-1.pom"
    pom = ("<project><modelVersion>4.0.0</modelVersion><groupId>example</groupId>"
           "<artifactId>acme</artifactId><version>1</version><packaging>pom</packaging>"
           f"<description>{GREETING}</description></project>")
    return {path: pom, f"{path}.sha1": hashlib.sha1(pom.encode()).hexdigest()}


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path, sent = urllib.parse.unquote(self.path), self.headers["Authorization"]
        token = self.server.token
        is_known = sent in (token, f"Bearer {token}", f"Basic {basic(USER, token)}",
                            f"Basic {basic(token, '')}")
        body = self.server.files.get(path, "") if is_known else ""
        body = body.encode() if isinstance(body, str) else body
        self.server.requests.append((path, sent))
        self.send_response(200 if body else 404 if is_known else 401)
        self.send_header("WWW-Authenticate", 'Basic realm="packages"')
        self.send_header("Content-Type", "text/html" if path.endswith("/") else "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


class Registry:
    """Answers 401 to a request that lacks `token`. `requests` has each path and Authorization."""

    def __init__(self, internet):
        self.token, self.requests = TOKEN, []
        self.files = (npm_package("acme", bin={"acme": "cli.js"}) | npm_package("@corp/acme")
                      | _pypi() | _conda() | _cargo() | _go() | _maven())
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._tls.load_cert_chain(*internet.authority.issue(NAME))
        internet.dns.set(NAME, ADDRESS)
        internet.serve(self._serve, port=PORT)

    def _serve(self, connection):
        with self._tls.wrap_socket(connection.dup(), server_side=True) as secured:
            _Handler(secured, None, self)
