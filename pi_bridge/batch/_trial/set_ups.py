"""Runs a task's `setup` once for all its samples, where a checkpoint holds all that it did."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import trio

from pi_bridge import AsyncEnvironment
from pi_bridge.batch._task.task import BatchTask
from pi_bridge.errors import WorkspaceError

_SHARE_OF_DISK = 0.1
"""How much of the free space the checkpoints of tasks that are not running may take."""


class SetUp:
    """The set-up of one task. The first environment runs it while the others wait, and then they copy."""

    def __init__(self, file: Path) -> None:
        self.file, self.size = file, 0
        self.samples = 0
        """How many are running."""
        self.expects_more = True
        self._first = trio.Lock()
        self._has_run = False
        self._saved_at: object = None
        """The working folder of the checkpoint, once there is one. Its files may hold that path."""

    async def run(self, task: BatchTask, env: AsyncEnvironment) -> None:
        # A benchmark's own method may do anything in this process, so only a command is shared.
        is_command = task.setup and type(task).set_up is BatchTask.set_up
        is_wanted = not self._has_run and (self.expects_more or self.samples > 1)
        if is_command and is_wanted and env.cwd != env.host_folder:  # or no other would have its path
            before = await env._outside_state()
            async with self._first:
                if before is not None and not self._has_run:
                    return await self._run_and_save(task, env, before)
        if self._saved_at == env.cwd:
            await env._import_files(self.file)
        else:
            await task.set_up(env)

    async def _run_and_save(self, task: BatchTask, env: AsyncEnvironment, before: object) -> None:
        try:
            await task.set_up(env)
            if not await env.processes() and await env._outside_state() == before:
                with suppress(WorkspaceError):  # each sample can still run the command
                    await env._export_files(self.file)
                    self._saved_at, self.size = env.cwd, self.file.stat().st_size
        finally:
            self._has_run = True  # also after a failure, which the others should not meet one by one


class SetUps:
    """Keeps each task's set-up in a folder while more of its samples are to come, and there is room."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[tuple[str, str], SetUp] = {}
        self._idle_bytes = 0

    @contextmanager
    def for_sample(self, task: BatchTask, *, is_last: bool) -> Iterator[SetUp]:
        key = task.id, task.fingerprint
        set_up = self._known.setdefault(key, SetUp(self._folder / f"set-up-{os.urandom(8).hex()}"))
        if not set_up.samples:
            self._idle_bytes -= set_up.size
        set_up.samples += 1
        if is_last:
            set_up.expects_more = False
        try:
            yield set_up
        finally:
            set_up.samples -= 1
            if not set_up.samples:
                self._keep_or_drop(key)

    def _keep_or_drop(self, key: tuple[str, str]) -> None:
        """Keep a set-up that no sample is using, if more are to come and there is room.

        A batch goes round its tasks, so the one that has just run is the last to be needed again.
        """
        set_up = self._known[key]
        if set_up.size and set_up.expects_more and self._idle_bytes + set_up.size <= self._room():
            self._idle_bytes += set_up.size
        else:
            del self._known[key]
            set_up.file.unlink(missing_ok=True)

    def _room(self) -> float:
        return shutil.disk_usage(self._folder).free * _SHARE_OF_DISK
