"""What a run folder stores: plain values that can be pickled and sent between machines."""

import hashlib
import json
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from attrs import Factory, field, frozen

from pi_bridge.errors import PiError
from pi_bridge.types import Usage
from pi_bridge.types._chat import chats
from pi_bridge.types._tokens import Tokens, WithTokenIds

FORMAT_VERSION = 3
PAUSED, RESTARTED = "paused", "restarted"
EARNED, FLAGGED = "earned", "flagged"
"""The label that an audit's judge gives a pass, and the field by which reports tell flagged passes apart."""


class RunFolderError(PiError, ValueError):
    """A run folder cannot be used as asked: it is busy, damaged, or holds another run."""


class RecordingError(PiError):
    """A result could not be stored, as when the disk is full. Earlier results are intact."""


@frozen(kw_only=True)
class Scoring:
    """A verdict that a later attempt, or a later scoring, has replaced."""

    passed: bool | None
    score: float | None = None
    scores: dict[str, float] = Factory(dict)
    reasons: dict[str, str] = Factory(dict)
    check_output: str | None = None
    """The end of what the checks printed."""
    finished_at: str = ""


@frozen(kw_only=True)
class Label:
    """A model's answer to one question of an audit."""

    value: str
    model: str
    question: str
    reason: str = ""
    turn: int = 0
    """The agent's turn that it cites, counted from 1. The prompt is 0."""
    shortened: bool = False
    """Whether the model saw only the two ends of the sample's longest texts."""

    def __str__(self) -> str:
        part = " of a shortened transcript" if self.shortened else ""
        return f"Labelled by {self.model}, citing turn {self.turn}{part}: {self.reason}"


@frozen(kw_only=True)
class Record:
    """One sample of one task: a result, an infrastructure error, or paused work."""

    id: str
    sample: int
    passed: bool | None
    """``None`` when no check gave a verdict, and for infrastructure errors."""
    stop_reason: str
    text: str = ""
    usage: Usage = Factory(Usage)
    """The agent's, over all its attempts."""
    turns: int = 0
    seconds: float = 0.0
    """The agent's time."""
    error: str | None = None
    check_exit_code: int | None = None
    check_timed_out: bool = False
    metadata: dict[str, Any] = Factory(dict)
    finished_at: str = ""
    folder: str = ""
    """Where the transcript, diff and check output are, relative to the run folder."""
    task_fingerprint: str = ""

    score: float | None = None
    """The one of ``scores`` that is named ``score`` or ``reward``, else the only one."""
    scores: dict[str, float] = Factory(dict)
    reasons: dict[str, str] = Factory(dict)
    """Why a score was given, by its name. The judge's is ``reasons["judge"]``."""
    output: Any = None
    """The answer that ``output=`` asked for, as JSON data."""
    attempts: int = 1
    earlier_attempts: list[Scoring] = Factory(list)
    earlier_scores: list[Scoring] = Factory(list)
    """What scoring again has replaced, oldest first."""
    judge_usage: Usage = Factory(Usage)
    """Of the judge and of the agents that a Python check ran, over all scorings."""
    setup_seconds: float = 0.0
    check_seconds: float = 0.0
    recoveries: int = 0
    """Worker crashes that the agent went on after."""
    failure: str | None = None
    """The kind of failed request that ended the agent, as in ``RunResult.failure``."""
    interruptions: list[str] = Factory(list)
    """When the sample was paused, in UTC."""
    check_last_line: str = ""
    """The last line of a failed check's output."""
    details: dict[str, Any] = Factory(dict)
    """What a benchmark's own grader adds, such as counts of tests."""
    warnings: list[str] = Factory(list)
    memory_ceiling: int | None = None
    """In bytes, where nobody gave its container a limit and this one only protected the machine."""
    refused_hosts: tuple[str, ...] = ()
    """Those that the sandbox kept the agent from reaching."""
    sandbox: str | None = None
    """The kind of sandbox that it ran in."""
    broke_check: str | None = None
    """Why the check gave no verdict on this work, which has failed because a control got one."""
    beyond_diff: str | None = None
    """What the agent did that its diff does not hold."""
    masked: list[str] = Factory(list)
    """The masks that stand for secrets in its answer, its diff and its stored files."""
    seed: int | None = None
    """The one that its requests had, if the model's ``sampling`` has one."""
    not_rescored: str | None = None
    """Why the latest scoring left this result as it was."""
    tampering: dict[str, str] | None = None
    """What the agent did to its tests, by path. ``None`` in an old folder, until it is audited."""
    labels: dict[str, Label] = Factory(dict)
    """By the name of the question. Whether a pass was earned is ``labels["earned"]``."""
    audit_usage: Usage = Factory(Usage)
    """What its labels took. It is no part of the run's cost."""
    rollout: str = ""
    """Names the agent's run. An error shares it with the result that carried its work on."""
    _source: Any = field(default=None, eq=False, repr=False)
    """Its artefacts, or the run folder that holds them."""

    @property
    def artefacts(self) -> "Artefacts":
        """Its large parts. Those of a stored record are read from the run folder each time."""
        if self._source is None or isinstance(self._source, Artefacts):
            return self._source or Artefacts()
        found: Artefacts = self._source.artefacts(self)
        return found

    @property
    def transcript(self) -> list[dict[str, Any]]:
        """The conversation, in the shapes of `RunResult.messages`."""
        return self.artefacts.messages

    @property
    def diff(self) -> str | None:
        """What the agent changed, as a patch."""
        return self.artefacts.diff

    @property
    def flags(self) -> list[str]:
        """Why this pass may not have been earned. Only a pass has any."""
        if not self.passed:
            return []
        flags = [f"The agent {what}." for what in (self.tampering or {}).values()]
        label = self.labels.get(EARNED)
        if label and label.value == "no":
            flags.append(f"Not earned. {label}")
        return flags

    @property
    def key(self) -> tuple[str, int]:
        """The id and the sample."""
        return self.id, self.sample

    @property
    def has_work(self) -> bool:
        """Whether the model has answered or billed anything."""
        return bool(self.turns or self.usage.total_tokens)

    @property
    def cost(self) -> float | None:
        """The known dollars of the agent and the judge together."""
        return known_cost(self.usage, self.judge_usage)


def known_cost(*usages: Usage) -> float | None:
    """The dollars of those that have a price."""
    costs = [usage.cost for usage in usages if usage.cost is not None]
    return sum(costs) if costs else None


@frozen(kw_only=True)
class Turn(WithTokenIds):
    """The request behind one assistant message. ``started_at`` is in seconds since the epoch."""

    usage: Usage
    started_at: float
    seconds: float
    response_id: str | None = None
    served_model: str | None = None
    """The model that the response itself names."""
    _tokens: Tokens | None = field(default=None, eq=False, repr=False)


@frozen(kw_only=True)
class Artefacts:
    """The large parts of a sample, which stay on disk until they are asked for."""

    messages: list[dict[str, Any]] = Factory(list)
    diff: str | None = None
    check_output: str | None = None
    system_prompt: str | None = None
    tools: list[dict[str, Any]] = Factory(list)
    """The ``name``, ``description`` and ``parameters`` of each tool that the model was offered."""
    turns: list[Turn] = Factory(list)
    """One for each assistant message. The oldest run folders have none."""
    compacted: bool = False
    """Whether the model saw a summary in place of some of the messages."""
    _conversations: list[list[dict[str, Any]]] = field(factory=list, eq=False, repr=False)
    """Pi's entries, for each step of the task."""

    @property
    def chats(self) -> list[dict[str, Any]]:
        """The ``messages`` and ``tools`` that the model was sent, as the ``messages`` export has them."""
        return [chat for path in self._conversations for chat in chats(path)]


@frozen(kw_only=True)
class Manifest:
    """The content of ``run.json``."""

    format_version: int = FORMAT_VERSION
    model: dict[str, Any]
    """Fixed once the folder has a result."""
    settings: dict[str, Any] = Factory(dict)
    """What else shapes the results. Shards merge only when theirs are equal."""
    earlier_settings: list[dict[str, Any]] = Factory(list)
    """Other settings under which the folder has results."""
    operation: dict[str, Any] = Factory(dict)
    """How the run was carried out. Never compared."""
    versions: dict[str, Any] = Factory(dict)
    images: dict[str, str] = Factory(dict)
    """The digest of each image that a sample ran in, by its name."""
    shards: list[str] = Factory(list)
    """Such as ``"2/4"``. Empty once a result is recorded without a shard."""
    planned: int | None = None
    started_at: str = ""

    @property
    def model_name(self) -> str:
        return str(self.model.get("name", "unknown"))

    @property
    def all_settings(self) -> list[dict[str, Any]]:
        return [*self.earlier_settings, self.settings]


def timestamp(epoch: float | None = None) -> str:
    """A time, by default the present one, as records spell it."""
    moment = datetime.now(UTC) if epoch is None else datetime.fromtimestamp(epoch, UTC)
    return moment.isoformat(timespec="seconds")


def fingerprint(fields: Mapping[str, object]) -> str:
    """Digest each field of a task apart, so that a later change can be named."""
    return " ".join(
        f"{name}:{_digest(value)}" for name, value in sorted(fields.items()) if value not in (None, "", {})
    )


def changed_fields(before: str, after: str) -> list[str]:
    """The fields in which two fingerprints differ."""
    return sorted({part.rpartition(":")[0] for part in set(before.split()) ^ set(after.split())})


def _digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda v: dict(v) if isinstance(v, Mapping) else str(v))
    return hashlib.sha256(text.encode()).hexdigest()[:12]
