"""The lab's certificate authority."""

import subprocess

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
        certificate, key = self.issue(name)
        expired = certificate.with_suffix(".expired")
        subprocess.run(["openssl", "x509", "-in", certificate, "-out", expired, "-days", "-1",
                        "-CA", self.certificate, "-CAkey", self._key],
                       check=True, capture_output=True)
        return expired, key

    def _make(self, name, *options):
        certificate, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        subprocess.run([*NEW_CERTIFICATE, "-subj", f"/O=fwctl lab/CN={name}", "-out", certificate,
                        "-keyout", key, *options], check=True, capture_output=True)
        return certificate, key
