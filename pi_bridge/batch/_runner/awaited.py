"""`open_runner`: a runner whose methods are awaited, under trio or asyncio."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Unpack

import trio

from pi_bridge.batch._runner.blocking import RunnerThread, SampleCall, Window
from pi_bridge.batch._runner.tasks import AnyTask
from pi_bridge.batch._store.records import Record
from pi_bridge.batch.options import RunnerOptions
from pi_bridge.types import Model, Provider
from pi_bridge.types._option import with_options


class AsyncRunner:
    """A `Runner` for trio and asyncio. `open_runner` makes one.

    Cancelling a call aborts its samples, and the runner stays usable.
    """

    _thread: RunnerThread

    async def run(
        self,
        task: AnyTask,
        *,
        sample: int = 0,
        provider: Provider | str | None = None,
        model: Model | str | None = None,
    ) -> Record:
        """Run one sample of a task, and wait until it is graded.

        Args:
            task: One of `load_tasks`, or a row, or only a prompt.
            sample: The number that its record gets.
            provider: The endpoint and key for this sample's agent, in place of the runner's.
            model: Its model and sampling, in place of the runner's.

        Returns:
            Its record. After an infrastructure error, `score` is `None` and `stop_reason` names the error.

        Raises:
            ValueError: The task cannot be used with the runner's options.
            SetupError: Its worker or sandbox cannot be set up.
            SessionClosedError: The runner is closed.
        """
        call = self._thread.submit(task, sample, provider, model)
        try:
            await _done(call.record)
        except BaseException:
            call.record.cancel()
            await _done_whatever_happens(call.over)
            raise
        return call.record.result()

    @asynccontextmanager
    async def map(
        self,
        tasks: Iterable[AnyTask],
        ordered: bool = True,
        *,
        sample: int = 0,
        provider: Provider | str | None = None,
        model: Model | str | None = None,
    ) -> AsyncIterator[AsyncIterator[Record]]:
        """Run one sample of each task, and hand back the records one by one.

        Args:
            tasks: They are read lazily, so there may be any number.
            ordered: Whether records come in the order of `tasks`, or as they finish.
            sample: The number that their records get.
            provider: The endpoint and key for these agents, in place of the runner's.
            model: Their model and sampling, in place of the runner's.

        Returns:
            A block for `async with`, which yields an async iterator. Leaving it aborts the samples that it
            has started.

        Raises:
            ValueError: A task cannot be used with the runner's options.
            SetupError: No worker or sandbox can be set up.
        """
        window = Window(tasks, self._thread.config.slots, ordered=ordered)
        try:
            yield _Records(window, lambda task: self._thread.submit(task, sample, provider, model))
        finally:
            window.cancel()
            for call in window.calls:
                await _done_whatever_happens(call.over)


class _Records(AsyncIterator[Record]):
    def __init__(self, window: Window, submit: Callable[[AnyTask], SampleCall]) -> None:
        self._window, self._submit = window, submit
        self._watched: set[Future[Record]] = set()
        self._wake: Callable[[], None] = lambda: None

    async def __anext__(self) -> Record:
        while self._window.fill(self._submit):
            changed, self._wake = _event()
            for future in set(self._window.unfinished) - self._watched:
                self._watched.add(future)
                future.add_done_callback(lambda _: self._wake())
            finished = self._window.take()
            if finished:
                self._watched.discard(finished)
                return finished.result()
            await changed.wait()
        raise StopAsyncIteration


@with_options(RunnerOptions)
@asynccontextmanager
async def open_runner(
    provider: Provider | str, model: Model | str, **options: Unpack[RunnerOptions]
) -> AsyncIterator[AsyncRunner]:
    """Start a runner, under trio or asyncio.

    Args:
        provider: Where the model is served, or the name of a provider.
        model: The model that the agents use, unless a call names another.

    Returns:
        A block for `async with`, which yields the runner. Its end aborts whatever still runs.

    Raises:
        TypeError: An option is unknown or has the wrong type.
        ValueError: An option cannot be used.
        SetupError: Node or Pi cannot be set up.
    """
    runner = AsyncRunner()
    thread = runner._thread = RunnerThread(provider, model, options)
    try:
        await _done(thread.opened)
        thread.opened.result()
        yield runner
    finally:
        thread.close()
        await _done_whatever_happens(thread.closed)


def _event() -> tuple[trio.Event | asyncio.Event, Callable[[], None]]:
    """An event of the caller's loop, and a function that sets it from any thread."""
    event: trio.Event | asyncio.Event
    set_soon: Callable[[], object]
    if trio.lowlevel.in_trio_task():
        event = trio.Event()
        set_soon = partial(trio.lowlevel.current_trio_token().run_sync_soon, event.set)
    else:
        event = asyncio.Event()
        set_soon = partial(asyncio.get_running_loop().call_soon_threadsafe, event.set)

    def wake() -> None:
        with suppress(RuntimeError):  # the loop has ended
            set_soon()

    return event, wake


async def _done(future: Future[Any]) -> None:
    event, wake = _event()
    future.add_done_callback(lambda _: wake())
    await event.wait()


async def _done_whatever_happens(future: Future[Any]) -> None:
    """Wait in a task that is being cancelled. asyncio cancels only once, and needs no shield."""
    if trio.lowlevel.in_trio_task():
        with trio.CancelScope(shield=True):
            await _done(future)
    else:
        await _done(future)
