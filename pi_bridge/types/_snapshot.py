"""The snapshot format: a version around the entries of a Pi session, header first, and a diff."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import msgspec

Entry = dict[str, Any]

FORMAT = "pi-bridge-snapshot"
VERSION = 2
PI_SESSION_VERSION = 3


def _having(**fields: object) -> Any:
    return TypedDict("Part", fields)  # type: ignore[operator]


# Only what Pi or pi-bridge would trip over. Other fields and kinds pass through.
_Typed = _having(type=str)
_Compaction = _having(summary=str)
_Message = _having(role=str, content=NotRequired[str | list[_Typed] | None])  # type: ignore[valid-type]
_ROLES = {
    "assistant": _having(content=list | None, stopReason=str, usage=dict),
    "toolResult": _having(toolCallId=str),
}
_BLOCKS = {"text": _having(text=str), "toolCall": _having(id=str, name=str)}


class SnapshotHistory(list[Entry]):
    """A snapshot's entries, with what its agent had changed in its workspace."""

    diff: str | None = None


class KeptHistory(list[Entry]):
    """A kept session's entries, which go on under their own header."""


def to_snapshot(entries: Sequence[Entry], diff: str | None = None) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, "entries": _copy(entries), "diff": diff}


def from_snapshot(snapshot: Mapping[str, Any]) -> SnapshotHistory:
    """Check a snapshot, and return its entries and its diff. Version 1 differs only in having no diff."""
    version, entries, diff = snapshot.get("version"), snapshot.get("entries"), snapshot.get("diff")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(f"resume: snapshot version {version} is later than {VERSION}; upgrade pi-bridge")
    is_ours = snapshot.get("format") == FORMAT and version in (1, VERSION)
    if not is_ours or not isinstance(entries, list) or not entries or not isinstance(diff, str | None):
        raise ValueError("resume must be a session file, or a snapshot as `snapshot()` returned it")
    check_entries([(f"snapshot entry {number}", entry) for number, entry in enumerate(entries, 1)])
    history = SnapshotHistory(_copy(entries))
    history.diff = diff
    return history


def check_entries(placed: Sequence[tuple[str, Any]]) -> None:
    """Refuse damage that Pi would answer by silently dropping history. Each entry comes with its place."""
    place, header = placed[0]
    if (
        not isinstance(header, dict)
        or header.get("type") != "session"
        or not isinstance(header.get("id"), str)
    ):
        raise ValueError(f"resume: {place} is not the header of a Pi session")
    version = header.get("version", 1)
    if not isinstance(version, int):
        raise ValueError(f"resume: {place} is damaged: its version is not a number")
    if version > PI_SESSION_VERSION:
        raise ValueError(f"resume: {place} has Pi session version {version}; upgrade pi-bridge")
    seen: set[str] = set()
    for place, entry in placed[1:]:
        problem = _problem(entry, seen, linked=version > 1)
        if problem:
            raise ValueError(f"resume: {place} is damaged: {problem}")


def _problem(entry: Any, seen: set[str], *, linked: bool) -> str | None:
    try:
        kind = msgspec.convert(entry, _Typed)["type"]
        if kind == "message":
            _check_message(entry.get("message"))
        elif kind == "compaction":
            msgspec.convert(entry, _Compaction)
    except msgspec.ValidationError as error:
        return str(error)
    if kind == "session":
        return "it is a second header"
    if kind != "message" and "message" in entry:
        return f"it holds a message, but its type is {kind!r}"
    if linked:
        own, parent = entry.get("id"), entry.get("parentId", "")
        if not isinstance(own, str) or own in seen:
            return "its id is missing or repeated"
        if parent is not None and (not isinstance(parent, str) or parent not in seen):
            return "the entry that it follows is missing"
        seen.add(own)
    return None


def _check_message(message: Any) -> None:
    role = msgspec.convert(message, _Message)["role"]
    msgspec.convert(message, _ROLES.get(role, _Message))
    content = message.get("content")
    for block in content if isinstance(content, list) else ():
        msgspec.convert(block, _BLOCKS.get(block["type"], _Typed))


def _copy(entries: Sequence[Entry]) -> list[Entry]:
    return msgspec.json.decode(msgspec.json.encode(entries), type=list[Entry])
