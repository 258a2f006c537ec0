"""Whether a run can go on in a folder, and how far it has come there."""

import os
from collections import Counter
from collections.abc import Container, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from attrs import Factory, define

from pi_bridge._spelling import spelled
from pi_bridge.batch._store import legacy
from pi_bridge.batch._store.folder import ERRORS, MANIFEST, RESULTS, RunFolder
from pi_bridge.batch._store.records import Manifest, Record, RunFolderError, changed_fields
from pi_bridge.batch._store.settings import differences

if TYPE_CHECKING:
    from pi_bridge.batch._task.task import BatchTask

CHECK_PARTS = {"check", "check_files", "check_seconds", "expect", "match", "rubric", "metadata", "verifier"}
"""The parts of a task's fingerprint that its agent never sees."""
_ORDERLY_STOPS = ("aborted", "budget_exhausted")

Key = tuple[str, int]


@define
class Recorded:
    """What a run folder already holds."""

    done: dict[Key, bool | None] = Factory(dict)
    """Whether each finished (id, sample) passed."""
    cost: float = 0.0
    """Dollars spent so far, on infrastructure errors and paused samples too."""
    unpriced: int = 0
    """Trials that used tokens at an unknown price."""
    errors: Counter[Key] = Factory(Counter)
    """How often each (id, sample) has ended in an infrastructure error."""
    paused: dict[Key, Record] = Factory(dict)
    outdated: dict[Key, str] = Factory(dict)
    """Why some of the paused samples have to start again."""
    uncollected: set[Key] = Factory(set)
    """Those that have ended on a Dask worker, so that recording them costs nothing."""
    _charged: dict[str, float] = Factory(dict)

    def count(self, record: Record, *, scored: bool) -> None:
        if scored:
            self.done[record.key] = record.passed
        else:
            self.errors[record.key] += 1
        self.charge(record, final=scored)

    def charge(self, record: Record, *, final: bool) -> None:
        """Add a record's cost, less what earlier records of the same work have added."""
        self.cost += (record.cost or 0.0) - self._charged.pop(record.rollout, 0.0)
        if record.usage.cost is None and record.usage.total_tokens > 0:
            self.unpriced += 1
        if record.rollout and not final:
            self._charged[record.rollout] = record.cost or 0.0


def check_resume(
    path: str | os.PathLike[str],
    manifest: Manifest,
    tasks: Mapping[str, "BatchTask"],
    *,
    restart: Container[str] = (),
) -> Recorded:
    """Refuse a run that cannot go on in this folder; otherwise say how far it has come.

    The paused samples of the tasks in ``restart`` are to start again.
    """
    path, progress = Path(path), Recorded()
    if not os.path.exists(path / MANIFEST):
        if any(os.path.exists(path / name) for name in (RESULTS, ERRORS)):
            raise RunFolderError(f"{path} has results but no {MANIFEST}. Choose another output folder.")
        return progress
    folder = RunFolder(path)
    contents = folder.read()
    other_model = "; ".join(differences(folder.manifest.model, manifest.model))
    if other_model and contents.results:
        raise RunFolderError(
            f"{path} holds results of another model ({other_model}). Choose another output folder."
        )
    _check_results(path, contents.results, tasks)
    progress.done = {record.key: record.passed for record in contents.results}
    progress.errors.update(record.key for record in contents.errors)
    for record in contents.charged:
        progress.charge(record, final=record.key in progress.done)

    last_errors = {record.rollout: record.stop_reason for record in contents.errors}
    for record in contents.paused:
        progress.paused[record.key] = record
        changed = set(changes(record, tasks)) - CHECK_PARTS
        if other_model or changed:
            cause = (
                f"ran on another model ({other_model})"
                if other_model
                else f"differs in {', '.join(sorted(changed))}"
            )
            if record.id not in restart and last_errors.get(record.rollout, "aborted") in _ORDERLY_STOPS:
                raise RunFolderError(
                    f"Task {record.id!r} is paused in {path}, and {cause}. "
                    f"Restore that, or give up its work with {spelled('restart_paused=True')}."
                )
            progress.outdated[record.key] = f"Its paused work {cause}."
        elif record.id in restart:
            progress.outdated[record.key] = "Its paused work was given up on request."
        else:
            obstacle = folder.unfinished.obstacle(record.key, on_dask=bool(manifest.operation.get("dask")))
            if obstacle:
                progress.outdated[record.key] = obstacle
    return progress


def changes(record: Record, tasks: Mapping[str, "BatchTask"]) -> list[str]:
    """The fields in which a record's task differs from today's."""
    stored, task = record.task_fingerprint, tasks.get(record.id)
    if not stored or not task or task.fingerprint in (stored, ""):  # one that cannot be read has none
        return []
    if legacy.is_v1_record(record) and stored in legacy.v1_fingerprints(task):
        return []
    return changed_fields(stored, task.fingerprint)


def _check_results(path: Path, results: list[Record], tasks: Mapping[str, "BatchTask"]) -> None:
    """Raise if a result's task has changed, or is no longer among the tasks."""
    changed = {}
    for record in results:
        fields = changes(record, tasks)
        if fields:
            changed[record.id] = fields
    if changed:
        # A change that scoring again cannot mend is named first.
        task_id, fields = min(changed.items(), key=lambda item: CHECK_PARTS.issuperset(item[1]))
        advice = "Restore it, give it a new id, or choose another output folder."
        task = tasks[task_id]
        was_tried = any(record.not_rescored for record in results if record.id == task_id)
        if CHECK_PARTS.issuperset(fields) and (task.replayable or (task.scores_from_files and not was_tried)):
            advice = f"To grade the stored work with today's checks, run `pi-bridge score {path}` first."
        raise RunFolderError(
            f"Task {task_id!r} has changed since it was recorded in {path}: "
            f"it differs in {', '.join(fields)}. {advice}"
        )
    strays = list({each.id: None for each in results if each.task_fingerprint and each.id not in tasks})
    if strays:
        named = ", ".join(map(repr, strays[:3])) + (", ..." if len(strays) > 3 else "")
        raise RunFolderError(
            f"{path} holds results for ids that no row has ({len(strays):,}: {named}), which would count "
            "in its pass rate. Either these are other tasks, or rows were removed, or rows without `id` were "
            f"edited. Restore the rows, choose another output folder, or delete those lines of {RESULTS}."
        )
