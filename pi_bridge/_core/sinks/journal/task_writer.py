"""The sink that turns one task's records into the lines of its log."""

import os
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

import trio

from pi_bridge._core import records
from pi_bridge._core.history.messages import is_whole
from pi_bridge._core.sinks.journal import lines
from pi_bridge._core.sinks.journal.folder import boot_id
from pi_bridge._core.sinks.journal.secrets import masked
from pi_bridge._core.sinks.journal.state import Attempt, TaskState
from pi_bridge._core.sinks.journal.writer import JournalWriter, LogFile
from pi_bridge._secrets import Masks
from pi_bridge.errors import JournalError
from pi_bridge.types import RequestEvent, RunResult, ToolCallEvent, ToolResultEvent
from pi_bridge.types._snapshot import Entry


class TaskWriter:
    def __init__(self, journal: JournalWriter, fingerprint: dict[str, str], *, subagent: bool) -> None:
        self.past: Attempt | None = None
        """What the task continues from, or has finished with. Clear it to start again."""
        self.durable = True
        self.environment: str | None = None
        """The id of the environment in which the agent works."""
        self.masks: Masks | None = None
        self.ends_at_once = False
        """Whether the final answer reaches the disk only together with the end of the task."""
        self.on_turn_stored: Callable[[int], object] = lambda turns: None
        """Called with the number of turns, before the tools of the last one run."""
        self._journal, self._fingerprint, self._subagent = journal, fingerprint, subagent
        self._flush_parent: Callable[[], Awaitable[None]] | None = None
        self._orphans: dict[str, str] = {}
        self._turns = self._turns_stored = 0
        self._key: lines.Key = ""
        self._log: LogFile | None = None
        self._run = self._open_calls = 0
        self.started = self._interrupted = self._cut = False
        self._clock: Callable[[], float] = lambda: 0.0

    async def open(self, key: lines.Key, stream: records.RecordStream, clock: Callable[[], float]) -> None:
        """Read what is known of the task, and follow its run. Call `close` even if this fails."""
        self._log, state = await self._journal.open_log(key)
        self._key, self._run, self._clock = key, stream.run, clock
        if state:
            self._check_unchanged(state)
            self.past, self.durable = state.attempt, self._journal.folder.is_durable(state)
        stream.tree_sinks.append(self._receive)
        self._flush_parent, stream.flush = stream.flush, self.flush
        stream.journal_subagent = self._journal_subagent

    def interrupt(self) -> None:
        """Leave out the results of aborted calls, so that they count as interrupted, as in a crash."""
        self._interrupted = True

    async def flush(self) -> None:
        assert self._log
        turns = self._turns
        if self._flush_parent:  # its log has the cost, and the key of this one
            await self._flush_parent()
        await self._journal.flush(self._log)
        if turns > self._turns_stored:
            self._turns_stored = turns
            self.on_turn_stored(turns)

    async def end(self, result: RunResult[Any], *, left_processes: bool | None) -> None:
        if not self.started:
            return
        assert self._log
        cwd = None if result.cwd is None else str(result.cwd)
        outcome = (result.stop_reason, result.error, result.text, result.diff, cwd, result.recoveries)
        self._log.clock = None
        end = lines.End(
            *outcome, result.waited_seconds, left_processes, result._history, seconds=result.seconds
        )
        self._add(end)
        with trio.CancelScope(shield=True):
            await self.flush()

    def close(self, *, paused: bool) -> None:
        if self._log:
            self._journal.close_log(self._key, paused=paused and self.started)
            self._log = None

    def _check_unchanged(self, state: TaskState) -> None:
        before, now = state.header.fingerprint, self._fingerprint
        changed = [name for name in sorted({*before, *now}) if before.get(name) != now.get(name)]
        if changed:
            raise JournalError(
                f"The task {self._key!r} has changed since it was recorded in {self._journal.path}: "
                f"it differs in {', '.join(changed)}. Restore it, give it a new id, or use another journal."
            )

    def _receive(self, record: records.RunRecord) -> None:
        if not self._log:
            return
        line = self._line_for(record)
        if line:
            self._add(line)
            if self.ends_at_once and _is_final_answer(line):
                self._log.held = True

    def _add(self, line: lines.Line) -> None:
        assert self._log
        self._log.add(masked(line, self.masks) if self.masks else line)

    def _journal_subagent(self, name: str) -> str:
        """The key of a sub-agent's log: that of one with this name whose call was cut off, or a new one."""
        key = next((key for key, orphan in self._orphans.items() if orphan == name), None)
        if key is None:
            key = f"{self._key}/{name.rpartition(' ')[0]}#{os.urandom(4).hex()}"
        self._orphans.pop(key, None)
        if self._log:
            self._log.add(lines.Subagent(name, key))
        return key

    def _line_for(self, record: records.RunRecord) -> lines.Line | None:
        event, own = record.event, record.run == self._run
        match event:
            case records.Started() if own:
                return self._start(event.entries)
            case RequestEvent():
                tokens = event._tokens.last if own and event._tokens else None
                return lines.Request(event, subagent=not own, tokens=tokens)
            case _ if not own or not self.started:
                return None
            case records.EntryAdded() if self._keeps(event.entry):
                message = event.entry.get("message", {})
                if message.get("role") == "assistant" and is_whole(message):
                    self._turns += 1
                return lines.Message(event.entry)
            case records.StepChanged():
                return lines.Step(event.step)
            case records.Answered():
                return lines.Answer(event.value)
            case ToolCallEvent():
                self._open_calls += 1
            case ToolResultEvent():
                self._open_calls -= 1
                if self._open_calls > 0 and not self._interrupted:
                    return lines.Result(event)
        return None

    def _start(self, entries: Sequence[Entry]) -> lines.Line:
        assert self._log
        if not self._log.added:
            self._log.add(lines.Header(self._key, self._fingerprint, self._subagent))
        self.started, self._log.clock = True, self._clock
        if not self.past:
            return lines.Start(list(entries), boot_id(), self.environment)
        self._turns, self._orphans = self.past.turns, self.past.orphans | self.past.subagents
        known = self.past.entries
        kept = next((at for at in range(1, len(known)) if entries[at] is not known[at]), len(known))
        return lines.Resume(kept, list(entries[kept:]), boot_id())

    def _keeps(self, entry: Entry) -> bool:
        """Whether an entry goes into the log. Each follows the last, so after one is left out, all are."""
        message = entry.get("message", {})
        if self._interrupted and (message.get("role") == "toolResult" or not is_whole(message)):
            self._cut = True
        return not self._cut


def _is_final_answer(line: lines.Line) -> bool:
    if isinstance(line, lines.Message):
        return line.entry.get("message", {}).get("stopReason") in ("stop", "length")
    return isinstance(line, lines.Answer)
