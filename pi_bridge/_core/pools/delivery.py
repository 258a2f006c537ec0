"""Hands a task's events to `on_event`, in order, without letting it harm the task."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import trio

from pi_bridge._core.runs.callbacks import Caller, ListenerErrors
from pi_bridge._core.runs.events import EventQueue
from pi_bridge._core.runs.run import Run
from pi_bridge.types import Task
from pi_bridge.types._task import OnEvent

_GRACE_SECONDS = 2


@asynccontextmanager
async def delivering(
    run: Run, task: Task[Any], on_event: OnEvent | None, caller: Caller, aborted: trio.CancelScope
) -> AsyncIterator[None]:
    """Deliver the run's events while the block runs, and at its end wait for the rest.

    That wait is short after an abort, or if `on_event` is stuck and the time limit has passed.
    """
    if not on_event or not run.events:
        yield
        return
    delivered = trio.Event()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(_deliver, run.events, partial(on_event, task), caller, delivered)
        yield
        run.events.end()
        while not delivered.is_set():
            unread = len(run.events.unread)
            was_aborted, overdue = aborted.cancel_called, trio.current_time() >= run.deadline
            with trio.move_on_after(_GRACE_SECONDS if was_aborted or overdue else 0.1):
                await delivered.wait()
            if was_aborted or (overdue and len(run.events.unread) == unread):
                break
        nursery.cancel_scope.cancel()


async def _deliver(
    events: EventQueue, on_event: "partial[object]", caller: Caller, delivered: trio.Event
) -> None:
    errors = ListenerErrors()
    while events.unread or await events.wait():
        with errors:
            await caller(partial(on_event, events.unread.popleft()))
    delivered.set()
