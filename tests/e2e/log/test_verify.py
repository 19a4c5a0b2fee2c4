"""`fwctl verify` accepts a log as it was written, and nothing else."""

import base64
import contextlib
import hashlib
import json
import pathlib
import re
import subprocess

import pytest

from lab import wire
from lab.plan import ALLOWED
from lab.terminal import Terminal
from lab.trial import is_sanitized

SAMPLES = pathlib.Path(__file__).parents[2] / "samples/audit-log-v1"
STATE = ".local/state/fwctl"
NETWORK = {"interfaces": ["lo"], "rules": 14, "rules_hash": "a" * 64}
BOUNDARIES = {"network": NETWORK, "files": {"writable": ["/srv/project"]},
              "syscalls": {"seccomp": "filter"}, "resources": {"memory_bytes": 1 << 30}}
HOSTILE = "\x1b]0;title\x07\x9b2J\r\n\u202e\u2066\u200f\U000e0041\x00"


def openssl(*arguments):
    return subprocess.run(["openssl", *arguments], check=True, capture_output=True).stdout


def assert_only_text(output):
    assert all(line.isprintable() for line in output.split("\n")), repr(output)


class Key:
    def __init__(self, host, name):
        self._private = host.put(f"{name}.pem", openssl("genpkey", "-algorithm", "ed25519"))
        self.public = host.put(f"{name}.pub.pem", openssl("pkey", "-in", self._private, "-pubout"))
        der = openssl("pkey", "-in", self._private, "-pubout", "-outform", "der")
        self.id = hashlib.sha256(der[-32:]).hexdigest()[:16]

    def sign(self, prev):
        message = self._private.with_suffix(".message")
        message.write_text(f"fwctl-seal-v1:{prev}")
        return base64.b64encode(openssl("pkeyutl", "-sign", "-rawin", "-inkey", self._private,
                                        "-in", message)).decode()


class Writer:
    """Makes a log from the format's description, with none of the product's code."""

    def __init__(self, key=None):
        self.lines = []
        self._key = key
        self._prev = "0" * 64
        self._common = {"time": "2026-01-02T03:04:05.000006Z", "sandbox": "first1"}

    def add(self, event, **fields):
        self._common |= {name: fields.pop(name) for name in self._common if name in fields}
        record = {"v": 1, "seq": len(self.lines), **self._common, "event": event, **fields,
                  "prev": self._prev}
        line = json.dumps(record, separators=(",", ":"), ensure_ascii=False).encode()
        self._prev = hashlib.sha256(line).hexdigest()
        self.lines.append(line + b"\n")
        return self

    def start(self, **fields):
        return self.add("start", **{"placement": "run", "mode": "enforce", "policy_hash": "1" * 64,
                                    "boundaries": BOUNDARIES, **fields})

    def end(self, **changes):
        return self.add("end", exit_code=0, boundaries=BOUNDARIES | changes)

    def seal(self):
        return self.add("seal", key_id=self._key.id, sig=self._key.sign(self._prev))

    def copy(self, records):
        """Chains them afresh, and signs their seals with this writer's key."""
        for record in records:
            if record["event"] == "seal":
                self.seal()
            else:
                self.add(**{name: value for name, value in record.items()
                            if name not in ("v", "seq", "prev")})
        return self

    @property
    def content(self):
        return b"".join(self.lines)


@pytest.fixture
def key(host):
    return Key(host, "signer")


@pytest.fixture
def verify(fwctl, host, key):
    return lambda log: fwctl("verify", "--key", key.public, host.put("log", log.content))


@pytest.fixture
def real(fwctl):
    """The log of a run that was denied something."""
    return fwctl.run("--pids", "99", "--", "sh", "-c",
                     "getent hosts denied.example; true").check().log


def assert_fails(result, words):
    assert result.status == 1, result
    assert re.match(words, result.stdout), result.stdout


def test_a_run_is_verified_with_the_users_own_key(fwctl, real):
    output = fwctl("verify").check().stdout
    assert output.startswith(f"verified: {len(real.records())} records")
    for boundary in "network", "files", "system calls", "resources":
        assert re.search(f"{boundary} +unchanged at the end: .", output), output
    assert "pids 99" in output
    assert "warning" not in output


def test_openssl_accepts_the_seal(host, real):
    seal = real.records()[-1]
    openssl("pkeyutl", "-verify", "-rawin", "-pubin",
            "-inkey", host.home / STATE / "keys/seal.pub.pem",
            "-in", host.put("message", f"fwctl-seal-v1:{seal['prev']}"),
            "-sigfile", host.put("signature", base64.b64decode(seal["sig"])))


def test_no_record_can_be_changed_removed_moved_or_cut_off(fwctl, host, real):
    lines = real.path.read_bytes().splitlines(keepends=True)

    def check(lines):
        return fwctl("verify", host.put("log", b"".join(lines)))

    check(lines).check()
    for index, line in enumerate(lines):
        before, after = lines[:index], lines[index + 1:]
        changed = line.replace(b'"time":"2', b'"time":"1')
        assert_fails(check([*before, changed, *after]), rf"broken: \S*/log:{index + 1}: ")
        assert_fails(check([*before, line, line, *after]), rf"broken: \S*/log:{index + 2}: ")
        assert_fails(check(before + after), "broken|incomplete")
        assert_fails(check(before), "incomplete")
        assert_fails(check([*before, line[:40]]), rf"incomplete: \S*/log:{index + 1}: ")
        if after:
            assert_fails(check([*before, after[0], line, *after[1:]]), "broken")


def test_a_log_that_is_signed_again_is_not_trusted(fwctl, host, real, key):
    records = real.records()
    own_id, records[0]["key_id"] = records[0]["key_id"], key.id
    forged = host.put("forged", Writer(key).copy(records).content)
    fwctl("verify", "--key", key.public, forged).check()
    assert_fails(fwctl("verify", forged), "untrusted")

    key.id = own_id
    forged = host.put("forged", Writer(key).copy(real.records()).content)
    assert_fails(fwctl("verify", forged), "broken: .* signature")


def test_no_key_is_made(fwctl, host):
    log = host.put("log", (SAMPLES / "sealed.jsonl").read_bytes())
    assert_fails(fwctl("verify", log), "untrusted: .* --key")
    assert not (host.home / STATE / "keys").exists()


def test_a_key_that_cannot_be_read_is_not_replaced_by_the_users_own(fwctl, real):
    result = fwctl("verify", "--key", "absent.pem")
    assert (result.status, result.stdout) == (1, "")
    assert "absent.pem" in result.stderr


def test_the_samples_still_open(fwctl, host):
    files = {file.name: host.put(file.name, file.read_bytes()) for file in SAMPLES.iterdir()}
    fwctl("verify", "--key", files["seal.pub.pem"], files["sealed.jsonl"]).check()
    unsealed = fwctl("verify", files["audit.jsonl"])
    assert_fails(unsealed, "unsealed")
    assert "/srv/project" in unsealed.stdout


def test_rotated_files_are_one_log(fwctl, host, key):
    log = Writer(key).start()
    for _ in range(10):
        log.add("rotate")
    log.end().seal()
    names = [f"log.{number}" for number in range(1, 13)] + ["log"]
    files = [host.put(name, line) for name, line in zip(names, log.lines)]

    def check():
        return fwctl("verify", "--key", key.public, "log")

    assert "13 records in 13 files" in check().check().stdout
    files[0].unlink()
    assert_fails(check(), "incomplete: log.2:1: the log's beginning is missing")
    files[9].unlink()
    assert_fails(check(), "broken: log.11:1: ")


def test_a_fence_that_rotated_and_reloaded_is_verified(fences):
    fence = fences.make().allow(ALLOWED.name).start("--log-max-size", "16KiB")
    fence.allow("localhost:5432").reload().check()
    for _ in range(5000):
        wire.resolve(fence, "denied.example")
        if fence.log.path.with_name(f"{fence.log.path.name}.2").exists():
            break
    assert_fails(fences.as_root("verify"), "incomplete: .* still running")
    fence.down()
    output = fences.as_root("verify").check().stdout
    assert re.match(r"verified: \d+ records in [3-9] files", output)
    assert "after 1 change" in output and "CHANGED" not in output


@pytest.mark.parametrize("first, words", [
    (lambda log: log.start().seal(), "first1 has no `end`"),
    (lambda log: log.start().seal().end(), "first1 has no final seal"),
    (lambda log: log.start().end().seal().add("dns"), "first1 has no final seal"),
    (lambda log: log.end().seal(), "first1 has no `start`"),
])
def test_a_later_sandbox_does_not_vouch_for_an_earlier_one(verify, key, first, words):
    result = verify(first(Writer(key)).start(sandbox="second").end().seal())
    assert_fails(result, f"incomplete: .*{words}")
    assert "\nsecond: run" in result.stdout


def test_a_continued_log_is_verified_whole_or_by_sandbox(fwctl, host):
    log = host.scratch / "shared.jsonl"
    for name in "one", "two":
        fwctl.run("--name", name, "--", "true", log=log).check()
    assert re.findall(r"\((\w+)\): run", fwctl("verify", log).check().stdout) == ["one", "two"]
    assert re.findall(r"\((\w+)\): run", fwctl("verify", "one").check().stdout) == ["one"]

    lines = log.read_bytes().splitlines(keepends=True)
    log.write_bytes(b"".join(lines[:-1]))
    assert "No seal covers" in fwctl("verify", "one").check().stdout
    log.write_bytes(b"".join(lines[:3]))
    assert_fails(fwctl("verify"), "incomplete: .* no record of sandbox")


def test_only_the_latest_of_many_sandboxes_are_stated_but_all_are_checked(verify, key):
    log = Writer(key)
    for number in range(120):
        log.start(sandbox=f"s{number}")
    result = verify(log.end().seal())
    assert_fails(result, "incomplete: .* s0 has no `end`")
    assert re.findall(r"\ns(\d+): ", result.stdout) == [str(number) for number in range(20, 120)]


RELOADED = NETWORK | {"rules": 15}


@pytest.mark.parametrize("policy, end, words", [
    (None, {"network": RELOADED}, "network +CHANGED.*\n +at the end: rules 15\n"),
    ({}, {"network": RELOADED}, "network +CHANGED"),
    ({"boundaries": {"network": RELOADED}}, {}, "network +CHANGED"),
    ({"boundaries": {"network": RELOADED}}, {"network": RELOADED}, "network +changed only with"),
    ({}, {"files": {"writable": ["/"]}}, "files +CHANGED"),
    (None, {"syscalls": {}}, "system calls +CHANGED.*\n +at the end: seccomp none"),
    (None, {"resources": {"memory_bytes": 1 << 31}}, "memory 1 GiB\n +at the end: memory 2 GiB"),
    ({"error": "invalid"}, {}, "hash 1+ throughout"),
])
def test_boundaries_are_compared(verify, key, policy, end, words):
    log = Writer(key).start()
    if policy is not None:
        log.add("policy", policy_hash="2" * 64, **policy)
    assert re.search(words, verify(log.end(**end).seal()).check().stdout)


@pytest.mark.parametrize("write, words", [
    (lambda log: log.start().add("restore"), "restored"),
    (lambda log: log.start().add("restart"), "restarted"),
    (lambda log: log.start().add("interface", holds=False), "interface"),
    (lambda log: log.start(hazards=["sudo needs no password"]), "sudo needs no password"),
    (lambda log: log.start(mode="observe"), "observe mode"),
    (lambda log: log.start().add("dns", verdict="observe", count=7), "observe mode.* 7 "),
])
def test_what_weakens_the_record_is_flagged(verify, key, write, words):
    assert re.search(f"warning .*{words}", verify(write(Writer(key)).end().seal()).check().stdout)


def test_text_stays_text(verify, key):
    log = Writer(key).start(name=HOSTILE, command=[HOSTILE], hazards=[HOSTILE])
    output = verify(log.end(files={HOSTILE[:-1]: HOSTILE}).seal()).check().stdout
    assert_only_text(output)
    assert "\\u202e" in output


@pytest.mark.slow
def test_a_log_larger_than_the_memory_bound_is_streamed(host, program, key):
    if is_sanitized(program):
        pytest.skip("AddressSanitizer keeps what was freed")
    log = Writer(key).start()
    for number in range(160_000):
        log.add("request", host=f"n{number}.example", path="/" + "p" * 250, verdict="allow")
    assert host.put("log", log.end().seal().content).stat().st_size > 64 << 20
    prefix = "/usr/bin/time -f 'peak %M KiB, status %x' fwctl"
    with contextlib.closing(Terminal(host, program)) as terminal:
        for command in f"verify --key {key.public} log", "log log >/dev/null":
            terminal.type(f"{prefix} {command}\n")
            assert int(terminal.expect(r"peak (\d+) KiB, status 0", timeout=120)[1]) < 64 << 10


def test_a_slow_read_shows_its_progress(host, program, key):
    """The first part is more than a pipe holds, so the pause begins only once fwctl reads."""
    log = Writer(key).start()
    for number in range(20_000):
        log.add("request", host=f"n{number}.example", verdict="allow")
    host.put("log", log.end().seal().content)
    slowly = "(head -n 10000 log; sleep 0.5; tail -n +10001 log) | fwctl"
    with contextlib.closing(Terminal(host, program)) as terminal:
        for command in f"verify --key {key.public} /dev/stdin", "log /dev/stdin >/dev/null":
            terminal.type(f"{slowly} {command}; echo status $?\n")
            terminal.expect(r"reading the log: \d+%")
            terminal.expect("status 0")
