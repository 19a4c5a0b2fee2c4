"""The lab's certificate authority."""

import datetime
import subprocess

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

NEW_CERTIFICATE = ["openssl", "req", "-x509", "-days", "2", "-noenc", "-config", "/dev/null",
                   "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]


class Authority:
    def __init__(self, folder):
        folder.mkdir()
        self._folder = folder
        self.certificate, self._key = self._make(
            "ca", "-addext", "basicConstraints=critical,CA:TRUE",
            "-addext", "keyUsage=critical,keyCertSign")

    def issue(self, *names):
        """Returns the paths of a certificate for these names, and of its key."""
        return self._make(names[0], "-CA", self.certificate, "-CAkey", self._key, "-addext",
                          "subjectAltName=" + ",".join(f"DNS:{name}" for name in names))

    def issue_expired(self, name):
        """No `openssl` command gives a date in the past on every version."""
        certificate, key = self.issue(name)
        valid = x509.load_pem_x509_certificate(certificate.read_bytes())
        draft = x509.CertificateBuilder(
            valid.issuer, valid.subject, valid.public_key(), valid.serial_number,
            datetime.datetime(2020, 1, 1), datetime.datetime(2020, 1, 2), list(valid.extensions))
        signer = serialization.load_pem_private_key(self._key.read_bytes(), None)
        certificate.write_bytes(
            draft.sign(signer, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
        return certificate, key

    def _make(self, name, *options):
        certificate, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        subprocess.run([*NEW_CERTIFICATE, "-subj", f"/O=fwctl lab/CN={name}", "-out", certificate,
                        "-keyout", key, *options], check=True, capture_output=True)
        return certificate, key
