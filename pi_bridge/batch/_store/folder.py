"""The run folder's layout, and how it is read."""

import codecs
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from attrs import evolve

from pi_bridge.batch._store import legacy
from pi_bridge.batch._store.artefacts import read_artefacts, safe_name
from pi_bridge.batch._store.jsonl import read_records
from pi_bridge.batch._store.records import FORMAT_VERSION, PAUSED, Artefacts, Manifest, Record, RunFolderError
from pi_bridge.batch._store.status import Status, read_status
from pi_bridge.batch._store.transcript import with_conversation
from pi_bridge.batch._store.unfinished import Unfinished
from pi_bridge.types import Usage

__all__ = ["ERRORS", "LOCK", "MANIFEST", "RESCORED", "RESULTS", "RunFolder", "safe_name"]

MANIFEST, RESULTS, ERRORS, LOCK = "run.json", "results.jsonl", "errors.jsonl", ".lock"
RESCORED = "rescored.jsonl"
"""New scores on their way into ``results.jsonl``."""


class Contents(NamedTuple):
    """A folder's records."""

    results: list[Record]
    errors: list[Record]
    paused: list[Record]

    @property
    def charged(self) -> list[Record]:
        """The records whose costs add up to the folder's. A paused sample's includes that of its error."""
        kept = {record.rollout for record in self.paused}
        return [*self.results, *self.paused, *(each for each in self.errors if each.rollout not in kept)]


class RunFolder:
    """Reads a run folder, which may be in the middle of a run."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.manifest = read_manifest(Path(path))
        self.path = Path(os.path.abspath(path))
        self.unfinished = Unfinished(self.path)

    def read(self) -> Contents:
        """Read every record. An error whose work was carried on leaves its usage to what followed."""
        paused = self.paused()  # first, as a sample that ends meanwhile moves from here to the results
        results = list(self.results())
        done = {record.key for record in results}
        paused = [record for record in paused if record.key not in done]
        counted = {record.rollout for record in results}
        errors = []
        for record in reversed(list(self.errors())):
            carried_on = record.rollout and record.rollout in counted
            errors.append(evolve(record, usage=Usage(), judge_usage=Usage()) if carried_on else record)
            counted.add(record.rollout)
        return Contents(results, errors[::-1], paused)

    def results(self) -> Iterator[Record]:
        rescored = {record.key: record for _, record in read_records(self.path / RESCORED)}
        lines: dict[tuple[str, int], int] = {}
        for number, record in read_records(self.path / RESULTS):
            first = lines.setdefault(record.key, number)
            if first != number:
                raise RunFolderError(
                    f"{self.path / RESULTS}, line {number} repeats task {record.id!r}, "
                    f"sample {record.sample} of line {first}. Delete one of the two."
                )
            record = rescored.get(record.key, record)
            if legacy.is_v1_record(record):
                record = legacy.v1_result(record, self.path / artefact_folder(record, scored=True))
            yield self._own(record)

    def errors(self) -> Iterator[Record]:
        """The lines of ``errors.jsonl``, each with all that its agent had used by then."""
        return (self._own(record) for _, record in read_records(self.path / ERRORS))

    def paused(self) -> list[Record]:
        """The samples with paid work and no result, running ones included."""
        return [self._own(record) for record in self.unfinished.records()]

    def status(self) -> Status | None:
        """What the run is doing now; ``None`` if none is going on."""
        return read_status(self.path)

    def artefacts(self, record: Record) -> Artefacts:
        state = self.unfinished.load(record.key) if record.stop_reason == PAUSED else None
        if state:
            return with_conversation(state.artefacts, self.unfinished.logs(state))
        # The name is worked out again: a folder from elsewhere must not point at other files.
        return read_artefacts(
            self.path / artefact_folder(record, scored=not record.folder.startswith("errors/"))
        )

    def _own(self, record: Record) -> Record:
        object.__setattr__(record, "_source", self)  # a copy of each would double the time of a large read
        return record


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not os.path.isfile(path):
        cause = f"it has no {MANIFEST}" if os.path.isdir(folder) else "there is no such folder"
        raise RunFolderError(f"{folder} is not a run folder: {cause}.")
    try:
        data = msgspec.json.decode(path.read_bytes().removeprefix(codecs.BOM_UTF8), type=dict[str, Any])
        version = data.get("format_version")
        if version in range(1, FORMAT_VERSION + 1):
            return msgspec.convert(data, Manifest)
    except (OSError, ValueError, RecursionError) as error:
        raise RunFolderError(f"Cannot read {path}: {error}.") from None
    if version is None:
        raise RunFolderError(f"{path} was not written by pi-bridge: it has no format_version.")
    raise RunFolderError(
        f"{path} has format version {version!r}, and this pi-bridge reads up to version {FORMAT_VERSION}. "
        "Upgrade pi-bridge."
    )


def artefact_folder(record: Record, *, scored: bool) -> str:
    return f"{'tasks' if scored else 'errors'}/{safe_name(record.id, record.sample)}"
