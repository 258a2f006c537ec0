"""Feeds jobs to whatever runs them, records each try, and knows when to stop."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Protocol

import trio

from pi_bridge.batch._attempt import BUDGET_EXHAUSTED, CREDENTIALS_REJECTED, DISK_FULL, Job, is_void
from pi_bridge.batch._errors import RunStoppedError
from pi_bridge.batch._folder import RunWriter
from pi_bridge.batch._progress import Progress
from pi_bridge.batch._records import Attempt

Recorder = Callable[[Attempt], Awaitable[None]]

_FATAL = {CREDENTIALS_REJECTED: "The endpoint rejected the credentials", DISK_FULL: "The disk is full"}


class Executor(Protocol):
    """Runs agents: on this machine, or on a cluster."""

    slots: trio.CapacityLimiter
    """One token for each agent that can run at once."""

    @property
    def versions(self) -> Mapping[str, str]:
        """Of pi-bridge, Pi and Node, where the agents run."""

    def allow(self, dollars: float) -> None:
        """Set what all tries together may cost."""

    async def run(self, job: Job, record: Recorder) -> None:
        """Run one job and record each try at it. An exception means that no job can run."""

    def abort(self) -> None:
        """End every try soon, running or yet to come, with a record of what it has cost."""


class Runner:
    def __init__(self, executor: Executor, writer: RunWriter, progress: Progress) -> None:
        self._executor = executor
        self._writer = writer
        self._progress = progress
        self._one_at_a_time = trio.CapacityLimiter(1)
        self._feeding = trio.CancelScope()
        self._failure: Exception | None = None

    async def run(self, jobs: Iterable[Job]) -> None:
        """Ends only once every try that it started is recorded, even when it is cancelled."""
        async with trio.open_nursery() as watchers:
            watchers.start_soon(self._abort_when_cancelled)
            async with trio.open_nursery() as tries:
                with self._feeding:
                    for job in jobs:
                        await self._executor.slots.acquire_on_behalf_of(job)
                        tries.start_soon(self._try, job)
            watchers.cancel_scope.cancel()
        if self._failure:
            raise self._failure

    async def _abort_when_cancelled(self) -> None:
        try:
            await trio.sleep_forever()
        finally:
            self._executor.abort()

    async def _try(self, job: Job) -> None:
        self._progress.tally.running += 1
        try:
            with trio.CancelScope(shield=True):
                await self._executor.run(job, self._record)
        except Exception as error:
            self._stop(error)
        finally:
            self._progress.tally.running -= 1
            self._executor.slots.release_on_behalf_of(job)

    async def _record(self, attempt: Attempt) -> None:
        reason = attempt.record.stop_reason
        if reason in _FATAL:
            self._stop(RunStoppedError(f"{_FATAL[reason]}: {attempt.record.error}"))
        elif reason == BUDGET_EXHAUSTED:
            self._feeding.cancel()
        if is_void(attempt):
            return
        if await trio.to_thread.run_sync(self._writer.add, attempt, limiter=self._one_at_a_time):
            self._progress.recorded(attempt)

    def _stop(self, failure: Exception) -> None:
        self._failure = self._failure or failure
        self._feeding.cancel()
        self._executor.abort()
