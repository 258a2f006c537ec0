"""The temp folder and the marks that a pool's environments share. The reaper knows of both."""

import io
import itertools
import os
import tempfile
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import trio

from pi_bridge import _os
from pi_bridge._threads import off_loop
from pi_bridge._workspace import temp
from pi_bridge._workspace.files import remove
from pi_bridge._workspace.spares import Spares
from pi_bridge._workspace.template import drop_templates
from pi_bridge.errors import SetupError
from pi_bridge.sandbox._processes import reaper
from pi_bridge.sandbox._processes.marks import Marks

_MANY_ENVIRONMENTS = 64
_CLIENT_SECONDS = 10
"""What clients such as ssh get to clean up at their far end."""


class Scratch:
    """The temp folder in which environments get their own.

    With `lasting`, it stays until `close`. Otherwise it goes whenever its last environment does.
    """

    def __init__(self, *, lasting: bool) -> None:
        self.marks = Marks()
        self.spares: Spares | None = None
        self._lasting = lasting
        self._users = 0
        self._numbers = itertools.count()
        self._folder: Path | None = None
        self._lock: io.FileIO | None = None
        self._registered = ExitStack()

    def acquire(self) -> None:
        if not self._folder:
            folder = Path(tempfile.gettempdir(), f"{temp.ENVIRONMENTS.prefix}{os.urandom(6).hex()}").resolve()
            for undo in (
                reaper.register(partial(self.marks.reap, _CLIENT_SECONDS)),
                reaper.remove_folder(folder),
            ):
                self._registered.callback(undo.cancel)
            self._folder = folder
            self.spares = Spares(folder) if self._lasting else None
        self._users += 1
        if self.spares:
            self.spares.most = max(self.spares.most, self._users)
        if self._users == _MANY_ENVIRONMENTS:
            _os.raise_descriptor_limit()

    def release(self) -> None:
        self._users -= 1
        if not self._users and not self._lasting:
            self.close()

    def new_folder(self) -> Path:
        return self.make_folder(str(next(self._numbers)))

    def make_folder(self, name: str = "") -> Path:
        """Make its own folder if need be, and one of this name in it."""
        assert self._folder
        folder = self._folder / name
        try:
            if not self._lock or not self._folder.is_dir():
                self._folder.mkdir(0o700, exist_ok=True)
                self._lock = temp.ENVIRONMENTS.hold(self._folder)
            folder.mkdir(exist_ok=not name)
        except OSError as error:
            with suppress(OSError):  # without a descriptor, `remove` could not
                self._folder.rmdir()
            raise SetupError(f"Cannot make a temporary folder: {error}") from error
        return folder

    async def remove_spares(self) -> None:
        """Remove the spare files in parallel. `close` would do it one by one, and hold up the loop."""
        async with trio.open_nursery() as nursery:
            for files in self.spares.take_all() if self.spares else ():
                nursery.start_soon(off_loop, files.discard)

    def close(self) -> None:
        drop_templates()
        if self._folder and self._lock:
            with self._lock, suppress(OSError, RecursionError):
                remove(self._folder)
        self._folder = self._lock = None
        self._registered.close()
