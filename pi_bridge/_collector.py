"""Pauses the garbage collector, around calls that Python 3.11 cannot safely interrupt."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_one_at_a_time = threading.RLock()


@contextmanager
def collector_paused() -> Iterator[None]:
    with _one_at_a_time:
        collecting = gc.isenabled()
        gc.disable()
        try:
            yield
        finally:
            if collecting:
                gc.enable()
