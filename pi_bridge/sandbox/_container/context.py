"""A build context: which file describes it, and a digest that changes when it does."""

import functools
import hashlib
import os
import re
import stat
import time
from collections.abc import Callable
from pathlib import Path

from pi_bridge._workspace.files import MAX_COPY_BYTES, MAX_ENTRIES
from pi_bridge._workspace.git import check_cancelled
from pi_bridge._workspace.tree import list_folder
from pi_bridge.errors import ImageError

_RECIPES = ("Dockerfile", "Containerfile")
_SETTLED_NS = 3 * 10**9


def recipe(folder: Path) -> Path | None:
    return next(filter(Path.is_file, (folder / name for name in _RECIPES)), None)


def digest(folder: Path) -> str:
    """Digest a folder's names, modes and contents, which are the same for a copy of it."""
    total = hashlib.sha256()
    for path, status in sorted(_entries(folder).items()):
        content = b""
        if stat.S_ISLNK(status.st_mode):
            content = os.fsencode(os.readlink(folder / path))
        elif stat.S_ISREG(status.st_mode):
            # A file that was just written may be written again with no change to its times.
            read = (
                _file_digest
                if time.time_ns() - status.st_ctime_ns > _SETTLED_NS
                else _file_digest.__wrapped__
            )
            content = read(f"{folder}/{path}", status.st_ino, status.st_ctime_ns)
        total.update(b"%b\0%o\0%d\0%b" % (os.fsencode(path), status.st_mode, len(content), content))
    return total.hexdigest()


@functools.lru_cache(2**16)
def _file_digest(path: str, *_version: int) -> bytes:
    check_cancelled()
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _entries(root: Path) -> dict[str, os.stat_result]:
    is_ignored = _ignore_rule(root)
    entries, size, pending = {}, 0, [""]
    while pending:
        folder = pending.pop()
        for name, status in list_folder(root / folder).items():
            path = folder + name
            if path in (*_RECIPES, ".dockerignore") or not is_ignored(path):
                entries[path] = status
                size += status.st_size
                if stat.S_ISDIR(status.st_mode):
                    pending.append(f"{path}/")
        if len(entries) > MAX_ENTRIES or size > MAX_COPY_BYTES:
            raise ImageError(
                f"{root} is too large to build from: the limits are {MAX_ENTRIES:,} files and "
                f"{MAX_COPY_BYTES >> 30} GiB. List what the image does not need in a .dockerignore."
            )
    return entries


def _ignore_rule(root: Path) -> Callable[[str], bool]:
    """What .dockerignore surely leaves out. In doubt a file counts, as a stale image would go unnoticed."""
    from pathspec import GitIgnoreSpec

    if [path.name for path in root.glob("*erignore")] != [".dockerignore"]:  # other such files come first
        return lambda _: False
    text = (root / ".dockerignore").read_text("utf-8-sig", "replace")
    patterns = [line.strip() for line in text.splitlines() if not line.startswith("#")]
    if any(pattern.startswith("!") for pattern in patterns):
        return lambda _: False
    plain = (pattern.strip("/") for pattern in patterns if re.fullmatch(r"[\w.*/-]*\w[\w.*/-]*", pattern))
    return GitIgnoreSpec.from_lines(f"/{pattern}" for pattern in plain).match_file
