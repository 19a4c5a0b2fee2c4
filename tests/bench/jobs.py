"""Samples of ordinary jobs, by the real tools. They take the same arguments as those of loads.py.

The timer runs inside the sandbox, so fwctl's start-up is left out.
"""

import base64
import dataclasses
import functools
import hashlib
import io
import json
import random
import shutil
import tarfile

from lab.plan import TESTER

from .programs import DIRECT, write_policy
from .rig import NAMES, Failure, result_of
from .workspace import COMMIT, FUNCTION, HEADERS

URL = f"https://{NAMES[0]}"
PACKAGES, FILES_A_PACKAGE, REPOSITORY_FILES, SOURCES = 40, 10, 1500, 10

CMAKE_LISTS = f"""cmake_minimum_required(VERSION 3.24)
project(job C)
include(FetchContent)
FetchContent_Declare(library URL {URL}/library.tgz TLS_VERIFY ON)
FetchContent_MakeAvailable(library)
file(GLOB sources ${{library_SOURCE_DIR}}/*.c)
add_executable(job ${{sources}})
"""


@dataclasses.dataclass
class Job:
    """`script` is timed. `check` then runs outside the sandbox, and must print `expected`."""

    script: str
    check: str
    expected: str
    downloads: int  # at least
    files: dict = dataclasses.field(default_factory=dict)


# The cache is in the workspace, so that it is on the same disk with and without a sandbox.
NPM = Job(
    f"NODE_EXTRA_CA_CERTS=${{NODE_EXTRA_CA_CERTS:-ca.pem}} npm install --registry {URL} "
    "--cache cache --no-audit --no-fund --no-update-notifier",
    "cat node_modules/*/*.js | grep -c '^exports'", f"{PACKAGES * FILES_A_PACKAGE}\n", 2 * PACKAGES,
    {"package.json": json.dumps(
        {"dependencies": {f"package{number}": "1.0.0" for number in range(0, PACKAGES, 4)}})})

GIT = Job(f"git clone -q {URL}/project.git",
          "cd project; git status --porcelain; git ls-files | wc -l", f"{REPOSITORY_FILES}\n", 2)

CMAKE = Job("cmake -B build -DCMAKE_BUILD_TYPE=Release; cmake --build build", "build/job",
            "0 first\n1 second\n", 1, {"CMakeLists.txt": CMAKE_LISTS})


def _text(chance):
    """Words, about 4 KiB of them on average, which compress as source code does."""
    return " ".join(f"word{chance.randrange(200)}" for _ in range(chance.randrange(1100)))


def _write_tarball(path, files):
    with tarfile.open(path, "w:gz") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))


def _publish_package(top, number, chance):
    """Every fourth package depends on the next three."""
    name = f"package{number}"
    needs = {f"package{number + step}": "1.0.0" for step in (1, 2, 3) if number % 4 == 0}
    manifest, tarball = {"name": name, "version": "1.0.0", "dependencies": needs}, f"{name}.tgz"
    _write_tarball(top / tarball, {"package.json": json.dumps(manifest)} | {
        f"file{n}.js": f"exports.text = '{_text(chance)}';\n" for n in range(FILES_A_PACKAGE)})
    digest = base64.b64encode(hashlib.sha512((top / tarball).read_bytes()).digest()).decode()
    dist = {"tarball": f"{URL}/{tarball}", "integrity": f"sha512-{digest}"}
    (top / name).write_text(json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"},
                                        "versions": {"1.0.0": manifest | {"dist": dist}}}))


@functools.cache
def _published(rig):
    top, chance = rig.folder / "published", random.Random(0)
    for number in range(REPOSITORY_FILES):
        path = top / f"source/folder{number // 15}/file{number}.c"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(_text(chance))
    for number in range(PACKAGES):
        _publish_package(top, number, chance)
    _write_tarball(top / "library.tgz", {
        "main.c": 'void print_0(char (*)[16], unsigned long);\n'
                  'int main(void) { print_0((char[][16]){"second", "first"}, 2); }\n',
        **{f"file{number}.c": HEADERS + FUNCTION.format(number) for number in range(SOURCES)}})
    rig.machine.shell('chown -R "$1:$1" "$2"', TESTER.uid, top)
    rig.machine.shell(f"git init -q; {COMMIT}; git gc -q; git clone -q --bare . ../project.git",
                      user=TESTER, cwd=top / "source")
    return top


def origin(rig, folder):
    return ["sh", "-c", 'fcgiwrap -s "unix:$0" & exec nginx -e stderr -c "$1"', folder / "run/cgi",
            rig.configure("nginx-jobs.conf", folder, files=_published(rig))]


def sample(rig, program, record, job):
    with rig.scratch() as folder:
        work, log = folder / "work", folder / "log"
        for name, text in job.files.items():
            (work / name).write_text(text)
        shutil.copy(rig.authority.certificate, work / "ca.pem")
        shutil.copy(rig.tool("spawns"), work / "timer")
        sandbox = [] if program is DIRECT else [
            program.program, "run", "--policy", write_policy(folder, program.inspects),
            "--log", log, "--"]
        figures = result_of(rig.start(rig.test_core, folder, *sandbox, "./timer", 0, "sh", "-ec",
                                      f"exec >&2; {job.script}"))
        found = rig.machine.shell(job.check, user=TESTER, cwd=work)
        if found != job.expected:
            raise Failure(f"`{job.check}` printed {found[:300]!r}, not {job.expected!r}")
        if sandbox:
            event, least = ("request", job.downloads) if program.inspects else ("connect", 1)
            if (count := log.read_text().count(f'"event":"{event}"')) < least:
                raise Failure(f"its log has {count} `{event}` records, not {least}")
        return {"ms": figures["p50_us"] / 1e3}
