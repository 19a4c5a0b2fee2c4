"""The filtering ssh agent, between real OpenSSH clients, a real agent and real servers."""

import base64
import signal
import socket
import struct

import psutil
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from lab.live import Live
from lab.plan import ALLOWED, TESTER
from lab.process import RUN_TIMEOUT, is_dead
from lab.waiting import wait_until

FILTER = "fwctl-ssh-agent"
PORT = 2222
SECOND = f"localhost:{PORT}"
SECOND_KNOWN = f"[localhost]:{PORT}"
# The workload can turn off its own checks, so only the agent's count.
LOG_IN = ["ssh", "-F", "none", "-p", PORT, "-o", "BatchMode=yes", "-o", "StrictHostKeyChecking=no",
          "-o", "UserKnownHostsFile=/dev/null", "-o", "KexAlgorithms=curve25519-sha256"]
FAILURE, SUCCESS, LIST, IDENTITIES, SIGN, SIGNATURE, EXTENSION = (
    bytes([number]) for number in (5, 6, 11, 12, 13, 14, 27))


class User:
    """Has the forge's key in an agent, and nowhere that a sandbox sees."""

    def __init__(self, fwctl, host, forge):
        self.fwctl, self.host = fwctl, host
        self.env = {"SSH_AUTH_SOCK": str(host.scratch / "agent")}
        self.key = host.put(host.scratch / "key", forge.client_key, 0o600)
        self.public = self.outside("ssh-keygen", "-yf", self.key)
        self.fingerprint = self.outside("ssh-keygen", "-lf", self.key).split()[1]
        self.know(f"{ALLOWED.name} {forge.host_key}")
        self.start_agent()

    def outside(self, *command, **options):
        return self.host.run(*command, user=TESTER, env=self.env, cwd=self.host.workspace,
                             **options).check().stdout

    def start_agent(self):
        agent = self.host.start("ssh-agent", "-Da", self.env["SSH_AUTH_SOCK"], user=TESTER)
        agent.wait_for_stdout("Agent pid")
        self.agent = psutil.Process(agent.popen.pid)
        self.outside("ssh-add", self.key)

    def know(self, *lines):
        return self.host.put(self.host.home / ".ssh/known_hosts", "\n".join(lines))

    def make_key(self, name, *kind):
        self.outside("ssh-keygen", "-qN", "", "-f", self.host.scratch / name,
                     *(kind or ["-t", "ed25519"]))
        return (self.host.scratch / f"{name}.pub").read_text()

    def start_second(self, *settings):
        """A server that takes the same key, and whose own is make_key("second")."""
        scratch = self.host.scratch
        config = self.host.put(scratch / "sshd_config", "\n".join([
            f"ListenAddress 127.0.0.1:{PORT}", f"HostKey {scratch}/second", "StrictModes no",
            f"AuthorizedKeysFile {self.host.put(scratch / 'authorized', self.public)}",
            "PidFile none", "AuthenticationMethods publickey", *settings, ""]))
        self.host.shell("mkdir -p /run/sshd")
        server = self.host.start("/usr/sbin/sshd", "-Def", config)
        server.wait_for_stderr("Server listening")
        return server

    def options(self, hosts=(ALLOWED.name,), sign=("git",), **keys):
        return {"env": self.env, "policy": {
            "network": {"allow": [f"{ALLOWED.name}:22", SECOND]},
            "ssh": {"hosts": list(hosts), "sign": list(sign)}, **keys}}

    def run(self, *command, flags=(), **keys):
        return self.fwctl.run(*flags, "--", *command, **self.options(**keys))

    def sandbox(self, **keys):
        return self.fwctl.sandbox(**self.options(**keys))


@pytest.fixture
def user(fwctl, host, internet):
    return User(fwctl, host, internet.forge)


def test_the_key_logs_in_to_the_listed_host_and_not_to_a_second(user, internet):
    user.know(f"{ALLOWED.name} {internet.forge.host_key}",
              f"{SECOND_KNOWN} {user.make_key('second')}")
    server = user.start_second()
    sandbox = user.sandbox()

    sandbox.run("git", "clone", f"git@{ALLOWED.name}:project.git").check()
    assert sandbox.log.records(event="ssh", action="login", verdict="allow", host=ALLOWED.name,
                               user="git", key=user.fingerprint)
    assert "agent refused operation" in sandbox.run(*LOG_IN, "localhost", "true").stderr
    assert sandbox.log.records(event="ssh", action="login", verdict="deny", reason="ssh-host")
    assert "add the host to ssh.hosts" in sandbox.run("sh", "-c", 'cat "$FWCTL_DENIALS"').stdout
    assert "add the host to ssh.hosts" in sandbox.stop().stderr
    assert "Accepted" not in server.stderr

    user.run(*LOG_IN, "localhost", "true", hosts=[SECOND]).check()
    server.wait_for_stderr("Accepted publickey")


@pytest.mark.slow
@pytest.mark.parametrize("kind, bits, algorithm, passes", [
    ("ecdsa", 256, "ecdsa-sha2-nistp256", True), ("ecdsa", 384, "ecdsa-sha2-nistp384", True),
    ("ecdsa", 521, "ecdsa-sha2-nistp521", True), ("rsa", 2048, "rsa-sha2-256", True),
    ("rsa", 2048, "rsa-sha2-512", True), ("rsa", 2048, "ssh-rsa", False)])
def test_kinds_of_host_key_in_a_hashed_file(user, kind, bits, algorithm, passes):
    known = user.know(f"{SECOND_KNOWN} {user.make_key('second', '-t', kind, '-b', bits)}")
    user.outside("ssh-keygen", "-Hf", known)
    assert "localhost" not in known.read_text()
    user.start_second(f"HostKeyAlgorithms {algorithm}")
    result = user.run(*LOG_IN, "-o", f"HostKeyAlgorithms={algorithm}", "localhost", "true",
                      hosts=[SECOND])
    assert (result.status == 0, "uses SHA-1" in result.stderr) == (passes, not passes), result


AUTHORITY = f"@cert-authority {SECOND_KNOWN} {{ca}}"


@pytest.mark.slow
@pytest.mark.parametrize("lines, certificate, passes", [
    ([AUTHORITY], "-h -n other,localhost", True),
    ([SECOND_KNOWN + " {key}"], "-h -n other", True),
    ([AUTHORITY], "-h -n other", False),
    ([AUTHORITY], "-h -n localhost -V 20200101:20200102", False),
    ([AUTHORITY, "@revoked * {ca}"], "-h -n localhost", False),
    ([AUTHORITY, "@revoked * {key}"], "-h -n localhost", False),
    ([SECOND_KNOWN + " {ca}"], "-h -n localhost", False),
    (["@cert-authority * {key}"], "-h -n localhost", False)])
def test_host_certificates(user, host, lines, certificate, passes):
    keys = {"key": user.make_key("second"), "ca": user.make_key("ca")}
    user.outside("ssh-keygen", "-s", host.scratch / "ca", "-I", "id", *certificate.split(),
                 host.scratch / "second.pub")
    user.know(*(line.format(**keys) for line in lines))
    server = user.start_second(f"HostCertificate {host.scratch}/second-cert.pub")
    result = user.run(*LOG_IN, "localhost", "true", hosts=[SECOND])
    assert (result.status == 0) == passes, result
    assert passes or (result.log.records(reason="ssh-host") and "Accepted" not in server.stderr)


def test_a_users_certificate_is_signed_for_by_its_rsa_key(user, host):
    user.know(f"{SECOND_KNOWN} {user.make_key('second')}")
    user.make_key("ca")
    user.make_key("mine", "-t", "rsa", "-b", 2048)
    user.outside("ssh-add", host.scratch / "mine")
    public = host.put("mine.pub", (host.scratch / "mine.pub").read_text())
    user.outside("ssh-keygen", "-s", host.scratch / "ca", "-I", "id", "-n", TESTER.name, public)
    server = user.start_second(f"TrustedUserCAKeys {host.scratch}/ca.pub")
    result = user.run(*LOG_IN, "-o", "IdentitiesOnly=yes", "-o", "CertificateFile=mine-cert.pub",
                      "-i", "mine.pub", "localhost", "true", hosts=[SECOND]).check()
    server.wait_for_stderr("RSA-CERT")
    assert result.log.records(action="login", verdict="allow",
                              key=user.outside("ssh-keygen", "-lf", public).split()[1])


def test_a_key_that_the_real_agent_keeps_to_one_host_works(user):
    user.outside("ssh-add", "-D")
    user.outside("ssh-add", "-H", user.host.home / ".ssh/known_hosts", "-h", ALLOWED.name, user.key)
    user.run("git", "ls-remote", f"git@{ALLOWED.name}:project.git").check()


def test_a_forwarded_agent_does_nothing(user):
    user.know(f"{SECOND_KNOWN} {user.make_key('second')}")
    user.start_second()
    assert user.fingerprint in user.outside(*LOG_IN, "-A", "localhost", "ssh-add -l")
    result = user.run(*LOG_IN, "-A", "localhost", "echo in; ssh-add -l", hosts=[SECOND])
    assert result.stdout.startswith("in\n") and user.fingerprint not in result.stdout
    assert "may not be forwarded" in result.stderr


def test_a_signed_commit_verifies_outside(user, host):
    host.put(host.home / ".gitconfig", "[gpg]\nformat=ssh\n[user]\nname=T\nemail=t@git.example\n"
                                       f"signingkey=key::{user.public}")
    user.outside("git", "init", "-q")
    commit = ["git", "commit", "-S", "--allow-empty", "-m", "Signed"]
    refused = user.run(*commit, sign=["file"])
    assert refused.status != 0 and "not in ssh.sign" in refused.stderr
    assert refused.log.records(event="ssh", reason="ssh-namespace", namespace="git")

    signed = user.run(*commit).check()
    assert signed.log.records(action="sign", verdict="allow", namespace="git", key=user.fingerprint)
    signers = host.put(host.scratch / "signers", f"t@git.example {user.public}")
    user.outside("git", "-c", f"gpg.ssh.allowedSignersFile={signers}", "verify-commit", "HEAD")


def test_the_real_agent_cannot_be_changed_and_trying_is_a_denial(user, host):
    before = user.outside("ssh-add", "-l")
    host.put("key.pub", user.public)
    host.put("password", "#!/bin/sh\necho word\n", 0o755)
    result = user.run("sh", "-c", """
        export SSH_ASKPASS=./password SSH_ASKPASS_REQUIRE=force
        ssh-keygen -qt ed25519 -N '' -f new
        for words in new '-d key.pub' -D -x; do ssh-add $words && exit 1; done
        ssh-add -l""", flags=["--fail-on-deny"])
    assert result.stdout == before == user.outside("ssh-add", "-l")
    refusals = result.log.records(event="ssh", reason="ssh-request")
    assert result.status not in (0, 1) and len(refusals) >= 4
    assert result.log.records(event="end")[0]["totals"]["denials"] == len(refusals)
    assert f"{len(refusals)}x denied a request to the ssh agent" in result.stderr
    user.run("ssh-add", "-l", flags=["--fail-on-deny"]).check()


def test_a_refusal_counts_for_the_command_of_exec(user, fwctl):
    live = Live(fwctl, **user.options())
    refused = live.exec("sh", "-c", "ssh-add -D; true", flags=["--fail-on-deny"])
    assert refused.status == 123 and "denied a request to the ssh agent" in refused.stderr
    live.exec("ssh-add", "-l", flags=["--fail-on-deny"]).check()


def test_what_is_missing_or_too_wide_is_said_at_the_start(user, fwctl):
    assert "ssh" not in user.run("true").check().stderr
    assert "run `ssh ssh://other.example:2200` outside" in user.run(
        "true", hosts=["other.example:2200"]).check().stderr
    assert "grants the real ssh agent" in user.run(
        "true", filesystem={"sockets": ["$SSH_AUTH_SOCK"]}).check().stderr
    assert "eval $(ssh-agent)" in fwctl.run(
        "true", policy=user.options()["policy"]).check().stderr


def test_nothing_that_the_workload_can_write_is_believed(user, host):
    known = host.home / ".ssh/known_hosts"
    link = host.workspace / "agent"
    link.symlink_to(user.env["SSH_AUTH_SOCK"])
    user.env = {"SSH_AUTH_SOCK": str(link)}
    result = user.run("ssh-add", "-l")
    assert result.status != 0 and "could replace its socket" in result.stderr

    known.rename(host.workspace / "hosts")
    known.symlink_to(host.workspace / "hosts")
    result = user.run("echo", "ran")
    assert (result.status, result.stdout) == (125, "") and "cannot vouch" in result.stderr


def test_the_real_agent_may_restart(user):
    sandbox = user.sandbox()
    sandbox.run("ssh-add", "-l").check()
    user.agent.terminate()
    wait_until(lambda: is_dead(user.agent), "the agent to end")
    assert sandbox.run("ssh-add", "-l").status != 0
    assert "cannot reach yours" in sandbox.log.records(event="ssh")[-1]["error"]
    user.start_agent()
    assert user.fingerprint in sandbox.run("ssh-add", "-l").check().stdout


def test_the_filter_is_confined_and_without_it_nothing_is_signed(user):
    sandbox = user.sandbox()
    process = sandbox.process.descendant(FILTER)
    with open(f"/proc/{process.pid}/status") as status:
        assert {"Seccomp:\t2", "NoNewPrivs:\t1", f"CapPrm:\t{0:016}"} <= set(
            status.read().splitlines())
    process.kill()
    sandbox.process.wait_for_stderr("nothing more is signed")
    assert "Permission denied" in sandbox.run(
        "git", "ls-remote", f"git@{ALLOWED.name}:project.git").stderr


# Requests that no real client sends


def strings(*values):
    return b"".join(struct.pack(">I", len(value)) + value for value in values)


class HostKey:
    def __init__(self):
        self.private = Ed25519PrivateKey.generate()
        self.blob = strings(b"ssh-ed25519", self.private.public_key().public_bytes(
            serialization.Encoding.Raw, serialization.PublicFormat.Raw))
        self.text = f"ssh-ed25519 {base64.b64encode(self.blob).decode()}"

    def bind(self, session, signed=None, forwarding=False):
        signature = strings(b"ssh-ed25519", self.private.sign(signed or session))
        return (EXTENSION + strings(b"session-bind@openssh.com", self.blob, session, signature)
                + bytes([forwarding]))


class Client:
    def __init__(self, user, sandbox):
        self.key = base64.b64decode(user.public.split()[1])
        self.socket = sandbox.socket(socket.AF_UNIX)
        self.socket.connect(f"/proc/{sandbox.process.descendant('python3').pid}/root"
                            + sandbox.environment["SSH_AUTH_SOCK"])
        self.socket.settimeout(RUN_TIMEOUT)

    def send(self, message):
        self.socket.sendall(strings(message))

    def receive(self):
        """The type of the reply."""
        with self.socket.makefile("rb") as stream:
            return stream.read(*struct.unpack(">I", stream.read(4)))[:1]

    def ask(self, *messages):
        for message in messages:
            self.send(message)
            reply = self.receive()
        return reply

    def sign(self, data):
        return SIGN + strings(self.key, data) + bytes(4)

    def login(self, session, host_key=None, key=None, service=b"ssh-connection", more=b""):
        method = b"publickey-hostbound-v00@openssh.com" if host_key else b"publickey"
        return self.sign(strings(session) + b"\x32" + strings(b"git", service, method) + b"\1"
                         + strings(b"ssh-ed25519", key or self.key)
                         + (strings(host_key) if host_key else b"") + more)


SESSION, OTHER_SESSION = b"a" * 32, b"b" * 32
SSHSIG = b"SSHSIG" + strings(b"git", b"", b"sha512", bytes(64))


def test_only_the_bound_sessions_own_login_is_signed(user):
    listed, other = HostKey(), HostKey()
    user.know(f"{ALLOWED.name} {listed.text}", f"other.example {other.text}")
    sandbox = user.sandbox()
    make = Client(user, sandbox)
    bind, login = listed.bind(SESSION), make.login(SESSION)
    forward = listed.bind(OTHER_SESSION, forwarding=True)

    for messages in [bind, login], [bind, make.login(SESSION, listed.blob)], [make.sign(SSHSIG)]:
        assert Client(user, sandbox).ask(*messages) == SIGNATURE
    for detail, *messages in [
        ("did not say", login),
        ("no host of ssh.hosts", other.bind(SESSION), login),
        ("signature is invalid", listed.bind(SESSION, signed=OTHER_SESSION), login),
        ("not for the session", bind, make.login(OTHER_SESSION)),
        ("not for the session", bind, make.login(SESSION, other.blob)),
        ("bound twice", bind, other.bind(OTHER_SESSION), login),
        ("forwarded", forward, bind, login),
        ("forwarded", bind, forward, login),
        ("forwarded", forward, make.sign(SSHSIG)),
        ("malformed", bind, make.login(SESSION, key=other.blob)),
        ("malformed", bind, login + b"x"),
        ("malformed", b""),
        ("neither", bind, make.login(SESSION, more=b"x")),
        ("neither", bind, make.login(SESSION, service=b"other")),
        ("neither", make.sign(SSHSIG + b"x")),
        ("only listing", EXTENSION + strings(b"query")),
    ]:
        assert Client(user, sandbox).ask(*messages) == FAILURE, messages
        assert detail in sandbox.log.records(event="ssh")[-1]["detail"], messages
    assert len(sandbox.log.records(event="ssh", verdict="allow")) == 3


@pytest.mark.parametrize("lines, passes", [
    (["x,*.EXAMPLE {0} comment"], True), (["allowe?.example {0}"], True),
    (["*.example,!allowed.* {0}"], False), (["#allowed.example,* {0}"], False),
    (["[allowed.example]:2200 {0}"], False), (["* {0}", "@revoked allowed.example {0}"], False)])
def test_lines_of_known_hosts(user, lines, passes):
    key = HostKey()
    user.know(*(line.format(key.text) for line in lines))
    sandbox = user.sandbox()
    client = Client(user, sandbox)
    assert (client.ask(key.bind(SESSION), client.login(SESSION)) == SIGNATURE) == passes
    assert ("no usable key" in sandbox.stop().stderr) != passes


def test_a_slow_agent_or_client_holds_up_nothing_else(user):
    sandbox = user.sandbox()
    waiting, halfway = Client(user, sandbox), Client(user, sandbox)
    halfway.socket.sendall(b"\0\0")
    user.agent.send_signal(signal.SIGSTOP)
    wait_until(lambda: user.agent.status() == "stopped", "the agent to stop")
    waiting.send(waiting.sign(SSHSIG))
    sandbox.log.wait_for(event="ssh", action="sign", verdict="allow")
    assert Client(user, sandbox).ask(HostKey().bind(SESSION)) == SUCCESS
    sandbox.run("curl", "-s", "https://denied.example/")
    sandbox.log.wait_for(host="denied.example")
    user.agent.send_signal(signal.SIGCONT)
    assert waiting.receive() == SIGNATURE


@pytest.mark.slow
def test_clients_messages_and_records_are_bounded(user):
    sandbox = user.sandbox()
    clients = []
    for _ in range(128):
        clients.append(Client(user, sandbox))
        assert clients[-1].ask(LIST) == IDENTITIES
    late = Client(user, sandbox)
    late.send(LIST)
    for _ in range(1100):
        assert clients[0].ask(b"\x13") == FAILURE
    assert len(sandbox.log.records(action="list")) == 128
    clients[1].socket.sendall(struct.pack(">I", (32 << 10) + 1))
    assert clients[1].socket.recv(1) == b""
    assert late.receive() == IDENTITIES

    refusals = sandbox.stop().log.records(event="ssh", verdict="deny")
    assert len(refusals) == 1002
    assert sum(record.get("count", 1) for record in refusals) == 1101


def test_nothing_is_signed_that_cannot_be_logged(user):
    sandbox = user.sandbox(limits={"log": "64KiB"})
    client = Client(user, sandbox)
    replies = [client.ask(client.sign(SSHSIG)) for _ in range(300)]
    recorded = [record for record in sandbox.log.records(action="sign") if "key" in record]
    assert replies[-1] == FAILURE and replies.count(SIGNATURE) == len(recorded) > 0
    assert "cannot write the log" in sandbox.stop().stderr
