"""The format of a task's or a kept session's log: JSON Lines, each with its number and a checksum."""

import io
import zlib
from collections.abc import Iterator
from typing import Any

import msgspec

from pi_bridge._workspace.history import GitHistory
from pi_bridge.types import RequestEvent, StopReason, ToolResultEvent
from pi_bridge.types._snapshot import Entry
from pi_bridge.types._tokens import TokenDelta

Key = str | int


class _Line(msgspec.Struct, tag=str.lower, kw_only=True):
    time: float = 0.0
    """Seconds since the epoch."""
    seconds: float = 0.0
    """What counts towards the task's time limit so far."""


class Header(_Line):
    key: Key
    fingerprint: dict[str, str]
    subagent: bool = False
    """Whether its cost stands in its parent's log too."""


class Start(_Line):
    """The agent starts on these entries. Whatever the log held before was given up."""

    entries: list[Entry]
    boot: str
    environment: str | None


class Resume(_Line):
    """The agent continues after a stop, with `entries` in place of all but the first `kept`."""

    kept: int
    entries: list[Entry]
    boot: str


class Message(_Line):
    entry: Entry


class Request(_Line):
    request: RequestEvent
    subagent: bool = False
    tokens: TokenDelta | None = None


class Subagent(_Line):
    """A tool has started a sub-agent with a log of its own. `name` stands for its id and its content."""

    name: str
    key: str


class Step(_Line):
    step: str


class Result(_Line):
    """A call has ended while others of its turn still run. Pi records results only when all are in."""

    result: ToolResultEvent


class Answer(_Line):
    value: Any


class Tick(_Line):
    """Only the time, during a long step."""


class End(_Line):
    stop_reason: StopReason
    error: str | None
    text: str
    diff: str | None
    cwd: str | None
    recoveries: int
    waited_seconds: float
    left_processes: bool | None = None
    """Whether processes that the task started in its environment still ran. `None` if nobody looked."""
    history: GitHistory | None = None
    """What makes a branch of `diff`."""
    masks: list[str] = msgspec.field(default_factory=list)
    """The masks that stand for secrets in `diff`."""


class Begin(_Line):
    """One of a session's runs begins. `End` ends it."""


class Replace(_Line):
    """Between a session's runs, `entries` have taken the place of all but the first `kept`."""

    kept: int
    entries: list[Entry]


class Checkpoint(_Line):
    """The first `count` entries go with the files that the environment has saved under this name."""

    name: str
    environment: str
    count: int


class PutAway(_Line):
    """The session has closed. Its cost so far stands here, so that a sum need not read the whole log."""

    cost: float


_SessionLine = Begin | Replace | Checkpoint | PutAway
Line = (
    Header
    | Start
    | Resume
    | Message
    | Request
    | Subagent
    | Step
    | Result
    | Answer
    | Tick
    | End
    | _SessionLine
)


class _Envelope(msgspec.Struct):
    number: int
    crc: int
    record: msgspec.Raw


_encode = msgspec.json.Encoder().encode
_open_envelope = msgspec.json.Decoder(_Envelope).decode
_decoder: msgspec.json.Decoder[Line] = msgspec.json.Decoder(Line)


def encode(line: Line, number: int) -> bytes:
    record = _encode(line)
    return _encode(_Envelope(number, zlib.crc32(record), msgspec.Raw(record))) + b"\n"


def decode(data: bytes) -> Iterator[tuple[Line, bytes]]:
    """Yield each line with its bytes, of one log or of several in a row. A torn last line is passed over.

    Raises:
        ValueError: A line is damaged.
    """
    previous = 0
    for place, text in enumerate(io.BytesIO(data), 1):
        if not text.endswith(b"\n"):
            return
        try:
            line, previous = _decode(text, previous)
        except (ValueError, RecursionError) as error:
            raise ValueError(f"line {place} is damaged: {error}") from None
        yield line, text


def decode_one(text: bytes) -> Line:
    """Decode a line without regard to its place in the log. Raises `ValueError` if it is damaged."""
    return _open(text)[0]


def _open(data: bytes) -> tuple[Line, int]:
    envelope = _open_envelope(data)
    if zlib.crc32(envelope.record) != envelope.crc:
        raise ValueError("its checksum does not match")
    return _decoder.decode(envelope.record), envelope.number


def _decode(data: bytes, previous: int) -> tuple[Line, int]:
    line, number = _open(data)
    if number != (1 if isinstance(line, Header) else previous + 1):
        raise ValueError(f"it was written as line {number}, so lines are missing or repeated")
    if not previous and not isinstance(line, Header):
        raise ValueError("a log begins with a header")
    return line, number
