"""A pool: warm workers, one queue of tasks, and the sessions that live among them."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import trio

from pi_bridge._core.environment import ManagedEnvironment, spec_of
from pi_bridge._core.models.endpoint import Endpoint
from pi_bridge._core.pools.job import JobContext, PoolJob
from pi_bridge._core.pools.lending import SlotLender
from pi_bridge._core.runs.callbacks import Caller
from pi_bridge._core.runs.meter import Meter
from pi_bridge._core.runs.subagents import TaskQueue, parent_at
from pi_bridge._core.runs.throttle import Throttles
from pi_bridge._core.sessions.kept import new_session
from pi_bridge._core.sessions.session import Session
from pi_bridge._core.sinks.journal.session_log import cost_of_sessions
from pi_bridge._core.sinks.journal.writer import JournalWriter
from pi_bridge._core.spec import secrets_of
from pi_bridge._core.supervisor import Supervisor
from pi_bridge._core.workers.fleet import Fleet
from pi_bridge._threads import off_loop
from pi_bridge.types import Model, PoolStatistics, Provider, RunResult, Task
from pi_bridge.types import _checks as check
from pi_bridge.types._option import completed, declared, refuse_unknown, split
from pi_bridge.types._options import LifeOptions, PoolSessionOptions
from pi_bridge.types._pool_options import PoolOnlyOptions, PoolOptions, PoolSize
from pi_bridge.types._settings import Settings, checked
from pi_bridge.types._task import as_task


class Pool(Supervisor):
    """What the blocking and the awaited pools have in common.

    Any thread may call the constructor, `prepare`, `session`, `statistics` and `set_budget`.
    """

    def __init__(
        self,
        within: Supervisor,
        caller: Caller,
        provider: Provider | str,
        model: Model | str,
        workers: int,
        sessions_per_worker: int,
        options: Mapping[str, Any],
    ) -> None:
        super().__init__(within, "pool")
        refuse_unknown(options, declared(PoolSize, PoolOptions))
        completed(PoolSize, {"workers": workers, "sessions_per_worker": sessions_per_worker})
        own, for_tasks = split(PoolOnlyOptions, options)
        slots = workers * sessions_per_worker
        queue = TaskQueue(slots)
        self.budget.limit = own["budget"]
        self.throttles = Throttles(
            slots, adaptive=own["adaptive"], outage_seconds=own["outage_seconds"], hold_tasks=queue.hold
        )
        self.journal = own["journal"] and JournalWriter(own["journal"])
        self.fleet = Fleet(self.spawn, workers, sessions_per_worker)
        self.settings = Settings.of(provider, model, for_tasks)
        lender = SlotLender(queue, self.spawn)
        self.context = JobContext(
            self, queue, lender, set(), own["recoveries"], own["on_event"], caller, self.journal
        )
        self._completed = 0

    async def open(self) -> None:
        await super().open()
        try:
            endpoint = await Endpoint.with_fallbacks(self.settings)
            endpoint.require_price(Meter(self.settings.limits, self.budget).needs_price)
            self.context.secrets.update(secrets_of(self.settings, endpoint))
            if self.journal:
                self.budget.spent = await self.journal.open()
                self.spawn(self.journal.serve)
                self.budget.spent += await off_loop(partial(cost_of_sessions, self.journal.folder))
            await self.fleet.start()
        except BaseException:
            await self.close()
            raise

    def prepare(self, task: str | Task[Any], *, key: str | None = None) -> PoolJob:
        """Make a task's job, which is a sub-agent if one of this pool's own tools is calling."""
        task, key = as_task(task), check.optional(check.words)("key", key)
        job = PoolJob(self.context, task, self.settings.merged(task._options), parent_at(self), key)
        job.on_done.append(self._count)
        return job

    async def complete(self, job: PoolJob) -> RunResult[Any]:
        await trio.lowlevel.checkpoint_if_cancelled()
        job.submit()
        try:
            await job.closed.wait()
        except BaseException:
            await job.close()
            raise
        return job.outcome()

    def session(self, options: Mapping[str, Any]) -> Session:
        refuse_unknown(options, declared(PoolSessionOptions))
        life, changes = split(LifeOptions, options)
        life["journal"] = self.journal and self.journal.path
        settings = self.settings.merged(checked(changes))
        return new_session(self, settings, life, self.context.secrets, self.context.recoveries)

    def environment(self, options: Mapping[str, Any]) -> ManagedEnvironment:
        return ManagedEnvironment(self, spec_of(options, self.settings, self.context.secrets))

    def describe(self) -> str:
        queue = self.context.queue
        doing = "closed" if self.closing else f"{len(queue.running)} running, {len(queue.queued)} queued"
        return f"{self.settings.model.name}, {queue.width} at once, {doing}"

    def statistics(self) -> PoolStatistics:
        return PoolStatistics(
            worker_pids=self.fleet.pids,
            running=len(self.context.queue.running),
            queued=len(self.context.queue.queued),
            completed=self._completed,
            restarts=self.fleet.restarts,
            concurrency=self.throttles.concurrency,
            cost=self.budget.spent,
            tasks=[job.progress for job in list(self.context.queue.running) if isinstance(job, PoolJob)],
        )

    def set_budget(self, dollars: float | None) -> None:
        self.budget.limit = check.optional(check.amount)("budget", dollars)

    def abort(self, key: str | int | None) -> None:
        # Newest first, so that no queued task starts in the place of an aborted one.
        for job in reversed(list(self.children)):
            if isinstance(job, PoolJob) and key in (None, job.key):
                job.begin_close()

    async def _shut_down(self) -> None:
        await super()._shut_down()
        if self.journal:
            await self.journal.close()

    def _count(self, job: PoolJob) -> None:
        if job.started:
            self._completed += 1
