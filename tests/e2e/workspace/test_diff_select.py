"""What `[SANDBOX] [-- PATH...]` stands for."""

import json

import pytest


@pytest.fixture
def changed(fwctl):
    """The paths that `diff --json` gives with these arguments."""
    def run(*arguments, **options):
        answer = json.loads(fwctl("diff", "--json", *arguments, **options).check().stdout)
        return [change["path"] for change in answer["changes"]]
    return run


def id_of(run):
    return run.log.records(event="start")[-1]["sandbox"]


def test_a_name_an_id_and_a_log_work_from_any_folder(host, review, changed):
    log = host.scratch / "first.jsonl"
    first = review(": >a", "--name", "one", log=log).check()
    review(": >b").check()
    for which in "one", id_of(first), log:
        assert changed(which, cwd="/") == ["a"]


def test_changes_outlive_their_log(host, review, changed):
    log = host.scratch / "first.jsonl"
    sandbox = id_of(review(": >a", "--name", "one", log=log).check())
    log.unlink()
    assert changed("one") == changed(sandbox) == ["a"]


@pytest.mark.parametrize("script", [": >b", "true"])
def test_a_name_is_the_latest_and_the_earlier_is_pointed_out(fwctl, review, script):
    earlier = id_of(review(": >a", "--name", "job").check())
    review(script, "--name", "job").check()
    result = fwctl("diff", "--stat", "job").check()
    assert result.stdout.split() == ([] if script == "true" else ["added", "b"])
    assert earlier in result.stderr


def test_the_default_is_the_latest_here_and_else_the_latest_of_all(fwctl, host, review, changed):
    host.put("sub/file", "")
    elsewhere = host.put(host.scratch / "elsewhere/file", "").parent
    first, second = (id_of(review(f": >{name}").check()) for name in "ab")
    third = id_of(review(": >c", cwd=elsewhere).check())
    result = fwctl("diff", "--stat", cwd=host.workspace / "sub").check()
    assert result.stdout.split() == ["added", "b"]
    assert f"sandbox {second}" in result.stderr and f"also wait in: {first}" in result.stderr
    assert changed(cwd="/") == ["c"]
    refused = fwctl("apply", cwd="/")
    assert refused.status != 0 and all(id in refused.stderr for id in (first, second, third))


def test_a_live_sandbox_that_holds_nothing_is_not_the_default(fwctl, review, changed):
    review(": >a").check()
    fwctl.sandbox()
    assert changed() == ["a"]


def test_a_killed_sandbox_is_finished_first(fwctl, host, changed):
    run = fwctl.start("--", "sh", "-c", "echo x >.envrc; echo ready; exec sleep 600")
    run.wait_for_stdout("ready")
    run.popen.kill()
    run.wait()
    assert changed() == [".envrc"]
    assert not (host.workspace / ".envrc").exists()


@pytest.mark.parametrize("arguments", [[], ["job"], ["--json", "job"], ["--stat"]])
def test_nothing_waiting_is_no_error(fwctl, review, arguments):
    review("true", "--name", "job").check()
    result = fwctl("diff", *arguments).check()
    assert result.stdout == "" and "nothing waits" in result.stderr


def test_paths_start_from_the_callers_folder_or_else_the_workspace(host, review, changed):
    host.put("sub/old", "")
    (host.scratch / "link").symlink_to(host.workspace)
    review(": >a; : >ab; : >sub/a; rm sub/old").check()
    assert changed("--", "a") == changed("--", "a", cwd="/") == ["a"]
    assert changed("--", ".", cwd=host.workspace / "sub") == ["sub/a", "sub/old"]
    assert changed("--", "../ab", ".//old", cwd=host.workspace / "sub") == ["ab", "sub/old"]
    assert changed("--", host.workspace / "a", host.scratch / "link/ab") == ["a", "ab"]


def test_bad_operands_are_named(fwctl, host, review):
    host.put("file", "text\n")
    review(": >a").check()
    for arguments, status, words in [
            (["nobody"], 1, '"nobody" is not'), (["file"], 1, "put -- before a PATH"),
            ([".."], 1, '".." is neither'), ([""], 1, "SANDBOX is empty"),
            (["x", "a"], 2, "put -- before a PATH"), (["--stat", "--json"], 2, "not both"),
            (["--", "a", "file"], 1, '"file" matches no change'), (["--", ""], 1, "PATH is empty"),
            (["--", "x/" * 3000], 1, "too long")]:
        result = fwctl("diff", *arguments)
        assert (result.status, result.stdout) == (status, "") and words in result.stderr, result
