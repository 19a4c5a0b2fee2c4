"""The system call filter: what it refuses, under each ABI, and what a policy changes in it."""

import errno
import functools
import pathlib
import platform
import re
import subprocess
from socket import AF_ALG, AF_INET, AF_INET6, AF_NETLINK, AF_PACKET, AF_UNIX, AF_VSOCK, SOCK_DGRAM
from termios import TIOCGWINSZ, TIOCLINUX, TIOCSTI

import pytest

import lab
from lab.plan import TESTER

CLONE_FS, CLONE_NEWUSER = 0x200, 0x10000000
NESTED = {"process": {"nested": True}}

# The kernel rejects this type before it looks at the family, so no such socket is ever made.
BAD_TYPE = 0x7000

# The x86-64 and i386 numbers, the arguments, and the filter's answer. The kernel's own is another.
REFUSED = {
    "TIOCSTI": (16, 54, [-1, TIOCSTI], "EPERM"),
    "TIOCSTI with high bits": (16, 54, [-1, TIOCSTI | 1 << 32], "EPERM"),
    "TIOCLINUX": (16, 54, [-1, TIOCLINUX], "EPERM"),
    "io_uring_setup": (425, 425, [], "ENOSYS"),
    "io_uring_enter": (426, 426, [-1], "ENOSYS"),
    "io_uring_register": (427, 427, [-1], "ENOSYS"),
    "add_key": (248, 286, [], "ENOSYS"),
    "clone3": (435, 435, [], "ENOSYS"),
    "ustat, which is in no list": (136, 62, [], "ENOSYS"),
    "vsock": (41, 359, [AF_VSOCK, BAD_TYPE], "EAFNOSUPPORT"),
    "vsock with high bits": (41, 359, [AF_VSOCK | 1 << 32, BAD_TYPE], "EAFNOSUPPORT"),
    "vsock pair": (53, 360, [AF_VSOCK, BAD_TYPE], "EAFNOSUPPORT"),
    "packet socket": (41, 359, [AF_PACKET, BAD_TYPE], "EAFNOSUPPORT"),
    "crypto socket": (41, 359, [AF_ALG, BAD_TYPE], "EAFNOSUPPORT"),
    "perf_event_open": (298, 336, [0, 0, 0, 0, -1], "EPERM"),
    "userfaultfd": (323, 374, [-1], "EPERM"),
}

REFUSED_UNLESS_NESTED = {
    "unshare": (272, 310, [CLONE_NEWUSER], "EPERM"),
    "clone": (56, 120, [CLONE_NEWUSER | CLONE_FS], "EPERM"),
    "setns": (308, 346, [-1], "EPERM"),
    "chroot": (161, 61, [], "EPERM"),
    "mount": (165, 21, [], "EPERM"),
}

ALLOWED = {
    "getpid": (39, 20, [], "ok"),
    "another ioctl": (16, 54, [-1, TIOCGWINSZ], "EBADF"),
    "another unshare": (272, 310, [CLONE_FS], "ok"),
    "personality": (135, 136, [0xffffffff], "ok"),
    **{family.name: (41, 359, [family, SOCK_DGRAM], "ok")
       for family in (AF_UNIX, AF_INET, AF_INET6, AF_NETLINK)},
}

both_abis = pytest.mark.parametrize("abi", [64, 32])


@pytest.fixture(scope="session")
def probe_program(tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("the probe makes x86 system calls")
    program = tmp_path_factory.mktemp("probe") / "probe"
    source = pathlib.Path(lab.__file__).with_name("syscall_probe.c")
    subprocess.run(["cc", "-o", program, source], check=True)
    return program.read_bytes()


@pytest.fixture
def ask(probe_program, host):
    """ask(run, *words): the name of the errno that the probe gets under `run`, or "ok"."""
    probe = host.put("probe", probe_program, 0o755)

    def ask(run, abi, *numbers):
        number = int(run(probe, abi, *map(int, numbers)).check().stdout)
        return errno.errorcode.get(number, "ok")
    return ask


@pytest.fixture
def outside(host):
    return functools.partial(host.run, user=TESTER)


def answers(ask, run, abi, table):
    return {name: ask(run, abi, x86_64 if abi == 64 else i386, *arguments)
            for name, (x86_64, i386, arguments, _) in table.items()}


def expected(table):
    return {name: row[-1] for name, row in table.items()}


@both_abis
def test_refused_calls_get_the_filters_answer(fwctl, ask, outside, abi):
    table = REFUSED | REFUSED_UNLESS_NESTED
    assert answers(ask, fwctl.sandbox().run, abi, table) == expected(table)
    assert not answers(ask, outside, abi, table).items() & expected(table).items()


@both_abis
def test_their_harmless_neighbours_reach_the_kernel(fwctl, ask, abi):
    assert answers(ask, fwctl.sandbox().run, abi, ALLOWED) == expected(ALLOWED)


def test_socketcall_uses_sockets_but_makes_none(fwctl, ask, outside):
    make, listen, make_pair = 1, 4, 8
    inside = fwctl.sandbox().run
    for operation in make, make_pair:
        assert ask(inside, "socketcall", operation, AF_VSOCK, BAD_TYPE) == "EAFNOSUPPORT"
        assert ask(outside, "socketcall", operation, AF_VSOCK, BAD_TYPE) == "EINVAL"
    assert ask(inside, "socketcall", listen, -1) == "EBADF"


@both_abis
def test_nested_lifts_its_own_refusals_and_no_other(fwctl, ask, outside, abi):
    inside = fwctl.sandbox(policy=NESTED).run
    assert answers(ask, inside, abi, REFUSED) == expected(REFUSED)
    assert (answers(ask, inside, abi, REFUSED_UNLESS_NESTED)
            == answers(ask, outside, abi, REFUSED_UNLESS_NESTED))


def test_bubblewrap_runs_only_when_nested(fwctl):
    bwrap = ["bwrap", "--unshare-all", "--hostname", "inner", "--ro-bind", "/", "/",
             "--dev", "/dev", "--tmpfs", "/tmp", "hostname"]
    assert "namespace" in fwctl.run("--", *bwrap).stderr
    assert fwctl.run("--", *bwrap, policy=NESTED).check().stdout == "inner\n"


@both_abis
def test_denied_calls_fail_with_eperm(fwctl, ask, abi):
    table = {"personality": (135, 136, [0xffffffff], "EPERM"),
             "seccomp": (317, 354, [-1], "EPERM"),
             "listen": (50, 363, [-1], "EPERM"),
             "io_uring_setup": (425, 425, [], "EPERM")}
    inside = fwctl.sandbox(policy={"process": {"deny_syscalls": list(table)}}).run
    assert answers(ask, inside, abi, table) == expected(table)
    assert ask(inside, "socketcall", 4, -1) == "EPERM"
    assert not answers(ask, fwctl.sandbox().run, abi, table).items() & expected(table).items()


def test_strace_works_unless_ptrace_is_denied(fwctl):
    strace = ["--", "strace", "-f", "-e", "trace=exit_group", "true"]
    assert "exit_group(0)" in fwctl.run(*strace).check().stderr
    denied = fwctl.run(*strace, policy={"process": {"deny_syscalls": ["ptrace"]}})
    assert denied.status != 0 and "Operation not permitted" in denied.stderr


@pytest.mark.parametrize("call", ["execve", "clone", "wait4", "kill", "sendmsg"])
def test_denying_a_call_that_init_needs_is_refused(fwctl, call):
    result = fwctl.run("--", "echo", "ran", policy={"process": {"deny_syscalls": [call]}})
    assert (result.status, result.stdout) == (125, "")
    assert f"cannot deny {call}" in result.stderr


def test_init_works_with_every_other_call_denied(fwctl, host):
    host.shell("cc -static -nostartfiles -o seven -xc -", cwd=host.workspace,
               input="#include <unistd.h>\nvoid _start(void) { _exit(7); }")
    macros = host.shell("cc -E -dM -", input="#include <sys/syscall.h>")
    # Every libseccomp 2.5 can name the calls before this number.
    calls = [name for name, number in re.findall(r"__NR_(\w+) (\d+)\n", macros)
             if int(number) < 440]
    calls.remove("sigaltstack")  # AddressSanitizer makes it in init, before each _exit
    while True:
        result = fwctl.run("--", "./seven", policy={"process": {"deny_syscalls": calls}})
        if not (needed := re.search(r"cannot deny (\w+)", result.stderr)):
            break
        calls.remove(needed[1])
    assert result.status == 7 and "write" in calls, result


def test_the_entry_point_of_up_has_the_same_filter(fences, ask):
    inside = fences.entry_point(fences.make().allow("allowed.example"), TESTER.name).run
    table = REFUSED | REFUSED_UNLESS_NESTED | ALLOWED
    assert answers(ask, inside, 64, table) == expected(table)


def test_asyncio_has_its_socket_pairs_threads_and_children(fwctl):
    assert fwctl.run("--", "/usr/bin/python3", "-c", """if True:
        import asyncio

        async def main():
            await asyncio.start_unix_server(lambda _, out: out.write(b"served\\n"), "/tmp/socket")
            reader, _ = await asyncio.open_unix_connection("/tmp/socket")
            await asyncio.to_thread(print, (await reader.readline()).decode(), end="", flush=True)
            await (await asyncio.create_subprocess_exec("echo", "child")).wait()

        asyncio.run(main())""").check().stdout == "served\nchild\n"
