"""The agents of one sample: its own, its judge, and those that its Python check runs."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import count
from typing import Any

import trio

from pi_bridge import AsyncPool, RunResult, Task
from pi_bridge.batch._store.records import Record
from pi_bridge.batch._store.state import Used, is_agent_key, log_key
from pi_bridge.errors import JournalError
from pi_bridge.journal import Journal, TaskLog


class Agents:
    """Runs tasks on the batch's pool, and keeps what each has used, also if it was cancelled."""

    def __init__(self, pool: AsyncPool | None, journal: Journal | None) -> None:
        self.logs: dict[str, TaskLog] = {}
        self.used: dict[str, Used] = {}
        """What each has used, by its log's key. A result knows more than a log that could not be written."""
        self.running: set[str] = set()
        self._pool, self._journal = pool, journal
        self._checking: tuple[Record, int] | None = None
        self._for_check: list[RunResult[Any]] = []
        self._changed = trio.Event()

    @property
    def transcript(self) -> bytes:
        return b"".join(map(bytes, self.logs.values()))

    @property
    def own_logs(self) -> Mapping[str, TaskLog]:
        """The logs of the agent whose work is scored, one for each prompt."""
        return {key: log for key, log in self.logs.items() if is_agent_key(key)}

    def recall(self, logs: Iterable[TaskLog]) -> None:
        """Take in the logs of agents that have run, here or before a pause."""
        for log in logs:
            self.logs[str(log.id)] = self.used[str(log.id)] = log

    async def run(self, task: str | Task[Any], key: str) -> RunResult[Any]:
        if self._pool is None or self._journal is None:
            raise ValueError("There is no model to run an agent on. When scoring again, name one as `judge`.")
        self.running.add(key)
        try:
            result = await self._pool.run(task, key=key)
        finally:
            # Also a cancelled agent has cost something, which only its log can tell.
            with trio.CancelScope(shield=True), suppress(JournalError):
                self.recall(filter(None, [await trio.to_thread.run_sync(self._journal.read, key)]))
            self.running.remove(key)
            self._changed.set()
        self.used[key] = result
        return result

    def begin_check(self, record: Record, prompt: int) -> None:
        self._checking = record, prompt

    async def run_for_check(self, task: str | Task[Any]) -> RunResult[Any]:
        if not self._checking:
            raise ValueError("The check has ended, and can run no more agents.")
        # The first free number, so that a check that is repeated never gets a stored answer.
        keys = (log_key(*self._checking, number) for number in count(1))
        key = next(key for key in keys if key not in self.logs and key not in self.running)
        result = await self.run(task, key)
        self._for_check.append(result)
        return result

    async def end_check(self) -> list[RunResult[Any]]:
        """Abort what the check has left running, and return the results of all that it ran."""
        self._checking = None
        with trio.CancelScope(shield=True):
            while self._pool and self.running:
                for key in self.running:
                    self._pool.abort(key)
                self._changed = trio.Event()
                await self._changed.wait()
        results, self._for_check = self._for_check, []
        return results
