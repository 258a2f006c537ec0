"""Gets the images of samples in time, and keeps them within the engine's disk.

An image is fetched only when there is room for it beside a reserve for the agents. To make room, images go
that this run fetched and that no sample wants. If there are none, the fetch waits for samples to end.

An image's size is known only afterwards. So a fetch beside working samples is stopped when it has used up
half of the reserve, and is then made alone: when no sample works, and none may begin.
"""

import logging
import math
import os
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeVar

import attrs
import trio

from pi_bridge import Container
from pi_bridge.batch._task.task import BatchTask
from pi_bridge.batch._trial.outcomes import is_no_space
from pi_bridge.errors import ImageError, PiError
from pi_bridge.sandbox._container.store import Engine, ImageStore, Room, Wanted, wanted_by

T = TypeVar("T")

_RESERVE_SHARE, _MOST_RESERVED = 0.2, 20 * 2**30
_LEAST_MARGIN = 2**30
"""What a fetch may write before it has been noticed and stopped."""
_FASTEST_BYTES_A_SECOND = 2**30
_LEAST_PAUSE_SECONDS = 0.5
_FEW_FETCHES = 4
_MOST_FETCHES = max(_FEW_FETCHES, os.cpu_count() or 1)
_WATCH_SECONDS = 30
_SHORT = "The container engine's disk is short of room, so this run removes the images it is done with."


def by_image(tasks: Iterable[BatchTask]) -> list[list[BatchTask]]:
    """Group the tasks that have the same image. Those that name none are one group."""
    groups: dict[str, list[BatchTask]] = {}
    for task in tasks:
        sources = [(task.container or {}).get(name) for name in ("image", "build", "compose")]
        groups.setdefault(repr(sources), []).append(task)
    return list(groups.values())


class Need:
    """The images of some containers, and the samples that want them."""

    def __init__(self, containers: tuple[Container, ...]) -> None:
        self.containers = containers
        self.wanted: list[Wanted] = []
        self.coming = self.running = 0
        self.has_begun = False
        """Whether a running one has got them, and may be writing to the disk."""
        self.getting = trio.Lock()


@attrs.frozen(eq=False)
class _Fetch:
    engine: Engine
    alone: bool
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)


@asynccontextmanager
async def open_images(run: str | None) -> AsyncIterator["Images"]:
    """Manage images during a block, which must raise nothing but a cancellation.

    `run` names a run that can be resumed.
    """
    async with trio.open_nursery() as nursery:
        images = Images(ImageStore(run), nursery)
        nursery.start_soon(images.watch)
        nursery.start_soon(images.limit_fetches)
        yield images
        nursery.cancel_scope.cancel()
    await images.leave()


class Images:
    def __init__(self, store: ImageStore, nursery: trio.Nursery) -> None:
        self._store, self._nursery = store, nursery
        self._needs: dict[tuple[Container, ...], Need] = {}
        self._waiting: list[Need] = []
        self._fetches: set[_Fetch] = set()
        self._was_short = False
        self._changed = trio.Event()
        self._deciding = trio.Lock()
        """No image is found to be there while one is being removed."""

    @contextmanager
    def needed(self, containers: Sequence[Container]) -> Iterator[Need]:
        """Keep these images while a sample runs. `get` fetches them."""
        need = self._need(containers)
        self._count(need, running=1)
        try:
            yield need
        finally:
            self._count(need, running=-1)

    def ahead_of(
        self, jobs: Iterable[T], containers_of: Callable[[T], Sequence[Container]], count: int
    ) -> Iterator[T]:
        """Pass the jobs on, and meanwhile fetch the images of the next `count`."""
        window: deque[tuple[T, Need]] = deque()
        passed_on: deque[Need] = deque()

        def next_job() -> T:
            job, need = window.popleft()
            passed_on.append(need)
            if len(passed_on) > 2:  # the last may wait for a slot, and the one before has yet to start
                self._count(passed_on.popleft(), coming=-1)
            return job

        try:
            for job in jobs:
                need = self._need(containers_of(job))
                if need.containers and not need.coming:
                    self._nursery.start_soon(self._get_quietly, need)
                self._count(need, coming=1)
                window.append((job, need))
                if len(window) > count:
                    yield next_job()
            while window:
                yield next_job()
        finally:
            for need in (*passed_on, *(need for _, need in window)):
                self._count(need, coming=-1)

    async def get(self, need: Need) -> None:
        """Fetch the images, and wait until a sample may begin. Raises what `Container.prepare` does."""
        await self._get(need)
        while True:
            changed, fetches = self._changed, set(self._fetches)
            if any(each.alone for each in fetches) or await self._spare_bytes(fetches) <= 0:
                await changed.wait()
            elif not any(each.alone for each in self._fetches):
                break
        need.has_begun = True
        self._notify()

    async def limit_fetches(self) -> None:
        """Stop the fetches before they take the room that working samples need."""
        while True:
            fetches = {each for each in self._fetches if not each.alone}
            if not fetches or not any(need.has_begun for need in self._needs.values()):
                await self._changed.wait()
                continue
            spare = await self._spare_bytes(fetches)
            if spare <= 0:
                for each in fetches:
                    each.scope.cancel()
            await trio.sleep(max(_LEAST_PAUSE_SECONDS, min(spare / _FASTEST_BYTES_A_SECOND, _WATCH_SECONDS)))

    async def watch(self) -> None:
        """Keep up the reserve as the agents use it."""
        while True:
            await trio.sleep(_WATCH_SECONDS)
            for engine in self._store.engines:
                async with self._deciding:
                    await self._make_room(engine, 0, self._all_wanted())

    async def leave(self) -> None:
        """Remove the run's images if the disk was short, as they would keep the next run from having room."""
        if self._was_short:
            for engine in self._store.engines:
                while await _in_thread(self._store.remove_one, engine, ()):
                    pass

    async def _get_quietly(self, need: Need) -> None:
        with suppress(PiError):  # the sample will try for itself
            await self._get(need)

    async def _get(self, need: Need) -> None:
        if not need.containers:
            return
        async with need.getting:
            try:
                if await self._fetch(need, all_room=False):
                    return
            except ImageError as error:
                if not is_no_space(error):
                    raise
            await self._fetch(need, all_room=True)  # it is larger than any so far

    async def _fetch(self, need: Need, *, all_room: bool) -> bool:
        """Fetch the images that are missing. Returns false if that was stopped for lack of room."""
        async with self._deciding:
            need.wanted = need.wanted or await _in_thread(wanted_by, need.containers)
            if not await _in_thread(self._store.missing, need.wanted):
                return True
        missing, fetch = await self._wait_for_room(need, all_room=all_room)
        if not fetch:
            return True
        self._fetches.add(fetch)
        try:
            with fetch.scope:
                await _in_thread(self._store.fetch, missing)
        finally:
            self._fetches.remove(fetch)
            self._notify()
        return not fetch.scope.cancelled_caught

    async def _wait_for_room(self, need: Need, *, all_room: bool) -> tuple[list[Wanted], _Fetch | None]:
        """Wait until a fetch may start, and return it with the images that are still missing by then.

        Samples that have begun go first.
        """
        self._waiting.append(need)
        self._notify()
        try:
            while need.running or need.coming:
                changed = self._changed
                if need is min(self._waiting, key=lambda each: not each.running):
                    async with self._deciding:
                        missing = await _in_thread(self._store.missing, need.wanted)
                        if not missing:
                            break
                        fetch = await self._admit(need, missing, all_room=all_room)
                        if fetch:
                            return missing, fetch
                await changed.wait()
            return [], None
        finally:
            self._waiting.remove(need)
            self._notify()

    async def _admit(self, need: Need, missing: list[Wanted], *, all_room: bool) -> _Fetch | None:
        """Make room for a fetch and return it, or return `None` if it has to wait."""
        engine, fetching = missing[0].engine, len(self._fetches)
        most = _MOST_FETCHES if self._store.largest else _FEW_FETCHES
        if fetching >= most or any(each.alone for each in self._fetches):
            return None
        count = len(missing) + min(fetching, _FEW_FETCHES - 1)  # no image goes for the sake of more
        if not all_room:
            room = await self._make_room(engine, count, self._all_wanted())
            if room is None or (self._fits(room, len(missing) + fetching) and _spare(room) > 0):
                return _Fetch(engine, alone=False)
        at_work = any(each.running and each not in self._waiting for each in self._needs.values())
        if at_work or self._fetches or not need.running:
            return None
        # Nothing will end and make room, so it gets all that there is, and the reserve is given up.
        await self._make_room(engine, math.inf if all_room else count, need.wanted)
        return _Fetch(engine, alone=True)

    async def _spare_bytes(self, fetches: set[_Fetch]) -> float:
        """How much these may still write beside working samples."""
        rooms = [await _in_thread(self._store.room, engine) for engine in {each.engine for each in fetches}]
        return min((_spare(room) for room in rooms if room), default=math.inf)

    async def _make_room(self, engine: Engine, count: float, keep: Sequence[Wanted]) -> Room | None:
        """Remove images until `count` more fit, or none is left to remove. Returns the room then."""
        while True:
            room = await _in_thread(self._store.room, engine)
            if count != math.inf and (room is None or self._fits(room, count)):
                return room
            if not await _in_thread(self._store.remove_one, engine, keep):
                return room
            if not self._was_short:
                self._was_short = True
                logging.getLogger("pi_bridge").warning(_SHORT)

    def _fits(self, room: Room, count: float) -> bool:
        """Whether `count` more images fit. Each counts twice, since its download takes room too."""
        return room.free > _reserve(room) + 2 * self._store.largest * count

    def _all_wanted(self) -> list[Wanted]:
        return [each for need in self._needs.values() for each in need.wanted]

    def _need(self, containers: Sequence[Container]) -> Need:
        return self._needs.setdefault(tuple(containers), Need(tuple(containers)))

    def _count(self, need: Need, *, coming: int = 0, running: int = 0) -> None:
        need.coming += coming
        need.running += running
        if not need.running:
            need.has_begun = False
        if not need.coming and not need.running:
            del self._needs[need.containers]
        self._notify()

    def _notify(self) -> None:
        self._changed.set()
        self._changed = trio.Event()


def _reserve(room: Room) -> float:
    return min(room.usable * _RESERVE_SHARE, _MOST_RESERVED)


def _spare(room: Room) -> float:
    return room.free - max(_reserve(room) / 2, _LEAST_MARGIN)


async def _in_thread(work: Callable[..., T], *arguments: Any) -> T:
    return await trio.to_thread.run_sync(work, *arguments, limiter=trio.CapacityLimiter(1))
