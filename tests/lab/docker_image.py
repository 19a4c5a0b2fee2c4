"""Base images made of this machine's own programs, since the lab can pull none."""

import pathlib
import re
import shutil
import subprocess

from .machine import PATH
from .plan import TESTER

PROGRAMS = ["dash", "bash", "busybox", "curl", "getent", "install", "nft", "setpriv"]

FILES = {
    "etc/passwd": "root:x:0:0::/root:/bin/sh\n"
                  f"{TESTER.name}:x:{TESTER.uid}:{TESTER.uid}::/home/{TESTER.name}:/bin/bash\n",
    "etc/group": f"root:x:0:\n{TESTER.name}:x:{TESTER.uid}:\n",
    "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files dns\n",
    "etc/profile": 'for file in /etc/profile.d/*.sh; do [ -r "$file" ] && . "$file"; done\n',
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
