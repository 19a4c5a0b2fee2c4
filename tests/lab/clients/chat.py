"""chat.py URL WORD...: sends each word over a WebSocket, and prints its answer."""

import asyncio
import sys

import websockets


async def main(url, *words):
    async with websockets.connect(url, close_timeout=0.1) as connection:
        for word in words:
            await connection.send(word)
            print(await connection.recv())


asyncio.run(main(*sys.argv[1:]))
