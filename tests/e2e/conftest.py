"""The fixtures that put a test in the lab. tests/lab/README.md describes them."""

import contextlib
import os
import pathlib
import platform
import re
import resource
import shutil
import signal
import subprocess
import tempfile

import pytest

pytest.register_assert_rewrite("lab")

from lab.clock import Clock, build_library  # noqa: E402
from lab.fence import Fences  # noqa: E402
from lab.fwctl import Fwctl  # noqa: E402
from lab.guest import Guest, Image  # noqa: E402
from lab.guest_kernel import GENERIC, Kernel  # noqa: E402
from lab.host import Host  # noqa: E402
from lab.internet import Internet  # noqa: E402
from lab.prober import Witness  # noqa: E402
from lab.virtiofs import use_virtiofs  # noqa: E402
from lab.vm import Vms, share_kernel  # noqa: E402

REPOSITORY = pathlib.Path(__file__).resolve().parents[2]

# In CI, a test may be skipped for what the machine or the build is, and never for a missing tool.
FAIR_SKIPS = re.compile("AddressSanitizer|this kernel|this machine has no|x86|the lab lacks SYS_"
                        "|root lacks here|two cores|FWCTL_DIST|not a git repository"
                        "|static program")

# A test that uses one of these fixtures has that marker. A test with none of NOT_CORE is `core`.
FIXTURE_MARKERS = {"installation": "docker", "guest_kernel": "guest", "vm_kernel": "guest",
                   "dist": "package"}
NOT_CORE = {*FIXTURE_MARKERS.values(), "browser", "kubernetes", "tools", "slow"}


def reset_signals():
    """Children inherit ignored and blocked signals, as from `nohup pytest &`, but no handlers."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:  # Popen resets those
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def fail_unfair_skip(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not FAIR_SKIPS.search(reason):
            report.outcome, report.longrepr = "failed", f"{reason}; in CI that is a failure"


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    fail_unfair_skip((yield).get_result())


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    fail_unfair_skip((yield).get_result())


def pytest_itemcollected(item):
    if item.path.resolve().parents[1] == REPOSITORY / "tests/e2e":
        item.add_marker(item.path.parent.name)
    for fixture in FIXTURE_MARKERS.keys() & item.fixturenames:
        item.add_marker(FIXTURE_MARKERS[fixture])
    if NOT_CORE.isdisjoint(marker.name for marker in item.iter_markers()):
        item.add_marker("core")


def pytest_configure():
    if os.geteuid() != 0:
        raise pytest.UsageError("the lab makes network namespaces, so it must run as root")
    os.umask(0o022)
    reset_signals()
    _, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard_limit, hard_limit))


@pytest.fixture(scope="session")
def lab_folder():
    """A folder that every user and machine can read. It is removed even if pytest is killed."""
    folder = pathlib.Path(tempfile.mkdtemp(prefix="fwctl-lab-", dir="/var/tmp"))
    folder.chmod(0o755)
    with subprocess.Popen(["sh", "-c", 'cat; rm -rf "$0"', folder], stdin=subprocess.PIPE,
                          start_new_session=True):
        yield folder


@pytest.fixture(scope="session")
def program(lab_folder):
    built = pathlib.Path(os.environ.get("FWCTL", REPOSITORY / "build/bin/fwctl"))
    if not built.is_file():
        pytest.fail(f"{built} does not exist; build it, or set FWCTL", pytrace=False)
    (lab_folder / "bin").mkdir()
    copy = lab_folder / "bin/fwctl"
    shutil.copyfile(built, copy)
    copy.chmod(0o755)
    return copy


@pytest.fixture(scope="session")
def shared_internet(lab_folder):
    with contextlib.closing(Internet(lab_folder / "internet")) as internet:
        yield internet


@pytest.fixture
def internet(shared_internet):
    shared_internet.reset()
    return shared_internet


@contextlib.contextmanager
def new_host(internet, lab_folder):
    with tempfile.TemporaryDirectory(prefix="host-", dir=lab_folder) as folder:
        os.chmod(folder, 0o755)
        with contextlib.closing(Host(internet, pathlib.Path(folder))) as host:
            yield host


@pytest.fixture
def host(internet, lab_folder):
    with new_host(internet, lab_folder) as host:
        yield host


@pytest.fixture
def fwctl(program, host):
    with contextlib.closing(Fwctl(program, host)) as fwctl:
        yield fwctl


@pytest.fixture(scope="session")
def clock_library(lab_folder):
    return build_library(lab_folder)


@pytest.fixture
def clock(clock_library, host):
    return Clock(clock_library, host.scratch / "clock")


@pytest.fixture
def fences(fwctl, host):
    with contextlib.closing(Fences(fwctl, host)) as fences:
        yield fences


@pytest.fixture
def witness(host, internet):
    return Witness(host, internet)


@pytest.fixture(scope="session")
def guest_kernel():
    if platform.machine() != "x86_64":
        pytest.skip("the guest is x86-64, and runs this machine's programs")
    return Kernel(REPOSITORY / "build/guest")


@pytest.fixture(scope="session")
def vm_kernel(lab_folder):
    if platform.machine() != "x86_64":
        pytest.skip("--isolation vm needs an x86-64 machine")
    return share_kernel(Kernel(REPOSITORY / "build/guest", GENERIC), lab_folder / "kernel")


@pytest.fixture
def vms(fwctl, vm_kernel):
    return Vms(fwctl, vm_kernel)


@pytest.fixture(scope="module")
def guest_files():
    """How `module_vms` shares files. A module can override it with "virtiofs"."""
    return "9p"


@pytest.fixture(scope="module")
def module_vms(program, shared_internet, lab_folder, vm_kernel, guest_files):
    """As `vms`, on a host of its own that lasts for the module, so that tests can share a guest."""
    with new_host(shared_internet, lab_folder) as host:
        with contextlib.closing(Fwctl(program, host)) as fwctl:
            vms = Vms(fwctl, vm_kernel)
            if guest_files == "virtiofs":
                use_virtiofs(vms)
            yield vms


@pytest.fixture
def image(guest_kernel, host):
    return Image(guest_kernel, host.scratch / "image")


@pytest.fixture
def boot(host):
    """Takes Guest's arguments, less the host."""
    with contextlib.ExitStack() as guests:
        yield lambda *arguments, **options: guests.enter_context(
            contextlib.closing(Guest(host, *arguments, **options)))
