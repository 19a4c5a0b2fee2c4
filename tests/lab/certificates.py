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
        """`req` takes only a positive number of days, so `x509` signs its work again."""
        certificate, key = self.issue(name)
        request = _x509("-x509toreq", "-in", certificate, "-key", key)
        certificate.write_bytes(_x509("-req", "-days", "-1", "-CA", self.certificate,
                                      "-CAkey", self._key, input=request))
        return certificate, key

    def _make(self, name, *options):
        certificate, key = self._folder / f"{name}.pem", self._folder / f"{name}.key"
        subprocess.run([*NEW_CERTIFICATE, "-subj", f"/O=fwctl lab/CN={name}", "-out", certificate,
                        "-keyout", key, *options], check=True, capture_output=True)
        return certificate, key


def _x509(*options, input=None):
    return subprocess.run(["openssl", "x509", "-copy_extensions", "copy", *options], input=input,
                          check=True, capture_output=True).stdout
