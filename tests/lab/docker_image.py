"""Base images made of this machine's own programs, since the lab can pull none."""

import hashlib
import pathlib
import re
import shutil
import subprocess

from .machine import PATH
from .plan import ALLOWED, TESTER, User

PROGRAMS = ["dash", "bash", "busybox", "curl", "getent", "install", "nft", "setpriv"]

FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\n"
                  f"{TESTER.name}:x:{TESTER.uid}:{TESTER.uid}::/home/{TESTER.name}:/bin/bash\n",
    "etc/group": f"root:x:0:\n{TESTER.name}:x:{TESTER.uid}:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "etc/profile": 'for file in /etc/profile.d/*.sh; do [ -r "$file" ] && . "$file"; done\n',
}

# With the uid of the workspace's owner, as the Dev Container CLI would arrange.
NODE = User("node", TESTER.uid)
APT_SOURCE = f"https://{ALLOWED.name}/files"

DEBIAN_PROGRAMS = ["apt", "apt-get", "dpkg", "dpkg-deb", "dpkg-split", "tar", "ldconfig", "find",
                   "start-stop-daemon", "update-ca-certificates", "openssl", "mktemp"]

SUDO_FILES = {
    "etc/passwd": FILES["etc/passwd"].replace(TESTER.name, NODE.name)
    + "_apt:x:42:65534::/nonexistent:/bin/false\n",
    "etc/group": FILES["etc/group"].replace(TESTER.name, NODE.name),
    "etc/sudoers": f'Defaults env_reset, !fqdn, secure_path="{PATH}"\n'
                   f"{NODE.name} ALL=(ALL) NOPASSWD: ALL\n",
    "etc/pam.d/sudo": "".join(f"{kind} required pam_permit.so\n"
                              for kind in ("auth", "account", "session")),
    "etc/apt/sources.list": f"deb [trusted=yes] {APT_SOURCE} ./\n",
    "etc/ca-certificates.conf": "lab.crt\n",
    "var/lib/dpkg/status": "",
}


def _copy(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def _libraries(program):
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    return re.findall(r"(/\S+) \(0x", listing)


def make_busybox_root(root, certificate):
    """Fills a folder with BusyBox, and no library."""
    _copy(shutil.which("busybox", path=PATH), root / "bin/busybox")
    _furnish(root, certificate)


def add_curl(root):
    """Adds a curl whose libraries only it can find. BusyBox's wget cannot check a certificate."""
    program = shutil.which("curl", path=PATH)
    folder = root / "opt/curl"
    for file in (program, *_libraries(program)):
        _copy(file, folder / pathlib.Path(file).name)
    [loader] = folder.glob("ld-*")
    (root / "bin/curl").write_text(
        f'#!/bin/sh\nexec /opt/curl/{loader.name} --library-path /opt/curl /opt/curl/curl "$@"\n')
    (root / "bin/curl").chmod(0o755)


def make_root(root, fwctl, certificate):
    """Fills a folder. It gets the libraries that `fwctl` needs, but not that program."""
    programs = [pathlib.Path(shutil.which(name, path=PATH)) for name in PROGRAMS]
    for program in programs:
        _copy(program, root / "bin" / program.name)
    for library in {path for program in [*programs, fwctl] for path in _libraries(program)}:
        _copy(library, root / library.lstrip("/"))
    (root / "bin/sh").symlink_to("dash")
    _furnish(root, certificate)


def make_sudo_root(root, sudo, certificate):
    """Adds to make_root's folder NODE, Debian's sudo (unpacked in `sudo`), apt, dpkg
    and update-ca-certificates. apt's one source is the repository of `publish_package`."""
    shutil.copytree(sudo / "usr/libexec", root / "usr/libexec", symlinks=True)
    _copy(sudo / "usr/bin/sudo", root / "usr/bin/sudo")
    (root / "usr/bin/sudo").chmod(0o4755)
    programs = [shutil.which(name, path=PATH) for name in DEBIAN_PROGRAMS]
    for program in programs:
        _copy(program, root / "usr/bin" / pathlib.Path(program).name)
    files = [*(f"/usr/lib/apt/methods/{name}" for name in ("http", "https", "store", "gpgv")),
             *map(str, pathlib.Path("/usr/share/dpkg").glob("*table")),
             *map(str, pathlib.Path("/lib").glob("*/security/pam_permit.so"))]
    users = [*programs, *files, sudo / "usr/bin/sudo", sudo / "usr/libexec/sudo/sudoers.so"]
    for file in {*files, *(path for user in users for path in _libraries(user))}:
        _copy(file, root / file.lstrip("/"))

    _copy(certificate, root / "usr/share/ca-certificates/lab.crt")
    for name, text in SUDO_FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    for name in ("etc/apt/apt.conf.d", "etc/apt/preferences.d", "etc/apt/sources.list.d",
                 "var/lib/apt/lists/partial", "var/cache/apt/archives/partial", "var/log/apt",
                 "var/lib/dpkg/updates", "var/lib/dpkg/info", f"home/{NODE.name}"):
        (root / name).mkdir(parents=True)
    shutil.chown(root / "home" / NODE.name, NODE.uid, NODE.uid)


def publish_package(internet, folder):
    """Serves the package `greeting`, whose program of that name prints "hello", at APT_SOURCE."""
    (folder / "DEBIAN").mkdir(parents=True)
    control = "Package: greeting\nVersion: 1\nArchitecture: all\nMaintainer: lab\nDescription: hi\n"
    (folder / "DEBIAN/control").write_text(control)
    (folder / "usr/bin").mkdir(parents=True)
    (folder / "usr/bin/greeting").write_text("#!/bin/sh\necho hello\n")
    (folder / "usr/bin/greeting").chmod(0o755)
    package = internet.web.files / "greeting.deb"
    subprocess.run(["dpkg-deb", "-Zgzip", "--build", folder, package], check=True,
                   capture_output=True)
    package.with_name("Packages").write_text(
        f"{control}Filename: ./{package.name}\nSize: {package.stat().st_size}\n"
        f"SHA256: {hashlib.sha256(package.read_bytes()).hexdigest()}\n")


def _furnish(root, certificate):
    _copy(certificate, root / "etc/ssl/certs/ca-certificates.crt")
    for applet in subprocess.check_output([root / "bin/busybox", "--list"], text=True).split():
        if not (root / "bin" / applet).exists():
            (root / "bin" / applet).symlink_to("busybox")

    for name, text in FILES.items():
        (root / name).write_text(text)
    for name in ("root", "run", "tmp", "usr/bin", "usr/local/bin", "var/lib", "var/log",
                 f"home/{TESTER.name}"):
        (root / name).mkdir(parents=True, exist_ok=True)
    (root / "var/run").symlink_to("../run")
    (root / "tmp").chmod(0o1777)
    shutil.chown(root / "home" / TESTER.name, TESTER.uid, TESTER.uid)
