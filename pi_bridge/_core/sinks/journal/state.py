"""A task as its log describes it."""

from pathlib import Path

import attrs

from pi_bridge._core.history.messages import is_whole, pi_messages
from pi_bridge._core.sinks.journal import lines
from pi_bridge.errors import JournalError
from pi_bridge.types import RequestEvent, ToolResultEvent, Usage
from pi_bridge.types._events import latest_tokens
from pi_bridge.types._snapshot import Entry

UNFINISHED = ("error", "aborted", "crashed", "budget_exhausted", "deferred")
"""The stop reasons after which a task continues when it is run again."""


@attrs.define
class Attempt:
    """All that has happened since the agent last started from its prompt."""

    start: lines.Start
    entries: list[Entry]
    boot: str
    usage: Usage = attrs.field(factory=Usage)
    seconds: float = 0.0
    requests: list[RequestEvent] = attrs.field(factory=list)
    answers: dict[str, RequestEvent] = attrs.field(factory=dict)
    """The request behind each assistant message, by the id of its entry."""
    unanswered: RequestEvent | None = None
    """The latest request, until its message arrives."""
    subagents: dict[str, str] = attrs.field(factory=dict)
    """The names of the sub-agents that the running calls have started, by their keys."""
    orphans: dict[str, str] = attrs.field(factory=dict)
    """The same for calls that a stop cut off. A later call that asks for one of these takes it over."""
    lost_processes: bool = False
    """Whether a stop may have ended processes that the agent started, and it has had no turn since."""
    results: dict[str, ToolResultEvent] = attrs.field(factory=dict)
    """Of the last turn's calls that have no entry yet."""
    answer: lines.Answer | None = None
    step: lines.Step | None = None
    interruptions: list[float] = attrs.field(factory=list)
    end: lines.End | None = None
    in_run: bool = False
    """Whether a session's last run has begun and not ended."""
    checkpoints: list[tuple[lines.Checkpoint, tuple[Entry, ...]]] = attrs.field(factory=list)

    @property
    def first_entry(self) -> int:
        return len(self.start.entries)

    @property
    def turns(self) -> int:
        said = pi_messages(self.entries[self.first_entry :])
        return sum(message["role"] == "assistant" and is_whole(message) for message in said)

    @property
    def left_processes(self) -> bool:
        """Whether processes that the agent started ran at its end. Unless somebody looked, they may have."""
        if self.end and self.end.left_processes is not None:
            return self.end.left_processes
        said = pi_messages(self.entries[self.first_entry :])
        return any(message.get("stopReason") == "toolUse" for message in said)

    @property
    def finished(self) -> bool:
        return self.end is not None and self.end.stop_reason not in UNFINISHED


@attrs.define
class TaskState:
    header: lines.Header
    attempt: Attempt | None = None
    cost: float = 0.0
    """Of every attempt, those given up included."""
    updated_at: float = 0.0
    lines: list[bytes] = attrs.field(factory=list)
    """The whole lines, as they are stored."""
    subagents: list[str] = attrs.field(factory=list)
    """The keys of its sub-agents' logs."""


def read_state(path: Path) -> TaskState | None:
    """Read one log. Returns `None` if it is missing or has no whole line."""
    try:
        states = fold(path.read_bytes())
        if len(states) > 1:
            raise ValueError(f"line {len(states[0].lines) + 1} is damaged: it is a second header")
    except FileNotFoundError:
        return None
    except OSError as error:
        raise JournalError(f"Cannot read {path}: {error.strerror}.") from error
    except ValueError as error:
        raise JournalError(f"{path}, {error}. Restore the file, or delete it to start again.") from None
    return states[0] if states else None


def fold(data: bytes) -> list[TaskState]:
    """The state of each log in `data`. Raises `ValueError` if a line is damaged."""
    states: list[TaskState] = []
    for line, text in lines.decode(data):
        if isinstance(line, lines.Header):
            states.append(TaskState(line))
        _apply(states[-1], line)
        states[-1].updated_at = line.time
        states[-1].lines.append(text)
    return states


def _apply(state: TaskState, line: lines.Line) -> None:
    if isinstance(line, lines.Start):
        state.attempt = Attempt(line, list(line.entries), line.boot)
    attempt = state.attempt
    if not attempt:
        return
    attempt.seconds = line.seconds
    match line:
        case lines.Resume():
            if attempt.left_processes:
                attempt.lost_processes = True
            attempt.orphans, attempt.subagents = attempt.orphans | attempt.subagents, {}
            attempt.entries[line.kept :] = line.entries
            attempt.interruptions.append(state.updated_at)
            attempt.boot, attempt.end, attempt.results = line.boot, None, {}
        case lines.Message():
            _add_entry(attempt, line.entry)
        case lines.Subagent():
            attempt.orphans.pop(line.key, None)
            attempt.subagents[line.key] = line.name
            state.subagents.append(line.key)
        case lines.Request():
            attempt.usage += line.request.usage
            state.cost += line.request.usage.cost or 0
            if not line.subagent:
                request = line.request
                if line.tokens:
                    tokens = latest_tokens(attempt.requests).followed_by(line.tokens)
                    request = attrs.evolve(request, tokens=tokens)
                attempt.requests.append(request)
                attempt.unanswered = None if request.compaction else request
        case lines.Result():
            attempt.results[line.result.tool_call_id] = line.result
        case lines.Answer():
            attempt.answer = line
        case lines.Step():
            attempt.step = line
        case lines.End():
            attempt.end, attempt.in_run = line, False
        case lines.Begin():
            attempt.end, attempt.in_run = None, True
        case lines.Replace():
            attempt.entries[line.kept :] = line.entries
        case lines.Checkpoint():
            attempt.checkpoints.append((line, tuple(attempt.entries[: line.count])))


def _add_entry(attempt: Attempt, entry: Entry) -> None:
    attempt.entries.append(entry)
    message = entry.get("message", {})
    if message.get("role") == "user":
        attempt.answer = None  # `on_stop` has rejected it
    elif message.get("role") == "toolResult":
        attempt.subagents = {}
    elif message.get("role") == "assistant":
        attempt.results = {}  # some servers repeat call ids
        if attempt.unanswered:
            attempt.answers[entry["id"]], attempt.unanswered = attempt.unanswered, None
        if is_whole(message):
            attempt.lost_processes = False
