"""One command to a worker, until its end frame, with the questions that come back meanwhile."""

import contextvars
import logging
from collections.abc import Awaitable, Callable
from typing import Any

import trio

from pi_bridge._core.runs.calls import failed
from pi_bridge._core.runs.subagents import SubagentScope, calling
from pi_bridge._core.workers import frames
from pi_bridge._core.workers.channel import SessionChannel
from pi_bridge._core.workers.protocol import FrameTooLargeError
from pi_bridge.errors import JournalError
from pi_bridge.types import StopReason


class Exchange:
    """Waits for one command's end frame, and answers the worker's questions until then.

    `stop` is the run's. It is called when the exchange is cut short, and answers by calling `abort`.
    """

    _answers: trio.Nursery

    def __init__(
        self,
        channel: SessionChannel,
        subagents: SubagentScope,
        time_limit: trio.CancelScope,
        stop: Callable[[StopReason, str | None], None],
    ) -> None:
        self.channel = channel
        self.ending: frames.End | None = None
        self._subagents, self._scope, self._stop = subagents, time_limit, stop
        self._records = subagents.records
        self._over = trio.Event()
        self._aborted = False
        self._last_begun: trio.Event | None = None
        self._context = contextvars.copy_context()
        """The sender's, for its tools and hooks: frames arrive in the worker's own."""

    async def wait(self) -> None:
        """Answer questions until the end frame or the worker's death. Cancelled, it aborts and drains."""
        subagents = self._subagents
        try:
            with self._scope:
                async with trio.open_nursery() as self._answers:
                    try:
                        await self._over.wait()
                    finally:
                        if not self._over.is_set():
                            overdue = trio.current_time() >= self._scope.deadline
                            self._stop("time_limit" if overdue else "aborted", None)
                        subagents.over, subagents.cut_off = True, self._aborted or not self.ending
                        self._scope.cancel()
                        children = subagents.abort_children()
        finally:
            with trio.CancelScope(shield=True):
                if not self._over.is_set():
                    await self.channel.worker.await_abort(self._over)
                for child in children:
                    await child.closed.wait()

    def end(self, frame: frames.End | None) -> None:
        """Take the end frame, or `None` if the channel has broken."""
        self.ending = self.ending or frame
        self._over.set()

    def abort(self) -> None:
        self._aborted = True
        self.channel.send(frames.Abort(run=self._records.run))
        self._scope.cancel()

    def ask(self, question: int, answerer: Callable[[], Awaitable[Any]]) -> None:
        """Answer a question in a task of its own, once the records so far are stored."""
        previous, begun = self._last_begun, trio.Event()
        self._last_begun = begun

        def reply(value: Any) -> None:
            self.channel.send(frames.Answer(question, value, run=self._records.run))

        async def answer() -> None:
            calling.set(self._subagents)
            try:
                if self._records.flush:
                    await self._records.flush()
                # trio starts tasks in any order, and a blocking session runs tools as they are queued.
                if previous is not None and not previous.is_set():
                    await previous.wait()
                begun.set()
                reply(await answerer())
            except JournalError as error:
                self._stop("error", str(error))
            except FrameTooLargeError as error:
                reply(failed(f"The tool's result was not delivered: {error}"))
            except Exception as error:  # it must end this run, and no other
                logging.getLogger("pi_bridge").exception("A run failed unexpectedly")
                self._stop("error", f"The run failed with an unexpected {type(error).__name__}.")

        if not self._scope.cancel_called:
            self._context.run(self._answers.start_soon, answer)
