"""Calls the methods of a user's sandbox, each where it can run and for a limited time."""

import asyncio
import concurrent.futures
import functools
import inspect
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import trio

from pi_bridge.errors import ExecError

if TYPE_CHECKING:
    from pi_bridge.sandbox import RemoteSandbox

_LIBRARIES = frozenset({"asyncio", "trio"})


class Methods:
    """The methods of one sandbox.

    `loop` is the asyncio loop of the program, if it uses that API: its clients may be bound to it.
    """

    def __init__(self, sandbox: "RemoteSandbox", loop: asyncio.AbstractEventLoop | None = None) -> None:
        self.sandbox, self._loop = sandbox, loop
        self.label = type(sandbox).__name__

    def has(self, name: str) -> bool:
        return self.sandbox._implements(name)

    async def call(self, name: str, *arguments: object, late: Callable[[Any], None] | None = None) -> Any:
        """Call a method, or raise `ExecError` if it fails or hangs.

        `late` gets what a plain method returns after its time is up.
        """
        limit = "start_timeout" if name in ("start", "resume") else "call_timeout"
        seconds = getattr(self.sandbox, limit)
        try:
            with trio.move_on_after(seconds):
                return await self._perform(getattr(self.sandbox, name), arguments, late)
        except Exception as error:
            raise ExecError(f"{self.label}.{name} raised {type(error).__name__}: {error}") from error
        raise ExecError(f"{self.label}.{name} did not return in {seconds:g} seconds, which is its {limit}.")

    async def _perform(
        self, method: Callable[..., Any], arguments: tuple[object, ...], late: Callable[[Any], None] | None
    ) -> Any:
        if inspect.iscoroutinefunction(method):
            value = method(*arguments)
        else:
            value = await _in_thread(functools.partial(method, *arguments), late)
        if not inspect.isawaitable(value):
            return value
        library = self.sandbox.async_library or _library_of(type(self.sandbox), method.__name__)
        if library == "trio":
            return await value
        future = asyncio.run_coroutine_threadsafe(_awaited(value), self._loop or _own_loop(os.getpid()))
        try:
            return await _result(future)
        finally:
            with suppress(RuntimeError):  # the loop has closed
                future.cancel()


async def _in_thread(work: Callable[[], Any], late: Callable[[Any], None] | None) -> Any:
    """Call a function on a thread. Cancellation abandons that, so one that hangs holds up nothing."""
    future: concurrent.futures.Future[Any] = concurrent.futures.Future()

    def perform() -> None:
        try:
            future.set_result(work())
        except BaseException as error:  # sys.exit() in a method must not end the program's other runs
            future.set_exception(error if isinstance(error, Exception) else RuntimeError(repr(error)))

    def hand_over(done: concurrent.futures.Future[Any]) -> None:
        if late and not done.exception():
            threading.Thread(target=late, args=(done.result(),), daemon=False).start()

    threading.Thread(target=perform, name="pi-bridge sandbox", daemon=True).start()
    try:
        return await _result(future)
    except trio.Cancelled:
        future.add_done_callback(hand_over)
        raise


async def _result(future: concurrent.futures.Future[Any]) -> Any:
    done, token = trio.Event(), trio.lowlevel.current_trio_token()

    def wake(_: object) -> None:
        with suppress(trio.RunFinishedError):
            token.run_sync_soon(done.set)

    future.add_done_callback(wake)
    await done.wait()
    return future.result()


async def _awaited(value: Awaitable[Any]) -> Any:
    try:
        return await value
    except SystemExit as error:  # it would end the whole event loop
        raise RuntimeError(repr(error)) from error


_starting_loop = threading.Lock()
_loops: dict[int, asyncio.AbstractEventLoop] = {}


def _own_loop(pid: int) -> asyncio.AbstractEventLoop:
    """One loop for the life of the process, so that a client made by one call works in the next."""
    with _starting_loop:
        if pid not in _loops:
            loop = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name="pi-bridge asyncio", daemon=True).start()
            _loops[pid] = loop
        return _loops[pid]


@functools.cache
def _library_of(kind: type, name: str) -> str:
    """Infer whether an async method needs trio or asyncio, from the names in its code.

    Nothing but running a coroutine tells which library it needs, and `start` cannot be tried twice.
    """
    every_method = (member for base in kind.__mro__ for member in vars(base).values())
    named = _named_by(getattr(kind, name, None)) or set[str]().union(*map(_named_by, every_method))
    return "trio" if "trio" in named else "asyncio"


def _named_by(method: object) -> set[str]:
    if not inspect.isfunction(method):
        return set()
    function = inspect.unwrap(method)
    names = function.__code__.co_names
    used = (function.__globals__[name] for name in names if name in function.__globals__)
    homes = (each.__name__ if inspect.ismodule(each) else getattr(each, "__module__", "") for each in used)
    return {*names, *(str(home).partition(".")[0] for home in homes)} & _LIBRARIES
