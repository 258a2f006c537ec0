"""Keeps secrets out of all that a sample stores or shows to a model, and gives checks the true bytes.

A sample's state, record and diff hold masks from the moment that they are made. `Record.masked` lists those
in its work, which are turned back only on the way into files or a check.
"""

from collections.abc import Iterable
from typing import TypeVar

from attrs import evolve

from pi_bridge import AsyncEnvironment
from pi_bridge._secrets import Masks, UnknownSecretError, masks_in
from pi_bridge.batch._store.records import Record
from pi_bridge.batch._task.score import Score
from pi_bridge.batch._trial.outcomes import SECRET_MISSING, UnscoredError

T = TypeVar("T")
Stored = TypeVar("Stored", Record, Score)

_OF_RECORDS = ("text", "output", "error", "metadata", "warnings", "broke_check", "beyond_diff")
_OF_SCORES = ("reason", "reasons", "output", "feedback", "details", "warnings", "files")


class Masking:
    """One sample's secrets: the batch's, and those that its environments have found. `None` masks nothing."""

    def __init__(self, masks: Masks | None) -> None:
        self._own, self._on = masks or Masks(), masks is not None
        self._of_environments: list[Masks] = []

    def follow(self, env: AsyncEnvironment) -> None:
        """Use an environment's secrets too, which grow with its set-up's files and its agents' keys."""
        self._of_environments.append(env._known_secrets)

    def hide(self, value: T) -> T:
        return self._masks().hide(value) if self._on else value

    def in_score(self, score: Score) -> Score:
        return self._in_fields(score, _OF_SCORES)

    def in_record(self, record: Record) -> Record:
        return self._in_fields(record, _OF_RECORDS)

    def in_work(self, record: Record, diff: str | None) -> tuple[Record, str | None]:
        """Mask finished work, and note in its record which masks it has."""
        record, diff = self.in_record(record), self.hide(diff)
        return self.noted(evolve(record, masked=[]), [record.text, record.output, diff]), diff

    def noted(self, record: Record, work: object) -> Record:
        """Add to a record the masks that stand in this work."""
        used = self._masks().used_in(work) if self._on else []
        return evolve(record, masked=sorted({*record.masked, *used}))

    def reveal(self, value: T, record: Record) -> T:
        """A part of this record's work as it was. Raises `UnscoredError` if a secret in it is unknown."""
        if not record.masked:
            return value
        try:
            return self._masks().restore(value, sorted(masks_in(value).intersection(record.masked)))
        except UnknownSecretError as error:
            raise UnscoredError(SECRET_MISSING, str(error), keep=True) from None

    def _masks(self) -> Masks:
        masks = Masks()
        # Where two names fit one value, the agent has read the environment's.
        for each in (*self._of_environments, self._own):
            masks.update(each)
        return masks

    def _in_fields(self, value: Stored, names: Iterable[str]) -> Stored:
        before = {name: getattr(value, name) for name in names}
        after = self.hide(before)
        return value if after == before else evolve(value, **after)
