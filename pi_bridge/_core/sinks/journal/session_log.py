"""The log of a kept session. It has a lock of its own, so any process may keep sessions in a journal."""

import io
import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import trio

from pi_bridge import _os
from pi_bridge._core import records
from pi_bridge._core.sinks.journal import lines
from pi_bridge._core.sinks.journal.folder import SESSIONS, JournalFolder
from pi_bridge._core.sinks.journal.secrets import masked
from pi_bridge._core.sinks.journal.state import TaskState, read_state
from pi_bridge._core.sinks.journal.writer import LogFile
from pi_bridge._secrets import Masks
from pi_bridge._threads import off_loop
from pi_bridge.errors import JournalError
from pi_bridge.types import RequestEvent, ToolCallEvent, ToolResultEvent
from pi_bridge.types._snapshot import Entry

_TAIL_BYTES = 256


class SessionLog:
    def __init__(self, journal: Path, key: str) -> None:
        self.journal, self.key = journal, key
        self.masks: Masks | None = None
        self._lock: io.FileIO | None = None
        self._log: LogFile | None = None
        self._entries: list[Entry] = []
        """The conversation as the log has it."""
        self._writing = trio.Lock()

    async def claim(self) -> None:
        """Take the log, or make it. Call `release` even if this fails."""
        try:
            await off_loop(self._claim)
        except OSError as error:
            raise JournalError(f"Cannot keep a session in {self.journal}: {error.strerror}.") from error

    async def read(self) -> TaskState | None:
        state = await off_loop(lambda: read_state(self._path))
        self._log = LogFile(self._path, state)
        self._entries = list(state.attempt.entries) if state and state.attempt else []
        return state

    def header(self) -> lines.Header | None:
        """The first line, even of a log that is damaged further on."""
        with suppress(OSError, ValueError), self._path.open("rb") as file:
            line = lines.decode_one(file.readline())
            return line if isinstance(line, lines.Header) else None
        return None

    def clear(self) -> None:
        assert self._lock
        self._lock.truncate(0)
        self._log = LogFile(self._path, None)

    def add(self, line: lines.Line) -> None:
        assert self._log
        if isinstance(line, lines.Start):
            self._entries = list(line.entries)
        self._log.add(masked(line, self.masks) if self.masks else line)

    def catch_up(self, entries: Sequence[Entry]) -> None:
        """Record what has changed outside a run, as by a rewind, a repair or a change of model."""
        pairs = enumerate(zip(self._entries, entries, strict=False))
        kept = next((at for at, (old, new) in pairs if old is not new), min(len(self._entries), len(entries)))
        if not kept == len(self._entries) == len(entries):
            self.add(lines.Replace(kept, list(entries[kept:])))
            self._entries = list(entries)

    def follow(self, stream: records.RecordStream, on_paid_work: Callable[[], None]) -> None:
        """Record a run. `on_paid_work` is called for each line that should not wait for the next flush."""
        open_calls: set[str] = set()

        def receive(record: records.RunRecord) -> None:
            event, own = record.event, record.run == stream.run
            if isinstance(event, RequestEvent):
                self.add(lines.Request(event, subagent=not own))
                on_paid_work()
            elif own and isinstance(event, records.EntryAdded):
                self._entries.append(event.entry)
                self.add(lines.Message(event.entry))
                on_paid_work()
            elif own and isinstance(event, ToolCallEvent):
                open_calls.add(event.tool_call_id)
            elif own and isinstance(event, ToolResultEvent):
                open_calls.discard(event.tool_call_id)
                if open_calls:  # Pi records results only when all are in
                    self.add(lines.Result(event))
                    on_paid_work()

        self.add(lines.Begin())
        stream.tree_sinks.append(receive)
        stream.flush = self.flush

    async def flush(self, *, to_disk: bool = False) -> None:
        """Wait until the lines so far would survive this process, or with `to_disk` this machine."""
        with trio.CancelScope(shield=True):
            async with self._writing:
                log = self._log
                if not log:
                    return
                chunks = list(log.unwritten)
                if chunks:
                    error = await off_loop(lambda: log.write(chunks))
                    if error:
                        raise JournalError(f"Cannot write the journal {log.path}: {error.strerror}.")
                    del log.unwritten[: len(chunks)]
                lock = self._lock
                if to_disk and lock:
                    with suppress(OSError):  # some file systems cannot
                        await off_loop(lambda: os.fsync(lock))

    async def release(self) -> None:
        """Let go of the log. One that holds nothing is removed."""
        async with self._writing:
            lock, self._lock, self._log = self._lock, None, None
            if lock:
                with lock, suppress(OSError):
                    if not os.fstat(lock.fileno()).st_size:
                        self._path.unlink()

    def _claim(self) -> None:
        folder = JournalFolder(self.journal)
        self._path = folder.log_of(self.key, SESSIONS)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        folder.ensure_manifest()
        try:
            self._lock = _os.lock(self._path, wait=0.5)  # its last holder may be closing it just now
        except BlockingIOError:
            raise JournalError(f"The session {self.key!r} is open elsewhere. Close it there first.") from None


def environment_key(header: lines.Header) -> str:
    """The key of a session's files. It stays when the journal moves, and a new session gets a new one."""
    return f"session {header.key!r} of {header.time!r}"


def cost_of_sessions(folder: JournalFolder) -> float:
    """Add up the kept sessions' dollars. Of one that was closed, only the last line is read."""
    total = 0.0
    for path in folder.logs(SESSIONS):
        try:
            total += _cost_of(path)
        except (JournalError, OSError) as error:  # one user's damaged log must not stop the others
            logging.getLogger("pi_bridge").warning("A session's cost is left out of the budget. %s", error)
    return total


def _cost_of(path: Path) -> float:
    # If the last line is torn or longer than the tail, the whole log is read.
    with suppress(ValueError), path.open("rb") as file:
        file.seek(max(os.fstat(file.fileno()).st_size - _TAIL_BYTES, 0))
        *_, last = file.readlines()
        line = lines.decode_one(last)
        if isinstance(line, lines.PutAway):
            return line.cost
    state = read_state(path)
    return state.cost if state else 0.0
