"""Runs users' functions. Each façade picks a `Caller`, which says where."""

import inspect
import logging
import math
from collections.abc import Awaitable, Callable
from typing import Any

import trio

Caller = Callable[[Callable[[], Any]], Awaitable[Any]]


def log_failure(name: str, error: Exception) -> None:
    """Log the traceback of a tool or hook. The run goes on, so nothing else would show it."""
    logging.getLogger("pi_bridge").error("%s failed", name, exc_info=error)


class ListenerErrors:
    """A block around each call of one `on_event`. Its first error is logged, and none harms the run."""

    _logged = False

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception) and not self._logged:
            logging.getLogger("pi_bridge").error("on_event raised; the run goes on", exc_info=error)
            self._logged = True
        return isinstance(error, Exception)


def is_async(fn: Callable[..., Any]) -> bool:
    return inspect.iscoroutinefunction(fn) or inspect.iscoroutinefunction(type(fn).__call__)


async def in_thread(fn: Callable[[], Any]) -> Any:
    """Call a function on a thread. Cancellation abandons that, so a stuck function holds up nothing."""

    def call() -> tuple[Any]:
        try:
            return (fn(),)  # bare, a coroutine would be refused by trio
        except Exception:
            raise
        except BaseException as error:  # sys.exit() in a tool must not end the program's other runs
            raise RuntimeError(repr(error)) from error

    # Abandoned threads would use up trio's shared limiter.
    unlimited = trio.CapacityLimiter(math.inf)
    return (await trio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=unlimited))[0]


async def on_trio(fn: Callable[[], Any]) -> Any:
    value = fn() if is_async(fn) else await in_thread(fn)
    return await awaited(value, trio.Cancelled) if inspect.isawaitable(value) else value


async def awaited(value: Awaitable[Any], cancelled: type[BaseException]) -> Any:
    """Await a user's coroutine. `cancelled` is the exception by which its event loop cancels."""
    try:
        return await value
    except (Exception, cancelled, KeyboardInterrupt, GeneratorExit, BaseExceptionGroup):
        raise
    except BaseException as error:  # SystemExit, say, which would end the whole event loop
        raise RuntimeError(repr(error)) from error
