"""--metrics: what it counts, what its probes say, and how `serve` leaves."""

import concurrent.futures
import contextlib
import json
import re
import signal
import subprocess
import threading

import pytest

from lab import servers, wire
from lab.audit import AuditLog
from lab.fwctl import GATE_STOPPED
from lab.plan import ALLOWED
from lab.process import is_dead
from lab.serve import DENIED_BY_POLICY, PASSED, UNAUTHENTICATED, by_connect, by_http, opened, tunnel
from lab.waiting import wait_until

pytest_plugins = ["lab.serve"]

PORT = 9090
METRICS = ("--metrics", f"127.0.0.1:{PORT}")
POLICY = {"network": {"allow": [ALLOWED.name]}}


def get(host, path, method="GET", at=("127.0.0.1", PORT)):
    with wire.connect(host, *at) as client:
        return wire.exchange(client, wire.request("proxy.example", method=method, target=path))


def scrape(host):
    lines = get(host, "/metrics").body.splitlines()
    return {name.removeprefix("fwctl_"): float(value)
            for name, value in (line.split() for line in lines if not line.startswith("#"))}


def decisions(event, verdict, reason=None):
    labels = f'event="{event}",verdict="{verdict}"' + (f',reason="{reason}"' if reason else "")
    return "decisions_total{" + labels + "}"


def is_refused(serve):
    try:
        wire.connect(serve, *serve.proxy).close()
    except ConnectionRefusedError:
        return True
    return False


@pytest.fixture
def echo(internet):
    return internet.serve(servers.echo).port


def with_echo(proxies, echo, *flags):
    return proxies.make({"network": {"allow": [f"{ALLOWED.name}:{echo}"]}}, *METRICS, *flags)


def test_verdicts_are_counted_under_labels_that_no_client_chose(proxies, host):
    serve, token = proxies.signed(POLICY, *METRICS), proxies.issuer.token()
    before = scrape(host)

    assert by_http(serve, ALLOWED.name, token) == PASSED
    for name in ("a.example", "b.example"):
        assert by_connect(serve, name, token) == DENIED_BY_POLICY
    assert by_connect(serve, ALLOWED.name, None) == UNAUTHENTICATED

    after = scrape(host)
    assert after.keys() == before.keys()
    assert {name: value for name, value in after.items() if "decisions" in name and value} == {
        decisions("connect", "allow"): 1,
        decisions("request", "allow"): 1,
        decisions("connect", "deny", "not-allowed"): 2,
        decisions("connect", "deny", "unauthenticated"): 1,
    }
    assert (after["connections_total"], after["denials_total"]) == (1, 3)


def test_the_policy_in_force_and_refused_reloads_are_shown(proxies, fwctl, host):
    serve = proxies.make(POLICY, *METRICS).start()

    def shown():
        metrics = scrape(host)
        [info] = [name for name in metrics if name.startswith("policy_info")]
        return (info.split('"')[1], metrics["reload_failures_total"],
                metrics["last_reload_successful"])

    first = serve.log.wait_for(event="start")["policy_hash"]
    assert shown() == (first, 0, 1)
    serve.write({"network": {"alow": []}})
    assert fwctl("reload", serve.name).status != 0
    assert shown() == (first, 1, 0)

    serve.reload({"network": {"allow": ["other.example"]}})
    second = serve.log.records(event="policy")[-1]["policy_hash"]
    assert second != first and shown() == (second, 1, 1)
    fwctl.tolerate(GATE_STOPPED)
    serve.process.descendant("fwctl-gate").kill()
    serve.log.wait_for(event="restart")
    assert shown() == (second, 1, 1)


@pytest.mark.tools
def test_promtool_accepts_them(proxies, host):
    serve = proxies.make(POLICY, *METRICS, "--mode", "observe").start()
    assert by_http(serve, "other.example", None) == PASSED

    response = get(host, "/metrics")
    assert decisions("connect", "observe", "not-allowed") + " 1" in response.body
    assert response.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    subprocess.run(["promtool", "check", "metrics"], input=response.body, text=True, check=True)


def test_connections_are_measured_and_a_new_gate_goes_on_counting(proxies, fwctl, host, echo):
    fwctl.tolerate(GATE_STOPPED)
    serve = with_echo(proxies, echo).start()
    with opened(serve, ALLOWED.name, echo, None) as client:
        assert wire.echoes(client, b"x" * 1000)
        assert scrape(host)["open_connections"] == 1
    serve.log.wait_for(event="close")
    serve.process.descendant("fwctl-gate").kill()
    serve.log.wait_for(event="restart")

    after = scrape(host)
    assert after["open_connections"] == 0
    assert after["sent_bytes_total"] == after["received_bytes_total"] == 1000
    for name in ("dial_duration_seconds", "connection_duration_seconds"):
        assert after[name + '_bucket{le="3600"}'] == after[name + "_count"] == 1


@pytest.mark.parametrize("placement", ["shared", "pid"])
def test_a_fence_has_them_in_its_callers_network(fences, host, placement):
    fence = fences.make(placement).allow(ALLOWED.name).start(*METRICS)
    wire.ask(fence, "denied.example")
    assert scrape(host)[decisions("dns", "deny", "not-allowed")] == 1
    assert get(host, "/readyz").status == 200


def test_other_requests_get_errors(proxies, host):
    proxies.make(POLICY, *METRICS).start()
    assert get(host, "/healthz?verbose").status == 200
    assert get(host, "/healthz", "HEAD")[::2] == (200, "")
    assert get(host, "/").status == 404
    assert get(host, "/metrics", "POST").status == 405
    for junk in (b"\x16\x03\x01\r\n\r\n", b"GET /" + b"a" * 20000):
        with wire.connect(host, "127.0.0.1", PORT) as client:
            assert wire.exchange(client, junk).status == 400


def test_scrapers_that_stall_keep_nobody_out(proxies, host):
    serve = proxies.make(POLICY, *METRICS).start()
    with contextlib.ExitStack() as stack:
        stalled = [stack.enter_context(wire.connect(host, "127.0.0.1", PORT)) for _ in range(100)]
        stalled[-1].sendall(b"GET /healthz HT")

        assert get(host, "/readyz").status == 200
        assert by_http(serve, ALLOWED.name, None) == PASSED
        assert wire.has_ended(stalled[0])
        assert wire.exchange(stalled[-1], b"TP/1.0\r\n\r\n").status == 200


def test_the_proxy_does_not_dial_its_metrics_port(proxies, host):
    other = host.serve(servers.echo, "127.0.0.1").port
    serve = proxies.make({"network": {"allow": [f"localhost:{PORT}", f"localhost:{other}"]}},
                         *METRICS).start()
    for port, status in ((PORT, 403), (other, 200)):
        client, response = tunnel(serve, "localhost", port, None)
        client.close()
        assert response.status == status


def test_port_0_picks_one_and_the_unspecified_address_takes_both_families(proxies, fwctl, host):
    serve = proxies.make(POLICY, "--metrics", "[::]:0", port=0).start()
    serve.process.wait_for_stderr("listening")
    port, proxy_port = map(int, re.findall(r"http://\S+:(\d+)", serve.process.stderr))
    serve.proxy = ("127.0.0.1", proxy_port)

    assert by_http(serve, ALLOWED.name, None) == PASSED
    for address in ("127.0.0.1", "::1"):
        assert get(host, "/healthz", at=(address, port)).status == 200
    status = json.loads(fwctl("status", "--json").stdout)
    assert status["metrics"] == f"http://[::]:{port}/metrics"


def test_replicas_cannot_share_a_metrics_port(proxies):
    proxies.make(POLICY, *METRICS).start()
    second = proxies.make(POLICY, *METRICS).spawn().wait()
    assert second.status == 1 and "--metrics" in second.stderr


def test_it_is_not_ready_while_the_log_cannot_be_written(proxies, host):
    disk = host.scratch / "disk"
    host.shell('mkdir "$1"; mount -t tmpfs -o size=64k tmpfs "$1"', disk)
    serve = proxies.make(POLICY, *METRICS)
    serve.log = AuditLog(disk / "audit.jsonl")
    serve.start()
    filler = host.path(disk / "filler")
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(1 << 20))

    wait_until(lambda: by_http(serve, "denied.example", None) and not scrape(host)["log_writable"],
               lambda: "the log to fill its last page")
    assert (get(host, "/readyz").status, get(host, "/healthz").status) == (503, 200)
    filler.unlink()
    wait_until(lambda: get(host, "/readyz").status == 200, lambda: "the log to work")


def test_during_the_delay_it_is_not_ready_but_accepts(proxies, fwctl, host):
    serve = proxies.make(POLICY, *METRICS, "--drain-delay", "1h").start()
    assert get(host, "/readyz").status == 200

    serve.process.popen.terminate()
    serve.process.wait_for_stderr("draining")
    wait_until(lambda: get(host, "/readyz").status == 503, lambda: "/readyz to fail")
    assert get(host, "/healthz").status == 200
    assert by_http(serve, ALLOWED.name, None) == PASSED

    serve.process.popen.send_signal(signal.SIGINT)
    serve.process.check()
    fwctl("verify", serve.log.path).check()


def test_a_connection_that_was_made_before_it_stopped_listening_is_served(proxies, host, echo):
    serve = with_echo(proxies, echo, "--drain-delay", "0", "--drain-timeout", "1h").start()
    with wire.connect(serve, *serve.proxy) as client:
        serve.process.popen.terminate()
        wait_until(lambda: is_refused(serve), lambda: "the port to close")
        target = f"{ALLOWED.name}:{echo}"
        assert wire.exchange(
            client, wire.request(target, method="CONNECT", target=target)).status == 200
        assert wire.echoes(client)
    serve.process.check()


@pytest.mark.slow
def test_replicas_that_share_a_port_lose_no_connection_as_they_come_and_go(proxies):
    def knock(serve):
        while not done.is_set():
            assert by_connect(serve, "denied.example", None) == DENIED_BY_POLICY

    done, old = threading.Event(), proxies.make(POLICY, "--quiet").start()
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        clients = [pool.submit(knock, old) for _ in range(8)]
        try:
            for _ in range(4):
                new = proxies.make(POLICY, "--quiet").start()
                old.stop().check()
                old = new
        finally:
            done.set()
    for client in clients:
        client.result()


def test_a_gate_that_dies_ends_the_drain(proxies, fwctl):
    fwctl.tolerate(GATE_STOPPED)
    serve = proxies.make(POLICY, "--drain-delay", "1h").start()
    gate = serve.process.descendant("fwctl-gate")
    serve.process.popen.terminate()
    serve.process.wait_for_stderr("draining")
    assert not is_dead(gate)

    gate.kill()
    assert serve.process.wait().status == 1
    fwctl("verify", serve.log.path).check()


def test_down_ends_it_at_once(proxies, fwctl, echo):
    serve = with_echo(proxies, echo, "--drain-timeout", "1h").start()
    with opened(serve, ALLOWED.name, echo, None) as client:
        fwctl("down").check()
        assert wire.has_ended(client)
    serve.process.check()
    fwctl("verify", serve.log.path).check()
