"""Usage: far_relay.py ADDRESS ROUND_TRIP_MS FOLDER COMMAND...

Puts the server that COMMAND starts, at FOLDER/origin, a round trip away from port 443 of ADDRESS,
on a kernel that may have no netem. The kernel accepts at once, so a connection's first bytes also
wait the round trip of TCP's handshake. FOLDER/visits gets a byte for each connection.

At FOLDER/together, it answers a request for /together/N once N of them have come.
"""

import asyncio
import contextlib
import pathlib
import subprocess
import sys

ADDRESS, ONE_WAY, FOLDER = sys.argv[1], int(sys.argv[2]) / 2000, pathlib.Path(sys.argv[3])
PAGE = b"0123456789abcdef" * 64

held: list[asyncio.StreamWriter] = []


async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter, start: float) -> None:
    loop, queue = asyncio.get_running_loop(), asyncio.Queue()

    async def deliver() -> None:
        while True:
            due, data = await queue.get()
            await asyncio.sleep(due - loop.time())
            if not data or sink.is_closing():
                return sink.close()
            sink.write(data)

    delivery = asyncio.create_task(deliver())
    with contextlib.suppress(ConnectionError):
        while data := await source.read(1 << 20):
            queue.put_nowait((max(loop.time(), start) + ONE_WAY, data))
    queue.put_nowait((loop.time() + ONE_WAY, b""))
    await delivery


async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    connected = asyncio.get_running_loop().time() + 2 * ONE_WAY
    with open(FOLDER / "visits", "ab") as visits:
        visits.write(b".")
    far_reader, far_writer = await asyncio.open_unix_connection(FOLDER / "origin")
    await asyncio.gather(carry(reader, far_writer, connected), carry(far_reader, writer, 0))


async def hold(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    target = (await reader.readuntil(b"\r\n\r\n")).split()[1]
    held.append(writer)
    if len(held) >= int(target.rpartition(b"/")[2]):
        for waiting in held:
            waiting.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(PAGE), PAGE))
            waiting.close()
        held.clear()


async def main() -> None:
    (FOLDER / "visits").touch()
    await asyncio.start_unix_server(hold, FOLDER / "together", backlog=4096)
    server = subprocess.Popen(sys.argv[4:])
    while not (FOLDER / "origin").exists():
        if server.poll() is not None:
            sys.exit("the server did not start")
        await asyncio.sleep(0.01)
    await (await asyncio.start_server(relay, ADDRESS, 443, backlog=4096)).serve_forever()


asyncio.run(main())
