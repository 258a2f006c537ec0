"""A transcript and a diff as titled pieces of text for the page."""

import codecs
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from pi_bridge.batch._reports.text import as_text, dollars, duration, tokens
from pi_bridge.batch._store.records import Artefacts, Turn

_DIFF_HEADER = re.compile(
    r'^(?:diff --git |--- "a/|\+\+\+ "b/|(?:rename|copy) (?:from|to) |Binary files ).*', re.M
)
_ESCAPES = re.compile(r"\\\\|(?:\\[23][0-7]{2})+")
_MAX_DEPTH = 6


class Piece(NamedTuple):
    kind: str
    title: str
    text: str


def transcript(artefacts: Artefacts) -> Iterator[Piece]:
    if artefacts.compacted:
        yield Piece(
            "note", "Compacted", "From some point on, the model saw a summary of the earlier messages."
        )
    turns = enumerate(artefacts.turns, 1)
    for message in artefacts.messages:
        if message["role"] == "user":
            yield Piece("user", "User", message["content"])
        elif message["role"] == "tool_result":
            kind, title = ("error", "failed") if message["is_error"] else ("output", "result")
            yield Piece(kind, f"{message['tool_name']} {title}", message["content"])
        else:
            turn = next(turns, None)
            if turn:
                yield _turn(*turn)
            yield from _blocks(message["content"])


def readable_diff(diff: str) -> str:
    """Spell out the file names that git writes as octal escapes."""

    def decode(escapes: re.Match[str]) -> str:
        if escapes[0] == "\\\\":
            return escapes[0]
        return codecs.decode(escapes[0], "unicode_escape").encode("latin-1").decode(errors="backslashreplace")

    return _DIFF_HEADER.sub(lambda line: _ESCAPES.sub(decode, line[0]), diff)


def _turn(number: int, turn: Turn) -> Piece:
    cost = "" if turn.usage.cost is None else dollars(turn.usage.cost)
    parts = (tokens(turn.usage), cost, duration(turn.seconds))
    return Piece("turn", f"Turn {number}", " · ".join(filter(None, parts)))


def _blocks(blocks: list[dict[str, Any]]) -> Iterator[Piece]:
    for block in blocks:
        if block["type"] == "tool_call":
            yield Piece("call", block["name"], _arguments(block["arguments"]))
        elif block["type"] == "thinking":
            yield Piece("thinking", "Thinking", block["thinking"])
        elif block.get("text"):
            yield Piece("agent", "Agent", block["text"])


def _arguments(arguments: object, prefix: str = "", depth: int = 0) -> str:
    """List one argument after another, with code shown as code instead of as a JSON string."""
    if depth < _MAX_DEPTH and isinstance(arguments, dict) and arguments:
        named = ((f"{prefix}.{name}".lstrip("."), value) for name, value in arguments.items())
        return "\n".join(_arguments(value, name, depth + 1) for name, value in named)
    if (
        depth < _MAX_DEPTH
        and isinstance(arguments, list)
        and any(isinstance(item, dict) for item in arguments)
    ):
        return "\n".join(_arguments(item, f"{prefix}[{n}]", depth + 1) for n, item in enumerate(arguments))
    text = as_text(arguments)
    if "\n" in text:
        text = "\n  " + text.replace("\n", "\n  ").rstrip()
    return f"{prefix}: {text}" if prefix else text
