"""The folders of environments that have a key, which last until they are discarded."""

import hashlib
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
import trio

from pi_bridge import _os
from pi_bridge._runtime.store import find_home
from pi_bridge._workspace.files import remove
from pi_bridge.errors import WorkspaceError

VERSION = 1
_LOCK, _STATE, _REMOVAL = "lock", "state.json", "removal.json"
_REMOVAL_SECONDS = 120
_CLAIM_TRIES, _CLAIM_PAUSE_SECONDS = 10, 0.05


class State(msgspec.Struct):
    key: str
    version: int = VERSION
    id: str = ""
    cwd: str | None = None
    """Its folder on the host. It is set with the baseline, before which there is nothing to resume."""
    marks: tuple[str, int] | None = None
    """The method and the mark of the processes that it last ran."""
    inside: str | None = None
    """Its working folder as commands saw it, which what they installed may name."""
    sandbox: dict[str, Any] | None = None
    """What confined it, unless it ran on the host."""


def note_removal(folder: Path, command: Sequence[str], input: str) -> None:
    _write(folder / _REMOVAL, (list(command), input))


class KeyedFolder:
    """The locked folder of one environment. Making this raises `BlockingIOError` if it is taken."""

    def __init__(self, folder: Path, *, shared: bool = False) -> None:
        self.folder = folder
        # A listing makes no lock file, which would foil a removal that is under way.
        self._lock = _os.lock(folder / _LOCK, shared=shared, create=not shared)

    @classmethod
    async def claim(cls, key: str) -> "KeyedFolder":
        """Lock a key's folder, or make it. This waits a little, since a listing holds each lock briefly."""
        name = hashlib.sha256(key.encode()).hexdigest()[:20]
        usual, spare = _roots()
        try:
            root = _own(spare if (spare / name).is_dir() else usual)
        except OSError:  # PI_BRIDGE_HOME may be read-only, as in an image
            root = _own(spare)
        for _ in range(_CLAIM_TRIES):
            (root / name).mkdir(exist_ok=True)
            with suppress(BlockingIOError, FileNotFoundError):
                return cls((root / name).resolve())
            await trio.sleep(_CLAIM_PAUSE_SECONDS)
        raise WorkspaceError(f"The environment with the key {key!r} is open elsewhere.")

    @property
    def key(self) -> str:
        try:
            state = self.read()
            return state.key if state else ""
        except WorkspaceError:
            return ""

    def read(self) -> State | None:
        try:
            state = msgspec.json.decode((self.folder / _STATE).read_bytes(), type=State)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        if state.version > VERSION:
            raise WorkspaceError(f"The environment in {self.folder} is from a newer pi-bridge. Upgrade.")
        return state

    def write(self, state: State) -> None:
        _write(self.folder / _STATE, state)

    def clear(self) -> None:
        """Remove all but the lock, and what the backend keeps elsewhere."""
        remove(self.folder / _STATE)  # first, so that what an interruption leaves is never resumed
        # Most backends keep nothing elsewhere, and so have left no command.
        with suppress(OSError, msgspec.DecodeError, subprocess.TimeoutExpired):
            command, text = msgspec.json.decode(
                (self.folder / _REMOVAL).read_bytes(), type=tuple[list[str], str]
            )
            subprocess.run(
                command, input=text.encode(), capture_output=True, timeout=_REMOVAL_SECONDS, check=False
            )
        for name in set(os.listdir(self.folder)) - {_LOCK}:
            remove(self.folder / name)

    def remove(self, *, stopped: bool = False) -> None:
        """Remove the folder, and unless the backend has `stopped`, what that keeps elsewhere."""
        with self._lock:
            if stopped:
                remove(self.folder / _REMOVAL)
            self.clear()
            remove(self.folder)
        with suppress(OSError):
            if self.folder.parent == _roots()[1].resolve():
                self.folder.parent.rmdir()

    def release(self) -> None:
        """Unlock the folder, and note in its time when it was paused."""
        with self._lock, suppress(OSError):
            os.utime(self.folder)


def unused() -> Iterator[KeyedFolder]:
    """The paused environments. Until the next is asked for, each is locked against all but other listings."""
    for root in _roots():
        for folder in sorted(root.glob("*/")):
            with suppress(OSError):  # it is open, or has just been removed
                if folder.lstat().st_uid == os.getuid():
                    kept = KeyedFolder(folder, shared=True)
                    with kept._lock:
                        yield kept


def remove_unused(folder: Path) -> None:
    """Remove a paused environment. Like `KeyedFolder.claim`, it waits a little for a listing to pass."""
    for _ in range(_CLAIM_TRIES):
        with suppress(BlockingIOError):
            return KeyedFolder(folder).remove()
        time.sleep(_CLAIM_PAUSE_SECONDS)
    KeyedFolder(folder).remove()


def _roots() -> tuple[Path, Path]:
    return find_home() / "environments", Path(tempfile.gettempdir(), f"pi-bridge-kept-{os.getuid()}")


def _own(root: Path) -> Path:
    root.mkdir(0o700, parents=True, exist_ok=True)
    if root.stat().st_uid != os.getuid() or not os.access(root, os.W_OK):
        raise PermissionError(f"{root} is not this user's to write")
    return root


def _write(path: Path, value: object) -> None:
    with _os.replacing(path) as file:
        file.write(msgspec.json.encode(value))
