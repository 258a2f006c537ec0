"""A sandbox that the user implements, over a service that can run a command and return its output."""

import abc
from typing import TYPE_CHECKING, Any, Literal

from pi_bridge.types._sandbox import Sandbox

if TYPE_CHECKING:
    from pi_bridge.sandbox._backend import Backend, Context


class RemoteSandbox(Sandbox):
    """The base of a sandbox of your own, such as one on E2B, Modal, Daytona or Kubernetes.

    Write `start`, `exec` and `stop`. That is enough for all tools, workspaces, diffs, time limits, abort and
    background processes. `upload` and `download` make files travel faster, and `pause` with `resume` lets
    an environment with a key outlast its process. Each method may be plain or async. One object serves many
    environments, and its methods are called concurrently.

    Attributes:
        workdir: The working folder inside, taken from where commands start. By default a new, empty one.
        start_timeout: The seconds that `start` or `resume` may take.
        call_timeout: The seconds that any other call may take. A long command is made of many short calls.
        async_library: What runs async methods. By default trio runs those whose code names it, and asyncio
            the others.
    """

    workdir: str | None = None
    start_timeout: float = 600
    call_timeout: float = 120
    async_library: Literal["asyncio", "trio"] | None = None

    _is_external = False
    """Whether the place belongs to another program, which needs its files and processes afterwards."""

    @abc.abstractmethod
    def start(self) -> Any:
        """Make a new sandbox: Linux, with `sh`, the usual utilities and a writable `/tmp`.

        Returns:
            Any handle, which the other methods get. If it can be pickled, as an id can, the sandbox is
            stopped even when Python is killed. For pausing, JSON must be able to hold it.
        """

    @abc.abstractmethod
    def exec(self, handle: Any, command: str) -> Any:
        """Run a command in a shell, and wait for its end. Running the same one twice does no harm.

        Args:
            handle: What `start` returned.
            command: Shell text of less than 64 KiB. It reads no input, takes a few seconds at most, and
                prints less than 1 MiB of ASCII.

        Returns:
            Its exit code, and its output as text.
        """

    @abc.abstractmethod
    def stop(self, handle: Any) -> Any:
        """Remove the sandbox, whether it is running or paused.

        Args:
            handle: What `start` returned.

        Returns:
            Nothing, or an awaitable if it is async.
        """

    def upload(self, handle: Any, path: str, data: bytes) -> Any:
        """Write a file. Without this, bytes travel in commands, 36 kB at a time.

        Args:
            handle: What `start` returned.
            path: An absolute path, in a folder that exists.
            data: Its content, of at most 32 MiB.

        Returns:
            Nothing, or an awaitable if it is async.
        """
        raise NotImplementedError

    def download(self, handle: Any, path: str) -> Any:
        """Read a file. Without this, bytes travel as output, 512 KiB at a time.

        Args:
            handle: What `start` returned.
            path: The absolute path of a file of at most 32 MiB.

        Returns:
            Its bytes.
        """
        raise NotImplementedError

    def pause(self, handle: Any) -> Any:
        """Put the sandbox aside with its files. Without this, an environment with a key starts afresh.

        Args:
            handle: What `start` returned.

        Returns:
            Nothing, or an awaitable if it is async.
        """
        raise NotImplementedError

    def resume(self, handle: Any) -> Any:
        """Make a sandbox ready again, perhaps in another process. After a kill, it may not be paused.

        Args:
            handle: What `start` returned, after a trip through JSON.

        Returns:
            The handle to go on with, or `None` if the sandbox is gone.
        """
        raise NotImplementedError

    @property
    def has_own_files(self) -> bool:
        """It has those that `start` gives it."""
        return True

    @property
    def _can_pause(self) -> bool:
        return self._implements("pause")

    def _implements(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(RemoteSandbox, method)

    def _backend(self, context: "Context") -> "Backend":
        from pi_bridge.sandbox._remote.backend import RemoteBackend

        return RemoteBackend(context, self)
