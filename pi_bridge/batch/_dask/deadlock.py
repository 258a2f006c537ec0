"""Keeps Dask's profiler from deadlocking a worker on Python 3.11.

`sys._current_frames()` holds the interpreter's list of threads while it allocates. On 3.11 that can start
the garbage collector, which lets another thread run. If that one starts or ends a thread, each waits for
the other for ever (python/cpython#106883). The profiler makes the call a hundred times a second, and
agents start threads all the time. Later Pythons collect only between bytecodes.
"""

import sys
from types import FrameType

from pi_bridge._collector import collector_paused

_original = sys._current_frames


def _current_frames() -> dict[int, FrameType]:
    with collector_paused():
        return _original()


def prevent_profiler_deadlock() -> None:
    if sys.version_info < (3, 12):
        sys._current_frames = _current_frames
