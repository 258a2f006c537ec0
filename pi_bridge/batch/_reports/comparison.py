"""Runs compared task by task."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from attrs import frozen

from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._reports.statistics import (
    Interval,
    Passes,
    are_shares,
    mcnemar,
    mean,
    mean_bounds,
    permutation_test,
    t_interval,
    within,
)
from pi_bridge.batch._reports.summary import TaskBounds, passes
from pi_bridge.batch._store.records import Record, RunFolderError


@frozen(kw_only=True)
class Comparison:
    """How a second run differs from a first, on the tasks that both have graded."""

    first: str
    second: str
    measure: Literal["passed", "score"]
    """What is compared on each task: the share of passes or, with partial credit, the mean `score`."""
    tasks: int
    difference: float
    """The mean, over tasks, of the second run's measure less the first's."""
    interval: tuple[float, float] | None
    """Student's 95% interval for `difference`. ``None`` when it is the same on every task."""
    p_value: float
    """Two-sided: how often equally good runs would differ by this much or more."""
    test: Literal["mcnemar", "permutation"]
    wins: int
    """Tasks on which the second run is better."""
    losses: int
    difference_bounds: tuple[float, float] | None = None
    """The least and the most that the difference in pass rate can be, on the tasks that both planned.

    ``None`` when all their samples have a verdict.
    """


class Differences(NamedTuple):
    shared_tasks: int
    """Tasks that at least two of the runs have graded."""
    tasks: dict[str, list[Passes | None]]
    """Of those, the tasks whose measure differs, with their passes in each run."""
    scores: list[dict[str, float]] | None
    """Each run's mean score on each task, if that is the measure."""

    @property
    def headline(self) -> str:
        if not self.shared_tasks:
            return "The runs have no graded task in common."
        return f"The runs differ on {len(self.tasks):,} of {self.shared_tasks:,} shared tasks."


def compare(first: Results, second: Results) -> Comparison:
    """Compare two runs by the mean of their differences on each task.

    The test is McNemar's exact one when each task has one sample that passes or fails, and
    otherwise a paired permutation test.

    Args:
        first: The run to compare against.
        second: The run whose gain is positive.

    Returns:
        The mean difference, its interval and its p-value.

    Raises:
        RunFolderError: The runs have no graded task in common.
    """
    by_score = has_partial_credit([first, second])
    before, after = _values(first.results, by_score), _values(second.results, by_score)
    pairs = [(before[task], after[task]) for task in before if task in after]
    if not pairs:
        raise RunFolderError(f"{first.name} and {second.name} have no graded task in common.")
    gains = [_gain(mean(a), mean(b)) for a, b in pairs]
    wins, losses = sum(gain > 0 for gain in gains), sum(gain < 0 for gain in gains)
    in_shares = are_shares(value for a, b in pairs for value in (*a, *b))
    exact = not by_score and all(len(a) == len(b) == 1 for a, b in pairs)
    return Comparison(
        first=first.name,
        second=second.name,
        measure="score" if by_score else "passed",
        tasks=len(pairs),
        difference=mean(gains),
        interval=within(t_interval(gains), -1.0, 1.0) if in_shares else t_interval(gains),
        p_value=mcnemar(wins, losses) if exact else permutation_test(gains),
        test="mcnemar" if exact else "permutation",
        wins=wins,
        losses=losses,
        difference_bounds=_difference_bounds(first._task_bounds, second._task_bounds),
    )


def comparisons(runs: Sequence[Results]) -> list[Comparison]:
    """Compare each later run with the first, if the two have graded tasks in common."""
    graded = {record.id for record in runs[0].results if record.passed is not None} if runs[1:] else set()
    return [
        compare(runs[0], run)
        for run in runs[1:]
        if any(record.passed is not None and record.id in graded for record in run.results)
    ]


def differences(runs: Sequence[Results]) -> Differences:
    by_score = has_partial_credit(runs)
    counts = [passes(run.results) for run in runs]
    means = [{task: mean(each) for task, each in _values(run.results, by_score).items()} for run in runs]
    shared, differing = 0, {}
    for task in dict.fromkeys(task for run in means for task in run):
        values = [run[task] for run in means if task in run]
        if len(values) > 1:
            shared += 1
        if _gain(min(values), max(values)):
            differing[task] = [run.get(task) for run in counts]
    return Differences(shared, differing, means if by_score else None)


def has_partial_credit(runs: Iterable[Results]) -> bool:
    return any(record.score not in (None, 0, 1) for run in runs for record in run.results)


def _difference_bounds(first: TaskBounds, second: TaskBounds) -> Interval | None:
    """Return the least and the most that the difference can come to, or `None` if it is settled.

    A task that only one run has begun is taken for one of those that the other has yet to begin.
    """
    anything = (0.0, 1.0)
    only_first = [task for task in first.begun if task not in second.begun][: second.unbegun]
    only_second = [task for task in second.begun if task not in first.begun][: first.unbegun]
    tasks = [*(task for task in first.begun if task in second.begun), *only_first, *only_second]
    pairs = [(first.begun.get(task, anything), second.begun.get(task, anything)) for task in tasks]
    pairs += [(anything, anything)] * min(first.unbegun - len(only_second), second.unbegun - len(only_first))
    low, high = mean_bounds([(after[0] - before[1], after[1] - before[0]) for before, after in pairs])
    return None if low == high else (low, high)


def _values(results: Iterable[Record], by_score: bool) -> dict[str, list[float]]:
    """Return each graded task's measures. A sample without a `score` counts by whether it passed."""
    values = defaultdict(list)
    for record in results:
        if record.passed is not None:
            values[record.id].append(record.score if by_score and record.score is not None else record.passed)
    return values


def _gain(before: float, after: float) -> float:
    """Subtract, taking for equal what differs only by rounding."""
    return 0.0 if abs(after - before) <= 1e-12 * abs(before) else after - before
