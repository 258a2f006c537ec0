"""Runs Pi in a sandbox that another harness owns, on workers that all its trials share."""

import asyncio
import contextvars
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any

import attrs

from pi_bridge import AsyncEnvironment, AsyncPool, Model, Provider, RunResult, Task, aio, models
from pi_bridge.journal import Journal, TaskLog
from pi_bridge.sandbox import RemoteSandbox

# The harness decides how many trials run at once, and their clocks run while they wait for a slot.
_MOST_WORKERS, _SESSIONS_PER_WORKER = 4, 200
_ABORT_SECONDS = 0.1

Exec = Callable[[str], Coroutine[Any, Any, tuple[int, str]]]


class HarnessSandbox(RemoteSandbox):
    """A sandbox that is running already. Its files and processes stay, for the harness to grade."""

    workdir = "."
    async_library = "asyncio"
    _is_external = True

    def __init__(self, exec: Exec) -> None:
        # A harness keeps what belongs to a trial, such as its variables, in the context of its task.
        self._exec, self._context = exec, contextvars.copy_context()

    def start(self) -> None:
        pass

    async def exec(self, handle: None, command: str) -> tuple[int, str]:
        return await asyncio.create_task(self._exec(command), context=self._context.copy())

    def stop(self, handle: None) -> None:
        pass


def connect(provider: str, model: Model, base_url: str | None, api_key: str | None) -> tuple[Provider, Model]:
    """Turn a harness's PROVIDER/MODEL into ours. It blocks, as it may have to install Pi."""
    listed = {(each.provider, each.name) for each in models.search(model.name)}
    if (provider, model.name) in listed or not base_url:
        return Provider.named(provider, base_url=base_url, api_key=api_key), model
    # For a server of the user's own, harnesses name a provider only to choose the API.
    if provider == "anthropic" and not model.api_format:
        model = attrs.evolve(model, api_format="anthropic")
    return Provider(base_url, api_key or ""), model


@attrs.frozen
class Workers:
    """A pool that lasts as long as the event loop, since a harness does not tell an agent of its end."""

    pool: AsyncPool
    journal: Journal

    @asynccontextmanager
    async def environment(self, exec: Exec) -> AsyncIterator[AsyncEnvironment]:
        async with self.pool.environment(sandbox=HarnessSandbox(exec), baseline=False) as env:
            yield env

    async def run(self, task: Task[Any], report: Callable[[RunResult[Any], TaskLog | None], None]) -> None:
        """Run a task. A harness's time limit cancels this, so `report` gets the work so far even then."""
        key = str(task.id)
        running = asyncio.create_task(self.pool.run(task, key=key))
        try:
            await asyncio.wait([running])
        finally:
            while not running.done():  # an abort misses a task that has yet to reach the pool
                self.pool.abort(key)
                await asyncio.wait([running], timeout=_ABORT_SECONDS)
            log = await asyncio.to_thread(self.journal.read, key)
            self.journal.discard(key)
            report(running.result(), log)


_Key = tuple[asyncio.AbstractEventLoop, Provider | str, Model | str]
_opening: dict[_Key, asyncio.Future[Workers]] = {}
_holders: set[asyncio.Task[None]] = set()


async def shared_workers(provider: Provider | str, model: Model | str) -> Workers:
    loop = asyncio.get_running_loop()
    key = (loop, provider, model)
    if key not in _opening:
        _opening[key] = loop.create_future()
        holder = loop.create_task(_hold(key), context=contextvars.Context())
        _holders.add(holder)
        holder.add_done_callback(_holders.discard)
    return await asyncio.shield(_opening[key])


async def _hold(key: _Key) -> None:
    """Keep a pool open until the end of its event loop cancels this."""
    (_, provider, model), opening = key, _opening[key]
    size = min(_MOST_WORKERS, os.cpu_count() or 1)
    try:
        with tempfile.TemporaryDirectory(prefix="pi-bridge-journal-") as folder:
            async with aio.open_pool(provider, model, size, _SESSIONS_PER_WORKER, journal=folder) as pool:
                opening.set_result(Workers(pool, Journal(folder)))
                await asyncio.Event().wait()
    except Exception as error:
        if opening.done():
            raise
        opening.set_exception(error)
    finally:
        del _opening[key]
