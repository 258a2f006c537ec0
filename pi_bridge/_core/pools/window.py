"""The tasks of one `map` that have been read but not yet handed back."""

from collections import OrderedDict, deque
from itertools import takewhile
from typing import Any

import trio

from pi_bridge._core.pools.job import Job
from pi_bridge._core.pools.pool import Pool
from pi_bridge._core.site import outlast
from pi_bridge.errors import SessionClosedError, SetupError
from pi_bridge.types import RunResult

MAX_HELD_BACK = 1000


class Window:
    """Reads just enough ahead to keep the pool busy, even past a slow task that holds up the order.

    The façade reads `room` tasks, calls `exchange`, and yields from `results`, until `finished`.
    Trouble ends the reading, and is raised only after the results of all that was read.
    """

    def __init__(self, pool: Pool, *, ordered: bool) -> None:
        self.results: deque[RunResult[Any]] = deque()
        self.reading = True
        self.trouble: Exception | None = None
        self._ordered = ordered
        self._width = pool.terms.lane.width
        self._fresh: list[Job] = []
        self._held: OrderedDict[Job, None] = OrderedDict()
        self._done: list[Job] = []
        self._unfinished = 0
        self._progress = trio.lowlevel.ParkingLot()

    @property
    def room(self) -> int:
        if not self.reading:
            return 0
        ahead = min(2 * self._width - self._unfinished, 2 * self._width + MAX_HELD_BACK - len(self._held))
        return max(0, ahead - len(self._fresh))

    @property
    def finished(self) -> bool:
        return not (self.reading or self._fresh or self._held)

    def add(self, job: Job) -> None:
        self._fresh.append(job)

    def stop_reading(self, trouble: Exception | None = None) -> None:
        self.reading, self.trouble = False, self.trouble or trouble

    async def exchange(self) -> None:
        """Submit what was added. Return when there are results, or room for more."""
        fresh, self._fresh = self._fresh, []
        for job in fresh:
            self._submit(job)
        while not (ready := self._take()) and self._held and not self.room:
            await self._progress.park()
        self.results.extend(job.result for job in ready if not self._is_fatal(job))

    def shut(self) -> None:
        self.reading = False
        for job in reversed(list(self._held)):
            job.shut()

    async def close(self) -> None:
        self.shut()
        for job in list(self._held):
            await outlast(job.closed)

    def _submit(self, job: Job) -> None:
        job.on_done.append(self._note)
        self._held[job] = None
        self._unfinished += 1
        try:
            job.submit()
        except SessionClosedError as error:
            del self._held[job]
            self.stop_reading(error)

    def _note(self, job: Job) -> None:
        self._unfinished -= 1
        if not self._ordered:
            self._done.append(job)
        self._progress.unpark_all()

    def _take(self) -> list[Job]:
        ready, self._done = self._done, []
        if self._ordered:
            ready = list(takewhile(lambda job: job.closed.is_set(), self._held))
        for job in ready:
            del self._held[job]
        return ready

    def _is_fatal(self, job: Job) -> bool:
        """No task can run without a worker or its sandbox."""
        if isinstance(job.error, SetupError):
            self.stop_reading(job.error)
        return isinstance(job.error, SetupError)
