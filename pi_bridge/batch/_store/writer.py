"""The one writer of a run folder.

A sample's artefacts reach the disk before its line does, so a line is the proof that a sample is whole.
Whatever a crash leaves without a line is overwritten when the sample ends again.
"""

import os
import shutil
import threading
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

import msgspec
from attrs import evolve

from pi_bridge import _os
from pi_bridge.batch._store.artefacts import write_artefacts, write_files
from pi_bridge.batch._store.folder import (
    ERRORS,
    LOCK,
    MANIFEST,
    RESULTS,
    RunFolder,
    artefact_folder,
    read_manifest,
)
from pi_bridge.batch._store.jsonl import JsonlWriter, replace_durably, sync_folder, to_json
from pi_bridge.batch._store.records import (
    FORMAT_VERSION,
    RESTARTED,
    Manifest,
    Record,
    RecordingError,
    RunFolderError,
    timestamp,
)
from pi_bridge.batch._store.rescored import merge_rescored
from pi_bridge.batch._store.resume import check_resume
from pi_bridge.batch._store.settings import changed_settings, changes_since
from pi_bridge.batch._store.state import TrialResult
from pi_bridge.batch._store.unfinished import Unfinished

if TYPE_CHECKING:
    from pi_bridge.batch._task.task import BatchTask


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Keep other writers out of a run folder."""
    with ExitStack() as stack:
        try:
            stack.enter_context(_os.lock(path / LOCK, mode=0o666))
        except BlockingIOError:
            raise RunFolderError(
                f"Another run is writing to {path}. Wait for it, or choose another output folder."
            ) from None
        yield


class RunWriter:
    """Creates or resumes a run folder, and keeps other writers out until it is closed."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        manifest: Manifest,
        tasks: Mapping[str, "BatchTask"],
        restart: Container[str] = (),
    ) -> None:
        self.path = Path(path)
        self.unfinished = Unfinished(self.path.absolute())
        self.changed_settings: list[str] = []
        self._tasks = tasks
        self._manifest = self._with_a_result = manifest
        self._adding = threading.Lock()
        try:
            with ExitStack() as stack:
                self._is_new = not self.path.exists()
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(self.path))
                self.progress = check_resume(self.path, manifest, tasks, restart=restart)
                if not (self.path / MANIFEST).exists():
                    self._write_manifest(manifest)
                self._reader = RunFolder(self.path)
                merge_rescored(self.path)
                self._results = stack.enter_context(closing(JsonlWriter(self.path / RESULTS)))
                self._errors = stack.enter_context(closing(JsonlWriter(self.path / ERRORS)))
                self._clear_unfinished()
                self._open_manifest(manifest)
                sync_folder(self.path)
                self._resources = stack.pop_all()
        except FileExistsError:
            raise RunFolderError(f"{self.path} is a file, and a run needs a folder.") from None
        except OSError as error:
            raise RunFolderError(f"Cannot write to {self.path}: {error.strerror}.") from error

    def add(self, attempt: TrialResult) -> Record | None:
        """Store an outcome durably, from any thread. Returns ``None`` if its sample already has a result."""
        task = self._tasks.get(attempt.record.id)
        record = evolve(
            attempt.record,
            finished_at=timestamp(),
            folder=artefact_folder(attempt.record, scored=attempt.scored),
            task_fingerprint=task.fingerprint if task else "",
        )
        with self._adding:
            if record.key in self.progress.done:
                return None
            try:
                if attempt.scored and self._manifest != self._with_a_result:
                    self._write_manifest(self._with_a_result)
                if not attempt.images.items() <= self._manifest.images.items():
                    images = self._manifest.images | attempt.images
                    self._with_a_result = evolve(self._with_a_result, images=images)
                    self._write_manifest(evolve(self._manifest, images=images))
                if attempt.state:
                    self.unfinished.save(attempt.state)
                write_artefacts(self.path / record.folder, attempt.artefacts, attempt.transcript)
                write_files(self.path / record.folder, attempt.files)
                (self._results if attempt.scored else self._errors).append(record)
            except OSError as error:
                raise RecordingError(
                    f"Cannot record task {record.id!r} in {self.path}: {error.strerror}. "
                    "What was recorded before is intact."
                ) from error
            self.progress.count(record, scored=attempt.scored)
        return evolve(record, source=self._reader)

    def forget(self, key: tuple[str, int]) -> None:
        """Remove what was kept of a sample that has been recorded, and does not go on from there."""
        if self.progress.paused.pop(key, None):
            self.unfinished.remove_environments([key])
        self.unfinished.forget(key)

    def remove_if_new(self) -> None:
        """Leave no folder behind for a run that could not start."""
        if self._is_new:
            shutil.rmtree(self.path, ignore_errors=True)

    def expect(self, more: int, versions: Mapping[str, str] | None = None) -> None:
        """Note how many results are still to come, and from which software."""
        planned = len(self.progress.done) + more
        self._with_a_result = evolve(self._with_a_result, planned=planned, versions=dict(versions or {}))
        if not self.progress.done:
            self._manifest = self._with_a_result
        try:
            self._write_manifest(evolve(self._manifest, planned=planned))
        except OSError as error:
            raise RunFolderError(f"Cannot write to {self.path}: {error.strerror}.") from error

    def close(self) -> None:
        with self._adding:
            self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _clear_unfinished(self) -> None:
        """Give up paused work that cannot go on, and what a kill left of samples that need nothing kept."""
        for key, reason in self.progress.outdated.items():
            state = self.unfinished.load(key)
            if state:
                work = self.unfinished.so_far(state)
                self.add(evolve(work, record=evolve(work.record, stop_reason=RESTARTED, error=reason)))
            del self.progress.paused[key]
        useless = {state.record.key for state in self.unfinished.states()} - self.progress.paused.keys()
        self.unfinished.remove_environments(useless)
        for key in useless:
            self.unfinished.forget(key)

    def _open_manifest(self, ours: Manifest) -> None:
        """Write ``run.json`` for this command. What describes the results changes only once it adds one."""
        if not self.progress.done:
            self._with_a_result = evolve(ours, started_at=timestamp())
            self._write_manifest(self._with_a_result)
            return
        stored = read_manifest(self.path)
        self.changed_settings = changes_since(stored, ours)
        self._with_a_result = evolve(
            ours,
            earlier_settings=[each for each in stored.all_settings if changed_settings(each, ours.settings)],
            shards=sorted({*stored.shards, *ours.shards}) if stored.shards and ours.shards else [],
            images=stored.images,
            started_at=stored.started_at,
        )
        self._write_manifest(
            evolve(stored, format_version=FORMAT_VERSION, operation=ours.operation, planned=ours.planned)
        )

    def _write_manifest(self, manifest: Manifest) -> None:
        replace_durably(self.path / MANIFEST, [msgspec.json.format(to_json(manifest)), b"\n"])
        self._manifest = manifest
