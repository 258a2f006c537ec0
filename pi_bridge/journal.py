"""Read a pool's journal, also from another process while the pool runs."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs

from pi_bridge import _os
from pi_bridge._core.history.messages import branch, pi_messages, public
from pi_bridge._core.sessions import kept
from pi_bridge._core.sinks.journal.folder import LOCK, SESSIONS, JournalFolder
from pi_bridge._core.sinks.journal.state import Attempt, TaskState, fold, read_state
from pi_bridge._portal import loop
from pi_bridge._publish import publish
from pi_bridge.errors import JournalError
from pi_bridge.types import Message, RequestEvent, StopReason, Usage
from pi_bridge.types._snapshot import to_snapshot

__all__ = ["Journal", "KeptSessions", "TaskLog", "parse_logs"]


@attrs.frozen(kw_only=True)
class TaskLog:
    """What a journal holds of one task, or of a kept session.

    Attributes:
        id: The task's id, or its key.
        finished: Whether running it again would return its stored result.
        stop_reason: How it last ended, or `None` if it is running or was killed.
        usage: What it has used, with its sub-agents.
        cost: US dollars, including any attempt that had to be given up.
        turns: How many answers the model has finished.
        seconds: What counts towards its time limit.
        waited_seconds: How much of that went to rate limits and failed requests, once it has ended.
        requests: Its own model requests.
        left_processes: Whether processes that it started in its `environment` may have outlasted it.
        lost_processes: Whether a stop may have ended such processes, and the agent has had no turn since.
        interruptions: When each stop came that it has continued after, in seconds since the epoch.
        step: What it was doing last, as in `RunningTask`.
        step_started_at: When that began.
        updated_at: When the log last grew.
        durable: False if the machine has rebooted since an unclean stop, so that files may be lost.
    """

    id: str | int
    finished: bool
    stop_reason: StopReason | None
    usage: Usage
    cost: float
    turns: int
    seconds: float
    waited_seconds: float
    requests: tuple[RequestEvent, ...] = attrs.field(repr=False)
    left_processes: bool
    lost_processes: bool
    interruptions: list[float]
    step: str
    step_started_at: float
    updated_at: float
    durable: bool
    _attempt: Attempt = attrs.field(repr=False)
    _subagents: tuple[Any, ...] = attrs.field(repr=False)
    _lines: list[bytes] = attrs.field(repr=False)

    def __bytes__(self) -> bytes:
        """The log as it is stored, followed by those of its sub-agents, for `parse_logs`."""
        return b"".join([*self._lines, *map(bytes, self.subagents)])

    @property
    def subagents(self) -> tuple["TaskLog", ...]:
        """The logs of its sub-agents that have an `id`."""
        return self._subagents

    @property
    def messages(self) -> list[Message]:
        """The conversation so far."""
        return [public(message) for message in pi_messages(branch(self._attempt.entries))]

    @property
    def new_messages(self) -> list[tuple[Message, RequestEvent | None]]:
        """The messages that follow those of `resume=`. Each answer comes with the request that gave it."""
        attempt = self._attempt
        return [
            (public(message), attempt.answers.get(entry["id"]))
            for entry in attempt.entries[attempt.first_entry :]
            for message in pi_messages([entry])
        ]

    @property
    def snapshot(self) -> dict[str, Any]:
        """The conversation as JSON-safe data, for `resume=`."""
        return to_snapshot(self._attempt.entries)


class Journal:
    """The folder that a pool was given as `journal=`. Iterating over it gives the log of each task.

    Args:
        folder: The folder. One that does not exist is an empty journal.

    Raises:
        JournalError: It is damaged, or of a later version.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = JournalFolder(Path(os.path.abspath(folder)))

    def __iter__(self) -> Iterator[TaskLog]:
        return filter(None, map(self._describe, self._folder.states()))

    @property
    def active(self) -> bool:
        """Whether a pool is writing to it now."""
        try:
            _os.lock(self._folder.path / LOCK, shared=True, create=False).close()
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    @property
    def sessions(self) -> "KeptSessions":
        """The sessions that are kept in it."""
        return KeptSessions(self._folder.path)

    def read(self, id: str | int) -> TaskLog | None:
        """Read one task's log.

        Args:
            id: The task's id, or its key.

        Returns:
            The log, or `None` if the task's agent has not started.

        Raises:
            JournalError: The log is damaged.
        """
        return self._describe(read_state(self._folder.log_of(id)))

    def discard(self, id: str | int) -> None:
        """Forget a task that is not running, with its sub-agents, so that it would start again.

        Args:
            id: The task's id, or its key.
        """
        path = self._folder.log_of(id)
        with suppress(JournalError):  # a damaged log can be discarded too
            state = read_state(path)
            for key in state.subagents if state else ():
                self.discard(key)
        path.unlink(missing_ok=True)

    def _describe(self, state: TaskState | None) -> TaskLog | None:
        return _describe(state, durable=self._folder.is_durable(state), read=self.read) if state else None


class KeptSessions:
    """The sessions of a journal. Iterating gives the log of each, whose `id` is its key.

    A log's `stop_reason` is that of the session's last run, and its other figures are of its whole life.

    Args:
        folder: The journal's folder.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = JournalFolder(Path(os.path.abspath(folder)))

    def __iter__(self) -> Iterator[TaskLog]:
        return filter(None, (_describe(state, durable=True) for state in self._folder.states(SESSIONS)))

    def read(self, key: str) -> TaskLog | None:
        """Read one session's log, also while it is open.

        Args:
            key: The session's key.

        Returns:
            The log, or `None` if there is no such session.

        Raises:
            JournalError: The log is damaged.
        """
        state = read_state(self._folder.log_of(key, SESSIONS))
        return _describe(state, durable=True) if state else None

    def discard(self, key: str) -> None:
        """Remove a session with its workspace and checkpoints, if there is one.

        Args:
            key: The session's key.

        Raises:
            JournalError: It is open.
        """
        if self._folder.log_of(key, SESSIONS).exists():
            loop.current().call(kept.discard, self._folder.path, key)


def parse_logs(data: bytes) -> list[TaskLog]:
    """Read logs that are kept outside their journal, such as a batch's `transcript.jsonl`.

    Args:
        data: The `bytes(log)` of one or more logs, joined.

    Returns:
        The logs, in their order. That of a sub-agent is in its parent's `subagents`.

    Raises:
        JournalError: A line is damaged.
    """
    try:
        states = fold(data)
    except ValueError as error:
        raise JournalError(str(error)) from None

    nested = {key for state in states for key in _subagents(state)}
    by_key = {state.header.key: state for state in states}

    def describe(state: TaskState | None) -> TaskLog | None:
        return _describe(state, durable=True, read=lambda key: describe(by_key.get(key))) if state else None

    logs = [describe(state) for state in states if state.header.key not in nested]
    return [log for log in logs if log]


def _subagents(state: TaskState) -> list[str]:
    return [key for key in dict.fromkeys(state.subagents) if key.startswith(f"{state.header.key}/")]


def _describe(
    state: TaskState, *, durable: bool, read: Callable[[str], TaskLog | None] = lambda _: None
) -> TaskLog | None:
    attempt = state.attempt
    if not attempt:
        return None
    return TaskLog(
        id=state.header.key,
        finished=attempt.finished,
        stop_reason=attempt.end.stop_reason if attempt.end else None,
        usage=attempt.usage,
        cost=state.cost,
        turns=attempt.turns,
        seconds=attempt.seconds,
        waited_seconds=attempt.end.waited_seconds if attempt.end else 0.0,
        requests=tuple(attempt.requests),
        subagents=tuple(filter(None, map(read, _subagents(state)))),
        left_processes=attempt.left_processes,
        lost_processes=attempt.lost_processes,
        interruptions=attempt.interruptions,
        step=attempt.step.step if attempt.step else "starting",
        step_started_at=(attempt.step or attempt.start).time,
        updated_at=state.updated_at,
        durable=durable,
        attempt=attempt,
        lines=state.lines,
    )


publish(__name__)
