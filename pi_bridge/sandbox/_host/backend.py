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
from pi_bridge.sandbox._shell.output import OutputPipes, relay
from pi_bridge.types._process import Process

_EXIT_SECONDS = 5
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
        self._outputs = OutputPipes(context.spawn)

    async def start(self) -> None:
        pass

    async def stop(self, *, keep: bool) -> None:
        await self.end_processes()
        self._outputs.close()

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
                files.callback(self._outputs.drain, reader)
                os.set_blocking(reader.fileno(), False)
                with writer:
                    process = await self._spawn(job, _as_file(job.input, files), writer, errors or writer)
            except OSError as error:
                if job.cwd and not (os.path.isdir(job.cwd) and os.access(job.cwd, os.X_OK)):
                    return JobExit(1, NO_FOLDER)
                raise ExecError(f"The command could not start: {error}") from error
            status = await relay(reader, output, functools.partial(_wait, process, job.timeout))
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


async def _wait(process: trio.Process, timeout: float) -> int | None:
    """Return a process's status as a shell gives it. At a cancellation or the timeout, kill its group."""
    try:
        with trio.move_on_after(timeout):
            status = await process.wait()
            return 128 - status if status < 0 else status
        return None
    finally:
        if process.poll() is None:
            connection.kill_group(process.pid)
            with trio.CancelScope(shield=True, relative_deadline=_EXIT_SECONDS):
                await process.wait()
