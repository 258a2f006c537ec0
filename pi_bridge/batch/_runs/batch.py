"""A batch whose tasks and options have been checked, ready to run or to describe."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import partial
from itertools import product
from pathlib import Path

import attrs
import trio

from pi_bridge import models
from pi_bridge._spelling import spelled
from pi_bridge.batch._benchmarks import TaskSource, load_dataset
from pi_bridge.batch._blocking import block_on
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._config.model import api_format_of
from pi_bridge.batch._reports.progress import Progress, Tally
from pi_bridge.batch._reports.text import plural
from pi_bridge.batch._runner.images import by_image
from pi_bridge.batch._runner.tasks import checked_against, with_stored_ids
from pi_bridge.batch._runner.trials import Trials, open_trials
from pi_bridge.batch._runs.feeder import Executor
from pi_bridge.batch._runs.plan import Plan, shown_fields
from pi_bridge.batch._runs.recorder import Recorder
from pi_bridge.batch._runs.verify import try_references
from pi_bridge.batch._scorers.checks import is_checked
from pi_bridge.batch._store.folder import read_manifest
from pi_bridge.batch._store.records import Manifest
from pi_bridge.batch._store.resume import Recorded, check_resume
from pi_bridge.batch._store.settings import changes_since
from pi_bridge.batch._store.status import keeping_status
from pi_bridge.batch._store.writer import RunWriter
from pi_bridge.batch._trial.sample import Sample


class Batch:
    def __init__(self, tasks: TaskSource | None, out: str | os.PathLike[str], config: BatchConfig) -> None:
        options = config.options
        self.out, self._dask = Path(out), options["dask"]
        self._on_result = options["on_result"]
        config = config.changed(dask=None, on_result=None)  # these do not travel to other machines
        local_secrets = self._dask is None or options["send_secrets"]
        if self._dask is None:
            config = config.with_secrets()
        else:
            config = config.with_secrets_to_send() if local_secrets else config.without_secrets()
        self._samples, self._first, self._shard = options["samples"], options["first"], options["shard"]
        self._budget = options["budget"]
        dataset = with_stored_ids(load_dataset(tasks, self.out, options), self.out)
        self.tasks, self._source, self._warnings = dataset.selected, dataset.source, dataset.warnings
        self.config = checked_against(
            dataset,
            config,
            self.out,
            trials_each=self._samples,
            remote=not local_secrets,
            on_dask=self._dask is not None,
        )
        self._every = {task.id: task for task in dataset.every}
        self._restart = {task.id for task in self.tasks if options["restart_paused"]}

    def plan(self) -> Plan:
        """What a run would do now. No model is called and nothing is written."""
        recorded = check_resume(self.out, self._manifest(), self._every, restart=self._restart)
        provider, limits = self.config.provider, self.config.options["limits"]
        if provider.name and self._dask is None:
            models.check_key(provider)
        if (self._budget or (limits and limits.cost)) and not models.resolve(
            provider, self.config.model
        ).price:
            block_on(self._require_price)
        changes = changes_since(read_manifest(self.out), self._manifest()) if recorded.done else []
        tally = self._tally(recorded)
        return Plan(
            ids=[task.id for task in self.tasks],
            total=tally.total,
            done=tally.done,
            notes=[*self._overview(recorded), *self._notices(recorded, changes)],
            first_task=shown_fields(self.tasks[0]) if self.tasks else {},
        )

    async def _require_price(self) -> None:
        """Raise the error for a missing price by opening a pool, which says which limit needs one."""
        async with open_trials(self.config.changed(workers=1, concurrency=None, sandbox=None)):
            pass

    async def run(self, progress: Progress) -> None:
        """Run what is not yet recorded."""
        async with AsyncExitStack() as stack:
            opening = partial(RunWriter, self.out, self._manifest(), self._every, restart=self._restart)
            writer = stack.enter_context(await trio.to_thread.run_sync(opening))
            stack.enter_context(keeping_status(writer.path))
            progress.folder = writer.path
            tally = self._tally(writer.progress)
            left = tally.total - tally.done
            try:
                executor = await stack.enter_async_context(self._open_executor(writer, progress, left))
                if self.config.options["verify"] and left:
                    await try_references(self.tasks, self.config, executor)
            except Exception:
                writer.remove_if_new()
                raise
            await trio.to_thread.run_sync(writer.expect, left, executor.versions)
            for line in self._overview(writer.progress):
                progress.say(line, routine=True)
            for line in self._notices(writer.progress, writer.changed_settings):
                progress.say(line)
            tally.cost = writer.progress.cost  # Dask workers may have known of more
            with progress.showing(tally):
                jobs = self._jobs(writer.progress)
                if self._budget is not None:
                    if tally.cost >= self._budget:
                        if not writer.progress.uncollected:
                            return
                        # The budget is spent, but results that Dask workers still hold cost nothing to
                        # collect.
                        jobs = (job for job in jobs if job.key in writer.progress.uncollected)
                    executor.allow(max(self._budget - tally.cost, 0))
                recorder = Recorder(executor, writer, progress, self._budget, self._on_result)
                await recorder.run(executor.ahead_of(jobs) if isinstance(executor, Trials) else jobs)

    def _open_executor(
        self, writer: RunWriter, progress: Progress, left: int
    ) -> AbstractAsyncContextManager[Executor]:
        if self._dask is None:
            return open_trials(self.config.at_most(left), writer.unfinished)
        from pi_bridge.batch._dask import open_cluster

        return open_cluster(self._dask, self.config, progress.say, writer)

    def _jobs(self, recorded: Recorded) -> Iterator[Sample]:
        """Yield the samples that are still to run.

        Paused samples come first. Then every task's first sample, so that a run cut short is even.

        That is done for one image after another, so that each is fetched once and can then go.
        Those that have met errors come last, so that tasks that always fail hold up no others.
        """
        by_id, paused = {task.id: task for task in self.tasks}, dict(recorded.paused)
        yield from (
            Sample(by_id[name], sample) for name, sample in paused if name in by_id and sample < self._samples
        )
        again = []
        for tasks in by_image(self.tasks):
            for sample, task in product(range(self._samples), tasks):
                key = (task.id, sample)
                if key in recorded.done or key in paused:
                    continue
                if key in recorded.errors and key not in recorded.outdated:
                    again.append(Sample(task, sample))
                else:
                    yield Sample(task, sample)
        yield from sorted(again, key=lambda job: recorded.errors[job.key])

    def _tally(self, recorded: Recorded) -> Tally:
        ids = {task.id for task in self.tasks}
        verdicts = [
            passed
            for (task_id, sample), passed in recorded.done.items()
            if task_id in ids and sample < self._samples
        ]
        total = len(self.tasks) * self._samples
        return Tally(total=total, done=len(verdicts), passed=verdicts.count(True), cost=recorded.cost)

    def _overview(self, recorded: Recorded) -> list[str]:
        tally = self._tally(recorded)
        size = plural(len(self.tasks), "task")
        if self._samples > 1:
            size += f", {self._samples:,} samples each"
        already = f"{tally.done:,} already recorded, " if tally.done else ""
        lines = [f"{size}: {already}{tally.total - tally.done:,} to run on {self.config.model.name}."]
        if tally.done < tally.total:
            lines.append(self._concurrency(tally.total - tally.done))
        return lines

    def _notices(self, recorded: Recorded, changes: list[str]) -> list[str]:
        lines = list(self._warnings)
        going_on = len(recorded.paused.keys() - recorded.outdated.keys())
        if going_on:
            lines.append(f"Paused samples, which go on first: {going_on:,}.")
        for reason, number in Counter(recorded.outdated.values()).items():
            lines.append(f"Paused samples that start again: {number:,}. {reason}")
        judge = self.config.judge
        rubrics = sum(bool(task.rubric) for task in self.tasks)
        if judge:
            lines.append(f"The judge is {judge[1].name}, at {judge[0].name or judge[0].base_url}.")
        elif rubrics:
            lines.append(
                f"Without {spelled('judge')}, the `rubric` of {plural(rubrics, 'task')} is not graded."
            )
        unchecked = sum(not is_checked(task, self.config) for task in self.tasks)
        if unchecked:
            lines.append(
                f"No `check` or `expect` on {plural(unchecked, 'task')}: results are kept, not graded."
            )
        if self._budget is not None and recorded.unpriced:
            lines.append(f"The budget leaves out earlier tries at an unknown price ({recorded.unpriced:,}).")
        sandbox = self.config.options["sandbox"]
        if not (sandbox and sandbox.confines) and not all(task.container for task in self.tasks):
            lines.append("No sandbox: agents run commands with your rights (see --sandbox).")
        return lines + [f"The results so far were made with another setting. {each}" for each in changes]

    def _concurrency(self, left: int) -> str:
        """How many agents run at once, and what limits that."""
        options, slots = self.config.options, self.config.slots
        if self._dask is None and left <= slots:
            return f"Agents at once: {left:,}, which is all that is left to run."
        where = "" if self._dask is None else " on each Dask worker"
        start = f"Agents at once: {slots:,}{where}, as set by"
        if options["concurrency"]:
            return f"{start} {spelled('concurrency')}."
        size = " and ".join(f"{spelled(name)} {options[name]}" for name in ("workers", "sessions_per_worker"))
        return f"{start} {size}. {spelled('concurrency')} N chooses those for N agents."

    def _manifest(self) -> Manifest:
        config, model, template = self.config, self.config.model, self.config.options["template"]
        return Manifest(
            model={
                "name": model.name,
                "api_format": api_format_of(config.provider, model),
                "thinking": model.thinking or "off",
                "sampling": dict(model.sampling or {}),
            },
            settings=config.settings,
            operation={
                "tasks": self._source,
                "tasks_path": self._source and os.path.abspath(self._source),
                "tasks_digest": self._source and _digest(self._source),
                "template_path": os.path.abspath(template) if template and os.path.isfile(template) else None,
                "base_url": config.provider.base_url,
                "provider": config.provider.name,
                "samples": self._samples,
                "first": self._first,
                **{
                    name: str(config.options[name])
                    for name in ("ids", "where", "failed_in")
                    if config.options[name]
                },
                **{name: config.pool_options()[name] for name in ("workers", "sessions_per_worker")},
                "budget": self._budget,
                "price": None if model.price is None else attrs.asdict(model.price),
                "dask": self._dask is not None,
            },
            shards=["{}/{}".format(*self._shard)] if self._shard else [],
            planned=len(self.tasks) * self._samples,
        )


def _digest(path: str) -> str | None:
    """Return a task file's digest. A folder has none, since each of its tasks has a fingerprint."""
    if not os.path.isfile(path):
        return None
    with open(path, "rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}"
