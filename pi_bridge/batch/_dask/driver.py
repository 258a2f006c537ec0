"""The executor that runs samples on Dask.

Each task names its worker, for two reasons. Dask would start a lost task again, and so pay for it, unseen.
And it counts no load for a task that has given up its thread, so it would queue them all on one worker.
"""

import uuid
from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import trio
from attrs import Factory, asdict, define, evolve

from pi_bridge import Container, Usage
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._dask import runner
from pi_bridge.batch._dask.client import Client, open_client
from pi_bridge.batch._dask.deadlock import prevent_profiler_deadlock
from pi_bridge.batch._dask.inputs import Outbox
from pi_bridge.batch._dask.messages import (
    CUT_OFF,
    Running,
    Setup,
    TaskFailure,
    seal,
    send_as_code,
    unseal,
)
from pi_bridge.batch._dask.plugins import Board, RunnerPlugin
from pi_bridge.batch._dask.workers import ClusterWorkers
from pi_bridge.batch._errors import InputError, RunStoppedError
from pi_bridge.batch._named import loose_modules
from pi_bridge.batch._runner.trials import GRACE_SECONDS
from pi_bridge.batch._store.records import RESTARTED, Record
from pi_bridge.batch._store.state import Phase, SampleState, TrialResult, with_usage
from pi_bridge.batch._store.status import Activity
from pi_bridge.batch._store.writer import RunWriter
from pi_bridge.batch._trial.masking import Masking
from pi_bridge.batch._trial.outcomes import ABORTED
from pi_bridge.batch._trial.sample import OnOutcome, Sample, failed_attempt, new_rollout, unscored
from pi_bridge.errors import WorkspaceError
from pi_bridge.journal import parse_logs

WORKER_LOST = "worker_lost"
READ_SECONDS = 0.5
NO_WORKERS_SECONDS = 10 * 60
CLOSE_SECONDS = GRACE_SECONDS + 10
MAX_SUBMISSIONS = 10
MAX_LOST_WORKERS = 4
"""How many workers may die under one sample before it is given up, since it may be what kills them."""

_SUBMITTED_AGAIN = (WORKER_LOST, ABORTED, CUT_OFF, RESTARTED)


@asynccontextmanager
async def open_cluster(
    client_or_address: object, config: BatchConfig, say: Callable[[str], None], writer: RunWriter
) -> AsyncIterator["Cluster"]:
    """Yields once every worker has a runner. Closing pauses the samples on all of them."""
    prevent_profiler_deadlock()  # the scheduler of a local cluster runs in this process
    send_as_code(loose_modules())
    try:
        setup = seal(Setup(config, _id_of(writer.path)))
    except Exception as error:
        raise InputError(f"The check or a tool cannot be sent to Dask workers: {error}") from None
    failure: Exception | None = None
    async with open_client(client_or_address, f"pi-bridge-{uuid.uuid4().hex}") as client:
        cluster = Cluster(client, config, say, writer)
        try:
            async with trio.open_nursery() as nursery:
                try:
                    await cluster.start(setup, nursery)
                    yield cluster
                except Exception as error:  # raised below, as itself and not in a group
                    failure = error
                nursery.cancel_scope.cancel()
        finally:
            await cluster.close()
    if failure:
        raise failure


def _id_of(run_folder: Path) -> str:
    """Return an id for a run folder, which stays when the folder is moved and differs in a copy."""
    path = run_folder / ".dask"
    if not path.exists():
        path.write_text(uuid.uuid4().hex)
    return uuid.uuid5(uuid.NAMESPACE_OID, f"{path.read_text()} {path.stat().st_ino}").hex


@define(eq=False)
class _Assignment:
    worker: str
    job: Sample
    """With the state that stands for it in the run folder."""
    scope: trio.CancelScope = Factory(trio.CancelScope)
    latest: Running | None = None
    used_more: trio.Event = Factory(trio.Event)

    def give_up_in(self, seconds: float) -> None:
        self.scope.deadline = min(self.scope.deadline, trio.current_time() + seconds)


class Cluster:
    def __init__(
        self, client: Client, config: BatchConfig, say: Callable[[str], None], writer: RunWriter
    ) -> None:
        self.slots = trio.CapacityLimiter(config.slots)
        self.versions: dict[str, str] = {}
        self._client, self._config, self._say, self._store = client, config, say, writer.unfinished
        self._progress, self._masking = writer.progress, Masking(config.masks())
        self._workers = ClusterWorkers(client, say)
        self._outbox = Outbox(client)
        self._submitted: defaultdict[str, dict[str, _Assignment]] = defaultdict(dict)
        """By worker and rollout."""
        self._allowance: float | None = None
        self._recorded: list[str] = []
        """Rollouts that the workers can forget, once the board is told."""
        self._changed, self._aborted = trio.Event(), trio.Event()

    async def start(self, setup: bytes, nursery: trio.Nursery) -> None:
        """Wait until every worker is ready, or raise with what is wrong. Later ones join by themselves."""
        client = self._client
        paused = [state.record.rollout for state in self._store.states()]
        try:
            await client.register(Board(client.run, client.id, paused))
            await client.register(RunnerPlugin(client.run, runner.__name__, runner.identity(), setup))
            await self._workers.wait_until_ready()
        except OSError as error:
            raise InputError(f"The Dask cluster at {client.address} does not answer: {error}") from None
        self._take_reports()
        await trio.to_thread.run_sync(self._catch_up)
        nursery.start_soon(self._follow)
        nursery.start_soon(self._close_when_aborted)
        count = len(self._workers.addresses)
        self._say(f"Dask workers: {count:,}, each with room for {self._config.slots:,} agents.")

    async def close(self) -> None:
        # A board ends by itself once its client is gone.
        with suppress(OSError), trio.move_on_after(CLOSE_SECONDS, shield=True):
            await self._tell([])
            await self._client.board("end")

    def allow(self, dollars: float) -> None:
        self._allowance = dollars

    def usage_of_running(self) -> dict[tuple[str, int], Usage]:
        return {each.job.key: each.latest.usage for each in self._assignments() if each.latest}

    def activities(self) -> list[Activity]:
        return [each.latest.activity for each in self._assignments() if each.latest]

    def abort(self) -> None:
        self._aborted.set()
        self._wake()
        for assignment in self._assignments():
            assignment.give_up_in(CLOSE_SECONDS)

    async def run(self, job: Sample, on_outcome: OnOutcome) -> None:
        """Submit a sample until it has an outcome that is not the cluster's doing."""

        async def hand_over(outcome: TrialResult) -> None:
            await on_outcome(evolve(outcome, record=self._masking.in_record(outcome.record)))

        job, lost = await trio.to_thread.run_sync(self._able_to_travel, job), 0
        for _ in range(MAX_SUBMISSIONS):
            worker = await self._worker_for(job)
            if not worker:
                return
            outcome = None
            if worker in self._workers.addresses:
                job, outcome = await self._submit(worker, job)
            if not outcome and not self._aborted.is_set():
                await trio.sleep(2 * READ_SECONDS)  # until the board has said why
                if worker in self._workers.addresses or not self._workers.is_connected:
                    continue  # its work is still there
                lost += 1
            outcome = outcome or self._unanswered(job)
            is_last = outcome.record.stop_reason not in _SUBMITTED_AGAIN
            if is_last or outcome.record.has_work:
                await hand_over(outcome)
            if not outcome.state:
                self._recorded.append(job.rollout)
            if is_last:
                return
            if not outcome.state:
                await trio.to_thread.run_sync(self._store.forget, job.key)
            job = evolve(job, state=outcome.state, rollout=job.rollout if outcome.state else new_rollout())
            if lost == MAX_LOST_WORKERS:
                return await hand_over(unscored(job, WORKER_LOST, "Each Dask worker that ran it was lost."))
        await hand_over(unscored(job, WORKER_LOST, f"No result after {MAX_SUBMISSIONS} submissions to Dask."))

    # One sample.

    def _able_to_travel(self, job: Sample) -> Sample:
        sandbox = self._config.options["sandbox"]
        if isinstance(sandbox, Container) and (sandbox.build or sandbox.compose) and not job.task.container:
            own = asdict(sandbox, recurse=False)  # so that its folders travel
            job = evolve(job, task=evolve(job.task, container=own))
        state = job.state
        if not state:
            return job
        if state.environment:  # it was paused on this machine, and only its check is left
            self._store.remove_environments([job.key])
            state = _detached(state, None, self._store.so_far(state).transcript)
        return evolve(job, state=state, rollout=state.record.rollout)

    async def _worker_for(self, job: Sample) -> str | None:
        """Wait for a worker with room for the sample, and return its id, or `None` once the run is aborted.

        That is the worker which has the sample's files, even if it is gone, or else the least busy one.
        """
        waited = 0.0
        while not self._aborted.is_set():
            if not self._workers.is_connected:
                raise RunStoppedError(
                    f"The connection to the Dask scheduler at {self._client.address} is lost."
                )
            state = job.state
            if (
                state
                and state.worker
                and (state.worker in self._workers.addresses or not state.is_replayable)
            ):
                worker = state.worker
            else:
                worker = min(self._workers.addresses, key=lambda each: len(self._submitted[each]), default="")
            if worker and len(self._submitted[worker]) < self._config.slots:
                return worker
            if waited > NO_WORKERS_SECONDS:
                raise RunStoppedError(
                    f"The Dask cluster has had no worker for {NO_WORKERS_SECONDS // 60} minutes."
                )
            with trio.move_on_after(1) as second:
                await self._changed.wait()
            # Not by the clock, which runs on while this process is suspended.
            if worker:
                waited = 0
            elif second.cancelled_caught:
                waited += 1
        return None

    async def _submit(self, worker: str, job: Sample) -> tuple[Sample, TrialResult | None]:
        """Returns the job as far as it is known to have come, and its outcome if that has arrived."""
        address = self._workers.addresses[worker]
        assignment = self._submitted[worker][job.rollout] = _Assignment(worker, job)
        answer = None
        try:
            # A broken connection leaves `answer` empty, and `run` then finds out whether the worker is lost.
            with assignment.scope, suppress(ConnectionError):
                await self._tell([job.rollout])
                await self._note(assignment)
                async with self._outbox.scattered(job.task, address) as parcels:
                    sealed = await trio.to_thread.run_sync(seal, (worker, job, parcels))
                    async with trio.open_nursery() as nursery:
                        nursery.start_soon(self._keep_noting, assignment)
                        with suppress(ConnectionError):
                            key = f"pi_bridge_agent-{uuid.uuid4().hex}"
                            answer = await self._client.submit(address, key, sealed)
                        nursery.cancel_scope.cancel()
        except (WorkspaceError, OSError) as error:
            return job, failed_attempt(job, error)
        finally:
            del self._submitted[worker][job.rollout]
            self._wake()
        outcome = await trio.to_thread.run_sync(unseal, answer) if answer else None
        if isinstance(outcome, TaskFailure):
            raise RunStoppedError(f"Dask worker {address} cannot run agents: {outcome.cause}")
        if outcome and outcome.state:
            logs = outcome.transcript or outcome.state.other_logs
            outcome = evolve(outcome, state=_detached(outcome.state, worker, logs))
        return self._as_reported(assignment), outcome

    def _as_reported(self, assignment: _Assignment) -> Sample:
        """Return its job, with a state that names its worker and has its latest cost."""
        job, latest = assignment.job, assignment.latest
        if job.solver != "agent":
            return job
        state = job.state or SampleState(record=self._masking.in_record(job.new_record()), phase=Phase.NEW)
        state = evolve(state, worker=assignment.worker)
        return evolve(job, state=_with_cost(state, latest.record) if latest else state)

    async def _note(self, assignment: _Assignment) -> None:
        """Store where a sample runs and what it has cost, for a driver that comes after a kill."""
        job = self._as_reported(assignment)
        if job.solver == "agent" and job.state:
            with suppress(OSError):  # recording the outcome will say what is wrong with the disk
                await trio.to_thread.run_sync(self._store.save, job.state)

    async def _keep_noting(self, assignment: _Assignment) -> None:
        while True:
            await assignment.used_more.wait()
            assignment.used_more = trio.Event()
            await self._note(assignment)

    def _unanswered(self, job: Sample) -> TrialResult:
        """Make the outcome of a sample whose worker is lost, or has not answered an abort.

        After an abort the worker may still have the work, so the state is kept.
        """
        state = job.state
        if not state:
            return unscored(job, ABORTED, None)
        work = self._store.so_far(state)
        if self._aborted.is_set():
            record = evolve(work.record, stop_reason=ABORTED, error="The run was stopped.")
            return evolve(work, record=record, state=state)
        record = evolve(work.record, stop_reason=WORKER_LOST, error="Its Dask worker was lost.")
        return evolve(work, record=record, state=state if state.is_replayable else None)

    # The board.

    async def _tell(self, wanted: list[str]) -> None:
        recorded = list(self._recorded)
        await self._client.board("tell", allowance=self._allowance, wanted=wanted, recorded=recorded)
        self._recorded = [rollout for rollout in self._recorded if rollout not in recorded]

    def _take_reports(self) -> None:
        """Bring the running samples and the number of slots up to date with the workers' reports."""
        for report in self._workers.reports:
            self.versions = self.versions or report.versions
            for running in report.running:
                assignment = self._submitted[report.worker].get(running.record.rollout)
                if assignment:
                    if not assignment.latest or assignment.latest.usage != running.usage:
                        assignment.used_more.set()
                    assignment.latest = running
        self.slots.total_tokens = max(len(self._workers.reports), 1) * self._config.slots
        self._wake()

    def _catch_up(self) -> None:
        """Count what the workers spent after the last driver heard of them, before the budget is set."""
        states = {state.record.rollout: state for state in self._store.states()}
        for report in self._workers.reports:
            for record in (*report.paused, *report.finished):
                state = states.get(record.rollout)
                if not state:
                    continue
                known = self._progress.paused[record.key]
                if record.turns > known.turns or (record.cost or 0) > (known.cost or 0):
                    self._progress.charge(record, final=False)
                    with suppress(OSError):  # recording an outcome will say what is wrong with the disk
                        self._store.save(_with_cost(state, record))
            self._progress.uncollected.update(each.key for each in report.finished if each.rollout in states)

    async def _follow(self) -> None:
        while not self._aborted.is_set():
            with suppress(OSError):  # a lost connection shows in `is_connected`
                changes = await self._workers.read_changes()
                self._take_reports()
                if self._workers.is_connected and not self._aborted.is_set():
                    for change in changes:
                        self._say(change)
            for assignment in self._assignments():
                if assignment.worker not in self._workers.addresses or not self._workers.is_connected:
                    assignment.give_up_in(2)  # its answer may be on its way
            await trio.sleep(READ_SECONDS)

    async def _close_when_aborted(self) -> None:
        try:
            await self._aborted.wait()
        finally:  # Ctrl-C cancels this task, and the samples wait for what it does
            await self.close()

    def _assignments(self) -> list[_Assignment]:
        return [each for on_worker in self._submitted.values() for each in on_worker.values()]

    def _wake(self) -> None:
        self._changed.set()
        self._changed = trio.Event()


def _detached(state: SampleState, worker: str | None, logs: bytes) -> SampleState:
    """A state for another machine than the one that has its journal and its files."""
    return evolve(state, environment=None, home=None, worker=worker, other_logs=logs)


def _turns_of(state: SampleState) -> int:
    return with_usage(state.record, {str(log.id): log for log in parse_logs(state.other_logs)}).turns


def _with_cost(state: SampleState, reported: Record) -> SampleState:
    """A state as far as its worker has reported. Work that awaits its check stays as it is."""
    if state.is_replayable and reported.turns <= _turns_of(state):
        return state
    own = state.record
    record = evolve(reported, metadata=own.metadata, task_fingerprint=own.task_fingerprint)
    return SampleState(record=record, phase=Phase.SOLVING, worker=state.worker)
