"""Proves tasks with their references: the reference must pass, and doing nothing must fail."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any

from attrs import field, frozen

from pi_bridge import Model, Provider
from pi_bridge._spelling import spelled
from pi_bridge.batch._benchmarks import TaskSource, load_dataset
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._errors import InputError
from pi_bridge.batch._reports.progress import Progress
from pi_bridge.batch._runner.images import by_image
from pi_bridge.batch._runner.tasks import checked_against
from pi_bridge.batch._runner.trials import open_trials
from pi_bridge.batch._runs.feeder import Executor, Feeder
from pi_bridge.batch._scorers.checks import needs_files
from pi_bridge.batch._store.state import TrialResult
from pi_bridge.batch._task.task import BatchTask
from pi_bridge.batch._trial.environments import has_fixed_folder, sandbox_of
from pi_bridge.batch._trial.sample import Sample

REFERENCES_TRIED = 3
_OUTPUT_SHOWN = 2000
_NO_MODEL = Provider("http://localhost"), Model("none", "completion")  # no pool is opened on it


@frozen(kw_only=True)
class Problem:
    """One way in which a task is unsound.

    Attributes:
        id: The task's id.
        kind: "reference fails", "passes with no agent", or "cannot be checked" after an error.
        output: The end of what the check printed, or the error.
    """

    id: str
    kind: str
    output: str


@frozen(kw_only=True)
class Verification:
    """What `verify` found.

    Attributes:
        tasks: How many tasks it looked at.
        problems: What is wrong with them, in the order of the tasks.
        without_reference: The ids of tasks that were only run with no agent.
        unchecked: The ids of tasks that were left out, as they have no check or only a `rubric`.
    """

    tasks: int
    problems: list[Problem]
    without_reference: list[str] = field(repr=False)
    unchecked: list[str] = field(repr=False)

    @property
    def ok(self) -> bool:
        """Whether no task has a problem."""
        return not self.problems


class Verifier:
    def __init__(self, tasks: TaskSource | None, options: Mapping[str, Any]) -> None:
        config = BatchConfig.of(*_NO_MODEL, options)
        self._dataset = load_dataset(tasks, None, config.options)
        self._config = checked_against(self._dataset, config.with_secrets(), None, trials_each=2)

    async def run(self, progress: Progress) -> Verification:
        tasks = self._dataset.selected
        checked = [task for task in tasks if task.expect or needs_files(task, self._config)]
        found: dict[tuple[str, int], Problem] = {}

        async def handle(job: Sample) -> None:
            problem = _problem(job, await executor.outcome(job))
            if problem:
                found[job.key] = problem

        for warning in self._dataset.warnings:
            progress.say(warning)
        progress.say(
            f"Running {len(checked):,} of {len(tasks):,} tasks with their reference and with no agent.",
            routine=True,
        )
        async with open_trials(self._config, agents=False) as executor:
            await Feeder(executor).run(executor.ahead_of(_jobs(chain(*by_image(checked)))), handle)
        ids = {task.id for task in checked}
        return Verification(
            tasks=len(tasks),
            problems=[found[job.key] for job in _jobs(checked) if job.key in found],
            without_reference=[task.id for task in checked if not task.has_reference],
            unchecked=[task.id for task in tasks if task.id not in ids],
        )


async def try_references(tasks: Sequence[BatchTask], config: BatchConfig, executor: Executor) -> None:
    """Refuse a run in which even a template's own solutions fail, before any model is paid."""
    candidates = (
        task
        for task in tasks
        if task.templated_reference
        and (task.expect or task.has_check)
        and not has_fixed_folder(sandbox_of(task, config))
    )
    problems: list[Problem | None] = []

    async def handle(job: Sample) -> None:
        outcomes: list[TrialResult] = []

        async def keep(outcome: TrialResult) -> None:
            outcomes.append(outcome)

        await executor.run(job, keep)
        problems.append(_problem(job, outcomes[-1]) if outcomes else None)

    for task in islice(candidates, REFERENCES_TRIED):
        job = Sample(task, -1, solver="reference", without=("judge", "check"))  # -1 is no sample's number
        await Feeder(executor).run([job], handle)
        if problems[-1] is None:
            return
    failed = list(filter(None, problems))
    if failed:
        raise InputError(
            f"The reference solutions of {', '.join(repr(each.id) for each in failed)} fail here, "
            "so any agent would. No model was called. "
            f"Mend the cause, or skip this with {spelled('verify=False')}.\n"
            f"{failed[0].output}"
        )


def _jobs(tasks: Iterable[BatchTask]) -> Iterator[Sample]:
    for task in tasks:
        if task.has_reference:
            yield Sample(task, 0, solver="reference", without=("judge",))
        yield Sample(task, 1, solver="nothing", without=("judge",))


def _problem(job: Sample, outcome: TrialResult) -> Problem | None:
    """Return what is wrong, unless the reference passed or doing nothing failed."""
    record, is_reference = outcome.record, job.solver == "reference"
    passed = record.passed
    if passed is None:  # several scores, none of them the main one
        passed = bool(record.scores) and min(record.scores.values()) >= 1
    if outcome.scored and passed == is_reference:
        return None
    if not outcome.scored:
        lines = [f"{record.stop_reason}: {record.error}"]
    else:
        is_plain = record.scores in ({"score": 0}, {"score": 1})
        lines = [
            outcome.artefacts.check_output or "",
            "" if is_plain else f"Scores: {record.scores}",
            *record.warnings,
        ]
    if is_reference:
        kind = "reference fails"
    elif outcome.scored:
        kind = "passes with no agent"
    else:
        kind = "cannot be checked"
    output = "\n".join(line.strip() for line in lines if line)
    return Problem(id=record.id, kind=kind, output=output[-_OUTPUT_SHOWN:])
