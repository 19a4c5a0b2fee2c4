"""Samples of what a workspace costs. They take the same arguments as those of loads.py."""

import contextlib
import functools
import os
import random
import time
import types

import psutil

from lab.plan import TESTER

from . import meters
from .rig import Failure, family, result_of

FILES, FEW_FILES, IGNORED, CHANGES = 15_000, 150, 200_000, 50_000
FILES_A_FOLDER = 15

COPY = types.SimpleNamespace(name="cp -a")

COMMIT = ("git add -A; git -c gc.auto=0 -c user.name=bench -c user.email=bench@host.example "
          "commit -qm Files")

# Of the checkout's files it deletes a third and edits the rest. The other changes are new files.
CHANGE = f"""
import glob, os
for number, path in enumerate(sorted(glob.glob("src/*/*/*"))):
    if number % 3 == 0:
        os.remove(path)
    else:
        with open(path, "a") as file:
            file.write("one more line\\n")
for number in range({CHANGES - FILES}):
    os.makedirs(f"new/{{number // {FILES_A_FOLDER}}}", exist_ok=True)
    with open(f"new/{{number // {FILES_A_FOLDER}}}/file{{number}}.c", "w") as file:
        file.write(f"line {{number}}\\n" * 20)
"""

SOURCES = 40
MAKEFILE = "all: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -shared -o all.so $^\n"
HEADERS = """#include <stdio.h>
#include <stdlib.h>
#include <string.h>
"""
FUNCTION = """
static int compare_{0}(const void *a, const void *b) {{ return strcmp(a, b); }}
void print_{0}(char (*words)[16], size_t count)
{{
    qsort(words, count, sizeof(*words), compare_{0});
    for (size_t i = 0; i < count; i++)
        printf("%zu %s\\n", i, words[i]);
}}
"""


def _fill(top, count, content):
    for number in range(count):
        folder = number // FILES_A_FOLDER
        path = top / f"part{folder // 40}/folder{folder}/file{number}.c"
        if number % FILES_A_FOLDER == 0:
            path.parent.mkdir(parents=True)
        path.write_text(content())


@functools.cache
def _checkout(rig, files, ignored=0):
    """A repository, packed as a clone is. Its files are text, of 4 KiB on average."""
    top, chance = rig.folder / f"checkout-{files}-{ignored}", random.Random(0)
    _fill(top / "src", files, lambda: chance.randbytes(chance.randrange(4000)).hex("\n", 32) + "\n")
    _fill(top / "node_modules", ignored, str)
    (top / ".gitignore").write_text("node_modules/\n")
    (top / ".vscode").mkdir()
    (top / ".vscode/settings.json").write_text("{}\n")
    rig.machine.shell('chown -R "$1:$1" "$2"', TESTER.uid, top, timeout=600)
    rig.machine.shell(f"git init -q; {COMMIT}; git gc -q", user=TESTER, cwd=top, timeout=600)
    return top


def _start(rig, folder, top, *command, **options):
    return rig.start(rig.test_core, folder, "env", "--chdir", top, *command, **options)


def _ms(rig, folder, top, *command, seconds=0.0, until_output=False):
    """The median over `seconds`, or the time of one run."""
    timer = _start(rig, folder, top, rig.tool("spawns"), *["-o"] * until_output,
                   round(seconds * 1000), *command)
    return result_of(timer.wait(600))["p50_us"] / 1e3


def _run(program, mode, *command):
    return [program.program, "run", "--workspace", mode, "--", *command]


@contextlib.contextmanager
def _home(rig, program):
    """One in which fwctl has made its keys, but has seen no checkout."""
    with rig.scratch() as folder:
        if program is not COPY:
            _ms(rig, folder, folder / "work", *_run(program, "write", "true"))
        os.sync()
        yield folder


def review(rig, program, record):
    top = _checkout(rig, FILES)
    with _home(rig, program) as folder:
        if program is COPY:
            return {"ms": _ms(rig, folder, top, "cp", "-a", "src", ".gitignore", ".vscode",
                              folder / "work")}
        ms = _ms(rig, folder, top, *_run(program, "review", "echo"), until_output=True)
        os.sync()
        whole_ms = _ms(rig, folder, top, *_run(program, "review", "true"))
        seen = _start(rig, folder, top, *_run(
            program, "review", "sh", "-ec", "touch mark; find src -type f | wc -l")).wait(600)
        if seen.stdout != f"{FILES}\n" or (top / "mark").exists():
            raise Failure(f"the command had no private copy of the files: {seen.stderr[-600:]}")
        return {"ms": ms, "whole_ms": whole_ms}


def _starts(rig, program, top, mode):
    with _home(rig, program) as folder:
        ms = functools.partial(_ms, rig, folder, top)
        return {"first_ms": ms(*_run(program, mode, "echo"), until_output=True),
                "ms": ms(*_run(program, mode, "echo"), until_output=True, seconds=rig.seconds),
                "whole_ms": ms(*_run(program, mode, "true"), seconds=rig.seconds)}


def write(rig, program, record):
    return _starts(rig, program, _checkout(rig, FILES), "write")


def ignored(rig, program, record):
    figures = {}
    for mode in "review", "write":
        without, beside = (_starts(rig, program, _checkout(rig, FEW_FILES, count), mode)
                           for count in (0, IGNORED))
        figures |= {f"{mode}_{key}": beside[key] - without[key] for key in beside}
    return figures


def _peak(rig, folder, top, *command):
    """Seconds; and MiB, as the most of any one process's peak RSS and of the sum of all PSS.

    The kernel keeps the first. The second is polled. Standard output goes to the file `output`.
    """
    start, most = time.monotonic(), 0
    with open(folder / "output", "w") as output:
        process = _start(rig, folder, top, "time", "--format=%M", "--output", folder / "rss",
                         *command, stdout=output)
    while process.running:
        with contextlib.suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            pids = [member.pid for member in family(process.popen.pid)[1:]]
            most = max(most, meters.memory_kib(pids)["Pss"])
        time.sleep(0.005)
    if process.wait().status != 0:
        raise Failure(f"{command[1]} failed: {process.stderr[-600:]}")
    return time.monotonic() - start, max(most, int((folder / "rss").read_text())) / 1024


def changes(rig, program, record, commits):
    with _home(rig, program) as folder:
        top = folder / "work/checkout"
        rig.machine.shell('cp -a "$1" "$2"; git -C "$2" update-index -q --refresh',
                          _checkout(rig, FILES), top, user=TESTER, timeout=600)
        script = 'git tag start; /usr/bin/python3 -Ic "$0"; ' + COMMIT * commits
        _start(rig, folder, top, *_run(program, "review", "sh", "-ec", script, CHANGE)
               ).wait(600).check()
        figures = {}
        figures["diff_s"], figures["diff_mib"] = _peak(rig, folder, top, program.program, "diff")
        with open(folder / "output", "rb") as patch:
            shown = sum(line.startswith(b"diff --git ") for line in patch)
        figures["apply_s"], figures["apply_mib"] = _peak(rig, folder, top, program.program, "apply")
        applied = int(rig.machine.shell(
            "(git diff --no-renames --name-only start; git ls-files --others) | wc -l",
            user=TESTER, cwd=top, timeout=600))
        if not shown == applied == CHANGES:
            raise Failure(f"of {CHANGES} changes, it showed {shown} and applied {applied}")
        return figures


def traced_build(rig, program, record):
    with _home(rig, program) as folder:
        top = folder / "work"
        (top / "Makefile").write_text(MAKEFILE)
        for number in range(SOURCES):
            (top / f"file{number}.c").write_text(
                HEADERS + "".join(FUNCTION.format(f"{number}_{n}") for n in range(4)))

        def build(*flags):
            return _ms(rig, folder, top, program.program, "run", *flags, "--", "make", "-sB",
                       "CFLAGS=-O2 -fPIC")

        # In this order, a machine that drifts in speed favours neither.
        log = folder / "log"
        plain, traced = build(), build("--trace") + build("--trace", "--log", log)
        plain += build()
        programs = log.read_bytes().count(b'"event":"spawn"')
        if programs < 3 * SOURCES:
            raise Failure(f"the log has only {programs} programs")
        return {"plain_ms": plain / 2, "traced_ms": traced / 2, "programs": programs}
