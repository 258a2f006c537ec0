"""Notices when a disk that holds workspaces is full, and finds out whose files filled it."""

import math
import os
import shlex
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import trio

from pi_bridge import AsyncEnvironment
from pi_bridge.batch._trial.outcomes import is_no_space
from pi_bridge.errors import PiError
from pi_bridge.types import Resources

LEAST_FREE_BYTES = 64 * 2**10
LARGE_BYTES = 2**30
"""No agent that has written less than this, or a quarter of a small disk, is blamed for a full one."""
_POLL_SECONDS, _MEASURE_EVERY_SECONDS, _MEASURE_SECONDS = 0.2, 5, 120
_ALONE_SECONDS, _AMONG_OTHERS_SECONDS = 15, 600
_measuring = ContextVar("measuring", default=False)
"""Set for a measurement's own command, which finds the disk full as any other does."""

# Prints the KiB of the files that were written since a moment. BusyBox takes only whole seconds.
_WRITTEN_SINCE = """
mkdir -p {temp}; since={temp}/.pi-bridge-since
touch -d @{moment:.3f} "$since" 2>/dev/null || touch -d @{second} "$since" || exit
find {roots} -xdev -type f -newer "$since" -exec du -k {{}} + 2>/dev/null | {{
  sum=0
  while read -r size _; do case $size in *[!0-9]*) ;; *) sum=$((sum + size));; esac; done
  echo $sum
}}
rm -f "$since"
"""


def is_full(path: Path) -> bool:
    try:
        disk = os.statvfs(path)
    except OSError:
        return False
    is_writable = disk.f_blocks > 0 and not disk.f_flag & os.ST_RDONLY
    return is_writable and disk.f_bavail * disk.f_frsize < LEAST_FREE_BYTES


async def wait_for_room(full: Callable[[], bool], others_running: Callable[[], bool]) -> bool:
    """Wait a while for a full disk to clear, as it does when a large workspace is removed."""
    began = trio.current_time()
    while full():
        if trio.current_time() - began > (_AMONG_OTHERS_SECONDS if others_running() else _ALONE_SECONDS):
            return False
        await trio.sleep(_POLL_SECONDS)
    return True


class DiskWatch:
    """Watches the disks of all the samples on this machine."""

    def __init__(self) -> None:
        self.full_at = -math.inf
        """When a disk was last seen full, on the monotonic clock."""
        self.users: set[DiskUse] = set()
        self._mounts: dict[int, Path] = {}

    def add(self, folder: Path) -> Path:
        """Watch the disk that holds this folder, even after the folder has gone. Returns its mount point."""
        try:
            device = folder.stat().st_dev
            if device not in self._mounts:
                self._mounts[device] = next(filter(os.path.ismount, (folder, *folder.resolve().parents)))
            return self._mounts[device]
        except OSError:
            return folder

    def is_full(self) -> bool:
        full = any(map(is_full, list(self._mounts.values())))
        if full:
            self.full_at = time.monotonic()
        return full

    async def watch(self) -> None:
        """Measure the agents' files while a disk is full, since one may remove its own before it ends."""
        measured_at = -math.inf
        while True:
            await trio.sleep(_POLL_SECONDS)
            full = await trio.to_thread.run_sync(self.is_full, abandon_on_cancel=True)
            if full and time.monotonic() - measured_at > _MEASURE_EVERY_SECONDS:
                async with trio.open_nursery() as measurements:
                    for user in self.users:
                        measurements.start_soon(user.measure)
                measured_at = time.monotonic()


class DiskUse:
    """One trial's use of its disk."""

    _env: AsyncEnvironment
    _mount: Path

    def __init__(
        self, watch: DiskWatch, resources: Callable[[], list[Resources]], *, contained: bool, was_full: bool
    ) -> None:
        """`resources` gives those of the trial's containers, whose engine may use an unwatched disk."""
        self._watch, self._resources, self._contained = watch, resources, contained
        self._full_before = was_full
        self._since = time.monotonic()
        self._began = time.time()
        self._enough_to_blame = math.inf
        self._written = 0

    @property
    def was_full(self) -> bool:
        moments = [self._watch.full_at, *(each.disk_full_at or -math.inf for each in self._resources())]
        return self._full_before or max(moments) >= self._since

    @contextmanager
    def watching(self, env: AsyncEnvironment) -> Iterator[None]:
        self._env = env
        self._mount = self._watch.add(env.host_folder or Path.home())  # an engine's files are likely there
        self._watch.users.add(self)
        try:
            yield
        finally:
            self._watch.users.remove(self)
            env._on_full_disk(None)

    async def begin(self) -> None:
        """Count what is written in the environment from now on as the agent's."""
        self._began = time.time()
        with suppress(OSError):
            disk = shutil.disk_usage(self._mount)
            size, free = await self._own_disk() or (disk.total, disk.free)
            self._enough_to_blame = max(free / 3, min(LARGE_BYTES, size / 4))
        self._env._on_full_disk(self._measure_in_time)

    async def measure(self) -> bool:
        """Return whether the agent has written enough to have filled the disk."""
        env = self._env
        script = _WRITTEN_SINCE.format(
            temp=shlex.quote(str(env.temp)),
            moment=self._began,
            second=int(self._began),
            roots="/" if self._contained else shlex.join([str(env.cwd), str(env.temp)]),
        )
        token = _measuring.set(True)
        try:
            with suppress(PiError, OSError, ValueError):
                ran = await env.exec(script, timeout=_MEASURE_SECONDS, cwd="/")
                self._written = max(self._written, int(ran.output) * 1024)
        finally:
            _measuring.reset(token)
        return self._written >= self._enough_to_blame

    async def was_filled_by_agent(self) -> bool:
        return await self._has_been_full() and await self.measure()

    async def was_filled_by_others(self) -> bool:
        return await self._has_been_full() and not await self.measure()

    async def raise_unless_agents_doing(self, error: Exception) -> None:
        """Raise an error of a copy that found no room, unless the agent's own files have taken the room."""
        if is_no_space(error) and not await self.measure():
            raise error

    async def _measure_in_time(self) -> None:
        """Measure at once, since an agent that learns of a full disk may remove its files next."""
        if not _measuring.get() and self._written < self._enough_to_blame:
            await self.measure()

    async def _has_been_full(self) -> bool:
        if self._watch.is_full() or self.was_full:
            return True
        disk = await self._own_disk()
        return disk is not None and disk[1] < LEAST_FREE_BYTES

    async def _own_disk(self) -> tuple[int, int] | None:
        """The size and the free bytes of a disk that only the environment knows, such as an engine's."""
        if self._env.host_folder:
            return None
        try:
            ran = await self._env.exec("df -Pk .", timeout=_MEASURE_SECONDS)
            size, _, free = map(int, ran.output.splitlines()[-1].split()[1:4])
            return (size * 1024, free * 1024) if size else None
        except (PiError, ValueError, IndexError):
            return None
