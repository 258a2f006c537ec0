"""Passes on what a job prints to a pipe of its own, which a process in the background may go on holding."""

import io
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TypeVar

import trio

from pi_bridge.sandbox._backend import Output
from pi_bridge.sandbox._shell import connection

T = TypeVar("T")

_LAST_OUTPUT_SECONDS = 0.1
_PIPE_BYTES = 2**20


async def relay(reader: io.FileIO, output: Output, wait: Callable[[], Awaitable[T]]) -> T:
    """Pass on a pipe's bytes until it ends, or until shortly after `wait` has returned.

    Only the wait for more is ever cut short, so a slow `output` loses nothing.
    """
    reading = trio.CancelScope()
    results: list[T] = []

    async def wait_for_job() -> None:
        results.append(await wait())
        reading.deadline = trio.current_time() + _LAST_OUTPUT_SECONDS

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(wait_for_job)
            while not reader.closed:
                with trio.CancelScope(deadline=reading.deadline) as reading:
                    data = await connection.receive(reader)
                if reading.cancelled_caught:
                    # A busy loop may not have come to all that the job printed before it ended.
                    rest = None if reader.closed else reader.read(_PIPE_BYTES)
                    if rest:
                        await output(rest)
                    break
                if data:
                    await output(data)
                else:
                    connection.close(reader)
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from None
    return results[0]


class OutputPipes:
    """Keeps reading the pipes of ended jobs.

    Those of ended jobs. A process that still prints would block on a full pipe, or die of a closed one.
    """

    def __init__(self, spawn: Callable[[Callable[[], Awaitable[object]]], None]) -> None:
        self._spawn = spawn
        self._open: set[io.FileIO] = set()

    def drain(self, reader: io.FileIO) -> None:
        """Drop what comes from now on, and close the pipe at its end."""
        if not reader.closed:
            self._open.add(reader)
            self._spawn(partial(self._drain, reader))

    def close(self) -> None:
        for reader in list(self._open):
            connection.close(reader)

    async def _drain(self, reader: io.FileIO) -> None:
        while await connection.receive(reader):
            pass
        connection.close(reader)
        self._open.discard(reader)
