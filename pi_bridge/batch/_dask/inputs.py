"""A task's folders reach a worker as archives, which the driver scatters in pieces that Dask can spill."""

import hashlib
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import trio
from attrs import Factory, define, evolve

from pi_bridge import Host, Workspace, open_environment
from pi_bridge.batch._benchmarks.sources import is_remote
from pi_bridge.batch._dask import archives
from pi_bridge.batch._dask.client import Client, Link
from pi_bridge.batch._task.task import BatchTask, local_paths, relocated
from pi_bridge.errors import WorkspaceError

PIECE_BYTES = 8 * 2**20
KEPT_BYTES, KEPT_FOLDERS = 4 * 2**30, 1000
"""Kept for later tasks, beside what the running ones use."""
TRANSFERS = 4


class InputSource(NamedTuple):
    path: str
    is_repository: bool = False
    commit: str | None = None


class Parcel(NamedTuple):
    source: InputSource
    size: int
    pieces: list[str]
    """Dask's keys of them."""


@define
class _InputCopy:
    size: int | None = None
    """Unpacked. It is set once the copy is whole."""
    futures: list[Any] = Factory(list)
    users: int = 0
    making: trio.Lock = Factory(trio.Lock)


class _InputCopies:
    """One copy of each source. Of those that no task uses, the least recently used go."""

    def __init__(self) -> None:
        self._copies: dict[InputSource, _InputCopy] = {}
        self._transfers = trio.CapacityLimiter(TRANSFERS)

    @asynccontextmanager
    async def _use(
        self, source: InputSource, make: Callable[[_InputCopy], Awaitable[int]]
    ) -> AsyncIterator[_InputCopy]:
        # Putting it back makes it the most recently used.
        copy = self._copies[source] = self._copies.pop(source, _InputCopy())
        copy.users += 1
        try:
            async with copy.making:
                if copy.size is None or any(future.status != "finished" for future in copy.futures):
                    async with self._transfers:
                        await self._make_room()
                        copy.size, copy.futures = None, []
                        copy.size = await make(copy)
            yield copy
        finally:
            copy.users -= 1

    async def _make_room(self) -> None:
        while True:
            unused = {source: copy for source, copy in self._copies.items() if not copy.users}
            if len(unused) <= KEPT_FOLDERS and sum(copy.size or 0 for copy in unused.values()) <= KEPT_BYTES:
                return
            oldest = next(iter(unused))
            del self._copies[oldest]
            await self._remove(oldest)

    async def _remove(self, source: InputSource) -> None:
        """Remove a copy. The driver need do nothing, as Dask frees pieces whose futures are dropped."""


class Outbox(_InputCopies):
    def __init__(self, client: Client) -> None:
        super().__init__()
        self._client = client

    @asynccontextmanager
    async def scattered(self, task: BatchTask, address: str) -> AsyncIterator[list[Parcel]]:
        """Have the task's folders in the cluster for the length of a block. New ones go to that worker."""
        sources = [*map(InputSource, dict.fromkeys(local_paths(task)))]
        if task.repo and not is_remote(task.repo):
            sources.append(InputSource(task.repo, True, task.commit))
        async with AsyncExitStack() as stack:
            parcels = []
            for source in sources:
                scatter = partial(self._scatter, source, address)
                copy = await stack.enter_async_context(self._use(source, scatter))
                parcels.append(Parcel(source, copy.size or 0, [future.key for future in copy.futures]))
            yield parcels

    async def _scatter(self, source: InputSource, address: str, copy: _InputCopy) -> int:
        with tempfile.TemporaryFile() as archive:
            size = await _pack(source, archive)
            while piece := await trio.to_thread.run_sync(archive.read, PIECE_BYTES):
                copy.futures.append(await self._client.scatter(piece, address))
        return size


class Inbox(_InputCopies):
    def __init__(self, link: Link, folder: Path) -> None:
        super().__init__()
        self._link, self._folder = link, folder

    @asynccontextmanager
    async def unpacked(self, task: BatchTask, parcels: list[Parcel]) -> AsyncIterator[BatchTask]:
        """Have the task's folders on this worker for the length of a block, and the task point at them."""
        async with AsyncExitStack() as stack:
            folders = {}
            for parcel in parcels:
                await stack.enter_async_context(self._use(parcel.source, partial(self._fetch, parcel)))
                if parcel.source.is_repository:
                    task = evolve(task, repo=str(self._place_of(parcel.source)), commit=None)
                else:
                    folders[parcel.source.path] = str(self._place_of(parcel.source))
            yield relocated(task, folders)

    async def _fetch(self, parcel: Parcel, _: _InputCopy) -> int:
        await self._remove(parcel.source)  # what a failed transfer left
        with tempfile.TemporaryFile(dir=self._folder.parent) as archive:
            for key in parcel.pieces:
                await trio.to_thread.run_sync(archive.write, await self._link.gather(key))
            await trio.to_thread.run_sync(archives.unpack, archive, self._place_of(parcel.source))
        return parcel.size

    async def _remove(self, source: InputSource) -> None:
        # It is moved away at once, since a task may ask for this source again meanwhile.
        place = self._place_of(source).parent
        if place.exists():
            doomed = place.rename(tempfile.mkdtemp(dir=self._folder))
            await trio.to_thread.run_sync(archives.remove, doomed)

    def _place_of(self, source: InputSource) -> Path:
        """Return where an input is unpacked.

        The path is the same after a pause, and the folder keeps its name, which a build may depend on.
        """
        digest = hashlib.sha256(ascii(tuple(source)).encode()).hexdigest()[:16]
        return self._folder / digest / (Path(source.path).name or "input")


async def _pack(source: InputSource, archive: IO[bytes]) -> int:
    if not source.is_repository:
        return await trio.to_thread.run_sync(archives.pack, Path(source.path), source.path, archive)
    try:
        workspace = Workspace(repo=source.path, commit=source.commit)
    except ValueError as error:  # it was there when the tasks were read
        raise WorkspaceError(str(error)) from None
    # A checkout holds no later commit.
    async with open_environment(workspace=workspace, sandbox=Host(), baseline=False) as checkout:
        return await trio.to_thread.run_sync(archives.pack, checkout.cwd, source.path, archive, ".git")
