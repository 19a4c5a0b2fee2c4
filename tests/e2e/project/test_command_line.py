"""Help, the version, and what bad usage gets."""

import re

import pytest


def test_the_version_is_printed(fwctl):
    result = fwctl("--version").check()
    assert re.match(r"fwctl \d+\.\d+\.\d+", result.stdout) and result.stderr == ""


@pytest.mark.parametrize("arguments, words", [
    (["--help"], ["run"]),
    (["run", "--help"], ["--allow", "--deny", "--policy", "--log", "--read", "--write", "--env"]),
], ids=["fwctl", "run"])
def test_help_goes_to_standard_output(fwctl, arguments, words):
    result = fwctl(*arguments).check()
    assert [word for word in words if word not in result.stdout] == []
    assert result.stderr == ""


@pytest.mark.parametrize("word", ["frobnicate", "--frobnicate"])
def test_an_unknown_command_is_bad_usage(fwctl, word):
    result = fwctl(word)
    assert (result.status, result.stdout) == (2, "")
    assert result.stderr.startswith("fwctl: ") and word in result.stderr


@pytest.mark.parametrize("flags", [
    ["--frobnicate"],
    ["--allow", ".allowed.example"],
    ["--deny", "allowed.example:99999"],
    ["--policy", "absent.yaml"],
    ["--allow-file", "absent.txt"],
    ["--resolver", "not-an-address"],
    ["--mode", "lenient"],
], ids=lambda flags: flags[0])
def test_a_bad_flag_is_quoted_and_nothing_runs(fwctl, flags):
    result = fwctl.run(*flags, "--", "echo", "ran")
    assert (result.status, result.stdout) == (125, "")
    assert result.stderr.startswith("fwctl: ") and flags[-1] in result.stderr


@pytest.mark.parametrize("separator", [["--"], []], ids=["with-dashes", "without"])
def test_flags_after_the_command_belong_to_it(fwctl, separator):
    assert fwctl.run(*separator, "echo", "--allow", "--help").check().stdout == "--allow --help\n"
