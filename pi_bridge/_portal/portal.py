"""The way from the user's event loop into the core."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, TypeVar, TypeVarTuple

import trio

from pi_bridge._core.runs.callbacks import on_trio
from pi_bridge._core.supervisor import Supervisor, open_supervisor

T = TypeVar("T")
Ts = TypeVarTuple("Ts")


class Portal:
    """The portal for trio, which has nothing to cross: the core runs on the user's own loop."""

    async def call(self, fn: Callable[[*Ts], Awaitable[T]], *args: *Ts) -> T:
        """Await `fn` on the core's loop. A cancellation reaches it, and waits until it has unwound."""
        return await fn(*args)

    async def call_back(self, fn: Callable[[], Any]) -> Any:
        """Run a user's function for the core. This is the core's `Caller`."""
        return await on_trio(fn)

    def soon(self, fn: Callable[[], object]) -> None:
        """Run `fn` on the core's loop, even when the caller is cancelled."""
        fn()

    def open_supervisor(self) -> AbstractAsyncContextManager[Supervisor]:
        if not trio.lowlevel.in_trio_task():
            raise RuntimeError("This is the API for trio. Under asyncio, import it from pi_bridge.aio.")
        return open_supervisor()
