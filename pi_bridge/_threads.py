"""Blocking work beside the core's loop."""

import threading
from collections.abc import Callable
from typing import TypeVar

import trio

T = TypeVar("T")

_FILE_THREADS = 40
_limiter: trio.lowlevel.RunVar[trio.CapacityLimiter | None] = trio.lowlevel.RunVar("file threads", None)


async def off_loop(work: Callable[[], T], limiter: trio.CapacityLimiter | None = None) -> T:
    """Do file work in a thread, under a limit of its own so that a slow clone holds up no command."""
    if not threading.main_thread().is_alive():  # no thread can start once the interpreter is exiting
        return work()
    shared = _limiter.get()
    if not shared:
        shared = trio.CapacityLimiter(_FILE_THREADS)
        _limiter.set(shared)
    return await trio.to_thread.run_sync(work, limiter=limiter or shared)
