"""An environment in a sandbox that the user's own class starts."""

import json
import logging
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
import trio

from pi_bridge import _os
from pi_bridge.errors import ExecError, SetupError, WorkspaceError
from pi_bridge.sandbox._backend import NOT_A_PROJECT, Backend, Context, Job, JobExit, Output, Variables, quote
from pi_bridge.sandbox._processes import reaper
from pi_bridge.sandbox._processes.claims import Claim
from pi_bridge.sandbox._remote.methods import Methods
from pi_bridge.sandbox._remote.place import RemoteInstance, for_reaper, removal_command
from pi_bridge.sandbox._shell.scripts import parse_processes, script_of
from pi_bridge.types._process import Process

if TYPE_CHECKING:
    from pi_bridge.sandbox import RemoteSandbox

_RECORD = "remote.json"
_VERSION = 1
_LATE_START_SECONDS = 15
_NEEDED = "base64 cat grep head mkdir rm sleep tail tr wc"

_logger = logging.getLogger("pi_bridge")
_warned: set[type] = set()


class _RemoteRecord(msgspec.Struct):
    """What a later process needs to resume it."""

    kind: str
    handle: Any
    name: str
    mark: int
    cwd: str
    no_diff: str | None
    version: int = _VERSION


class RemoteBackend(Backend):
    def __init__(self, context: Context, sandbox: "RemoteSandbox") -> None:
        super().__init__(context)
        self._sandbox, self._methods = sandbox, Methods(sandbox, context.asyncio_loop)
        self._pauses = context.kept and sandbox._can_pause
        self._started: RemoteInstance | None = None
        self._claim: Claim | None = None
        self._undo: reaper.Undo | None = None
        self._starting = trio.CancelScope()
        self._start_is_over: trio.Event | None = None

    @property
    def failure(self) -> str | None:
        return self._started.jobs.failure if self._started else None

    @property
    def _place(self) -> RemoteInstance:
        assert self._started
        return self._started

    async def start(self) -> None:
        label = self._methods.label
        if self._methods.has("pause") != self._methods.has("resume"):
            raise SetupError(f"sandbox: {label} must have both pause and resume, or neither.")
        record = self._read_record() if self.context.resumed else None
        if self._pauses:
            self._claim = await Claim.wait_for(self.context.folder / "remote.lock", f"The sandbox {label}")
        try:
            await self._start_in_background(record)
            await self._enter(record)
        except ExecError as error:
            # What was paused is kept, and may be resumed once the service is back.
            raise error if record else SetupError(f"sandbox: {error}") from error.__cause__
        self._save_record()

    async def stop(self, *, keep: bool) -> None:
        if self._start_is_over is not None:
            with trio.move_on_after(_LATE_START_SECONDS):
                await self._start_is_over.wait()
            self._starting.cancel()
            await self._start_is_over.wait()
        with self._claim or ExitStack():
            if not self._started:
                return
            try:
                await self._started.end(pause=keep and self._pauses)
            except ExecError as error:
                _logger.warning("The sandbox %.200r may still be running: %s", self._started.handle, error)
                if not keep:
                    return  # the reaper tries again when Python exits
            if self._undo:
                self._undo.cancel()

    def variables(self, named: Variables, inherited: Mapping[str, str]) -> Variables:
        return {"TMPDIR": self.temp, **super().variables(named, inherited)}

    async def program(self, name: str, host_path: Path) -> str:
        """Return the path of rg or fd, or "" if there is none. The tools then do without.

        Without `upload`, none is copied in, as that would take minutes in commands.
        """
        if not self._methods.has("upload"):
            return await self._find_program(name)
        try:
            return await super().program(name, host_path)
        except SetupError:
            return ""

    async def note_baseline(self) -> None:
        # A folder of the image's may be the whole system, or a home folder.
        if self._sandbox.workdir and not self.context.fresh:
            found = await self._place.jobs.ask(f"[ -e {quote(self.cwd)}/.git ] && echo repository")
            self.no_diff = None if found else NOT_A_PROJECT
            self._save_record()

    async def _exec(self, job: Job, output: Output) -> JobExit:
        return await self._place.jobs.run(script_of(job, self.context, self.temp), job, output)

    async def _list_processes(self) -> list[Process]:
        return parse_processes((await self._place.jobs.ask("pb_list 2>/dev/null")).encode())

    async def _kill_processes(self) -> None:
        if not self._sandbox._is_external:
            await self._place.jobs.ask("pb_sweep 2>/dev/null")

    async def _start_in_background(self, record: _RemoteRecord | None) -> None:
        """Create or resume the sandbox in a task of its own.

        That goes on if the caller is cancelled, since only the handle can stop what has been begun.
        """
        over = self._start_is_over = trio.Event()
        errors: list[ExecError] = []

        async def start() -> None:
            with self._starting:
                try:
                    await (self._resume(record) if record else self._create())
                except ExecError as error:
                    errors.append(error)
            over.set()

        self.context.spawn(start)
        await over.wait()
        if errors:
            raise errors[0]
        if not self._started:
            raise WorkspaceError("Its sandbox is gone.")

    async def _create(self) -> None:
        def stop_late(handle: Any) -> None:
            with suppress(ExecError):  # its environment has gone, so nobody is left to tell
                trio.run(Methods(self._sandbox).call, "stop", handle)

        self._take(await self._methods.call("start", late=stop_late), f"pi-bridge-{os.urandom(8).hex()}")

    async def _resume(self, record: _RemoteRecord) -> None:
        handle = await self._methods.call("resume", record.handle)
        if handle is not None:
            self._take(handle, record.name)

    def _take(self, handle: Any, name: str) -> None:
        """Make a sandbox this environment's, and tell those who may have to end it."""
        place = self._started = RemoteInstance(self._methods, handle, name, self.context.mark)
        self.programs_folder, self.temp = place.programs_folder, place.temp
        if self._sandbox._is_external:
            return
        try:
            pickled = place.pickled()
        except Exception as error:  # pickling runs the user's code
            if type(self._sandbox) not in _warned:
                _warned.add(type(self._sandbox))
                text = (
                    "If Python is killed, the sandboxes of %s stay: it or its handle cannot be pickled (%s)."
                )
                _logger.warning(text, self._methods.label, error)
            return
        try:
            self._undo = reaper.register(for_reaper(pickled, self._claim))
            if self._pauses:
                self.context.on_removal(*removal_command(pickled))
        except OSError as error:
            raise ExecError(f"The sandbox cannot be recorded: {error}") from error

    async def _enter(self, record: _RemoteRecord | None) -> None:
        """Make the folders inside, and set the paths."""
        place, context, label = self._place, self.context, self._methods.label
        if record:
            # After a power cut, what it last ran is still there.
            move = f"(pb_mark={record.mark}; pb_sweep 2>/dev/null); cd {quote(record.cwd)}"
        else:
            name = context.cwd.name if context.fresh else "work"
            folder = quote(os.fspath(self._sandbox.workdir or f"{place.work}/{name}"))
            move = f"mkdir -p {folder} && cd {folder}"
        answer = await place.jobs.ask(
            f"""for name in {_NEEDED}; do command -v $name >/dev/null || printf '%s ' $name; done
            [ -d /proc/self ] || printf /proc; echo
            {{ mkdir -p {place.temp} && {move}; }} 2>&1 && printf '%s\\n' "$PWD" ~ ready"""
        )
        missing, *lines = answer.splitlines()
        if missing:
            raise ExecError(f"{label} lacks what commands need inside: {missing.strip()}.")
        if lines[-1:] != ["ready"]:
            failure = WorkspaceError if record else ExecError
            raise failure(f"{label} has no working folder: {' '.join(lines)}")
        self.cwd, self.home = lines[-3:-1]
        self.no_diff = record.no_diff if record else None

    def _read_record(self) -> _RemoteRecord:
        try:
            record = msgspec.json.decode((self.context.folder / _RECORD).read_bytes(), type=_RemoteRecord)
        except (FileNotFoundError, msgspec.DecodeError):
            raise WorkspaceError("Its sandbox was not paused.") from None
        if record.version > _VERSION:
            raise SetupError(f"The environment in {self.context.folder} is from a newer pi-bridge. Upgrade.")
        if record.kind != self._methods.label or not self._pauses:
            raise WorkspaceError(f"It was paused in another sandbox, {record.kind}.")
        return record

    def _save_record(self) -> None:
        if not self._pauses:
            return
        place, label = self._place, self._methods.label
        record = _RemoteRecord(label, place.handle, place.name, place.mark, self.cwd, self.no_diff)
        try:
            text = json.dumps(msgspec.structs.asdict(record))
        except (TypeError, ValueError) as error:
            raise SetupError(f"sandbox: {label} can pause, so JSON must hold its handle: {error}") from None
        with _os.replacing(self.context.folder / _RECORD) as file:
            file.write(text.encode())
