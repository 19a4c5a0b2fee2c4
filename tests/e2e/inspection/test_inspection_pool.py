"""The streams of one client connection share origin connections, and nobody else's do."""

import collections
import contextlib
import json
import socket
import ssl

import pytest
from h2.errors import ErrorCodes
from h2.events import RequestReceived, StreamEnded, StreamReset
from h2.settings import SettingCodes
from hyperframe import frame

from lab import https, origin, wire
from lab.certificates import Authority
from lab.fwctl import allowing
from lab.https import HTTP1, HTTP2
from lab.origin import Origin
from lab.plan import ALLOWED, INTRANET, OTHER
from lab.serve import opened
from lab.waiting import wait_until

pytest_plugins = ["lab.serve"]

HOST = f"{ALLOWED.name}:{origin.PORT}"
RULE = {"host": ALLOWED.name, "ports": [443, origin.PORT], "methods": ["GET", "POST"]}


@pytest.fixture
def sandbox(fwctl):
    return fwctl.sandbox(policy=allowing(RULE))


def connect(sandbox):
    return https.connect(sandbox, HTTP2, port=origin.PORT)


def hold(request):
    return None if request.target.startswith("/held") else origin.greet(request)


def ask_held(client, server, count):
    total = len(server.requests) + count
    streams = [client.ask("/held") for _ in range(count)]
    wait_until(lambda: len(server.requests) == total, f"{total} requests")
    return streams


def ask_during_the_dial(client, server, count):
    """The denial shows that the gate has read the requests before it."""
    server.may_shake_hands.clear()
    before = len(server.server.visits)
    streams = [client.ask(f"/{number}") for number in range(count)]
    assert client.fetch("PUT").status == 403
    wait_until(lambda: len(server.server.visits) > before, "a dial")
    return streams


def statuses(client, streams):
    return [client.response(stream).status for stream in streams]


def test_a_thousand_streams_take_a_connection_for_each_of_the_clients(sandbox, internet):
    server = Origin(internet, HTTP2, hold)
    for client in [connect(sandbox) for _ in range(10)]:
        ask_held(client, server, 100)
    assert len(server.server.visits) == 10
    conns = [record["conn"] for record in sandbox.log.records(event="connect")]
    assert collections.Counter(record["conn"] for record in sandbox.log.records(event="request")
                               ) == dict.fromkeys(conns, 100)


def test_streams_wait_for_a_dial_and_one_close_counts_them_all(sandbox, internet):
    server = Origin(internet, HTTP2)
    with connect(sandbox) as client:
        assert client.fetch("GET", "/0").status == 200
    alone = sandbox.log.wait_for(event="close")
    with connect(sandbox) as client:
        streams = ask_during_the_dial(client, server, 10)
        server.may_shake_hands.set()
        assert statuses(client, streams) == [200] * 10
    assert len(server.finished()) == 11 and len(server.server.visits) == 2
    sandbox.stop()
    _, shared = sandbox.log.records(event="close")
    assert (shared["bytes_out"], shared["bytes_in"], shared.get("error")) == (
        10 * alone["bytes_out"], 10 * alone["bytes_in"], None)


def test_those_who_wait_outlast_the_stream_that_dials(sandbox, internet):
    server = Origin(internet, HTTP2)
    with connect(sandbox) as client:
        first, *others, last = ask_during_the_dial(client, server, 10)
        client.reset(last)
        client.reset(first)
        wait_until(lambda: len(server.server.visits) == 2, "another dial")
        server.may_shake_hands.set()
        assert statuses(client, others) == [200] * 8
    assert len(server.finished()) == 8 and len(server.server.visits) == 2
    assert len(sandbox.log.records(event="request", verdict="allow")) == 10


def test_a_dial_that_fails_is_explained_to_all_who_waited(sandbox, host, internet):
    server = Origin(internet, HTTP2,
                    identity=Authority(host.scratch / "unknown").issue(ALLOWED.name))
    with connect(sandbox) as client:
        streams = ask_during_the_dial(client, server, 5)
        server.may_shake_hands.set()
        assert statuses(client, streams) == [502] * 5
    assert server.finished() == []


def test_nobody_waits_for_an_origin_that_is_known_to_have_only_http1(sandbox, internet):
    server = Origin(internet, HTTP1)
    with connect(sandbox) as client:
        streams = ask_during_the_dial(client, server, 5)
        server.may_shake_hands.set()
        assert statuses(client, streams) == [200] * 5
    with connect(sandbox) as client:
        streams = ask_during_the_dial(client, server, 5)
        wait_until(lambda: len(server.server.visits) == 10, "each stream to dial")
        server.may_shake_hands.set()
        assert statuses(client, streams) == [200] * 5


@pytest.mark.parametrize("is_known", [True, False], ids=["announced", "refused"])
def test_streams_past_the_origins_limit_get_further_connections(sandbox, internet, is_known):
    def answer(request):
        if request.target == "/first":
            return origin.greet(request)
        if sum(other.connection is request.connection for other in accepted) == 4:
            return ErrorCodes.REFUSED_STREAM
        accepted.append(request)

    accepted = []
    server = Origin(internet, HTTP2, answer, settings={SettingCodes.MAX_CONCURRENT_STREAMS: 4})
    with connect(sandbox) as client:
        if is_known:
            assert client.fetch("GET", "/first").status == 200
        for number in range(12):
            client.ask(f"/{number}")
        wait_until(lambda: len(accepted) == 12, "every request to be accepted")
        assert len({request.target for request in accepted}) == 12
        assert len(server.server.visits) == 3
        assert not is_known or len(server.requests) == 13


def test_after_a_goaway_old_streams_go_on_and_refused_ones_move(sandbox, internet):
    def answer(request):
        if request.target == "/late" and request.connection is server.requests[0].connection:
            return frame.GoAwayFrame(0, server.requests[0].stream).serialize()
        return hold(request)

    server = Origin(internet, HTTP2, answer)
    with connect(sandbox) as client:
        ask_held(client, server, 1)
        assert client.fetch("POST", "/late", body=b"a").status == 200
        assert client.fetch().status == 200
        assert (client.resets, server.server.results, len(server.server.visits)) == ({}, [], 2)
    assert [request.body for request in server.requests] == [b"", b"a", b"a", b""]


def test_a_stream_that_is_cancelled_or_denied_ends_no_other(sandbox, internet):
    server = Origin(internet, HTTP2, hold)
    with connect(sandbox) as client:
        _, cancelled = ask_held(client, server, 2)
        client.reset(cancelled)
        wait_until(lambda: server.requests[1].is_reset, "the reset to arrive")
        assert [client.fetch(method).status for method in ("GET", "PUT", "GET")] == [200, 403, 200]
        assert not server.requests[0].is_reset and client.resets == {}
    assert len(server.finished()) == 4 and len(server.server.visits) == 1


class ResetWatcher(Origin):
    """A connection's result is whether it was reset, which Python's TLS takes for a plain end."""

    def _serve(self, connection):
        tcp_close = 7
        with contextlib.suppress(OSError):
            super()._serve(connection)
        return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == tcp_close


def test_a_cut_stream_resets_the_connection_though_an_idle_one_leaves_last(sandbox, internet):
    """After a plain close, the kernel would go on delivering the upload."""
    server = ResetWatcher(internet, HTTP2)
    with connect(sandbox) as client:
        client.start(client.head("POST"), end=False)
        wait_until(lambda: server.requests, "the head to arrive")
        assert client.fetch().status == 200
    assert server.server.result() and len(server.server.visits) == 1


def test_a_request_that_is_denied_midway_resets_the_connection(sandbox, internet):
    server = ResetWatcher(internet, HTTP2)
    with https.connect(sandbox, HTTP1, port=origin.PORT) as client:
        client.offer(f"POST / HTTP/1.1\r\nHost: {HOST}\r\nTransfer-Encoding: chunked\r\n\r\n"
                     "1\r\na\r\n".encode())
        wait_until(lambda: server.requests and server.requests[0].body, "the body to begin")
        client.offer(b"no chunk\r\n")
        assert client.response().status == 403
        assert server.server.result()


def test_a_lone_download_gets_a_window_for_a_long_path(sandbox, internet):
    class Filler(Origin):
        """Each request has it fill the first one's window, and stands for a round trip."""
        sent = window = 0

        def _take(self, connection, session, streams, event):
            if not isinstance(event, RequestReceived):
                return
            self.window = session.local_flow_control_window(1)
            while event.stream_id > 1 and self.window < wide and (
                    size := min(session.local_flow_control_window(1), 16384)):
                session.send_data(1, bytes(size))
                self.sent += size
            session.send_headers(event.stream_id, [(":status", "200")], event.stream_id > 1)

    server, wide = Filler(internet, HTTP2), 8 << 20
    with connect(sandbox) as client:
        download = client.ask("/")
        wait_until(lambda: server.window, "the request to arrive")
        for _ in range(20):
            assert client.fetch().status == 200
            client.read_until(lambda: len(client.bodies[download]) == server.sent)
    assert server.window >= wide


def test_parallel_transfers_of_curl_arrive_whole(sandbox, internet, host):
    content = bytes(range(251)) * 20_000
    host.put("sent", content)
    (internet.web.files / "large").write_bytes(content)
    sandbox.run("sh", "-ec", """
        curl -fsS --http2 --parallel -o 'got#1' "$0?[1-8]"
        for file in got?; do cmp sent $file; done; test -e got8""",
                f"https://{ALLOWED.name}/files/large").check()
    assert len(sandbox.log.records(event="connect")) == 1


def test_a_stalled_download_holds_up_no_other(sandbox, internet):
    content = "0123456789abcdef" * (1 << 17)
    (internet.web.files / "large").write_text(content)
    with https.connect(sandbox, HTTP2) as client:
        client.send(frame.SettingsFrame(0, {frame.SettingsFrame.INITIAL_WINDOW_SIZE: 1000}))
        stalled, moving = client.ask("/files/large"), client.ask("/files/large")
        for stream in moving, stalled:
            client.read_until(lambda: len(client.bodies[stream]) == 1000)
            assert client.fetch().status == 200
            client.send(frame.WindowUpdateFrame(stream, len(content)))
            assert client.response(stream).body == content
    assert len(sandbox.log.records(event="connect")) == 1


def test_a_stalled_upload_holds_up_no_other(sandbox, internet):
    server = Origin(internet, HTTP2, settings={SettingCodes.INITIAL_WINDOW_SIZE: 0})
    with connect(sandbox) as client:
        assert client.fetch().status == 200
        client.send_body(client.start(client.head("POST"), end=False), b"a" * 200_000)
        wait_until(lambda: len(server.requests) == 2, "the head to arrive")
        assert client.fetch().status == 200
    assert server.finished()[1].body == b"" and len(server.server.visits) == 1


def test_an_upload_goes_on_while_its_own_answer_is_stalled(sandbox, internet):
    class Talker(Origin):
        """Answers at once, and keeps the window full while it reads."""

        def _take(self, connection, session, streams, event):
            if isinstance(event, RequestReceived):
                session.send_headers(1, [(":status", "200")])
            if not isinstance(event, StreamEnded):
                super()._take(connection, session, streams, event)
            while streams and (size := min(session.local_flow_control_window(1), 16384)):
                session.send_data(1, bytes(size))

    server, body = Talker(internet, HTTP2), b"a" * 200_000
    with connect(sandbox) as client:
        client.send(frame.SettingsFrame(0, {frame.SettingsFrame.INITIAL_WINDOW_SIZE: 1000}))
        stream = client.start(client.head("POST"), end=False)
        client.read_until(lambda: len(client.bodies[stream]) == 1000)
        client.send_body(stream, body)
        wait_until(lambda: server.requests[0].body == body, "the whole upload")


@pytest.mark.parametrize("unended", ["request", "response"])
def test_no_request_waits_behind_a_stream_that_is_answered_but_open(sandbox, internet, unended):
    class Hasty(Origin):
        def _take(self, connection, session, streams, event):
            if isinstance(event, RequestReceived):
                session.send_headers(event.stream_id, [(":status", "200"), ("content-length", "0")],
                                     end_stream=unended != "response")
            elif isinstance(event, StreamReset):
                resets.append(event.stream_id)

    resets = []
    Hasty(internet, HTTP2, settings={SettingCodes.INITIAL_WINDOW_SIZE: 0})
    body = b"a" if unended == "request" else b""
    with connect(sandbox) as client:
        assert client.fetch().status == 200
        assert [client.fetch("POST", body=body).status for _ in range(5)] == [200] * 5
        if unended == "response":
            wait_until(lambda: 1 in resets, "the gate to give up the first stream")


def test_a_stream_that_joined_is_told_of_a_hang_up_as_on_any_kept_connection(sandbox, internet):
    def answer(request):
        if request.target != "/last":
            return hold(request)
        raise ConnectionAbortedError

    server = Origin(internet, HTTP2, answer)
    with connect(sandbox) as client:
        assert client.fetch().status == 200
        streams = [*ask_held(client, server, 2), client.ask("/last")]
        assert statuses(client, streams) == [None] * 3
        assert set(client.resets) == set(streams)


@pytest.mark.parametrize("sent", [
    bytes(9), frame.HeadersFrame(1, b"", flags=["END_HEADERS"]).serialize(),
], ids=["data-with-no-stream", "head-with-no-status"])
def test_an_origins_malformed_frame_is_named_as_the_cause(sandbox, internet, sent):
    Origin(internet, HTTP2, lambda _: sent)
    with connect(sandbox) as client:
        response = client.fetch()
    assert response.status == 502 and "Protocol error" in response.body


def skip_frame(connection):
    received, length = frame.Frame.parse_frame_header(memoryview(wire.read(connection, 9)))
    wire.read(connection, length)
    return received


def test_an_origin_that_asks_for_frames_and_reads_none_is_dropped(sandbox, internet):
    class Pusher(Origin):
        """Until it acknowledges the gate's SETTINGS, each promise earns it a reset."""

        def _speak_http2(self, connection):
            connection.sendall(frame.SettingsFrame(0).serialize())
            wire.read(connection, len(https.PREFACE))
            while not isinstance(skip_frame(connection), frame.HeadersFrame):
                pass
            head = frame.PushPromiseFrame(1, 2, flags=["END_HEADERS"]).serialize()[:-4]
            for first in range(2, 1 << 22, 1 << 14):
                connection.sendall(b"".join(head + stream.to_bytes(4, "big")
                                            for stream in range(first, first + (1 << 14), 2)))

    Pusher(internet, HTTP2)
    with connect(sandbox) as client:
        response = client.fetch()
    assert response.status == 502 and "Protocol error" in response.body


def test_only_the_stream_that_asks_for_a_secret_carries_it(fwctl, internet):
    server = Origin(internet, HTTP2, hold)
    sandbox = fwctl.sandbox(env={"KEY": "lab-value-90b3"}, policy=allowing(
        HOST, secrets=[{"env": "KEY", "hosts": [ALLOWED.name]}]))
    with connect(sandbox) as client:
        client.start(client.head("GET", "/held", "authorization: fwctl-placeholder-KEY"))
        assert client.fetch().status == 200
        assert client.fetch("GET", "/", "authorization: another").status == 403
    assert [request.values("authorization") for request in server.finished()] == [
        ["lab-value-90b3"], []]
    assert len(server.server.visits) == 1


def test_each_client_has_its_own_connection_budget_and_token(proxies, host, internet):
    def client_of(name):
        context = ssl.create_default_context(cafile=authority)
        context.set_alpn_protocols([HTTP2])
        tunnel = opened(serve, ALLOWED.name, origin.PORT, proxies.issuer.token(name))
        return https.Http2(context.wrap_socket(tunnel, server_hostname=ALLOWED.name), HOST)

    def arrived(name):
        return [request for request in server.requests if request.target == f"/{name}"]

    server, authority = Origin(internet, HTTP2, hold), host.scratch / "ca.pem"
    policy = allowing(RULE | {"upload": "10KiB"})
    serve = proxies.signed(policy, "--ca-export", authority)
    with client_of("a") as a, client_of("b") as b:
        for name, client in ("a", a), ("b", b):
            ask_held(client, server, 2)
            assert [client.fetch("POST", f"/{name}", body=b"x" * 4000).status
                    for _ in range(3)] == [200, 200, 403]
        (of_a,), (of_b,) = ({request.connection for request in arrived(name)} for name in "ab")
        assert of_a is not of_b and len(server.server.visits) == 2

        serve.reload(policy | {"revoked": ["a"]})
        server.server.result()
        assert a.fetch("GET", "/a").status in (None, 403)
        assert b.fetch("GET", "/b").status == 200
        assert (len(arrived("a")), arrived("b")[-1].connection) == (2, of_b)
    for connect_record in serve.log.records(event="connect", verdict="allow"):
        assert {record["client"] for record in serve.log.records(conn=connect_record["conn"])
                } == {connect_record["client"]}


@pytest.mark.parametrize("policy", [
    allowing({"host": OTHER.name, "inspect": True}),
    {"network": {"allow": [RULE], "deny": [f"{address}:{origin.PORT}" for address in
                                           (ALLOWED.ipv4, f"[{ALLOWED.ipv6}]")]}},
], ids=["rule", "address"])
def test_a_shared_connection_ends_with_what_allowed_it(fences, internet, policy):
    server, fence = Origin(internet, HTTP2, hold), fences.make("run").allow(RULE).start()
    with connect(fence.place) as client:
        ask_held(client, server, 3)
        assert client.fetch().status == 200
        fence.write(json.dumps(policy))
        fence.reload().check()
        assert len(server.finished()) == 4
        assert client.fetch().status == 403
        assert "no longer allows" in fence.log.wait_for(event="close")["error"]
        fence.allow(RULE).reload().check()
        assert client.fetch().status == 200
    assert len(server.finished()) == 5 and len(server.server.visits) == 2


def test_a_stream_joins_only_at_an_address_that_was_vetted_for_it(sandbox, internet, host):
    def move_to(address):
        before = wire.resolve(sandbox, ALLOWED.name)
        host.write("/etc/hosts", f"{address} {ALLOWED.name}\n")
        wait_until(lambda: wire.resolve(sandbox, ALLOWED.name) != before, "the new address")

    server = Origin(internet, HTTP2, hold)
    with connect(sandbox) as client:
        ask_held(client, server, 1)
        move_to(OTHER.ipv4)
        ask_held(client, server, 1)
        assert server.server.visits[1:] == [OTHER.ipv4]
        move_to(INTRANET.ipv4)
        assert client.fetch().status == 403
        sandbox.log.wait_for(event="request", reason="private-address")
    assert len(server.finished()) == 2
