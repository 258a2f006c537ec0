"""The policy before every model request. It alone retries, so tries never multiply."""

import math
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

import attrs
import trio

from pi_bridge._core.models.endpoint import Endpoint
from pi_bridge._core.runs.clock import Clock
from pi_bridge._core.runs.failure import RequestFailure
from pi_bridge._core.runs.outage import Outage
from pi_bridge._core.runs.throttle import Outcome, Throttle
from pi_bridge._core.workers.frames import Response
from pi_bridge.types import RetryEvent

T = TypeVar("T")

# A request that alone is always refused, for its size perhaps, must end some time.
_MAX_FREE_RETRIES = 100


class RequestGate:
    """One run's way to its endpoint.

    Args:
        retries: How often a request may be tried again.
        clock: The run's own.
        announce: Takes each retry.
        set_step: Takes what the run waits for.
    """

    def __init__(
        self,
        retries: int,
        clock: Clock,
        announce: Callable[[RetryEvent], None],
        set_step: Callable[[str], None],
    ) -> None:
        self.failure: RequestFailure | None = None
        """Of the last request, if it failed."""
        self.outlasted = False
        """Whether that failure is an outage which went on past its limit."""
        self.held_up = 0.0
        """Seconds that the endpoint has wasted: failed tries, pauses, and waits for a permit."""
        self._retries, self._clock, self._announce, self._set_step = retries, clock, announce, set_step
        self._permits: deque[tuple[Throttle, int, float]] = deque()
        self._tries = self._spent = self._answers_seen = 0
        self._refusals = 0
        """Rate limits since another request last succeeded. They count as spent only until one does."""
        self._renewed = self._probing = False
        self._failing_since = math.inf
        self._outage: Outage | None = None
        self._own_failure: bool | None = None
        """Set if the last failure may be an outage's: whether it is this run's own after all."""

    def begin(self, throttle: Throttle) -> None:
        """A new request, with all its retries to come."""
        self.failure, self._failing_since = None, math.inf
        self._tries = self._spent = self._refusals = 0
        self._renewed = self.outlasted = False
        self._answers_seen = throttle.answers

    async def back_off(self, endpoint: Endpoint, throttle: Throttle) -> bool:
        """Wait out the last failure. False when it is final."""
        failure = self.failure
        if failure is None:
            return True
        if failure.kind == "unauthorized" and not self._renewed:
            self._renewed = True
            return await self._renew_rejected(endpoint, failure)
        if not failure.transient:
            return False
        self._tries += 1
        if self._own_failure is None:
            if not await self._spend_retry(failure, throttle):
                self.outlasted = failure.may_be_outage and throttle.outage.expired
                return False
            await self._wait(self._pause(failure))
            return True
        if self._own_failure:
            self._spent += 1
        if throttle.outage.cause:
            self._announce(RetryEvent(self._tries, str(failure)))
            return True  # `enter` waits
        if self._spent > self._retries:
            return False
        if (failure.wait or 0) > self._clock.limit:  # with no outage in sight, the time limit bounds it
            await self._wait(self._pause(failure))
            return True
        with self._clock.paused():
            await self._pause(failure)
        return True

    async def enter(self, throttle: Throttle) -> bool:
        """Wait until a request may start. False if an outage has gone on too long."""
        outage = self._outage = throttle.outage
        while True:
            while outage.cause and not self._probing:
                cause = outage.cause  # the wait may clear it
                self._set_step(f"waiting: outage: {cause}")
                with self._clock.paused():
                    if await outage.wait(self):
                        self._probing = True
                if outage.expired and not self._probing:
                    self.failure, self.outlasted = RequestFailure.of_outage(cause), True
                    return False
            if throttle.limit < math.inf and not self._probing:
                self._set_step("waiting: the endpoint limits the rate of requests")
            permit = await self._wait(throttle.acquire())
            if self._probing or not outage.cause:
                self._permits.append((throttle, permit, trio.current_time()))
                return True
            # An outage began while it waited for the permit.
            throttle.release(permit, "other")

    async def has_credentials(self, endpoint: Endpoint) -> bool:
        """Renew credentials that are about to expire. If there are no usable ones, that is the failure."""
        try:
            await self._wait(endpoint.renew())
        except ValueError as error:
            self.failure = RequestFailure(kind="unauthorized", url=endpoint.address[0], message=str(error))
            return False
        return True

    def leave(self, response: Response | None = None) -> None:
        """Give back the oldest permit, and note how its request went.

        A permit ends with the response, before any tool runs.
        """
        if response is not None:
            self.failure = RequestFailure(**response.failure) if response.failure else None
            self.held_up += response.silence
        if self._permits:
            throttle, permit, since = self._permits.popleft()
            throttle.release(permit, self._judge(response, throttle.outage, since) if response else "other")
        if self._outage and self._probing:
            self._probing = False
            self._outage.end_probe()

    def clear(self) -> None:
        while self._permits or self._probing:
            self.leave()
        if self._outage:
            self._outage.forget(self)

    @property
    def probing(self) -> bool:
        """Whether the request that has entered is to find out if an outage is over."""
        return self._probing

    def _judge(self, response: Response, outage: Outage, since: float) -> Outcome:
        """Tell the outage how a request that began at `since` went, and return what the throttle needs."""
        self._own_failure, now = None, trio.current_time()
        if response.answered:
            outage.note_answer(since)
            return "answered"
        failure = self.failure
        if not failure:
            return "other"
        if failure.may_be_outage and outage.expired and self._probing:
            self.failure, self.outlasted = RequestFailure.of_outage(failure), True
        elif failure.may_be_outage and outage.covered:
            self._failing_since = min(self._failing_since, now)
            self._own_failure = outage.note_failure(self, failure, self._failing_since)
            self._clock.refund(now - since)
        else:
            self.held_up += now - since
        return "rate_limited" if failure.rate_limited else "other"

    async def _renew_rejected(self, endpoint: Endpoint, failure: RequestFailure) -> bool:
        """Whether there are other credentials to try."""
        try:
            # A cloud's client asks its chain of credentials anew for each request.
            if not await self._wait(endpoint.renew(rejected=True)) and not endpoint.credentials.chain:
                return False
        except ValueError as error:
            self.failure = attrs.evolve(failure, message=f"{failure.message} No new key came: {error}")
            return False
        self._tries += 1
        self._announce(RetryEvent(self._tries, str(failure)))
        return True

    async def _spend_retry(self, failure: RequestFailure, throttle: Throttle) -> bool:
        """Count a failure against the retries, and return whether any are left."""
        if failure.rate_limited and self._tries <= _MAX_FREE_RETRIES:
            self._refusals += 1
        else:
            self._spent += 1
        # Only rate limits have used up the retries. They are forgiven if another request gets through.
        if self._spent <= self._retries < self._spent + self._refusals:
            await self._wait(throttle.await_others(self._answers_seen))
        if throttle.answered_since(self._answers_seen):
            self._refusals = 0
        self._answers_seen = throttle.answers
        return self._spent + self._refusals <= self._retries

    async def _pause(self, failure: RequestFailure) -> None:
        self._announce(RetryEvent(self._tries, str(failure)))
        self._set_step(f"waiting: {failure}")
        # The tries of an outage that has ended say nothing about this failure.
        await trio.sleep(failure.pause(self._spent if self._own_failure else self._tries))

    async def _wait(self, waiting: Awaitable[T]) -> T:
        """Await something, and count the time as wasted by the endpoint."""
        since = trio.current_time()
        try:
            return await waiting
        finally:
            self.held_up += trio.current_time() - since
