"""sdk/python, as an ordinary user's program on the lab's host.

A test marked @on_host is such a program: its body runs there, after PRELUDE, in the workspace.
"""

import asyncio
import errno
import inspect
import os
import pathlib
import re
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab.fwctl import SANITIZER_OPTIONS
from lab.machine import PATH
from lab.plan import TESTER
from lab.waiting import wait_until
from lab.web import page

SDK = pathlib.Path(__file__).resolve().parents[3] / "sdk/python"
PYTHON = "/usr/bin/python3"

# These are defined on the host, by PRELUDE.
Sandbox = AsyncSandbox = FwctlError = raises = cli = until = is_running = rule_files = None

PRELUDE = """
import asyncio, contextlib, errno, os, pathlib, signal, socket, subprocess, sys, time
from concurrent.futures import ThreadPoolExecutor
from fwctl import AsyncSandbox, FwctlError, Sandbox

@contextlib.contextmanager
def raises(kind, words=""):
    try:
        yield
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(f"no {kind.__name__}")

def cli(*arguments):
    return subprocess.run([os.environ["FWCTL"], *arguments], capture_output=True, text=True)

def until(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("the condition never held")

def is_running(box, name):
    return name in box.exec("cat /proc/[0-9]*/comm").stdout.split()

def rule_files():
    return sorted(pathlib.Path(f"/tmp/fwctl-{os.getuid()}/sdk").iterdir())
"""


@pytest.fixture(scope="module")
def package(lab_folder):
    """A copy that the lab's user can read."""
    copy = lab_folder / "python-sdk"
    shutil.copytree(SDK, copy, dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns("__pycache__", "build", "*.egg-info"))
    return copy


@pytest.fixture
def python(host, program, package):
    def start(source):
        env = {"PATH": PATH, "FWCTL": program, "PYTHONPATH": package, **SANITIZER_OPTIONS}
        script = host.put(host.scratch / "program.py", PRELUDE + source)
        return host.start(PYTHON, "-X", "dev", script, user=TESTER, cwd=host.workspace, env=env)
    return start


def on_host(function):
    def test(python):
        source = inspect.getsource(function).partition("@on_host\n")[2]
        call = f"{function.__name__}()"
        if inspect.iscoroutinefunction(function):
            call = f"asyncio.run({call})"
        process = python(f"{source}\n{call}\n").wait(120)
        assert process.status == 0, process.stderr
        assert not re.search("Warning|Traceback|Sanitizer", process.stderr)
    return test


@on_host
def test_a_command_gives_its_streams_and_exit_code():
    os.mkdir("-sub")
    with Sandbox(env={"A": "1"}) as box:
        result = box.exec("cat; echo $A$B ${PWD##*/} >&2; exit 3", input="é", cwd="-sub",
                          env={"B": "=2"})
        assert (result.exit_code, result.stdout, result.stderr) == (3, "é", "1=2 -sub\n")
        assert (result.timed_out, result.truncated, result.denials) == (False, False, [])
        assert box.exec(["printf", "%s|", "a b", "", pathlib.Path("--x")]).stdout == "a b||--x|"
        assert box.exec(["cat"]).stdout == ""
        assert box.exec("--help").exit_code == box.exec(["--help"]).exit_code == 127
        assert box.exec("kill -KILL $$").exit_code == 137
        assert box.cwd == os.getcwd() and os.path.exists(box.log)


@pytest.mark.tools
def test_the_example_of_the_manual_runs(python, host):
    host.put(host.workspace / "Makefile", "test:\n\t@echo passed\n")
    manual = (SDK.parents[1] / "docs/sdk.md").read_text()
    [example] = re.findall(r"```python\n(.*?)```", manual, re.S)
    process = python(f"project = os.getcwd()\n{example}").wait().check()
    assert process.stdout.startswith("0 passed\n") and "+++ b/notes.txt" in process.stdout


@on_host
def test_fwctls_own_failures_are_exceptions():
    with raises(FwctlError, "bad.example"):
        Sandbox(allow="*bad.example")
    with raises(FwctlError, "--no-such"):
        Sandbox(flags=["--no-such"])
    for name, value in ("root", True), ("kernel", "/absent"), ("accel", "tcg"), ("isolation", "x"):
        with raises(FwctlError, f"--{name}"):
            Sandbox(**{name: value})
    with raises(FwctlError, "cannot find the program"):
        Sandbox(program="/absent")
    with raises(FileNotFoundError, "/absent"):
        Sandbox(cwd="/absent")
    with raises(TypeError, "list"):
        Sandbox(flags="--nested")
    with raises(FwctlError, "--all"):
        Sandbox.connect("--all")
    assert rule_files() == []
    with Sandbox() as box:
        assert box.exec("echo fwctl: no >&2; exit 125").exit_code == 125
        assert not box.exec("exit 124").timed_out
        with raises(FwctlError, "cannot enter /absent"):
            box.exec("true", cwd="/absent", max_output=0)
        with raises(FwctlError, "does not name a variable"):
            box.exec("true", env={"A-B": "1"})
        for command, options in (([], {}), ("a\0", {}), ("true", {"timeout": 0}),
                                 ("true", {"max_output": -1}), ("true", {"env": {"A=B": ""}})):
            with raises(ValueError):
                box.exec(command, **options)
    for call in lambda: box.exec("true"), lambda: box.allow("a.example"), lambda: box.read("a"):
        with raises(FwctlError, box.id):
            call()
    assert rule_files() == []


@on_host
def test_large_input_and_output_pass_together_and_the_cap_holds():
    data = bytes(range(256)) * 16384
    with Sandbox() as box:
        result = box.exec("tee /dev/stderr", input=data, max_output=len(data))
        assert result.stdout_bytes == result.stderr_bytes == data and not result.truncated
        assert box.exec("true", input=data).exit_code == 0
        seen = []
        result = box.exec("seq 100000; exit 7", max_output=4, on_stdout=seen.append)
        assert (result.stdout, result.truncated, result.exit_code) == ("1\n2\n", True, 7)
        assert "".join(seen).split() == [str(number + 1) for number in range(100000)]


@on_host
def test_output_streams_in_whole_characters():
    seen = []

    def on_stdout(text):
        seen.append(text)
        if text == "a":
            box.write("/tmp/go", "\n")

    with Sandbox() as box:
        result = box.exec(r"mkfifo /tmp/go; printf 'a\303'; read x </tmp/go; printf '\251\377\303'",
                          on_stdout=on_stdout)
    assert seen[0] == "a" and "".join(seen) == result.stdout == "aé\ufffd\ufffd"
    assert result.stdout_bytes == b"a\xc3\xa9\xff\xc3"


@on_host
def test_a_timeout_an_exception_or_an_interrupt_ends_the_command():
    command = "setsid sleep 999 & until grep -q sleep /proc/$!/comm; do :; done; echo up; wait"
    with Sandbox() as box:
        result = box.exec(command, timeout=0.1)
        assert (result.timed_out, result.exit_code) == (True, 124)
        descriptors = os.listdir("/proc/self/fd")
        for kind, callback in ((ZeroDivisionError, lambda _: 1 / 0),
                               (KeyboardInterrupt, lambda _: signal.raise_signal(signal.SIGINT))):
            with raises(kind):
                box.exec(command, on_stdout=callback)
            until(lambda: not is_running(box, "sleep"))
        assert os.listdir("/proc/self/fd") == descriptors


@on_host
def test_files_are_binary_safe_and_fail_as_open_does():
    data = bytes(range(256)) * 1000
    with Sandbox(workspace="review") as box:
        for path in "-", "-n/a b/$(c)\n", pathlib.Path("/tmp/x/y"), os.fsdecode(b"\xff"):
            box.write(path, data)
            assert box.read(path, max_size=len(data)) == data
        box.write("-", b"")
        assert box.read("-") == b"" and os.listdir() == []
        with raises(FileNotFoundError, "absent"):
            box.read("absent", max_size=0)
        with raises(IsADirectoryError):
            box.read("-n")
        with raises(IsADirectoryError):
            box.write("-n", data)
        with raises(OSError, f"[Errno {errno.EROFS}]"):
            box.write("/usr/new", data)
        with raises(OSError, f"[Errno {errno.EFBIG}]"):
            box.read("/dev/zero", max_size=10)
        box.exec("mkfifo /tmp/fifo")
        with raises(TimeoutError):
            box.read("/tmp/fifo", timeout=0.1)


@on_host
def test_credentials_stay_out_of_arguments_and_other_variables_out_of_fwctl():
    def look(_):
        for process in pathlib.Path("/proc").glob("[0-9]*"):
            try:
                arguments.append((process / "cmdline").read_bytes())
            except OSError:
                pass
        box.write("/tmp/go", "\n")

    arguments = []
    with Sandbox(env={"API_KEY": "made-up-1", "XDG_RUNTIME_DIR": os.getcwd()}) as box:
        result = box.exec("mkfifo /tmp/go; echo $API_KEY $DB_URL; read x </tmp/go", on_stdout=look,
                          env={"DB_URL": "made-up-2", "XDG_RUNTIME_DIR": os.getcwd()})
    assert result.stdout == "made-up-1 made-up-2\n" and os.listdir() == []
    assert b"--env=DB_URL" in b"".join(arguments) and b"made-up" not in b"".join(arguments)


@on_host
def test_threads_share_a_sandbox():
    with Sandbox() as box, ThreadPoolExecutor(8) as pool:
        words = [f"host{number}.example" for number in range(8)]
        assert list(pool.map(lambda word: box.exec("cat", input=word).stdout, words)) == words
        list(pool.map(box.allow, words))
        assert '"allow_rules":8' in cli("status", "--json").stdout.replace(" ", "")
        list(pool.map(lambda _: box.close(), words))


@on_host
def test_a_port_is_published():
    server = ("import os, socket; server = socket.create_server(('127.0.0.1', 8000))\n"
              "if not os.fork(): os.closerange(0, 3); server.accept()[0].send(b'hi')")
    with Sandbox() as box:
        assert box.exec([sys.executable, "-c", server]).exit_code == 0
        port = box.publish(8000)
        with socket.create_connection(("127.0.0.1", port)) as client:
            assert client.recv(2) == b"hi"
        assert box.publish(8001, host_port=18001) == 18001
        with raises(FwctlError, "-1"):
            box.publish(-1)


def test_a_denial_is_data_and_allow_lifts_it(python, host):
    process = python("""
box, neighbour, seen = Sandbox(), Sandbox(), []
curl = "curl -sS https://other.example/"
result = box.exec(curl, on_denial=seen.append)
assert result.exit_code != 0 and seen == result.denials
assert {denial.host for denial in seen} == {"other.example"} and seen[0].reason
assert box.exec(curl).denials
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
print("denied", flush=True)
signal.sigwait([signal.SIGUSR1])
Sandbox.connect(box.id).allow(["other.example"], "a.example")
print(box.exec(curl).stdout, end="")
assert neighbour.exec(curl).denials
with raises(FwctlError, "bad.example"):
    box.allow("*bad.example")
""")
    process.wait_for_stdout("denied\n")
    assert host.packets.all() == []
    process.popen.send_signal(signal.SIGUSR1)
    assert process.wait().check().stdout == "denied\n" + page("other.example")


@on_host
def test_allow_leaves_the_projects_policy_in_force_and_unchanged():
    policy, text = pathlib.Path("fwctl.yaml"), "network: {deny: [denied.example]}\n"
    policy.write_text(text)
    with raises(FwctlError, "not trusted"):
        Sandbox()
    assert cli("trust", "--yes").returncode == 0
    for options in {}, {"policy": policy}:
        with Sandbox(allow="allowed.example", **options) as box:
            box.allow("denied.example", "other.example")
            result = box.exec("for h in allowed other denied; do curl -s http://$h.example; done")
            assert {denial.host for denial in result.denials} == {"denied.example"}
            assert box.exec(["test", "-e", rule_files()[0]]).exit_code == 1
    assert policy.read_text() == text and os.listdir() == ["fwctl.yaml"]
    with raises(FwctlError, "fwctl allow"):
        Sandbox.connect(cli("run", "--detach").stdout.strip()).allow("other.example")


@on_host
def test_changes_are_shown_applied_and_discarded():
    with Sandbox(workspace="review", flags=["--hide", "*.absent"]) as box:
        assert any("*.absent" in notice for notice in box.notices), box.notices
        assert box.diff() == ""
        box.write("-a", b"caf\xe9\n")
        box.write("b", "two\n")
        assert b"+caf\xe9\n" in box.diff().encode(errors="surrogateescape")
        assert "two" not in box.diff("-a")
        with raises(FwctlError):
            Sandbox.connect(box.id).apply()
        with raises(FwctlError, "incomplete"):
            Sandbox.connect(box.id).verify()
        assert "1 changed file still waits" in box.apply("-a")
        assert any(notice.startswith("waiting: 2 ") for notice in box.notices), box.notices
    pathlib.Path("b").write_text("mine\n")
    with raises(FwctlError, "b"):
        box.apply()
    box.discard()
    assert sorted(os.listdir()) == ["-a", "b"] and box.diff() == ""
    assert box.verify().startswith("verified")


def test_warnings_are_printed_unless_logging_is_configured(python):
    process = python('Sandbox(flags=["--hide", "*.absent"]).close()').wait().check()
    assert "*.absent" in process.stderr and "is down" not in process.stderr


def test_only_a_kept_sandbox_outlives_its_killed_owner(python, fwctl):
    owner = python("""
with Sandbox(name="kept", keep=True):
    print(Sandbox(name="owned").id, flush=True)
print("started", flush=True)
signal.pause()
""")
    owner.wait_for_stdout("started\n")
    owner.popen.kill()
    wait_until(lambda: fwctl("verify", owner.stdout.split()[0]).status == 0, "the log's seal")
    python("""
assert len(rule_files()) == 2
for file in rule_files():
    os.utime(file, (0, 0))
Sandbox().close()
assert len(rule_files()) == 1
with Sandbox.connect("kept") as box:
    box.allow("other.example")
assert box.exec("curl -fs https://other.example/").exit_code == 0
box.stop()
assert rule_files() == [] and cli("status").returncode == 1
""").wait().check()


@on_host
def test_a_sandbox_that_has_ended_closes_quietly():
    with Sandbox() as box:
        assert cli("down", box.id).returncode == 0
    assert rule_files() == []


@pytest.mark.slow
@on_host
def test_options_reach_the_policy():
    shown, writable = pathlib.Path("/tmp/shown"), pathlib.Path("/tmp/writable")
    shown.write_text("text")
    writable.mkdir()
    with Sandbox(allow="other.example", deny="other.example", read=shown, write=[writable],
                 workspace="read", trace=True, timeout=600) as box:
        box.write(writable / "copy", box.read(shown))
        assert box.exec("touch new").exit_code != 0
        assert box.exec("getent hosts other.example").denials[0].host == "other.example"
    assert (writable / "copy").read_text() == "text"
    with Sandbox(timeout=1) as box:
        until(lambda: cli("verify", box.id).returncode == 0)


@on_host
def test_closing_ends_a_running_command():
    box = Sandbox()
    result = box.exec("echo up; sleep 999", on_stdout=lambda _: box.close())
    assert result.stdout == "up\n" and result.exit_code > 128


@on_host
def test_an_interrupted_start_leaves_no_sandbox():
    wrapper = pathlib.Path("/tmp/interrupting")
    # More than a pipe holds, so that the signal comes while the caller waits.
    wrapper.write_text('#!/bin/sh\n[ $1 = down ] || { seq 300000 >&2; kill -INT $PPID; }\n'
                       'exec "$FWCTL" "$@"\n')
    wrapper.chmod(0o755)
    with raises(KeyboardInterrupt):
        Sandbox(program=wrapper, keep=True, name="brief")
    assert cli("verify", "brief").returncode == 0 and rule_files() == []


@on_host
async def test_the_async_sandbox_does_the_same():
    async def on_stdout(text):
        seen.append(await box.read("a"))

    seen, data = [], os.urandom(1 << 20)
    with raises(FwctlError, "async with"):
        await AsyncSandbox().exec("true")
    with raises(FwctlError, "bad.example"):
        await AsyncSandbox(allow="*bad.example")
    async with AsyncSandbox(workspace="review") as box:
        await box.write("a", data)
        await box.exec("echo", on_stdout=on_stdout)
        assert seen == [data]
        async with AsyncSandbox.connect(box.id) as other:
            await other.allow("other.example")
        assert (await box.exec("curl -fs https://other.example/")).exit_code == 0
        assert await box.publish(8000, host_port=18000) == 18000
        await box.apply()
        assert (await box.verify()).startswith("verified")
    assert pathlib.Path("a").read_bytes() == data


@on_host
async def test_async_commands_run_side_by_side_and_can_be_cancelled():
    async with AsyncSandbox() as box:
        started = asyncio.Semaphore(0)
        tasks = [asyncio.create_task(box.exec("echo; exec sleep 999",
                                              on_stdout=lambda _: started.release()))
                 for _ in range(20)]
        for task in tasks:
            await started.acquire()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        assert all(task.cancelled() for task in tasks)
        until(lambda: not is_running(Sandbox.connect(box.id), "sleep"))


@on_host
async def test_a_cancelled_start_leaves_no_sandbox():
    task = asyncio.ensure_future(AsyncSandbox(name="brief", keep=True))
    await asyncio.sleep(0)
    task.cancel()
    with raises(asyncio.CancelledError):
        await task
    until(lambda: cli("verify", "brief").returncode == 0)


@pytest.mark.tools
def test_the_installed_wheel_runs_the_readmes_examples(host, program, package, tmp_path):
    pip = [PYTHON, "-m", "pip", "--isolated", "--disable-pip-version-check", "--no-cache-dir"]
    source, site = shutil.copytree(package, tmp_path / "source"), host.scratch / "site"
    subprocess.run([*pip, "wheel", "--no-index", "--no-build-isolation", "-w", tmp_path, source],
                   check=True)
    [wheel] = tmp_path.glob("fwctl-*-py3-none-any.whl")
    subprocess.run([*pip, "install", "--no-index", "--target", site, wheel], check=True)
    assert (site / "fwctl/py.typed").exists()
    assert wheel.name.split("-")[1] in host.run(program, "--version").stdout.split()

    env = {"PATH": f"{program.parent}:{PATH}", "PYTHONPATH": site, **SANITIZER_OPTIONS}
    first, second = (
        host.run(PYTHON, "-c", example, user=TESTER, cwd=host.workspace, env=env).check().stdout
        for example in re.findall(r"```python\n(.*?)```", (SDK / "README.md").read_text(), re.S))
    assert first.startswith("0 hello from the sandbox\n\ndenied: other.example\n")
    assert "+echo hello from $1\n" in first
    assert host.path(host.workspace / "greet.sh").exists()
    assert sorted(second.split()) == ["one", "two"]
