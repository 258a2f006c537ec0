"""Grades the stored work of a run again, with no request to its agents' model."""

import os
from collections.abc import Mapping
from contextlib import closing, nullcontext
from typing import Any

import trio
from attrs import evolve

from pi_bridge._spelling import spelled
from pi_bridge.batch._benchmarks import TaskSource, load_dataset
from pi_bridge.batch._config.stored import config_for_scoring
from pi_bridge.batch._errors import InputError, RunStoppedError
from pi_bridge.batch._reports.progress import Progress
from pi_bridge.batch._runner.tasks import checked_against, with_stored_ids
from pi_bridge.batch._runner.trials import open_trials
from pi_bridge.batch._runs.feeder import Feeder
from pi_bridge.batch._scorers.checks import is_checked, needs_files
from pi_bridge.batch._store.artefacts import FILES, write_check_output
from pi_bridge.batch._store.folder import RESCORED, RunFolder, artefact_folder
from pi_bridge.batch._store.jsonl import JsonlWriter
from pi_bridge.batch._store.records import (
    Artefacts,
    Record,
    RecordingError,
    RunFolderError,
    Scoring,
    timestamp,
)
from pi_bridge.batch._store.rescored import merge_rescored, note_checks
from pi_bridge.batch._store.resume import CHECK_PARTS, changes
from pi_bridge.batch._store.state import TrialResult
from pi_bridge.batch._store.writer import locked
from pi_bridge.batch._task.task import BatchTask
from pi_bridge.batch._trial import outcomes
from pi_bridge.batch._trial.attempts import KEPT_OUTPUT
from pi_bridge.batch._trial.environments import has_fixed_folder, sandbox_of
from pi_bridge.batch._trial.replay import open_replayer, replay_obstacle
from pi_bridge.batch._trial.sample import Sample
from pi_bridge.batch._trial.tampering import tampering_in
from pi_bridge.types import _checks as check

_NOT_RESCORED = "Not scored again: "


class Rescoring:
    def __init__(
        self, out: str | os.PathLike[str], tasks: TaskSource | None, given: Mapping[str, Any]
    ) -> None:
        self._folder = folder = RunFolder(out)
        operation = folder.manifest.operation
        given = dict(given)
        self._replays = check.flag(spelled("replay"), given.pop("replay", False))
        config, self._notes = config_for_scoring(folder.manifest, given)
        paths = [path for path in (operation.get("tasks_path"), operation.get("tasks")) if path]
        if tasks is None:
            tasks = next(filter(os.path.exists, paths), None)
        if tasks is None and (paths or not config.options["benchmark"]):
            where = f"are no longer at {paths[0]}" if paths else "were not read from a file"
            raise InputError(f"The tasks of {out} {where}. Name them with {spelled('tasks')}.")
        self._dataset = with_stored_ids(load_dataset(tasks, folder.path, config.options), folder.path)
        self._config = checked_against(self._dataset, config, folder.path, trials_each=0)
        self._tasks = {task.id: task for task in self._dataset.selected}
        self._scored = 0

    async def run(self, progress: Progress) -> None:
        path = self._folder.path
        with locked(path):
            await trio.to_thread.run_sync(merge_rescored, path)
            contents = await trio.to_thread.run_sync(self._folder.read)
            self._check_tasks(contents.results)
            records = {record.key: record for record in contents.results if record.id in self._tasks}
            progress.folder = path
            for line in [*self._dataset.warnings, *self._notes]:
                progress.say(line)
            progress.say(f"Scoring {len(records):,} results again.", routine=True)
            config = self._config.at_most(len(records))
            asks_model = self._config.judge is not None
            try:
                with closing(JsonlWriter(path / RESCORED)) as self._log:
                    async with (
                        open_replayer(config) if self._replays else nullcontext() as self._replayer,
                        open_trials(config, agents=asks_model) as self._executor,
                    ):
                        budget = self._config.options["budget"]
                        if budget:
                            self._executor.allow(budget - sum(each.cost or 0 for each in contents.charged))
                        self._feeder, self._writing = Feeder(self._executor), trio.CapacityLimiter(1)
                        jobs = (Sample(self._tasks[task_id], sample) for task_id, sample in records)
                        await self._feeder.run(jobs, lambda job: self._score(job.task, records[job.key]))
                of_all = self._scored == len(contents.results)
                note_checks(path, self._config.settings, self._dataset.source, of_all=of_all)
            finally:
                merge_rescored(path)

    def _check_tasks(self, results: list[Record]) -> None:
        now = {task.id: task for task in self._dataset.every}
        for record in results:
            if record.id not in now:
                raise RunFolderError(
                    f"{self._folder.path} has a result for {record.id!r}, and no row has that id."
                )
            fields = sorted(set(changes(record, now)) - CHECK_PARTS)
            if fields:
                raise RunFolderError(
                    f"Task {record.id!r} differs from the one that its agent got, in {', '.join(fields)}. "
                    "Only its checks may change."
                )

    async def _score(self, task: BatchTask, record: Record) -> None:
        record = evolve(record, warnings=[each for each in record.warnings if each != _warning(record)])
        try:
            artefacts = await trio.to_thread.run_sync(self._folder.artefacts, record)
        except RunFolderError as damage:
            return await self._store(_left(record, str(damage)))
        obstacle = self._obstacle(task, record, artefacts)
        if obstacle:
            return await self._store(_left(evolve(record, task_fingerprint=task.fingerprint), obstacle))
        files = self._folder.path / artefact_folder(record, scored=True) / FILES
        replayer = self._replayer if needs_files(task, self._config) else None
        job = Sample(task, record.sample, solver=(record, artefacts, files), replayer=replayer)
        outcome = await self._executor.outcome(job)
        if outcome.scored:
            self._scored += 1
            rescored = _rescored(record, artefacts, outcome, task)
            if needs_files(task, self._config):  # its verifier may have other files now
                found = (record.tampering or {}) | tampering_in(artefacts.diff, task)
                rescored = evolve(rescored, tampering=found)
            return await self._store(rescored, outcome)
        reason, error = outcome.record.stop_reason, outcome.record.error
        judge_usage = outcome.record.judge_usage
        await self._store(_left(evolve(record, judge_usage=judge_usage), f"{reason}: {error}"))
        if reason in outcomes.STOPS and reason != outcomes.ABORTED:
            self._feeder.stop(
                RunStoppedError(f"{outcomes.FATAL.get(reason, 'The budget is spent')}. {error or ''}")
            )

    def _obstacle(self, task: BatchTask, record: Record, artefacts: Artefacts) -> str | None:
        """Return why a result cannot be scored again, if so."""
        if not is_checked(task, self._config) and record.scores:
            return "it has no check now"
        if not needs_files(task, self._config):
            return None
        if self._replays:
            cause = replay_obstacle(record, artefacts, sandbox_of(task, self._config), self._folder.manifest)
            return cause and f"it cannot be replayed: {cause}"
        if task.scores_from_files:
            return "a Python check needs its environment" if self._config.options["check"] else None
        if not task.replayable or has_fixed_folder(sandbox_of(task, self._config)):
            return "its work is more than its diff: its environment cannot be made again"
        if record.beyond_diff or artefacts.diff is None:
            return f"its work is more than its diff: {record.beyond_diff or 'it has no diff'}"
        return None

    async def _store(self, record: Record, outcome: TrialResult | None = None) -> None:
        def write() -> None:
            self._log.append(record)
            if outcome:
                folder = self._folder.path / artefact_folder(record, scored=True)
                write_check_output(folder, outcome.artefacts.check_output)

        try:
            await trio.to_thread.run_sync(write, limiter=self._writing)
        except OSError as error:
            raise RecordingError(f"Cannot record the score of {record.id!r}: {error.strerror}.") from error


def _rescored(record: Record, artefacts: Artefacts, outcome: TrialResult, task: BatchTask) -> Record:
    earlier = Scoring(
        passed=record.passed,
        score=record.score,
        scores=record.scores,
        reasons=record.reasons,
        check_output=artefacts.check_output and artefacts.check_output[-KEPT_OUTPUT:],
        finished_at=record.finished_at,
    )
    return evolve(
        outcome.record,
        earlier_scores=[*record.earlier_scores, earlier],
        finished_at=timestamp(),
        setup_seconds=record.setup_seconds,
        task_fingerprint=task.fingerprint,
        not_rescored=None,
        # An audit's judge was told the verdict, so its labels go when that changes.
        labels=record.labels if outcome.record.passed == record.passed else {},
        rollout=record.rollout,
    )


def _left(record: Record, cause: str) -> Record:
    """Return a record that keeps its old score, with a warning that says why."""
    record = evolve(record, not_rescored=cause.rstrip("."))
    return evolve(record, warnings=[*record.warnings, _warning(record)])


def _warning(record: Record) -> str:
    return f"{_NOT_RESCORED}{record.not_rescored}."
