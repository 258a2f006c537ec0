"""A run as one stream of records, which any number of sinks read."""

import logging
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, NamedTuple

import attrs

from pi_bridge.types import ResponseEvent, TextDeltaEvent, ThinkingDeltaEvent
from pi_bridge.types._snapshot import Entry


@attrs.frozen
class Started:
    """The run begins on a conversation that holds these entries."""

    entries: Sequence[Entry]
    task: str | int | None
    provider: str
    base_url: str
    model: str
    secrets: Collection[str] = attrs.field(repr=False)
    """What a sink must mask before it shows content to others."""


@attrs.frozen
class EntryAdded:
    """The conversation has gained one of Pi's entries: a message, a summary or a change of model."""

    entry: Entry


@attrs.frozen
class Deltas:
    """Pieces of an answer that arrived together. One record for each would slow a fast stream."""

    kind: type[TextDeltaEvent] | type[ThinkingDeltaEvent]
    pieces: list[str]


@attrs.frozen
class StepChanged:
    """What the run is doing now, as `RunningTask.step` shows it."""

    step: str


@attrs.frozen
class Answered:
    """The agent has handed over a valid typed answer. `value` is its JSON."""

    value: Any


Event = ResponseEvent | Started | EntryAdded | Deltas | StepChanged | Answered


class RunRecord(NamedTuple):
    time: float
    """Seconds since the epoch."""
    run: int
    event: Event


Sink = Callable[[RunRecord], None]
"""It is called on the core's loop, so it must not wait."""


class RecordStream:
    """Hands a run's events to its sinks.

    A sink in `sinks` gets this run's records, and one in `tree_sinks` those of its sub-agents too.
    """

    def __init__(self, run: int, parent: "RecordStream | None") -> None:
        self.run = run
        self.sinks: list[Sink] = []
        self.tree_sinks: list[Sink] = list(parent.tree_sinks) if parent else []
        self.flush: Callable[[], Awaitable[None]] | None = parent.flush if parent else None
        """Waits until the records so far are stored. The run calls it before each request and tool call."""
        self.journal_subagent: Callable[[str], str] | None = parent.journal_subagent if parent else None
        """Notes a sub-agent by its name in the nearest log above it, and returns the key of its own log."""

    def put(self, event: Event) -> None:
        record = RunRecord(time.time(), self.run, event)
        for sink in (*self.tree_sinks, *self.sinks):
            try:
                sink(record)
            except Exception:  # it would be taken for a fault of the worker, and end its other runs
                logging.getLogger("pi_bridge").exception("A record was not delivered")
