"""`Environment`: a place for agents to work, which outlives their workers."""

import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

import attrs

from pi_bridge._core.environment import ManagedEnvironment, spec_of
from pi_bridge._environment import progress, store
from pi_bridge._portal import loop
from pi_bridge._workspace import temp
from pi_bridge.errors import SessionClosedError, SetupError, WorkspaceError
from pi_bridge.sandbox._container import ownership
from pi_bridge.sandbox._container.engine import all_engines
from pi_bridge.types import BaseEnvironment, EnvironmentOptions, ExecResult, Process, StrPath
from pi_bridge.types._option import with_options

__all__ = ["Environment", "PausedEnvironment", "clean", "paused_environments", "remove_abandoned"]

T = TypeVar("T")


@with_options(EnvironmentOptions)
class Environment(BaseEnvironment):
    """A working folder with its processes, in a sandbox if it has one. It is thread-safe.

    Its files and background processes last until it closes, through any worker's crash. Tasks and sessions
    work in it when it is their `environment`, and several may share it. It needs no model; a pool's
    `environment` makes one with that pool's defaults.

    Example:
        with Environment(workspace=Workspace(files={"a.txt": "old"})) as env:
            env.exec("echo new > a.txt")
            print(env.diff())

    Args:
        **options: The options of an environment.

    Raises:
        TypeError: An option is unknown or has the wrong type.
        ValueError: An option cannot be used.
        SetupError: The sandbox cannot be set up.
        WorkspaceError: Its folder cannot be made, or its key is in use.
    """

    _core: ManagedEnvironment

    def __init__(self, **options: Unpack[EnvironmentOptions]) -> None:
        spec, running = spec_of(options, None, set()), loop.current()
        self._open(running, ManagedEnvironment(running.supervisor, spec))

    def exec(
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
        return self._call(self._core.exec, command, timeout, env, cwd, user, service)

    def upload(self, files: Mapping[str, str | bytes | Path], *, user: str | int | None = None) -> None:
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
        self._call(self._core.environment.upload, files, user)

    def download(self, path: StrPath, *, user: str | int | None = None, service: str | None = None) -> bytes:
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
        return self._call(self._core.environment.download, path, user, service)

    def download_folder(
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
        self._call(self._core.environment.download_folder, path, Path(target), user, service)

    def set_network(self, network: bool | Iterable[str]) -> None:
        """Change what a `Container` with `dynamic_network=True` can reach. It lasts through a pause.

        Args:
            network: As the container's own `network`: `True`, `False` or a list of hosts.

        Raises:
            ValueError: It is no such container, or a host is malformed.
            ExecError: The engine could not make the change.
        """
        self._call(self._core.environment.set_network, network)

    def mcp_servers(self, servers: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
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
        return self._call(self._core.environment.mcp_servers, servers)

    def diff(self) -> str:
        """Compare the working folder with its baseline.

        Returns:
            A patch that `git apply` takes. It is empty if nothing has changed.

        Raises:
            WorkspaceError: There is no baseline, or the folder cannot be read.
        """
        return self._call(self._core.environment.tree.diff)

    def set_baseline(self) -> None:
        """Record the working folder as it is now, so that `diff` leaves out what a set-up did.

        Raises:
            WorkspaceError: The folder cannot be read, or is too large.
        """
        self._call(self._core.environment.set_baseline)

    def left_out(self) -> list[str]:
        """Say what had changed at the last `diff` but is not in it, such as ignored or very large files.

        Returns:
            One line for each. Without any, the diff is all that changed in the working folder.

        Raises:
            WorkspaceError: There is no baseline, or the folder cannot be read.
        """
        return self._call(self._core.environment.tree.left_out)

    def apply(self, diff: str) -> None:
        """Merge a patch into the working folder, three ways, and whole or not at all.

        Args:
            diff: What `diff` returned in any environment, or what `git diff` wrote.

        Raises:
            WorkspaceError: It is no patch, or it conflicts, and then `conflicts` lists the paths.
        """
        self._call(self._core.environment.tree.apply, diff)

    def to_branch(self, repo: StrPath, name: str, message: str | None = None) -> str:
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
        return self._call(self._core.environment.tree.to_branch, repo, name, message)

    def checkpoint(self) -> str:
        """Save the whole working folder for `restore`. Only what has changed since the last time is read.

        Returns:
            The checkpoint's name. It holds as long as the environment, through a pause too.

        Raises:
            WorkspaceError: The folder cannot be read, or the disk is full.
        """
        return self._call(self._core.environment.checkpoints.save)

    def restore(self, checkpoint: str | None = None) -> None:
        """Put the working folder back as it was at a checkpoint, and remove later uploads elsewhere.

        Args:
            checkpoint: A name that `checkpoint` returned. The default is the last one.

        Raises:
            WorkspaceError: There is no such checkpoint, or a file cannot be put back.
        """
        self._call(self._core.environment.checkpoints.restore, checkpoint)

    def advance(self, name: str, count: int) -> bool:
        """Note how far some work in it has come. With a `key`, the count lasts through a pause.

        Args:
            name: What is counted, such as the steps of a script.
            count: How far your own record of that work goes.

        Returns:
            False, with nothing noted, if it has a higher count: your record is then older than its files.
        """
        return self._call(progress.advance, self._core.environment.backend, name, count)

    def processes(self) -> list[Process]:
        """List the processes that its commands or agents started, however they have detached themselves.

        Returns:
            Those that are still running.
        """
        return self._call(self._core.environment.backend.processes)

    def has_processes(self) -> bool:
        """Look for processes that its commands or agents started.

        Returns:
            Whether any is still running.
        """
        return self._call(self._core.environment.backend.has_processes)

    def end_processes(self) -> None:
        """Kill every process that its commands or agents started. The environment stays usable."""
        self._call(self._core.environment.backend.end_processes)

    def close(self) -> None:
        """Abort its agents, end its processes and, unless it has a `key`, remove it. It is repeatable."""
        with suppress(SessionClosedError):
            self._loop.call(self._core.close)

    def discard(self) -> None:
        """Close it and remove it, even if it has a `key`."""
        with suppress(SessionClosedError):
            self._loop.call(self._core.discard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def _open(self, running: loop.Loop, core: ManagedEnvironment, pool: object = None) -> None:
        self._loop, self._core = running, core
        self._pool = pool  # a dropped pool would close, and its environments with it
        release = weakref.finalize(self, running.soon, core.begin_close)
        release.atexit = False
        try:
            running.call(core.open)
        except BaseException:
            release()
            raise

    def _call(self, method: Callable[..., Awaitable[T]], *args: Any) -> T:
        return self._loop.call(self._core.call, partial(method, *args))


@attrs.frozen
class PausedEnvironment:
    """An environment with a key that is on disk, and not open.

    Attributes:
        key: Its key, or `""` if it was cut off before that was written.
        path: The folder that holds it.
        paused_at: When it was last paused or, if its program was killed, opened; in seconds since 1970.
    """

    key: str
    path: Path
    paused_at: float

    def remove(self) -> None:
        """Remove it, with any container that it keeps. Removing it again does nothing.

        Raises:
            WorkspaceError: It has been opened meanwhile, or cannot be removed.
        """
        try:
            with suppress(FileNotFoundError):
                store.remove_unused(self.path)
        except OSError as error:
            cause = "it is open" if isinstance(error, BlockingIOError) else error
            raise WorkspaceError(f"Cannot remove the environment in {self.path}: {cause}") from None


def paused_environments() -> list[PausedEnvironment]:
    """List this user's paused environments.

    Returns:
        Those that no process has open.
    """
    return [PausedEnvironment(kept.key, kept.folder, kept.folder.stat().st_mtime) for kept in store.unused()]


def remove_abandoned() -> list[Path]:
    """Remove what a power cut left in the temp folder of environments without a key.

    Returns:
        The folders that were removed.
    """
    return temp.ENVIRONMENTS.remove_abandoned()


def clean(*, paused: bool = False) -> list[str]:
    """Remove the containers and temporary folders that a power cut left behind.

    It touches only what this user's pi-bridge made and no process is using. Images stay.

    Args:
        paused: Also remove paused environments, with their containers. Their agents then start again.

    Returns:
        What was removed, such as `"container pi-bridge-3f2a..."`.

    Raises:
        SetupError: Containers have been used, and their engine is installed but does not answer.
    """
    removed = [f"folder {folder}" for folder in remove_abandoned()]
    trouble = None
    try:
        for engine in all_engines() if ownership.has_used_containers() else ():
            removed += [f"container {name}" for name in ownership.remove_unused(engine, paused=paused)]
    except SetupError as error:
        trouble = error
    for environment in paused_environments() if paused else ():
        with suppress(WorkspaceError):  # it has been opened meanwhile
            environment.remove()
            removed.append(f"paused environment {environment.path}")
    if trouble:
        raise SetupError(f"Folders were cleaned up, but containers were not. {trouble}")
    return removed
