"""A Dask worker's runner, for the length of one run. It has a trio loop on a thread of its own."""

import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import distributed
import trio
from attrs import evolve

import pi_bridge
from pi_bridge.batch._dask.client import Link
from pi_bridge.batch._dask.deadlock import prevent_profiler_deadlock
from pi_bridge.batch._dask.inputs import Inbox, Parcel
from pi_bridge.batch._dask.messages import (
    CUT_OFF,
    RunnerReport,
    Running,
    Setup,
    TaskFailure,
    brief,
    seal,
    unseal,
)
from pi_bridge.batch._dask.shelf import Shelf
from pi_bridge.batch._runner.trials import Trials, open_trials
from pi_bridge.batch._store.state import TrialResult
from pi_bridge.batch._trial.outcomes import BUDGET_EXHAUSTED
from pi_bridge.batch._trial.sample import Sample, failed_attempt

POST_SECONDS = 0.5
CUT_OFF_SECONDS = 5
"""Under a budget, a worker that gets no answer from the scheduler for this long starts no more requests."""

_ENDING = (distributed.Status.closing, distributed.Status.closed, distributed.Status.failed)
_runners: dict[tuple[str, str], "WorkerRunner"] = {}
"""By the ids of their worker and run folder."""


def identity() -> str:
    """The version, and a digest of the code: two installs from git can differ under one version."""
    digest = hashlib.sha256()
    for path in sorted(Path(pi_bridge.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{version('pi-bridge')} ({digest.hexdigest()[:8]})"


class WorkerRunner:
    def __init__(self, worker: distributed.Worker, run: str, sealed_setup: bytes) -> None:
        prevent_profiler_deadlock()
        self._worker, self._link = worker, Link(worker, run)
        self._token: Future[trio.lowlevel.TrioToken] = Future()
        self._closed: Future[None] = Future()
        self._closed.set_running_or_notify_cancel()  # a caller that gives up must not cancel it
        self._scope = trio.CancelScope()
        self._samples: trio.Nursery | None = None
        self._answers: dict[str, Future[object]] = {}
        """Of the samples that are running, by their rollouts."""
        self._has_budget = self._budget_is_spent = False
        threading.Thread(target=trio.run, args=(self._live, sealed_setup), daemon=True).start()

    def run(self, sealed_job: bytes) -> bytes | None:
        """Run a sample, and block. Returns a `TrialResult`, a `TaskFailure`, or `None` if it cannot begin."""
        try:
            worker, job, parcels = unseal(sealed_job)
            started: Future[Future[object] | None] = Future()
            if worker != self._worker.id or not self._soon(partial(self._start, job, parcels, started)):
                return None
            answer = started.result()
            outcome = answer and answer.result()
            return seal(outcome) if outcome else None
        except Exception as error:
            return seal(TaskFailure(str(error) or repr(error)))

    def close(self) -> Future[None]:
        """Pause the samples and end. Their tasks still return, with what they have cost."""
        self._soon(self._scope.cancel)
        return self._closed

    def _soon(self, function: Callable[[], object]) -> bool:
        try:
            self._token.result().run_sync_soon(function)
        except trio.RunFinishedError:
            return False
        return True

    # The rest runs on the runner's own thread.

    async def _live(self, sealed_setup: bytes) -> None:
        self._token.set_result(trio.lowlevel.current_trio_token())
        try:
            with self._scope:
                await self._take_over(unseal(sealed_setup))
        except Exception as error:
            # Without the scheduler there is nobody to tell.
            with suppress(OSError), trio.move_on_after(CUT_OFF_SECONDS):
                await self._send(0, f"cannot start: {str(error) or repr(error)}", [])
        finally:
            self._closed.set_result(None)

    async def _take_over(self, setup: Setup) -> None:
        """Close any earlier runner of this run folder on this worker, and then serve in its place.

        The scheduler may not have noticed yet that the last driver of this run folder is dead.
        """
        key = self._worker.id, setup.folder_id
        earlier, _runners[key] = _runners.get(key), self
        try:
            if earlier:
                await trio.to_thread.run_sync(earlier.close().result)
            self._shelf = Shelf(Path(self._worker.local_directory), setup.folder_id)
            try:
                await self._serve(setup)
            finally:
                self._shelf.close(for_good=self._worker.status in _ENDING)
        finally:
            if _runners.get(key) is self:
                del _runners[key]

    async def _serve(self, setup: Setup) -> None:
        self._inbox = Inbox(self._link, self._shelf.inputs)
        # The shelf holds other samples' work, and hidden tests.
        config = setup.config.with_secrets().hiding(self._shelf.root)
        async with open_trials(config, self._shelf.store) as trials:
            self._trials: Trials = trials
            try:
                async with trio.open_nursery() as self._samples:
                    try:
                        while await self._post():
                            await trio.sleep(POST_SECONDS)
                    finally:
                        self._samples = None
                        trials.abort()
            finally:
                with trio.CancelScope(shield=True):
                    await self._post()

    def _start(self, job: Sample, parcels: list[Parcel], started: "Future[Future[object] | None]") -> None:
        """Start a sample, unless it is running already, as it may be after a broken connection."""
        if self._samples and job.rollout not in self._answers:
            answer = self._answers[job.rollout] = Future()
            self._samples.start_soon(self._answer, job, parcels, answer)
        started.set_result(self._answers.get(job.rollout))

    async def _answer(self, job: Sample, parcels: list[Parcel], answer: Future[object]) -> None:
        outcome: object = None
        try:
            outcome = self._shelf.outcome_of(job.rollout) or await self._outcome(job, parcels)
        except ConnectionError:  # its inputs were lost, and the driver scatters them again
            pass
        except OSError as error:
            outcome = failed_attempt(job, error)
        except Exception as error:
            outcome = TaskFailure(str(error) or repr(error))
        finally:
            del self._answers[job.rollout]
            answer.set_result(outcome)

    async def _outcome(self, job: Sample, parcels: list[Parcel]) -> TrialResult:
        outcomes: list[TrialResult] = []

        async def keep(outcome: TrialResult) -> None:
            if outcome.record.stop_reason == BUDGET_EXHAUSTED and not self._budget_is_spent:
                await self._post()
                outcome = outcome if self._budget_is_spent else _as_cut_off(outcome)
            outcomes.append(outcome)
            await trio.to_thread.run_sync(self._shelf.keep, outcome)

        async with self._inbox.unpacked(job.task, parcels) as task:
            await self._post()  # to learn what is left of the budget
            with trio.CancelScope(shield=True):
                job = evolve(job, task=task)
                if job.solver == "agent":
                    job = await trio.to_thread.run_sync(self._shelf.begin, job)
                await self._trials.run(job, keep)
                if not outcomes[0].state:
                    await trio.to_thread.run_sync(self._shelf.finish, job.rollout)
        return outcomes[0]

    async def _post(self) -> bool:
        """Post a report on the board, and apply its answer. Returns whether the run goes on."""
        trials = self._trials
        held = [rollout for rollout in self._shelf.held() if rollout not in self._answers]
        spent = trials.spent
        try:
            with trio.fail_after(CUT_OFF_SECONDS):
                answer = await self._send(spent, seal(self._report()), held)
        except (OSError, trio.TooSlowError):
            # Other workers may be spending what was left, so nothing more is spent until the board answers.
            if self._has_budget:
                trials.allow(trials.spent)
            return True
        if not answer:
            return False
        left = answer["dollars_left"]
        if left is not None:
            self._has_budget, self._budget_is_spent = True, left < 1e-9
            trials.allow(spent + left)
        if answer["unwanted"]:
            await trio.to_thread.run_sync(self._shelf.discard, answer["unwanted"])
        return True

    async def _send(self, spent: float, report: bytes | str, held: list[str]) -> Any:
        worker = self._worker
        post = {"address": worker.address, "id": worker.id, "spent": spent, "report": report, "held": held}
        return await self._link.board("post", **post)

    def _report(self) -> RunnerReport:
        usages = self._trials.usage_of_running()
        activities = {(each.id, each.sample): each for each in self._trials.activities()}
        running = [
            Running(brief(record), usages[record.key], activities[record.key])
            for record in self._trials.so_far()
        ]
        paused, finished = list(self._shelf.paused.values()), list(self._shelf.finished.values())
        return RunnerReport(self._worker.id, dict(self._trials.versions), running, paused, finished)


def _as_cut_off(outcome: TrialResult) -> TrialResult:
    cause = "Its Dask worker could not reach the scheduler, to learn what is left of the budget."
    return evolve(outcome, record=evolve(outcome.record, stop_reason=CUT_OFF, error=cause))
