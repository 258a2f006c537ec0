"""A run's events on their way to one reader."""

from collections import deque
from collections.abc import Callable, Iterable

import trio

from pi_bridge._core.records import Deltas, RunRecord
from pi_bridge.types import DetailedEvent, ResponseEvent

Item = ResponseEvent | Callable[[], None]
"""An event, or a callback that has to run on the reader's thread."""

MAX_UNREAD = 1000
MAX_UNREAD_OUTPUT = 2**20
"""Characters of commands' output."""


class EventQueue:
    """Putting never waits. A reader that lags holds up only its own run's next model request.

    The reader pops from `unread`, on any thread, and waits when that is empty. Waiting takes nothing,
    so an interrupted wait loses nothing.
    """

    def __init__(self) -> None:
        self.unread: deque[Item] = deque()
        self._output = 0
        self._ended = False
        self._error: BaseException | None = None
        self._reader = trio.lowlevel.ParkingLot()
        self._writers = trio.lowlevel.ParkingLot()

    def put(self, items: Iterable[Item]) -> None:
        self.unread.extend(items)
        self._reader.unpark_all()

    def receive(self, record: RunRecord, *, detailed: bool) -> None:
        """Queue the public events of a record."""
        event = record.event
        if isinstance(event, Deltas):
            self.put(map(event.kind, event.pieces))
        elif isinstance(event, ResponseEvent) and (detailed or not isinstance(event, DetailedEvent)):
            if event.type == "tool_output":
                self._output += len(event.delta)
            self.put((event,))

    def end(self, error: BaseException | None = None) -> None:
        self._ended, self._error = True, error
        self._reader.unpark_all()

    async def wait(self) -> bool:
        """Wait for something to read. At the end, return False, or raise the run's error if it had one."""
        self._output = 0
        self._writers.unpark_all()
        while not self.unread and not self._ended:
            await self._reader.park()
        if not self.unread and self._error:
            error, self._error = self._error, None
            raise error
        return bool(self.unread)

    async def caught_up(self) -> None:
        """Wait until the reader no longer lags far behind."""
        while len(self.unread) > MAX_UNREAD or self._output > MAX_UNREAD_OUTPUT:
            await self._writers.park()


def without_void_deltas(events: Iterable[ResponseEvent]) -> list[ResponseEvent]:
    """Drop the deltas of each try that was started again."""
    kept: list[ResponseEvent] = []
    start = 0  # of the current try
    for event in events:
        if event.type == "retry":
            kept[start:] = [each for each in kept[start:] if not each.type.endswith("_delta")]
        kept.append(event)
        if not event.type.endswith("_delta") and (event.type != "request" or not event.error):
            start = len(kept)
    return kept
