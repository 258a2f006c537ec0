"""Audits the results of a run folder, and stores each finding as it comes."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

import trio
from attrs import evolve

from pi_bridge import AsyncPool, Model, Provider, RunResult, open_pool
from pi_bridge._spelling import spelled
from pi_bridge.batch._audit import judge
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._config.stored import stored_model
from pi_bridge.batch._errors import InputError, RunStoppedError
from pi_bridge.batch._reports.progress import Progress, Tally
from pi_bridge.batch._reports.text import plural
from pi_bridge.batch._store.folder import RESCORED, RunFolder
from pi_bridge.batch._store.jsonl import JsonlWriter
from pi_bridge.batch._store.records import EARNED, Artefacts, Record, RecordingError, RunFolderError
from pi_bridge.batch._store.rescored import merge_rescored
from pi_bridge.batch._store.writer import locked
from pi_bridge.batch._trial import outcomes
from pi_bridge.batch._trial.tampering import tampering_in
from pi_bridge.batch.options import AuditOptions
from pi_bridge.types._option import completed

MAX_LABELS_OFFERED = 30
MAX_FIRST_FAILURES = 10
"""A judge that fails so often before its first answer is not asked again."""


class Auditor:
    def __init__(self, out: str | os.PathLike[str], given: Mapping[str, Any]) -> None:
        self._folder = RunFolder(out)
        options = completed(AuditOptions, given)
        self._asked: dict[str, str] = options["ask"] or {}
        self._budget: float | None = options["budget"]
        self._config: BatchConfig | None = None
        if options["judge"]:
            shared = {name: value for name, value in given.items() if name not in ("ask", "budget")}
            shared["concurrency"] = options["concurrency"]
            self._config = (
                BatchConfig.of(*stored_model(self._folder.manifest), shared).with_secrets().on_judge()
            )
        elif self._asked:
            raise InputError(
                f"{spelled('ask')} needs a model to answer it: name one with {spelled('judge')}."
            )
        self._so_far: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._writing = trio.CapacityLimiter(1)
        self._tally = Tally()
        self._last_failure = self._stopped = ""

    async def run(self, progress: Progress) -> None:
        records = await self._results()
        for name in self._asked:
            if any(name in record.metadata for record in records):
                raise InputError(f"The tasks have a field {name!r} already. Give the question another name.")
        if not any(record.tampering is None or self._questions(record) for record in records):
            return  # so a run that is going on, or a folder that cannot be written, can be looked at
        path = self._folder.path
        with locked(path):
            await trio.to_thread.run_sync(merge_rescored, path)
            try:
                with closing(JsonlWriter(path / RESCORED)) as self._log:
                    records = [await self._observed(record) for record in await self._results()]
                    if self._config:
                        await self._label_all(self._config, records, progress)
            finally:
                merge_rescored(path)

    async def _results(self) -> list[Record]:
        return await trio.to_thread.run_sync(lambda: list(self._folder.results()))

    async def _observed(self, record: Record) -> Record:
        """Look for tampering in a result that an earlier release stored, of which only the diff is left."""
        if record.tampering is not None:
            return record
        ran_tests = record.check_exit_code is not None or self._folder.manifest.settings.get("python_check")
        diff = (await self._artefacts(record)).diff if ran_tests else None
        return await self._store(evolve(record, tampering=tampering_in(diff)))

    def _questions(self, record: Record) -> dict[str, str]:
        """Return the questions that this judge has yet to answer about a result."""
        if not self._config:
            return {}
        wanted = ({EARNED: judge.WAS_IT_EARNED} if record.passed else {}) | self._asked
        done = {(name, label.question, label.model) for name, label in record.labels.items()}
        return {
            name: text for name, text in wanted.items() if (name, text, self._config.model.name) not in done
        }

    async def _label_all(self, config: BatchConfig, records: Sequence[Record], progress: Progress) -> None:
        waiting = [record for record in records if self._questions(record)]
        spent = sum(record.audit_usage.cost or 0 for record in records)
        self._tally = tally = Tally(total=len(waiting), cost=spent)
        for record in records:
            for name in self._asked.keys() - self._questions(record).keys():
                self._so_far[name][record.labels[name].value] += 1
        if self._budget is not None and spent >= self._budget:
            self._stopped = self._budget_is_spent
        elif waiting:
            progress.say(f"{config.model.name} reads {plural(len(waiting), 'transcript')}.", routine=True)
            left = None if self._budget is None else self._budget - spent
            options, queue = config.changed(budget=left).at_most(len(waiting)).pool_options(), iter(waiting)
            async with open_pool(config.provider, config.model, **options) as pool:
                with progress.showing(tally):
                    async with trio.open_nursery() as nursery:
                        for _ in range(min(config.slots, len(waiting))):
                            nursery.start_soon(self._work, pool, (config.provider, config.model), queue)
        missing = tally.total - tally.done
        if missing:
            raise RunStoppedError(
                f"The audit has no label yet for {missing:,} of {plural(tally.total, 'sample')}. "
                f"{self._stopped or self._last_failure}"
            )

    @property
    def _budget_is_spent(self) -> str:
        return f"Its budget of ${self._budget:g} is spent: raise {spelled('budget')} to go on."

    async def _work(self, pool: AsyncPool, model: tuple[Provider, Model], queue: Iterator[Record]) -> None:
        """Label records from the queue, which several of these share."""
        for record in queue:
            if self._stopped:
                return
            try:
                await self._label(pool, model, record)
            except RunFolderError as damage:
                self._last_failure = str(damage)

    async def _label(self, pool: AsyncPool, model: tuple[Provider, Model], record: Record) -> None:
        questions, artefacts = self._questions(record), await self._artefacts(record)
        if not artefacts.messages:
            raise RunFolderError(f"{self._folder.path / record.folder} has no transcript.")
        so_far = {
            name: [v for v, _ in seen.most_common(MAX_LABELS_OFFERED)] for name, seen in self._so_far.items()
        }
        room, before = judge.MAX_CHARACTERS, record
        try:
            while True:
                task, cut = judge.labelling(model, questions, record, artefacts, so_far=so_far, room=room)
                result = await pool.run(task)
                record = evolve(record, audit_usage=record.audit_usage + result.usage)
                self._tally.cost += result.usage.cost or 0
                # If the judge's context proves too small, it is asked again with half the text.
                room = min(room, len(task.prompt)) // 2
                if result.failure != outcomes.CONTEXT_OVERFLOW or room < judge.MIN_CHARACTERS:
                    break
            if result.ok:
                labels = judge.labels_of(result, questions, model[1].name, cut=cut)
                record = evolve(record, labels=record.labels | labels)
                for name in labels.keys() - {EARNED}:
                    self._so_far[name][labels[name].value] += 1
        finally:
            if record != before:
                with trio.CancelScope(shield=True):
                    await self._store(record)
        self._count(record, result)

    def _count(self, record: Record, result: RunResult[Any]) -> None:
        """Count a judge's result, and stop the audit if no other sample would fare better."""
        if result.ok:
            self._tally.done += 1
            return
        self._tally.errors += 1
        reason = outcomes.ending(result, turns=0)
        self._last_failure = f"The judge gave no answer on {record.id!r}: {result.error or reason}"
        if reason == outcomes.BUDGET_EXHAUSTED:
            self._stopped = self._budget_is_spent
        elif reason in outcomes.FATAL:
            self._stopped = f"{outcomes.FATAL[reason]}: {result.error}"
        elif self._tally.errors >= MAX_FIRST_FAILURES and not self._tally.done:
            self._stopped = self._stopped or self._last_failure

    async def _artefacts(self, record: Record) -> Artefacts:
        return await trio.to_thread.run_sync(self._folder.artefacts, record)

    async def _store(self, record: Record) -> Record:
        try:
            await trio.to_thread.run_sync(self._log.append, record, limiter=self._writing)
        except OSError as error:
            raise RecordingError(f"Cannot record the audit of {record.id!r}: {error.strerror}.") from error
        return record
