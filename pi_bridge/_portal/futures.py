"""A pool's job as a `concurrent.futures.Future`."""

from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from pi_bridge._core.pools.job import PoolJob
from pi_bridge._portal.loop import Loop
from pi_bridge.types import RunResult


async def submit(loop: Loop, job: PoolJob, future: "Future[RunResult[Any]]") -> None:
    """Queue a job, and tie it to a future.

    The future stays pending until it is settled, because a running one could not be cancelled.
    """
    abort = [job.begin_close]  # emptied at the end, so that a future that is kept holds only its result

    def pass_on_cancel(_: object) -> None:
        if future.cancelled():
            future.set_running_or_notify_cancel()  # or wait() and as_completed() would miss it
            for begin_close in abort:
                loop.soon(begin_close)
        abort.clear()

    future.add_done_callback(pass_on_cancel)
    job.on_done.append(partial(_settle_off_loop, future))
    job.submit()


def _settle_off_loop(future: "Future[RunResult[Any]]", job: PoolJob) -> None:
    """Settle the future on a thread, since its callbacks are the user's and may block."""

    def settle() -> None:
        with suppress(InvalidStateError):  # its owner has cancelled it
            try:
                result = job.outcome()
            except Exception as error:
                future.set_exception(error)
            else:
                future.set_result(result)

    try:
        trio.lowlevel.start_thread_soon(settle, lambda _: None)
    except RuntimeError:  # at exit, no thread can start
        settle()
