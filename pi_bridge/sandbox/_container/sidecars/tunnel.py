"""This machine's end of a `relay`: each connection inside arrives here as a stream."""

import math
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path

import trio

from pi_bridge.errors import ExecError
from pi_bridge.sandbox._container.engine import ANSWER_SECONDS
from pi_bridge.sandbox._container.sidecars import Sidecars
from pi_bridge.sandbox._container.sidecars.relay import CLOSE, DATA, HEAD, OPEN, READY, TAKEN
from pi_bridge.sandbox._shell.connection import ShellConnection

Handler = Callable[[trio.abc.HalfCloseableStream], Awaitable[None]]

_EXIT_SECONDS = 30


class Tunnel:
    def __init__(self, connection: ShellConnection, handlers: list[Handler]) -> None:
        self._connection, self._handlers = connection, handlers
        self._streams: dict[int, _Stream] = {}
        self._unread = bytearray()
        # One task writes, so that no cancellation leaves half a frame.
        self._outbox, self._unsent = trio.open_memory_channel[bytes](math.inf)
        self._scope = trio.CancelScope()

    @classmethod
    async def open(cls, sidecars: Sidecars, handlers: Mapping[tuple[str, int], Handler]) -> "Tunnel":
        """Start a relay, and return once it listens at each of these addresses."""
        command = await sidecars.command("relay", *(str(word) for address in handlers for word in address))
        connection = ShellConnection.spawn(command, cwd=Path("/"), env=sidecars.engine.env)
        tunnel = cls(connection, list(handlers.values()))
        try:
            with trio.move_on_after(ANSWER_SECONDS), suppress(EOFError):
                if await tunnel._read(HEAD.size) == HEAD.pack(READY, 0, 0):
                    return tunnel
        except BaseException:
            await tunnel.close()
            raise
        raise ExecError(f"The container's proxy did not start: {await connection.close(1) or 'no answer'}")

    @property
    def is_open(self) -> bool:
        return not self._connection.ended

    async def serve(self) -> None:
        """Runs until `close`, or until the relay ends."""
        with self._scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._write)
                with suppress(EOFError):
                    while True:
                        kind, number, size = HEAD.unpack(await self._read(HEAD.size))
                        payload = await self._read(size)
                        if kind == OPEN:
                            self._streams[number] = _Stream(self, number)
                            nursery.start_soon(self._handlers[int(payload)], self._streams[number])
                        elif kind == CLOSE:
                            self._streams.pop(number).end()
                        else:
                            self._streams[number].receive(kind, payload)
                nursery.cancel_scope.cancel()

    async def close(self) -> None:
        self._scope.cancel()
        await self._connection.close(_EXIT_SECONDS)

    def send(self, kind: int, number: int, payload: bytes = b"") -> None:
        self._outbox.send_nowait(HEAD.pack(kind, number, len(payload)) + payload)

    async def _write(self) -> None:
        async for frame in self._unsent:
            await self._connection.send(frame)

    async def _read(self, size: int) -> bytes:
        while len(self._unread) < size:
            received = await self._connection.receive()
            if not received:
                raise EOFError
            self._unread += received
        data = bytes(self._unread[:size])
        del self._unread[:size]
        return data


class _Stream(trio.abc.HalfCloseableStream):
    def __init__(self, tunnel: Tunnel, number: int) -> None:
        self._tunnel, self._number = tunnel, number
        self._inbox, self._arrived = trio.open_memory_channel[bytes](math.inf)
        self._unread = b""
        self._taken = trio.Event()
        self._has_ended = False

    def receive(self, kind: int, payload: bytes) -> None:
        if kind == TAKEN:
            self._taken.set()
        elif payload and not self._has_ended:
            self._inbox.send_nowait(payload)
        else:
            self._inbox.close()

    def end(self) -> None:
        self._has_ended = True
        self._inbox.close()
        self._taken.set()

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        if not self._unread:
            with suppress(trio.EndOfChannel):
                self._unread = await self._arrived.receive()
                self._tunnel.send(TAKEN, self._number)
        data = self._unread[:max_bytes]
        self._unread = self._unread[len(data) :]
        return data

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        if self._has_ended:
            raise trio.BrokenResourceError
        if data:
            self._taken = trio.Event()
            self._tunnel.send(DATA, self._number, bytes(data))
            await self._taken.wait()

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.checkpoint()

    async def send_eof(self) -> None:
        self._tunnel.send(DATA, self._number)

    async def aclose(self) -> None:
        self._tunnel.send(CLOSE, self._number)
        self.end()
