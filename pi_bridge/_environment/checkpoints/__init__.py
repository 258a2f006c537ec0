"""States of a working folder to go back to, or to fill another environment with.

Saving reads only the files that have changed since the last checkpoint. Going back writes only what differs,
so that a server keeps the files that it has open.

folder      the scripts that list, read and change the files
archives    the form in which they travel
store       where they are kept
"""

import errno
import os
import posixpath
import shutil
import sqlite3
import stat
import tarfile
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio
from msgspec.structs import replace

from pi_bridge._environment.checkpoints import archives
from pi_bridge._environment.checkpoints.folder import ROOT, FolderListing, SandboxFolder, TooLargeError
from pi_bridge._environment.checkpoints.store import Entries, FileEntry, Saved, Store, digest, missing
from pi_bridge._threads import off_loop
from pi_bridge.errors import WorkspaceError
from pi_bridge.sandbox._backend import Backend, ScriptError
from pi_bridge.types import _checks as check

T = TypeVar("T")

_SESSION_FILES = b"./.pi/sessions"
_GIT = b"./.git"
_LARGE_BYTES = 2**28


class Checkpoints:
    """The checkpoints of one environment. With a `database`, they are kept there for others to copy."""

    def __init__(self, backend: Backend, database: Path | None = None) -> None:
        self._backend = backend
        self._folder = backend.context.folder
        self._database = database or self._folder / "checkpoints.db"
        self._turn = trio.Lock()
        self._closed = False

    async def save(self, *, is_default: bool = True) -> str:
        """Save a checkpoint, and return its name. The default is the one that `restore` takes unasked."""
        name = f"checkpoint-{os.urandom(8).hex()}"
        async with self._turn:
            with self._trying_to("save a checkpoint of"):
                folder = SandboxFolder(self._backend, self._backend.cwd)
                listing = await folder.list()
                if listing.folder == "/":
                    raise OSError("that is the whole file system. Give it a workspace or another folder.")
                if listing.problems:
                    raise OSError(listing.problems[0])
                before = await self._with_store(Store.latest)
                entries = _without(listing.entries, self._untouched(listing.folder))
                changed = {path for path, now in entries.items() if not _is_known(now, before.get(path))}
                self._check_room(sum(listing.disk_bytes.get(path, 0) for path in changed))

                with tempfile.TemporaryFile(dir=self._folder) as packed:
                    complaints = await folder.pack(changed, packed)
                    read = await self._with_store(lambda store: archives.read(packed, store.add_block))
                lost = changed - read.keys()
                if lost:
                    _check_gone({path: entries[path] for path in lost}, await folder.list(), complaints)
                kept = {path: before[path] for path in entries.keys() & before.keys() - changed}
                saved = _with_content(entries, kept | read)
                await self._with_store(
                    lambda store: store.add(name, listing.folder, saved, before, is_default=is_default)
                )
        return name

    async def restore(self, name: str | None = None) -> None:
        """Go back to a checkpoint, and remove what has been uploaded since to new paths elsewhere."""
        check.optional(check.words)("checkpoint", name)
        async with self._turn:
            with self._trying_to("restore a checkpoint of"):
                if not self._database.exists():
                    raise missing(name)
                saved = await self._with_store(lambda store: store.find(name))
                uploads = await self._with_store(lambda store: store.uploads_since(saved.number))
                # By its real path, since a link that has taken the folder's place may lead anywhere.
                folder = SandboxFolder(self._backend, saved.folder)
                await folder.prepare()
                await folder.remove(uploads)
                await self._make_equal(folder, await folder.list(), saved.entries, self, ())
                await self._with_store(lambda store: store.forget_uploads_since(saved.number))

    async def copy(self, source: "Checkpoints", name: str | None = None) -> None:
        """Give this working folder the files of a checkpoint, which may be another environment's."""
        if source is self:
            return await self.restore(name)
        async with self._turn:
            with self._trying_to("copy a checkpoint to"):
                saved = await source._with_store(lambda store: store.find(name))
                folder = SandboxFolder(self._backend, await self._real_path())
                await folder.prepare()
                listing = await folder.list()
                # A linked worktree's .git is a file that leads to the original's repository.
                is_linked = _GIT in saved.entries and not stat.S_ISDIR(saved.entries[_GIT].mode)
                wanted = _moved(saved, listing)
                await self._make_equal(folder, listing, wanted, source, [_GIT] if is_linked else [])

    async def export(self, file: Path) -> None:
        """Save the working folder in a file that outlives the environment."""
        await Checkpoints(self._backend, file).save()

    async def import_(self, file: Path) -> None:
        """Give the working folder the files that `export` has saved of another."""
        await self.copy(Checkpoints(self._backend, file))

    async def note_uploads(self, created: Collection[str]) -> None:
        """Remember these new paths outside the working folder, for `restore` to remove."""
        if created and self._database.exists():
            with self._trying_to("note an upload beside"):
                await self._with_store(lambda store: store.add_uploads(map(os.fsencode, created)))

    async def migrate(self) -> None:
        """Take in the one checkpoint that a paused environment of version 1 holds as an archive."""
        archive, uploads = self._folder / "checkpoint.tar", self._folder / "checkpoint.uploads"
        if not archive.exists():
            return

        def add(store: Store) -> None:
            with archive.open("rb") as file:
                entries = archives.read(file, store.add_block)
            store.add("checkpoint-1", folder, entries, store.latest(), is_default=True)
            store.add_uploads(uploads.read_bytes().split(b"\0")[:-1])

        with self._trying_to("read the checkpoint of"):
            folder = await self._real_path()
            await self._with_store(add)
            archive.unlink()
            uploads.unlink()

    def close(self) -> None:
        self._closed = True

    async def _make_equal(
        self,
        folder: SandboxFolder,
        listing: FolderListing,
        wanted: Entries,
        source: "Checkpoints",
        spared: Iterable[bytes],
    ) -> None:
        """Make the listed folder hold these entries, whose content is in the store of `source`."""
        untouched = [*self._untouched(listing.folder), *spared]
        wanted, now = _without(wanted, untouched), _without(listing.entries, untouched)
        has_users = self._backend.has_users
        alike = {
            path for path in now.keys() & wanted.keys() if _look_alike(now[path], wanted[path], has_users)
        }
        unsure = {path for path in alike if not _is_known(now[path], wanted[path])}
        with tempfile.TemporaryFile(dir=self._folder) as packed:
            await folder.pack(unsure, packed)
            read = await off_loop(partial(archives.read, packed, digest))
        equal = alike - {path for path in unsure if not _same_content(read.get(path), wanted[path])}

        holders = {above for path in untouched if path in listing.entries for above in _folders_above(path)}
        staying = equal | {
            path
            for path in now
            if _is_folder(now[path]) and (path in holders or _is_folder(wanted.get(path)))
        }
        unwanted = [path for path in now.keys() - staying if posixpath.dirname(path) in staying]
        lacking = {path: wanted[path] for path in wanted.keys() - equal}
        with tempfile.TemporaryFile(dir=self._folder) as archive:
            # Before anything is removed, so that a full disk or a damaged store changes nothing.
            if lacking:
                await source._with_store(partial(archives.write, archive, lacking))
            await folder.remove(unwanted)
            if lacking:
                await folder.unpack(archive, lacking)
        await folder.set_modes({path: entry for path, entry in lacking.items() if _is_folder(entry)})

    def _untouched(self, folder: str) -> list[bytes]:
        """Return the paths that checkpoints neither save nor restore.

        Session files go on through a restore, and so do our own files if the working folder holds them.
        """
        ours = self._folder.resolve()
        if self._backend.host_folder and ours.is_relative_to(folder):
            return [_SESSION_FILES, b"./" + os.fsencode(ours.relative_to(folder))]
        return [_SESSION_FILES]

    async def _real_path(self) -> str:
        return await SandboxFolder(self._backend, self._backend.cwd).real_path()

    def _check_room(self, size: int) -> None:
        """Refuse a change that would fill the disk of other tasks. It is written twice while it is saved."""
        if size > _LARGE_BYTES and 2 * size > shutil.disk_usage(self._folder).free:
            raise TooLargeError(f"its {size >> 20:,} MiB of changes do not fit in {self._folder}")

    async def _with_store(self, work: Callable[[Store], T]) -> T:
        def run() -> T:
            with Store.open(self._database) as store:
                return work(store)

        if self._closed:
            raise WorkspaceError("The checkpoint is gone, since the session that saved it has closed.")
        return await off_loop(run)

    @contextmanager
    def _trying_to(self, action: str) -> Iterator[None]:
        try:
            yield
        except (ScriptError, OSError, TooLargeError, tarfile.TarError, sqlite3.Error) as error:
            cause: Exception = error
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL:
                cause = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            raise WorkspaceError(f"Cannot {action} {self._backend.cwd}: {cause}") from cause


def _is_folder(entry: FileEntry | None) -> bool:
    return entry is not None and stat.S_ISDIR(entry.mode)


def _has_content(entry: FileEntry) -> bool:
    return stat.S_ISREG(entry.mode) or stat.S_ISLNK(entry.mode)


def _is_known(now: FileEntry, saved: FileEntry | None) -> bool:
    """Whether a listed entry need not be read: it has no content, or still that of the saved one."""
    if not _has_content(now):
        return True
    return saved is not None and now.stamp != "" and now == replace(saved, blocks=(), link=b"")


def _look_alike(now: FileEntry, saved: FileEntry, has_users: bool) -> bool:
    """Whether two entries have the same mode, size, time and owner.

    The time counts, because build tools go by it. To the microsecond, as far as a float holds it.
    """
    return (
        (now.mode, now.size) == (saved.mode, saved.size)
        and abs(now.modified - saved.modified) < 1e-6
        and (now.owner == saved.owner or not has_users)
    )


def _same_content(read: FileEntry | None, saved: FileEntry) -> bool:
    return read is not None and (read.size, read.blocks, read.link) == (saved.size, saved.blocks, saved.link)


def _with_content(listed: Entries, contents: Entries) -> Entries:
    """The listed entries, without those that were gone or of another kind by the time that they were read."""
    entries = {}
    for path, entry in listed.items():
        content = contents.get(path)
        if not _has_content(entry):
            entries[path] = entry
        elif content and stat.S_IFMT(content.mode) == stat.S_IFMT(entry.mode):
            entries[path] = replace(entry, size=content.size, blocks=content.blocks, link=content.link)
    return entries


def _check_gone(unread: Entries, listing: FolderListing, complaints: str) -> None:
    """Raise if a file that could not be packed is still there.

    A running process may have deleted a file since it was listed. Any other is unreadable.
    """
    for path, entry in unread.items():
        if path in listing.entries and _look_alike(listing.entries[path], entry, has_users=False):
            raise OSError(f"{os.fsdecode(path)} cannot be read: {complaints}")


def _moved(saved: Saved, listing: FolderListing) -> Entries:
    """The entries as they should be in another folder: its owner's, with no link back into the original."""
    old, new = os.fsencode(saved.folder), os.fsencode(listing.folder)
    old_owner, root = saved.entries[ROOT].owner, listing.entries[ROOT]
    entries = {}
    for path, entry in saved.entries.items():
        leads_inside = (entry.link + b"/").startswith(old + b"/")
        entries[path] = replace(
            entry,
            owner=root.owner if entry.owner == old_owner else entry.owner,
            link=new + entry.link.removeprefix(old) if leads_inside else entry.link,
        )
    return entries | {ROOT: root}


def _without(entries: Entries, paths: Collection[bytes]) -> Entries:
    """Leave out these paths and all that is in them."""
    inside = tuple(path + b"/" for path in paths)
    return {path: entry for path, entry in entries.items() if not (path + b"/").startswith(inside)}


def _folders_above(path: bytes) -> Iterator[bytes]:
    while path := posixpath.dirname(path):
        yield path
