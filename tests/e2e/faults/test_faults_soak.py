"""scripts/soak, in small."""

import os
import pathlib
import subprocess
import sys

import pytest

TESTS = pathlib.Path(__file__).resolve().parents[2]


@pytest.mark.slow
def test_a_short_soak_leaves_memory_and_descriptors_flat_and_the_log_whole():
    programs = pathlib.Path(os.environ.get("FWCTL", TESTS.parent / "build/bin/fwctl")).parent
    if not (programs / "bench-tunnels").exists():
        pytest.skip("the load generators need a build with -DFWCTL_BENCH=ON")
    if len(os.sched_getaffinity(0)) < 2:
        pytest.skip("the soak takes two cores")
    result = subprocess.run([sys.executable, "-B", "-m", "soak", "--programs", programs.resolve(),
                             "--count", "10000", "--reloads", "10"],
                            cwd=TESTS, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "policy: 10 done, 10 logged" in result.stdout
