"""A pool whose methods are awaited."""

from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, TypeVar, Unpack, overload

from pi_bridge._async.environment import AsyncEnvironment, opened_environment
from pi_bridge._async.session import AsyncSession, opened
from pi_bridge._core.pools.map_buffer import MapBuffer
from pi_bridge._core.pools.pool import Pool
from pi_bridge._portal.portal import Portal
from pi_bridge.types import EnvironmentOptions, Model, PoolStatistics, Provider, RunResult, Task
from pi_bridge.types import _checks as check
from pi_bridge.types._option import with_options
from pi_bridge.types._options import PoolSessionOptions
from pi_bridge.types._task import check_tasks

__all__ = ["AsyncPool"]

T = TypeVar("T")


class AsyncPool:
    """Runs tasks on warm workers, under trio or asyncio. `open_pool` makes one.

    Cancelling a call aborts its tasks, and the pool stays usable.
    """

    __module__ = "pi_bridge"
    _portal: Portal
    _core: Pool

    @overload
    async def run(self, task: Task[T], *, key: str | None = None) -> RunResult[T]: ...
    @overload
    async def run(self, task: str, *, key: str | None = None) -> RunResult[Any]: ...
    async def run(self, task: str | Task[Any], *, key: str | None = None) -> RunResult[Any]:
        """Run a task, and wait until it has ended.

        Args:
            task: A `Task`, or only its prompt.
            key: What the journal, `statistics` and `abort` call this run of it, in place of its id.

        Returns:
            The result. A failed task is a result too, so look at its `ok`.

        Raises:
            ValueError: An option of the task cannot be used.
            SetupError: Its worker or sandbox cannot be set up.
            SessionClosedError: The pool is closed.
        """
        return await self._portal.call(self._core.complete, self._core.prepare(task, key=key))

    @overload
    def map(
        self, tasks: Iterable[Task[T]] | AsyncIterable[Task[T]], ordered: bool = True
    ) -> AbstractAsyncContextManager[AsyncIterator[RunResult[T]]]: ...
    @overload
    def map(
        self, tasks: Iterable[str | Task[Any]] | AsyncIterable[str | Task[Any]], ordered: bool = True
    ) -> AbstractAsyncContextManager[AsyncIterator[RunResult[Any]]]: ...
    def map(
        self, tasks: Iterable[str | Task[Any]] | AsyncIterable[str | Task[Any]], ordered: bool = True
    ) -> AbstractAsyncContextManager[AsyncIterator[RunResult[Any]]]:
        """Run many tasks, and hand back their results one by one.

        Args:
            tasks: Tasks or prompts. They are read lazily, so there may be any number.
            ordered: Whether results come in the order of `tasks`, or as they finish.

        Returns:
            A block for `async with`, which yields an async iterator. Leaving it aborts the tasks that it
            has started.

        Raises:
            SetupError: No worker or sandbox can be set up. Like an exception from `tasks`, it comes after
                the results of the tasks that had started.
        """
        return self._map(
            check_tasks(tasks),
            MapBuffer(self._core, self._core.prepare, ordered=check.flag("ordered", ordered)),
        )

    @with_options(PoolSessionOptions, defaults=False)
    async def open_session(self, **options: Unpack[PoolSessionOptions]) -> AsyncSession:
        """Open a session on a warm worker that outlives the calling task. It takes no slot.

        Args:
            **options: Its `key` and `budget`, and the options that should differ from the pool's.

        Returns:
            The session. Any task may close it, and the pool does at the latest.

        Raises:
            ValueError: An option cannot be used.
            JournalError: Its key is open elsewhere, or belongs to a session in another place.
            SessionClosedError: The pool is closed.
        """
        return await opened(self._portal, self._core.session(options))

    @with_options(PoolSessionOptions, defaults=False)
    @asynccontextmanager
    async def session(self, **options: Unpack[PoolSessionOptions]) -> AsyncIterator[AsyncSession]:
        """Open a session on a warm worker, for the length of an `async with` block. It takes no slot.

        Args:
            **options: Its `key` and `budget`, and the options that should differ from the pool's.

        Returns:
            A block that yields the session.

        Raises:
            ValueError: An option cannot be used.
            SessionClosedError: The pool is closed.
        """
        async with await self.open_session(**options) as session:
            yield session

    @with_options(EnvironmentOptions, defaults=False)
    def environment(
        self, **options: Unpack[EnvironmentOptions]
    ) -> AbstractAsyncContextManager[AsyncEnvironment]:
        """Open an environment for this pool's agents, for an `async with` block. It takes no slot.

        Args:
            **options: The options of `Environment`. The pool's are the defaults, and its keys are withheld.

        Returns:
            A block that yields the environment, and closes it at its end.

        Raises:
            ValueError: An option cannot be used.
            SetupError: The sandbox cannot be set up.
            WorkspaceError: Its folder cannot be made, or its key is in use.
        """
        return opened_environment(self._portal, self._core.environment(options))

    def set_budget(self, dollars: float | None) -> None:
        """Change the budget, for running tasks too.

        Args:
            dollars: What `statistics().cost` may reach, or `None` for no limit.
        """
        self._core.set_budget(dollars)

    def abort(self, id: str | int | None = None) -> None:
        """End tasks soon, each with an "aborted" result that keeps its usage. It does not wait for them.

        Args:
            id: The id or key of one task. By default, all that are running or queued now.
        """
        self._portal.soon(partial(self._core.abort, id))

    def statistics(self) -> PoolStatistics:
        """Describe the pool at this moment.

        Returns:
            Its workers, and how many tasks run, wait and have ended.
        """
        return self._core.statistics()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._core.describe()}>"

    @asynccontextmanager
    async def _map(
        self, tasks: Iterable[str | Task[Any]] | AsyncIterable[str | Task[Any]], buffer: MapBuffer
    ) -> AsyncIterator["_MapResults"]:
        try:
            yield _MapResults(self._portal, tasks, buffer)
        finally:
            self._portal.soon(buffer.begin_close)
            await self._portal.call(buffer.close)


class _MapResults(AsyncIterator[RunResult[Any]]):
    def __init__(
        self,
        portal: Portal,
        tasks: Iterable[str | Task[Any]] | AsyncIterable[str | Task[Any]],
        buffer: MapBuffer,
    ) -> None:
        self._portal, self._buffer = portal, buffer
        self._tasks = aiter(tasks) if isinstance(tasks, AsyncIterable) else iter(tasks)

    async def __anext__(self) -> RunResult[Any]:
        buffer, tasks = self._buffer, self._tasks
        while not buffer.results:
            if buffer.finished:
                raise buffer.error or StopAsyncIteration
            if isinstance(tasks, AsyncIterator):
                await self._portal.call(buffer.wait, tasks)
            else:
                buffer.read(tasks, self._portal.soon)
                await self._portal.call(buffer.wait)
        return buffer.results.popleft()


@asynccontextmanager
async def pool_block(
    portal: Portal,
    provider: Provider | str,
    model: Model | str,
    workers: int,
    slots_each: int,
    options: Mapping[str, Any],
) -> AsyncIterator[AsyncPool]:
    async with portal.open_supervisor() as supervisor:
        core = Pool(supervisor, portal.call_back, provider, model, workers, slots_each, options)
        await portal.call(core.open)
        pool = AsyncPool()
        pool._portal, pool._core = portal, core
        yield pool
