"""The core of a runner, in trio: it runs samples on one pool, so many at a time.

`batch.Runner`, `run`, `verify`, `score` and each Dask worker all stand on it.
"""

from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

import attrs
import trio

from pi_bridge import Container, Host, Usage, Workspace, __version__, open_environment, open_pool
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._errors import RunStoppedError
from pi_bridge.batch._runner.images import Images, open_images
from pi_bridge.batch._store.records import Record
from pi_bridge.batch._store.state import TrialResult
from pi_bridge.batch._store.status import Activity
from pi_bridge.batch._store.unfinished import Unfinished
from pi_bridge.batch._trial.disk import DiskWatch, wait_for_room
from pi_bridge.batch._trial.environments import Environments
from pi_bridge.batch._trial.outcomes import FAULTS
from pi_bridge.batch._trial.sample import OnOutcome, Sample
from pi_bridge.batch._trial.sample_run import SampleRun, Shared, Totals
from pi_bridge.batch._trial.scoring import score_replayed, score_solution, score_stored
from pi_bridge.batch._trial.set_ups import SetUps
from pi_bridge.batch._trial.trial import Trial
from pi_bridge.journal import Journal
from pi_bridge.runtime import find_runtime
from pi_bridge.types import RunningTask

GRACE_SECONDS = 5
"""How long an orderly stop waits for a check that is under way."""
_MOST_AHEAD = 16


@asynccontextmanager
async def open_trials(
    config: BatchConfig, store: Unfinished | None = None, *, agents: bool = True
) -> AsyncIterator["Trials"]:
    """Open what samples share. With a ``store`` they can pause, and without ``agents`` there is no pool."""
    failure: Exception | None = None
    async with AsyncExitStack() as stack:
        # A workspace is removed even after a kill, which a plain temporary folder is not.
        empty = open_environment(workspace=Workspace(), sandbox=Host(), baseline=False)
        scratch = Path((await stack.enter_async_context(empty)).cwd)
        # Without a run folder, a log is on disk only while its sample runs.
        logs = store or Unfinished(scratch)
        shared = Shared(
            config=config,
            open_environment=open_environment,
            disk=DiskWatch(),
            set_ups=SetUps(scratch),
            store=store,
        )
        versions = {"pi_bridge": __version__}
        if agents:
            options = config.pool_options()
            options["journal"] = logs.journal_folder
            # Each task's environment adds the passed variables, unless the task keeps them from its agent.
            options["env"] = config.variables(minimal=not config.has_containers, passed=False)
            pool = await stack.enter_async_context(open_pool(config.provider, config.model, **options))
            journal = Journal(logs.journal_folder)
            shared = attrs.evolve(shared, pool=pool, journal=journal, open_environment=pool.environment)
            runtime = await trio.to_thread.run_sync(find_runtime, abandon_on_cancel=True)
            versions |= {"pi": runtime.pi_version, "node": runtime.node_version}
        run = str(store.journal_folder.resolve()) if store else None
        images = await stack.enter_async_context(open_images(run))
        nursery = await stack.enter_async_context(trio.open_nursery())
        nursery.start_soon(shared.disk.watch)
        try:
            yield Trials(shared, logs, images, versions)
        except Exception as error:  # raised below, as itself and not in a group
            failure = error
        nursery.cancel_scope.cancel()
    if failure:
        raise failure


class Trials:
    def __init__(self, shared: Shared, logs: Unfinished, images: Images, versions: dict[str, str]) -> None:
        self.slots = trio.CapacityLimiter(shared.config.slots)
        """Whoever calls `run` holds one."""
        self.versions = versions
        self._shared, self._pool, self._logs = shared, shared.pool, logs
        self._earlier_cost = self._pool.statistics().cost if self._pool else 0.0  # of the journal
        self._running: set[SampleRun] = set()
        self._images = images
        self._aborted = False

    def ahead_of(self, jobs: Iterable[Sample]) -> Iterable[Sample]:
        """Pass the jobs on, and meanwhile fetch the images of those that come next."""
        config = self._shared.config

        def containers(job: Sample) -> list[Container]:
            return Environments(job.task, config, self._shared.open_environment).containers()

        count = min(config.slots, _MOST_AHEAD)
        return self._images.ahead_of(jobs, containers, count) if config.has_containers else jobs

    async def run(self, job: Sample, on_outcome: OnOutcome) -> None:
        """Run one sample, and hand over its outcome before its environment is removed.

        Raises:
            RunStoppedError: No sample can run.
        """
        if not await wait_for_room(
            lambda: not self._aborted and self._shared.disk.is_full(), lambda: bool(self._running)
        ):
            raise RunStoppedError("The disk is full: there is no room for another workspace.")
        run = SampleRun(job, self._shared)
        if job.state:
            run.agents.recall(await trio.to_thread.run_sync(self._logs.logs, job.state))
            run.at_start = run.totals()
        if self._aborted:
            run.stop(0)

        async def end(outcome: TrialResult) -> None:
            self._running.discard(run)
            await on_outcome(outcome)

        from_files = isinstance(job.solver, tuple) and not job.replayer and run.task.scores_from_files
        self._running.add(run)
        try:
            with self._images.needed(run.environments.containers(from_files=from_files)) as need:
                run.environments.get_images = partial(self._images.get, need)
                if job.solver == "agent":
                    # Only a batch knows how many samples a task has.
                    is_last = bool(self._shared.store) and job.sample + 1 >= run.config.options["samples"]
                    with self._shared.set_ups.for_sample(job.task, is_last=is_last) as set_up:
                        await Trial(run, set_up).run(end)
                else:
                    await end(await _scored(run))
        finally:
            self._running.discard(run)
            if run.agents.logs and not self._shared.store:
                with trio.CancelScope(shield=True):
                    await trio.to_thread.run_sync(self._logs.discard_logs, run.state)

    async def outcome(self, job: Sample) -> TrialResult:
        """Run one sample, and return its outcome."""
        outcomes: list[TrialResult] = []

        async def keep(outcome: TrialResult) -> None:
            outcomes.append(outcome)

        await self.run(job, keep)
        return outcomes[0]

    def abort(self, key: tuple[str, int] | None = None) -> None:
        """End one sample's trial, or all of them for good."""
        if key is None:
            self._aborted = True
        for run in self._running:
            if key in (None, run.job.key):
                run.stop(GRACE_SECONDS)

    @property
    def spent(self) -> float:
        return self._pool.statistics().cost - self._earlier_cost if self._pool else 0.0

    def allow(self, dollars: float) -> None:
        if self._pool:
            self._pool.set_budget(max(self._earlier_cost + dollars, 0))

    def usage_of_running(self) -> dict[tuple[str, int], Usage]:
        """Return what each running sample has used since this run took it on."""
        tasks = self._tasks()
        return {run.job.key: _used_since(run.at_start, run.totals(tasks)) for run in self._running}

    def so_far(self) -> list[Record]:
        """Each running sample's record, with all that it has used."""
        tasks = self._tasks()
        return [run.record(tasks) for run in self._running]

    def activities(self) -> list[Activity]:
        tasks = self._tasks()
        return [run.activity(tasks) for run in self._running]

    def _tasks(self) -> dict[str | int, RunningTask]:
        return {task.id: task for task in self._pool.statistics().tasks} if self._pool else {}


async def _scored(run: SampleRun) -> TrialResult:
    """The outcome of a sample that has no agent."""
    solver, replayer = run.job.solver, run.job.replayer
    try:
        with run.scope:
            if isinstance(solver, tuple) and replayer:
                return run.scored(await score_replayed(run, solver[0], solver[1], replayer))
            if isinstance(solver, tuple):
                return run.scored(await score_stored(run, *solver))
            return run.scored(await score_solution(run, reference=solver == "reference"))
    except FAULTS as fault:
        return run.unscored(fault)
    return run.unscored(None)


def _used_since(earlier: Totals, latest: Totals) -> Usage:
    if not earlier.usage.total_tokens and not earlier.judge_usage.total_tokens:
        return latest.usage + latest.judge_usage
    now, then = (attrs.astuple(each.usage + each.judge_usage) for each in (latest, earlier))
    return Usage(*(one and max(one - (other or 0), 0) for one, other in zip(now, then, strict=True)))
