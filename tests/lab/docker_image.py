"""A base image made of this machine's own programs, since the lab can pull none."""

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


def make_root(root, fwctl, certificate):
    """Fills a folder. It gets the libraries that `fwctl` needs, but not that program."""
    programs = [pathlib.Path(shutil.which(name, path=PATH)) for name in PROGRAMS]
    for program in programs:
        _copy(program, root / "bin" / program.name)
    for library in {path for program in [*programs, fwctl] for path in _libraries(program)}:
        _copy(library, root / library.lstrip("/"))
    _copy(certificate, root / "etc/ssl/certs/ca-certificates.crt")

    (root / "bin/sh").symlink_to("dash")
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
