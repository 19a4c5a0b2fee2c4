"""A gRPC service whose messages are plain bytes, and its client.

    rpc.py serve PORT CERTIFICATE KEY
    rpc.py call HOST:PORT
"""

import concurrent.futures
import json
import pathlib
import queue
import sys

import grpc


def shout(message, context):
    context.set_trailing_metadata([("x-length", str(len(message)))])
    return message.upper()


def refuse(_message, context):
    context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")


def chat(messages, _context):
    return (message.upper() for message in messages)


def serve(port, certificate, key):
    server = grpc.server(concurrent.futures.ThreadPoolExecutor())
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("lab.Echo", {
        "Shout": grpc.unary_unary_rpc_method_handler(shout),
        "Refuse": grpc.unary_unary_rpc_method_handler(refuse),
        "Chat": grpc.stream_stream_rpc_method_handler(chat),
    })])
    identity = pathlib.Path(key).read_bytes(), pathlib.Path(certificate).read_bytes()
    server.add_secure_port(f"[::]:{port}", grpc.ssl_server_credentials([identity]))
    server.start()
    print("ready", flush=True)
    server.wait_for_termination()


def failure(channel, method):
    error = channel.unary_unary(method).future(b"", timeout=15).exception()
    return error.code().name, error.details()


def take_turns(channel):
    """Each message is sent only once the one before has been answered."""
    outgoing = queue.SimpleQueue()
    replies = channel.stream_stream("/lab.Echo/Chat")(iter(outgoing.get, None), timeout=15)
    heard = []
    for word in (b"one", b"two", b"three"):
        outgoing.put(word)
        heard.append(next(replies).decode())
    outgoing.put(None)
    return heard + list(replies), replies.code().name


def call(target):
    with grpc.secure_channel(target, grpc.ssl_channel_credentials()) as channel:
        reply, unary = channel.unary_unary("/lab.Echo/Shout").with_call(b"a" * 2000000, timeout=15)
        print(json.dumps({
            "unary": [reply.count(b"A"), dict(unary.trailing_metadata())],
            "refused": failure(channel, "/lab.Echo/Refuse"),
            "denied": failure(channel, "/lab.Admin/Erase")[0],
            "chat": take_turns(channel),
        }))


{"serve": serve, "call": call}[sys.argv[1]](*sys.argv[2:])
