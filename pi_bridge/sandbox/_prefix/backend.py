"""An environment behind a command such as `docker exec -i NAME` or `ssh HOST`."""

import os
import shutil
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress

import trio

from pi_bridge.errors import ExecError, SetupError, WorkspaceError
from pi_bridge.sandbox._backend import Context, ScriptError, Variables, quote, removing
from pi_bridge.sandbox._shell.backend import ShellBackend
from pi_bridge.sandbox._shell.connection import ShellConnection
from pi_bridge.sandbox._shell.shell import Shell

# By default, sshd begins to refuse at ten connections that have not logged in yet.
_CONNECTING_AT_ONCE = 6
_FAREWELL_SECONDS = 10
_LOST = "The connection to the sandbox was lost, which ended its processes and removed its temporary files."

_limiters: weakref.WeakValueDictionary[object, trio.CapacityLimiter] = weakref.WeakValueDictionary()


class PrefixBackend(ShellBackend):
    retry_pauses = (0.1, 0.3, 0.9, 2, 4, 8)

    def __init__(self, context: Context, command: Sequence[str], cwd: str | None) -> None:
        super().__init__(context)
        self._command, self._named_cwd = list(command), cwd
        self._entered = self._own_temp = self._has_owner_file = self._lost = False
        self._name_file = context.folder / "name-inside"
        if context.resumed and self._name_file.exists():
            self.programs_folder = self._name_file.read_text()
        self._folders = [f"{self.programs_folder}{ending}" for ending in ("", ".tmp", ".work")]
        self._owner_file = f"{self.programs_folder}.{context.mark}"
        destination = (trio.lowlevel.current_trio_token(), *command)
        self.connecting = _limiters.setdefault(destination, trio.CapacityLimiter(_CONNECTING_AT_ONCE))

    async def start(self) -> None:
        program = shutil.which(self._command[0])
        if not program:
            raise SetupError(
                f"sandbox: the prefix starts with {self._command[0]!r}, which is not a program on PATH. "
                "Install it, or give its full path; each word of the prefix is an item of its own."
            )
        self._command[0] = os.path.abspath(program)
        if self.context.kept:
            self._name_file.write_text(self.programs_folder)
            self.context.on_removal([*self._command, "bash", "--norc"], f"{removing(*self._folders)}\n")
        try:
            facts = await self.inspect(self._entering())
        except ScriptError as error:
            if self.context.resumed and not self._named_cwd:
                raise WorkspaceError(f"Its folder inside is gone: {error}") from None
            raise SetupError(f"sandbox: cwd must be a folder inside: {error}") from None
        except ExecError as error:
            raise SetupError(
                f"sandbox: {error}\nThe prefix must start `bash` and pass standard input on to it, "
                "as `docker exec -i NAME` does."
            ) from None
        self.cwd, self.home, temp = map(os.fsdecode, facts.split(b"\0")[:3])
        self._entered, self._own_temp, self.temp = True, bool(temp), temp or "/tmp"
        # A workspace's path is random, so a folder of that name inside is the same one.
        if self.context.fresh and self.cwd == str(self.context.cwd):
            self.host_folder = self.context.cwd

    async def connect(self, user: str | None) -> ShellConnection:
        cwd = self.context.cwd if self.context.cwd.is_dir() else self.context.folder
        connection = ShellConnection.spawn(
            [*self._command, "bash", "--norc"], cwd=cwd, env=self.context.variables
        )
        assert connection.client
        self.context.marks.mark_owner(connection.client.pid)
        return connection

    async def connect_control(self) -> ShellConnection:
        return await self.connect(None)

    async def open_control(self) -> Shell:
        """The shell that served the opening becomes the control, and cleans up when its input ends.

        A file names the current control. So one whose broken connection is noticed only after it was replaced
        does nothing, and its successor can tell whether it has cleaned up.
        """
        if self._lost:
            raise ExecError(_LOST)
        shell = await self.pool().take()
        owner = self._owner_file
        removal = removing(owner, *([] if self.context.kept else self._folders))
        clean_up = f'id=$$; read -r id <{owner}; [ "$id" = $$ ] && {{ pb_sweep; {removal}; }}'
        try:
            answer = await shell.ask(
                f"[ -e {owner} ] && echo found; echo $$ >{owner} && echo written\n"
                f"trap '' HUP PIPE TERM; trap {quote(clean_up)} EXIT"
            )
        except BaseException:
            await self.pool().discard(shell)
            raise
        self.pool().shells.discard(shell)
        # If the file that we wrote is gone, an earlier control has cleaned up.
        self._lost = self._has_owner_file and b"found" not in answer
        self._has_owner_file = b"written" in answer
        if self._lost:
            await shell.connection.close(_FAREWELL_SECONDS)
            raise ExecError(_LOST)
        return shell

    async def stop(self, *, keep: bool) -> None:
        # If the connection is broken, the control's trap cleans up instead.
        with trio.move_on_after(_FAREWELL_SECONDS), suppress(ExecError):
            if self._entered:
                self._lost = self._has_owner_file = False
                removal = removing(self._owner_file, *([] if keep else self._folders))
                await self.end_processes()
                await self.ask(f"{removal}; trap - EXIT")
        await super().stop(keep=keep)
        # A prefix may stay on a machine that has no /proc, where only this finds its processes.
        await self.context.marks.sweep((self.context.mark,))

    def variables(self, named: Variables, inherited: Mapping[str, str]) -> Variables:
        return {**({"TMPDIR": self.temp} if self._own_temp else {}), **super().variables(named, inherited)}

    def _entering(self) -> str:
        """Return the script that makes the folders inside, and prints the working, home and temp folder."""
        _, temp, work = self._folders
        host = quote(str(self.context.cwd))
        if self._named_cwd:
            move = f"cd {quote(self._named_cwd)} || exit"
        elif self.context.fresh:
            fresh = quote(f"{work}/{self.context.cwd.name}")
            make = "" if self.context.resumed else f"mkdir -m 700 {work} && mkdir {fresh} && "
            move = f"cd {host} 2>/dev/null || {{ {make}cd {fresh}; }} || exit"
        else:
            move = f"cd {host}"
        return f"""{move}; [ -d {temp} ] || mkdir -m 700 {temp}
            [ -d {temp} ] && temp={temp} || temp=; printf '%s\\0' "$PWD" ~ "$temp" """
