"""The one writer of a journal. File work happens off the loop, so a slow disk cannot stall that."""

import os
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import IO

import trio

from pi_bridge import _os
from pi_bridge._core.sinks.journal import lines
from pi_bridge._core.sinks.journal.folder import LOCK, LOGS, JournalFolder
from pi_bridge._core.sinks.journal.lines import Key
from pi_bridge._core.sinks.journal.state import TaskState, read_state
from pi_bridge._threads import off_loop
from pi_bridge.errors import JournalError

_LINGER_SECONDS = 0.25
"""How long a line that nobody waits for may stay in memory."""
_TICK_SECONDS = 2


class LogFile:
    """The open end of one task's log."""

    def __init__(self, path: Path, state: TaskState | None) -> None:
        self.path = path
        self.clock: Callable[[], float] | None = None
        """The task's time so far, while it runs."""
        self.unwritten: list[bytes] = []
        self.added = self.written = len(state.lines) if state else 0
        self.added_at = time.time()
        self.error: OSError | None = None
        self.held = False
        """Whether its lines stay in memory until the next flush."""
        self._size = sum(map(len, state.lines)) if state else 0

    def add(self, line: lines.Line) -> None:
        self.added_at = line.time = time.time()
        line.seconds = round(self.clock(), 3) if self.clock else line.seconds
        self.unwritten.append(lines.encode(line, self.added + 1))
        self.added += 1

    def write(self, chunks: list[bytes]) -> OSError | None:
        """Write after the last whole line, which replaces a torn one. Blocks."""
        data = b"".join(chunks)
        try:
            with open(os.open(self.path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600), "wb") as file:
                size = os.fstat(file.fileno()).st_size
                if size < self._size:
                    return FileNotFoundError(0, "it was removed or shortened while its task ran")
                if size > self._size:
                    file.truncate(self._size)
                file.write(data)
        except OSError as error:
            return error
        self._size += len(data)
        return None


class JournalWriter:
    folder: JournalFolder
    identity: str
    """An id of the journal, which stays when the folder is moved and differs in a copy."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: IO[bytes] | None = None
        self._logs: dict[Key, LogFile | None] = {}
        self._occurrences: Counter[str] = Counter()
        self._counting = threading.Lock()
        self._paused = self._closing = False
        self._wanted, self._served = trio.Event(), trio.Event()
        self._thread = trio.CapacityLimiter(1)  # no write waits behind other file work
        self._round = trio.lowlevel.ParkingLot()

    def next_key(self, digest: str) -> str:
        """The key of the next thing with this content that has no id. Any thread may call it."""
        with self._counting:
            self._occurrences[digest] += 1
            return f"{digest}#{self._occurrences[digest]}"

    async def open(self) -> float:
        """Take the folder, check every log, and return the dollars that they have cost."""
        try:
            return await off_loop(self._open)
        except BaseException:
            self._unlock()
            raise

    async def serve(self) -> None:
        """Write what the open logs gain, until `close`."""
        while not self._closing:
            with trio.move_on_after(_LINGER_SECONDS):
                await self._wanted.wait()
            self._wanted = trio.Event()
            await self._write_round()
            self._round.unpark_all()
        self._served.set()

    async def open_log(self, key: Key) -> tuple[LogFile, TaskState | None]:
        if key in self._logs:
            raise JournalError(f"Two tasks with the id {key!r} are running. A journal needs distinct ids.")
        self._logs[key], path = None, self.folder.log_of(key)
        try:
            state = await off_loop(lambda: read_state(path)) if path.exists() else None
        except BaseException:
            del self._logs[key]
            raise
        log = self._logs[key] = LogFile(path, state)
        return log, state

    async def flush(self, log: LogFile) -> None:
        """Wait until all of the log's lines so far would survive this process."""
        wanted, log.error, log.held = log.added, None, False
        while log.written < wanted:
            self._wanted.set()
            await self._round.park()
            if log.error:
                raise JournalError(f"Cannot write the journal {log.path}: {log.error.strerror}.")

    def close_log(self, key: Key, *, paused: bool) -> None:
        del self._logs[key]
        if paused:
            self._paused = True

    async def close(self) -> None:
        if not self._lock:
            return
        self._closing = True
        self._wanted.set()
        await self._served.wait()
        if self._paused:
            with suppress(OSError):  # then they only count as lost after a reboot
                await off_loop(self.folder.sync)
        self._unlock()

    async def _write_round(self) -> None:
        logs = [log for log in self._logs.values() if log and not log.held]
        for log in logs:
            if log.clock and time.time() - log.added_at > _TICK_SECONDS:
                log.add(lines.Tick())
        work = [(log, list(log.unwritten)) for log in logs if log.unwritten]
        if not work:
            return
        errors = await off_loop(lambda: [log.write(chunks) for log, chunks in work], self._thread)
        for (log, chunks), error in zip(work, errors, strict=True):
            log.error = error
            if not error:
                del log.unwritten[: len(chunks)]
                log.written += len(chunks)

    def _open(self) -> float:
        try:
            (self.path / LOGS).mkdir(parents=True, exist_ok=True)
            # A reader holds the lock for a moment, to see whether there is a writer.
            self._lock = _os.lock(self.path / LOCK, wait=0.5)
            self.folder = JournalFolder(self.path)
            self.folder.ensure_manifest()
            self.identity = f"{self.folder.manifest.id}-{self.path.stat().st_ino}"
        except BlockingIOError:
            raise JournalError(
                f"Another pool is writing the journal {self.path}. Wait for it, or choose another."
            ) from None
        except OSError as error:
            raise JournalError(f"Cannot keep a journal in {self.path}: {error.strerror}.") from error
        return sum(state.cost for state in self.folder.states() if not state.header.subagent)

    def _unlock(self) -> None:
        if self._lock:
            self._lock.close()
            self._lock = None
