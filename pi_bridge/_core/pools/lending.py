"""Keeps a full pool from waiting for ever on tasks that its own tools have started from threads.

Such a thread does not inherit the tool's context, so its task is not known as a sub-agent. It looks like any
other task from a thread, except that it arrived during a tool call that does not end.
"""

import math
from collections.abc import Awaitable, Callable
from typing import Protocol, cast

import trio

from pi_bridge._core.runs.subagents import MAX_DEPTH, Queued, TaskQueue

_PATIENCE_SECONDS = 2
_POLL_SECONDS = 0.1


class _Holder(Protocol):
    @property
    def in_tool_since(self) -> float: ...


class SlotLender:
    """Starts such tasks out of turn, once every slot has been waiting for a Python tool for a while."""

    def __init__(self, queue: TaskQueue, spawn: Callable[[Callable[[], Awaitable[None]]], None]) -> None:
        self._queue, self._spawn = queue, spawn
        self._arrivals: dict[Queued, float] = {}

    def consider(self, task: Queued) -> None:
        if task in self._queue.queued:
            if not self._arrivals:
                self._spawn(self._watch)
            self._arrivals[task] = trio.current_time()

    async def _watch(self) -> None:
        queue = self._queue
        while self._arrivals:
            await trio.sleep(_POLL_SECONDS)
            since = [cast(_Holder, task).in_tool_since for task in queue.running]
            oldest = min(since, default=math.inf)
            # A task that came before every running tool call cannot have been started by one.
            self._arrivals = {
                task: at for task, at in self._arrivals.items() if task in queue.queued and at >= oldest
            }
            idle = sum(began < trio.current_time() - _PATIENCE_SECONDS for began in since)
            if idle < queue.width:
                continue  # some task is getting on, and will free its slot
            room = min(idle + queue.width, (MAX_DEPTH + 1) * queue.width)
            # The newest first: it is the deepest, and the others may be waiting for it.
            while self._arrivals and len(queue.running) < room:
                queue.start(self._arrivals.popitem()[0])
