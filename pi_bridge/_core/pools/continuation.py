"""How a task continues from its journal: which conversation it gets back, and in which files."""

import logging
from contextlib import suppress
from functools import partial
from typing import Any

import attrs
import trio

from pi_bridge._core.history.conversation import Conversation
from pi_bridge._core.runs.run import Run
from pi_bridge._core.runs.subagents import SubagentScope
from pi_bridge._core.sinks.journal.fingerprint import digest, fingerprint
from pi_bridge._core.sinks.journal.lines import End
from pi_bridge._core.sinks.journal.state import UNFINISHED
from pi_bridge._core.sinks.journal.task_writer import TaskWriter
from pi_bridge._core.sinks.journal.writer import JournalWriter
from pi_bridge._environment import progress
from pi_bridge._environment.dotenv import dotenv_secrets
from pi_bridge._environment.environment import EnvironmentSpec, LiveEnvironment
from pi_bridge._environment.place import original_of
from pi_bridge._secrets import Masks, UnknownSecretError
from pi_bridge._secrets.keys import keys_in
from pi_bridge._threads import off_loop
from pi_bridge.errors import JournalError, PiError
from pi_bridge.types import RunResult, Task
from pi_bridge.types._settings import Settings

_log = logging.getLogger("pi_bridge")
_LISTING_SECONDS = 30
_KEEP = "Open an environment with key= to keep its files between runs."


class Continuation:
    """One task's link to its journal.

    Make it on the caller's thread, so that tasks without an id are counted in the caller's order.
    """

    def __init__(
        self,
        journal: JournalWriter,
        task: Task[Any],
        key: str | None,
        settings: Settings,
        run: Run,
        parent: SubagentScope | None,
    ) -> None:
        parts = fingerprint(task, settings)
        self._key: str | int
        if key is not None:
            self._key = key
        elif task._has_id:
            self._key = task.id
        else:
            self._key = journal.next_key(digest(parts))
        self._journal, self._settings, self._run, self._parent = journal, settings, run, parent
        self._writer = TaskWriter(journal, parts, subagent=parent is not None)
        self._digest = digest(parts)
        self._has_prompt = task._prompt.text is not None
        self._shared: LiveEnvironment | None = None
        self._earlier_processes: set[int] = set()

    @property
    def stored(self) -> End | None:
        """How the task ended, if it was finished before."""
        past = self._writer.past
        return past.end if past and past.finished else None

    async def fits(self, environment: LiveEnvironment) -> bool:
        """Whether the environment's files are as the log has left them."""
        past = self._writer.past
        if not past or not self._writer.durable or past.start.environment != environment.id:
            return False
        return await progress.advance(environment.backend, str(self._key), past.turns)

    @property
    def settings(self) -> Settings:
        """The task's, with the conversation so far."""
        past = self._writer.past
        return attrs.evolve(self._settings, resume=past.entries) if past else self._settings

    async def open(self, given: LiveEnvironment | None) -> None:
        """Give the run what was done of it before. Call `close` even if this fails."""
        journal_subagent = self._run.records.journal_subagent
        if journal_subagent:
            self._key = journal_subagent(f"{self._key} {self._digest}")
        await self._writer.open(self._key, self._run.records, self._run.elapsed)
        past = self._writer.past
        await self._run.restore(past)
        end = self.stored
        if end:
            if end.masks:
                end.diff = await self._with_secrets(end)
            self._run.text = end.text
            self._run.stop(end.stop_reason, end.error)
            if given and given.spec.owns_files and past and given.id != past.start.environment:
                _log.warning("Task %r is finished, but not in these files. %s", self._key, _KEEP)
        elif past and self._has_prompt and not past.turns:  # without a prompt, deferred calls may have run
            await self._start_again()

    def keyed(self, spec: EnvironmentSpec) -> EnvironmentSpec:
        """The task's own environment, kept on disk if its files would otherwise go with it."""
        return attrs.evolve(spec, key=f"{self._journal.identity} {self._key!r}") if spec.owns_files else spec

    async def enter(self, environment: LiveEnvironment) -> None:
        """Choose between continuing in this environment and starting again."""
        if self._writer.past and environment.spec.owns_files and not await self.fits(environment):
            advice = f" {_KEEP}" if environment.spec.key is None else ""
            _log.warning("Task %r starts again: its files are lost or unreliable.%s", self._key, advice)
            await self._start_again()
        self._writer.environment = environment.id
        self._writer.masks = environment.masks if self._settings.mask_secrets else None
        self._writer.on_turn_stored = partial(progress.note, environment.backend, str(self._key))
        if self._settings.environment:  # it outlives the task, and so may the task's processes
            self._shared, self._writer.ends_at_once = environment, True
            self._earlier_processes = {process.pid for process in await environment.backend.processes()}

    def repair(self, conversation: Conversation, environment: LiveEnvironment) -> None:
        """Answer the tool calls that the stop cut off, and tell the agent if its processes have ended."""
        past = self._writer.past
        if past:
            still_running = past.start.environment == environment.id and not environment.resumed
            conversation.answer_open_calls(past.results, processes_ended=not still_running)
            if "bash" in self._settings.tools and not still_running:
                conversation.note_lost_processes()

    def interrupt(self) -> None:
        self._writer.interrupt()

    async def close(self, result: RunResult[Any]) -> bool:
        """Record the end, and return whether the task's files are still needed."""
        # The call that asked for a sub-agent gets its result, whatever that is, unless it was cut off.
        paused = result.stop_reason in UNFINISHED and (not self._parent or result.stop_reason == "aborted")
        try:
            await self._writer.end(result, left_processes=await self._has_left_processes(result))
        except JournalError as error:  # the result stands, and is only not stored
            _log.error("%s", error)
            paused = True
        self._writer.close(paused=paused)
        return paused and (self._writer.started or self._writer.past is not None)

    async def _has_left_processes(self, result: RunResult[Any]) -> bool | None:
        """Whether any process runs that neither ran before the task nor descends from one that did."""
        if not self._shared or not self._writer.started:
            return None
        if not any(message.get("stop_reason") == "tool_use" for message in result.messages):
            return False
        # If they cannot be listed, the answer is "unknown".
        with suppress(PiError, OSError), trio.move_on_after(_LISTING_SECONDS, shield=True):
            parents = {process.pid: process.parent for process in await self._shared.backend.processes()}
            roots = {pid for pid, parent in parents.items() if parent not in parents}
            return not roots <= self._earlier_processes
        return None

    async def _with_secrets(self, end: End) -> str | None:
        """Return a stored diff with its secrets back in place.

        Its environment is gone, so the secrets are collected again from the settings and the original folder.
        """
        settings, masks = self._settings, Masks()
        masks.learn(settings.secrets, settings.env)
        masks.add_keys(keys_in([("API_KEY", str(settings.provider.api_key))]))
        original = original_of(settings.workspace) if settings.workspace else None
        for name, value in await off_loop(partial(dotenv_secrets, original)):
            masks.add(name, value)
        try:
            return masks.restore(end.diff, end.masks)
        except UnknownSecretError as error:
            raise JournalError(f"The diff of the task {self._key!r} cannot be restored. {error}") from None

    async def _start_again(self) -> None:
        self._writer.past = None
        await self._run.restore(None)
