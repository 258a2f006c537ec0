"""Samples that have begun and have no result: their states, journal and paused environments."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec
from attrs import evolve

from pi_bridge.batch._store import legacy
from pi_bridge.batch._store.artefacts import safe_name
from pi_bridge.batch._store.jsonl import replace_durably, to_json
from pi_bridge.batch._store.records import PAUSED, Record, RunFolderError, timestamp
from pi_bridge.batch._store.state import SampleState, TrialResult, log_key, with_usage
from pi_bridge.environment import paused_environments
from pi_bridge.errors import JournalError, WorkspaceError
from pi_bridge.journal import Journal, TaskLog, parse_logs

UNFINISHED, JOURNAL = "unfinished", "journal"

Key = tuple[str, int]


class Unfinished:
    """A run folder's unfinished samples. Anyone may read, and only the holder of its lock may write."""

    def __init__(self, run_folder: Path) -> None:
        self.journal_folder = run_folder / JOURNAL
        self._run_folder, self._folder = run_folder, run_folder / UNFINISHED

    def states(self) -> Iterator[SampleState]:
        return filter(None, map(self._read, sorted(self._folder.glob("*.json"))))

    def records(self) -> list[Record]:
        """Each sample that has used something, or may have on a Dask worker that has not reported it yet."""
        records = ((state, _paused(state, self.logs(state))) for state in self.states())
        return [record for state, record in records if record.has_work or state.worker]

    def load(self, key: Key) -> SampleState | None:
        """The state that a sample goes on from, with the stop among its interruptions."""
        path = self._path(key)
        state = self._read(path)
        if not state:
            return None
        stopped_at = max([path.stat().st_mtime, *(log.updated_at for log in self.logs(state))])
        return state.with_record(interruptions=[*state.record.interruptions, timestamp(stopped_at)])

    def so_far(self, state: SampleState) -> TrialResult:
        """A sample's work until now, as that of a trial without a verdict."""
        logs = self.logs(state)
        transcript = b"".join(map(bytes, logs))
        return TrialResult(_paused(state, logs), state.artefacts, scored=False, transcript=transcript)

    def logs(self, state: SampleState) -> list[TaskLog]:
        """The logs of a sample's agent, judge and other helpers, in their order."""
        try:
            found = {log.id: log for log in parse_logs(state.other_logs)}
            journal = Journal(self.journal_folder)
            # One prompt further, since a full disk may have kept the last state from being saved.
            for prompt in range(state.prompts + 2):
                for check in count():
                    key = log_key(state.record, prompt, check or None)
                    log = journal.read(key)
                    if log:
                        found[key] = log
                    elif check and key not in found:
                        break
        except JournalError as error:
            raise RunFolderError(str(error)) from None
        return list(found.values())

    def obstacle(self, key: Key, *, on_dask: bool) -> str | None:
        """Why a sample cannot go on in the files that it has left."""
        state = self._read(self._path(key))
        if not state or state.is_replayable:
            return None
        if state.environment is None:
            return None if on_dask and state.worker else "Its files were on a Dask worker."
        if on_dask:
            return "Its files are on this machine, and do not travel to Dask."
        if self._is_copy(state):
            return "The run folder is a copy, and its workspace belongs to the original."
        if not all(log.durable for log in self.logs(state)[-1:]):
            return "The machine went down while it ran, so its files may not have reached the disk."
        return None

    def claim(self, state: SampleState) -> SampleState:
        """Store the state that a trial starts from, with the key of its environment."""
        if state.environment is None or self._is_copy(state):
            state = evolve(state, environment=f"batch-{state.record.rollout}-{os.urandom(4).hex()}")
        state = evolve(state, home=os.path.realpath(self._run_folder))
        self.save(state)
        return state

    def save(self, state: SampleState) -> None:
        self._folder.mkdir(exist_ok=True)
        replace_durably(self._path(state.record.key), [to_json(state)])

    def forget(self, key: Key) -> None:
        """Remove a sample's state and logs. What stays is ignored, as the sample has been recorded."""
        with suppress(OSError, RunFolderError):
            state = self._read(self._path(key))
            if state:
                self._path(key).unlink()
                self.discard_logs(state)

    def discard_logs(self, state: SampleState) -> None:
        with suppress(OSError, RunFolderError, JournalError):
            journal = Journal(self.journal_folder)
            for log in self.logs(state):
                journal.discard(log.id)

    def remove_environments(self, keys: Iterable[Key]) -> None:
        """Remove the paused environments of these samples, unless another run folder needs them."""
        states = filter(None, map(self._read, map(self._path, keys)))
        names = {state.environment for state in states if not self._is_copy(state)}
        if names:
            for paused in paused_environments():
                if paused.key in names:
                    with suppress(OSError, WorkspaceError):  # `pi-bridge clean --paused` can try again
                        paused.remove()

    def _is_copy(self, state: SampleState) -> bool:
        """Whether the folder that last worked on this sample is another, and still has it paused."""
        with suppress(OSError, RunFolderError):
            if state.home and not os.path.samefile(state.home, self._run_folder):
                home = Unfinished(Path(state.home))
                theirs = home._read(home._path(state.record.key))
                return theirs is not None and theirs.environment == state.environment
        return False

    def _read(self, path: Path) -> SampleState | None:
        try:
            data = path.read_bytes()
            if legacy.is_v2_state(data):
                return legacy.v2_state(data, Journal(self.journal_folder))
            return msgspec.json.decode(data, type=SampleState)
        except FileNotFoundError:
            return None
        except (OSError, ValueError, RecursionError, JournalError) as error:
            advice = "Delete it to start that sample again."
            raise RunFolderError(f"Cannot read {path}: {error}. {advice}") from None

    def _path(self, key: Key) -> Path:
        return self._folder / f"{safe_name(*key)}.json"


def _paused(state: SampleState, logs: list[TaskLog]) -> Record:
    record = with_usage(state.record, {str(log.id): log for log in logs})
    return evolve(record, stop_reason=PAUSED, folder=UNFINISHED)
