"""A run's events as a blocking iterator."""

import threading
import weakref
from contextlib import suppress
from functools import partial
from typing import Any

from pi_bridge._core.runs.callbacks import ListenerErrors
from pi_bridge._core.runs.events import EventQueue
from pi_bridge._core.runs.run import Run
from pi_bridge._core.sessions.session import Session
from pi_bridge._portal.callers import in_reading_thread, refuse_async
from pi_bridge._portal.loop import Loop
from pi_bridge.errors import SessionClosedError
from pi_bridge.types import EventStream, ResponseEvent, RunResult
from pi_bridge.types._run_options import RunRequest


class BlockingStream(EventStream[Any]):
    """Starts a run, and performs its callbacks on the thread that reads its events."""

    def __init__(self, loop: Loop, session: Session, request: RunRequest, owner: object) -> None:
        refuse_async({"on_event": request.on_event})
        self._on_event, self._listener_errors = request.on_event, ListenerErrors()
        self._loop, self._session = loop, session
        self._owner = owner  # the session must stay open while it is read
        self._events = EventQueue()
        self._closed = False
        self._run: Run = session.prepare(request, partial(in_reading_thread, self._events), self._events)
        self._reader: threading.Thread | None = threading.current_thread()
        """The thread that left it waiting; None while it is being read."""
        self._abort = weakref.finalize(self, loop.soon, self._run.stop)
        try:
            loop.call(session.start, self._run)
        except BaseException:
            self._abort()
            raise

    def __next__(self) -> ResponseEvent:
        unread = self._events.unread
        self._reader = None
        try:
            while not self._closed and (unread or self._loop.call(self._events.wait)):
                item = unread.popleft()
                if callable(item):
                    item()
                    continue
                if self._on_event:
                    with self._listener_errors:
                        self._on_event(item)
                return item
        except BaseException:
            self.close()
            raise
        finally:
            self._reader = threading.current_thread()
        raise StopIteration

    @property
    def result(self) -> RunResult[Any]:
        return self._run.final_result()

    def close(self) -> None:
        self._closed = True
        self._finish()

    def _give_way(self) -> None:
        """Abort the run if this thread has left it unfinished."""
        if self._reader is threading.current_thread():
            self._finish()

    def _finish(self) -> None:
        if not self._run.done.is_set():
            # If the loop has shut down, the run has ended with it.
            with suppress(SessionClosedError):
                self._loop.call(self._session.finish, self._run)
