"""One session's frames to and from one worker. After a crash, the session gets a new channel."""

import copy
import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

import trio

from pi_bridge._core.workers import frames
from pi_bridge._core.workers.protocol import MAX_RECEIVED_BYTES
from pi_bridge._core.workers.worker import Worker
from pi_bridge._secrets import Masks
from pi_bridge.errors import BridgeError, PiError

_CLOSE_SECONDS = 10
_ids = itertools.count(1)


class Listener(Protocol):
    """The run in progress. Neither method may wait."""

    id: int

    def receive(self, frame: frames.RunFrame) -> None: ...
    def disconnect(self) -> None: ...


class ScriptHandler(Protocol):
    """Runs the session's scripts in its environment. Neither method may wait."""

    def receive(self, frame: frames.EnvironmentFrame) -> None: ...
    def disconnect(self) -> None: ...


class SessionChannel:
    def __init__(
        self, worker: Worker, secrets: set[str], masks: Masks, on_entry: Callable[[frames.Json], None]
    ) -> None:
        self.id = next(_ids)
        self.worker, self.secrets, self.masks = worker, secrets, masks
        self.mark = worker.marks.take()
        self.listener: Listener | None = None
        self.scripts: ScriptHandler | None = None
        self.error = worker.death
        self.started_processes = False
        """Whether the worker starts any for it, as it does for MCP servers. They bear `mark`."""
        self._on_entry = on_entry
        worker.channels[self.id] = self

    def check(self) -> None:
        if self.error:
            raise copy.copy(self.error)

    def send(self, frame: frames.Frame) -> None:
        frame.session = self.id
        self.worker.send(frame)

    async def request(self, frame: frames.Request, *, after: Sequence[frames.Frame] = ()) -> Any:
        self.check()
        for each in (*after, frame):
            each.session = self.id
        return await self.worker.request(frame, after=after)

    def receive(self, frame: frames.SessionFrame) -> None:
        if self.error:
            return
        if isinstance(frame, frames.Entry):
            self._on_entry(frame.entry)
        elif isinstance(frame, frames.EnvironmentFrame):
            if self.scripts:
                self.scripts.receive(frame)
        elif isinstance(frame, frames.Oversize):
            if self.listener:
                self.send(frames.Abort(run=self.listener.id))
            limit = MAX_RECEIVED_BYTES // 2**20
            self.fail(
                BridgeError(f"The session made a message past the frame limit of {limit} MiB, and has ended.")
            )
        elif self.listener and frame.run == self.listener.id:
            self.listener.receive(frame)

    def fail(self, error: BridgeError) -> None:
        self.error = self.error or error
        if self.scripts:
            self.scripts.disconnect()
        if self.listener:
            self.listener.disconnect()

    async def close(self, *, opened: bool) -> None:
        """End the session in the worker, and every process that it started."""
        worker = self.worker
        if not opened:
            await self._sweep()  # an MCP server that hangs would hold up the close
        # A worker that has died holds no session any more.
        with trio.move_on_after(_CLOSE_SECONDS) as closing, suppress(PiError):
            worker.rss = (await worker.request(frames.Close(session=self.id)))["rss"]
        if closing.cancelled_caught:
            worker.stuck = True
        await self._sweep()
        del worker.channels[self.id]
        worker.marks.give_back(self.mark)

    async def _sweep(self) -> None:
        if self.started_processes and not self.worker.death:
            await self.worker.marks.sweep((self.mark,))
