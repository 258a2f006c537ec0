"""What a worker keeps of a run until the driver has recorded it: paused samples, and finished outcomes.

It lasts as long as the worker, from one driver to the next. Everything here blocks.
"""

import os
import threading
from contextlib import suppress
from pathlib import Path

from attrs import evolve

from pi_bridge import _os
from pi_bridge.batch._dask import archives
from pi_bridge.batch._dask.messages import brief, seal, unseal
from pi_bridge.batch._store.records import RunFolderError
from pi_bridge.batch._store.state import Phase, TrialResult
from pi_bridge.batch._store.unfinished import Key, Unfinished
from pi_bridge.batch._trial.sample import Sample


class Shelf:
    def __init__(self, worker_folder: Path, folder_id: str) -> None:
        # Dask would remove a dead worker's own folder, and with it the only trace of its paused environments.
        self.root = worker_folder.parent / f"pi-bridge-{os.getuid()}"
        self.root.mkdir(0o700, exist_ok=True)
        if self.root.lstat().st_uid != os.getuid():
            raise PermissionError(f"{self.root} belongs to another user")
        # Remove the shelves of workers that have died, whose own folders Dask has removed.
        for other in self.root.iterdir():
            if not (worker_folder.parent / other.name).exists():
                _remove_all(other)
        self._folder = self.root / worker_folder.name / folder_id
        self.inputs, self._outcomes = self._folder / "inputs", self._folder / "outcomes"
        self._outcomes.mkdir(parents=True, exist_ok=True)
        self.store = Unfinished(self._folder)
        self._changing = threading.Lock()
        self._begun: dict[str, Key] = {
            state.record.rollout: state.record.key for state in self.store.states()
        }
        self.paused = {record.rollout: brief(record) for record in self.store.records()}
        outcomes = filter(None, (self.outcome_of(path.stem) for path in self._outcomes.glob("*.done")))
        self.finished = {outcome.record.rollout: brief(outcome.record) for outcome in outcomes}
        """These two hold what an earlier driver left, by rollout, until this one has dealt with it."""

    def held(self) -> list[str]:
        """The rollouts of which it has anything."""
        return [*self._begun.copy(), *(path.stem for path in self._outcomes.glob("*.done"))]

    def outcome_of(self, rollout: str) -> TrialResult | None:
        try:
            sealed = (self._outcomes / f"{rollout}.done").read_bytes()
        except FileNotFoundError:
            return None
        outcome: TrialResult = unseal(sealed)
        return outcome

    def begin(self, job: Sample) -> Sample:
        """Return the job with this worker's state of it, and give up any other work on its sample."""
        with self._changing:
            state = self.store.load(job.key)
            if state and state.record.rollout != job.rollout:
                self._give_up(state.record.rollout)
                state = None
            self._begun[job.rollout] = job.key
            self.paused.pop(job.rollout, None)
        if not state and job.state and job.state.phase is not Phase.NEW:  # a new one is the driver's note
            state = job.state
        return evolve(job, state=state)

    def keep(self, outcome: TrialResult) -> None:
        """Store a trial's outcome as a run folder would, before its environment is removed."""
        with suppress(OSError):  # the driver is about to get it anyway
            if outcome.state:
                self.store.save(outcome.state)
            elif outcome.record.has_work:
                with _os.replacing(self._outcomes / f"{outcome.record.rollout}.done") as file:
                    file.write(seal(outcome))

    def finish(self, rollout: str) -> None:
        """Remove the state and the logs of a trial that does not go on."""
        with self._changing:
            key = self._begun.pop(rollout, None)
            if key:
                self.store.forget(key)

    def discard(self, rollouts: list[str]) -> None:
        with self._changing:
            for rollout in rollouts:
                self._give_up(rollout)
                self.finished.pop(rollout, None)
                (self._outcomes / f"{rollout}.done").unlink(missing_ok=True)

    def close(self, *, for_good: bool) -> None:
        """Remove what is no longer needed: everything `for_good`, when the worker itself is ending."""
        if for_good:
            _remove_all(self._folder.parent)
        else:
            archives.remove(self.inputs if self.held() else self._folder)

    def _give_up(self, rollout: str) -> None:
        self.paused.pop(rollout, None)
        key = self._begun.pop(rollout, None)
        if key:
            self.store.remove_environments([key])
            self.store.forget(key)


def _remove_all(of_worker: Path) -> None:
    for store in map(Unfinished, of_worker.glob("*/")):
        # Damaged states name no environments, and the folder goes all the same.
        with suppress(RunFolderError):
            store.remove_environments([state.record.key for state in store.states()])
    archives.remove(of_worker)
