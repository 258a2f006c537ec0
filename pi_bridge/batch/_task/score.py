"""Scores, and how those of several checks become one verdict."""

import math
import numbers
import reprlib
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import msgspec
from attrs import field, frozen, validators

MAIN_NAMES = ("score", "reward")
JUDGE = "judge"
MAX_SCORES = 1000

_TEXT = validators.optional(validators.instance_of(str))
_TEXTS = validators.deep_iterable(validators.instance_of(str), validators.instance_of(list))


class BrokenCheckError(Exception):
    """A check gave no verdict. It is tried again, and then on other files, to find whose fault that is."""


def _checked_value(value: Any) -> bool | float | Mapping[str, float]:
    if isinstance(value, Mapping) and all(isinstance(name, str) for name in value):
        if len(value) > MAX_SCORES:
            raise ValueError(f"{len(value):,} scores, and at most {MAX_SCORES:,} are kept")
        return {name: _number(each, f"as {name!r}, ") for name, each in value.items()}
    return bool(value) if isinstance(_plain(value), bool) else _number(value)


def _as_json(details: Mapping[str, Any]) -> dict[str, Any]:
    decoded: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(dict(details), enc_hook=str))
    return decoded


def _checked_files(files: Mapping[str, bytes]) -> dict[str, bytes]:
    for path, content in files.items():
        parts = PurePosixPath(path).parts
        if not parts or parts[0].startswith("/") or ".." in parts or not isinstance(content, bytes):
            raise ValueError(f"files takes relative paths with bytes, and {path!r} is not that")
    return dict(files)


@frozen
class Score:
    """What a check found. A check returns one to say more than a boolean or numbers.

    Args:
        value: A boolean, a number, or a dict of names to numbers.
        reason: Why, in words. It is stored with the result.
        passed: The verdict. By default it is the boolean, or whether the main number is 1 or more.
        reasons: A reason for each name.
        output: What the check printed; by default, the reason.
        feedback: What a second attempt is told in place of `output`, where that gives the answer away.
        exit_code: That of the check's command.
        timed_out: Whether that command ran out of time.
        details: JSON values to store with the result.
        warnings: Sentences for the report.
        files: Content to store in the sample's `artifacts` folder, by relative path.
    """

    value: bool | float | Mapping[str, float] = field(factory=dict, converter=_checked_value)
    reason: str | None = field(default=None, validator=_TEXT)
    passed: bool | None = field(
        default=None, kw_only=True, validator=validators.optional(validators.instance_of(bool))
    )
    reasons: dict[str, str] = field(factory=dict, kw_only=True)
    output: str | None = field(default=None, kw_only=True, validator=_TEXT)
    feedback: str | None = field(default=None, kw_only=True, validator=_TEXT)
    exit_code: int | None = field(default=None, kw_only=True)
    timed_out: bool = field(default=False, kw_only=True)
    details: dict[str, Any] = field(factory=dict, kw_only=True, converter=_as_json)
    warnings: list[str] = field(factory=list, kw_only=True, validator=_TEXTS)
    files: dict[str, bytes] = field(factory=dict, kw_only=True, converter=_checked_files, repr=False)

    def __attrs_post_init__(self) -> None:
        if self.passed is None and isinstance(self.value, bool):
            object.__setattr__(self, "passed", self.value)
        elif self.passed is None and self.score is not None:
            object.__setattr__(self, "passed", self.score >= 1)
        if self.reason:
            object.__setattr__(
                self, "reasons", {_main_name(self.scores) or "score": self.reason} | self.reasons
            )
            object.__setattr__(self, "output", self.output or self.reason)

    @property
    def scores(self) -> dict[str, float]:
        """Its numbers by name. A single number is named `score`, and a boolean is none."""
        if isinstance(self.value, Mapping):
            return dict(self.value)
        return {} if isinstance(self.value, bool) else {"score": self.value}

    @property
    def score(self) -> float | None:
        """Its main number: the one named `score` or `reward`, else the only one."""
        name = _main_name(self.scores)
        return None if name is None else self.scores[name]


def score_of(value: Any, source: str) -> Score:
    """Read what a check gave: a boolean, a number, names with numbers, or a ``Score``.

    Raises:
        BrokenCheckError: It is anything else. The message starts with ``source``.
    """
    try:
        score = value if isinstance(value, Score) else Score(value)
    except ValueError as error:
        raise BrokenCheckError(f"{source} {error}.") from None
    if score.passed is None and not score.scores:
        raise BrokenCheckError(f"{source} no boolean and no number.")
    return score


def combine(checks: Sequence[Score], judged: Score | None = None) -> Score:
    """Make one score of a task's checks, all of which must pass.

    Of two numbers with one name the lower counts. Where no check gives numbers, the score is 1 or 0,
    or the judge's if the other checks pass. Work that has failed never keeps a full score.
    """
    every = [*checks, judged] if judged else list(checks)
    verdicts = [each.passed for each in every if each.passed is not None]
    scores: dict[str, float] = {}
    for name, value in (item for each in checks for item in each.scores.items()):
        scores[name] = min(value, scores.get(name, value))
    if not scores and verdicts:
        others = float(all(each.passed is not False for each in checks))
        scores["score"] = min(others, judged.scores[JUDGE]) if judged else others
    main = _main_name(scores)
    if main and scores[main] >= 1 and not all(verdicts):
        scores[main] = 0.0
    if judged:
        if main and main not in MAIN_NAMES:  # it would no longer be the only one
            scores["score"] = scores[main]
        scores |= judged.scores
    outputs = [each.output for each in every if each.output is not None]
    feedback = (each.output if each.feedback is None else each.feedback for each in every)
    return Score(
        scores,
        passed=all(verdicts) if verdicts else None,
        reasons={name: reason for each in every for name, reason in each.reasons.items()},
        output="\n".join(outputs) if outputs else None,
        feedback="\n".join(filter(None, feedback)),
        exit_code=next((each.exit_code for each in every if each.exit_code is not None), None),
        timed_out=any(each.timed_out for each in every),
        details={name: value for each in every for name, value in each.details.items()},
        files={path: data for each in every for path, data in each.files.items()},
        warnings=[warning for each in every for warning in each.warnings],
    )


def _main_name(scores: Mapping[str, float]) -> str | None:
    only = next(iter(scores)) if len(scores) == 1 else None
    return next((name for name in MAIN_NAMES if name in scores), only)


def _plain(value: Any) -> object:
    """Turn one of NumPy's scalars into Python's."""
    return value.item() if getattr(value, "shape", None) == () else value


def _number(value: object, place: str = "") -> float:
    """Return a boolean or a finite number as a float.

    Mere truthiness would pass ``"no"`` and ``(False, "why")``.
    """
    value = _plain(value)
    try:
        if isinstance(value, numbers.Number):
            number = float(value)  # type: ignore[arg-type]
            if math.isfinite(number):
                return number
    except (TypeError, ValueError, OverflowError):
        pass
    raise ValueError(f"{place}{reprlib.repr(value)}, which is not a boolean or a finite number")
