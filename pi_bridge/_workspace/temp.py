"""Temporary folders that do not outlast their process for long, even if it is killed.

A process holds a lock on a file in each of its folders. A folder whose lock is free has been abandoned.
"""

import io
import os
import tempfile
import time
import weakref
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pi_bridge import _os
from pi_bridge._workspace.files import remove

_NEW_SECONDS = 60
"""How long a folder may be without its lock file before it counts as abandoned."""


class TempKind(NamedTuple):
    """The folders in the system's temp folder whose names start with `prefix`."""

    prefix: str
    lock_name: str

    def hold(self, folder: Path) -> io.FileIO:
        """Mark a new folder as in use, until the file that this returns is closed."""
        # The file gets its name only once it is locked, or another process could take it for abandoned.
        lock = _os.lock(folder / "draft")
        (folder / "draft").rename(folder / self.lock_name)
        return lock

    def remove_abandoned(self) -> list[Path]:
        """Remove those of this user's folders that no process holds, and return them."""
        removed = []
        for folder in Path(tempfile.gettempdir()).glob(f"{self.prefix}*"):
            with suppress(OSError):  # it is in use, or another process has just removed it
                status, lock = folder.lstat(), folder / self.lock_name
                is_new = not lock.exists() and time.time() - status.st_mtime < _NEW_SECONDS
                if status.st_uid == os.getuid() and not folder.is_symlink() and not is_new:
                    with _os.lock(lock):
                        remove(folder)
                    removed.append(folder)
        return removed


# A process of an earlier release may be running too, so these names have to stay.
ENVIRONMENTS = TempKind("pi-bridge-env-", "lock")
_REPOSITORIES = TempKind("pi-repositories-", "owner")


class TempFolder:
    """A folder that goes with this object, or at exit. After a kill, making the next one removes it."""

    def __init__(self) -> None:
        _REPOSITORIES.remove_abandoned()
        self.path = Path(tempfile.mkdtemp(prefix=_REPOSITORIES.prefix))
        weakref.finalize(self, _release, self.path, _REPOSITORIES.hold(self.path), os.getpid())


def _release(path: Path, lock: io.FileIO, owner: int) -> None:
    if os.getpid() == owner:  # a forked child leaves it to its parent
        with suppress(OSError):  # the next process will try again
            remove(path)
        lock.close()
