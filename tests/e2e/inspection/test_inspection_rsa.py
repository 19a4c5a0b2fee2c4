"""A client that has no ECDSA gets an RSA certificate, and no other client does."""

import shutil

import pytest

from lab.fwctl import allowing
from lab.plan import ALLOWED, OTHER
from lab.web import page

HELLOS = {
    "tls1.3-signatures": (["-tls1_3", "-sigalgs", "rsa_pss_rsae_sha256"], "RSA"),
    "tls1.2-signatures": (["-tls1_2", "-sigalgs", "RSA+SHA256"], "RSA"),
    "tls1.2-suites": (["-tls1_2", "-cipher", "ECDHE-RSA-AES128-GCM-SHA256"], "RSA"),
    "tls1.3-another-curve": (
        ["-tls1_3", "-sigalgs", "ecdsa_secp384r1_sha384:rsa_pss_rsae_sha384"], "RSA"),
    "tls1.2-unshared-suite": (
        ["-tls1_2", "-cipher", "ECDHE-ECDSA-AES128-CCM:ECDHE-RSA-AES128-GCM-SHA256"], "RSA"),
    "tls1.2-curves": (["-tls1_2", "-groups", "X25519"], "RSA"),
    "tls1.2": (["-tls1_2"], "ECDSA"),
    "tls1.3": (["-tls1_3", "-groups", "X25519"], "ECDSA"),
}


@pytest.fixture
def sandbox(fwctl):
    return fwctl.sandbox(policy=allowing(
        *({"host": site.name, "inspect": True} for site in (ALLOWED, OTHER))))


def greet(sandbox, name, *flags):
    return sandbox.run("openssl", "s_client", "-connect", f"{name}:443", "-verify_return_error",
                       "-verify_hostname", name, "-x509_strict", *flags, input="").check().stdout


@pytest.mark.parametrize("case", HELLOS)
def test_a_client_verifies_a_certificate_of_a_kind_that_it_takes(sandbox, case):
    flags, kind = HELLOS[case]
    output = greet(sandbox, ALLOWED.name, *flags)
    assert "Verification: OK" in output
    assert kind in output.partition("Peer signature type: ")[2].split()[0].upper()


def test_one_rsa_key_serves_every_host(sandbox):
    flags, _ = HELLOS["tls1.2-suites"]
    keys = {sandbox.run("openssl", "x509", "-noout", "-modulus",
                        input=greet(sandbox, site.name, *flags)).check().stdout
            for site in (ALLOWED, OTHER)}
    assert len(keys) == 1


def test_busybox_wget_is_served(sandbox):
    """With no openssl on its path, it uses TLS of its own."""
    result = sandbox.run("env", "PATH=/none", shutil.which("busybox"), "wget", "-qO-",
                         f"https://{ALLOWED.name}/")
    assert result.check().stdout == page(ALLOWED.name)


def test_under_an_rsa_authority_no_part_of_the_chain_is_ecdsa(fences, host):
    host.shell("""openssl req -x509 -newkey rsa:2048 -noenc -subj /CN=own \\
                  -out /run/own.pem -keyout /run/own.key""")
    fences.make().allow({"host": ALLOWED.name, "inspect": True}).start(
        "--ca-cert", "/run/own.pem", "--ca-key", "/run/own.key")
    output = host.run("openssl", "s_client", "-connect", f"{ALLOWED.name}:443", "-CAfile",
                      "/run/own.pem", "-verify_return_error", *HELLOS["tls1.3-signatures"][0],
                      input="").check().stdout
    text = host.run("openssl", "x509", "-noout", "-text", input=output).check().stdout
    assert "sha256WithRSAEncryption" in text and "Public Key Algorithm: rsaEncryption" in text
