"""Pi's session files: one JSON entry to a line, header first."""

import io
import json
import os
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any

import msgspec

from pi_bridge import _os
from pi_bridge.types._snapshot import Entry, check_entries

MAX_BYTES = 2**30

_encode_lines = msgspec.json.Encoder().encode_lines


def read(path: Path) -> list[Entry]:
    """Every entry, or an error that names the damaged line. Only a torn last line is passed over."""
    if not path.is_file():
        raise ValueError(f"resume must be a session file, but {path} is not a file")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"resume: {path} is larger than the limit of {MAX_BYTES // 2**20} MiB")
    lines = path.read_bytes().split(b"\n")
    placed: list[tuple[str, Any]] = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            placed.append((f"line {number} of {path}", _decode(line)))
        except (ValueError, RecursionError) as error:
            torn = number == len(lines) and line.startswith(b"{")
            if not torn or not any(_is_speech(entry) for _, entry in placed):
                cause = getattr(error, "msg", error)  # json's own text would always say "line 1"
                raise ValueError(f"resume: line {number} of {path} is not JSON in UTF-8: {cause}") from None
    if not placed:
        raise ValueError(f"resume: {path} is empty")
    check_entries(placed)
    return [entry for _, entry in placed]


def _is_speech(entry: Any) -> bool:
    """Whether the entry is a message of the user or the model.

    A torn line is passed over only after such a message, or the history would be silently empty.
    """
    match entry:
        case {"message": {"role": "user" | "assistant"}}:
            return True
    return False


def _decode(line: bytes) -> Any:
    """Parse a line. Where Pi has cut text, it writes half an emoji, which strict JSON refuses."""
    value = json.loads(line.decode("utf-8-sig"))
    return msgspec.json.decode(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


class SessionFile:
    """Kept equal to a list of entries that only grows. A lock keeps a second session from writing to it."""

    def __init__(self, path: Path, *, sandboxed: bool) -> None:
        self.path, self._sandboxed = path, sandboxed
        self._file: IO[bytes] | None = None
        self._written = 0

    def make_folder(self) -> None:
        folder = self.path.parent
        if self._sandboxed and folder.resolve() != folder:
            raise OSError(f"{folder} leads through a link, which could be a way out of the sandbox")
        folder.mkdir(parents=True, exist_ok=True)

    def claim(self) -> bool:
        """Take over an existing file, unless another session has it."""
        try:
            self._file = _os.lock(self.path, create=False)
        except BlockingIOError:
            return False
        return True

    def save(self, entries: Sequence[Entry]) -> None:
        """Append what is new. Write it all at first, after a failure, or if the file was replaced."""
        written, self._written = self._written, 0
        if written and self._file and self._is_in_place():
            self._file.write(_encode_lines(entries[written:]))
            self._file.flush()
        else:
            self._replace(entries)
        self._written = len(entries)

    def mend(self, entries: Sequence[Entry]) -> None:
        """Write it again if another file has taken its place, as when a folder is restored."""
        if self._written and self._file and self.path.exists() and not self._is_in_place():
            with suppress(OSError):  # the session is closing, and has nobody left to tell
                self._replace(entries)

    def close(self) -> None:
        file = self._file
        if file:
            self._file = None
            with suppress(OSError):  # a write that failed was reported by `save`
                file.close()

    def _is_in_place(self) -> bool:
        """Whether the path still leads to the open file, with all that was written to it."""
        assert self._file
        try:
            status = self.path.stat()
        except OSError:
            return False
        return os.path.samestat(status, os.fstat(self._file.fileno())) and status.st_size == self._file.tell()

    def _replace(self, entries: Sequence[Entry]) -> None:
        self.make_folder()
        # Not `_os.replacing`: the file stays open and locked, and an agent that can write to this folder
        # must not be able to guess the draft's name and put a link there.
        draft = self.path.with_name(f".{os.urandom(8).hex()}")
        with ExitStack() as undo:
            undo.callback(draft.unlink, missing_ok=True)
            file = undo.enter_context(io.BufferedWriter(_os.lock(draft)))
            file.write(_encode_lines(entries))
            file.flush()
            if self.path.exists():
                os.fsync(file)
            os.replace(draft, self.path)
            undo.pop_all()
        self.close()
        self._file = file
