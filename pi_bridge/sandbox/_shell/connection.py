"""A pair of pipes to a shell, often with the process on this machine that leads to it."""

import io
import os
import select
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import trio

from pi_bridge import _os
from pi_bridge.errors import ExecError

_READ_BYTES = 256 * 1024
_KEPT_ERRORS = 2000
_EXIT_SECONDS = 1


async def receive(reader: io.FileIO) -> bytes:
    """The next bytes of a pipe that does not block, or none at its end."""
    with suppress(trio.ClosedResourceError, OSError):
        while not reader.closed:
            await trio.lowlevel.wait_readable(reader)
            data = None if reader.closed else reader.read(_READ_BYTES)
            if data is not None:
                return data
    return b""


def close(file: io.FileIO) -> None:
    if not file.closed:
        trio.lowlevel.notify_closing(file)
        file.close()


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


class ShellConnection:
    def __init__(self, reader: io.FileIO, writer: io.FileIO) -> None:
        self._reader, self._writer = reader, writer
        self.client: subprocess.Popen[bytes] | None = None
        self._errors: IO[bytes] | None = None
        for end in (reader, writer):
            os.set_blocking(end.fileno(), False)

    @classmethod
    def spawn(
        cls,
        command: Sequence[str],
        *,
        cwd: Path | None = None,
        env: Mapping[str, str] | None = None,
        pass_fds: Sequence[int] = (),
        popen: Callable[..., subprocess.Popen[bytes]] = subprocess.Popen,
    ) -> "ShellConnection":
        """Start a client. This thread is its parent, as `bwrap --die-with-parent` needs."""
        try:
            with ExitStack() as theirs, ExitStack() as ours:
                stdin, writer = _os.pipe()
                theirs.enter_context(stdin)
                ours.enter_context(writer)
                reader, stdout = _os.pipe()
                theirs.enter_context(stdout)
                ours.enter_context(reader)
                connection = cls(reader, writer)
                errors = connection._errors = ours.enter_context(tempfile.TemporaryFile())
                connection.client = popen(
                    command,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=errors,
                    cwd=cwd,
                    pass_fds=pass_fds,
                    env=env,
                    start_new_session=True,
                )
                ours.pop_all()
        except OSError as error:
            raise ExecError(f"{os.path.basename(command[0])} could not start: {error}") from error
        return connection

    @property
    def ended(self) -> bool:
        if self._reader.closed:
            return True
        poll = select.poll()
        poll.register(self._reader, select.POLLHUP)
        return bool(poll.poll(0))

    async def receive(self) -> bytes:
        return await receive(self._reader)

    async def send(self, data: bytes) -> None:
        """Write all of the data. A broken pipe is no error here: whoever reads next finds the end."""
        unsent = memoryview(data)
        with suppress(trio.ClosedResourceError, OSError):
            while not self._writer.closed:
                written = self._writer.write(unsent) or 0  # a full pipe gives None
                unsent = unsent[written:]
                if not unsent:
                    return
                await trio.lowlevel.wait_writable(self._writer)

    def hang_up(self) -> None:
        """End its input."""
        close(self._writer)

    def disconnect(self) -> None:
        """Close both pipes."""
        close(self._writer)
        close(self._reader)

    async def close(self, grace: float = 0) -> str:
        """End its input, give the client `grace` seconds to exit, and kill it. Returns its last words."""
        self.hang_up()
        with trio.CancelScope(shield=True):
            with trio.move_on_after(grace):
                await self._exited()
            if self.client and self.client.poll() is None:
                kill_group(self.client.pid)
                with trio.move_on_after(_EXIT_SECONDS):
                    await self._exited()
        close(self._reader)
        if not self._errors or self._errors.closed:
            return ""
        with self._errors as errors:
            errors.seek(max(0, errors.seek(0, os.SEEK_END) - _KEPT_ERRORS))
            return errors.read().decode(errors="replace").strip()

    async def failure(self, printed: bytes = b"") -> ExecError:
        """Close a connection that has ended by itself, and say why. Docker's client `printed` its reason."""
        words = await self.close(_EXIT_SECONDS) or printed.decode(errors="replace").strip()
        if not self.client:
            return ExecError("The command's shell was killed.")
        assert isinstance(self.client.args, Sequence)
        name = os.path.basename(str(self.client.args[0]))
        cause = words or f"it ended with status {self.client.returncode} and no message"
        return ExecError(f"{name} did not run the command: {cause}")

    async def _exited(self) -> None:
        pause = 0.001
        while self.client and self.client.poll() is None:
            await trio.sleep(pause)
            pause = min(2 * pause, 0.02)
