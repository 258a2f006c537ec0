"""A workspace as it was before the agent, and the comparison with what it is now.

No program is started for this, so nothing that the agent left (git hooks, config, filters) can run.
"""

import os
import stat
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pi_bridge._workspace.patch import EXECUTABLE, LINK, REGULAR, Blob, file_patch, quote
from pi_bridge._workspace.scan import Scanner, read_file

MAX_FILE_BYTES = 32 * 2**20
MAX_PATCH_BYTES = 64 * 2**20
MAX_NOTES = 100
_IN_MEMORY_BYTES = 256 * 2**10


class _Stored(NamedTuple):
    mode: int
    offset: int
    size: int


class _LeftOutError(Exception):
    """A change that the patch cannot carry. It is noted there, so that the rest is not lost."""


class Baseline:
    def __init__(self, root: Path, tracked: Iterable[str]) -> None:
        self._root = root
        self._scanner = Scanner(root)
        # The file has no name: the agent cannot come across it, and it does not outlive a crash.
        self._contents = tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES, dir=str(root.parent))  # noqa: SIM115
        self._stored: dict[str, _Stored] = {}
        self._unstored: dict[str, tuple[int, int]] = {}
        files, _ = self._scanner.scan(tracked)
        for path, status in files.items():
            try:
                blob = self._read(path, status)
            except _LeftOutError:
                self._unstored[path] = _stamp(status)
            else:
                self._stored[path] = _Stored(blob.mode, self._contents.tell(), len(blob.content))
                self._contents.write(blob.content)

    def close(self) -> None:
        self._contents.close()

    def diff(self) -> str:
        known = self._stored.keys() | self._unstored.keys()
        files, unreadable = self._scanner.scan(known)
        left_out = dict.fromkeys(unreadable, "cannot be read")
        hidden = tuple(unreadable)
        patches: dict[str, str] = {}
        room = MAX_PATCH_BYTES
        # If room runs out, edits come before new files, and small files before large ones.
        for path in sorted(
            known | files.keys(), key=lambda p: (p not in known, files[p].st_size if p in files else 0, p)
        ):
            try:
                if not path.startswith(hidden):
                    patches[path] = self._patch(path, files.get(path), room)
                    room -= len(patches[path])
            except _LeftOutError as reason:
                left_out[path] = str(reason)
        return _notes(left_out) + "".join(patches[path] for path in sorted(patches))

    def _patch(self, path: str, status: os.stat_result | None, room: int) -> str:
        if path in self._unstored:
            if status and _stamp(status) == self._unstored[path]:
                return ""
            raise _LeftOutError("was too large or unreadable at the start")
        old = self._recall(path)
        if old or not status or status.st_size <= room:
            patch = file_patch(path, old, self._read(path, status) if status else None)
            if len(patch) <= room:
                return patch
        raise _LeftOutError(f"would take the patch past {MAX_PATCH_BYTES >> 20} MiB")

    def _recall(self, path: str) -> Blob | None:
        if stored := self._stored.get(path):
            self._contents.seek(stored.offset)
            return Blob(stored.mode, self._contents.read(stored.size))
        return None

    def _read(self, path: str, status: os.stat_result) -> Blob:
        if status.st_size > MAX_FILE_BYTES:
            raise _LeftOutError(f"is larger than {MAX_FILE_BYTES >> 20} MiB")
        try:
            if stat.S_ISLNK(status.st_mode):
                return Blob(LINK, os.fsencode(os.readlink(self._root / path)))
            mode = EXECUTABLE if status.st_mode & stat.S_IXUSR else REGULAR
            return Blob(mode, read_file(self._root / path, status.st_size))
        except OSError:
            raise _LeftOutError("cannot be read") from None


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _notes(left_out: dict[str, str]) -> str:
    """Lines above the first file of a patch, which ``git apply`` skips."""
    notes = [f"# Left out: {quote(path or '.')} {left_out[path]}\n" for path in sorted(left_out)[:MAX_NOTES]]
    if len(left_out) > MAX_NOTES:
        notes.append(f"# Left out: {len(left_out) - MAX_NOTES:,} more files\n")
    return "".join(notes)
