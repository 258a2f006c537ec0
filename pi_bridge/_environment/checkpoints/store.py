"""The database that holds one environment's checkpoints.

Each checkpoint has a row for each path that has changed since the one before. A file's content is cut into
blocks, of which equal ones are stored once and those of zeros not at all.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import msgspec

from pi_bridge.errors import WorkspaceError

BLOCK_BYTES = 2**16

_BUSY_SECONDS = 600
_TABLES = """
    CREATE TABLE IF NOT EXISTS checkpoints (number INTEGER PRIMARY KEY, name, folder, is_default);
    CREATE TABLE IF NOT EXISTS changes (checkpoint, path, entry);
    CREATE TABLE IF NOT EXISTS blocks (digest PRIMARY KEY, data);
    CREATE TABLE IF NOT EXISTS uploads (checkpoint, path);
"""


class FileEntry(msgspec.Struct, frozen=True, array_like=True):
    """A file, link, named pipe or folder."""

    mode: int
    owner: tuple[int, int]
    size: int = 0
    modified: float = 0
    stamp: str = ""
    """It differs once the content has changed. Where it is empty, only reading the content tells."""
    blocks: tuple[tuple[int, bytes], ...] = ()
    """The position and digest of each block that is not all zeros."""
    link: bytes = b""


Entries = Mapping[bytes, FileEntry]
"""By path, as `find .` prints it."""


class Saved(NamedTuple):
    number: int
    folder: str
    """Where the working folder really was, past any link."""
    entries: Entries


def digest(block: bytes) -> bytes:
    return hashlib.sha256(block).digest()


class Store:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["Store"]:
        """Open the database for a block, whose writes are stored whole or not at all."""
        with closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as database:
            database.executescript(f"PRAGMA page_size = 16384; PRAGMA synchronous = OFF; {_TABLES}")
            with database:
                yield cls(database)

    def find(self, name: str | None) -> Saved:
        """Find a checkpoint by its name, or else the last that was saved as the default."""
        condition, values = ("is_default", ()) if name is None else ("name = ?", (name,))
        query = f"SELECT number, folder FROM checkpoints WHERE {condition} ORDER BY number DESC"
        row = self._database.execute(query, values).fetchone()
        if not row:
            raise missing(name)
        return Saved(row[0], os.fsdecode(row[1]), self._entries(row[0]))

    def latest(self) -> Entries:
        return self._entries(self._last_number())

    def add(self, name: str, folder: str, entries: Entries, before: Entries, *, is_default: bool) -> None:
        """Add a checkpoint as its changes from `before`, which is what `latest` gave."""
        number = self._last_number() + 1
        changes = [
            (number, path, msgspec.msgpack.encode(entries.get(path)))
            for path in entries.keys() | before.keys()
            if entries.get(path) != before.get(path)
        ]
        self._database.executemany("INSERT INTO changes VALUES (?, ?, ?)", changes)
        self._database.execute(
            "INSERT INTO checkpoints VALUES (?, ?, ?, ?)", (number, name, os.fsencode(folder), is_default)
        )

    def add_block(self, block: bytes) -> bytes:
        """Store a block, unless an equal one is there, and return its digest."""
        key = digest(block)
        self._database.execute("INSERT OR IGNORE INTO blocks VALUES (?, ?)", (key, block))
        return key

    def block(self, key: bytes) -> bytes:
        query = "SELECT data FROM blocks WHERE digest = ?"
        row = self._database.execute(query, (key,)).fetchone()
        if not row:
            raise sqlite3.DatabaseError("a part of a file is missing from it")
        return bytes(row[0])

    def add_uploads(self, paths: Iterable[bytes]) -> None:
        number = self._last_number()
        self._database.executemany("INSERT INTO uploads VALUES (?, ?)", ((number, path) for path in paths))

    def uploads_since(self, number: int) -> list[bytes]:
        rows = self._database.execute("SELECT path FROM uploads WHERE checkpoint >= ?", (number,))
        return [path for (path,) in rows]

    def forget_uploads_since(self, number: int) -> None:
        self._database.execute("DELETE FROM uploads WHERE checkpoint >= ?", (number,))

    def _last_number(self) -> int:
        return self._database.execute("SELECT max(number) FROM checkpoints").fetchone()[0] or 0

    def _entries(self, number: int) -> Entries:
        query = "SELECT path, entry FROM changes WHERE checkpoint <= ? ORDER BY rowid"
        newest = dict(self._database.execute(query, (number,)))
        decode = msgspec.msgpack.Decoder(FileEntry | None).decode
        entries = {path: decode(data) for path, data in newest.items()}
        return {path: entry for path, entry in entries.items() if entry}  # `None` is a deletion


def missing(name: str | None) -> WorkspaceError:
    return WorkspaceError(
        "There is no checkpoint to restore."
        if name is None
        else f"This environment has no checkpoint named {name!r}."
    )
