"""A script: `relay.py ADDRESS PORT...` listens there, and carries each connection over its input and output.

A frame is a kind, the number of a connection, and a payload. Each side waits for the answer to one frame of
data before it sends the next, so a slow connection holds up no other. Empty data ends one direction.
"""

import asyncio
import itertools
import os
import struct
import sys
from contextlib import suppress
from functools import partial

HEAD = struct.Struct("!BII")
READY, OPEN, DATA, TAKEN, CLOSE = range(5)
FRAME_BYTES = 256 * 1024
MOST_CONNECTIONS = 256


def send(kind: int, number: int, payload: bytes = b"") -> None:
    sys.stdout.buffer.write(HEAD.pack(kind, number, len(payload)) + payload)
    sys.stdout.buffer.flush()


class RelayConnection:
    def __init__(self, number: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._number, self._reader, self._writer = number, reader, writer
        self._inbox: asyncio.Queue[bytes] = asyncio.Queue()
        self._taken = asyncio.Semaphore(0)
        self._tasks = [asyncio.create_task(self._outward()), asyncio.create_task(self._inward())]

    def receive(self, kind: int, payload: bytes) -> None:
        if kind == DATA:
            self._inbox.put_nowait(payload)
        elif kind == TAKEN:
            self._taken.release()
        else:
            self._cancel()

    async def finish(self) -> None:
        with suppress(OSError, asyncio.CancelledError):
            await asyncio.gather(*self._tasks)
        self._cancel()
        self._writer.close()
        send(CLOSE, self._number)

    def _cancel(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def _outward(self) -> None:
        while data := await self._reader.read(FRAME_BYTES):
            send(DATA, self._number, data)
            await self._taken.acquire()
        send(DATA, self._number)

    async def _inward(self) -> None:
        while data := await self._inbox.get():
            self._writer.write(data)
            await self._writer.drain()
            send(TAKEN, self._number)
        self._writer.write_eof()


async def main(words: list[str]) -> None:
    connections: dict[int, RelayConnection] = {}
    numbers, room = itertools.count(), asyncio.Semaphore(MOST_CONNECTIONS)

    async def carry(place: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async with room:
            number = next(numbers) % 2**32
            send(OPEN, number, b"%d" % place)
            connections[number] = RelayConnection(number, reader, writer)
            await connections[number].finish()
            del connections[number]

    for place, (address, port) in enumerate(zip(words[::2], words[1::2], strict=True)):
        await asyncio.start_server(partial(carry, place), address, int(port), limit=FRAME_BYTES, backlog=1024)
    frames = asyncio.StreamReader(FRAME_BYTES)
    await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(frames), sys.stdin
    )
    send(READY, 0)
    with suppress(asyncio.IncompleteReadError):
        while True:
            kind, number, size = HEAD.unpack(await frames.readexactly(HEAD.size))
            payload = await frames.readexactly(size)
            if number in connections:
                connections[number].receive(kind, payload)
    os._exit(0)  # at once, whatever is still open


if __name__ == "__main__":
    try:
        asyncio.run(main(sys.argv[1:]))
    except OSError as error:
        sys.exit(str(error))
