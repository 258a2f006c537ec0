"""Loading runs: one folder each, or the shards of one run merged."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from attrs import field, frozen

from pi_bridge.batch._reports.notebook import row_of
from pi_bridge.batch._reports.summary import Summary, TaskBounds, summarise, task_bounds
from pi_bridge.batch._store.folder import RunFolder
from pi_bridge.batch._store.notices import read_notices
from pi_bridge.batch._store.records import Artefacts, Manifest, Record, RunFolderError
from pi_bridge.batch._store.settings import shards_agree

_NUMBER = re.compile(r"[0-9]{1,18}")


@frozen(kw_only=True)
class Results:
    """A run's records, by id and sample, and their summary. Transcripts stay on disk."""

    name: str
    folders: list[Path]
    summary: Summary
    results: list[Record] = field(repr=False)
    errors: list[Record] = field(repr=False)
    """Tries that ended in an infrastructure error."""
    planned: int = field(repr=False)
    """How many results there are once the latest command has finished."""
    paused: list[Record] = field(repr=False)
    """Samples that have begun and have no result, with their usage so far. Running ones are among them."""
    _folders: list[RunFolder] = field(repr=False, eq=False, alias="parts")
    _running: set[tuple[str, int]] = field(repr=False, eq=False)
    _homes: dict[str, RunFolder] = field(repr=False, eq=False)

    @property
    def _manifests(self) -> list[Manifest]:
        return [folder.manifest for folder in self._folders]

    @property
    def _unbegun(self) -> int:
        """How many planned samples have no record, and so no known task or metadata."""
        return self.summary.missing - len(
            {record.key for record in (*self.errors, *self.paused)} - {record.key for record in self.results}
        )

    @property
    def _task_bounds(self) -> TaskBounds:
        others = [*self.errors, *self.paused]
        return task_bounds(self.results, others, self.planned, _samples_each(self._manifests))

    @property
    def notices(self) -> list[str]:
        """What the commands that ran on its folders have told their user, oldest first."""
        return [notice for folder in self.folders for notice in read_notices(folder)]

    def artefacts(self, record: Record) -> Artefacts:
        """Read a record's transcript, diff and check output.

        Args:
            record: One of `results`, `errors` or `paused`.

        Returns:
            What the run folder keeps of it.
        """
        return self._homes[record.id].artefacts(record)

    def to_dict(self) -> dict[str, list[Any]]:
        """Flatten `results` into the columns of a table, as for `pandas.DataFrame`.

        Returns:
            JSON-safe data: a list for each field of `Record`, and for each count and the cost of its `usage`.
        """
        rows = [row_of(record) for record in self.results]
        return {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}


def load(out: str | os.PathLike[str], *more_shards: str | os.PathLike[str]) -> Results:
    """Read one run, finished or not.

    Args:
        out: A run folder.
        more_shards: Folders that hold other shards of the same run.

    Returns:
        The run's records and their summary.

    Raises:
        RunFolderError: A folder is missing or damaged, or is no shard of this run.
    """
    runs = load_runs([out, *more_shards])
    if len(runs) > 1:
        raise RunFolderError(
            f"{runs[0].folders[0]} and {runs[1].folders[0]} are not shards of one run: "
            "shards have the same model and settings, and no task in common."
        )
    return runs[0]


def load_runs(folders: Iterable[str | os.PathLike[str]]) -> list[Results]:
    """Read several runs, for a report or a comparison.

    Args:
        folders: Run folders. Those that hold shards of one run are merged.

    Returns:
        The runs, in the order of their first folders.

    Raises:
        RunFolderError: A folder is missing or damaged.
    """
    runs: list[list[_Part]] = []
    for path in {os.path.realpath(folder): folder for folder in folders}.values():
        part = _Part(path)
        run = next((run for run in runs if all(map(part.completes, run))), None)
        if run:
            run.append(part)
        else:
            runs.append([part])
    names = Counter(_name(run, short=True) for run in runs)
    return [_merge(run, _name(run, short=names[_name(run, short=True)] == 1)) for run in runs]


def natural_order(text: str) -> str:
    """Return a sort key that puts task/2 before task/10."""
    return _NUMBER.sub(lambda digits: digits[0].zfill(18), text)


class _Part:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.given = Path(path)
        self.folder = RunFolder(path)
        status = self.folder.status()
        self.running = {(each.id, each.sample) for each in status.running} if status else set()
        self.contents = self.folder.read()
        self.ids = {record.id for records in self.contents for record in records}

    def completes(self, other: "_Part") -> bool:
        """Whether the two are different shards of one run."""
        ours, theirs = self.folder.manifest, other.folder.manifest
        return (
            bool(ours.shards and theirs.shards)
            and set(ours.shards).isdisjoint(theirs.shards)
            and len({shard.partition("/")[2] for shard in ours.shards + theirs.shards}) == 1
            and ours.model == theirs.model
            and shards_agree(ours.all_settings, theirs.all_settings)
            and self.ids.isdisjoint(other.ids)
        )


def _name(parts: list[_Part], *, short: bool) -> str:
    names = [part.folder.path.name if short else str(part.given) for part in parts]
    return " + ".join(names) if len(names) <= 2 else f"{names[0]} + {len(names) - 1} more"


def _merge(parts: list[_Part], name: str) -> Results:
    results = _in_order(record for part in parts for record in part.contents.results)
    errors = _in_order(record for part in parts for record in part.contents.errors)
    paused = _in_order(record for part in parts for record in part.contents.paused)
    running = {key for part in parts for key in part.running} - {record.key for record in results}
    samples = _samples_each(part.folder.manifest for part in parts)
    planned = sum(max(part.folder.manifest.planned or 0, len(part.contents.results)) for part in parts)
    return Results(
        name=name,
        folders=[part.folder.path for part in parts],
        summary=summarise(results, errors, paused, planned=planned, samples=samples, running=running),
        results=results,
        errors=errors,
        paused=paused,
        planned=planned,
        parts=[part.folder for part in parts],
        running=running,
        homes={task_id: part.folder for part in parts for task_id in part.ids},
    )


def _samples_each(manifests: Iterable[Manifest]) -> int:
    return max(int(manifest.operation.get("samples") or 1) for manifest in manifests)


def _in_order(records: Iterable[Record]) -> list[Record]:
    return sorted(records, key=lambda record: (natural_order(record.id), record.id, record.sample))
