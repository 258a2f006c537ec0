"""An environment's working folder: how it is filled, and how it differs from its baseline."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import IO, TypeVar

import trio

from pi_bridge._threads import off_loop
from pi_bridge._workspace.branch import to_branch
from pi_bridge._workspace.copy import WorkspaceCopy
from pi_bridge._workspace.folder import TrackedFolder
from pi_bridge._workspace.history import GitHistory
from pi_bridge._workspace.remote import FolderShell, send
from pi_bridge.errors import WorkspaceError
from pi_bridge.sandbox._backend import Backend, ScriptError

T = TypeVar("T")


def writer_to(file: IO[bytes]) -> Callable[[bytes], Awaitable[None]]:
    async def write(data: bytes) -> None:
        file.write(data)

    return write


class WorkTree:
    """A working folder's diffs and merges. With a `store`, its baseline is saved there for a resume."""

    def __init__(self, backend: Backend, copy: WorkspaceCopy | None, store: Path | None) -> None:
        self._backend, self._lasting = backend, store is not None
        self._shell = FolderShell(self._run, backend.cwd, backend.owner)
        private = store or backend.context.folder / "baseline"
        self._folder = TrackedFolder(self._shell, backend.host_folder, private, copy)
        self._turn = trio.Lock()
        self._no_baseline: str | None = "it has no baseline: give it a workspace, or call set_baseline"

    @property
    def has_baseline(self) -> bool:
        return self._no_baseline is None

    @property
    def base(self) -> str | None:
        """The commit that it began from."""
        return self._folder.base

    async def fill(self, folder: Path) -> None:
        """Copy a workspace into a working folder that is not on this machine."""
        await self._do(partial(send, folder, self._shell))

    async def load(self) -> None:
        if not self._is_refused():
            await self._do(self._folder.load)
            self._no_baseline = None

    async def mark(self, *, untouched: bool = False) -> None:
        await self._backend.note_baseline()
        await self._set_baseline(partial(self._folder.mark, untouched=untouched))

    async def copy_baseline(self, other: "WorkTree") -> None:
        """Compare with another tree's baseline from now on, if that has one. This one may outlive it."""
        if other.has_baseline:
            await self._backend.note_baseline()
            async with other._turn:
                await self._set_baseline(partial(self._folder.mark_as, other._folder))

    async def diff(self) -> str:
        return await self._compare(self._folder.diff)

    async def work(self) -> tuple[str, GitHistory | None]:
        """The diff, and what else it takes to make a branch of it."""
        return await self._compare(lambda: (self._folder.diff(), self._folder.history()))

    async def to_branch(self, repo: object, name: object, message: object) -> str:
        return await off_loop(partial(to_branch, repo, name, message, *await self.work()))

    async def left_out(self) -> list[str]:
        return await self._compare(self._folder.omissions) + await self._backend.changed_elsewhere()

    async def apply(self, diff: str) -> None:
        if not isinstance(diff, str):
            raise TypeError(f"diff must be text, not {type(diff).__name__}")
        await self._do(partial(self._folder.apply, diff))

    def close(self) -> None:
        self._folder.close()

    async def _set_baseline(self, take: Callable[[], None]) -> None:
        def take_and_save() -> None:
            take()
            if self._lasting:
                self._folder.save()

        if self._is_refused():
            return
        try:
            await self._do(take_and_save)
        except WorkspaceError as error:
            self._no_baseline = f"its baseline could not be taken: {str(error).rstrip('.')}"
            raise
        self._no_baseline = None

    def _is_refused(self) -> bool:
        """Whether this folder may have no baseline. If so, the reason is kept for the error of `diff`."""
        reason = "that is the whole file system" if self._backend.cwd == "/" else self._backend.no_diff
        self._no_baseline = reason or self._no_baseline
        return reason is not None

    async def _compare(self, work: Callable[[], T]) -> T:
        if self._no_baseline:
            raise WorkspaceError(f"There is no diff of {self._backend.cwd}, as {self._no_baseline}.")
        return await self._do(work)

    async def _do(self, work: Callable[[], T]) -> T:
        async with self._turn:
            return await off_loop(work)

    def _run(self, script: str, stdin: IO[bytes] | None, stdout: IO[bytes], seconds: float) -> None:
        backend = self._backend

        async def run() -> None:
            with trio.fail_after(seconds):
                await backend.run(script, input=stdin or b"", output=writer_to(stdout), user=backend.admin)

        try:
            trio.from_thread.run(run)
        except (ScriptError, trio.TooSlowError) as error:
            cause = str(error) or f"there was no answer in {seconds:.0f} seconds"
            raise WorkspaceError(f"Cannot work on the files in {backend.cwd}: {cause}") from None
