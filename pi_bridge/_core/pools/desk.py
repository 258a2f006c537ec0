"""Where a task works: its `cwd`, or a workspace with a diff. File work happens off the loop."""

import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import trio

from pi_bridge._workspace import Copy, Workspace, create
from pi_bridge.errors import WorkspaceError

T = TypeVar("T")


class Desk:
    def __init__(self, workspace: Workspace | None, cwd: Path) -> None:
        self.diff: str | None = None
        self._workspace, self._cwd = workspace, cwd
        self._copy: Copy | None = None
        self._marked = False

    @property
    def lasting_path(self) -> Path | None:
        if not self._workspace:
            return self._cwd
        return self._copy.path if self._copy and self._workspace.keep else None

    async def set_up(self, scratch: Path) -> Path:
        if not (workspace := self._workspace):
            return self._cwd
        await self.clear()
        scratch.mkdir(0o700, exist_ok=True)
        self._copy = await _off_loop(lambda: create(workspace, None if workspace.keep else scratch))
        return self._copy.path

    async def mark(self) -> None:
        if self._copy:
            await _off_loop(self._copy.mark)
            self._marked = True

    async def take_diff(self) -> None:
        """Only once: what a check writes afterwards is not the agent's work."""
        if self._copy and self._marked:
            self._marked = False
            with trio.CancelScope(shield=True):
                self.diff = await _off_loop(self._copy.diff)

    async def clear(self) -> None:
        if not self._copy:
            return
        try:
            await self.take_diff()
        finally:
            # Finished work stands, even if its folder will not go.
            with trio.CancelScope(shield=True), suppress(WorkspaceError):
                await _off_loop(self._copy.remove)


async def _off_loop(work: Callable[[], T]) -> T:
    """No thread can start once the interpreter is exiting."""
    return await trio.to_thread.run_sync(work) if threading.main_thread().is_alive() else work()
