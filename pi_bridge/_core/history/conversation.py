"""The mirror of one session's entries, which messages, snapshots, forks and recovery all read."""

import os
import time
import uuid
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

import trio

from pi_bridge import types
from pi_bridge._core.history import session_file
from pi_bridge._core.history.messages import (
    Message,
    branch,
    content_of,
    is_whole,
    pi_messages,
    public,
    text_of,
)
from pi_bridge._core.history.session_file import SessionFile
from pi_bridge.types import ToolResultEvent
from pi_bridge.types._pending import is_placeholder, pending_calls
from pi_bridge.types._settings import Settings
from pi_bridge.types._snapshot import PI_SESSION_VERSION, Entry, KeptHistory

INTERRUPTED = (
    "This tool call was interrupted by a crash or a stop, so it may have run in part, in full or not at all. "
    "It was not run again. Check its effects before you repeat it."
)
_ENDED = "Background processes have ended."
PROCESSES_ENDED = f"[The run was stopped here and has been resumed. {_ENDED}]"

_ANSWER = "piBridgeAnswer"
"""The key of a typed answer in a tool result's details, as node_bridge/tools/python.js writes it."""

# Pi keeps state by session id, so two live sessions must not share one.
_live_ids: set[str] = set()


class Conversation:
    """A session's entries, and the session file that stores them.

    Entries are only ever added, or replaced as a whole, so other threads may read them.
    """

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._file: SessionFile | None = None
        self._claimed: str | None = None
        self.entries: list[Entry] = []
        """The header, then Pi's entries."""
        self._logged: list[Entry] = []
        """What the session file holds: these entries, and the branches that were left."""
        self._adopt(
            settings.resume if isinstance(settings.resume, list) else [{"version": PI_SESSION_VERSION}]
        )
        if isinstance(settings.resume, KeptHistory) and settings.resume[0]["id"] not in _live_ids:
            self.entries[0] = settings.resume[0]

    @property
    def id(self) -> str:
        return str(self.entries[0]["id"])

    @property
    def path(self) -> Path | None:
        return self._file.path if self._file else None

    @property
    def messages(self) -> list[types.Message]:
        return [public(message) for message in pi_messages(branch(self.entries))]

    def since(self, start: int) -> list[Message]:
        """Pi's own messages, from that entry on."""
        return pi_messages(self.entries[start:])

    def until(self, count: int) -> list[Entry]:
        """Return the entries that make up `messages[:count]`."""
        entries = list(self.entries)
        path = branch(entries)
        ends = [at + 1 for at, entry in enumerate(path) if pi_messages([entry])]
        if abs(count) > len(ends):
            raise ValueError(f"at must be within the conversation's {len(ends)} messages, not {count}")
        if count == len(ends):
            return entries
        return [entries[0], *path[: max(ends[:count], default=0)]]

    def final_answer_at(self) -> int | None:
        """Return the index of the last message's entry, if the agent finished with that message."""
        for at in reversed(range(len(self.entries))):
            for message in pi_messages([self.entries[at]]):
                return at if message.get("stopReason") == "stop" else None
        return None

    def typed_answer(self) -> str | None:
        """Return the JSON that the last turn handed over as its final answer, if nothing was said since."""
        for message in reversed(self.since(1)):
            if message["role"] != "toolResult":
                break
            details = message.get("details")
            if isinstance(details, dict) and _ANSWER in details:
                return str(details[_ANSWER])
        return None

    async def open(self) -> None:
        source = self._settings.resume
        if isinstance(source, Path):
            await self._resume(source.resolve())
        _live_ids.add(self.id)
        self._claimed = self.id
        self._logged = self._logged or list(self.entries)
        if self._settings.persist and not self._file:
            folder = self._settings.cwd.resolve() / ".pi" / "sessions"
            stamp = self.entries[0]["timestamp"].replace(":", "-").replace(".", "-")
            self._file = self._file_at(folder / f"{stamp}_{self.id}.jsonl")
            try:
                self._file.make_folder()
            except OSError as error:
                raise ValueError(f"persist needs a folder that it can write to: {error}") from None

    def append(self, entry: Entry) -> None:
        """An OSError means that the file lags behind; the entry is kept, and saved with the next."""
        self.entries.append(entry)
        self._logged.append(entry)
        # As in Pi, the file appears with the first message.
        if self._file and (entry["type"] == "message" or self._file.path.exists()):
            self._file.save(self._logged)

    def migrate(self, entries: list[Entry]) -> None:
        """Take the same entries in Pi's present format."""
        self.entries, self._logged = entries, list(entries)

    def rewind(self, entries: Sequence[Entry]) -> None:
        """Go on from these entries. The session file keeps the others, as a branch that Pi can return to."""
        known = {entry["id"] for entry in self._logged}
        self._logged += [entry for entry in entries[1:] if entry["id"] not in known]
        self.entries = [self.entries[0], *entries[1:]]
        # A file's branch is that of its last entry.
        self.append({"type": "custom", "customType": "pi-bridge-rewind", **self._next_place()})

    def answer_open_calls(self, finished: Mapping[str, ToolResultEvent], *, processes_ended: bool) -> None:
        """After a crash, give each call of the last turn a result, so that none runs again."""
        text = f"{INTERRUPTED} {_ENDED}" if processes_ended else INTERRUPTED
        answered = {call.tool_call_id for call in pending_calls(self.entries)}
        for message in reversed(self.since(1)):
            if message["role"] == "toolResult":
                answered.add(message["toolCallId"])
                continue
            for call in content_of(message) if is_whole(message) else ():
                if call["type"] == "toolCall" and call["id"] not in answered:
                    lost = ToolResultEvent(call["id"], call["name"], text, is_error=True)
                    self._add_result(finished.get(call["id"], lost))
            return

    def note_lost_processes(self) -> None:
        """Tell the agent that its background processes have ended.

        The note is added to its last tool result, where no extra message disturbs the conversation.
        """
        results = [
            at
            for at, entry in enumerate(self.entries)
            if entry.get("message", {}).get("role") == "toolResult" and not is_placeholder(entry["message"])
        ]
        if not results:
            return
        entry = self.entries[results[-1]]
        message = entry["message"]
        if not text_of(message).endswith((f"{INTERRUPTED} {_ENDED}", PROCESSES_ENDED)):
            content = [*content_of(message), {"type": "text", "text": PROCESSES_ENDED}]
            noted = self.entries[results[-1]] = entry | {"message": message | {"content": content}}
            self._logged = [noted if each is entry else each for each in self._logged]

    def close(self) -> None:
        if self._claimed:
            _live_ids.discard(self._claimed)
            self._claimed = None
        if self._file:
            self._file.mend(self._logged)
            self._file.close()

    async def _resume(self, source: Path) -> None:
        """Load a session file, and keep its id and write to it, unless another session does."""
        file = self._file_at(source)
        try:
            if self._settings.persist and source.is_file() and file.claim():
                self._file = file
            entries = await trio.to_thread.run_sync(session_file.read, source, abandon_on_cancel=True)
        except OSError as error:
            raise ValueError(f"resume: cannot read {source}: {error.strerror}") from None
        newest = [entries[0], *branch(entries)]
        current = entries[0].get("version") == PI_SESSION_VERSION
        if current and entries[0]["id"] not in _live_ids and (self._file or not self._settings.persist):
            self.entries, self._logged = newest, entries
        else:
            file.close()
            self._file = None
            self._adopt(newest)

    def _file_at(self, path: Path) -> SessionFile:
        return SessionFile(path, sandboxed=bool(self._settings.sandbox and self._settings.sandbox.confines))

    def _adopt(self, entries: list[Entry]) -> None:
        """Take these entries under a new header."""
        version, cwd = entries[0].get("version", 1), str(self._settings.cwd)
        header = {
            "type": "session",
            "version": version,
            "id": str(uuid.uuid4()),
            "timestamp": _now(),
            "cwd": cwd,
        }
        self.entries = [header, *entries[1:]]

    def _add_result(self, result: ToolResultEvent) -> None:
        message = {
            "role": "toolResult",
            "toolCallId": result.tool_call_id,
            "toolName": result.tool_name,
            "content": [{"type": "text", "text": result.content}],
            "isError": result.is_error,
            "timestamp": int(time.time() * 1000),
        }
        self.append({"type": "message", **self._next_place(), "message": message})

    def _next_place(self) -> Entry:
        """Return the id, parent and time for an entry that follows the last one."""
        parent = self.entries[-1]["id"] if self.entries[1:] else None
        return {"id": os.urandom(4).hex(), "parentId": parent, "timestamp": _now()}


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
