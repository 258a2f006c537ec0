"""Jobs over a user's `exec`, which has no input, no stream, no way to stop a command and only text.

A job runs in the background inside, and writes to files there. One call starts it and waits a little, which
is all that most need. Further calls wait longer, fetch more of its output, or kill it.
"""

import base64
import binascii
import io
import itertools
import math
import os
from collections.abc import Awaitable, Callable
from typing import IO, Any, NamedTuple

import trio

from pi_bridge.errors import ExecError
from pi_bridge.sandbox._backend import Job, JobExit, Output, quote
from pi_bridge.sandbox._shell.scripts import functions

# With our functions, and as base64, this keeps a command under 64 KiB.
_INLINE_BYTES = 36_000
_REPORT_BYTES = 512 * 1024
_TRANSFER_BYTES = 32 * 2**20
_PIECES_AT_ONCE = 4
# Of a command's output, only so much travels. Its readers keep less.
_HEAD_BYTES, _TAIL_BYTES = 2**20, 64 * 1024
# What may be written to the disk inside. A process that prints more dies of a broken pipe.
_MOST_COMMAND_BYTES, _MOST_SCRIPT_BYTES = 256 * 2**20, 4 * 2**30
_BLOCK_BYTES = 512
_FIRST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 1, 4
_CANCEL_SECONDS = 10
_KEPT_WORDS = 2000
_LOST = "The command was lost: its shell was killed, its files in /tmp were removed, or the disk is full."

Call = Callable[..., Awaitable[Any]]
"""Calls the user's method of this name, with the handle and these arguments."""


class _JobReport(NamedTuple):
    status: int | None
    """`None` while it runs."""
    size: int
    errors: str
    data: bytes


class Jobs:
    def __init__(self, call: Call, has: Callable[[str], bool], label: str, folder: str, mark: int) -> None:
        self._call, self._has, self._label, self._folder, self._mark = call, has, label, folder, mark
        self.failure: str | None = None
        """Why the sandbox can no longer be trusted: no one knows what has happened inside, or still runs."""
        self._numbers = itertools.count()
        self._finished: list[str] = []
        """The next call removes these folders, so that the last one of a job can be repeated."""

    async def ask(self, script: str, job: str = "") -> str:
        """Run a short script with our functions, and return what it printed."""
        token = os.urandom(8).hex()
        finished, self._finished = self._finished[:100], self._finished[100:]
        lines = [
            functions("processes.sh"),
            functions("jobs.sh", __package__),
            f"pb_mark={self._mark} job={job}",
            f"rm -rf {' '.join(finished)}" if finished else "",
            # A service may add words of its own, or repeat the command.
            f"printf '~%s' {token}\n{script}\nprintf '~%s' {token}",
        ]
        answer = await self._call("exec", "/bin/sh -c " + quote("\n".join(lines)))
        match answer:
            case (int() | None as code, str() as text):
                parts = text.split(f"~{token}")
            case _:
                raise ExecError(f"{self._label}.exec must return (exit_code, text), not {answer!r:.200}.")
        if len(parts) != 3:
            said = parts[-1].strip()[-_KEPT_WORDS:] or "no message"
            raise ExecError(f"{self._label}.exec did not run the whole command (status {code}): {said}")
        return parts[1]

    async def run(self, script: str, job: Job, output: Output) -> JobExit:
        folder = f"{self._folder}/{self._mark}-{next(self._numbers)}"
        opening = f"exec <{folder}/input 2>{folder}/errors; echo $$ >{folder}/pid"
        text = os.fsencode(f"{opening}; [ -e {folder}/cancelled ] && exit 1\n{script}")
        try:
            script_end = await self._send(folder, "script", io.BytesIO(text), _INLINE_BYTES)
            room = _INLINE_BYTES - len(script_end)
            input_end = await self._send(folder, "input", job.input or io.BytesIO(), room)
            most = _MOST_COMMAND_BYTES if job.is_command else _MOST_SCRIPT_BYTES
            launch = f"pb_launch '{_encoded(script_end)}' '{_encoded(input_end)}' {most // _BLOCK_BYTES}"
            ending = await self._follow(folder, launch, job, output)
        except BaseException:
            with trio.CancelScope(shield=True, relative_deadline=_CANCEL_SECONDS):
                await self._cancel(folder)
            raise
        self._finished.append(folder)
        return ending

    async def _cancel(self, folder: str) -> None:
        try:
            await self.ask('pb_cancel; rm -f "$job"/output "$job"/input* "$job"/script*', folder)
        except ExecError as error:  # a service may report a dead sandbox with a mere exit code
            self.failure = self.failure or str(error)

    async def _send(self, folder: str, name: str, source: IO[bytes], room: int) -> bytes:
        """Return the bytes if they fit in the launch. Otherwise they go ahead of it, in numbered pieces."""
        start = source.read(room + 1)
        if len(start) <= room:
            return start
        source.seek(-len(start), os.SEEK_CUR)
        await self.ask('mkdir -p "$job" || exit', folder)
        size = _TRANSFER_BYTES if self._has("upload") else _INLINE_BYTES
        pieces = enumerate(iter(lambda: source.read(size), b""))

        async def send_some() -> None:
            for number, piece in pieces:
                path = f"{folder}/{name}.{number:07}"
                if self._has("upload"):
                    await self._call("upload", path, piece)
                else:
                    await self.ask(f"printf %s {_encoded(piece)} | base64 -d >{path} || exit")

        try:
            async with trio.open_nursery() as nursery:
                for _ in range(_PIECES_AT_ONCE):
                    nursery.start_soon(send_some)
        except BaseExceptionGroup as group:
            raise group.exceptions[0] from None
        return b""

    async def _follow(self, folder: str, launch: str, job: Job, output: Output) -> JobExit:
        """Pass on its output until it ends. A slow service never shortens the time that it is given."""
        wait = min(_FIRST_WAIT_SECONDS, job.timeout)
        report = await self._report(folder, f"{launch}; pb_wait {math.ceil(100 * wait)}", 0, _REPORT_BYTES)
        deadline = trio.current_time() + job.timeout - wait
        most = _HEAD_BYTES if job.is_command else _MOST_SCRIPT_BYTES
        offset, timed_out = 0, False
        while True:
            offset = await self._pass_on(folder, report.data, offset, min(report.size, most), output)
            if report.status is not None or timed_out:
                break
            left = deadline - trio.current_time()
            wait, timed_out = min(2 * wait, _LONGEST_WAIT_SECONDS, left), left <= 0
            step = "pb_cancel" if timed_out else f"pb_wait {math.ceil(100 * wait)}"
            report = await self._report(folder, step, offset, min(_REPORT_BYTES, most - offset))
        if offset < report.size:
            tail = max(offset, report.size - _TAIL_BYTES)
            if tail > offset:
                await output(f"\n[{tail - offset} bytes left out]\n".encode())
            await self._pass_on(folder, b"", tail, report.size, output)
        if job.is_command and report.size >= _MOST_COMMAND_BYTES:
            await output(f"\nThe command was stopped: it printed more than {report.size} bytes.".encode())
        return JobExit(None) if timed_out else JobExit(report.status, report.errors)

    async def _report(self, folder: str, step: str, offset: int, count: int) -> _JobReport:
        answer = await self.ask(f"{step}; pb_report {offset} {count}", folder)
        head, _, data = answer.partition(":")
        try:
            status, size, *errors = head.split()
            if status == "lost":
                raise ExecError(_LOST)
            said = self._decoded("".join(errors)).decode(errors="replace").strip()
            # What came after its size was taken is left for the next report.
            content = self._decoded(data)[: int(size) - offset]
            return _JobReport(None if status == "running" else int(status), int(size), said, content)
        except ValueError:
            raise self._garbled(answer) from None

    async def _pass_on(self, folder: str, data: bytes, offset: int, end: int, output: Output) -> int:
        """Give `output` the bytes from `offset` to `end`, of which `data` are the first. Returns the end."""
        while offset < end:
            data = data or await self._fetch(folder, offset, end - offset)
            await output(data)
            offset, data = offset + len(data), b""
        return offset

    async def _fetch(self, folder: str, offset: int, count: int) -> bytes:
        if count > _REPORT_BYTES and self._has("download"):
            count = min(count, _TRANSFER_BYTES)
            await self.ask(f'pb_read {offset} {count} >"$job/piece" || exit', folder)
            data = await self._call("download", f"{folder}/piece")
            if not isinstance(data, bytes | bytearray):
                raise ExecError(f"{self._label}.download must return bytes, not {type(data).__name__}.")
        else:
            count = min(count, _REPORT_BYTES)
            data = self._decoded(await self.ask(f"pb_read {offset} {count} | base64", folder))
        if len(data) != count:
            raise ExecError(f"{self._label} gave {len(data)} bytes of output where there were {count}.")
        return bytes(data)

    def _decoded(self, text: str) -> bytes:
        """Decode base64 strictly, since a service that cuts long output must not pass for a short file."""
        try:
            return base64.b64decode("".join(text.split()), validate=True)
        except (binascii.Error, ValueError):
            raise self._garbled(text) from None

    def _garbled(self, text: str) -> ExecError:
        return ExecError(
            f"{self._label}.exec must return the output whole and unchanged, not {text[:300]!r}."
        )


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()
