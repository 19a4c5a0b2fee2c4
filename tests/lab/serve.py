"""`fwctl serve`, tokens for it that PyJWT makes, and the ways in which a client can show one."""

import base64
import contextlib
import functools
import itertools
import json
import signal
import time

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from . import hello, socks, wire
from .audit import AuditLog
from .plan import endpoint
from .waiting import wait_until

PORT = 3128
READY = " is listening on "
PASSED, DENIED_BY_POLICY, UNAUTHENTICATED = "passed", "denied", "unauthenticated"


class Issuer:
    """A key pair, whose halves are in the files `private` and `public`."""

    def __init__(self, host, name):
        self.key = Ed25519PrivateKey.generate()
        pem = serialization.Encoding.PEM
        self.private = host.put(host.scratch / f"{name}.pem", self.key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()), 0o600)
        self.public = host.put(host.scratch / f"{name}.pub.pem", self.key.public_key().public_bytes(
            pem, serialization.PublicFormat.SubjectPublicKeyInfo))

    def token(self, name="agent-1", **claims):
        """Good for an hour, unless `exp` is given. A claim of None is left out."""
        claims = {"sub": name, "exp": int(time.time()) + 3600, **claims}
        return jwt.encode({key: value for key, value in claims.items() if value is not None},
                          self.key, "EdDSA")


class Serve:
    """One replica. Like a Sandbox it has `socket()`, `proxy`, `log` and `process`."""

    def __init__(self, fwctl, host, name, proxy, flags):
        self._fwctl, self._host, self._flags = fwctl, host, flags
        self.name, self.proxy, self.socket = name, proxy, host.socket
        self.log = AuditLog(host.scratch / f"{name}.jsonl")
        self.policy = host.scratch / f"{name}.yaml"
        self.process = None

    def write(self, policy):
        self._host.put(self.policy, json.dumps(policy))

    def spawn(self, **options):
        return self._fwctl.spawn("serve", "--name", self.name, "--listen", endpoint(*self.proxy),
                                 "--policy", self.policy, "--log", self.log.path, *self._flags,
                                 **options)

    def start(self, **options):
        """Returns once it serves. It may be started again after stop()."""
        process = self.process = self.spawn(**options)
        wait_until(lambda: READY in process.stderr or not process.running, lambda: f"{process}")
        assert process.running, process.wait()
        return self

    def reload(self, policy=None):
        if policy is not None:
            self.write(policy)
        self._fwctl("reload", self.name).check()

    def stop(self):
        self.process.popen.terminate()
        return self.process.wait()

    def url(self, token=None, scheme="http"):
        return f"{scheme}://{f'agent:{token}@' if token else ''}{endpoint(*self.proxy)}"


class Proxies:
    """Starts replicas on a host, and ends them with the test. `issuer` is the usual key pair."""

    def __init__(self, fwctl, host):
        self._fwctl, self._host = fwctl, host
        self._numbers = itertools.count(1)
        self._made = []
        self.issuer = Issuer(host, "issuer")

    def make(self, policy, *flags, address="127.0.0.1", port=PORT):
        """A Serve that has not been started, and that asks for no token."""
        serve = Serve(self._fwctl, self._host, f"serve{next(self._numbers)}", (address, port),
                      flags)
        serve.write(policy)
        self._made.append(serve)
        return serve

    def signed(self, policy, *flags, env=None, **place):
        """A live Serve that takes `issuer`'s tokens."""
        return self.make(policy, "--token-key", self.issuer.public, *flags, **place).start(env=env)

    def tls_flags(self, authority, name):
        """The flags for a certificate for `name`."""
        certificate, key = (self._host.put(self._host.scratch / path.name, path.read_bytes(), 0o600)
                            for path in authority.issue(name))
        return ["--tls-cert", certificate, "--tls-key", key]

    def close(self):
        processes = [serve.process for serve in self._made if serve.process]
        for process in processes:
            # This one skips the drain.
            process.popen.send_signal(signal.SIGQUIT)
        for process in processes:
            process.wait()


@pytest.fixture
def proxies(fwctl, host):
    with contextlib.closing(Proxies(fwctl, host)) as proxies:
        yield proxies


def basic(user, password):
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def as_password(token):
    return basic("agent", token)


def as_user(token):
    return basic(token, "")


def as_bearer(token):
    return f"Bearer {token}"


def _fields(token, form):
    return [] if token is None else [f"Proxy-Authorization: {form(token)}"]


def plain_request(host, token, form=as_password):
    return wire.request(host, *_fields(token, form), target=f"http://{host}/")


def tunnel(place, host, port, token, form=as_password):
    """Sends CONNECT to `place.proxy`, and returns the socket and the Response."""
    client, target = wire.connect(place, *place.proxy), endpoint(host, port)
    return client, wire.exchange(
        client, wire.request(target, *_fields(token, form), method="CONNECT", target=target))


def opened(place, host, port, token):
    """The socket of a tunnel that must be granted."""
    client, response = tunnel(place, host, port, token)
    assert response.status == 200, response
    return client


_HTTP_OUTCOMES = {200: PASSED, 403: DENIED_BY_POLICY, 407: UNAUTHENTICATED}
_SOCKS_OUTCOMES = {socks.SUCCEEDED: PASSED, socks.NOT_ALLOWED: DENIED_BY_POLICY,
                   socks.LOGIN_FAILED: UNAUTHENTICATED}


def _finish(client, name, outcome):
    with client:
        if outcome == PASSED:
            assert wire.handshake(client, hello.for_name(name)) == "server-hello"
    return outcome


def by_connect(place, name, token, form=as_password):
    client, response = tunnel(place, name, 443, token, form)
    return _finish(client, name, _HTTP_OUTCOMES[response.status])


def by_http(place, name, token, form=as_password):
    with wire.connect(place, *place.proxy) as client:
        return _HTTP_OUTCOMES[wire.exchange(client, plain_request(name, token, form)).status]


def by_socks5(place, name, token):
    client, reply = socks.tunnel(place, name, 443, token)
    return _finish(client, name, _SOCKS_OUTCOMES[reply])


WAYS = [by_socks5, *(functools.partial(attempt, form=form) for attempt in (by_connect, by_http)
                     for form in (as_password, as_user, as_bearer))]


def outcome(place, name, token=None):
    """What becomes of the name and the token, which must be the same in all of WAYS."""
    outcomes = [attempt(place, name, token) for attempt in WAYS]
    assert len(set(outcomes)) == 1, outcomes
    return outcomes[0]
