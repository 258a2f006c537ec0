"""One task in a pool: queued, placed on a worker, recovered after crashes, concluded."""

import contextvars
from collections.abc import Callable
from typing import Any, Protocol

import attrs
import trio

from pi_bridge._core.history.conversation import Conversation
from pi_bridge._core.pools.desk import Desk
from pi_bridge._core.pools.watcher import watched
from pi_bridge._core.runs.callbacks import Caller
from pi_bridge._core.runs.events import EventQueue
from pi_bridge._core.runs.family import Family, Lane
from pi_bridge._core.runs.run import Run
from pi_bridge._core.sessions.presence import Presence
from pi_bridge._core.sessions.result import result_of
from pi_bridge._core.site import Resident, Site
from pi_bridge._core.workers.fleet import Lease
from pi_bridge.errors import BridgeError, SetupError, WorkspaceError
from pi_bridge.types import RetryEvent, RunResult, Task
from pi_bridge.types._options import Settings
from pi_bridge.types._task import OnEvent

_SHARED_CRASHES = 2


class Stages(Protocol):
    """Work in the task's session, around the agent. After a crash, the unfinished stage is called again."""

    async def before(self, session: Presence) -> None: ...
    async def after(self, session: Presence, result: RunResult[Any]) -> None: ...


@attrs.frozen
class Terms:
    """What a pool gives each of its jobs."""

    site: Site
    lane: Lane
    secrets: set[str]
    recoveries: int
    on_event: OnEvent | None
    caller: Caller


class Job(Resident):
    """Made on any thread; `submit` and all the rest belong to the loop."""

    def __init__(
        self, terms: Terms, task: Task[Any], settings: Settings, elder: Family | None, stages: Stages | None
    ) -> None:
        super().__init__(terms.site)
        self.task = task
        self.started = False
        self.error: Exception | None = None
        """Why it could not be run. Its result says the same."""
        self.on_done: list[Callable[[Job], None]] = []
        self._terms, self.settings, self._elder, self._stages = terms, settings, elder, stages
        self._lane = elder.lane if elder else terms.lane
        self._on_event = task._on_event or terms.on_event
        events = EventQueue() if self._on_event else None
        self._run = Run(terms.site, settings, task._prompt, terms.caller, events, elder)
        self._context = contextvars.copy_context()
        self._scope = trio.CancelScope()
        self._desk = Desk(task._workspace, settings.cwd)
        self._presence: Presence | None = None
        self._lease: Lease | None = None
        self._prepared = self._attached = False
        self._shared_crashes = self._own_crashes = self._recoveries = 0

    @property
    def result(self) -> RunResult[Any]:
        conversation = self._presence.conversation if self._presence else Conversation(self.settings)
        cwd, diff = self._desk.lasting_path, self._desk.diff
        return result_of(
            self._run, conversation, id=self.task.id, cwd=cwd, diff=diff, recoveries=self._recoveries
        )

    def outcome(self) -> RunResult[Any]:
        """The result; but what a caller must put right is raised, and so is any trouble of a staged task."""
        if self.error and (self._stages or not isinstance(self.error, WorkspaceError | OSError)):
            raise self.error
        return self.result

    def submit(self) -> None:
        self._move_in()
        if self._elder and self._elder.over:
            self.shut()
        else:
            self._lane.join(self)

    def start(self) -> None:
        self.started = True
        self._context.run(self.site.spawn, self._work)

    def shut(self) -> None:
        """Abort it."""
        if self.closing:
            return
        self.closing = True
        self._run.stop()
        self._scope.cancel()
        if not self.started:
            self._move_out()

    def _move_out(self) -> None:
        self.closing = True
        self._lane.leave(self)
        super()._move_out()
        while self.on_done:
            self.on_done.pop(0)(self)

    async def _work(self) -> None:
        root = self._elder.root if self._elder else None
        if root:
            root.descendants += 1
        try:
            async with watched(self._run, self.task, self._on_event, self._terms.caller, self._scope):
                try:
                    with self._scope:
                        await self._persevere()
                except Exception as error:
                    self._fail(error)
                await self._wind_down()
                self._run.announce_end()
                self._lane.leave(self)  # on_event may be waiting for a task that needs this slot
        finally:
            if root:
                root.descendants -= 1
            self._move_out()

    async def _persevere(self) -> None:
        if self._elder and (refusal := self._elder.refusal()):
            return self._run.stop("error", refusal)
        if self.site.budget.exhausted:
            return self._run.stop("budget_exhausted")
        while True:
            try:
                return await self._attempt()
            except BridgeError as crash:
                if self._presence and self._prepared:
                    self._run.mend(self._presence.conversation)
                if not self._may_recover(crash):
                    return self._run.overrule("crashed", str(crash))
                self._recoveries += 1
                self._run.emit(RetryEvent(self._recoveries, str(crash)))
            await self._leave_worker()

    async def _attempt(self) -> None:
        self._attached = False
        if not self._prepared:
            await self._begin_afresh()
        assert self._presence
        presence = self._presence
        self._lease = await self._place()
        await presence.attach(self._lease)
        self._attached = True
        presence.admit(self._run)
        if not self._prepared:
            if self._stages:
                await self._stages.before(presence)
            await self._desk.mark()
            self._prepared = True
        await self._run.pursue(presence.link, presence.conversation)
        if self._stages:
            await self._desk.take_diff()
            await self._stages.after(presence, self.result)

    async def _begin_afresh(self) -> None:
        """Half-done set-up is never run again on top of itself."""
        if self._presence:
            self._presence.conversation.close()
        settings = attrs.evolve(self.settings, cwd=await self._desk.set_up(self.site.fleet.scratch))
        self._presence = Presence(self.site.fleet, settings, self._terms.secrets)
        await self._presence.conversation.open()

    async def _place(self) -> Lease:
        fleet = self.site.fleet
        if self.settings.extensions and not (self._elder and self._elder.extended):
            return await fleet.own("task")
        if self._elder:
            return fleet.on(self._elder.worker, "sub-agent")
        if self._suspect:
            return await fleet.own("task", quarantined=True)
        return await fleet.shared("task")

    @property
    def _suspect(self) -> bool:
        return self._shared_crashes >= _SHARED_CRASHES

    def _may_recover(self, crash: BridgeError) -> bool:
        """Only crashes while alone count: the others may be a neighbour's doing."""
        worker = self._lease.worker if self._lease else None
        if not worker and self._suspect:  # its own worker did not start
            self._own_crashes += 1
        elif not self._prepared and (not worker or isinstance(crash, SetupError)):
            raise crash
        elif not worker or not worker.death or (self._lease and self._lease.kind == "sub-agent"):
            return False
        # A warm worker may have been dead or frozen before the task came to it.
        elif worker.died_shared or not (self._attached or self._suspect or self.settings.extensions):
            self._shared_crashes += 1
        else:
            self._own_crashes += 1
        return self._own_crashes <= self._terms.recoveries

    async def _leave_worker(self) -> None:
        self._lease = None
        if self._presence:
            await self._presence.detach()

    async def _wind_down(self) -> None:
        """The session's processes end first, so that the diff is of a folder at rest."""
        await self._leave_worker()
        if self._presence:
            self._presence.conversation.close()
        try:
            await self._desk.clear()
        except Exception as error:
            self._fail(error)

    def _fail(self, error: Exception) -> None:
        self.error = self.error or error
        self._run.overrule("error", str(self.error))
