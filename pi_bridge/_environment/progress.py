"""How far the work in a kept environment has come, so that an older record of that work is noticed."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from pi_bridge.sandbox._backend import Backend


async def advance(backend: Backend, name: str, count: int) -> bool:
    """Note a count, unless the files have come further. Returns whether it was noted."""
    with suppress(FileNotFoundError, ValueError):
        if int(_path(backend, name).read_bytes()) > count:
            return False
    note(backend, name, count)
    return True


def note(backend: Backend, name: str, count: int) -> None:
    """Store a count under a name, if the environment can be paused."""
    if backend.context.kept:
        # One write of a fixed width, in place, so that a kill leaves the old count or the new.
        flags = os.O_WRONLY | os.O_CREAT
        with suppress(OSError), open(os.open(_path(backend, name), flags, 0o600), "wb") as file:
            file.write(b"%020d" % count)


def _path(backend: Backend, name: str) -> Path:
    return backend.context.folder / f"progress-{hashlib.sha256(ascii(name).encode()).hexdigest()[:16]}"
