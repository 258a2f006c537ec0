"""Shells in one running container, through the engine's `exec`."""

import os
from pathlib import Path

import trio

from pi_bridge.sandbox._backend import Context
from pi_bridge.sandbox._container.engine import Engine
from pi_bridge.sandbox._container.record import ServiceRecord
from pi_bridge.sandbox._shell.backend import ShellBackend
from pi_bridge.sandbox._shell.connection import ShellConnection
from pi_bridge.sandbox._shell.pool import ShellPool

ROOT = "0"
_BASH_IF_ANY = "command -v bash >/dev/null && exec bash --norc; exec sh"

_limiters: trio.lowlevel.RunVar[trio.CapacityLimiter | None] = trio.lowlevel.RunVar("engine calls", None)


class ExecBackend(ShellBackend):
    has_users = True
    engine: Engine
    name: str

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.temp = "/tmp"
        # An engine that is asked for hundreds of containers at once answers for none in time.
        limiter = _limiters.get()
        if not limiter:
            limiter = trio.CapacityLimiter(2 + 2 * (os.cpu_count() or 1))
            _limiters.set(limiter)
        self.connecting = limiter

    async def connect(self, user: str | None) -> ShellConnection:
        return ShellConnection.spawn(
            self.shell_command(_BASH_IF_ANY, user), cwd=Path("/"), env=self.engine.env
        )

    async def connect_control(self) -> ShellConnection:
        return await self.connect(ROOT)

    def pool(self, user: str | None = None) -> ShellPool:
        """Return the shells of a user, which all of that user's names share."""
        return super().pool(self.user_name(user))

    def shell_command(self, script: str, user: str | None, *options: str) -> list[str]:
        name = self.user_name(user)
        options = ("--interactive", "--workdir=/", *([f"--user={name}"] if name else []), *options)
        return [self.engine.program, "exec", *options, self.name, "sh", "-c", script]

    def user_name(self, user: str | None) -> str:
        """The name to give the engine, where "" is the image's user."""
        return user or ""


class ServiceBackend(ExecBackend):
    """Another service of the agent's compose file."""

    admin = ROOT

    def __init__(self, context: Context, engine: Engine, service: ServiceRecord) -> None:
        super().__init__(context)
        self.engine, self.name, self.cwd = engine, service.container, service.workdir

    async def start(self) -> None:
        """It has started with its environment."""
