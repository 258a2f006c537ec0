"""The background loop. It starts when first needed, closes everything at exit, and is forgotten in a fork."""

import atexit
import contextvars
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Generic, TypeVar, TypeVarTuple

import trio

from pi_bridge._core.supervisor import Supervisor, open_supervisor
from pi_bridge.errors import SessionClosedError

T = TypeVar("T")
Ts = TypeVarTuple("Ts")

_EXIT_SECONDS = 30
# A signal that lands on another thread does not wake a waiting one.
_SIGNAL_POLL_SECONDS = 0.1


class PortalCall(Generic[T]):
    """One call of an async function on the loop. `notify` is called there when it is over, come what may."""

    def __init__(self, work: Callable[[], Awaitable[T]], notify: Callable[[], object]) -> None:
        self.scope = trio.CancelScope()
        self.begun = self.over = False
        self._work, self._notify = work, notify
        self._values: list[T] = []
        self._error: Exception | None = None

    async def run(self) -> None:
        try:
            with self.scope:
                self._values.append(await self._work())
        except Exception as error:
            self._error = error
        finally:
            self.end()

    def cancel(self) -> None:
        """Cancel the call. If Ctrl-C came before it was handed to the loop, this also ends it."""
        self.scope.cancel()
        if not self.begun:
            self.end()

    def end(self) -> None:
        self.over = True
        self._notify()

    def unwrap(self) -> T:
        if self._values:
            return self._values.pop()
        try:
            raise self._error or SessionClosedError("pi-bridge has shut down.")
        finally:
            self._error = None  # a cycle through the traceback would keep a dropped session open


class Loop:
    supervisor: Supervisor
    _token: trio.lowlevel.TrioToken

    def __init__(self) -> None:
        self._pid = os.getpid()
        self._calls: trio.Nursery | None = None
        self._ready, self._ending = threading.Event(), trio.Event()
        self._thread = threading.Thread(target=self._run, name="pi-bridge", daemon=True)
        self._thread.start()
        self._ready.wait()

    @property
    def running(self) -> bool:
        return self._calls is not None and self._pid == os.getpid()

    def call(self, fn: Callable[[*Ts], Awaitable[T]], *args: *Ts) -> T:
        """Block until `fn` returns. Ctrl-C cancels it and lets it unwind; a second one does not wait."""
        if threading.current_thread() is self._thread:
            raise RuntimeError("The blocking API cannot be used from pi-bridge's own thread.")
        over = threading.Lock()
        over.acquire()
        call = PortalCall(partial(fn, *args), over.release)
        self._check_running()
        try:
            self.start(call)
            while not over.acquire(timeout=_SIGNAL_POLL_SECONDS):
                pass
        except BaseException:
            self.soon(call.cancel)
            over.acquire(timeout=0 if call.over else _EXIT_SECONDS)
            raise
        return call.unwrap()

    def start(self, call: PortalCall[T]) -> None:
        """Start a call without waiting. It runs in a copy of the caller's context."""
        self._check_running()
        try:
            self._token.run_sync_soon(contextvars.copy_context().run, self._begin, call)
        except trio.RunFinishedError:
            call.end()

    def soon(self, fn: Callable[[], object]) -> None:
        """Run `fn` on the loop. This never waits or raises, so a finaliser on any thread may use it."""
        if self.running:
            with suppress(trio.RunFinishedError):
                self._token.run_sync_soon(fn)

    def stop(self) -> None:
        if self.running:
            self.soon(self._ending.set)
            self._thread.join(_EXIT_SECONDS)

    def _check_running(self) -> None:
        if self._pid != os.getpid():
            raise SessionClosedError("This belongs to the process that was forked: open a new one here.")
        if not self.running:
            raise SessionClosedError("pi-bridge has shut down.")

    def _begin(self, call: PortalCall[T]) -> None:
        call.begun = True
        if self._calls:
            self._calls.start_soon(call.run)
        else:
            call.end()

    def _run(self) -> None:
        try:
            trio.run(self._main)
        finally:
            self._ready.set()

    async def _main(self) -> None:
        self._token = trio.lowlevel.current_trio_token()
        async with open_supervisor() as self.supervisor, trio.open_nursery() as calls:
            self._calls = calls
            self._ready.set()
            try:
                await self._ending.wait()
            finally:
                self._calls = None
                self.supervisor.begin_close()
                calls.cancel_scope.cancel()


_lock = threading.Lock()
# In a forked child the parent's loop stays listed: collecting it would run its tasks' clean-up.
_loops: list[Loop] = []


def current() -> Loop:
    with _lock:
        if not _loops or not _loops[-1].running:
            _loops.append(Loop())
        return _loops[-1]


def call(fn: Callable[[*Ts], Awaitable[T]], *args: *Ts) -> T:
    return current().call(fn, *args)


@atexit.register
def _stop() -> None:
    for loop in _loops:
        loop.stop()


def _renew_lock() -> None:
    global _lock
    _lock = threading.Lock()


os.register_at_fork(after_in_child=_renew_lock)
