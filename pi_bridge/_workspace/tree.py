"""What diffs and merges need of a folder, and how a folder on this machine answers."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Protocol

from pi_bridge._workspace.files import folders_above, remove, with_folders
from pi_bridge._workspace.objects import EXECUTABLE, LINK, Blob, Changes, git_mode

MAX_FILE_BYTES = 32 * 2**20
COARSEST_CLOCK_NS = 3 * 10**9


class Stat(Protocol):
    @property
    def st_mode(self) -> int: ...
    @property
    def st_size(self) -> int: ...


class Tree(Protocol):
    """A folder at one moment. Paths are relative to it, and a folder's ends with a slash or is empty."""

    def list(self, folder: str) -> Mapping[str, Stat]:
        """A folder's entries by name. Raises `OSError` if it cannot be read."""

    def find(self, path: str) -> Stat | None:
        """What has this path, if anything. The caller has made sure that no link is on the way."""

    def load(self, files: Mapping[str, Stat]) -> Mapping[str, Stat]:
        """Make these files ready to be read, and return their exact status."""

    def read(self, path: str, status: Stat) -> Blob:
        """A file or a link, which is never followed. Raises `OSError` if it cannot be read."""

    def stamp(self, status: Stat) -> int | None:
        """A number that any change to the file would alter, if there is one."""

    def digest(self, paths: Iterable[str]) -> str:
        """A summary of the names, sizes and times of all files at or under these paths."""

    def write(self, changes: Changes, before: Mapping[str, Blob]) -> None:
        """Make all of these changes to the files `before`, or none. Folders that they empty go too."""


def stamp(status: os.stat_result) -> int:
    """Return a number that any change to a file alters.

    No program can set the time of last change. The time of access is for tmpfs, which misses `mmap`.
    """
    return hash((status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns, status.st_atime_ns))


def clock_of(folder: Path) -> int:
    """The time as this folder's file system has it, which ticks coarsely."""
    os.utime(folder)
    return folder.stat().st_ctime_ns


def list_folder(path: str | Path) -> dict[str, os.stat_result]:
    entries = {}
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in os.listdir(descriptor):
            try:  # noqa: SIM105 (this loop is hot)
                entries[name] = os.lstat(name, dir_fd=descriptor)
            except FileNotFoundError:  # a background command may still be at work
                pass
    finally:
        os.close(descriptor)
    return entries


class LocalTree:
    """A folder on this machine. If pi-bridge's folder `ours` lies within it, that is not listed."""

    def __init__(self, root: Path, ours: Path | None = None) -> None:
        self._root = root
        self._ours = (f"{ours.parent}/", ours.name) if ours else ("", "")

    def list(self, folder: str) -> Mapping[str, Stat]:
        if not folder and (self._root.is_symlink() or not self._root.is_dir()):
            return {}
        place = f"{self._root}/{folder}"
        entries = list_folder(place)
        if place == self._ours[0]:
            entries.pop(self._ours[1], None)
        return entries

    def find(self, path: str) -> Stat | None:
        try:
            return os.lstat(self._root / path)
        except FileNotFoundError:
            return None

    def load(self, files: Mapping[str, Stat]) -> Mapping[str, Stat]:
        return files

    def read(self, path: str, status: Stat) -> Blob:
        place = f"{self._root}/{path}"
        if stat.S_ISLNK(status.st_mode):
            return Blob(LINK, os.fsencode(os.readlink(place)))
        # A pipe that took the file's place must not block.
        with open(os.open(place, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return Blob(git_mode(status.st_mode), file.read(status.st_size) or b"")

    def stamp(self, status: Stat) -> int | None:
        return stamp(status) if isinstance(status, os.stat_result) else None

    def digest(self, paths: Iterable[str]) -> str:
        total, pending = hashlib.sha256(), []
        for path in sorted(paths):
            with suppress(OSError):
                pending.append((path.rstrip("/"), self.find(path.rstrip("/"))))
        while pending:
            path, status = pending.pop()
            if not isinstance(status, os.stat_result):
                continue
            if stat.S_ISDIR(status.st_mode):
                with suppress(OSError):
                    entries = self.list(f"{path}/")
                    pending += [
                        (f"{path}/{name}", entries[name]) for name in sorted(entries.keys() - {"__pycache__"})
                    ]
            else:
                total.update(os.fsencode(f"{path}\0{status.st_size} {status.st_mtime_ns}\0"))
        return total.hexdigest()

    def write(self, changes: Changes, before: Mapping[str, Blob]) -> None:
        """Make the changes, or none. Contents are written aside first, and then only renamed."""
        aside = Path(tempfile.mkdtemp(prefix=".pi-bridge-", dir=self._root))
        undo = ExitStack()
        try:
            drafts = {path: aside / f"new-{number}" for number, path in enumerate(changes)}
            for path, blob in changes.items():
                if blob:
                    _draft(drafts[path], blob, os.lstat(self._root / path) if path in before else None)
            for number, path in enumerate(changes.keys() & before.keys()):
                _move(self._root / path, aside / f"old-{number}", undo)
            self._arrange_folders(changes, aside, undo)
            for path in filter(changes.get, changes):
                _move(drafts[path], self._root / path, undo)
        except BaseException:
            undo.close()  # should this fail as well, the old files stay in `aside`
            remove(aside)
            raise
        remove(aside)

    def _arrange_folders(self, changes: Changes, aside: Path, undo: ExitStack) -> None:
        """Take away the empty folders that the new files do not need, and make those that they do."""
        needed = {above for path in filter(changes.get, changes) for above in folders_above(path)}
        for number, path in enumerate(sorted(with_folders(changes) - needed, reverse=True)):
            folder = self._root / path
            if folder.is_dir() and not os.listdir(folder):
                _move(folder, aside / f"folder-{number}", undo)
        for path in sorted(needed):
            folder = self._root / path
            if not folder.is_dir():
                folder.mkdir()
                undo.callback(folder.rmdir)


def _draft(place: Path, blob: Blob, old: os.stat_result | None) -> None:
    """Write a file, with the owner and the permissions of the one that it is to replace."""
    if blob.mode == LINK:
        place.symlink_to(os.fsdecode(blob.content))
        return
    place.touch(0o777 if blob.mode == EXECUTABLE else 0o666)
    place.write_bytes(blob.content)
    if old and stat.S_ISREG(old.st_mode):
        mode = stat.S_IMODE(old.st_mode)
        if git_mode(old.st_mode) != blob.mode:
            readers = mode & 0o444
            mode = mode | readers >> 2 if blob.mode == EXECUTABLE else mode & ~0o111
        with suppress(OSError):  # only root can give a file away
            os.chown(place, old.st_uid, old.st_gid)
        place.chmod(mode)


def _move(source: Path, target: Path, undo: ExitStack) -> None:
    source.rename(target)
    undo.callback(target.rename, source)
