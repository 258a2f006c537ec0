"""Runs a batch's samples, records each outcome, and knows when to stop."""

import logging
import time
from collections.abc import Callable, Iterable

import trio
from attrs import evolve

from pi_bridge.batch._errors import RunStoppedError
from pi_bridge.batch._reports.progress import Progress
from pi_bridge.batch._runs.circuit_breaker import CircuitBreaker
from pi_bridge.batch._runs.feeder import Executor, Feeder
from pi_bridge.batch._store.records import RESTARTED, Record, RecordingError
from pi_bridge.batch._store.state import TrialResult
from pi_bridge.batch._store.status import Status, write_status
from pi_bridge.batch._store.writer import RunWriter
from pi_bridge.batch._trial import outcomes
from pi_bridge.batch._trial.disk import is_full, wait_for_room
from pi_bridge.batch._trial.sample import Sample

_WATCH_SECONDS = 0.25
_STATUS_SECONDS = 1
_COST_SECONDS_A_TRIAL = 0.001
_WAITING, _OUTAGE = "waiting: ", "outage: "


class Recorder:
    def __init__(
        self,
        executor: Executor,
        writer: RunWriter,
        progress: Progress,
        budget: float | None,
        on_result: Callable[[Record], object] | None,
    ) -> None:
        self._executor, self._writer, self._progress, self._budget = executor, writer, progress, budget
        self._on_result, self._one_call = on_result, trio.CapacityLimiter(1)
        self._feeder = Feeder(executor)
        self._breaker = CircuitBreaker({task for task, _ in writer.progress.errors})
        self._one_at_a_time = trio.CapacityLimiter(1)
        self._awaiting_room = self._full_in_a_row = 0
        self._in_outage = False
        self._costs_asked_at = 0.0
        self._unrecorded: dict[tuple[str, int], float] = {}
        """The cost of each trial in progress. The executor loses sight of it before it is recorded."""

    async def run(self, jobs: Iterable[Sample]) -> None:
        """Run the samples. This ends only once every trial that began is recorded, even when cancelled."""
        try:
            async with trio.open_nursery() as watchers:
                watchers.start_soon(self._watch)
                await self._feeder.run(jobs, self._try, self._wait_until_ready)
                watchers.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from group.exceptions[0].__cause__

    async def _wait_until_ready(self) -> None:
        """Wait until another sample may start, or raise if the circuit breaker has tripped for good.

        Refusals come sooner than answers, so the breaker counts only once no trial is left that could reset
        it.
        """
        await trio.lowlevel.checkpoint_if_cancelled()
        while self._breaker.cause or self._awaiting_room or self._in_outage:
            if self._breaker.cause and not self._feeder.running:
                raise RunStoppedError(self._breaker.cause)
            await trio.sleep(_WATCH_SECONDS)

    async def _try(self, job: Sample) -> None:
        if job.key in self._writer.progress.paused:
            job = evolve(job, state=await trio.to_thread.run_sync(self._writer.unfinished.load, job.key))
        last = await self._run_once(job)
        if last and last.record.stop_reason == RESTARTED and job.state:
            await self._run_once(Sample(job.task, job.sample))

    async def _run_once(self, job: Sample) -> TrialResult | None:
        ended: list[TrialResult] = []
        postponed: list[TrialResult] = []

        async def record(outcome: TrialResult) -> None:
            ended.append(outcome)
            self._stop_if_hopeless(outcome)
            try:
                await self._store(outcome)
            except RecordingError as error:
                if not outcomes.is_no_space(error):
                    raise
                postponed.append(outcome)  # removing its workspace may make room

        self._unrecorded[job.key] = 0.0
        await self._executor.run(job, record)
        for outcome in postponed:
            self._awaiting_room += 1
            await wait_for_room(lambda: is_full(self._writer.path), self._others_may_make_room)
            self._awaiting_room -= 1
            await self._store(outcome)
        self._unrecorded.pop(job.key, None)
        if ended and not ended[-1].state:
            await trio.to_thread.run_sync(self._writer.forget, job.key)
        return ended[-1] if ended else None

    def _others_may_make_room(self) -> bool:
        return self._feeder.running > self._awaiting_room

    def _stop_if_hopeless(self, outcome: TrialResult) -> None:
        """Stop the run if no other sample would fare better."""
        self._breaker.note(outcome)
        reason, error = outcome.record.stop_reason, outcome.record.error
        self._full_in_a_row = self._full_in_a_row + 1 if reason == outcomes.DISK_FULL else 0
        if reason in outcomes.FATAL:
            self._feeder.stop(RunStoppedError(f"{outcomes.FATAL[reason]}: {error}"))
        elif reason == outcomes.BUDGET_EXHAUSTED:
            self._feeder.drain()
        elif self._full_in_a_row > self._executor.slots.total_tokens + 1:  # more than one spell could hit
            self._feeder.stop(RunStoppedError(f"The disk is full: {error}"))

    async def _store(self, outcome: TrialResult) -> None:
        if outcome.record.stop_reason == outcomes.ABORTED and not outcome.record.has_work:
            return
        record = await trio.to_thread.run_sync(self._writer.add, outcome, limiter=self._one_at_a_time)
        if record:
            self._unrecorded[outcome.record.key] = 0.0  # on Dask, another trial of it may follow
            self._count_running()
            self._progress.tally.cost = self._writer.progress.cost
            self._progress.recorded(outcome)
            if self._on_result and outcome.scored:
                try:
                    await trio.to_thread.run_sync(self._on_result, record, limiter=self._one_call)
                except Exception:  # the run is worth more than its callback
                    logging.getLogger("pi_bridge").exception("on_result raised an exception")

    async def _watch(self) -> None:
        """Follow the running trials, for the terminal and for readers in other processes."""
        written = 0.0
        while True:
            await trio.sleep(_WATCH_SECONDS)
            self._count_running()
            self._progress.tally.status = status = self._status()
            in_outage = (status.waiting or "").startswith(_OUTAGE)
            if in_outage != self._in_outage:
                cause = (status.waiting or "").removeprefix(_OUTAGE)
                self._progress.say(
                    f"Waiting for the endpoint to come back. {cause}" if in_outage else "The wait is over."
                )
            self._in_outage = in_outage
            if time.monotonic() - written >= _STATUS_SECONDS:
                written = time.monotonic()
                await trio.to_thread.run_sync(write_status, self._writer.path, status)

    def _ask_for_costs(self) -> None:
        """Each running trial is asked, so the more there are, the longer an answer has to last."""
        now = time.monotonic()
        if now - self._costs_asked_at < self._feeder.running * _COST_SECONDS_A_TRIAL:
            return
        self._costs_asked_at = now
        for key, usage in self._executor.usage_of_running().items():
            if key in self._unrecorded:
                self._unrecorded[key] = max(self._unrecorded[key], usage.cost or 0.0)

    def _count_running(self) -> None:
        self._ask_for_costs()
        tally = self._progress.tally
        tally.running, tally.running_cost = self._feeder.running, sum(self._unrecorded.values())

    def _status(self) -> Status:
        tally, running = self._progress.tally, self._executor.activities()
        waits = [each.step.removeprefix(_WAITING) for each in running if each.step.startswith(_WAITING)]
        waits.sort(key=lambda wait: not wait.startswith(_OUTAGE))
        return Status(
            total=tally.total,
            done=tally.done,
            passed=tally.passed,
            errors=tally.errors,
            cost=tally.cost + tally.running_cost,
            budget=self._budget,
            waiting="room on the disk" if self._awaiting_room else next(iter(waits), None),
            running=running,
        )
