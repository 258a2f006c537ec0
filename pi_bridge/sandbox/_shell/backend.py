"""The base of every kind of environment that is reached through POSIX shells.

Scripts run on a pool of shells, one at a time on each. One more shell, the control, stays free to kill them.
"""

import abc
import math
import os
import random
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import trio

from pi_bridge.errors import ExecError
from pi_bridge.sandbox._backend import Backend, Context, Job, JobExit, Output, ScriptError
from pi_bridge.sandbox._shell.connection import ShellConnection
from pi_bridge.sandbox._shell.pool import ShellPool
from pi_bridge.sandbox._shell.scripts import parse_processes, script_of
from pi_bridge.sandbox._shell.shell import Shell
from pi_bridge.types._process import Process

_ANSWER_SECONDS = 60
_GRACE_SECONDS = 2
_SWEEP_SECONDS = 5
_SSH_FAILED = 255


class ShellBackend(Backend):
    retry_pauses: tuple[float, ...] = ()
    """The waits before a connection that could not be made is tried again."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.connecting = trio.CapacityLimiter(math.inf)
        """Bounds the connections that are being made at once."""
        self._pools: dict[str | None, ShellPool] = {}
        self._control: Shell | None = None
        self._replacing_control = trio.Lock()
        self._stopped = False

    @abc.abstractmethod
    async def connect(self, user: str | None) -> ShellConnection:
        """A new shell that reads its standard input."""

    @abc.abstractmethod
    async def connect_control(self) -> ShellConnection:
        """A new shell that may kill every process. The end of its input must end them all."""

    async def open_control(self) -> Shell:
        """Called when the control shell is first needed, and again if it has ended."""
        return await self._greeted(self.connect_control)

    async def control(self) -> Shell:
        async with self._replacing_control:
            if self._control and self._control.connection.ended:
                await self._control.connection.close()
                self._control = None
            if not self._control:
                self._control = await self.open_control()
            return self._control

    async def ask(self, script: str) -> bytes:
        """Run a short script in the control shell itself."""
        control = await self.control()
        with trio.move_on_after(_ANSWER_SECONDS):
            return await control.ask(script)
        raise ExecError(f"The sandbox gave no answer in {_ANSWER_SECONDS} seconds.")

    async def inspect(self, script: str) -> bytes:
        """Run one of the short scripts of `start`, which need no control shell yet."""
        printed = bytearray()

        async def keep(data: bytes) -> None:
            printed.extend(data)

        status, errors = await self._on_a_shell(script, Job(text=script), keep)
        if status:
            raise ScriptError(status, errors)
        return bytes(printed)

    async def stop(self, *, keep: bool) -> None:
        self._stopped = True
        if self._control:
            self._control.connection.hang_up()
        for pool in list(self._pools.values()):
            await pool.close()
        if self._control:
            await self._control.connection.close(_SWEEP_SECONDS)

    def pool(self, user: str | None = None) -> ShellPool:
        if user not in self._pools:
            self._pools[user] = ShellPool(partial(self._greeted, partial(self.connect, user)))
        return self._pools[user]

    async def _list_processes(self) -> list[Process]:
        return parse_processes(await self.ask("pb_list"))

    async def _kill_processes(self) -> None:
        await self.ask("pb_sweep")

    async def _exec(self, job: Job, output: Output) -> JobExit:
        await self.control()
        return await self._on_a_shell(script_of(job, self.context, self.temp), job, output)

    async def _on_a_shell(self, script: str, job: Job, output: Output) -> JobExit:
        size = 0
        if job.input:
            size = -job.input.tell() + job.input.seek(0, os.SEEK_END)
            job.input.seek(-size, os.SEEK_END)
        pool = self.pool(job.user)
        shell = await pool.take()
        usable = False
        try:
            # Until its process is known, it could not be killed.
            with trio.CancelScope(shield=True, relative_deadline=_ANSWER_SECONDS):
                await shell.start(script, size, is_command=job.is_command)
            if shell.job is None:
                raise ExecError(f"The command did not start in {_ANSWER_SECONDS} seconds.")
            with trio.move_on_after(job.timeout):
                ending = await shell.finish(output, job.input if size else None)
                usable = True
                return JobExit(*ending)
            return JobExit(None)
        except ExecError:
            # What ended this shell may have ended the idle ones, whose clients take a while to notice.
            for each in list(self._pools.values()):
                await each.drop_idle()
            raise
        finally:
            with trio.CancelScope(shield=True):
                usable = usable or await self._kill(shell, reusable=not size)
                if usable and not self._stopped:
                    self.context.spawn(partial(_recycle, pool, shell))
                else:
                    await pool.discard(shell)

    async def _kill(self, shell: Shell, *, reusable: bool) -> bool:
        """End a script early. Returns whether its shell can be used again."""
        with trio.move_on_after(_GRACE_SECONDS), suppress(ExecError):
            if shell.job and self._control:
                await self._control.ask(f"pb_kill {shell.job}")
                if reusable and not shell.connection.ended:
                    await shell.finish()
                    return True
        return False

    async def _greeted(self, connect: Callable[[], Awaitable[ShellConnection]]) -> Shell:
        pauses = list(self.retry_pauses)
        while True:
            if self._stopped:
                raise ExecError("The sandbox has ended.")
            async with self.connecting:
                shell = Shell(await connect())
                client = shell.connection.client
                try:
                    with trio.move_on_after(_ANSWER_SECONDS):
                        await shell.greet(self.context.mark)
                        return shell
                except ExecError:
                    # Only a busy ssh server is worth the longer waits.
                    if not pauses or (pauses[0] > 1 and not (client and client.returncode == _SSH_FAILED)):
                        raise
                except BaseException:
                    await shell.connection.close()
                    raise
                else:
                    await shell.connection.close()
                    raise ExecError(
                        f"There was no answer from inside in {_ANSWER_SECONDS} seconds. "
                        "Check that the sandbox starts with no prompt."
                    )
            await trio.sleep(pauses.pop(0) * random.uniform(0.5, 1.5))


async def _recycle(pool: ShellPool, shell: Shell) -> None:
    try:
        await shell.wait_ready()
    except ExecError:
        await pool.discard(shell)
    else:
        await pool.give_back(shell)
