"""Ownership: everything that is open lives at a site, and a site closes its residents before it closes."""

import abc
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

import trio

from pi_bridge._core.runs.family import calling
from pi_bridge._core.runs.meter import Budget
from pi_bridge._core.runs.throttle import Throttles
from pi_bridge._core.workers.fleet import Fleet
from pi_bridge.errors import SessionClosedError


class Resident(abc.ABC):
    """Closes once, in the background, however many ask for it and whether or not they are cancelled."""

    def __init__(self, site: "Site") -> None:
        self.site = site
        self.closing = False
        self.closed = trio.Event()

    def shut(self) -> None:
        """Begin to close."""
        if self.closing:
            return
        self.closing = True
        if self in self.site.residents:
            self.site.spawn(self._close)
        else:
            self.closed.set()

    async def close(self) -> None:
        self.shut()
        await outlast(self.closed)

    def _move_in(self) -> None:
        if self.site.closing or self.closing:
            raise SessionClosedError(f"The {self.site.name} is closed.")
        self.site.residents[self] = None

    def _move_out(self) -> None:
        self.site.residents.pop(self, None)
        self.closed.set()

    async def _close(self) -> None:
        try:
            await self._wind_down()
        finally:
            self._move_out()

    @abc.abstractmethod
    async def _wind_down(self) -> None: ...


class Site(Resident):
    """What sessions share: workers, a budget and throttles. A pool is one, and so is a session's block."""

    def __init__(self, within: "Site | trio.Nursery", name: str = "session") -> None:
        super().__init__(within if isinstance(within, Site) else self)
        self.name = name
        self.residents: dict[Resident, None] = {}
        self.fleet = Fleet(self.spawn)
        self.budget = Budget()
        self.throttles = Throttles()
        self._nursery: trio.Nursery = within._nursery if isinstance(within, Site) else within

    async def open(self) -> None:
        self._move_in()

    def spawn(self, duty: Callable[[], Awaitable[object]]) -> None:
        """Only closing ends a duty, so that a cancelled program still winds down in order."""
        self._nursery.start_soon(_shielded, duty, name=duty)

    async def _wind_down(self) -> None:
        # Newest first, so that no queued task starts in the place of an aborted one.
        residents = [resident for resident in reversed(self.residents) if resident is not self]
        for resident in residents:
            resident.shut()
        for resident in residents:
            await resident.closed.wait()
        await self.fleet.close()


@asynccontextmanager
async def open_site() -> AsyncIterator[Site]:
    """The outermost site, in a nursery of its own. The body's exception comes out as itself."""
    raised: BaseException | None = None
    try:
        async with trio.open_nursery() as nursery:
            site = Site(nursery)
            await site.open()
            try:
                yield site
            except BaseException as error:
                raised = error
                nursery.cancel_scope.shield = True  # or a Cancelled could take its place
            site.shut()
    except BaseExceptionGroup as group:
        # Ctrl-C lands in whatever runs: an async tool, or the wait for the close.
        if group.split((KeyboardInterrupt, trio.Cancelled))[1] or not group.subgroup(KeyboardInterrupt):
            raise
        raised = KeyboardInterrupt()
    if raised:
        raise raised


async def outlast(done: trio.Event) -> None:
    """Wait even when cancelled; but not in a tool, whose own run may be what has to end first."""
    with trio.CancelScope(shield=calling.get() is None):
        await done.wait()


@trio.lowlevel.enable_ki_protection
async def _shielded(duty: Callable[[], Awaitable[object]]) -> None:
    with trio.CancelScope(shield=True):
        await duty()
