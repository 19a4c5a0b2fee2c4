"""What a crash leaves is mended or named, and a call that fails is never taken for an answer."""

import hashlib
import os

import pytest

from lab.audit import AuditLog
from lab.plan import TESTER
from lab.waiting import wait_until
from test_past import age, old_log
from test_state_growth import traced
from test_verify import STATE, Key, Writer

NULS = [1, 5000, 17 << 20]


@pytest.fixture
def state(host):
    return host.home / STATE


@pytest.mark.slow
@pytest.mark.parametrize("nuls", NULS)
@pytest.mark.parametrize("cut, kept", [(0, 2), (1, 2), (30, 1), (9999, 0)],
                         ids=["whole", "no newline", "torn", "nothing else"])
def test_nuls_at_the_end_are_a_torn_line(fwctl, host, nuls, cut, kept):
    before = Writer().start().end()
    log = host.put(host.scratch / "log", before.content[:max(len(before.content) - cut, 0)] +
                   bytes(nuls))
    whole = b"".join(before.lines[:kept])
    assert fwctl("log", "--json", log).check().stdout.encode() == whole
    fwctl("learn", log).check()
    assert "the log stops in the middle" in fwctl("report", log).check().stderr or kept == 2
    assert fwctl("verify", log).stdout.startswith(("incomplete", "unsealed"))
    fwctl.run("true", log=log).check()
    assert log.read_bytes().startswith(whole) and AuditLog(log).records()[kept]["event"] == "start"


@pytest.mark.parametrize("content", [b"notes" + bytes(9), b"notes\n" + bytes(9), bytes(9) + b"x"])
def test_nuls_do_not_make_another_file_a_log(fwctl, host, content):
    file = host.put(host.scratch / "notes", content)
    assert "not a record" in fwctl.run("true", log=file).stderr
    assert file.read_bytes() == content


@pytest.mark.parametrize("nuls", NULS)
def test_nuls_within_a_log_break_it(fwctl, host, nuls):
    key = Key(host, "signer")
    first, *rest = Writer(key).start().end().seal().lines
    log = host.put("log", first + bytes(nuls) + b"".join(rest))
    assert fwctl("verify", "--key", key.public, log).stdout.startswith("broken")


def test_the_chain_goes_on_from_a_rotated_file_past_one_of_nuls(fwctl, host):
    log = host.scratch / "log"
    fwctl.run("true", log=log).check()
    log.rename(f"{log}.1")
    fwctl.run("true", log=host.put(log, bytes(100))).check()
    assert "in 2 files" in fwctl("verify", log).check().stdout


@pytest.mark.parametrize("content", [bytes(100), b'{"v":1,"seq":0,"ti', b'{"v"' + bytes(9)])
def test_prune_removes_what_a_crash_left_of_a_first_record(fwctl, host, state, content):
    log = age(host.put(state / "logs/first1.jsonl", content), 31)
    fwctl("prune").check()
    assert not log.exists()


def replace_with_pipe(path):
    path.unlink()
    os.mkfifo(path)


def replace_with_dangling_link(path):
    path.unlink()
    path.symlink_to("unmounted")


@pytest.mark.parametrize("damage, words", [
    (lambda path: path.write_bytes(b""), "is empty"),
    (lambda path: path.write_bytes(bytes(119)), "not an Ed25519"),
    (lambda path: os.truncate(path, 50), "not an Ed25519"),
    (lambda path: path.chmod(0), "Permission denied"),
    (replace_with_pipe, "is empty"),
    (replace_with_dangling_link, "No such file"),
])
def test_an_unusable_key_stops_the_start(fwctl, host, state, damage, words):
    fwctl.run("true").check()
    damage(state / "keys/seal.pem")
    result = fwctl.run("touch", "ran")
    assert result.status == 125 and not (host.workspace / "ran").exists()
    assert all(part in result.stderr for part in (words, "seal.pem", "remove it")), result
    (state / "keys/seal.pem").unlink()
    fwctl.run("true").check()
    fwctl("verify").check()


@pytest.mark.parametrize("name, other", [("seal.pem", "new.pem"), ("seal.pub.pem", "new.pub.pem")])
def test_halves_of_two_keys_stop_the_start(fwctl, host, state, name, other):
    fwctl.run("true").check()
    Key(host, "new")
    (state / "keys" / name).write_bytes((host.workspace / other).read_bytes())
    result = fwctl.run("true")
    assert result.status == 125 and "is not the public half" in result.stderr
    (state / "keys/seal.pub.pem").write_bytes(b"")
    fwctl.run("true").check()
    fwctl("verify").check()


def test_a_new_key_is_on_the_disk_before_it_has_its_name_and_after(host, program):
    calls = traced(host, program, "run", "true", options=["-y", "--trace=fsync,/^rename"]).calls
    data, naming, folder = [call for call in calls if "/keys" in call][:3]
    assert data.startswith("fsync") and "seal.pem." in data and naming.startswith("rename")
    assert folder.startswith("fsync") and "/keys>" in folder


READERS = ["status --all", "log build", "verify build", "report build", "learn build", "prune"]


@pytest.mark.parametrize("name, calls, code, words", [
    ("", "getdents64", "EIO", "Input/output error"),
    ("", "openat", "EMFILE", "Too many open files"),
    ("newer1.jsonl", "%%stat", "ENOMEM", "Cannot allocate memory"),
    ("newer1.jsonl", "openat", "EACCES", "Permission denied"),
    ("newer1.jsonl.1", "openat", "ELOOP", "Too many levels"),
    ("newer1.jsonl.1", "read", "EIO", "Input/output error"),
])
def test_an_unreadable_log_is_not_an_absent_one(host, program, state, name, calls, code, words):
    logs = state / "logs"
    age(host.put(logs / "older1.jsonl", Writer().start(sandbox="older1", name="build").content), 32)
    start, end = Writer().start(sandbox="newer1", name="build").end().lines
    files = [age(host.put(logs / f"newer1.jsonl{suffix}", line), 31)
             for suffix, line in [(".1", start), ("", end)]]
    host.put("build", Writer().start().end().content)
    for command in READERS:
        result = traced(host, program, *command.split(),
                        options=["-P", logs / name, f"--inject={calls}:error={code}"])
        assert result.status == 1 and words in result.stderr, result
    assert all(file.exists() for file in files)


@pytest.mark.parametrize("calls", ["flock", "/^unlink"])
def test_prune_goes_on_past_a_failure_and_reports_it(host, program, state, calls):
    stuck, other = (old_log(host, state / f"logs/{name}.jsonl", name) for name in ("a", "b"))
    result = traced(host, program, "prune", options=["-P", stuck, f"--inject={calls}:error=EIO"])
    assert result.status == 1 and "Input/output error" in result.stderr
    assert stuck.exists() and not other.exists()


def test_a_rotation_that_cannot_list_the_folder_replaces_no_file(fwctl, host):
    earlier = host.put(host.scratch / "folder/log.1", "earlier")
    earlier.parent.chmod(0o300)
    server = fwctl.spawn("serve", "--listen", "127.0.0.1:3128", "--log", earlier.with_name("log"),
                         "--log-max-size", "1")
    wait_until(lambda: "cannot list" in server.stderr or earlier.read_text() != "earlier",
               "a rotation")
    assert earlier.read_text() == "earlier"


@pytest.mark.parametrize("damage, words", [(lambda path: path.chmod(0), "Permission denied"),
                                           (lambda path: path.write_text(""), "is damaged")])
def test_an_unreadable_revocation_is_not_an_absent_one(fwctl, host, state, damage, words):
    host.put("fwctl.yaml", "version: 1")
    linked = host.scratch / "linked"
    host.shell("git init -q; git add .; git -c user.name=t -c user.email=t@example commit -qm x;"
               'git worktree add -q "$1"', linked, user=TESTER, cwd=host.workspace)
    fwctl("trust").check()
    fwctl("trust", "--revoke", cwd=linked).check()
    damage(state / "trust" / hashlib.sha256(f"{linked}/fwctl.yaml".encode()).hexdigest())
    result = fwctl.run("true", cwd=linked)
    assert result.status == 125 and words in result.stderr
    fwctl("trust", cwd=linked).check()
    fwctl.run("true", cwd=linked).check()


@pytest.mark.parametrize("redirection", [">/dev/full", ">&-"])
def test_a_command_whose_output_is_lost_fails(fwctl, host, program, state, redirection):
    fwctl("run", "true").check()
    policy = host.put("other.yaml", "network: {allow: [www.example]}")
    Key(host, "signer")
    for command in ["--version", "--help", "log --help", "presets", "presets pypi", "check",
                    "check --schema", "check --effective", "explain --allow a.example a.example",
                    "status --all", "status --all --json", "log", "verify", "report", "learn",
                    "token --key signer.pem --name a", "prune --dry-run --older-than 0",
                    f"trust {policy}"]:
        result = host.run("sh", "-c", f"{program} {command} {redirection}", user=TESTER,
                          cwd=host.workspace)
        assert result.status == 1 and result.stderr.count("cannot write") == 1, result
    assert not (state / "trust").exists()


def test_learn_fails_if_it_could_not_read_every_line(fwctl, host):
    result = fwctl("learn", host.put("log", Writer().start().content + b"garbage\n"))
    assert result.status == 1 and "not records" in result.stderr


def test_a_line_of_countless_values_is_no_record(fwctl, host):
    log = Writer().start().add("policy", added=["a.example"] * 200_000).add("x", x=[{}] * 500_000)
    result = fwctl("log", "--json", host.put("log", log.content))
    assert result.stdout.count("\n") == 2 and "log:3: this line is not a record" in result.stderr


def test_a_counted_record_stands_for_so_many(fwctl, host):
    log = Writer().start().add("restart", count=7).add("policy", count=2)
    log.add("restore", holds=False).end()
    statement = fwctl("verify", host.put("log", log.content)).stdout
    assert "could not be restored (1 time)" in statement and "had to be" not in statement
    assert "restarted (7 times)" in statement and "throughout" in statement


@pytest.mark.parametrize("closed", ["devcontainer.json", "python"])
def test_init_does_not_take_an_unreadable_configuration_for_none(fwctl, host, closed):
    file = host.put(f".devcontainer/{closed}" + "/devcontainer.json" * (closed == "python"), "{}")
    (host.workspace / ".devcontainer" / closed).chmod(0)
    result = fwctl("init", "--devcontainer")
    assert result.status == 1 and "cannot" in result.stderr.splitlines()[-1], result
    assert file.read_text() == "{}"
