"""`PiPool`: many agents, blocking."""

import threading
import weakref
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar, Unpack, overload

from pi_bridge._core.pools.job import PoolJob
from pi_bridge._core.pools.map_buffer import MapBuffer
from pi_bridge._core.pools.pool import Pool
from pi_bridge._portal import futures, loop
from pi_bridge._portal.callers import in_any_thread, refuse_async
from pi_bridge.environment import Environment
from pi_bridge.errors import SessionClosedError
from pi_bridge.session import PiSession
from pi_bridge.types import EnvironmentOptions, Model, PoolStatistics, Provider, RunResult, Task
from pi_bridge.types import _checks as check
from pi_bridge.types._option import with_options
from pi_bridge.types._options import PoolSessionOptions
from pi_bridge.types._pool_options import PoolOptions, PoolSize
from pi_bridge.types._task import check_tasks

__all__ = ["PiPool"]

T = TypeVar("T")


@with_options(PoolSize, PoolOptions)
class PiPool:
    """Runs tasks on warm workers, each in a fresh session. It is thread-safe.

    At most `workers * sessions_per_worker` tasks run at once; the rest wait, first in, first out.
    The end of a `with` block waits for submitted tasks, unless an exception ends it.

    Example:
        with PiPool(provider, model, workers=2) as pool:
            for result in pool.map(["Explain a.py.", "Explain b.py."]):
                print(result.text)

    Args:
        provider: Where the model is served: a `Provider`, a name such as "anthropic", or a URL.
        model: The model that answers, unless a task names another.
        **options: The pool's own options, and those of `PiSession` as defaults for every task.

    Raises:
        TypeError: An option is unknown or has the wrong type.
        ValueError: An option cannot be used.
        JournalError: The journal is damaged, or another pool is writing to it.
        SetupError: Node, Pi or the sandbox cannot be set up.
    """

    def __init__(
        self,
        provider: Provider | str,
        model: Model | str,
        workers: int = 4,
        sessions_per_worker: int = 1,
        **options: Unpack[PoolOptions],
    ) -> None:
        self._loop = loop.current()
        core = self._core = Pool(
            self._loop.supervisor, in_any_thread, provider, model, workers, sessions_per_worker, options
        )
        refuse_async(core.settings.callbacks() | {"on_event": core.context.on_event})
        self._own_threads = (threading.main_thread(), threading.current_thread())
        self._pending: set[Future[RunResult[Any]]] = set()
        release = weakref.finalize(self, self._loop.soon, core.begin_close)
        release.atexit = False
        try:
            self._loop.call(core.open)
        except BaseException:
            release()
            raise

    @overload
    def run(self, task: Task[T], *, key: str | None = None) -> RunResult[T]: ...
    @overload
    def run(self, task: str, *, key: str | None = None) -> RunResult[Any]: ...
    def run(self, task: str | Task[Any], *, key: str | None = None) -> RunResult[Any]:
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
        return self._loop.call(self._core.complete, self._prepare(task, key))

    @overload
    def submit(self, task: Task[T]) -> Future[RunResult[T]]: ...
    @overload
    def submit(self, task: str) -> Future[RunResult[Any]]: ...
    def submit(self, task: str | Task[Any]) -> Future[RunResult[Any]]:
        """Queue a task, and return at once.

        Args:
            task: A `Task`, or only its prompt.

        Returns:
            A future of what `run` would return or raise. Its `cancel()` aborts a running task too.

        Raises:
            SessionClosedError: The pool is closed.
        """
        future: Future[RunResult[Any]] = Future()
        self._loop.call(futures.submit, self._loop, self._prepare(task), future)
        self._pending.add(future)
        # Through this callback a pending future keeps the pool open; a settled one lets go of it.
        reference = [self]
        future.add_done_callback(lambda done: reference.pop()._pending.discard(done))
        return future

    @overload
    def map(self, tasks: Iterable[Task[T]], ordered: bool = True) -> Generator[RunResult[T], None, None]: ...
    @overload
    def map(
        self, tasks: Iterable[str | Task[Any]], ordered: bool = True
    ) -> Generator[RunResult[Any], None, None]: ...
    def map(
        self, tasks: Iterable[str | Task[Any]], ordered: bool = True
    ) -> Generator[RunResult[Any], None, None]:
        """Run many tasks, and hand back their results one by one.

        Args:
            tasks: Tasks or prompts. They are read lazily, so there may be any number.
            ordered: Whether results come in the order of `tasks`, or as they finish.

        Returns:
            An iterator. Closing or dropping it aborts the tasks that it has started.

        Raises:
            SetupError: No worker or sandbox can be set up. Like an exception from `tasks`, it comes after
                the results of the tasks that had started.
        """
        return self._map(
            iter(check_tasks(tasks)),
            MapBuffer(self._core, self._prepare, ordered=check.flag("ordered", ordered)),
        )

    @with_options(PoolSessionOptions, defaults=False)
    def session(self, **options: Unpack[PoolSessionOptions]) -> PiSession:
        """Open a session on a warm worker. It takes no slot.

        Args:
            **options: Its `key` and `budget`, and the options that should differ from the pool's.

        Returns:
            The session, which closes with the pool at the latest.

        Raises:
            ValueError: An option cannot be used.
            JournalError: Its key is open elsewhere, or belongs to a session in another place.
            SessionClosedError: The pool is closed.
        """
        return PiSession._of(self._loop, self._core.session(options), self)

    @with_options(EnvironmentOptions, defaults=False)
    def environment(self, **options: Unpack[EnvironmentOptions]) -> Environment:
        """Open an environment for this pool's agents. It takes no slot.

        Args:
            **options: The options of `Environment`. The pool's are the defaults, and its keys are withheld.

        Returns:
            The environment, which closes with the pool at the latest.

        Raises:
            ValueError: An option cannot be used.
            SetupError: The sandbox cannot be set up.
            WorkspaceError: Its folder cannot be made, or its key is in use.
        """
        environment = Environment.__new__(Environment)
        environment._open(self._loop, self._core.environment(options), self)
        return environment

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
        self._loop.soon(partial(self._core.abort, id))

    def statistics(self) -> PoolStatistics:
        """Describe the pool at this moment.

        Returns:
            Its workers, and how many tasks run, wait and have ended.
        """
        return self._core.statistics()

    def close(self) -> None:
        """Abort what is still running or queued, and end every process. Closing it again does nothing."""
        with suppress(SessionClosedError):
            self._loop.call(self._core.close)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._core.describe()}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *exc_info: object) -> None:
        try:
            while kind is None and self._loop.running and self._pending:
                wait(list(self._pending), timeout=1)
        finally:
            self.close()

    def _prepare(self, task: str | Task[Any], key: str | None = None) -> PoolJob:
        job = self._core.prepare(task, key=key)
        job.from_thread = threading.current_thread() not in self._own_threads
        refuse_async(job.settings.callbacks() | {"on_event": job.task._on_event})
        return job

    def _map(
        self, tasks: Iterator[str | Task[Any]], buffer: MapBuffer
    ) -> Generator[RunResult[Any], None, None]:
        try:
            while not buffer.finished:
                buffer.read(tasks, self._loop.soon)
                self._loop.call(buffer.wait)
                while buffer.results:
                    yield buffer.results.popleft()
        finally:
            self._loop.soon(buffer.begin_close)
        if buffer.error:
            raise buffer.error
