"""The base of the kinds of environment that are reached only through the standard streams of POSIX shells.

Scripts run on a pool of shells, one at a time on each. One more shell, the control, stays free to kill them.
"""

import abc
import os
from contextlib import suppress
from functools import partial

import trio

from pi_bridge.errors import ExecError
from pi_bridge.sandbox._backend import Context, Job, JobExit, Output, ScriptError
from pi_bridge.sandbox._shell.connection import ShellConnection
from pi_bridge.sandbox._shell.control import ANSWER_SECONDS, GRACE_SECONDS, ControlledBackend
from pi_bridge.sandbox._shell.pool import ShellPool
from pi_bridge.sandbox._shell.scripts import functions, script_of
from pi_bridge.sandbox._shell.shell import Shell


class ShellBackend(ControlledBackend):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._pools: dict[str | None, ShellPool] = {}

    @property
    def job_functions(self) -> str:
        return functions("shell.sh")

    @abc.abstractmethod
    async def connect(self, user: str | None) -> ShellConnection:
        """A new shell that reads its standard input."""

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
        await super().stop(keep=keep)

    def pool(self, user: str | None = None) -> ShellPool:
        if user not in self._pools:
            self._pools[user] = ShellPool(partial(self._greeted, partial(self.connect, user)))
        return self._pools[user]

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
            with trio.CancelScope(shield=True, relative_deadline=ANSWER_SECONDS):
                await shell.start(script, size, is_command=job.is_command)
            if shell.job is None:
                raise ExecError(f"The command did not start in {ANSWER_SECONDS} seconds.")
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
        with trio.move_on_after(GRACE_SECONDS), suppress(ExecError):
            if shell.job and self._control:
                await self._control.ask(f"pb_kill {shell.job}")
                if reusable and not shell.connection.ended:
                    await shell.finish()
                    return True
        return False


async def _recycle(pool: ShellPool, shell: Shell) -> None:
    try:
        await shell.wait_ready()
    except ExecError:
        await pool.discard(shell)
    else:
        await pool.give_back(shell)
