"""Signals that fwctl's caller ignores or blocks, as `nohup` and a script's `&` do."""

import os
import signal

import pytest

from lab.live import Live
from lab.plan import TESTER
from lab.serve import READY

SHOW = ["grep", "-E", "^Sig(Ign|Blk)", "/proc/self/status"]

# AddressSanitizer takes these over before fwctl can look.
IGNORE_ALL = ["--ignore-signal", "--default-signal=BUS,FPE,SEGV"]

CALLERS = pytest.mark.parametrize("caller", [
    [], ["--ignore-signal=INT,QUIT,HUP"], ["--ignore-signal=PIPE,XFSZ"], IGNORE_ALL,
    ["--block-signal"]], ids=["plain", "nohup", "pipe", "ignored", "blocked"])


@CALLERS
def test_run_gives_the_command_its_callers_settings(fwctl, host, caller):
    inside = host.run("env", *caller, fwctl.program, "run", "--", *SHOW, user=TESTER,
                      cwd=host.workspace)
    assert inside.check().stdout == host.run("env", *caller, *SHOW).stdout


@CALLERS
def test_exec_gives_the_command_its_callers_settings(fwctl, host, caller):
    Live(fwctl, preexec_fn=lambda: signal.signal(signal.SIGUSR1, signal.SIG_IGN))
    inside = host.run("env", *caller, fwctl.program, "exec", "--", *SHOW, user=TESTER)
    assert inside.check().stdout == host.run("env", *caller, *SHOW).stdout


@CALLERS
def test_up_gives_the_command_its_callers_settings(fwctl, fences, host, caller):
    up = fences.make("shared").command("--user", TESTER.name)
    inside = host.run("env", *caller, fwctl.program, *up, "--", *SHOW, cwd=host.workspace)
    assert inside.check().stdout == host.run("env", *caller, *SHOW).stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_blocked_signal_reaches_a_command_that_waits_for_it(fwctl, host, number):
    script = f"import signal; print('ready', flush=True); signal.sigwait([{int(number)}])"
    process = host.start("env", "--block-signal", fwctl.program, "run", "--", "python3", "-c",
                         script, user=TESTER, cwd=host.workspace)
    process.wait_for_stdout("ready")
    process.popen.send_signal(number)
    assert process.wait(20).status == 0


def test_serve_outlives_its_terminal_under_nohup(fwctl, host):
    serve = ["serve", "--name", "lasting", "--listen", "127.0.0.1:3128"]
    master, slave = os.openpty()
    with open(master), open(slave) as terminal:
        process = host.start("setsid", "--ctty", "env", "--ignore-signal=HUP", fwctl.program,
                             *serve, user=TESTER, cwd=host.workspace, stdin=terminal,
                             start_new_session=False)
        process.wait_for_stderr(READY)
    fwctl("reload", "lasting").check()  # the hang-up came first
    assert "draining" not in process.stderr
    process.popen.send_signal(signal.SIGQUIT)
    process.check()
