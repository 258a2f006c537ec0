"""Tells an endpoint that is down from a request that it cannot serve, and waits for the former."""

import math
from collections.abc import Callable

import trio

from pi_bridge._core.runs.failure import RequestFailure

_FAILURES_IN_A_ROW = 3
_TRIES_IN_DOUBT = 7  # with their pauses, one to two minutes
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.5, 30.0


class Outage:
    """One endpoint's health. During an outage, requests go out one at a time, in the order of their asking.

    Args:
        limit: Seconds for which an outage is waited out.
        changed: Called when `holding` may have changed.
    """

    def __init__(self, limit: float, changed: Callable[[], None]) -> None:
        self.cause: RequestFailure | None = None
        """The latest failure, while an outage is being waited out."""
        self.expired = False
        """Whether an outage has outlasted the limit, and nothing has been answered since."""
        self._limit, self._changed = limit, changed
        self._last_good_start = -math.inf
        self._failures = 0
        self._since = self._next_probe = 0.0
        self._witnesses: set[object] = set()
        self._members: set[object] = set()
        self._waits: set[trio.CancelScope] = set()
        self._turn = trio.Semaphore(1)

    @property
    def covered(self) -> bool:
        """Whether an outage would be waited out. Until the first answer, the URL may simply be wrong."""
        return self._limit > 0 and self._last_good_start > -math.inf and not self.expired

    @property
    def holding(self) -> bool:
        """Whether new tasks must wait. With no run left to probe, one has to start."""
        return bool(self.cause and self._members)

    def note_answer(self, started_at: float) -> None:
        self._last_good_start = max(self._last_good_start, started_at)
        self._failures, self.expired = 0, False
        self._witnesses.clear()
        self._end()

    def note_failure(self, run: object, failure: RequestFailure, failing_since: float) -> bool:
        """Count a failure of a request that first failed then. Returns whether it is the run's own."""
        now = trio.current_time()
        if not self._failures:
            self._since = now
        self._failures += 1
        # A 500 may well be about the request. So is any status, once later requests have been answered.
        overtaken, vague = self._last_good_start > failing_since, failure.status == 500
        if not (overtaken and vague):
            self._witnesses.add(run)
        # The endpoint is to blame if it fails several runs, does not answer at all, or gives a clear status
        # while nothing else gets through.
        general = len(self._witnesses) > 1 or failure.status is None or not (overtaken or vague)
        if self.cause or (general and self._failures >= _FAILURES_IN_A_ROW):
            self.cause = failure
            # The longer an outage has lasted, the less often it is probed.
            pause = min(max((now - self._since) / 4, _SHORTEST_PAUSE), _LONGEST_PAUSE)
            self._next_probe = now + max(pause, failure.wait or 0)
            self._members.add(run)
            self._changed()
            return False
        # With no other request to compare it with, a 500 is put down to the endpoint for a while.
        in_doubt = self._failures <= _TRIES_IN_DOUBT and now - self._since < self._limit
        return overtaken or not (general or in_doubt)

    async def wait(self, run: object) -> bool:
        """Wait until the outage ends or expires; or, returning True, until it is this run's turn to probe."""
        self._members.add(run)
        self._changed()
        with trio.CancelScope(deadline=self._since + self._limit) as waiting:
            self._waits.add(waiting)
            try:
                await self._turn.acquire()
                try:
                    await trio.sleep_until(self._next_probe)
                except BaseException:
                    self._turn.release()
                    raise
                return True
            finally:
                self._waits.remove(waiting)
        if self.cause and trio.current_time() >= self._since + self._limit:
            self.expired = True
            self._end()
        return False

    def end_probe(self) -> None:
        self._turn.release()

    def forget(self, run: object) -> None:
        if run in self._members:
            self._members.remove(run)
            self._changed()

    def _end(self) -> None:
        if self.cause:
            self.cause = None
            self._members.clear()
            for waiting in self._waits:
                waiting.cancel()
            self._changed()
