"""`--trace`: the files that changed in the workspace."""

import os

import pytest

from lab.plan import TESTER


@pytest.fixture
def changes(fwctl, host):
    """Runs a script in a small checkout, and gives the changes by their relative paths."""
    host.shell("""git init -q; mkdir -p src old/deep vendor/deep; echo 'vendor/\nbuild/' >.gitignore
                  for name in src/a src/b src/c old/deep/a vendor/deep/a; do echo 1 >$name; done""",
               user=TESTER, cwd=host.workspace)

    def run(script, *flags, truncated=False, **options):
        process = fwctl.run("--trace", *flags, "--", "sh", "-ec", script, **options).check()
        end = process.log.wait_for(event="end")
        assert end["changes_truncated"] is truncated
        return {os.path.relpath(c["path"], host.workspace): c["change"] for c in end["changes"]}
    return run


@pytest.mark.parametrize("mode", ["write", "review", "overlay"])
def test_changes_are_listed_in_each_mode(changes, mode):
    assert changes("echo 2 >src/a; rm src/b; echo >src/d", "--workspace", mode) == {
        "src/a": "modified", "src/b": "deleted", "src/d": "added"}


@pytest.mark.parametrize("mode", ["write", "review", "overlay", "read"])
def test_reading_changes_nothing(changes, mode):
    assert changes("cat src/a vendor/deep/a", "--workspace", mode) == {}


@pytest.mark.parametrize("script, expected", [
    ("rm -r old", {"old": "deleted", "old/deep": "deleted", "old/deep/a": "deleted"}),
    ("mkdir new; ln -s / new/link", {"new": "added", "new/link": "added"}),
    ("chmod +x src/a", {"src/a": "modified"}),
    ("rm src/a; mkdir src/a; : >src/a/b", {"src/a": "modified", "src/a/b": "added"}),
    ("cp -p src/a /tmp/a; echo 2 >src/a; touch -r /tmp/a src/a", {"src/a": "modified"}),
    (": >src/d; rm src/d; git add src", {}),
    ("echo 2 >vendor/deep/a", {"vendor": "modified"}),
    ("mkdir build; : >build/a", {"build": "added"}),
    ("echo src/ >.gitignore; echo 2 >src/a", {".gitignore": "modified", "src/a": "modified"}),
])
def test_a_workspace_that_is_written_in_place(changes, script, expected):
    assert changes(script) == expected


def test_the_log_is_no_change(changes):
    assert changes("true", log="audit.jsonl") == {}


def test_a_long_list_is_cut(changes):
    assert len(changes("seq 1100 | xargs touch", truncated=True)) == 1000
