"""Locks that say which process a container or a remote sandbox belongs to."""

import io
import os
import time
from contextlib import suppress
from pathlib import Path

from pi_bridge import _os
from pi_bridge.errors import ExecError

_PAUSE_SECONDS = 0.05
_WAIT_SECONDS, _INHERIT_SECONDS = 120, 600


class Claim:
    """A locked file. A child that inherits `descriptor` keeps it locked after this process has died."""

    def __init__(self, path: Path, file: io.FileIO) -> None:
        self.path, self._file, self.descriptor = path, file, file.fileno()
        self.token = os.urandom(16)
        """What the file holds until someone else takes it."""
        with suppress(OSError):  # a full disk must not keep `clean` from making room
            file.write(self.token)

    @classmethod
    def take(cls, path: Path) -> "Claim | None":
        """Lock the file, or return `None` if another holds it."""
        try:
            return cls(path, _os.lock(path))
        except BlockingIOError:
            return None

    @classmethod
    async def wait_for(cls, path: Path, what: str) -> "Claim":
        """Take it once the reaper of a killed process, which may still be at work, has let go."""
        import trio

        with trio.move_on_after(_WAIT_SECONDS):
            while not (claim := cls.take(path)):
                await trio.sleep(_PAUSE_SECONDS)
            return claim
        raise ExecError(f"{what} is in use by another process.")

    @classmethod
    def inherit(cls, path: Path, token: bytes) -> "Claim | None":
        """Take a killed process's claim once its children have let go, unless another has taken it since."""
        deadline = time.monotonic() + _INHERIT_SECONDS
        with suppress(FileNotFoundError):  # its file goes when its last holder releases it
            while time.monotonic() < deadline and path.read_bytes() == token:
                claim = cls.take(path)
                if claim:
                    return claim
                time.sleep(_PAUSE_SECONDS)
        return None

    def __enter__(self) -> "Claim":
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def release(self) -> None:
        with suppress(OSError):
            self.path.unlink()
        self._file.close()
