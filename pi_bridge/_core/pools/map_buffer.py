"""The tasks of one `map` that have been read but not yet handed back."""

import time
from collections import OrderedDict, deque
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from itertools import takewhile
from typing import Any

import trio

from pi_bridge._core.pools.job import PoolJob
from pi_bridge._core.pools.pool import Pool
from pi_bridge._core.runs.subagents import parent_at
from pi_bridge._core.supervisor import wait_shielded
from pi_bridge.errors import JournalError, SessionClosedError, SetupError
from pi_bridge.types import RunResult, Task

MAX_HELD_BACK = 1000
_SLOW_SOURCE_SECONDS = 0.05

AnyTask = str | Task[Any]


class MapBuffer:
    """Reads just enough ahead to keep the pool busy, even past a slow task that holds up the order.

    The façade calls `read` and `wait`, and yields from `results`, until `finished`. Trouble ends the
    reading, and is raised only after the results of all that was read.
    """

    def __init__(self, pool: Pool, prepare: Callable[[AnyTask], PoolJob], *, ordered: bool) -> None:
        self.results: deque[RunResult[Any]] = deque()
        self.error: Exception | None = None
        self._pool, self._prepare, self._ordered = pool, prepare, ordered
        self._width = (parent_at(pool) or pool.context).queue.width
        self._reading = True
        self._pulling = False
        self._read = self._ended = self._handed_back = 0
        self._held: OrderedDict[PoolJob, None] = OrderedDict()
        self._done: list[PoolJob] = []
        self._progress = trio.lowlevel.ParkingLot()
        self._pull_scope = trio.CancelScope()

    @property
    def finished(self) -> bool:
        return not self._reading and self._handed_back == self._read

    def read(self, tasks: Iterator[AnyTask], soon: Callable[[Callable[[], None]], None]) -> None:
        """Read as many tasks as there is room for, and start each at once.

        Call it on the consumer's thread, to which `tasks` may be bound.
        """
        began = time.monotonic()
        try:
            for _ in range(self._room):
                job = self._prepare(next(tasks))
                self._read += 1
                soon(partial(self._submit, job))
                # A slow source must not keep finished results waiting.
                if time.monotonic() - began > _SLOW_SOURCE_SECONDS and self._ended > self._handed_back:
                    return
        except StopIteration:
            self._stop_reading()
        except Exception as error:
            self._stop_reading(error)

    async def wait(self, source: AsyncIterator[AnyTask] | None = None) -> None:
        """Wait for results, or for room to `read`. An async `source` is read meanwhile."""
        while True:
            if source is not None and self._room and not self._pulling:
                self._pulling = True
                self._pool.spawn(partial(self._read_from, source))
            if self._hand_back() or self.finished or (source is None and self._room):
                return
            await self._progress.park()

    def begin_close(self) -> None:
        self._stop_reading()
        self._pull_scope.cancel()
        for job in reversed(list(self._held)):
            job.begin_close()

    async def close(self) -> None:
        self.begin_close()
        for job in list(self._held):
            await wait_shielded(job.closed)

    @property
    def _room(self) -> int:
        """How many more tasks may be read now."""
        ahead = 2 * self._width
        most = min(self._ended + ahead, self._handed_back + ahead + MAX_HELD_BACK)
        return max(0, most - self._read) if self._reading else 0

    async def _read_from(self, source: AsyncIterator[AnyTask]) -> None:
        async def pull() -> list[PoolJob]:
            async for task in source:
                return [self._prepare(task)]
            return []

        with trio.CancelScope() as self._pull_scope:
            try:
                for _ in range(self._room):
                    jobs = await self._pool.context.caller(pull)
                    if not jobs:
                        self._stop_reading()
                        break
                    self._read += 1
                    self._submit(*jobs)
            except Exception as error:
                self._stop_reading(error)
        self._pulling = False
        self._progress.unpark_all()

    def _stop_reading(self, error: Exception | None = None) -> None:
        self._reading, self.error = False, self.error or error

    def _submit(self, job: PoolJob) -> None:
        job.on_done.append(self._note)
        self._held[job] = None
        try:
            job.submit()
        except SessionClosedError as error:
            job.error = error
            job.begin_close()

    def _note(self, job: PoolJob) -> None:
        self._ended += 1
        if not self._ordered:
            self._done.append(job)
        self._progress.unpark_all()

    def _hand_back(self) -> int:
        """Move finished tasks to `results`, and return how many there were."""
        ready, self._done = self._done, []
        if self._ordered:
            ready = list(takewhile(lambda job: job.closed.is_set(), self._held))
        for job in ready:
            del self._held[job]
            # Without the pool, its workers or its sandbox, no other task can run either.
            own_place = job.task._options.keys() & {"sandbox", "environment"}
            general = isinstance(job.error, SetupError | SessionClosedError) and not own_place
            if general or isinstance(job.error, JournalError):  # a changed task is no failed one
                self._stop_reading(job.error)
            else:
                self.results.append(job.result)
        self._handed_back += len(ready)
        return len(ready)
