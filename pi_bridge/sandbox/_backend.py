"""The one interface of a sandbox: start, run a job, list and end its processes, stop.

All else that happens in an environment, such as tools, uploads, diffs and checkpoints, is written over `run`
and `execute`, and so works in every kind.
"""

import abc
import io
import math
import os
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, NamedTuple

import attrs

from pi_bridge.errors import ExecError, SetupError
from pi_bridge.sandbox._processes.marks import Marks
from pi_bridge.types._process import Process
from pi_bridge.types._resources import Resources

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

Output = Callable[[bytes], Awaitable[None]]
Variables = Mapping[str, str | None]
"""`None` unsets a variable."""

# Linux refuses an argument over 128 KiB, so a longer command travels as input.
_MAX_INLINE_BYTES = 100_000
_RUN_INPUT = 'eval "$(cat)" </dev/null'
# Where `env` only repeats the host's value of one of these, as a batch's does, it would be wrong inside.
_OF_THIS_MACHINE = ("PATH", "HOME", "USER", "TMPDIR", "LANG", "LC_ALL", "LC_CTYPE")
# What each search program may be called, and an option that too old a version refuses.
_SEARCH_PROGRAMS = {"rg": ("rg", "--no-config --json"), "fd": ("fd fdfind", "--no-require-git")}

NOT_A_PROJECT = "it is not a git repository, and no workspace was copied into it"
"""Why a working folder that comes with a sandbox has no diff."""
NO_FOLDER = "no folder"
"""The errors of a command whose folder is missing."""

quote = shlex.quote


def removing(*paths: str) -> str:
    """A command that removes these quoted paths, also where folders in them are read-only, as Go's are."""
    words = " ".join(paths)
    unlock = f"find {words} -type d ! -perm -700 -exec chmod u+rwx {{}} \\; 2>/dev/null"
    return f"rm -rf {words} 2>/dev/null || {{ {unlock}; rm -rf {words}; }}"


class ScriptError(Exception):
    """A script ran, and ended with a status other than 0."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message or f"a script ended with status {status}")
        self.status, self.message = status, message


@attrs.frozen(kw_only=True, repr=False)
class Context:
    """What a backend is given."""

    cwd: Path
    """On the host: the filled workspace if `fresh`, and else the user's folder."""
    fresh: bool
    original: Path | None
    """The folder of this machine that the workspace is a copy of."""
    inside: Path
    """Where commands should find `cwd`, in a kind that can show it at another path."""
    folder: Path
    """A private folder on the host for the backend's state. It lasts through a pause."""
    kept: bool
    """Whether the environment has a key, and so is paused rather than removed."""
    resumed: bool
    env: Variables
    """The variables that the user named."""
    variables: Mapping[str, str]
    """The host's inherited variables, with `env` on top and keys withheld."""
    skills: Sequence[Path]
    marks: Marks
    mark: int
    """The one of `marks` that this environment's processes bear."""
    spawn: Callable[[Callable[[], Awaitable[object]]], None]
    asyncio_loop: "AbstractEventLoop | None"
    """The program's own, if it uses the asyncio API."""
    on_removal: Callable[[Sequence[str], str], None]
    """Names the command, and its input, that removes what a paused environment keeps outside its folder."""
    until_removed: ExitStack
    """Closed once the environment's files have been removed."""


@attrs.frozen(kw_only=True, repr=False)
class Job:
    """Shell text to run, in a process group of its own that bears the environment's mark."""

    text: str
    input: IO[bytes] | None = None
    user: str | None = None
    cwd: str | None = None
    """Only a user's or an agent's command has one. It gets bash if there is one, and may leave processes."""
    variables: Variables = attrs.Factory(dict)
    timeout: float = math.inf

    @property
    def is_command(self) -> bool:
        return self.cwd is not None


class JobExit(NamedTuple):
    status: int | None
    """`None` if its time ran out."""
    errors: str = ""


class Backend(abc.ABC):
    """Runs commands in one environment. Its paths are those that the commands see."""

    direct_files = False
    """Whether commands see this machine's files just as this process does, so that tools need no script."""

    has_users = False
    admin: str | None = None
    """The user who may read and write every file, where that is not the default one."""
    owner: str | None = None
    """To whom, as `chown` takes it, `admin` gives the files that it uploads."""

    no_diff: str | None = None
    """Why its working folder is never compared with a baseline, if so."""

    cwd: str
    home: str
    temp: str
    image_id: str | None = None
    resources: Resources | None = None
    host_folder: Path | None = None
    """The working folder's files on this machine, if they are there."""
    on_full_disk: Callable[[], Awaitable[object]] | None = None
    """Awaited when `resources` show a full disk, before the command that is under way returns."""

    def __init__(self, context: Context) -> None:
        self.context = context
        self.writable: Sequence[Path] = (context.cwd,)
        """The host's folders that an agent may be able to write."""
        self.refused: list[str] = []
        """The hosts that its proxy has refused, since they were last reported."""
        self.programs_folder = f"/tmp/pi-bridge-{os.urandom(8).hex()}"
        self._ran_commands = False
        """Whether any command has run since the last sweep. If not, no process is looked for."""

    # What each kind implements.

    @abc.abstractmethod
    async def start(self) -> None:
        """Make it ready for commands, and set the paths.

        Raises `SetupError` if the kind cannot work here, and `WorkspaceError` if what a paused
        environment kept is gone.
        """

    @abc.abstractmethod
    async def stop(self, *, keep: bool) -> None:
        """End every process and, unless `keep`, remove what `start` made. It follows a failed start too."""

    @abc.abstractmethod
    async def _exec(self, job: Job, output: Output) -> JobExit:
        """Run a job to its end. Cancellation, or the end of its time, kills its process group.

        What it leaves in the background lives on, and may print. Raises `ExecError` if the way in breaks.
        """

    @abc.abstractmethod
    async def _list_processes(self) -> list[Process]:
        """The live processes that bear the environment's mark."""

    @abc.abstractmethod
    async def _kill_processes(self) -> None: ...

    # What a kind may refine.

    @property
    def failure(self) -> str | None:
        """Why no command will work again, if so. Its agents are then stopped."""
        return None

    def variables(self, named: Variables, inherited: Mapping[str, str]) -> Variables:
        """The variables for a command, from those that the user named and the host's with them on top."""
        return {
            name: value
            for name, value in named.items()
            if not (name in _OF_THIS_MACHINE and value == os.environ.get(name))
        }

    async def program(self, name: str, host_path: Path) -> str:
        """The path inside of rg or fd: the sandbox's own, or else a copy of this machine's."""
        found = await self._find_program(name)
        if not found:
            copy = f"{self.programs_folder}/{name}"
            # If /tmp cannot be written there, the error below says what to do.
            with suppress(ScriptError), host_path.open("rb") as file:
                await self.run(
                    f"mkdir -p {self.programs_folder} && cat >{copy} && chmod +x {copy}", input=file
                )
                found = await self._find_program(name)
        if not found:
            raise SetupError(
                f"sandbox: there is no recent {name} inside, and this machine's cannot run from /tmp there. "
                f"Install it inside, or leave {'grep' if name == 'rg' else 'find'} out of tools: "
                "bash can search too."
            )
        return found

    async def _find_program(self, name: str) -> str:
        names, option = _SEARCH_PROGRAMS[name]
        script = f"""for p in {names} {self.programs_folder}/{name}; do
            "$p" {option} --version >/dev/null && {{ printf %s "$p"; break; }}; done; :"""
        return (await self.run(script)).decode()

    def service(self, name: str) -> "Backend":
        """Return the backend of one service of a compose file."""
        raise ValueError("service needs a Container with a compose file")

    async def set_network(self, mode: bool | tuple[str, ...]) -> None:
        raise ValueError("set_network needs a Container with dynamic_network=True")

    async def mcp_servers(self, servers: object, variables: Variables) -> dict[str, Any]:
        """Servers that are described as seen from inside, as an agent on this machine reaches them."""
        raise ValueError("mcp_servers needs a Container. Elsewhere, give the servers to the task as they are")

    async def note_baseline(self) -> None:  # noqa: B027
        """Called just before the baseline is taken."""

    async def changed_elsewhere(self) -> list[str]:
        """What has changed outside the working folder since the baseline, where those files are its own."""
        return []

    async def outside_state(self) -> object:
        """A value that differs once a command has changed a file outside the working folder.

        It is `None` where commands can change things that this cannot see.
        """
        return None

    # What the rest of pi-bridge uses.

    async def execute(
        self,
        command: str,
        output: Output,
        *,
        variables: Variables,
        cwd: str,
        user: str | None = None,
        timeout: float | None = None,
    ) -> int | None:
        """Run a user's or an agent's command. Returns its exit code, or `None` if its time ran out.

        Raises `ExecError` if it cannot be started, or the way in breaks.
        """
        encoded = command.encode()
        inline = len(encoded) <= _MAX_INLINE_BYTES
        job = Job(
            text=f"exec 2>&1\n{command if inline else _RUN_INPUT}",
            input=None if inline else io.BytesIO(encoded),
            user=user,
            cwd=cwd,
            variables=variables,
            timeout=timeout or math.inf,
        )
        self._ran_commands = True
        try:
            status, errors = await self._exec(job, output)
        finally:
            self._ran_commands = True  # a sweep meanwhile may have missed it
        # The command's own errors are in its output, so a message means that it never started.
        if status and errors == NO_FOLDER:
            raise ExecError(f"The folder {cwd} no longer exists.", missing_folder=True)
        if status and errors:
            raise ExecError(f"The command could not start: {errors}")
        return status

    async def run(
        self,
        script: str,
        *,
        input: bytes | IO[bytes] = b"",
        output: Output | None = None,
        user: str | None = None,
    ) -> bytes:
        """Run one of our own POSIX scripts, and return what it printed unless `output` takes that.

        Raises `ScriptError` if it fails, and `ExecError` if the way in does.
        """
        chunks: list[bytes] = []

        async def keep(data: bytes) -> None:
            chunks.append(data)

        if isinstance(input, bytes):
            source: IO[bytes] | None = io.BytesIO(input) if input else None
        else:
            source = input
        job = Job(text=f"export LC_ALL=C PATH=$PATH:/usr/bin:/bin\n{script}", input=source, user=user)
        status, errors = await self._exec(job, output or keep)
        if status:
            raise ScriptError(status, errors)
        return b"".join(chunks)

    async def processes(self) -> list[Process]:
        return await self._list_processes() if self._ran_commands else []

    async def has_processes(self) -> bool:
        return bool(await self.processes())

    async def end_processes(self) -> None:
        if self._ran_commands:
            await self._kill_processes()
            self._ran_commands = False
