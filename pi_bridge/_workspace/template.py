"""A folder or commit from which tasks' copies are filled. It is stored once, for all their baselines."""

import fcntl
import os
import shutil
import stat
import sys
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from pi_bridge._workspace.baseline import Version, record
from pi_bridge._workspace.files import MAX_COPY_BYTES, MAX_ENTRIES, parent_of
from pi_bridge._workspace.git import check_cancelled, holding
from pi_bridge._workspace.objects import ObjectStore
from pi_bridge._workspace.scan import scan
from pi_bridge._workspace.spares import IgnoredFiles
from pi_bridge._workspace.spec import excluder
from pi_bridge._workspace.temp import TempFolder
from pi_bridge._workspace.tree import COARSEST_CLOCK_NS, LocalTree, Stat, clock_of, list_folder, stamp
from pi_bridge.errors import WorkspaceError

KEPT_TEMPLATES = 4
_CHUNK_BYTES = 2**20
_CLONE_BYTES = 2**14
"""A smaller file is written as quickly as it is cloned."""
_FICLONE = 0x40049409
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

Listing = dict[str, os.stat_result]
"""Files, links and folders, each folder before its entries. A folder's path ends with a slash."""


class Template:
    """A source of copies, with its store in `temp`. A `frozen` one is our own, which nothing changes."""

    def __init__(
        self, source: Path, listing: Listing, temp: TempFolder, tracked: Sequence[str] = (), *, frozen: bool
    ) -> None:
        self.listing, self.tracked = listing, tracked
        self.store = ObjectStore(temp.path / "store")
        self._source, self._temp = source, temp
        self._states = {path: _state(status) for path, status in listing.items()}
        # A write that closely follows another may leave a file's times as they were.
        self._unsettled = set() if frozen else _recent(listing)
        tree = _ListedTree(source, listing)
        found = scan(tree, set(tracked), listing, {})
        self._version, _ = record(tree, self.store, found.files)
        self.ignored = _within(found.skipped, self._states)
        """The states of the files and folders that are ignored or installed."""
        self.ignored_digest = {frozenset(found.skipped): tree.digest(found.skipped)}
        """Their digest in an exact copy, by the topmost of their paths."""

    def is_current(self, listing: Listing) -> bool:
        """Whether the source is unchanged, and reading it again would not spare later copies any work."""
        if self._states != {path: _state(status) for path, status in listing.items()}:
            return False
        settles = self._unsettled & self._version.stamps.keys()
        return not settles or bool(settles & _recent(listing))

    def fill(self, target: Path, ignored: IgnoredFiles | None = None) -> Version:
        """Copy the source into an empty folder. Returns what is stored, with its files' stamps there."""
        stamps = dict(self._version.stamps)
        if ignored:
            ignored.expect(self.ignored)
            made = copy_listed(self._source, self.listing, target, partial(ignored.place, target))
            ignored.note(target, self.listing)
        else:
            made = copy_listed(self._source, self.listing, target)
        now = clock_of(target)  # a file made in this tick could change unseen within it
        for path in stamps.keys() & made.keys() - self._unsettled:
            if made[path].st_ctime_ns < now:
                stamps[path] = stamp(made[path])
        return Version(self._version.tree, stamps)


class _ListedTree(LocalTree):
    """A folder with only what a listing has."""

    def __init__(self, root: Path, listing: Listing) -> None:
        super().__init__(root)
        self._folders: dict[str, dict[str, Stat]] = {}
        for path, status in listing.items():
            folder, slash, name = path.removesuffix("/").rpartition("/")
            self._folders.setdefault(folder + slash, {})[name] = status

    def list(self, folder: str) -> Mapping[str, Stat]:
        return self._folders.get(folder, {})

    def find(self, path: str) -> Stat | None:
        folder = parent_of(path)
        return self.list(folder).get(path.removeprefix(folder))


def list_source(source: Path, exclude: Sequence[str] = ()) -> Listing:
    """What there is to copy. Pipes, sockets and devices stay behind."""
    is_excluded = excluder(exclude)
    listing, size, pending = {}, 0, [""]
    while pending:
        folder = pending.pop()
        for name, status in list_folder(f"{source}/{folder}").items():
            kind = stat.S_IFMT(status.st_mode)
            path = f"{folder}{name}/" if kind == stat.S_IFDIR else folder + name
            # A .git that is no folder leads back to the original repository.
            if path == ".git" or kind not in (stat.S_IFDIR, stat.S_IFREG, stat.S_IFLNK) or is_excluded(path):
                continue
            if kind == stat.S_IFDIR:
                pending.append(path)
            listing[path] = status
            size += status.st_size
        if len(listing) > MAX_ENTRIES or size > MAX_COPY_BYTES:
            raise WorkspaceError(
                f"{source} is too large to copy for each task: "
                f"the limits are {MAX_ENTRIES:,} files and {MAX_COPY_BYTES >> 30} GiB."
            )
    return listing


def copy_listed(
    source: Path, listing: Listing, target: Path, supply: Callable[[str], bool] = lambda path: False
) -> Listing:
    """Copy files, writable. Returns the status of each copy whose original was still as listed.

    `supply` may put a path there by other means, and returns whether it has.
    """
    made = {}
    for count, (path, status) in enumerate(listing.items()):
        if supply(path):
            continue
        old, new = f"{source}/{path}", f"{target}/{path}"
        if path.endswith("/"):
            os.makedirs(new, exist_ok=True)
        elif stat.S_ISLNK(status.st_mode):
            with suppress(FileNotFoundError):
                os.symlink(relink(os.readlink(old), source, target), new)
                os.utime(new, ns=(status.st_mtime_ns, status.st_mtime_ns), follow_symlinks=False)
        else:
            copied = _copy_file(old, status, new)
            if copied:
                made[path] = copied
        if count % 1000 == 999:
            check_cancelled()
    return made


def relink(link: str, source: Path, target: str | Path) -> str:
    """Move an absolute link into the source along with the copy, or the agent could edit the original."""
    return str(target / Path(link).relative_to(source)) if Path(link).is_relative_to(source) else link


def of_folder(source: Path, exclude: tuple[str, ...]) -> Template:
    """The template of a folder as it is now."""
    listing = list_source(source, exclude)

    def renew(old: Template | None) -> Template:
        return (
            old if old and old.is_current(listing) else Template(source, listing, TempFolder(), frozen=False)
        )

    return _cache.get((source, exclude), renew)


def of_checkout(key: Hashable, check_out: Callable[[Path], list[str]]) -> Template:
    """The template that `check_out` makes in an empty folder. It runs once for a key."""

    def make() -> Template:
        temp = TempFolder()
        folder = temp.path / "checkout"
        folder.mkdir()
        tracked = check_out(folder)
        return Template(folder, list_source(folder), temp, tracked, frozen=True)

    return _cache.get(key, lambda old: old or make())


def drop_templates() -> None:
    """Free the templates that are kept only for the next task."""
    _cache.recent.clear()


def _copy_file(old: str, listed: os.stat_result, new: str) -> os.stat_result | None:
    mode = stat.S_IMODE(listed.st_mode) | stat.S_IWUSR
    try:
        reader = os.open(old, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:  # the user works on, and an editor's files come and go
        return None
    try:
        writer = os.open(new, _NEW_FILE, mode)
        try:
            is_cloned = listed.st_size >= _CLONE_BYTES and _clone(reader, writer)
            if not is_cloned and listed.st_size > _CHUNK_BYTES:
                shutil.copyfile(old, new)
            elif not is_cloned:
                _copy_bytes(reader, writer, listed.st_size)
            os.utime(writer, ns=(listed.st_mtime_ns, listed.st_mtime_ns))
            status = os.fstat(writer)
            if stat.S_IMODE(status.st_mode) != mode:
                os.fchmod(writer, mode)
                status = os.fstat(writer)
        finally:
            os.close(writer)
        return status if _state(os.fstat(reader)) == _state(listed) else None
    finally:
        os.close(reader)


def _clone(reader: int, writer: int) -> bool:
    """Make a reflink, as Btrfs and XFS can: the files share their blocks until one is written."""
    try:
        return sys.platform == "linux" and fcntl.ioctl(writer, _FICLONE, reader) == 0
    except OSError:
        return False


def _copy_bytes(reader: int, writer: int, size: int) -> None:
    """For a small file, this takes half the system calls of `shutil`."""
    while content := os.read(reader, size + 1):
        while content:
            content = content[os.write(writer, content) :]
        size = max(size, 2**14)


def _state(status: os.stat_result) -> int:
    if stat.S_ISDIR(status.st_mode):
        return 0
    return hash((status.st_ino, status.st_size, status.st_ctime_ns, status.st_mtime_ns))


def _within(tops: Sequence[str], states: dict[str, int]) -> dict[str, int]:
    """These files and folders with all that is in them, in the order of the listing."""
    wanted, found = set(tops), {}
    for path, state in states.items() if tops else ():
        if path in wanted or parent_of(path) in found:
            found[path] = state
    return found


def _recent(listing: Listing) -> set[str]:
    since = time.time_ns() - COARSEST_CLOCK_NS
    return {path for path, status in listing.items() if status.st_ctime_ns > since}


class _Cache:
    """The templates that some copy uses, and the last few besides."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.recent: deque[Template] = deque(maxlen=KEPT_TEMPLATES)
        self._templates: weakref.WeakValueDictionary[Hashable, Template] = weakref.WeakValueDictionary()
        self._locks: weakref.WeakValueDictionary[Hashable, threading.Lock] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def get(self, key: Hashable, renew: Callable[[Template | None], Template]) -> Template:
        with self._lock:
            lock = self._locks.setdefault(key, threading.Lock())
        with holding(lock):
            old = self._templates.get(key)
            if old and not old.store.path.is_dir():  # the temp folder has been cleaned
                old = None
            template = self._templates[key] = renew(old)
            if template not in list(self.recent):
                self.recent.append(template)
            return template


_cache = _Cache()
os.register_at_fork(after_in_child=_cache.forget)
