"""An interactive session: one run at a time, on one worker, with which it dies unless it is kept."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any, Literal, cast

import attrs
import trio

from pi_bridge._core.environment import ManagedEnvironment, own_spec
from pi_bridge._core.models.endpoint import Endpoint
from pi_bridge._core.runs.callbacks import Caller
from pi_bridge._core.runs.events import EventQueue
from pi_bridge._core.runs.meter import Budget, Meter
from pi_bridge._core.runs.run import Compaction, Run
from pi_bridge._core.sessions import forks
from pi_bridge._core.sessions.result import result_of
from pi_bridge._core.sessions.worker_session import WorkerSession
from pi_bridge._core.supervisor import Managed, Supervisor, wait_shielded
from pi_bridge._core.workers.fleet import Lease
from pi_bridge._core.workers.frames import Enqueue
from pi_bridge._environment.environment import EnvironmentSpec, LiveEnvironment
from pi_bridge._workspace.history import GitHistory
from pi_bridge.errors import (
    BridgeError,
    CompactionError,
    PiError,
    SessionBusyError,
    SessionClosedError,
    WorkspaceError,
)
from pi_bridge.types import (
    BaseEnvironment,
    Checkpoint,
    ExecResult,
    Message,
    SessionState,
    Usage,
    UsageState,
)
from pi_bridge.types import _checks as check
from pi_bridge.types._run_options import RunRequest
from pi_bridge.types._settings import PLACES, Settings, checked
from pi_bridge.types._snapshot import to_snapshot
from pi_bridge.types._task import Prompt


class Session(Managed):
    """What the blocking and the awaited sessions have in common.

    Methods that are not async only check and read, so any thread may call them.
    """

    def __init__(
        self,
        supervisor: Supervisor,
        settings: Settings,
        secrets: set[str] | None = None,
        origin: Checkpoint | None = None,
    ) -> None:
        """`origin` has the files with which a fork starts."""
        super().__init__(supervisor)
        self._origin = origin
        self._rewinding = self._has_left = False
        self._last_diff: str | None = None
        self._last_history: GitHistory | None = None
        self._session = WorkerSession(supervisor.fleet, settings, secrets or set())
        self._opening = trio.CancelScope()
        self._changing = trio.Lock()
        self._lease: Lease | None = None
        self._environment: ManagedEnvironment | None = None
        self._usage = Usage()
        self.budget = Budget()
        """Dollars for its whole life."""
        self.checkpoints: list[Checkpoint] = []

    @property
    def settings(self) -> Settings:
        return self._session.settings

    @property
    def messages(self) -> list[Message]:
        return self._session.conversation.messages

    @property
    def state(self) -> SessionState:
        self._check_usable()
        session = self._session
        path = session.conversation.path
        return {
            "model": {"provider": session.endpoint.provider, "id": self.settings.model.name},
            "message_count": len(self.messages),
            "is_streaming": session.run is not None,
            "thinking_level": session.endpoint.thinking,
            "session_id": session.conversation.id,
            "session_file": str(path) if path else None,
            "worker_pid": session.channel.worker.pid,
            "usage": cast(UsageState, attrs.asdict(self._usage + session.usage)),
        }

    async def snapshot(self) -> dict[str, Any]:
        async with self._changing:
            await self._update_diff()
            return self.last_snapshot()

    def last_snapshot(self) -> dict[str, Any]:
        """The snapshot of a session that has no workspace, or has closed."""
        return to_snapshot(list(self._session.conversation.entries), self._last_diff)

    def branch(self, options: Mapping[str, Any], at: int | Checkpoint | None) -> "Session":
        """A fork, yet to be opened. It works after a crash too."""
        if "resume" in options:
            raise TypeError("fork takes no resume: it continues this conversation")
        if isinstance(at, Checkpoint):
            settings = forks.settings_at(at, self.settings, checked(options))
            return Session(self.supervisor, settings, self._session.secrets, at)
        conversation = self._session.conversation
        if isinstance(at, bool) or not isinstance(at, int | None):
            raise TypeError(f"at must be a whole number or a checkpoint, not {type(at).__name__}")
        history = list(conversation.entries) if at is None else conversation.until(at)
        if self.settings.workspace and not options.keys() & PLACES:  # it shares these files too
            shared = BaseEnvironment()
            shared._core = self._environment
            options = {**options, "environment": shared}
        return Session(
            self.supervisor,
            self.settings.merged(checked(options) | {"resume": history}),
            self._session.secrets,
        )

    def describe(self) -> str:
        doing = "closed" if self.closing else "running" if self._session.run else "idle"
        folder = self.settings.cwd
        return f"{self.settings.model.name} in {folder}, {len(self.messages)} messages, {doing}"

    def prepare(self, request: RunRequest, caller: Caller, events: EventQueue) -> Run:
        settings = self.settings.merged({"limits": request.limits})
        return self._new_run(settings, request.prompt, caller, events)

    async def open(self) -> None:
        self._register()
        try:
            async with self._changing:
                with self._opening:
                    await self._load()
                    await self._attach()
            self._check_usable()
        except BaseException:
            await self.close()
            raise

    async def start(self, run: Run) -> None:
        """Start a run in the background, and return once it is under way."""
        await self._wait_for_stopped_run()
        self._check_usable()
        if self._session.run:
            raise SessionBusyError("The session is in a run. Wait for it, or use steer, follow_up or abort.")
        self._session.admit(run)
        started = trio.Event()
        self.supervisor.spawn(lambda: self._drive(run, started))
        with trio.CancelScope(shield=True):
            await started.wait()

    async def finish(self, run: Run) -> None:
        """Abort a run of this session, unless it is over, and wait for its end."""
        run.stop()
        if run is self._session.run:
            await wait_shielded(run.done)

    @property
    def has_workspace(self) -> bool:
        """Whether its files are fresh ones that go with it, or with the session that it was forked from."""
        shared = self._environment
        return bool(shared and shared.transient and shared.environment.spec.workspace)

    async def abort(self) -> None:
        run = self._session.run
        if run:
            await self.finish(run)
        else:
            self._session.abort_commands()

    async def compact(self, instructions: str, caller: Caller) -> None:
        request, events = Compaction(check.text("instructions", instructions)), EventQueue()
        run = self._new_run(self.settings, request, caller, events)
        try:
            await self.start(run)
            while await events.wait():
                events.unread.clear()
        finally:
            await self.finish(run)
        if run.reason not in ("stop", "aborted"):
            raise CompactionError(f"The context was not compacted: {run.error or run.reason}")

    async def enqueue(self, queue: Literal["steer", "followUp"], text: str) -> None:
        check.words("msg", text)
        self._check_usable()
        run = self._session.run
        if not run or not await self._session.channel.request(Enqueue(queue, text, run=run.id)):
            raise PiError("No run is in progress, so the message was not added. Use send.")

    async def configure(self, changes: Mapping[str, Any]) -> None:
        settings = self.settings.merged(checked(changes))
        self._check_usable()
        async with self._changing:
            await self._ensure_worker()
            self._check_usable()
            endpoint = await Endpoint.with_fallbacks(settings)
            endpoint.require_price(self._needs_price)
            # Python and the worker must agree on whose key is in use.
            with trio.CancelScope(shield=True):
                await self._session.configure(settings, endpoint)

    async def exec(self, command: str, timeout: float | None) -> ExecResult:
        await self._ensure_worker()
        self._check_usable()
        try:
            return await self._session.exec(command, timeout)
        except PiError:
            self._check_usable()
            raise

    async def diff(self) -> str:
        managed = self._open_environment()
        return await managed.call(managed.environment.tree.diff)

    async def checkpoint(self) -> Checkpoint:
        managed = self._open_environment()
        async with self._changing:
            entries = tuple(self._session.conversation.entries)
            name = await managed.call(partial(managed.environment.checkpoints.save, is_default=False))
        checkpoint = Checkpoint(entries, managed.environment, name)
        self.checkpoints.append(checkpoint)
        return checkpoint

    async def rewind(self, checkpoint: Checkpoint) -> None:
        check.instance("checkpoint", checkpoint, Checkpoint)
        managed = self._open_environment()
        environment = managed.environment
        if not environment.spec.owns_files:
            raise WorkspaceError(
                f"A session in {environment.backend.cwd} cannot be rewound, since you may have edited "
                "there too. Use fork(at=checkpoint), or give the session a workspace."
            )
        async with self._changing:
            await self._wait_for_stopped_run()
            self._open_environment()
            if self._session.run:
                raise SessionBusyError("The session is in a run. Wait for it, or abort it, before rewinding.")
            self._rewinding = True
            try:
                # The files and the conversation go back together.
                with trio.CancelScope(shield=True):
                    await managed.call(partial(forks.copy_files, environment, checkpoint))
                    await self._reopen(checkpoint)
            finally:
                self._rewinding = False

    async def _wait_for_stopped_run(self) -> None:
        """Let a run that has been stopped drain, so that it does not count as being in the way."""
        while self._session.run and self._session.run.reason:
            await self._session.run.done.wait()

    async def _reopen(self, checkpoint: Checkpoint) -> None:
        """Give Pi the checkpoint's conversation, as a new session on the same worker if that is alive."""
        session, worker = self._session, self._session.channel.worker
        self._lease = self.supervisor.fleet.on(worker, "session") if worker.alive else await self._place()
        await session.detach()
        with suppress(OSError):  # the session file catches up with the next entry, or ends that run
            session.conversation.rewind(checkpoint._entries)
        self._note_move(checkpoint)
        try:
            await session.attach(self._lease)
        except Exception as error:
            session.channel.fail(BridgeError(f"The session did not open again after its rewind: {error}"))
            raise

    def _note_move(self, checkpoint: Checkpoint) -> None:
        self._session.settings = forks.told_of_move(self.settings, checkpoint, self._session.environment)

    async def _place(self) -> Lease:
        fleet = self.supervisor.fleet
        if fleet.size and not self.settings.extensions:
            return await fleet.shared("session")
        return await fleet.own("session")

    async def _update_diff(self) -> None:
        """Take the workspace's diff. A failure is only logged, as the conversation is still worth keeping."""
        if not self.has_workspace or not self._environment or self._has_left:
            return
        try:
            self._last_diff, self._last_history = await self._environment.environment.tree.work()
        except (PiError, OSError) as error:
            self._last_diff = None
            logging.getLogger("pi_bridge").warning("The session's snapshot has no diff. %s", error)

    def _open_environment(self) -> ManagedEnvironment:
        if self.closing or not self._environment:
            raise SessionClosedError("The session is closed.")
        return self._environment

    async def _load(self) -> None:
        """Open all that needs no worker: the endpoint, the environment and the conversation."""
        self._session.use(await Endpoint.with_fallbacks(self.settings))
        self._session.endpoint.require_price(self._needs_price)
        await self._session.open(await self._enter())
        if self._origin:
            self._note_move(self._origin)

    async def _attach(self) -> None:
        self._lease = await self._place()
        await self._session.attach(self._lease)

    def _own_spec(self) -> EnvironmentSpec:
        spec = own_spec(self.settings, self._session.secrets, private=False)
        return attrs.evolve(spec, private=not spec.owns_files)

    async def _enter(self) -> LiveEnvironment:
        """Join the environment that was given, or open the session's own."""
        shared = self.settings.environment
        if shared:
            self._environment = shared._core
        else:
            self._environment = ManagedEnvironment(self.supervisor, self._own_spec(), transient=True)
            await self._environment.open()
            if self._origin:
                await self._environment.call(partial(forks.fill, self._environment.environment, self._origin))
        assert self._environment
        self._environment.join(self)
        return self._environment.environment

    @property
    def _needs_price(self) -> str | None:
        return Meter(self.settings.limits, self.supervisor.budget, session_budget=self.budget).needs_price

    def _check_usable(self) -> None:
        if self.closing:
            raise SessionClosedError("The session is closed.")
        if self._rewinding:
            raise SessionBusyError("The session is being rewound.")
        self._check_worker()

    def _check_worker(self) -> None:
        self._session.channel.check()

    async def _ensure_worker(self) -> None:
        """Do nothing: only a session with a key replaces its worker."""

    def _new_run(
        self, settings: Settings, request: Prompt | Compaction, caller: Caller, events: EventQueue
    ) -> Run:
        run = Run(self.supervisor, settings, request, caller, events)
        run.meter.session_budget = self.budget
        return run

    async def _execute(self, run: Run) -> None:
        await self._session.execute(run)

    async def _drive(self, run: Run, started: trio.Event) -> None:
        """Execute a run, give it its result and end its events, however it goes."""
        session = self._session
        failure: Exception | None = None
        started.set()
        try:
            await self._execute(run)
        except BridgeError as error:
            run.stop("crashed")
            failure = error
        except Exception as error:  # raised to this run's reader: here it would end every session
            failure = error
        finally:
            if run.reason and not isinstance(run.request, Compaction):
                await self._update_diff()
                conversation, cwd = session.conversation, self.settings.cwd
                diff, history = self._last_diff, self._last_history
                run.result = result_of(
                    run,
                    conversation,
                    id=conversation.id,
                    cwd=cwd,
                    diff=diff,
                    history=history,
                    recoveries=run.recoveries,
                )
            session.run = None
            self._usage += run.meter.usage
            run.done.set()
            if run.reason:
                run.announce_end()
            if run.events:
                run.events.end(failure)

    async def _shut_down(self) -> None:
        self._opening.cancel()
        await self.abort()
        async with self._changing:
            await self._session.detach()
            if self._lease:  # for a snapshot that is asked for after the files have gone
                await self._update_diff()
            self._has_left = True
        self._session.conversation.close()
        if self._environment:
            await self._environment.leave(self)
