"""The ignored files of finished copies, such as `node_modules`, which the next copies of their source take.

Only what is still as it was copied is handed on, and it is moved, never shared. So each copy is a plain
folder of its own. An overlay would not do: without root, no folder of its lower layer can be renamed.
"""

import os
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from pi_bridge._workspace.files import parent_of, remove, with_folders
from pi_bridge._workspace.tree import COARSEST_CLOCK_NS, clock_of

EXACT_FILE_SYSTEMS = frozenset({"btrfs", "ext4", "xfs"})
"""Here every change shows in a file's times. tmpfs misses a write through `mmap`, and NFS caches times."""
_SHARE_OF_DISK = 0.1
_MAX_AGE_SECONDS = 3600
"""Cleaners of the temp folder remove old files, so none is handed on for ever."""
_TICK_SECONDS = 0.01


class IgnoredFiles:
    """The ignored files that pass from one copy of a source to the next.

    A folder's path ends with a slash, and comes before its entries'.
    """

    def __init__(self, source: Path) -> None:
        self.source, self.made_at, self.size = source, time.time(), 0
        self._originals: Mapping[str, int] = {}
        """The state of each in the source."""
        self._stamps: dict[str, int] = {}
        """Of those in the copy that are known to equal their originals."""
        self._settled_ns = 0
        self._shelf: Path | None = None
        self._parts: dict[str, Path] = {}
        """Where files and whole folders wait between two copies."""
        self._placed: set[str] = set()

    @property
    def is_exact(self) -> bool:
        """Whether the copy got every one as it was listed."""
        return len(self._stamps) == len(self._originals)

    def expect(self, originals: Mapping[str, int]) -> None:
        """Begin a copy, without the parts whose originals have changed."""
        if self._parts and originals != self._originals:
            changed = with_folders(
                path.rstrip("/") for path, _ in originals.items() ^ self._originals.items()
            )
            self._parts = {path: at for path, at in self._parts.items() if path.rstrip("/") not in changed}
        self._originals, self._placed = originals, set()
        # A write that closely follows another may leave an original's state as it was.
        self._settled_ns = time.time_ns() - COARSEST_CLOCK_NS

    def place(self, copy: Path, path: str) -> bool:
        """Move this path into the copy, if it waits. Returns whether it is there, and need not be copied."""
        if path in self._parts:
            try:
                self._parts[path].rename(copy / path)
            except OSError:  # the copy may be on another disk
                return False
        elif parent_of(path) not in self._placed:
            return False
        self._placed.add(path)
        return True

    def note(self, copy: Path, listing: Mapping[str, os.stat_result]) -> None:
        """Record what a copy holds that has just been filled from this listing."""
        unmoved = self._placed - self._parts.keys()
        stamps, statuses = {}, {}
        for path in self._originals:
            if path.endswith("/"):
                os.utime(f"{copy}/{path}")  # it is as new as in any other copy, for make
            elif path in unmoved:
                stamps[path] = self._stamps[path]
                continue
            with suppress(FileNotFoundError):
                status = os.lstat(f"{copy}/{path}")
                if path.endswith("/") or self._is_true_copy(copy, path, status, listing[path]):
                    statuses[path] = status
        # The clock ticks coarsely: what was made in this tick could change unseen within it.
        if clock_of(copy) <= max((status.st_ctime_ns for status in statuses.values()), default=0):
            time.sleep(_TICK_SECONDS)
        now = clock_of(copy)
        self._stamps = stamps | {
            path: _stamp(each) for path, each in statuses.items() if each.st_ctime_ns < now
        }
        self.discard()

    def shelve(self, copy: Path, parent: Path) -> None:
        """Move what is unchanged out of a copy in which nothing runs, into a new folder under `parent`."""
        self._shelf = Path(tempfile.mkdtemp(prefix="spare-", dir=parent))
        sizes = self._unchanged(copy)
        self.size = sum(sizes.values())
        for number, path in enumerate(sizes):
            if parent_of(path) not in sizes:
                with suppress(OSError):  # its folder may be read-only
                    self._parts[path] = (copy / path).rename(self._shelf / str(number))

    def discard(self) -> None:
        """Remove what waits."""
        shelf, self._shelf, self._parts, self._placed = self._shelf, None, {}, set()
        if shelf:
            with suppress(OSError):  # it goes with the folder above
                remove(shelf)

    def _is_true_copy(self, copy: Path, path: str, status: os.stat_result, listed: os.stat_result) -> bool:
        """Whether a file equals its original, and can be handed on.

        A link to a full path in the copy would be wrong in another.
        """
        return (
            listed.st_ctime_ns < self._settled_ns
            and (status.st_size, status.st_mtime_ns) == (listed.st_size, listed.st_mtime_ns)
            and not (stat.S_ISLNK(status.st_mode) and (copy / path).readlink().is_relative_to(copy))
        )

    def _unchanged(self, copy: Path) -> dict[str, int]:
        """The files that have their stamps, and the folders of which all has, each with its room on disk."""
        sizes, reached, changed = {}, set(), set()
        for path in self._originals:
            parent, place, status = parent_of(path), f"{copy}/{path.rstrip('/')}", None
            # No link on the way is followed, or files could be taken from outside the copy.
            if parent in reached or (parent not in self._originals and _is_real(copy / parent)):
                try:  # noqa: SIM105 (this loop is hot)
                    status = os.lstat(place)
                except OSError:
                    pass
            if status and stat.S_ISDIR(status.st_mode):
                reached.add(path)
            if status and _stamp(status) == self._stamps.get(path):
                sizes[path] = status.st_blocks * 512
            else:
                changed.add(parent)
        holders = with_folders(path.rstrip("/") for path in changed)
        return {path: size for path, size in sizes.items() if path.rstrip("/") not in holders}


class Spares:
    """The ignored files that wait in a pool's folder: those of `most` copies, while the disk has room."""

    def __init__(self, folder: Path) -> None:
        self.most = 0
        self._folder = folder
        self._waiting: list[IgnoredFiles] = []
        self._is_exact: bool | None = None
        self._lock = threading.Lock()

    def take(self, source: Path) -> IgnoredFiles | None:
        """Return the files for a new copy, or `None` if the file system could hide a change."""
        with self._lock:
            if self._is_exact is None:
                self._is_exact = _file_system(self._folder) in EXACT_FILE_SYSTEMS
            for files in reversed(self._waiting):
                if files.source == source and time.time() - files.made_at < _MAX_AGE_SECONDS:
                    self._waiting.remove(files)
                    return files
        return IgnoredFiles(source) if self._is_exact else None

    def keep(self, files: IgnoredFiles, copy: Path) -> None:
        """Take them out of a copy that is about to be removed, and in which nothing runs."""
        room = shutil.disk_usage(self._folder).free * _SHARE_OF_DISK
        files.shelve(copy, self._folder)
        surplus = []
        with self._lock:
            self._waiting.append(files)
            while len(self._waiting) > self.most or sum(each.size for each in self._waiting) > room:
                surplus.append(self._waiting.pop(0))
        for each in surplus:
            each.discard()

    def take_all(self) -> list[IgnoredFiles]:
        with self._lock:
            waiting, self._waiting = self._waiting, []
        return waiting


def _stamp(status: os.stat_result) -> int:
    """Return a number that any change to a file alters.

    No program can set the time of last change, which a new mode, owner, attribute or name moves too.
    """
    return hash((status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns))


def _is_real(folder: Path) -> bool:
    return os.path.realpath(folder) == str(folder)


def _file_system(folder: Path) -> str:
    mounts = {Path(each.mountpoint): each.fstype for each in psutil.disk_partitions(all=True)}
    return next((mounts[path] for path in (folder, *folder.parents) if path in mounts), "")
