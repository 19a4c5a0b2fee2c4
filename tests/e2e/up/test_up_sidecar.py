"""What a sidecar needs of `up`: --share, --key-folder and --messages."""

import json

import pytest

from lab.plan import ALLOWED, OTHER
from lab.waiting import wait_until

SHARE = "/run/for/workload"


@pytest.mark.parametrize("placement", ["shared", "pid"])
def test_the_shared_folder_follows_the_policy_of_each_start(fences, host, witness, placement):
    fence, folder = fences.make(placement), host.path(SHARE)
    host.write("/run/token", "the-real-token")
    host.path("/run/token").chmod(0o600)
    fence.write(json.dumps({"network": {"allow": [ALLOWED.name]}, "secrets": [
        {"env": "TOKEN", "file": "/run/token", "hosts": [ALLOWED.name]}]}))
    witness.assert_closed(fence.start("--share", SHARE))

    files = {file.name: file.read_text() for file in folder.iterdir()}
    assert {name: (folder / name).stat().st_mode & 0o777 for name in files} == dict.fromkeys(
        ["ca.pem", "ca-bundle.pem", "denials", "env"], 0o644)
    assert "denied.example" in files["denials"]
    assert {f"FWCTL_DENIALS={SHARE}/denials", f"SSL_CERT_FILE={SHARE}/ca-bundle.pem",
            "TOKEN=fwctl-placeholder-TOKEN"} < set(files["env"].splitlines())
    roots = files["ca-bundle.pem"].removeprefix(files["ca.pem"])
    assert roots != files["ca-bundle.pem"] and "BEGIN CERTIFICATE" in roots

    fence.stop()
    fence.allow(OTHER.name).start("--share", SHARE)
    assert not (folder / "ca.pem").exists() and (folder / "ca-bundle.pem").read_text() == roots
    assert [line.split("=")[0] for line in (folder / "env").read_text().splitlines()] == [
        "FWCTL_DENIALS", "FWCTL_PROXY"]


def test_a_stream_with_standard_error_in_it_verifies_with_the_given_key(fences, host, program):
    host.shell("""mkdir /run/keys; cd /run/keys
                  openssl genpkey -algorithm ed25519 -out seal.pem
                  openssl pkey -in seal.pem -pubout -out seal.pub.pem
                  mount --bind -o ro /run/keys /run/keys""")
    up = host.start("sh", "-c", 'exec "$@" >/run/stream 2>&1', "sh", program, "up", "--foreground",
                    "--mode=observe", "--log=-", "--key-folder=/run/keys", "--messages=/run/said")
    said = host.path("/run/said")
    wait_until(lambda: said.exists() and " is up" in said.read_text(), lambda: f"{up}")
    up.popen.terminate()
    up.check()
    assert "observe mode" in said.read_text()
    fences.as_root("verify", "--key=/run/keys/seal.pub.pem", "/run/stream").check()


@pytest.mark.parametrize("name", ["said", "link"])
def test_the_messages_stay_bounded(fences, host, name):
    limit, said, older = 1 << 20, host.path("/run/said"), host.path("/run/said.1")
    host.write("/run/said", "x" * (limit - 4096))
    host.shell("ln -s said /run/link")
    host.write("/run/list", "a.example")
    fences.as_root("up", "--deny-file=/run/list", f"--messages=/run/{name}").check()
    host.write("/run/list", ".bad.example\n" * 100)
    assert fences.as_root("reload").status != 0
    fences.as_root("down").check()
    assert "list:99:" in said.read_text() and said.stat().st_size < limit // 2
    if name == "link":
        assert said.read_text().startswith("fwctl: earlier messages were dropped\n")
    else:
        assert older.stat().st_size <= limit
        assert (older.read_text() + said.read_text()).count(".bad.example") >= 99


@pytest.mark.parametrize("flags, complaint", [
    (["--messages=/run/said", "--policy=/absent.yaml"], "/absent.yaml"),
    (["--messages=/run/said", "--key-folder=/proc/keys/none"], "/proc/keys"),
    (["--messages=/absent/said"], "cannot open /absent/said"),
    (["--share=here"], "absolute path"),
    (["--share=/run/share", "--accept=/run/socket"], "for a sidecar"),
    (["--share=/run/share/", "--key-folder=/run/share/keys"], "the seal key"),
    (["--share=/proc/none"], "/proc/none"),
])
def test_a_failed_start_says_why_on_standard_error(fences, flags, complaint):
    result = fences.as_root("up", *flags)
    assert result.status != 0 and result.stderr.count("fwctl: ") == 1, result
    assert complaint in result.stderr


@pytest.mark.parametrize("plant", ["mkfifo", "ln /run/kept", "ln -s /run/kept"])
def test_what_the_workload_left_in_the_shared_folder_is_replaced(fences, host, plant):
    host.shell(f"mkdir -p {SHARE}; echo kept >/run/kept; {plant} {SHARE}/denials")
    fences.make("shared").allow(ALLOWED.name).start("--share", SHARE)
    assert host.path(f"{SHARE}/denials").is_file()
    assert host.path("/run/kept").read_text() == "kept\n"


def test_a_secret_in_the_shared_folder_is_refused(fences, host):
    host.shell(f"mkdir -p {SHARE}; umask 77; echo the-real-token >{SHARE}/token")
    host.write("/run/policy.yaml", json.dumps({"network": {"allow": [ALLOWED.name]}, "secrets": [
        {"env": "TOKEN", "file": f"{SHARE}/token", "hosts": [ALLOWED.name]}]}))
    result = fences.as_root("up", "--policy=/run/policy.yaml", "--share", SHARE)
    assert result.status == 1 and "move it elsewhere" in result.stderr
