"""What the view knows of its run folders, read again when they change."""

import os
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from attrs import evolve

from pi_bridge.batch._reports.details import Details, details, shorten
from pi_bridge.batch._reports.ending import RunEnding, ending_of
from pi_bridge.batch._reports.render import render_overview, render_page
from pi_bridge.batch._reports.results import Results, load_runs
from pi_bridge.batch._reports.samples import ShownSample, row, samples_of
from pi_bridge.batch._store.folder import ERRORS, MANIFEST, RESCORED, RESULTS
from pi_bridge.batch._store.records import PAUSED, Record, RunFolderError
from pi_bridge.batch._store.status import Status, read_status
from pi_bridge.batch._store.unfinished import UNFINISHED
from pi_bridge.batch._view.links import check_run_folder, read_inside

MAX_SAMPLE_CHARACTERS = 5_000_000
FIRST_ROWS, ROWS_AT_ONCE = 1000, 5000
REST_PER_READING = 25
"""While a run goes on, reading its folder again takes at most a 25th of one core."""


class _Reading(NamedTuple):
    """The folders at one moment. A sample keeps its index in the lists from one reading to the next."""

    version: int
    runs: list[Results]
    overview: str
    endings: list[RunEnding | None]
    """Of each run, unless it was going on."""
    indexes: dict[tuple[int, str, int], int]
    samples: list[ShownSample | None]
    changed_in: list[int]
    """The version that last changed each sample."""

    def row(self, index: int) -> bytes:
        sample = self.samples[index]
        return row(index, sample) if sample else b"[%d]" % index


class FolderWatcher:
    """Answers from the latest reading, on any thread. Folders are read again only while a page asks."""

    def __init__(self, folders: Iterable[str | os.PathLike[str]]) -> None:
        self._folders = list(map(Path, folders))
        self._reading = _Reading(0, [], "", [], {}, [], [])
        self._problem = ""
        self._busy = threading.Lock()
        self._read(self._signature())

    def page(self) -> bytes:
        """Return the page with each run's first rows. It asks for any others once it shows."""
        reading = self._reading
        first: list[list[int]] = [[] for _ in reading.runs]
        for index, sample in enumerate(reading.samples):
            if sample and len(first[sample.place]) < FIRST_ROWS:
                first[sample.place].append(index)
        complete = all(len(indexes) < FIRST_ROWS for indexes in first)
        names, rows = [run.name for run in reading.runs], map(reading.row, chain(*first))
        return b"".join(
            render_page(names, reading.overview, rows, version=reading.version if complete else 0)
        )

    def updates(self, since: int, start: int) -> dict[str, Any]:
        """Return what is running now, and some of the rows from `start` on that changed after `since`."""
        reading = self._reading
        statuses = list(map(_statuses, reading.runs))
        self._read_if_changed(REST_PER_READING if any(statuses) else 1)
        later = range(start, len(reading.samples) if since < reading.version else 0)
        changed = list(islice((n for n in later if reading.changed_in[n] > since), ROWS_AT_ONCE))
        return {
            "version": reading.version,
            "runs": [run.name for run in reading.runs],
            "overview": reading.overview if since < reading.version else None,
            "rows": [msgspec.Raw(reading.row(index)) for index in changed],
            "next": changed[-1] + 1 if len(changed) == ROWS_AT_ONCE else None,
            "total": len(reading.samples),
            "statuses": statuses,
            "endings": reading.endings,
            "problem": self._problem,
        }

    def details(self, place: int, task_id: str, number: int) -> Details | None:
        reading = self._reading
        index = reading.indexes.get((place, task_id, number))
        sample = None if index is None else reading.samples[index]
        if place in range(len(reading.runs)) and (
            not sample or sample.outcome in ("running", "paused", "error")
        ):
            sample = _running(reading.runs[place], place, (task_id, number), sample) or sample
        return sample and shorten(details(sample, read_inside), MAX_SAMPLE_CHARACTERS, sample.record.folder)

    def search(self, words: Sequence[str], indexes: Iterable[int]) -> list[int]:
        """Return those of the rows that have every word, as source.js does for a saved page."""
        samples, found = self._reading.samples, []
        for index in indexes:
            sample = samples[index] if index in range(len(samples)) else None
            if sample:
                text = _text_of(sample).lower()
                if all(word in text for word in words):
                    found.append(index)
        return found

    def _signature(self) -> list[object]:
        """Return a value that is cheap to get, and changes whenever the folders do."""
        signature: list[object] = [
            status and {(each.id, each.sample, each.turns, each.step) for each in status.running}
            for status in map(read_status, self._folders)
        ]
        for folder in self._folders:
            for name in (MANIFEST, RESULTS, ERRORS, RESCORED, UNFINISHED):
                with suppress(OSError):  # most of these files need not exist
                    stat = (folder / name).stat()
                    signature.append((name, stat.st_ino, stat.st_size, stat.st_mtime_ns))
        return signature

    def _read_if_changed(self, rest: float) -> None:
        """Read the folders again in the background, once `rest` times the last reading has passed."""
        if time.monotonic() - self._read_at < rest * self._read_seconds:
            return
        signature = self._signature()
        if signature != self._seen and self._busy.acquire(blocking=False):
            threading.Thread(target=self._read_again, args=(signature,), daemon=True).start()

    def _read_again(self, signature: list[object]) -> None:
        try:
            self._read(signature)
            self._problem = ""
        except RunFolderError as error:
            self._problem = f"{error} This page shows what it last read."
        finally:
            self._busy.release()

    def _read(self, signature: list[object]) -> None:
        self._seen, started = signature, time.thread_time()
        try:
            for folder in self._folders:
                check_run_folder(folder)
            # Asked first, so that no ending is told from records that were read before the end.
            going_on = {os.path.abspath(folder) for folder in self._folders if read_status(folder)}
            self._reading = _next_reading(self._reading, load_runs(self._folders), going_on)
        finally:
            self._read_at, self._read_seconds = time.monotonic(), time.thread_time() - started


def _next_reading(last: _Reading, runs: list[Results], going_on: set[str]) -> _Reading:
    version = last.version + 1
    by_key: dict[tuple[int, str, int], ShownSample | None] = dict.fromkeys(last.indexes)
    by_key.update((sample.key, sample) for sample in samples_of(runs))
    samples = list(by_key.values())
    changed_in = [version] * len(samples)
    for index, (before, now) in enumerate(zip(last.samples, samples, strict=False)):
        if (before and before[1:]) == (now and now[1:]):  # all but the run, which is new each time
            changed_in[index] = last.changed_in[index]
    indexes = {key: index for index, key in enumerate(by_key)}
    endings = [ending_of(run) if going_on.isdisjoint(map(str, run.folders)) else None for run in runs]
    return _Reading(version, runs, render_overview(runs), endings, indexes, samples, changed_in)


def _statuses(run: Results) -> list[Status]:
    return list(filter(None, map(read_status, run.folders)))


def _running(run: Results, place: int, key: tuple[str, int], known: ShownSample | None) -> ShownSample | None:
    """Return a sample that is at work now, which the latest reading may not have."""
    for folder in run._folders:
        status = folder.status()
        for activity in status.running if status else ():
            if (activity.id, activity.sample) == key:
                record = Record(id=key[0], sample=key[1], passed=None, stop_reason=PAUSED, folder=UNFINISHED)
                if known and known.record.stop_reason == PAUSED:
                    record = known.record
                record = evolve(record, turns=activity.turns, usage=evolve(record.usage, cost=activity.cost))
                home = evolve(run, homes={key[0]: folder})
                return ShownSample(home, place, record, "running", known.errors if known else ())
    return None


def _text_of(sample: ShownSample) -> str:
    found = details(sample, read_inside)
    del found.tabs["Prompt"]
    pieces = [piece for each in found.tabs.values() for piece in each if piece.kind != "turn"]
    texts = (f"{piece.title}\n{piece.text}" if piece.kind == "call" else piece.text for piece in pieces)
    return "\n".join([sample.record.id, sample.run.name, sample.ending.stop_reason, found.cause, *texts])
