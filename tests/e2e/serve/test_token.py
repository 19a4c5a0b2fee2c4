"""`fwctl token`, and the keys that `serve` checks tokens with."""

import time

import jwt
import pytest

from lab.plan import ALLOWED
from lab.serve import PASSED, UNAUTHENTICATED, Issuer, by_http, outcome

pytest_plugins = ["lab.serve"]

POLICY = {"network": {"allow": [ALLOWED.name]}}
BY_ROLE = {"roles": {"ci": {"allow": [ALLOWED.name]}}}


@pytest.fixture
def issuer(proxies):
    return proxies.issuer


def token(fwctl, issuer, *flags):
    return fwctl("token", "--key", issuer.private, *flags).check().stdout.removesuffix("\n")


def rsa_key(host):
    return host.shell("openssl genpkey -algorithm rsa -pkeyopt rsa_keygen_bits:1024 | "
                      'tee "$1" | openssl pkey -pubout; chmod 644 "$1"', host.scratch / "rsa.pem")


@pytest.mark.parametrize("flags, more, life", [
    ([], {}, 3600),
    (["--role", "ci", "--ttl", "1d 90s"], {"role": "ci"}, 86490),
])
def test_another_library_verifies_it_and_finds_no_more_than_is_needed(fwctl, issuer, flags, more,
                                                                      life):
    before = int(time.time())
    text = token(fwctl, issuer, "--name", "agent@team/1", *flags)

    claims = jwt.decode(text, issuer.key.public_key(), ["EdDSA"])
    assert before + life <= claims.pop("exp") <= time.time() + life
    assert claims == {"sub": "agent@team/1", **more}
    assert jwt.get_unverified_header(text) == {"alg": "EdDSA"}


def test_serve_takes_it_with_keys_that_openssl_made(fwctl, host, proxies):
    private, public = host.scratch / "made.pem", host.scratch / "made.pub.pem"
    host.shell('openssl genpkey -algorithm ed25519 -out "$1"; '
               'openssl pkey -in "$1" -pubout -out "$2"; chmod 644 "$1"', private, public)
    serve = proxies.make(BY_ROLE, "--token-key", public).start()

    made = fwctl("token", "--key", private, "--name", "a", "--role", "ci").check()
    assert made.stderr == ""
    assert outcome(serve, ALLOWED.name, made.stdout.strip()) == PASSED


@pytest.mark.parametrize("role_length, fits", [(13, True), (14, False)])
def test_it_warns_of_a_token_too_long_for_socks5(fwctl, issuer, role_length, fits):
    made = fwctl("token", "--key", issuer.private, "--name", "n" * 60, "--role",
                 "r" * role_length).check()
    assert (len(made.stdout.strip()) <= 255) == fits
    assert ("SOCKS5" not in made.stderr) == fits


@pytest.mark.parametrize("flags, words", [
    (["--name", "a"], "openssl genpkey -algorithm ed25519"),
    (["--key", "k"], "--name NAME"),
    (["--key", "k", "--name", "two words"], '--name "two words"'),
    (["--key", "k", "--name", "n" * 64], "up to 63"),
    (["--key", "k", "--name", "a", "--role", 'a"'], "--role"),
    (["--key", "k", "--name", "a", "--ttl", "0"], "--ttl"),
    (["--key", "k", "--name", "a", "--ttl", "soon"], "--ttl"),
])
def test_bad_usage_is_named(fwctl, flags, words):
    refused = fwctl("token", *flags)
    assert (refused.status, refused.stdout) == (2, "")
    assert words in refused.stderr


def test_only_an_ed25519_private_key_signs(fwctl, host, issuer):
    rsa_key(host)
    locked = host.scratch / "locked.pem"
    host.shell('openssl pkey -in "$1" -aes128 -passout pass:word -out "$2"; chmod 644 "$2"',
               issuer.private, locked)
    for key in (issuer.public, host.scratch / "rsa.pem", locked, "/dev/null"):
        refused = fwctl("token", "--key", key, "--name", "a")
        assert (refused.status, refused.stdout) == (1, "")
        assert "openssl genpkey -algorithm ed25519" in refused.stderr


def test_a_key_file_may_hold_several_keys_and_is_watched(host, proxies, issuer):
    second = Issuer(host, "second")
    old, new = (host.path(each.public).read_text() for each in (issuer, second))
    keys = host.put(host.scratch / "keys.pem", "# Ours:\n" + rsa_key(host) + old + new)
    serve = proxies.make(POLICY, "--token-key", keys, "--watch").start()
    assert [by_http(serve, ALLOWED.name, each.token()) for each in (issuer, second)] == [PASSED] * 2

    host.put(keys, new)
    serve.log.wait_for(event="policy")
    assert by_http(serve, ALLOWED.name, issuer.token()) == UNAUTHENTICATED
    assert by_http(serve, ALLOWED.name, second.token()) == PASSED


def test_a_reload_with_a_bad_key_file_keeps_the_old_keys(fwctl, host, proxies, issuer):
    serve = proxies.signed(POLICY)
    public, private = (host.path(path).read_text() for path in (issuer.public, issuer.private))
    for content, words in [("", "no Ed25519 public key"), (rsa_key(host), "no Ed25519 public key"),
                           (public + private, "holds a private key"),
                           (public + public[:40], "damaged")]:
        host.put(issuer.public, content)
        refused = fwctl("reload", serve.name)
        assert refused.status == 1 and words in refused.stderr
        assert by_http(serve, ALLOWED.name, issuer.token()) == PASSED
        assert by_http(serve, ALLOWED.name, None) == UNAUTHENTICATED


def test_the_readers_of_the_log_show_who_did_what(fwctl, proxies, issuer):
    serve = proxies.signed(BY_ROLE)
    outcome(serve, ALLOWED.name, issuer.token("builder", role="ci"))
    outcome(serve, "other.example")
    serve.stop()

    lines = fwctl("log", serve.log.path).check().stdout
    assert "client builder; role ci; source 127.0.0.1" in lines
    assert "via socks5" in lines and "reason unauthenticated" in lines

    report = fwctl("report", "--markdown", serve.log.path).check().stdout.replace("`", "")
    assert "| builder | ci | 7 | 0 |" in report
    assert "| 127.0.0.1 |  | 0 | 7 |" in report
    assert "fwctl allow" not in report

    learnt = fwctl("learn", serve.log.path).check()
    assert ALLOWED.name in learnt.stdout and "other.example" not in learnt.stdout
    assert "roles" in learnt.stderr
