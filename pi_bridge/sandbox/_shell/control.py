"""The base of every kind of environment that keeps a control shell inside, to list and kill its processes."""

import abc
import math
import random
from collections.abc import Awaitable, Callable

import trio

from pi_bridge.errors import ExecError
from pi_bridge.sandbox._backend import Backend, Context
from pi_bridge.sandbox._shell.connection import ShellConnection
from pi_bridge.sandbox._shell.scripts import parse_processes
from pi_bridge.sandbox._shell.shell import Shell
from pi_bridge.types._process import Process

ANSWER_SECONDS = 60
GRACE_SECONDS = 2
"""How long a job that has been killed may take to end."""
_SWEEP_SECONDS = 5
_SSH_FAILED = 255


class ControlledBackend(Backend):
    retry_pauses: tuple[float, ...] = ()
    """The waits before a connection that could not be made is tried again."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.connecting = trio.CapacityLimiter(math.inf)
        """Bounds the connections that are being made at once."""
        self._control: Shell | None = None
        self._replacing_control = trio.Lock()
        self._stopped = False

    @property
    @abc.abstractmethod
    def job_functions(self) -> str:
        """The shell functions that start a job, which each new shell is taught."""

    @abc.abstractmethod
    async def connect_control(self) -> ShellConnection:
        """A new shell that may kill every process. The end of its input must end them all."""

    async def open_control(self) -> Shell:
        """Start the control shell: when it is first needed, and again if it has ended."""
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
        with trio.move_on_after(ANSWER_SECONDS):
            return await control.ask(script)
        raise ExecError(f"The sandbox gave no answer in {ANSWER_SECONDS} seconds.")

    async def stop(self, *, keep: bool) -> None:
        self._stopped = True
        if self._control:
            await self._control.connection.close(_SWEEP_SECONDS)

    async def _list_processes(self) -> list[Process]:
        return parse_processes(await self.ask("pb_list"))

    async def _kill_processes(self) -> None:
        await self.ask("pb_sweep")

    async def _greeted(self, connect: Callable[[], Awaitable[ShellConnection]]) -> Shell:
        """Connect, and return the shell once it has answered. A failure is tried again after each pause."""
        pauses = list(self.retry_pauses)
        while True:
            if self._stopped:
                raise ExecError("The sandbox has ended.")
            async with self.connecting:
                shell = Shell(await connect())
                client = shell.connection.client
                try:
                    with trio.move_on_after(ANSWER_SECONDS):
                        await shell.greet(self.job_functions, self.context.mark)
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
                        f"There was no answer from inside in {ANSWER_SECONDS} seconds. "
                        "Check that the sandbox starts with no prompt."
                    )
            await trio.sleep(pauses.pop(0) * random.uniform(0.5, 1.5))
