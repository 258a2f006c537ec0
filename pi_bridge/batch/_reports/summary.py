"""A run in figures."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from statistics import median
from typing import NamedTuple

from attrs import Factory, frozen

from pi_bridge.batch._reports.statistics import (
    Interval,
    Passes,
    are_shares,
    interval,
    mean,
    mean_bounds,
    pass_at_k,
    pass_rate,
    share_bounds,
    t_interval,
    within,
)
from pi_bridge.batch._store.folder import Contents
from pi_bridge.batch._store.records import Record
from pi_bridge.types import Usage

_NOTHING = Usage()


@frozen(kw_only=True)
class Estimate:
    """The mean of one score, in which each task weighs the same."""

    mean: float
    interval: tuple[float, float] | None
    """At 95%: Wilson's for a score that is always 0 or 1, else Student's, or ``None`` if no task differs."""
    tasks: int
    samples: int
    """The samples that have this score."""


@frozen(kw_only=True)
class Summary:
    """A run in figures. Infrastructure errors and paused samples count only where a field says so."""

    tasks: int
    """Tasks with a result."""
    results: int
    """Finished samples."""
    graded: int
    """Finished samples that had a check."""
    passed: int
    pass_rate: float | None
    """The mean, over tasks, of the share of samples that passed. ``None`` when nothing was graded."""
    interval: tuple[float, float] | None
    """The pass rate's 95% interval, allowing for samples of one task being alike."""
    pass_at_k: dict[int, float]
    usage: Usage
    """What the agents of the finished samples used."""
    seconds: float
    """The agents' time, added up."""
    median_seconds: float
    turns: int
    stop_reasons: dict[str, int]
    errors: int
    """Tries that ended in an infrastructure error, including those that a resume has made good."""
    error_reasons: dict[str, int]
    error_usage: Usage
    unresolved: int
    """Samples with an infrastructure error and no result."""
    missing: int
    """Samples that were asked for and have no result, for whatever reason."""
    cost: float | None
    """Dollars spent, with errors, paused samples and the judge. ``None`` when no price was known."""
    unpriced: int
    """Tries that used tokens at an unknown price, which the costs leave out."""
    scores: dict[str, Estimate] = Factory(dict)
    """Each score, by its name."""
    pass_rate_by_attempt: dict[int, float] = Factory(dict)
    """The pass rate after the first attempt, the second, and so on to the last that a sample used."""
    judge_usage: Usage = Factory(Usage)
    """What the judge used, and the agents that Python checks ran."""
    cached_share: float | None = None
    """The share of the agents' prompt tokens that was read from the provider's cache."""
    setup_seconds: float = 0.0
    check_seconds: float = 0.0
    running: int = 0
    """Samples at work in a run that is going on."""
    paused: int = 0
    """Samples that have begun and wait for a resume."""
    paused_usage: Usage = Factory(Usage)
    """What the paused and the running samples have used so far."""
    pass_rate_bounds: tuple[float, float] | None = None
    """The pass rate if every planned sample without a verdict failed, and if each passed.

    ``None`` when there are results and none was graded.
    """
    flagged: int = 0
    """Passes that may not have been earned. They count as passes in every other figure."""
    unflagged_pass_rate: float | None = None
    """The pass rate with the flagged passes taken for failures."""
    audit_usage: Usage = Factory(Usage)
    """What the judges of audits used. It is not in `cost`."""


class TaskBounds(NamedTuple):
    """The least and the most that each planned task's share of passes can come to."""

    begun: dict[str, Interval]
    unbegun: int
    """How many tasks have no record yet. Their share can be anything."""


def summarise(
    results: Sequence[Record],
    errors: Sequence[Record] = (),
    paused: Sequence[Record] = (),
    *,
    planned: int = 0,
    samples: int = 1,
    running: Collection[tuple[str, int]] = (),
) -> Summary:
    """`planned` counts the samples that were asked for, and `samples` those of each task."""
    bounds = task_bounds(results, [*errors, *paused], planned, samples)
    shares = [*bounds.begun.values(), *[(0.0, 1.0)] * bounds.unbegun]
    by_task = passes(results)
    graded = by_task.values()
    open_errors = unresolved(results, errors)
    tries = Contents(list(results), list(errors), list(paused)).charged
    judged = [record.judge_usage for record in tries if record.judge_usage != _NOTHING]
    spent = [record.usage for record in tries] + judged
    usage = _total([record.usage for record in results])
    prompt_tokens = usage.total_tokens - usage.output_tokens
    last_attempt = max((record.attempts for record in results), default=1)
    rate = pass_rate(graded) if graded else None
    flagged = Counter(record.id for record in results if record.flags)
    unflagged = [Passes(each.passed - flagged[task], each.samples) for task, each in by_task.items()]
    by_attempt = {k: pass_rate(passes(results, k).values()) for k in range(1, last_attempt) if graded}
    return Summary(
        tasks=len({record.id for record in results}),
        results=len(results),
        graded=sum(task.samples for task in graded),
        passed=sum(task.passed for task in graded),
        pass_rate=rate,
        interval=interval(graded) if graded else None,
        pass_at_k=pass_at_k(graded) if graded else {},
        usage=usage,
        seconds=math.fsum(record.seconds for record in results),
        median_seconds=median(record.seconds for record in results) if results else 0.0,
        turns=sum(record.turns for record in results),
        stop_reasons=_reasons(results),
        errors=len(errors),
        error_reasons=_reasons(errors),
        error_usage=_total([record.usage for record in errors]),
        unresolved=len(open_errors),
        missing=max(planned - len(results), len({record.key for record in (*open_errors, *paused)})),
        cost=_total(spent).cost,
        unpriced=sum(each.cost is None and each.total_tokens > 0 for each in spent),
        scores=_estimates(results),
        pass_rate_by_attempt={} if rate is None else by_attempt | {last_attempt: rate},
        judge_usage=_total(judged),
        cached_share=usage.cache_read_tokens / prompt_tokens if prompt_tokens else None,
        setup_seconds=math.fsum(record.setup_seconds for record in results),
        check_seconds=math.fsum(record.check_seconds for record in results),
        running=len(running),
        paused=sum(record.key not in running for record in paused),
        paused_usage=_total([record.usage for record in paused]),
        pass_rate_bounds=mean_bounds(shares) if shares and (graded or not results) else None,
        flagged=flagged.total(),
        unflagged_pass_rate=pass_rate(unflagged) if flagged else rate,
        audit_usage=_total([record.audit_usage for record in results if record.audit_usage != _NOTHING]),
    )


def task_bounds(
    results: Sequence[Record], others: Sequence[Record], planned: int, samples: int
) -> TaskBounds:
    """Work out the bounds of each planned task's share of passes.

    Samples without any record are only counted, so they first fill up the tasks that have begun.
    """
    sizes = Counter(task for task, _ in dict.fromkeys(record.key for record in (*results, *others)))
    left = max(planned - sizes.total(), 0)
    for task, size in sizes.items():
        more = min(max(samples - size, 0), left)
        sizes[task], left = size + more, left - more
    graded = passes(results)
    begun = {task: share_bounds(graded.get(task), size) for task, size in sizes.items()}
    return TaskBounds(begun, math.ceil(left / samples))


def passes(results: Iterable[Record], attempts: float = math.inf) -> dict[str, Passes]:
    """Count, for each graded task, the samples that passed within so many attempts."""
    by_id: dict[str, Passes] = {}
    for record in results:
        if record.passed is not None:
            passed, samples = by_id.get(record.id, (0, 0))
            if record.passed and record.attempts <= attempts:
                passed += 1
            by_id[record.id] = Passes(passed, samples + 1)
    return by_id


def unresolved(results: Iterable[Record], errors: Sequence[Record]) -> list[Record]:
    """Return the latest error of each sample that has no result."""
    done = {record.key for record in results} if errors else set()
    return list({record.key: record for record in errors if record.key not in done}.values())


def _estimates(results: Sequence[Record]) -> dict[str, Estimate]:
    by_name: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    # A check that fails before it writes its `reward` gives a `score` of 0, so one mean must hold both.
    has_score = any("score" in record.scores for record in results)
    for record in results:
        main = {"score": record.score} if has_score and record.score is not None else {}
        for name, value in (main | record.scores).items():
            by_name[name][record.id].append(value)
    return {name: _estimate(by_id.values()) for name, by_id in by_name.items()}


def _estimate(tasks: Collection[list[float]]) -> Estimate:
    means = list(map(mean, tasks))
    values = {value for each in tasks for value in each}
    if values <= {0, 1}:
        found: Interval | None = interval([Passes(each.count(1), len(each)) for each in tasks])
    else:
        found = within(t_interval(means), 0.0, 1.0) if are_shares(values) else t_interval(means)
    return Estimate(
        mean=mean(means),
        interval=found,
        tasks=len(tasks),
        samples=sum(map(len, tasks)),
    )


def _total(usages: Sequence[Usage]) -> Usage:
    """Add usages. Unlike `+`, this keeps the known costs when some are unknown."""
    used = [usage for usage in usages if usage.cost or usage.total_tokens] or usages
    costs = [usage.cost for usage in used if usage.cost is not None]
    return Usage(
        input_tokens=sum(usage.input_tokens for usage in used),
        output_tokens=sum(usage.output_tokens for usage in used),
        cache_read_tokens=sum(usage.cache_read_tokens for usage in used),
        cache_write_tokens=sum(usage.cache_write_tokens for usage in used),
        cost=math.fsum(costs) if costs else None,
    )


def _reasons(records: Iterable[Record]) -> dict[str, int]:
    return dict(Counter(record.stop_reason for record in records).most_common())
