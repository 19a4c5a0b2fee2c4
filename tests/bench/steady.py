"""Asks the resolver argv[1] for the name argv[2] each millisecond.

For each line on standard input, it prints the longest wait since the last one, in milliseconds.
"""

import os
import select
import socket
import sys
import time

labels = b"".join(bytes([len(label)]) + label for label in sys.argv[2].encode().split(b"."))
query = b"\0\1\1\0\0\1\0\0\0\0\0\0" + labels + b"\0\0\1\0\1"
resolver = socket.socket(type=socket.SOCK_DGRAM)
resolver.settimeout(10)
resolver.connect((sys.argv[1], 53))
longest = 0.0
while True:
    start = time.monotonic()
    resolver.send(query)
    if resolver.recv(512)[6:8] != b"\0\1":
        sys.exit("a reply has no answer")
    longest = max(longest, time.monotonic() - start)
    if select.select([0], [], [], 0.001)[0]:
        if not os.read(0, 1):
            break
        print(longest * 1e3, flush=True)
        longest = 0.0
