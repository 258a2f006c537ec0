"""What a run, a command or a pool reports."""

from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

import attrs

from ._snapshot import Entry, to_snapshot

T_co = TypeVar("T_co", covariant=True)

StopReason = Literal[
    "stop",
    "length",
    "error",
    "aborted",
    "crashed",
    "invalid_output",
    "turn_limit",
    "token_limit",
    "cost_limit",
    "time_limit",
    "budget_exhausted",
]


@attrs.frozen
class Usage:
    """Tokens, and their cost in US dollars (`None` when a price is unknown). Adds with `+` and `sum`."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    cost: float | None = None

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens + self.cache_read_tokens + self.cache_write_tokens

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        # A sum that leaves out unpriced tokens would understate the bill.
        unpriced = any(part.cost is None and part.total_tokens for part in (self, other))
        costs = [part.cost for part in (self, other) if part.cost is not None]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cache_read_tokens + other.cache_read_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            sum(costs) if costs and not unpriced else None,
        )

    def __radd__(self, other: int) -> "Usage":
        return self if other == 0 else NotImplemented


@attrs.frozen(kw_only=True)
class RunResult(Generic[T_co]):
    """How one task or `session.run` ended. A failure is a result too."""

    id: str | int
    text: str
    stop_reason: StopReason
    error: str | None
    usage: Usage
    turns: int
    seconds: float
    messages: list[dict[str, Any]] = attrs.field(repr=False)
    output: T_co
    """The validated answer when `output=` was given and the run is `ok`; otherwise `None`."""
    recoveries: int = 0
    diff: str | None = attrs.field(default=None, repr=False)
    """What the agent changed in its workspace, as a patch for `git apply`."""
    cwd: Path | None = None
    """Where the agent worked; `None` for a workspace that was not kept."""
    _entries: tuple[Entry, ...] = attrs.field(default=(), repr=False, eq=False)
    _held_up: float = attrs.field(default=0.0, repr=False)
    _http_status: int | None = attrs.field(default=None, repr=False)

    @property
    def ok(self) -> bool:
        return self.stop_reason == "stop"

    @property
    def snapshot(self) -> dict[str, Any]:
        """The conversation as JSON-safe data, for `resume=`."""
        return to_snapshot(self._entries)


@attrs.frozen
class ExecResult:
    """A shell command's exit code (`None` if it ran out of time) and its merged, bounded output."""

    exit_code: int | None
    output: str
    timed_out: bool = False


@attrs.frozen
class PoolStatistics:
    """A pool at one moment."""

    worker_pids: list[int]
    running: int
    queued: int
    completed: int
    restarts: int
    concurrency: int
    """Model requests allowed in flight: the number of slots, or fewer after rate limits."""
