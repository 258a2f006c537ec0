"""The plumbing that every part needs: locks, files that are replaced whole, and private descriptors."""

import fcntl
import io
import math
import os
import resource
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_MOST_DESCRIPTORS = 65_536
_LOCK_PAUSE_SECONDS = 0.05

_private: weakref.WeakSet[io.FileIO] = weakref.WeakSet()


def private(descriptor: int, mode: str) -> io.FileIO:
    """Wrap a descriptor that a forked child must not hold, as that would hide this process's death."""
    file = io.FileIO(descriptor, mode)
    _private.add(file)
    return file


def pipe() -> tuple[io.FileIO, io.FileIO]:
    reader, writer = os.pipe()
    return private(reader, "r"), private(writer, "w")


def lock(
    path: Path, *, shared: bool = False, create: bool = True, wait: float = 0, mode: int = 0o600
) -> io.FileIO:
    """Open a file, and hold its lock until it is closed or this process ends.

    With `create`, the file is made if need be, and can be written. Its holder may remove it.
    A child can inherit the lock with the descriptor.

    Raises:
        BlockingIOError: Another still holds it after `wait` seconds.
    """
    deadline = time.monotonic() + wait
    flags = os.O_RDWR | os.O_CREAT if create else os.O_RDONLY
    while True:
        file = private(os.open(path, flags, mode), "r+" if create else "r")
        try:
            fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
            if _is_at(file, path):  # or its last holder has removed it meanwhile
                return file
        except BlockingIOError:
            pass
        except BaseException:
            file.close()
            raise
        file.close()
        if time.monotonic() >= deadline:
            raise BlockingIOError(f"{path} is locked")
        time.sleep(_LOCK_PAUSE_SECONDS)


def _is_at(file: io.FileIO, path: Path) -> bool:
    """Whether the path still leads to this open file."""
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except OSError:
        return False


@contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[BinaryIO]:
    """Write a file that takes the path's place in one step, so that a reader sees all of it or none.

    With `durable`, its content is on the disk before that.
    """
    # Writers take turns at one draft, so that kills cannot pile drafts up.
    draft = path.with_name(f".{path.name[:50]}.new")
    with lock(draft, wait=math.inf, mode=0o666) as held:
        try:
            held.truncate()
            with open(held.fileno(), "wb", closefd=False) as file:
                yield file
            if durable:
                os.fsync(held)
            draft.replace(path)
        except BaseException:
            draft.unlink(missing_ok=True)
            raise


def raise_descriptor_limit() -> None:
    """Lift the soft limit on descriptors, which at the usual 1,024 carries only some hundred environments."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    most = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    if 0 <= soft < most:
        with suppress(ValueError, OSError):  # macOS refuses more than its own cap
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def _close_all() -> None:
    for file in list(_private):
        file.close()


os.register_at_fork(after_in_child=_close_all)
