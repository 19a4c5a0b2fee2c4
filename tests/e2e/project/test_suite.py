"""The suite gives the same verdicts however it is started."""

import pathlib
import subprocess
import sys

import pytest

TESTS = pathlib.Path(__file__).resolve().parents[2]


@pytest.fixture
def run_suite(tmp_path):
    """Runs one test file with this suite's conftest.py. `settings` are arguments of env(1)."""
    def run(source, *settings):
        (tmp_path / "test_it.py").write_text(f"import pytest, subprocess\n{source}\n")
        return subprocess.run(["env", *settings, f"PYTHONPATH={TESTS}", sys.executable, "-B", "-m",
                               "pytest", "-p", "e2e.conftest", "-rs"],
                              cwd=tmp_path, capture_output=True, text=True)
    return run


def test_inherited_signal_settings_reach_no_child(run_suite):
    result = run_suite("""
def test_it():
    status = subprocess.check_output(["cat", "/proc/self/status"], text=True)
    fields = dict(line.split(":", 1) for line in status.splitlines())
    assert int(fields["SigIgn"], 16) & 0x7fffffff == int(fields["SigBlk"], 16) == 0
    assert subprocess.call(["false"]) == 1
""", "--ignore-signal", "--block-signal")
    assert result.returncode == 0, result.stdout


@pytest.mark.slow
@pytest.mark.parametrize("source", [
    "def test_it(): pytest.skip('there is no go')",
    "@pytest.mark.skipif(True, reason='there is no go')\ndef test_it(): pass",
    "pytest.importorskip('no_such_module')",
], ids=["call", "mark", "module"])
def test_a_missing_tool_is_a_failure_in_ci(run_suite, source):
    assert "1 skipped" in run_suite(source, "CI=").stdout
    result = run_suite(source, "CI=true")
    assert result.returncode != 0 and "in CI that is a failure" in result.stdout


def test_a_skip_for_what_the_machine_is_passes_in_ci(run_suite):
    result = run_suite("def test_it(): pytest.skip('this kernel has no such thing')", "CI=true")
    assert result.returncode == 0 and "1 skipped" in result.stdout
