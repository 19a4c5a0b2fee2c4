"""The workload behind fwctl.Sandbox: it makes sockets and runs commands when the test asks.

Its standard input is a SOCK_SEQPACKET socket, and it exits when that closes. Each request and
reply is one JSON message, with descriptors attached.
"""

import json
import os
import socket
import subprocess


def given_environment():
    """What fwctl passed. os.environ differs, since Python adds LC_CTYPE to it."""
    with open("/proc/self/environ") as file:
        return dict(entry.split("=", 1) for entry in file.read().split("\0") if entry)


def make_socket(channel, _descriptors, arguments):
    try:
        with socket.socket(*arguments) as made:
            reply(channel, 0, [made.fileno()])
    except OSError as error:
        reply(channel, error.errno)


def run(channel, descriptors, arguments):
    stdin, stdout, stderr = descriptors
    reply(channel, subprocess.call(arguments, stdin=stdin, stdout=stdout, stderr=stderr,
                                   env=given_environment()))


def reply(channel, value, descriptors=()):
    socket.send_fds(channel, [json.dumps(value).encode()], descriptors)


def main():
    channel = socket.socket(fileno=0)
    reply(channel, given_environment())
    while True:
        message, descriptors, _, _ = socket.recv_fds(channel, 1 << 17, 3)
        if not message:
            return
        action, arguments = json.loads(message)
        {"socket": make_socket, "run": run}[action](channel, descriptors, arguments)
        for descriptor in descriptors:
            os.close(descriptor)


if __name__ == "__main__":
    main()
