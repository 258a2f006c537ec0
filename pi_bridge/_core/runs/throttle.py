"""Adapts the number of requests in flight to what an endpoint takes."""

import itertools
import math
from collections.abc import Callable
from typing import Literal

import trio

from pi_bridge._core.runs.outage import Outage

Outcome = Literal["answered", "rate_limited", "other"]

_QUIET_ROUNDS = 4


class Throttle:
    """Starts fully open. A rate limit cuts it to what is still in flight, which the endpoint has accepted.

    After a few clean rounds it tries one more, then doubles the excess each round, so a steady limit is
    seldom hit and a lifted one is soon found.
    """

    def __init__(self, ceiling: float, outage: Outage, *, adaptive: bool) -> None:
        self.outage = outage
        self.limit = math.inf
        self.answers = 0
        self._ceiling, self._adaptive = ceiling, adaptive
        self._floor = self._quiet_until = 0
        self._permits: dict[int, None] = {}
        self._numbers = itertools.count()
        self._waiting = trio.lowlevel.ParkingLot()
        self._watching = trio.lowlevel.ParkingLot()
        # Waiters that were woken and have not run yet. Their places are taken already.
        self._woken = 0

    async def acquire(self) -> int:
        """Wait for room, first come first served, and return a permit for `release`."""
        while self._waiting or len(self._permits) + self._woken + 1 > self.limit:
            await self._waiting.park()
            self._woken -= 1
            if len(self._permits) + 1 <= self.limit:
                break
        permit = next(self._numbers)
        self._permits[permit] = None
        return permit

    def release(self, permit: int, outcome: Outcome) -> None:
        del self._permits[permit]
        if outcome == "rate_limited" and self._adaptive:
            self.limit = self._floor = int(max(1, min(self.limit, len(self._permits))))
            self._quiet_until = self.answers + _QUIET_ROUNDS * self._floor
        elif outcome == "answered":
            self.answers += 1
            if self.limit < math.inf and self.answers > self._quiet_until:
                self.limit += (self.limit - self._floor + 1) / self.limit
                if self.limit >= self._ceiling:
                    self.limit = math.inf
        while self._waiting and len(self._permits) + self._woken + 1 <= self.limit:
            self._woken += len(self._waiting.unpark())
        self._watching.unpark_all()

    def answered_since(self, answers: int) -> bool:
        return self._adaptive and self.answers > answers

    async def await_others(self, answers: int) -> None:
        """Wait until a request is answered, or all that are in flight now have failed."""
        newest = next(reversed(self._permits), -1)
        while self._adaptive and self.answers == answers and next(iter(self._permits), math.inf) <= newest:
            await self._watching.park()


class Throttles:
    """One for each endpoint and model."""

    def __init__(
        self,
        slots: int = 1,
        *,
        adaptive: bool = False,
        outage_seconds: float = 0,
        hold_tasks: Callable[[bool], None] = lambda _: None,
    ) -> None:
        """`hold_tasks` is told whether an outage keeps new tasks from starting."""
        self._slots, self._adaptive = slots, adaptive
        self._outage_seconds, self._hold_tasks = outage_seconds, hold_tasks
        self._throttles: dict[tuple[str, str], Throttle] = {}

    def __getitem__(self, endpoint: tuple[str, str]) -> Throttle:
        if endpoint not in self._throttles:
            outage = Outage(self._outage_seconds, self._outage_changed)
            self._throttles[endpoint] = Throttle(self._slots, outage, adaptive=self._adaptive)
        return self._throttles[endpoint]

    @property
    def concurrency(self) -> int:
        return int(min([self._slots, *(throttle.limit for throttle in list(self._throttles.values()))]))

    def _outage_changed(self) -> None:
        self._hold_tasks(any(throttle.outage.holding for throttle in self._throttles.values()))
