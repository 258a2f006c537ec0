"""The snapshot format: a version around the entries of a Pi session, header first."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

Entry = dict[str, Any]

FORMAT = "pi-bridge-snapshot"
VERSION = 1
PI_SESSION_VERSION = 3


def to_snapshot(entries: Sequence[Entry]) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, "entries": _copy(entries)}


def from_snapshot(snapshot: Mapping[str, Any]) -> list[Entry]:
    version, entries = snapshot.get("version"), snapshot.get("entries")
    if isinstance(version, int) and version > VERSION:
        raise ValueError(f"resume: snapshot version {version} is later than {VERSION}; upgrade pi-bridge")
    if snapshot.get("format") != FORMAT or version != VERSION or not isinstance(entries, list) or not entries:
        raise ValueError("resume must be a session file, or a snapshot as `snapshot()` returned it")
    check_entries([(f"snapshot entry {number}", entry) for number, entry in enumerate(entries, 1)])
    return _copy(entries)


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
    if not isinstance(version, int) or version > PI_SESSION_VERSION:
        raise ValueError(f"resume: {place} has Pi session version {version}; upgrade pi-bridge")
    seen: set[str] = set()
    for place, entry in placed[1:]:
        if problem := _problem(entry, seen, linked=version > 1):
            raise ValueError(f"resume: {place} is damaged: {problem}")


def _problem(entry: Any, seen: set[str], *, linked: bool) -> str | None:
    if not isinstance(entry, dict) or not isinstance(entry.get("type"), str):
        return "it is not a session entry"
    if entry["type"] == "message" and not _is_message(entry.get("message")):
        return "its message is malformed"
    if linked:
        own, parent = entry.get("id"), entry.get("parentId")
        if not isinstance(own, str) or own in seen:
            return "its id is missing or repeated"
        if parent is not None and (not isinstance(parent, str) or parent not in seen):
            return "the entry that it follows is missing"
        seen.add(own)
    return None


def _is_message(message: Any) -> bool:
    if not isinstance(message, dict) or not isinstance(message.get("role"), str):
        return False
    content = message.get("content") or ""
    return isinstance(content, str) or (
        isinstance(content, list) and all(isinstance(block, dict) and "type" in block for block in content)
    )


def _copy(entries: Sequence[Entry]) -> list[Entry]:
    return msgspec.json.decode(msgspec.json.encode(entries), type=list[Entry])
