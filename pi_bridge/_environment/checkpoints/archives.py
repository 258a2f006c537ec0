"""Between the entries of a checkpoint and the tar archives in which they enter and leave a sandbox."""

import io
import os
import stat
import tarfile
import time
from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING

from pi_bridge._environment.checkpoints.store import BLOCK_BYTES, Entries, FileEntry, Store

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

_SPARSE_BYTES = 2**24
_ZEROS = bytes(BLOCK_BYTES)
_KINDS = {
    stat.S_IFREG: tarfile.REGTYPE,
    stat.S_IFDIR: tarfile.DIRTYPE,
    stat.S_IFLNK: tarfile.SYMTYPE,
    stat.S_IFIFO: tarfile.FIFOTYPE,
}


def read(archives: IO[bytes], keep: Callable[[bytes], bytes]) -> dict[bytes, FileEntry]:
    """The entries of archives that follow one another. `keep` takes a block and returns its digest.

    Nothing is extracted, so their names can do no harm.
    """
    entries: dict[bytes, FileEntry] = {}
    if not archives.seek(0, os.SEEK_END):
        return entries
    archives.seek(0)
    kinds = {member_type: kind for kind, member_type in _KINDS.items()}
    with tarfile.open(fileobj=archives, mode="r:", ignore_zeros=True) as tar:
        for member in tar:
            path = os.fsencode(member.name)
            if member.islnk():
                first = entries.get(os.fsencode(member.linkname))
                if first:
                    entries[path] = first
                continue
            kind = stat.S_IFREG if member.isreg() else kinds.get(member.type)
            if kind:
                entries[path] = FileEntry(
                    kind | stat.S_IMODE(member.mode),
                    (member.uid, member.gid),
                    member.size,
                    member.mtime if member.isreg() else 0,
                    blocks=tuple((position, keep(block)) for position, block in _blocks(tar, member)),
                    link=os.fsencode(member.linkname),
                )
    return entries


def write(archive: IO[bytes], entries: Entries, store: Store) -> None:
    """Write entries as an archive. A sparse file goes in without its holes, which not every tar makes."""
    with tarfile.open(fileobj=archive, mode="w", format=tarfile.PAX_FORMAT) as tar:
        for path, entry in sorted(entries.items()):
            member = tarfile.TarInfo(os.fsdecode(path))
            member.type, member.linkname = _KINDS[stat.S_IFMT(entry.mode)], os.fsdecode(entry.link)
            member.mode, (member.uid, member.gid) = stat.S_IMODE(entry.mode), entry.owner
            if member.isreg():
                content = _Content(entry, store)
                member.size, member.mtime = content.size, entry.modified
                tar.addfile(member, io.BufferedReader(content))
            else:
                member.mode |= stat.S_IRWXU if member.isdir() else 0  # so that it can be filled
                member.mtime = int(time.time())
                tar.addfile(member)
    archive.seek(0)


def is_sparse(entry: FileEntry) -> bool:
    return entry.size - len(entry.blocks) * BLOCK_BYTES > _SPARSE_BYTES


def _blocks(tar: tarfile.TarFile, member: tarfile.TarInfo) -> Iterator[tuple[int, bytes]]:
    """The blocks of a file that are not all zeros. Its holes are never read."""
    file = tar.extractfile(member) if member.isreg() else None
    if not file:
        return
    extents: list[tuple[int, int]] = member.sparse or [(0, member.size)]  # type: ignore[assignment]
    positions = {
        position
        for start, size in extents
        if size
        for position in range(start // BLOCK_BYTES, (start + size - 1) // BLOCK_BYTES + 1)
    }
    for position in sorted(positions):
        file.seek(position * BLOCK_BYTES)
        block = file.read(BLOCK_BYTES)
        if not _ZEROS.startswith(block):
            yield position, block


class _Content(io.RawIOBase):
    """A file's bytes, of which one block at a time is in memory."""

    def __init__(self, entry: FileEntry, store: Store) -> None:
        digests = dict(entry.blocks)
        if is_sparse(entry):
            positions, self.size = list(digests), len(digests) * BLOCK_BYTES
        else:
            positions, self.size = list(range(-(-entry.size // BLOCK_BYTES))), entry.size
        self._blocks = (
            store.block(digests[at]).ljust(BLOCK_BYTES, b"\0") if at in digests else _ZEROS
            for at in positions
        )
        self._block = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        count = self._block.readinto(buffer)
        if count:
            return count
        self._block = io.BytesIO(next(self._blocks, b""))
        return self._block.readinto(buffer)
