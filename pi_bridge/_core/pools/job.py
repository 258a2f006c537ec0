"""One task in a pool: queued, placed on a worker, recovered after crashes, concluded."""

import contextvars
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import attrs
import trio

from pi_bridge._core.environment import ManagedEnvironment, own_spec
from pi_bridge._core.history.conversation import Conversation
from pi_bridge._core.models.endpoint import Endpoint
from pi_bridge._core.pace import own_turn
from pi_bridge._core.pools.continuation import Continuation
from pi_bridge._core.pools.delivery import delivering
from pi_bridge._core.pools.lending import SlotLender
from pi_bridge._core.runs.callbacks import Caller
from pi_bridge._core.runs.events import EventQueue
from pi_bridge._core.runs.run import Run
from pi_bridge._core.runs.subagents import SubagentScope, TaskQueue
from pi_bridge._core.sessions.result import result_of
from pi_bridge._core.sessions.worker_session import WorkerSession
from pi_bridge._core.sinks.journal.writer import JournalWriter
from pi_bridge._core.spec import secrets_of
from pi_bridge._core.supervisor import Managed, Supervisor
from pi_bridge._core.workers.fleet import Lease
from pi_bridge._environment.environment import LiveEnvironment
from pi_bridge._workspace.history import GitHistory
from pi_bridge.errors import BridgeError, ExecError, SetupError, WorkspaceError
from pi_bridge.types import RetryEvent, RunningTask, RunResult, Task
from pi_bridge.types._settings import Settings
from pi_bridge.types._task import OnEvent

_SHARED_CRASHES = 2


@attrs.frozen
class JobContext:
    """What a pool gives each of its jobs."""

    supervisor: Supervisor
    queue: TaskQueue
    lender: SlotLender
    secrets: set[str]
    recoveries: int
    on_event: OnEvent | None
    caller: Caller
    journal: JournalWriter | None


class PoolJob(Managed):
    """One task of a pool, from the queue to its result.

    Made on any thread; `submit` and all the rest belong to the loop.
    """

    def __init__(
        self,
        context: JobContext,
        task: Task[Any],
        settings: Settings,
        parent: SubagentScope | None,
        key: str | None,
    ) -> None:
        super().__init__(context.supervisor)
        self.task = task
        self.key = task.id if key is None else key
        """What `abort` and the statistics call it."""
        self.started = False
        self.from_thread = False
        """Whether it came from a thread that one of the pool's tools may have started."""
        self.error: Exception | None = None
        """Why it could not be run. Its result says the same."""
        self.on_done: list[Callable[[PoolJob], None]] = []
        self._shared, self.settings, self._parent = context, settings, parent
        self._queue = parent.queue if parent else context.queue
        self._on_event = task._on_event or context.on_event
        events = EventQueue() if self._on_event else None
        self._run = Run(context.supervisor, settings, task._prompt, context.caller, events, parent)
        self._run.task_id = task.id
        self._context = contextvars.copy_context()
        self._scope = trio.CancelScope()
        self._given: ManagedEnvironment | None = settings.environment._core if settings.environment else None
        self._own: LiveEnvironment | None = None
        self._diff: str | None = None
        self._history: GitHistory | None = None
        self._cwd: Path | None = settings.cwd
        if settings.environment:
            self._cwd = settings.environment.cwd
        elif settings.workspace:
            self._cwd = None  # a workspace is gone by the time of the result, unless it is kept
        self._continuation: Continuation | None = None
        # A sub-agent without an id cannot be recognised again, and is only a part of its parent's call.
        is_named = key is not None or task._has_id
        if context.journal and (not parent or (is_named and parent.records.journal_subagent)):
            self._continuation = Continuation(context.journal, task, key, settings, self._run, parent)
        self._session: WorkerSession | None = None
        self._lease: Lease | None = None
        self._begun = self._attached = False
        self._shared_crashes = self._own_crashes = self._recoveries = 0

    @property
    def result(self) -> RunResult[Any]:
        conversation = self._session.conversation if self._session else Conversation(self._continued())
        cwd, diff, history = self._cwd, self._diff, self._history
        recoveries = self._recoveries
        end = self._continuation and self._continuation.stored
        if end:
            cwd, diff, recoveries = Path(end.cwd) if end.cwd else None, end.diff, end.recoveries
            history = end.history
        return result_of(
            self._run,
            conversation,
            id=self.task.id,
            cwd=cwd,
            diff=diff,
            history=history,
            recoveries=recoveries,
        )

    @property
    def progress(self) -> RunningTask:
        run = self._run
        return RunningTask(
            self.key, run.meter.turns, run.meter.usage, run.step, time.monotonic() - run.step_since
        )

    def outcome(self) -> RunResult[Any]:
        """Return the result, or raise an error that is the caller's to put right, such as a wrong option."""
        if self.error and not isinstance(self.error, WorkspaceError | ExecError | OSError):
            raise self.error
        return self.result

    @property
    def in_tool_since(self) -> float:
        return min(self._run.calls.running_since, default=math.inf)

    def submit(self) -> None:
        self._register()
        if self._given:
            try:
                self._given.join(self)
            except Exception as error:
                self._fail(error)
                return self.begin_close()
        if self._parent and self._parent.over:
            self.begin_close()
        else:
            self._queue.join(self)
            if self.from_thread:
                self._shared.lender.consider(self)

    def start(self) -> None:
        self.started = True
        self._context.run(self.supervisor.spawn, self._work)

    def begin_close(self) -> None:
        """Abort it."""
        if self.closing:
            return
        self.closing = True
        if self._continuation:
            self._continuation.interrupt()
        self._run.stop()
        self._scope.cancel()
        if not self.started:
            self._unregister()

    def _unregister(self) -> None:
        self.closing = True
        self._queue.leave(self)
        if self._given:
            self._given.forget(self)
        super()._unregister()
        while self.on_done:
            self.on_done.pop(0)(self)

    async def _work(self) -> None:
        root = self._parent.root if self._parent else None
        if root:
            root.descendants += 1
        try:
            async with delivering(self._run, self.task, self._on_event, self._shared.caller, self._scope):
                try:
                    with self._scope:
                        await own_turn()
                        await self._run_with_recovery()
                except Exception as error:
                    self._fail(error)
                await self._shut_down()
                self._run.announce_end()
                self._queue.leave(self)  # on_event may be waiting for a task that needs this slot
        finally:
            if root:
                root.descendants -= 1
            self._unregister()

    async def _run_with_recovery(self) -> None:
        refusal = self._parent.refusal() if self._parent else None
        if refusal:
            return self._run.stop("error", refusal)
        if self._continuation:
            await self._continuation.open(self._given.environment if self._given else None)
            if self._continuation.stored:
                return
        if self.supervisor.budget.exhausted:
            return self._run.stop("budget_exhausted")
        session = await self._prepare()
        while True:
            try:
                return await self._attempt(session)
            except BridgeError as crash:
                if self._begun:
                    self._run.repair(session.conversation, processes_ended=not self._given)
                if not self._may_recover(crash):
                    return self._run.overrule("crashed", str(crash))
                self._recoveries += 1
                self._run.emit(RetryEvent(self._recoveries, str(crash)))
            await self._leave_worker()

    async def _attempt(self, session: WorkerSession) -> None:
        self._attached = False
        began = self._run.elapsed()
        with trio.move_on_at(self._run.deadline) as waiting:
            self._lease = await self._place()
            await session.attach(self._lease)
        self._run.gate.held_up += self._run.elapsed() - began
        if waiting.cancelled_caught:
            self._run.seconds = self._run.elapsed()
            return self._run.stop("time_limit")
        self._attached = True
        session.admit(self._run)
        self._begun = True
        await session.execute(self._run)

    async def _prepare(self) -> WorkerSession:
        """Open the environment and the conversation, which both outlast a crash."""
        endpoint = await Endpoint.with_fallbacks(self.settings)
        secrets = self._shared.secrets | secrets_of(self.settings, endpoint)
        environment = self._given.environment if self._given else await self._open_environment(secrets)
        continuation = self._continuation
        if continuation:
            await continuation.enter(environment)
        session = self._session = WorkerSession(
            self.supervisor.fleet, self._continued(), self._shared.secrets
        )
        session.use(endpoint)
        session.confirms_calls = continuation is not None
        await session.open(environment)
        if continuation:
            continuation.repair(session.conversation, environment)
        return session

    async def _open_environment(self, secrets: set[str]) -> LiveEnvironment:
        spec, continuation = own_spec(self.settings, secrets, private=True), self._continuation
        spec = continuation.keyed(spec) if continuation else spec
        while True:
            own = self._own = self.supervisor.new_environment(spec)
            await own.open()
            if not own.resumed or (continuation and await continuation.fits(own)):
                break
            await own.close(discard=True)  # these files are of an attempt that was given up
        if spec.workspace and spec.workspace.keep:
            self._cwd = own.host_cwd
        return own

    def _continued(self) -> Settings:
        return self._continuation.settings if self._continuation else self.settings

    async def _place(self) -> Lease:
        """Choose the worker for the next attempt."""
        fleet = self.supervisor.fleet
        if self.settings.extensions and not (self._parent and self._parent.extended):
            return await fleet.own("task")
        if self._parent:
            return fleet.on(self._parent.worker, "sub-agent")
        if self._suspect:
            return await fleet.own("task", quarantined=True)
        # A task that was started out of turn would find every slot of every worker taken.
        out_of_turn = self.from_thread and len(self._queue.running) > self._queue.width
        return await fleet.shared("session" if out_of_turn else "task")

    @property
    def _suspect(self) -> bool:
        """Whether it has been on so many crashed workers that it has to run alone."""
        return self._shared_crashes >= _SHARED_CRASHES

    def _may_recover(self, crash: BridgeError) -> bool:
        """Whether the task may continue after this crash.

        A crash on a shared worker is not counted, as another task may have caused it.
        """
        worker = self._lease.worker if self._lease else None
        if not worker and self._suspect:  # its own worker did not start
            self._own_crashes += 1
        elif not self._begun and (not worker or isinstance(crash, SetupError)):
            raise crash
        elif not worker or not worker.death or (self._lease and self._lease.kind == "sub-agent"):
            return False
        # A warm worker may have been dead or frozen before the task came to it.
        elif worker.died_shared or not (self._attached or self._suspect or self.settings.extensions):
            self._shared_crashes += 1
        else:
            self._own_crashes += 1
        return self._own_crashes <= self._shared.recoveries

    async def _leave_worker(self) -> None:
        self._lease = None
        if self._session:
            await self._session.detach()

    async def _shut_down(self) -> None:
        """Leave the worker, take the diff, store the result and close the task's own environment.

        The session's processes end first, so that the diff is of a folder at rest.
        """
        await self._leave_worker()
        if self._session:
            self._session.conversation.close()
        try:
            if self._own and self._begun and self._own.tree.has_baseline:
                self._diff, self._history = await self._own.tree.work()
        except Exception as error:
            self._fail(error)
        # The result is stored before its workspace goes.
        paused = self._continuation is not None and await self._continuation.close(self.result)
        if self._own:
            await self._own.close(discard=not paused)

    def _fail(self, error: Exception) -> None:
        self.error = self.error or error
        self._run.overrule("error", str(self.error))
