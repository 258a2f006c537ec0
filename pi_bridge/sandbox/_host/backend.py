"""Jobs as children of this process. An environment of this kind costs no process while idle."""

import functools
import io
import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import trio

from pi_bridge import _os
from pi_bridge.errors import ExecError
from pi_bridge.sandbox._backend import NO_FOLDER, Backend, Context, Job, JobExit, Output, Variables
from pi_bridge.sandbox._shell import connection
from pi_bridge.types._process import Process

_LAST_OUTPUT_SECONDS = 0.1
_EXIT_SECONDS = 5
_PIPE_BYTES = 2**20
_KEPT_ERRORS = 2000


@functools.cache
def bash() -> str:
    return "/bin/bash" if os.path.exists("/bin/bash") else shutil.which("bash") or "/bin/sh"


class HostBackend(Backend):
    direct_files = True

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.host_folder = context.cwd
        self.cwd, self.home, self.temp = str(context.cwd), os.path.expanduser("~"), f"{context.folder}/tmp"
        self._held_open: set[io.FileIO] = set()

    async def start(self) -> None:
        pass

    async def stop(self, *, keep: bool) -> None:
        await self.end_processes()
        for reader in list(self._held_open):
            connection.close(reader)

    def variables(self, named: Variables, inherited: Mapping[str, str]) -> Variables:
        return {"TMPDIR": self.temp, **inherited}

    async def program(self, name: str, host_path: Path) -> str:
        return str(host_path)

    async def _list_processes(self) -> list[Process]:
        return self.context.marks.describe(self.context.mark)

    async def _kill_processes(self) -> None:
        await self.context.marks.sweep((self.context.mark,))

    async def _exec(self, job: Job, output: Output) -> JobExit:
        with ExitStack() as files:
            try:
                # A command's errors join its output.
                errors = None if job.is_command else files.enter_context(tempfile.TemporaryFile())
                reader, writer = _os.pipe()
                files.callback(self._drain_later, reader)
                os.set_blocking(reader.fileno(), False)
                with writer:
                    process = await self._spawn(job, _as_file(job.input, files), writer, errors or writer)
            except OSError as error:
                if job.cwd and not (os.path.isdir(job.cwd) and os.access(job.cwd, os.X_OK)):
                    return JobExit(1, NO_FOLDER)
                raise ExecError(f"The command could not start: {error}") from error
            status = await _supervise(process, reader, output, job.timeout)
            said = os.pread(errors.fileno(), _KEPT_ERRORS, 0) if errors else b""
            return JobExit(status, said.decode(errors="replace").strip())

    async def _spawn(
        self, job: Job, stdin: IO[bytes] | int, stdout: IO[bytes], stderr: IO[bytes]
    ) -> trio.Process:
        marks, mark = self.context.marks, self.context.mark
        with suppress(FileExistsError):  # a command has put a file there, and others can still run
            os.makedirs(self.temp, exist_ok=True)
        variables = job.variables if job.is_command else {"PATH": os.environ.get("PATH", os.defpath)}
        # Under ssh, bash would otherwise read the user's start-up file.
        shell = [bash(), "--norc"] if bash().endswith("bash") else [bash()]
        return await trio.lowlevel.open_process(
            [*shell, "-c", f"{marks.command(mark)}; {job.text}"],
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            cwd=job.cwd or "/",
            env={name: value for name, value in variables.items() if value is not None}
            | marks.variables(mark),
            start_new_session=True,
        )

    def _drain_later(self, reader: io.FileIO) -> None:
        """A background process that still prints would block on a full pipe, and die of a closed one."""

        async def drain() -> None:
            while await connection.receive(reader):
                pass
            connection.close(reader)
            self._held_open.discard(reader)

        if not reader.closed:
            self._held_open.add(reader)
            self.context.spawn(drain)


def _as_file(input: IO[bytes] | None, files: ExitStack) -> IO[bytes] | int:
    if input is None:
        return subprocess.DEVNULL
    if isinstance(input, io.BytesIO):
        file = files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        file.write(input.read())
        file.seek(0)
        return file
    input.flush()
    os.lseek(input.fileno(), input.tell(), os.SEEK_SET)  # a buffer may have read ahead
    return input


async def _supervise(process: trio.Process, reader: io.FileIO, output: Output, timeout: float) -> int | None:
    """Pass on what a process prints until it ends, and return its status, or `None` if its time ran out."""
    # A background process may hold the pipe, so reading stops soon after the end. Only the wait for more
    # is ever cut short: a slow `output` loses nothing.
    reading = trio.CancelScope()
    timed_out = False

    async def wait() -> None:
        nonlocal timed_out
        try:
            with trio.move_on_after(timeout):
                await process.wait()
        finally:
            timed_out = process.poll() is None
            if timed_out:
                connection.kill_group(process.pid)
                with trio.CancelScope(shield=True, relative_deadline=_EXIT_SECONDS):
                    await process.wait()
        reading.deadline = trio.current_time() + _LAST_OUTPUT_SECONDS

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(wait)
            while not reader.closed:
                with trio.CancelScope(deadline=reading.deadline) as reading:
                    data = await connection.receive(reader)
                if reading.cancelled_caught:
                    # A busy loop may not have come to all that the command printed before it ended.
                    if not reader.closed and (rest := reader.read(_PIPE_BYTES)):
                        await output(rest)
                    break
                if data:
                    await output(data)
                else:
                    connection.close(reader)
    except BaseExceptionGroup as group:
        raise group.exceptions[0] from None
    status = process.returncode or 0
    return None if timed_out else 128 - status if status < 0 else status
