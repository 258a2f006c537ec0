"""Proves which processes an environment or a session started, and kills them.

The environments of a pool, and each worker, draw a random block of numbers, and give them out as marks. On
Linux a command carries the mark as its limit on file locks, which the kernel no longer enforces. Children
inherit it through `setsid`, double forks and a cleared environment, and cannot raise it. A bridge that runs
inside an agent's command marks only the soft limit, so that the outer mark stays. Elsewhere the mark is a
variable.
"""

import itertools
import os
import resource
import sys
from collections.abc import Container, Iterator
from contextlib import suppress
from random import SystemRandom
from typing import Literal, cast

from pi_bridge.types._process import Process

Method = Literal["limit", "soft-limit", "environment"]

VARIABLE = "PI_BRIDGE_OWNER"
_RLIMIT_LOCKS = 10
_BLOCK = 2**20
_OUTER, _NESTED = 2**61, 2**60
_ROUNDS, _PAUSE_SECONDS = 400, 0.005


def best_method() -> Method:
    if sys.platform != "linux":
        return "environment"
    hard = resource.getrlimit(_RLIMIT_LOCKS)[1]
    if hard == resource.RLIM_INFINITY:
        return "limit"
    return "soft-limit" if hard >= _OUTER else "environment"


class Marks:
    """One block. Its first number marks the worker itself, or the clients that lead into sandboxes."""

    def __init__(self) -> None:
        self.method = best_method()
        floor = _NESTED if self.method == "soft-limit" else _OUTER
        first = SystemRandom().randrange(floor, 2 * floor, _BLOCK)
        self.block = range(first, first + _BLOCK)
        self._turns = itertools.count()
        self._taken: set[int] = set()

    @classmethod
    def restore(cls, method: str, first: int) -> "Marks":
        """Another process's block, to sweep it."""
        marks = cls()
        marks.method, marks.block = cast(Method, method), range(first, first + _BLOCK)
        return marks

    def __reduce__(self) -> tuple[object, ...]:
        return Marks.restore, (self.method, self.block[0])

    def variables(self, mark: int) -> dict[str, str]:
        """What a shell must start with to bear the mark itself, and not only pass it on."""
        return {VARIABLE: str(mark)} if self.method == "environment" else {}

    def command(self, mark: int, *, portable: bool = False) -> str:
        """The line that marks a bash, or with `portable` any shell, and all that it starts."""
        if self.method == "environment":
            return f"export {VARIABLE}={mark}"
        ulimit = "ulimit -S" if self.method == "soft-limit" else "ulimit"
        return f"{ulimit} -x {mark}" + (f" || {ulimit} -w {mark}" if portable else "")

    def take(self) -> int:
        """Return a mark of the block that is not in use."""
        candidates = (self.block[1 + turn % (_BLOCK - 1)] for turn in self._turns)
        mark = next(mark for mark in candidates if mark not in self._taken)
        self._taken.add(mark)
        return mark

    def give_back(self, mark: int) -> None:
        self._taken.discard(mark)

    def mark_owner(self, pid: int) -> None:
        """Give a running process the block's first mark."""
        if sys.platform == "linux" and self.method != "environment":
            with suppress(OSError):  # it may have ended already
                resource.prlimit(pid, _RLIMIT_LOCKS, (self.block[0], resource.getrlimit(_RLIMIT_LOCKS)[1]))

    def find(self, marks: Container[int]) -> list[int]:
        """The live processes that bear one of these marks."""
        return [pid for pid in _pids() if self._carries(pid, marks) and _is_alive(pid)]

    def describe(self, mark: int) -> list[Process]:
        """The live processes that bear this mark, with what each runs."""
        import psutil

        found = []
        for pid in self.find((mark,)):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                found.append(Process(pid, process.ppid(), " ".join(process.cmdline()).replace("\n", " ")))
        return sorted(found)

    def reap(self, grace: float) -> None:
        """Kill all that bear a mark of the block. Those with the first get `grace` seconds to end alone."""
        import trio

        async def sweep_in_turn() -> None:
            await self.sweep(self.block[1:])
            with trio.move_on_after(grace):
                while self.find(self.block):
                    await trio.sleep(10 * _PAUSE_SECONDS)
            await self.sweep(self.block)

        trio.run(sweep_in_turn)

    async def sweep(self, marks: Container[int]) -> None:
        """Kill all that bear one of these marks.

        It goes on until none is left, since a process can fork between being seen and being killed.
        """
        import trio  # not before: a first session starts Node while this loads

        seen: set[int] = set()
        for _ in range(_ROUNDS):
            with suppress(OSError):  # out of descriptors, for now
                found = {pid for pid in _pids() if self._carries(pid, marks)}
                dying = [pid for pid in found if self._kill(pid, marks)]
                if not dying and found <= seen:
                    return
                seen |= found
            await trio.sleep(_PAUSE_SECONDS)

    def _carries(self, pid: int, marks: Container[int]) -> bool:
        if sys.platform == "linux" and self.method != "environment":
            try:
                soft, hard = resource.prlimit(pid, _RLIMIT_LOCKS)
            except OSError:
                return False
            return soft in marks or hard in marks
        import psutil

        try:
            return int(psutil.Process(pid).environ()[VARIABLE]) in marks
        except (psutil.Error, OSError, KeyError, ValueError):
            return False

    def _kill(self, pid: int, marks: Container[int]) -> bool:
        """Kill a process if it bears one of the marks, and return whether it is still dying."""
        import psutil  # slow to import, and most sessions leave nothing

        with suppress(psutil.Error):
            # psutil pins the process first, so a reused id is never hit.
            process = psutil.Process(pid)
            if self._carries(pid, marks):
                process.kill()
                return process.status() != psutil.STATUS_ZOMBIE
        return False


def _is_alive(pid: int) -> bool:
    import psutil

    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _pids() -> Iterator[int]:
    if sys.platform == "linux":
        return (int(name) for name in os.listdir("/proc") if name.isdigit())
    import psutil

    return iter(psutil.pids())
