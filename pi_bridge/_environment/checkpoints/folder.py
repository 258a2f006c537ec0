"""A working folder as scripts inside its sandbox list, read and change it.

The scripts keep to what GNU, BusyBox and macOS all have.
"""

import itertools
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from typing import IO, NamedTuple

from msgspec.structs import replace

from pi_bridge._environment.checkpoints.archives import is_sparse
from pi_bridge._environment.checkpoints.store import BLOCK_BYTES, Entries, FileEntry
from pi_bridge._threads import off_loop
from pi_bridge._workspace.files import MAX_COPY_BYTES, MAX_ENTRIES
from pi_bridge.sandbox._backend import Backend, Output, ScriptError, quote

ROOT = b"."

_TAR_SETTINGS = "export TAR_OPTIONS='--no-unquote --sparse' COPYFILE_DISABLE=1"
# No path holds "//". Touching the folder makes its change time the newest, which `_parse` relies on.
_LIST = """printf '%s//\\n' "$(pwd -P)"; touch -a . 2>/dev/null
if stat -c %f . >/dev/null 2>&1; then set -- -c '%f %u %g %s %b %.9Y %.9Z %i %n//'
else set -- -f '%Xp %u %g %z %b %Fm %Fc %i %N//'; fi
{ errors=$(find . -exec stat "$@" {} + 2>&1 >&3); } 3>&1; printf %s "$errors"
"""
_UNLOCK = "find . -type d ! -perm -700 -exec chmod u+rwx {} \\; 2>/dev/null"
_REMOVE = 'rm -rf "$@" 2>/dev/null || { chmod -R u+rwx "$@" 2>/dev/null; rm -rf "$@"; }'


class FolderListing(NamedTuple):
    folder: str
    """Its real path."""
    entries: dict[bytes, FileEntry]
    """Without their content."""
    disk_bytes: dict[bytes, int]
    problems: list[str]
    """Why parts of it could not be listed."""


class TooLargeError(Exception):
    pass


class SandboxFolder:
    def __init__(self, backend: Backend, path: str) -> None:
        self._backend, self._path = backend, path

    async def prepare(self) -> None:
        """Make it a folder again if it is none, and let its owner into every folder in it."""
        path = quote(self._path)
        make = f"[ -d {path} ] && [ ! -L {path} ] || {{ rm -f {path} && mkdir -p {path}; }} || exit"
        unlock = f"[ -r {path} ] && [ -x {path} ] || chmod u+rwx {path}; cd {path} || exit; {_UNLOCK}; :"
        await self._backend.run(f"{make}\n{unlock}", user=self._backend.admin)

    async def real_path(self) -> str:
        return os.fsdecode(await self._run("pwd -P")).removesuffix("\n")

    async def list(self) -> FolderListing:
        return await off_loop(partial(_parse, await self._run(_LIST)))

    async def pack(self, paths: Collection[bytes], archives: IO[bytes]) -> str:
        """Write archives of these files, and return tar's complaints. Runs of zeros take no room on disk."""

        async def write(data: bytes) -> None:
            if data == bytes(len(data)):
                archives.seek(len(data), os.SEEK_CUR)
            else:
                archives.write(data)
            if archives.tell() > MAX_COPY_BYTES:
                raise TooLargeError(f"more than {MAX_COPY_BYTES >> 30} GiB of it has changed")

        complaints = ""
        if paths:
            try:
                await self._run("xargs -0 tar -cf -", _names(paths), write)
            except ScriptError as error:  # a file that has changed or gone meanwhile is enough for this
                complaints = str(error)
            archives.truncate()
        return complaints

    async def remove(self, paths: Collection[bytes]) -> None:
        if paths:
            await self._run(f"xargs -0 sh -c {quote(_REMOVE)} sh", _names(paths))

    async def unpack(self, archive: IO[bytes], entries: Entries) -> None:
        owners = "" if self._backend.has_users else "o"
        await self._run(f"tar -xp{owners}f - && cat >/dev/null", archive)
        links = {path: entry.owner for path, entry in entries.items() if stat.S_ISLNK(entry.mode)}
        for owner in set(links.values()) if self._backend.has_users else ():  # BusyBox's tar skips this
            paths = [path for path in links if links[path] == owner]
            await self._run(f"xargs -0 chown -h {owner[0]}:{owner[1]}", _names(paths))
        script = [line for path, entry in entries.items() for line in self._spreading(path, entry)]
        if script:
            await self._run("sh -e", os.fsencode("\n".join([*script, ""])))

    async def set_modes(self, entries: Entries) -> None:
        for mode in {entry.mode for entry in entries.values()}:
            paths = [path for path, entry in entries.items() if entry.mode == mode]
            # With fewer than five digits, GNU's chmod leaves a folder's set-group-id bit on.
            await self._run(f"xargs -0 chmod {stat.S_IMODE(mode):05o}", _names(paths))

    def _spreading(self, path: bytes, entry: FileEntry) -> Iterator[str]:
        """The commands that put the holes back into a sparse file, which was unpacked without them."""
        if not is_sparse(entry):
            return
        file, draft = quote(os.fsdecode(path)), f"./.pi-bridge-{os.urandom(8).hex()}"
        numbered = enumerate(position for position, _ in entry.blocks)
        for _, run in itertools.groupby(numbered, key=lambda pair: pair[1] - pair[0]):
            (packed_at, position), *others = run
            blocks = f"bs={BLOCK_BYTES} skip={packed_at} seek={position} count={1 + len(others)}"
            yield f"dd if={file} of={draft} {blocks} conv=notrunc"
        yield f"dd if=/dev/null of={draft} bs=1 seek={entry.size}"
        if self._backend.has_users:
            yield f"chown {entry.owner[0]}:{entry.owner[1]} {draft}"
        yield f"chmod {stat.S_IMODE(entry.mode):o} {draft}; touch -r {file} {draft}; mv -f {draft} {file}"

    async def _run(self, script: str, input: bytes | IO[bytes] = b"", output: Output | None = None) -> bytes:
        script = f"{_TAR_SETTINGS}; cd {quote(self._path)} || exit\n{script}"
        return await self._backend.run(script, input=input, output=output, user=self._backend.admin)


def _names(paths: Iterable[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in sorted(paths))


def _parse(printed: bytes) -> FolderListing:
    folder, *records, errors = printed.split(b"//\n")
    if len(records) > MAX_ENTRIES:
        raise TooLargeError(f"it holds more than {MAX_ENTRIES:,} files")
    problems = [line for line in os.fsdecode(errors).splitlines() if "No such file" not in line]
    rows = [record.split(b" ", 8) for record in records]
    if not rows or any(len(row) < 9 for row in rows):
        raise OSError(f"find and stat cannot list it: {os.fsdecode(errors[:500])}")
    # The clock moves in ticks, so a file of the newest tick could change again and keep its stamp.
    newest = max(float(row[6]) for row in rows)
    listing = FolderListing(os.fsdecode(folder), {}, {}, problems)
    for mode, user, group, size, blocks, modified, changed, inode, path in rows:
        entry = FileEntry(int(mode, 16), (int(user), int(group)))
        stamp = (b"%s %s" % (inode, changed)).decode() if float(changed) < newest else ""
        if stat.S_ISREG(entry.mode):
            listing.entries[path] = replace(entry, size=int(size), modified=float(modified), stamp=stamp)
            listing.disk_bytes[path] = min(int(size), 512 * int(blocks))
        elif stat.S_ISLNK(entry.mode):
            listing.entries[path] = replace(entry, stamp=stamp)
        elif stat.S_ISDIR(entry.mode) or stat.S_ISFIFO(entry.mode):
            listing.entries[path] = entry
    return listing
