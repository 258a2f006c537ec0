"""Ownership: everything that is open has a supervisor, which closes its children before itself."""

import abc
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import trio

from pi_bridge._core.runs.meter import Budget
from pi_bridge._core.runs.subagents import calling
from pi_bridge._core.runs.throttle import Throttles
from pi_bridge._core.workers.fleet import Fleet
from pi_bridge._environment.environment import EnvironmentSpec, LiveEnvironment
from pi_bridge.errors import SessionClosedError

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop


class Managed(abc.ABC):
    """Closes once, in the background, however many ask for it and whether or not they are cancelled."""

    def __init__(self, supervisor: "Supervisor") -> None:
        self.supervisor = supervisor
        self.closing = False
        self.closed = trio.Event()

    def begin_close(self) -> None:
        """Begin to close."""
        if self.closing:
            return
        self.closing = True
        if self in self.supervisor.children:
            self.supervisor.spawn(self._close)
        else:
            self.closed.set()

    async def close(self) -> None:
        self.begin_close()
        await wait_shielded(self.closed)

    def _register(self) -> None:
        if self.supervisor.closing or self.closing:
            raise SessionClosedError(f"The {self.supervisor.name} is closed.")
        self.supervisor.children[self] = None

    def _unregister(self) -> None:
        self.supervisor.children.pop(self, None)
        self.closed.set()

    async def _close(self) -> None:
        try:
            await self._shut_down()
        finally:
            self._unregister()

    @abc.abstractmethod
    async def _shut_down(self) -> None: ...


class Supervisor(Managed):
    """Owns sessions and what they share: workers, a budget and throttles. A pool is one."""

    def __init__(self, within: "Supervisor | trio.Nursery", name: str = "session") -> None:
        super().__init__(within if isinstance(within, Supervisor) else self)
        self.name = name
        self.children: dict[Managed, None] = {}
        self.fleet = Fleet(self.spawn)
        self.budget = Budget()
        self.throttles = Throttles()
        self.asyncio_loop: AbstractEventLoop | None = (
            within.asyncio_loop if isinstance(within, Supervisor) else None
        )
        """The program's own, if it uses the asyncio API."""
        self._nursery: trio.Nursery = within._nursery if isinstance(within, Supervisor) else within

    async def open(self) -> None:
        self._register()

    def new_environment(self, spec: EnvironmentSpec) -> LiveEnvironment:
        return LiveEnvironment(spec, self.fleet.scratch, self.spawn, self.asyncio_loop)

    def spawn(self, work: Callable[[], Awaitable[object]]) -> None:
        """Start a background task. It is shielded, so that a cancelled program still closes in order."""
        self._nursery.start_soon(_shielded, work, name=work)

    async def _shut_down(self) -> None:
        # Newest first, so that no queued task starts in the place of an aborted one.
        children = [child for child in reversed(self.children) if child is not self]
        for child in children:
            child.begin_close()
        for child in children:
            await child.closed.wait()
        await self.fleet.close()


@asynccontextmanager
async def open_supervisor() -> AsyncIterator[Supervisor]:
    """The outermost supervisor, in a nursery of its own. The body's exception comes out as itself."""
    raised: BaseException | None = None
    try:
        async with trio.open_nursery() as nursery:
            supervisor = Supervisor(nursery)
            await supervisor.open()
            try:
                yield supervisor
            except BaseException as error:
                raised = error
                nursery.cancel_scope.shield = True  # or a Cancelled could take its place
            supervisor.begin_close()
    except BaseExceptionGroup as group:
        # Ctrl-C lands in whatever runs: an async tool, or the wait for the close.
        _, others = group.split((KeyboardInterrupt, trio.Cancelled))
        if others or not group.subgroup(KeyboardInterrupt):
            raise
        raised = KeyboardInterrupt()
    if raised:
        raise raised


async def wait_shielded(done: trio.Event) -> None:
    """Wait even when cancelled; but not in a tool, whose own run may be what has to end first."""
    with trio.CancelScope(shield=calling.get() is None):
        await done.wait()


@trio.lowlevel.enable_ki_protection
async def _shielded(work: Callable[[], Awaitable[object]]) -> None:
    with trio.CancelScope(shield=True):
        await work()
