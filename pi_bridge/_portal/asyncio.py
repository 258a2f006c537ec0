"""The portal from an asyncio loop to the core on the background thread, and back for callbacks."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, TypeVar, TypeVarTuple

import trio

from pi_bridge._core.runs.callbacks import awaited, in_thread, is_async
from pi_bridge._core.supervisor import Supervisor
from pi_bridge._portal import loop
from pi_bridge._portal.loop import PortalCall
from pi_bridge._portal.portal import Portal

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class AsyncioPortal(Portal):
    _home: asyncio.AbstractEventLoop
    _loop: loop.Loop

    async def call(self, fn: Callable[[*Ts], Awaitable[T]], *args: *Ts) -> T:
        over, home = asyncio.Event(), asyncio.get_running_loop()

        def notify() -> None:
            with suppress(RuntimeError):  # the asyncio loop has closed
                home.call_soon_threadsafe(over.set)

        call = PortalCall(partial(fn, *args), notify)
        self._loop.start(call)
        try:
            await over.wait()
        except asyncio.CancelledError:
            self._loop.soon(call.scope.cancel)
            await over.wait()  # if this is cancelled too, the call unwinds unattended
            raise
        return call.unwrap()

    async def call_back(self, fn: Callable[[], Any]) -> Any:
        value = fn() if is_async(fn) else await in_thread(fn)
        if not inspect.isawaitable(value):
            return value
        done, token = trio.Event(), trio.lowlevel.current_trio_token()
        future = asyncio.run_coroutine_threadsafe(awaited(value, asyncio.CancelledError), self._home)
        future.add_done_callback(lambda _: token.run_sync_soon(done.set))
        try:
            await done.wait()
        finally:
            with suppress(RuntimeError):  # the asyncio loop has closed
                future.cancel()
        return future.result()

    def soon(self, fn: Callable[[], object]) -> None:
        self._loop.soon(fn)

    @asynccontextmanager
    async def open_supervisor(self) -> AsyncIterator[Supervisor]:
        self._home, self._loop = asyncio.get_running_loop(), loop.current()
        supervisor = Supervisor(self._loop.supervisor)
        supervisor.asyncio_loop = self._home
        try:
            await self.call(supervisor.open)
            yield supervisor
        finally:
            self.soon(supervisor.begin_close)
            await self.call(supervisor.close)
