"""Keeps the loop's turns short, so that an abort or a frame never waits behind hundreds of starts."""

import trio

_lock: trio.lowlevel.RunVar[trio.Lock | None] = trio.lowlevel.RunVar("own turn", None)


async def own_turn() -> None:
    """Return in a turn of the loop in which no other caller does. Callers keep their order."""
    lock = _lock.get()
    if lock is None:
        lock = trio.Lock()
        _lock.set(lock)
    async with lock:  # taking it ends this turn, and its next holder wakes in a later one
        pass
