"""Where the authority and the secrets come from, who holds them, and who trusts the authority."""

import hashlib
import json
import os
import pathlib
import re
import ssl

import pytest

from lab import origin
from lab.certificates import NEW_CERTIFICATE
from lab.fwctl import GATE, GATE_STOPPED, INIT, allowing
from lab.origin import BODY, Origin
from lab.plan import ALLOWED, OTHER, TESTER
from lab.trial import is_sanitized
from lab.web import page

VALUE, PLACEHOLDER = "lab-value-7b3e90c1d54a", "fwctl-placeholder-API_KEY"
HOST = f"{ALLOWED.name}:{origin.PORT}"
URL = f"https://{HOST}/"
INSPECTED = {"host": ALLOWED.name, "inspect": True}
PRIVATE_KEY = b"-----BEGIN PRIVATE KEY-----\nM"
CAN_SIGN = ["-addext", "basicConstraints=critical,CA:TRUE",
            "-addext", "keyUsage=critical,keyCertSign"]

JAVA = """class Get { public static void main(String[] urls) throws Exception {
    new java.net.URL(urls[0]).openStream().transferTo(System.out); } }"""

STRICT_PYTHON = """import ssl, sys, urllib.request
context = ssl.create_default_context()
if sys.argv[1].startswith("https://allowed."):
    context.verify_flags |= ssl.VERIFY_X509_STRICT
print(urllib.request.urlopen(sys.argv[1], context=context).read().decode(), end="")"""

CLIENTS = {
    "curl": ["curl", "-fsS"],
    "curl with no environment": ["env", "-i", "curl", "-fsS"],
    "python": ["/usr/bin/python3", "-c", STRICT_PYTHON],
    "requests": ["/usr/bin/python3", "-c",
                 "import requests, sys; print(requests.get(sys.argv[1]).text, end='')"],
    "node": ["node", "-e", "require('https').get(process.argv[1], r => r.pipe(process.stdout))"],
}


def with_secret(*rules, **keys):
    return allowing(HOST, *rules, secrets=[{"env": "API_KEY", "hosts": [ALLOWED.name], **keys}])


def send_key(place, *flags):
    return place.run("curl", "-fsS", "-H", f"authorization: Bearer {PLACEHOLDER}", *flags, URL)


def key_received(server):
    return server.requests[-1].values("authorization")[0].removeprefix("Bearer ")


def fingerprint(pem):
    return hashlib.sha256(ssl.PEM_cert_to_DER_cert(pem)).hexdigest()


def regions_holding(pid, text):
    """The VmFlags of each writable region of a process's memory in which `text` is."""
    folder, found = pathlib.Path(f"/proc/{pid}"), []
    regions = re.findall(r"^(\w+)-(\w+) (\S+) .*?^VmFlags: (.*?)$", (folder / "smaps").read_text(),
                         re.M | re.S)
    with open(folder / "mem", "rb", buffering=0) as memory:
        for start, end, access, flags in regions:
            start, size = int(start, 16), int(end, 16) - int(start, 16)
            # Larger ones are a sanitizer's shadow.
            if access.startswith("rw") and size < 128 << 20 and \
                    text in os.pread(memory.fileno(), size, start):
                found.append(set(flags.split()))
    return found


@pytest.fixture
def make_authority(host):
    """Gives the host's paths of a new certificate and of its key, which root alone can read."""
    def make(name, *options, newkey=()):
        paths = f"/run/{name}.pem", f"/run/{name}.key"
        command = [*NEW_CERTIFICATE[:NEW_CERTIFICATE.index("-newkey")], "-newkey",
                   *newkey] if newkey else NEW_CERTIFICATE
        host.run(*command, "-subj", f"/CN={name}", "-out", paths[0], "-keyout", paths[1],
                 *options).check()
        return paths
    return make


@pytest.mark.parametrize("client", [
    pytest.param(client, marks=[pytest.mark.tools] * (client == "node")) for client in CLIENTS])
def test_a_client_trusts_the_authority_and_still_the_systems_roots(fwctl, client):
    sandbox = fwctl.sandbox(policy=allowing(INSPECTED, OTHER.name))
    for name in (ALLOWED.name, OTHER.name):
        assert sandbox.run(*CLIENTS[client], f"https://{name}/") == (0, page(name), "")
    sandbox.log.wait_for(event="request", host=ALLOWED.name)
    assert not sandbox.log.records(event="request", host=OTHER.name)


@pytest.mark.tools
@pytest.mark.parametrize("kind", ["jks", "pkcs12"])
def test_java_trusts_both_and_says_nothing(fwctl, host, kind):
    host.shell("""mkdir -p /etc/ssl/certs/java; cd /etc/ssl/certs/java; rm -f cacerts
                  keytool -importcert -noprompt -file ../ca-certificates.crt -keystore cacerts \
                      -storetype "$1" -storepass changeit""", kind)
    program = host.put(host.workspace / "Get.java", JAVA)
    sandbox = fwctl.sandbox(policy=allowing(INSPECTED, OTHER.name))
    for name in (ALLOWED.name, OTHER.name):
        assert sandbox.run("java", program, f"https://{name}/") == (0, page(name), "")
    assert "fwctl-" in sandbox.run("keytool", "-list", "-cacerts", "-storepass", "changeit").stdout


def test_a_policy_that_inspects_nothing_changes_no_trust(fwctl):
    sandbox = fwctl.sandbox(policy=allowing(ALLOWED.name))
    assert "SSL_CERT_FILE" not in sandbox.environment
    assert sandbox.run("ls", "/run/fwctl").stdout == "denials\n"
    assert "inspection" not in sandbox.log.wait_for(event="start")


def test_a_set_variable_wins_and_a_passed_one_adds_its_certificates(fwctl, host, make_authority):
    certificate, key = (host.path(path).read_text() for path in make_authority("corporate"))
    both = host.put(host.scratch / "both.pem", key + certificate)
    sandbox = fwctl.sandbox("--env", "PIP_CERT=/mine", "--env", "NODE_EXTRA_CA_CERTS",
                            policy=allowing(INSPECTED), env={"NODE_EXTRA_CA_CERTS": str(both)})
    assert sandbox.environment["PIP_CERT"] == "/mine"
    bundle = sandbox.run("cat", sandbox.environment["NODE_EXTRA_CA_CERTS"]).stdout
    assert certificate in bundle and "PRIVATE" not in bundle


def test_the_placeholder_wins_and_the_start_record_has_only_names(fwctl):
    sandbox = fwctl.sandbox("--env", "API_KEY", policy=with_secret(), env={"API_KEY": VALUE})
    assert sandbox.environment["API_KEY"] == PLACEHOLDER
    assert sandbox.log.wait_for(event="start")["inspection"] == {
        "authority": fingerprint(sandbox.run("cat", "/run/fwctl/ca.pem").stdout),
        "secrets": ["API_KEY"]}
    assert VALUE not in sandbox.log.path.read_text()


@pytest.mark.parametrize("source", ["variable", "file"])
def test_only_the_gate_and_undumped_memory_hold_a_key(fwctl, program, host, source):
    env = {} if is_sanitized(program) else {"API_KEY": VALUE}
    if source == "variable" and not env:
        pytest.skip("AddressSanitizer keeps a copy of the environment")
    keys = {"file": str(host.put(host.home / "key", VALUE))} if source == "file" else {}
    sandbox = fwctl.sandbox(policy=with_secret(**keys), env=env)
    fwctl("reload").check()
    init = sandbox.process.descendant(INIT)
    for text in (VALUE.encode(), PRIVATE_KEY):
        held = regions_holding(init.ppid(), text)
        assert held and all({"dd", "wf"} <= flags for flags in held)
        for process in (init, *init.children(recursive=True)):
            assert regions_holding(process.pid, text) == []
    assert regions_holding(init.pid, PLACEHOLDER.encode())


def test_a_secrets_file_is_hidden_under_every_name(fwctl, host, internet):
    server, path = Origin(internet), host.put(host.workspace / "$key", VALUE + "\r\n")
    os.link(host.path(path), host.path(host.workspace / "alias"))
    assert fwctl.run("--", "cat", path, "alias").stdout.count(VALUE) == 2

    sandbox = fwctl.sandbox(policy=with_secret(file=str(path)))
    assert sandbox.run("cat", path, "alias").stdout == ""
    send_key(sandbox).check()
    assert key_received(server) == VALUE


def test_a_secrets_file_in_a_shown_folder_gets_a_warning(fwctl, host):
    for folder, warns in [(host.workspace, True), (host.home, False)]:
        policy = with_secret(file=str(host.put(folder / "key", VALUE)))
        process = fwctl.run("--", "true", policy=policy).check()
        assert ("hidden only until it is replaced" in process.stderr) == warns


@pytest.mark.parametrize("value, words", [
    (None, "$API_KEY was not set"), ("", "is empty"), (f"{VALUE}\nx: y", "line break"),
    (f"{VALUE}é", "cannot go in a header"), (f"{VALUE} ", "ends with a space"),
    (VALUE * 1000, "more than 16 KiB")], ids=range(6))
def test_an_unfit_value_is_refused_and_not_quoted(fwctl, value, words):
    process = fwctl.run("--", "echo", "ran", policy=with_secret(),
                        env={} if value is None else {"API_KEY": value})
    assert (process.status, process.stdout) == (125, "")
    assert words in process.stderr and VALUE not in process.stderr


@pytest.mark.parametrize("name, words", [
    ("absent", "No such file"), ("closed", "Permission denied"), ("pipe", "not a regular file"),
    ("huge", "File too large")])
def test_an_unreadable_file_is_refused(fwctl, host, name, words):
    host.put(host.home / "closed", VALUE, 0)
    host.put(host.home / "huge", "x" * (2 << 20))
    os.mkfifo(host.path(host.home / "pipe"))
    process = fwctl.run("--", "true", policy=with_secret(file=str(host.home / name)))
    assert process.status == 125 and words in process.stderr


def test_a_reload_takes_a_rotated_key_and_keeps_the_old_one_over_a_bad_one(fences, host, internet):
    server, fence = Origin(internet), fences.make("run")
    path = host.put(host.home / "key", "first")
    fence.write(json.dumps(with_secret(file=str(path))))
    fence.start()
    for content, status, expected in [("second", 0, "second"), ("", 1, "second"), ("x", 0, "x")]:
        host.put(path, content)
        assert fence.reload().status == status
        send_key(fence.place).check()
        assert key_received(server) == expected


def test_a_variable_and_the_authority_outlast_a_reload_and_a_gate(fwctl, internet):
    fwctl.tolerate(GATE_STOPPED)
    server = Origin(internet)
    sandbox = fwctl.sandbox(policy=with_secret(), env={"API_KEY": VALUE})
    fwctl("reload").check()
    sandbox.process.descendant(GATE).kill()
    sandbox.log.wait_for(event="restart")
    send_key(sandbox).check()
    assert key_received(server) == VALUE


@pytest.mark.parametrize("trusted, passes", [
    (["namesake", "root"], True), (["middle"], True), (["origin"], True), (["namesake"], False)])
def test_a_chain_may_end_at_any_certificate_of_ca_file(fwctl, host, internet, make_authority,
                                                       trusted, passes):
    def read(*names):
        return "".join(host.path(made[name][0]).read_text() for name in names)

    made = {name: make_authority(name, *CAN_SIGN, "-subj", "/CN=root")
            for name in ("root", "namesake")}
    for name, issuer, extensions in [
            ("middle", "root", CAN_SIGN),
            ("origin", "middle", ["-addext", f"subjectAltName=DNS:{ALLOWED.name}"])]:
        made[name] = make_authority(name, "-CA", made[issuer][0], "-CAkey", made[issuer][1],
                                    *extensions)
    server = Origin(internet, identity=[host.put(host.scratch / "chain", read("origin", "middle")),
                                        host.path(made["origin"][1])])
    roots = host.put(host.scratch / "roots.pem", read(*trusted))
    result = fwctl.run("--", "curl", "-fsS", URL, policy={"network": {
        "allow": [INSPECTED | {"ports": [origin.PORT]}], "ca_file": str(roots)}})
    assert (result.status == 0, len(server.finished())) == (passes, passes)


def test_a_reload_takes_a_changed_ca_file(fences, host, internet, make_authority):
    old, new = make_authority("old", *CAN_SIGN), make_authority("new", *CAN_SIGN)
    identity = make_authority("origin", "-CA", new[0], "-CAkey", new[1],
                              "-addext", f"subjectAltName=DNS:{ALLOWED.name}")
    Origin(internet, identity=[host.path(path) for path in identity])
    fence = fences.make("run")
    fence.write(json.dumps({"network": {"allow": [INSPECTED | {"ports": [origin.PORT]}],
                                        "ca_file": old[0]}}))
    assert fence.start().place.run("curl", "-fsS", URL).status != 0
    host.write(old[0], host.path(new[0]).read_text())
    fence.reload().check()
    assert fence.place.run("curl", "-fsS", URL).stdout == BODY


@pytest.mark.parametrize("first", [[], [{"host": OTHER.name, "inspect": True}]])
def test_a_host_outside_the_authority_needs_a_restart(fences, internet, first):
    server, fence = Origin(internet), fences.make("run").allow(HOST, *first).start()
    fence.allow(INSPECTED | {"ports": [origin.PORT]}, *first)
    assert re.search(f"inspecting {ALLOWED.name}.* needs a restart", fence.reload().check().stderr)
    assert fence.place.run("curl", "-fksS", URL).status != 0
    assert server.requests == []

    fence.allow(HOST, *first)
    assert "restart" not in fence.reload().check().stderr
    assert fence.place.run("curl", "-fsS", URL).stdout == BODY


def test_a_new_secret_needs_a_restart(fences, host):
    fence = fences.make("run").allow(INSPECTED).start()
    fence.write(json.dumps(with_secret(file=str(host.put(host.home / "key", VALUE)))))
    assert "the secret API_KEY needs a restart" in fence.reload().check().stderr


def test_a_detached_fence_has_its_secret_and_says_what_clients_need(fences, host, internet):
    server, fence = Origin(internet), fences.make()
    fence.write(json.dumps(with_secret()))
    said = fence.control(*fence.command(), env={"API_KEY": VALUE}).check().stderr
    assert f"API_KEY={PLACEHOLDER}" in said
    path = re.search(r"trust the certificate in (\S+)", said)[1]
    host.run("curl", "-fsS", "--cacert", path, "-H", f"authorization: Bearer {PLACEHOLDER}", URL,
             user=TESTER).check()
    assert key_received(server) == VALUE
    assert VALUE.encode() not in host.path(f"/proc/{fence.supervisor().pid}/environ").read_bytes()

    refused = fence.control(*fence.command())
    assert refused.status == 1 and "was not set" in refused.stderr and fence.is_serving()
    fence.down()
    assert not host.path(path).exists()


def test_the_certificate_is_exported_and_the_flag_tells_fences_apart(fences, host):
    fence = fences.make().allow(INSPECTED)
    for name, words in [("a", "must trust"), ("a", "already up"), ("b", "replacing")]:
        path = f"/run/{name}.pem"
        assert words in fence.control(*fence.command("--ca-export", path)).check().stderr
        assert host.path(path).stat().st_mode & 0o777 == 0o644
        assert fingerprint(host.path(path).read_text()) == \
            fence.log.records(event="start")[-1]["inspection"]["authority"]
    fence.down()


@pytest.mark.parametrize("newkey", [(), ("rsa:2048",)], ids=["ec", "rsa"])
def test_a_supplied_intermediate_is_sent_and_covers_a_reload(fences, host, make_authority, newkey):
    root = make_authority("root", *CAN_SIGN)
    certificate, key = make_authority("middle", *CAN_SIGN, "-CA", root[0], "-CAkey", root[1],
                                      newkey=newkey)
    fence = fences.make().allow().start("--ca-cert", certificate, "--ca-key", key)
    assert "restart" not in fence.allow(INSPECTED).reload().check().stderr
    assert host.run("curl", "-fsS", "--cacert", root[0], "--capath", "/none",
                    f"https://{ALLOWED.name}/").stdout == page(ALLOWED.name)
    fence.log.wait_for(event="request", host=ALLOWED.name)


def test_an_unusable_authority_is_refused(fences, host, make_authority):
    certificate, key = make_authority("good", *CAN_SIGN)
    narrow = make_authority("narrow", *CAN_SIGN,
                            "-addext", f"nameConstraints=permitted;DNS:{OTHER.name}")
    host.shell("""openssl pkey -in "$2" -aes128 -passout pass:word -out /run/locked.key
                  openssl x509 -in "$1" -key "$2" -days -1 -out /run/expired.pem""",
               certificate, key)
    fence = fences.make().allow(INSPECTED)
    for pair, words in [
            ((certificate, narrow[1]), "for another key"), ((key, key), "no certificate"),
            ((certificate, "/run/locked.key"), "no passphrase"),
            ((certificate, "/run/absent"), "--ca-key: cannot read"),
            (("/run/expired.pem", key), "has expired"), (narrow, f"leave out {ALLOWED.name}"),
            (make_authority("leaf"), "may not sign"),
            (make_authority("edwards", *CAN_SIGN, newkey=["ed25519"]), "use RSA or EC")]:
        process = fence.control(*fence.command("--ca-cert", pair[0], "--ca-key", pair[1]))
        assert process.status == 1 and words in process.stderr
    assert fence.control(*fence.command("--ca-key", key)).status == 2

    process = fence.control(*fence.command("--ca-cert", certificate, "--ca-key", key,
                                           "--ca-export", key))
    assert process.status == 1 and "PRIVATE KEY" in host.path(key).read_text()


@pytest.mark.tools
@pytest.mark.parametrize("files", [{}, {"filesystem": {"read": ["/usr"]}}], ids=["all", "landlock"])
def test_an_entry_point_gets_placeholders_and_trust(fences, host, internet, files):
    server, fence = Origin(internet), fences.make()
    fence.write(json.dumps(with_secret() | files))
    sandbox = fences.entry_point(fence, str(TESTER.uid), env={"API_KEY": VALUE, "PATH": "/usr/bin"},
                                 cwd=host.workspace)
    assert sandbox.environment["API_KEY"] == PLACEHOLDER and VALUE not in str(sandbox.environment)
    send_key(sandbox).check()
    assert key_received(server) == VALUE
    assert sandbox.run("java", host.put(host.workspace / "Get.java", JAVA), URL).stdout == BODY


@pytest.mark.parametrize("mode, warnings", [(0o600, 0), (0o644, 2)])
def test_an_entry_point_that_can_read_a_key_is_warned_of(fences, host, make_authority, mode,
                                                         warnings):
    fence, (certificate, key) = fences.make(), make_authority("own", *CAN_SIGN)
    host.write("/run/secret", VALUE)
    for path in (key, "/run/secret"):
        host.path(path).chmod(mode)
    fence.write(json.dumps(with_secret(file="/run/secret")))
    process = fence.control(*fence.command("--ca-cert", certificate, "--ca-key", key, "--user",
                                           str(TESTER.uid), "--", "true")).check()
    assert process.stderr.count("the command can read") == warnings
