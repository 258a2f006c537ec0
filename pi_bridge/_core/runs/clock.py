"""The time that counts towards a run's limit."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio


class Clock:
    """Stands still while the run, or one of its sub-agents, waits out an outage."""

    def __init__(self, limit: float | None, parent: "Clock | None") -> None:
        self.scope = trio.CancelScope()
        """Its deadline follows the clock's."""
        self.limit, self._parent = limit or math.inf, parent
        self._counted = 0.0
        self._since: float | None = None
        self._started = False
        self._pauses = 0

    @property
    def elapsed(self) -> float:
        return self._counted + (0 if self._since is None else trio.current_time() - self._since)

    @property
    def deadline(self) -> float:
        return math.inf if self._since is None else self._since + self.limit - self._counted

    def start(self, used: float = 0.0) -> None:
        self._started = True
        self._update(used)

    def watch(self) -> trio.CancelScope:
        """A new scope that is cancelled when the time is up."""
        self.scope = trio.CancelScope(deadline=self.deadline)
        return self.scope

    def refund(self, seconds: float) -> None:
        """Take back time that was counted, because an outage turns out to have used it."""
        self._update(-min(seconds, self.elapsed))

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._pause(+1)
        try:
            yield
        finally:
            self._pause(-1)

    def _pause(self, change: int) -> None:
        self._pauses += change
        self._update()
        if self._parent:
            self._parent._pause(change)

    def _update(self, seconds: float = 0.0) -> None:
        """Add `seconds` to the count, start or stop the clock as it should be, and move the deadline."""
        if trio.current_time() >= self.deadline:
            return  # the run is being stopped for it
        self._counted = self.elapsed + seconds
        self._since = trio.current_time() if self._started and not self._pauses else None
        self.scope.deadline = self.deadline
