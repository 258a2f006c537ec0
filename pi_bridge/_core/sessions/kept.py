"""A session with a key. A journal holds its conversation and cost, and a paused environment its files."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import attrs
import trio

from pi_bridge._core.runs.run import Run
from pi_bridge._core.sessions.session import Session
from pi_bridge._core.sinks.journal import lines
from pi_bridge._core.sinks.journal.fingerprint import digest
from pi_bridge._core.sinks.journal.folder import boot_id
from pi_bridge._core.sinks.journal.session_log import SessionLog, environment_key
from pi_bridge._core.sinks.journal.state import Attempt, TaskState
from pi_bridge._core.supervisor import Supervisor
from pi_bridge._environment import progress
from pi_bridge._environment.environment import EnvironmentSpec, LiveEnvironment
from pi_bridge._environment.store import KeyedFolder
from pi_bridge._threads import off_loop
from pi_bridge.errors import BridgeError, JournalError, PiError, WorkspaceError
from pi_bridge.types import Checkpoint, RetryEvent
from pi_bridge.types._option import declared
from pi_bridge.types._pool_options import PoolOnlyOptions
from pi_bridge.types._settings import Settings
from pi_bridge.types._snapshot import KeptHistory

_SHARED_CRASHES = 2
_RECOVERIES = declared(PoolOnlyOptions)["recoveries"].default


def new_session(
    supervisor: Supervisor,
    settings: Settings,
    life: Mapping[str, Any],
    secrets: set[str] | None = None,
    recoveries: int = _RECOVERIES,
) -> Session:
    """A session that is yet to be opened. `life` has its `journal`, `key` and `budget`."""
    journal: Path | None = life["journal"]
    if life["key"] is None:
        session = Session(supervisor, settings, secrets)
    elif not journal:
        raise ValueError("key needs a journal to keep the session in: give journal=FOLDER to it or its pool")
    elif settings.persist:
        raise ValueError("give key or persist, not both: the journal keeps the conversation")
    else:
        session = KeptSession(supervisor, settings, secrets, SessionLog(journal, life["key"]), recoveries)
    session.budget.limit = life["budget"]
    return session


async def discard(journal: Path, key: str) -> None:
    log = SessionLog(journal, key)
    try:
        await log.claim()
        await _erase(log)
    finally:
        await log.release()


async def _erase(log: SessionLog) -> None:
    """Remove a session's files and then its log, which alone leads to them."""
    header = log.header()
    if header:
        await off_loop((await KeyedFolder.claim(environment_key(header))).remove)
    log.clear()


class KeptSession(Session):
    """A session that a journal stores. It gets a new worker when it needs one and the last has died."""

    def __init__(
        self,
        supervisor: Supervisor,
        settings: Settings,
        secrets: set[str] | None,
        log: SessionLog,
        recoveries: int,
    ) -> None:
        super().__init__(supervisor, settings, secrets)
        self._log, self._recoveries = log, recoveries
        self._session.confirms_calls = True
        self._header = lines.Header(log.key, _place_of(settings))
        self._is_new = self._has_opened = self._is_attached = False
        self._requests = 0
        """How many requests the log holds. Files that have seen more are newer than the log."""
        self._reviving = trio.Lock()

    def describe(self) -> str:
        return f"{self._log.key!r}, {super().describe()}"

    async def checkpoint(self) -> Checkpoint:
        checkpoint = await super().checkpoint()
        managed = self._open_environment()
        if not self.settings.environment and not managed.environment.tree.has_baseline:
            await managed.call(managed.environment.set_baseline)  # without one, closing removes it
        self._log.catch_up(self._session.conversation.entries)
        self._log.add(lines.Checkpoint(checkpoint._name, managed.environment.id, len(checkpoint._entries)))
        await self._log.flush(to_disk=True)
        return checkpoint

    async def _reopen(self, checkpoint: Checkpoint) -> None:
        try:
            await super()._reopen(checkpoint)
        finally:
            await self._save()

    async def _load(self) -> None:
        await self._log.claim()
        state = await self._log.read()
        if state and state.attempt:
            await self._bring_back(state, state.attempt)
        else:
            await self._begin()

    async def _attach(self) -> None:
        await super()._attach()
        session = self._session
        self._log.masks = session.environment.masks if self.settings.mask_secrets else None
        if self._is_new:
            self._log.add(lines.Start(list(session.conversation.entries), boot_id(), session.environment.id))
            await self._log.flush()
        self._has_opened = self._is_attached = True

    async def _begin(self) -> None:
        self._is_new = True
        await _erase(self._log)  # what a kill during its first opening has left
        self._log.add(self._header)
        await self._log.flush()
        await super()._load()

    async def _bring_back(self, state: TaskState, past: Attempt) -> None:
        """Open the session as its log has left it."""
        self._check_place(state.header.fingerprint)
        self._header, self._requests = state.header, len(past.requests)
        self._usage, self.budget.spent = past.usage, state.cost
        session = self._session
        session.settings = attrs.evolve(self.settings, resume=KeptHistory(past.entries))
        await super()._load()
        await self._check_files(session.environment, past)
        self.checkpoints = [
            Checkpoint(entries, session.environment, line.name)
            for line, entries in past.checkpoints
            if line.environment == session.environment.id
        ]
        if past.in_run:
            session.conversation.answer_open_calls(past.results, processes_ended=True)
            if "bash" in self.settings.tools:
                session.conversation.note_lost_processes()

    def _check_place(self, before: Mapping[str, str]) -> None:
        """Raise if the session is opened with another folder, workspace or sandbox than it began with."""
        now = self._header.fingerprint
        changed = [name for name in {**before, **now} if before.get(name) != now.get(name)]
        # Without tools, the folder that the program happens to run in means nothing.
        if changed and (self.settings.tools or changed != ["cwd"]):
            name = changed[0]
            if name not in before:
                began = f"no {name}"
            elif name in ("cwd", "sandbox"):
                began = f"the {name} {before[name]}"
            else:
                began = f"another {name}" if name in now else f"its own {name}"
            raise JournalError(
                f"The session {self._log.key!r} began with {began}. Open it as it began, or use another key."
            )

    async def _check_files(self, environment: LiveEnvironment, past: Attempt) -> None:
        """Raise unless these are the files that the conversation speaks of, as it left them."""
        if not environment.spec.owns_files or self.settings.environment:
            return
        advice = "`Journal(...).sessions` can still read its conversation, and discard it."
        if environment.id != past.start.environment:
            assert self._environment
            self._environment.forget(self)
            await self._environment.discard()
            raise WorkspaceError(
                f"The files of the session {self._log.key!r} are elsewhere, or were removed. {advice}"
            )
        if not await progress.advance(environment.backend, "session", self._requests):
            raise JournalError(
                f"The files of the session {self._log.key!r} are newer than this copy of its log. {advice}"
            )

    def _own_spec(self) -> EnvironmentSpec:
        return attrs.evolve(super()._own_spec(), key=environment_key(self._header), private=False)

    def _check_worker(self) -> None:
        """Do nothing, since `_ensure_worker` replaces a dead worker."""

    async def _ensure_worker(self, *, alone: bool = False) -> None:
        async with self._reviving:
            if (self._is_attached and not self._session.channel.error) or self.closing:
                return
            self._is_attached = False
            await self._session.detach()
            fleet = self.supervisor.fleet
            self._lease = await (fleet.own("session") if alone else self._place())
            await self._session.attach(self._lease)
            self._is_attached = True

    async def _execute(self, run: Run) -> None:
        self._log.catch_up(self._session.conversation.entries)
        self._log.follow(run.records, lambda: self.supervisor.spawn(self._write))
        try:
            await self._execute_through_crashes(run)
        except BridgeError:
            run.stop("crashed")
            raise
        finally:
            ending = (
                run.reason or "error",
                run.error,
                run.text,
                None,
                None,
                run.recoveries,
                run.gate.held_up,
            )
            self._log.add(lines.End(*ending, seconds=run.seconds))
            self._requests += len(run.requests)
            if await self._save() and not self.settings.environment:
                progress.note(self._session.environment.backend, "session", self._requests)

    async def _execute_through_crashes(self, run: Run) -> None:
        """Execute the run, and after a crash go on with it on a new worker.

        As for a task, a crash that a neighbour may have caused is not counted.
        """
        session, shared_crashes = self._session, 0
        while True:
            try:
                with run.meter.clock.watch() as waiting:
                    await self._ensure_worker(alone=shared_crashes >= _SHARED_CRASHES)
                if waiting.cancelled_caught or self.closing:
                    return run.stop("aborted" if self.closing else "time_limit")
                return await session.execute(run)
            except BridgeError as crash:
                run.repair(session.conversation, processes_ended=False)
                worker = session.channel.worker
                if worker.died_shared and shared_crashes < _SHARED_CRASHES:
                    shared_crashes += 1
                if run.reason or not worker.death or run.recoveries - shared_crashes >= self._recoveries:
                    raise
                run.recoveries += 1
                run.emit(RetryEvent(run.recoveries, str(crash)))

    async def _write(self) -> None:
        with suppress(JournalError):  # the run's own next flush reports it
            await self._log.flush()

    async def _save(self) -> bool:
        """Write the log to disk, and return whether that worked.

        Finished work stands even if it cannot be stored, and the next run tries again.
        """
        self._log.catch_up(self._session.conversation.entries)
        try:
            await self._log.flush(to_disk=True)
        except JournalError as error:
            logging.getLogger("pi_bridge").error("%s", error)
            return False
        return True

    async def _shut_down(self) -> None:
        try:
            self._opening.cancel()
            await self.abort()
            async with self._reviving:
                await super()._shut_down()
            if self._has_opened:
                self._log.catch_up(self._session.conversation.entries)
                self._log.add(lines.PutAway(self.budget.spent))
                await self._write()
            elif self._is_new:
                # It never opened. What cannot be erased now is erased by the next `_begin`.
                with suppress(PiError, OSError):
                    await _erase(self._log)
        finally:
            await self._log.release()


def _place_of(settings: Settings) -> dict[str, str]:
    """Where a session works, which must be the same each time that it is opened."""
    if settings.environment:
        return {"environment": settings.environment._core.environment.spec.key or ""}
    workspace, sandbox, place = settings.workspace, settings.sandbox, {}
    is_elsewhere = bool(sandbox and sandbox.has_own_files)
    if workspace:
        place["workspace"] = digest([workspace.files, workspace.dir, workspace.repo, workspace.commit])
    elif not is_elsewhere:
        place["cwd"] = str(settings.cwd)
    if sandbox and (is_elsewhere or not workspace):  # a workspace on this machine remembers its own
        place["sandbox"] = type(sandbox).__name__
    return place
