"""One shell inside an environment, which runs scripts in turn for as long as its connection lasts.

All goes over its standard input and output, so no value shows in a process list and no prefix has to quote
anything. A random token, new for each script, divides the answer:

    TOKEN its process id TOKEN its output TOKEN its status and errors TOKEN ... TOKEN ready TOKEN

A background process that holds the output delays the last part. Until then, what it prints is dropped.
"""

import io
import os
from typing import IO

import trio

from pi_bridge.errors import ExecError
from pi_bridge.sandbox._backend import Output, quote
from pi_bridge.sandbox._shell.connection import ShellConnection
from pi_bridge.sandbox._shell.scripts import functions

_SEND_BYTES = 256 * 1024
_KEPT_BANNER = 2000
_READY = b"ready"
# The name keeps an agent's `pkill bash` off the shells that report back.
_FIRST_WORDS = "exec 2>/dev/null; printf pi-bridge >/proc/self/comm"


async def _drop(_: bytes) -> None:
    pass


class Shell:
    def __init__(self, connection: ShellConnection) -> None:
        self.connection = connection
        self.job: int | None = None
        """The process id inside of the script that is running."""
        self._token = b""
        self._unread = b""
        self._banner: bytes | None = b""
        """The end of what came before its first answer, until that has come."""
        self._asking = trio.Lock()

    async def greet(self, job_functions: str, mark: int) -> None:
        """Wait for its first answer, past whatever a login prints."""
        greeting = f"{_FIRST_WORDS}\n{job_functions}\n{functions('processes.sh')}\npb_mark={mark}\n"
        await self.connection.send(greeting.encode())
        await self.ask(":")
        self._banner = None

    async def ask(self, script: str) -> bytes:
        """Run a short script in the shell itself. After a cancellation, the shell can be asked again."""
        async with self._asking:
            name = self._renew_token()
            line = f"printf '~%s' {name}; {{ {script}\n}} </dev/null; printf '~%s' {name}\n"
            await self.connection.send(os.fsencode(line))
            return await self._field()

    async def start(self, script: str, input_bytes: int, *, is_command: bool) -> None:
        """Start a script, and wait until its process id is known.

        Only a command can leave a process that holds its output, and so needs a pipe of its own.
        """
        name = self._renew_token()
        run = f"pb_run {name} {quote(script)} {input_bytes}{' | cat' if is_command else ''}"
        await self.connection.send(os.fsencode(f"{run}; printf '~%sready~%s' {name} {name}\n"))
        started = await self._field()
        if not started.isdigit():
            await self.connection.close()
            raise ExecError("The command could not start: the shell inside cannot make a process.")
        self.job = int(started)

    async def finish(self, output: Output = _drop, input: IO[bytes] | None = None) -> tuple[int, str]:
        """Pass on the script's input and output until it ends. Returns its status and its errors."""
        if input is None:
            await self._until_token(output)
        else:
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._feed, input)
                    await self._until_token(output)
            except BaseExceptionGroup as group:
                raise group.exceptions[0] from None
        with trio.CancelScope(shield=True, relative_deadline=60):  # it is sent together with the token
            status, _, errors = (await self._collect()).partition(b" ")
            if status.isdigit():
                self.job = None
                return int(status), errors.decode(errors="replace").strip()
        raise ExecError("The command's shell was killed.")

    async def wait_ready(self) -> None:
        while await self._field() != _READY:
            pass

    async def _feed(self, input: IO[bytes]) -> None:
        while chunk := input.read(_SEND_BYTES):
            await self.connection.send(chunk)

    def _renew_token(self) -> str:
        """Make a new token, and return it without its `~`. The shell joins the two, so no command sees it."""
        name = os.urandom(12).hex()
        self._token = f"~{name}".encode()
        return name

    async def _field(self) -> bytes:
        """What lies between the next two tokens."""
        await self._until_token(_drop)
        return await self._collect()

    async def _collect(self) -> bytes:
        collected = io.BytesIO()

        async def keep(data: bytes) -> None:
            collected.write(data)

        await self._until_token(keep)
        return collected.getvalue()

    async def _until_token(self, output: Output) -> None:
        token = self._token
        while True:
            end = self._unread.find(token)
            found = end >= 0
            if not found:
                # Hold back an ending that may be the start of the token.
                end = self._unread.rfind(token[:1], -len(token))
                if end < 0 or not token.startswith(self._unread[end:]):
                    end = len(self._unread)
            data, self._unread = self._unread[:end], self._unread[end:]
            if data:
                await output(data)
            if found:
                self._unread = self._unread[len(token) :]
                return
            received = await self.connection.receive()
            if not received:
                raise await self.connection.failure(self._banner or b"")
            if self._banner is not None:
                self._banner = (self._banner + received)[-_KEPT_BANNER:]
            self._unread += received
