"""An environment whose methods are awaited."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from pi_bridge._core.environment import ManagedEnvironment, spec_of
from pi_bridge._environment import progress
from pi_bridge._portal.portal import Portal
from pi_bridge._secrets import Masks
from pi_bridge.types import BaseEnvironment, ExecResult, Process, StrPath

__all__ = ["AsyncEnvironment"]

T = TypeVar("T")


class AsyncEnvironment(BaseEnvironment):
    """An `Environment` for trio and asyncio. `open_environment` and a pool's `environment` make one.

    Cancelling `exec` kills its command, and the environment stays usable.
    """

    __module__ = "pi_bridge"
    _portal: Portal
    _core: ManagedEnvironment

    def __init__(self) -> None:
        self._commands: list[str] = []

    @property
    def commands(self) -> tuple[str, ...]:
        """Those that `exec` is running now, oldest first."""
        return tuple(self._commands)

    async def exec(
        self,
        command: str,
        timeout: float | None = None,
        *,
        env: Mapping[str, str | None] | None = None,
        cwd: StrPath | None = None,
        user: str | int | None = None,
        service: str | None = None,
    ) -> ExecResult:
        """Run a shell command. What it leaves in the background lasts until the environment closes.

        Args:
            command: The command line.
            timeout: Seconds after which the command is killed.
            env: Variables for this command, on top of the environment's.
            cwd: The folder to run it in, taken from the working folder.
            user: Who runs it, in a sandbox that has users.
            service: Another service of a `Container`'s compose file, to run it in. It gets only `env`.

        Returns:
            Its exit code and output.

        Raises:
            ExecError: The command could not be started, or the way into the sandbox broke.
            SessionClosedError: The environment is closed.
        """
        self._commands.append(command)
        try:
            return await self._call(self._core.exec, command, timeout, env, cwd, user, service)
        finally:
            self._commands.remove(command)

    async def upload(self, files: Mapping[str, str | bytes | Path], *, user: str | int | None = None) -> None:
        """Write files, in place of whatever is in their way. One that starts with `#!` is executable.

        Args:
            files: For each path inside, its text, its bytes, or the `Path` of a file or folder to copy.
                A relative path is taken from the working folder, and no link leads it out of there.
            user: Who writes them, in a sandbox that has users.

        Raises:
            ValueError: A relative path leaves the working folder, or a source does not exist.
            WorkspaceError: A file could not be written.
            ExecError: The way into the sandbox broke.
        """
        await self._call(self._core.environment.upload, files, user)

    async def download(
        self, path: StrPath, *, user: str | int | None = None, service: str | None = None
    ) -> bytes:
        """Read a file. Links are followed inside.

        Args:
            path: Its path inside. A relative one is taken from the working folder.
            user: Who reads it, in a sandbox that has users.
            service: Another service of a `Container`'s compose file, to read from.

        Returns:
            Its content.

        Raises:
            FileNotFoundError: There is no such file.
            WorkspaceError: It is not a readable file, or is larger than 256 MiB.
            ExecError: The way into the sandbox broke.
        """
        return await self._call(self._core.environment.download, path, user, service)

    async def download_folder(
        self, path: StrPath, target: StrPath, *, user: str | int | None = None, service: str | None = None
    ) -> None:
        """Copy what a folder holds to this machine, without links that lead out of it.

        Args:
            path: Its path inside. A relative one is taken from the working folder.
            target: The folder to copy into, which is made if need be.
            user: Who reads it, in a sandbox that has users.
            service: Another service of a `Container`'s compose file, to read from.

        Raises:
            FileNotFoundError: There is no such folder.
            WorkspaceError: It is not a readable folder, or is larger than 20 GiB.
            ExecError: The way into the sandbox broke.
        """
        await self._call(self._core.environment.download_folder, path, Path(target), user, service)

    async def set_network(self, network: bool | Iterable[str]) -> None:
        """Change what a `Container` with `dynamic_network=True` can reach. It lasts through a pause.

        Args:
            network: As the container's own `network`: `True`, `False` or a list of hosts.

        Raises:
            ValueError: It is no such container, or a host is malformed.
            ExecError: The engine could not make the change.
        """
        await self._call(self._core.environment.set_network, network)

    async def mcp_servers(self, servers: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
        """Lead an agent, which runs on this machine, to MCP servers inside a `Container`.

        Args:
            servers: As in the option `mcp_servers`, but a `command` runs inside and a `url` is reached from
                there. `"type": "sse"` names the older transport.

        Returns:
            What to give a task or a session as its `mcp_servers`.

        Raises:
            ValueError: It is no container, or a server is malformed.
            ImageError: The image of the sidecar, which a `url` needs, cannot be pulled.
        """
        return await self._call(self._core.environment.mcp_servers, servers)

    async def diff(self) -> str:
        """Compare the working folder with its baseline.

        Returns:
            A patch that `git apply` takes. It is empty if nothing has changed.

        Raises:
            WorkspaceError: There is no baseline, or the folder cannot be read.
        """
        return await self._call(self._core.environment.tree.diff)

    async def set_baseline(self) -> None:
        """Record the working folder as it is now, so that `diff` leaves out what a set-up did.

        Raises:
            WorkspaceError: The folder cannot be read, or is too large.
        """
        await self._call(self._core.environment.set_baseline)

    async def left_out(self) -> list[str]:
        """Say what had changed at the last `diff` but is not in it, such as ignored or very large files.

        Returns:
            One line for each. Without any, the diff is all that changed in the working folder.

        Raises:
            WorkspaceError: There is no baseline, or the folder cannot be read.
        """
        return await self._call(self._core.environment.tree.left_out)

    async def apply(self, diff: str) -> None:
        """Merge a patch into the working folder, three ways, and whole or not at all.

        Args:
            diff: What `diff` returned in any environment, or what `git diff` wrote.

        Raises:
            WorkspaceError: It is no patch, or it conflicts, and then `conflicts` lists the paths.
        """
        await self._call(self._core.environment.tree.apply, diff)

    async def to_branch(self, repo: StrPath, name: str, message: str | None = None) -> str:
        """Make a new branch on `base` that holds the `diff`, with the agent's own commits if it made any.

        Args:
            repo: A repository on this machine. Its working tree, index and branches stay as they are.
            name: The name of the branch.
            message: The message of the commit that holds what was left uncommitted.

        Returns:
            The hash of its last commit.

        Raises:
            WorkspaceError: There is no baseline, the name is taken, or the repository lacks `base`.
        """
        return await self._call(self._core.environment.tree.to_branch, repo, name, message)

    async def checkpoint(self) -> str:
        """Save the whole working folder for `restore`. Only what has changed since the last time is read.

        Returns:
            The checkpoint's name. It holds as long as the environment, through a pause too.

        Raises:
            WorkspaceError: The folder cannot be read, or the disk is full.
        """
        return await self._call(self._core.environment.checkpoints.save)

    async def restore(self, checkpoint: str | None = None) -> None:
        """Put the working folder back as it was at a checkpoint, and remove later uploads elsewhere.

        Args:
            checkpoint: A name that `checkpoint` returned. The default is the last one.

        Raises:
            WorkspaceError: There is no such checkpoint, or a file cannot be put back.
        """
        await self._call(self._core.environment.checkpoints.restore, checkpoint)

    async def advance(self, name: str, count: int) -> bool:
        """Note how far some work in it has come. With a `key`, the count lasts through a pause.

        Args:
            name: What is counted, such as the steps of a script.
            count: How far your own record of that work goes.

        Returns:
            False, with nothing noted, if it has a higher count: your record is then older than its files.
        """
        return await self._call(progress.advance, self._core.environment.backend, name, count)

    async def processes(self) -> list[Process]:
        """List the processes that its commands or agents started, however they have detached themselves.

        Returns:
            Those that are still running.
        """
        return await self._call(self._core.environment.backend.processes)

    async def has_processes(self) -> bool:
        """Look for processes that its commands or agents started.

        Returns:
            Whether any is still running.
        """
        return await self._call(self._core.environment.backend.has_processes)

    async def end_processes(self) -> None:
        """Kill every process that its commands or agents started. The environment stays usable."""
        await self._call(self._core.environment.backend.end_processes)

    async def close(self) -> None:
        """Abort its agents, end its processes and, unless it has a `key`, remove it. It is repeatable."""
        self._portal.soon(self._core.begin_close)
        await self._portal.call(self._core.close)

    async def discard(self) -> None:
        """Close it and remove it, even if it has a `key`."""
        await self._portal.call(self._core.discard)

    @property
    def _known_secrets(self) -> Masks:
        return self._core.environment.masks

    def _on_full_disk(self, callback: Callable[[], Awaitable[object]] | None) -> None:
        self._core.environment.backend.on_full_disk = callback

    async def _outside_state(self) -> object:
        return await self._call(self._core.environment.backend.outside_state)

    async def _export_files(self, file: Path) -> None:
        await self._call(self._core.environment.checkpoints.export, file)

    async def _import_files(self, file: Path) -> None:
        await self._call(self._core.environment.checkpoints.import_, file)

    async def _call(self, method: Callable[..., Awaitable[T]], *args: Any) -> T:
        return await self._portal.call(self._core.call, partial(method, *args))


@asynccontextmanager
async def opened_environment(portal: Portal, core: ManagedEnvironment) -> AsyncIterator[AsyncEnvironment]:
    environment = AsyncEnvironment()
    environment._portal, environment._core = portal, core
    try:
        await portal.call(core.open)
        yield environment
    finally:
        await environment.close()


@asynccontextmanager
async def environment_block(portal: Portal, options: Mapping[str, Any]) -> AsyncIterator[AsyncEnvironment]:
    spec = spec_of(options, None, set())
    async with (
        portal.open_supervisor() as supervisor,
        opened_environment(portal, ManagedEnvironment(supervisor, spec)) as environment,
    ):
        yield environment
