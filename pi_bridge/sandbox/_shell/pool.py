"""The shells of one user in one environment. A connection can be slow to make, so each is used again."""

from collections.abc import Awaitable, Callable

import trio

from pi_bridge.sandbox._shell.shell import Shell

_MOST_IDLE = 2
_LEAST_PATIENCE_SECONDS = 0.02
_EXIT_SECONDS = 2


class ShellPool:
    def __init__(self, connect: Callable[[], Awaitable[Shell]]) -> None:
        self.shells: set[Shell] = set()
        self._connect = connect
        self._idle: list[Shell] = []
        self._turn = trio.Lock()
        self._freed = trio.lowlevel.ParkingLot()
        self._patience = _LEAST_PATIENCE_SECONDS

    async def take(self) -> Shell:
        """An idle shell; else one that is freed in the time that a new one would take; else a new one."""
        async with self._turn:
            if self.shells and not self._idle:
                with trio.move_on_after(self._patience):
                    await self._freed.park()
            while self._idle:
                shell = self._idle.pop()
                if not shell.connection.ended:
                    return shell
                await self.discard(shell)
            began = trio.current_time()
            shell = await self._connect()
            self._patience = max(_LEAST_PATIENCE_SECONDS, trio.current_time() - began)
            self.shells.add(shell)
            return shell

    async def give_back(self, shell: Shell) -> None:
        if len(self._idle) >= _MOST_IDLE:
            return await self.discard(shell, _EXIT_SECONDS)
        self._idle.append(shell)
        self._freed.unpark()

    async def discard(self, shell: Shell, grace: float = 0) -> None:
        await shell.connection.close(grace)
        self.shells.discard(shell)

    async def drop_idle(self) -> None:
        while self._idle:
            await self.discard(self._idle.pop())

    async def close(self) -> None:
        shells = list(self.shells)
        self._idle.clear()
        for shell in shells:
            shell.connection.hang_up()
        deadline = trio.current_time() + _EXIT_SECONDS
        for shell in shells:
            await self.discard(shell, max(0, deadline - trio.current_time()))
