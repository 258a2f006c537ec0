"""A job that the control shell forks, and that this process reaches through three named pipes.

    NAME.in      its script, and then its input
    NAME.out     its output
    NAME.report  its process id, a line feed, its errors, a NUL and its status

So no value shows in a process list or reaches the disk, and a command costs two forks.
"""

import io
import os
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress

import trio

from pi_bridge import _os
from pi_bridge.errors import ExecError
from pi_bridge.sandbox._backend import Job, JobExit, quote
from pi_bridge.sandbox._shell.connection import ShellConnection
from pi_bridge.sandbox._shell.control import GRACE_SECONDS

_SEND_BYTES = 256 * 1024
_KEPT_REPORT = 2000
_STATUS_BYTES = len(b"\x00255")
# A subshell's $$ is its parent's, and macOS's bash has no BASHPID.
_SAY_PID = """echo "${BASHPID:-$(exec sh -c 'echo $PPID')}" >&2"""


class ForkedJob:
    output: io.FileIO
    _connection: ShellConnection

    def __init__(self, job: Job, marking: str, text: str, ask: Callable[[str], Awaitable[bytes]]) -> None:
        """`ask` runs a line in the control shell."""
        self._job, self._ask = job, ask
        # It bears the mark before it gives its id, as only a marked process is ever killed.
        lines = [marking, _SAY_PID, *([] if job.input else ["exec </dev/null"]), text]
        self._script = os.fsencode("\n".join(lines))
        self._report = b""

    async def start(self, name: str, name_inside: str) -> None:
        """Have it forked. `wait` must follow."""
        try:
            with ExitStack() as for_now, ExitStack() as ends:
                for path in (f"{name}.in", f"{name}.out", f"{name}.report"):
                    os.mkfifo(path, 0o600)
                    for_now.callback(os.unlink, path)
                for_now.enter_context(_open(f"{name}.in", "r"))  # a pipe opens for writing only with a reader
                writer = ends.enter_context(_open(f"{name}.in", "w"))
                self.output = ends.enter_context(_open(f"{name}.out", "r"))
                report = ends.enter_context(_open(f"{name}.report", "r"))
                with trio.CancelScope(shield=True):  # or the shell could wait for ever for the other ends
                    answer = await self._ask(f"pb_fork {quote(name_inside)} {len(self._script)}")
                if not answer:
                    raise OSError("its pipes cannot be opened from inside")
                ends.pop_all()
        except OSError as error:
            raise ExecError(f"The sandbox cannot be entered: {error}") from error
        self._connection = ShellConnection(report, writer)

    async def wait(self) -> JobExit:
        """Feed it, and wait for its end. At a cancellation or the end of its time, kill its group."""
        ending = None
        try:
            with trio.move_on_after(self._job.timeout):
                await self._feed_and_read()
                ending = self._ending()
                return ending
            return JobExit(None)
        finally:
            if ending is None:
                await self._kill()
            self._connection.disconnect()

    async def _feed_and_read(self) -> None:
        await self._connection.send(self._script)
        if not self._job.input:
            return await self._read_report()
        try:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._feed_input)
                await self._read_report()
                nursery.cancel_scope.cancel()
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None

    async def _feed_input(self) -> None:
        assert self._job.input
        while chunk := self._job.input.read(_SEND_BYTES):
            await self._connection.send(chunk)
        self._connection.hang_up()

    async def _read_report(self, *, until: bytes | None = None) -> None:
        """Read to its end, and keep its beginning and its status."""
        while until is None or until not in self._report:
            data = await self._connection.receive()
            if not data:
                return
            report = self._report + data
            self._report = report[:_KEPT_REPORT] + report[_KEPT_REPORT:][-_STATUS_BYTES:]

    def _ending(self) -> JobExit:
        pid, _, rest = self._report.partition(b"\n")
        errors, ended, status = rest.rpartition(b"\0")
        if not pid.isdigit():
            raise ExecError("The command could not start: the shell inside cannot make a process.")
        if not (ended and status.isdigit()):
            raise ExecError("The command's shell was killed.")
        return JobExit(int(status), errors.decode(errors="replace").strip())

    async def _kill(self) -> None:
        self._connection.hang_up()  # with only a part of its script, it ends by itself
        with trio.CancelScope(shield=True, relative_deadline=GRACE_SECONDS), suppress(ExecError):
            await self._read_report(until=b"\n")
            pid = self._report.partition(b"\n")[0]
            if pid.isdigit():
                await self._ask(f"pb_kill {pid.decode()}")
                await self._read_report()


def _open(path: str, mode: str) -> io.FileIO:
    return _os.private(os.open(path, (os.O_WRONLY if mode == "w" else os.O_RDONLY) | os.O_NONBLOCK), mode)
