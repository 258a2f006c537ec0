"""A pool whose methods are awaited."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from typing import Any, TypeVar, Unpack, overload

from pi_bridge._async.passage import Passage
from pi_bridge._async.session import AsyncSession, opened
from pi_bridge._core.pools.pool import Pool
from pi_bridge._core.pools.window import Window
from pi_bridge.types import Model, PoolStatistics, Provider, RunResult, Task
from pi_bridge.types import _checks as check
from pi_bridge.types._options import Overrides
from pi_bridge.types._task import check_tasks

T = TypeVar("T")
Tasks = Iterable[T] | AsyncIterable[T]
Results = AbstractAsyncContextManager[AsyncIterator[RunResult[T]]]


class AsyncPool:
    """What `open_pool` yields. Cancelling a call aborts its tasks, and the pool stays usable."""

    def __init__(self, passage: Passage, core: Pool) -> None:
        self._passage, self._core = passage, core

    @overload
    async def run(self, task: Task[T]) -> RunResult[T]: ...
    @overload
    async def run(self, task: str) -> RunResult[Any]: ...
    async def run(self, task: str | Task[Any]) -> RunResult[Any]:
        """Wait until the task has ended. A failed task is a result too."""
        return await self._passage.call(self._core.complete, self._core.prepare(task))

    @overload
    def map(self, tasks: Tasks[Task[T]], ordered: bool = True) -> Results[T]: ...
    @overload
    def map(self, tasks: Tasks[str | Task[Any]], ordered: bool = True) -> Results[Any]: ...
    def map(self, tasks: Tasks[str | Task[Any]], ordered: bool = True) -> Results[Any]:
        """`async with` this, then `async for`: results in the order of `tasks`, or as they finish.

        `tasks` is read lazily. Leaving the block aborts the tasks that it has started.
        """
        return self._map(
            check_tasks(tasks), Window(self._core, self._core.prepare, ordered=check.flag("ordered", ordered))
        )

    async def open_session(self, **options: Unpack[Overrides]) -> AsyncSession:
        """A session that outlives the calling task. Any task may close it; the pool does at the latest."""
        return await opened(self._passage, self._core.session(options))

    @asynccontextmanager
    async def session(self, **options: Unpack[Overrides]) -> AsyncIterator[AsyncSession]:
        """A session on a warm worker, for the length of a block. It takes no slot."""
        async with await self.open_session(**options) as session:
            yield session

    def statistics(self) -> PoolStatistics:
        return self._core.statistics()

    @asynccontextmanager
    async def _map(self, tasks: Tasks[str | Task[Any]], window: Window) -> AsyncIterator["_Results"]:
        try:
            yield _Results(self._passage, tasks, window)
        finally:
            self._passage.soon(window.shut)
            await self._passage.call(window.close)


class _Results(AsyncIterator[RunResult[Any]]):
    def __init__(self, passage: Passage, tasks: Tasks[str | Task[Any]], window: Window) -> None:
        self._passage, self._window = passage, window
        self._tasks = aiter(tasks) if isinstance(tasks, AsyncIterable) else iter(tasks)

    async def __anext__(self) -> RunResult[Any]:
        window, tasks = self._window, self._tasks
        while not window.results:
            if window.finished:
                raise window.trouble or StopAsyncIteration
            if isinstance(tasks, AsyncIterator):
                await self._passage.call(window.wait, tasks)
            else:
                window.read(tasks, self._passage.soon)
                await self._passage.call(window.wait)
        return window.results.popleft()


@asynccontextmanager
async def pool_block(
    passage: Passage,
    provider: Provider,
    model: Model,
    workers: int,
    slots_each: int,
    options: Mapping[str, Any],
) -> AsyncIterator[AsyncPool]:
    async with passage.open_site() as site:
        core = Pool(site, passage.call_back, provider, model, workers, slots_each, options)
        await passage.call(core.open)
        yield AsyncPool(passage, core)
