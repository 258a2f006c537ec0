"""Summaries and comparisons in words, the same in the terminal and on the page."""

from collections.abc import Sequence

from pi_bridge.batch._reports.comparison import Comparison
from pi_bridge.batch._reports.groups import labellers
from pi_bridge.batch._reports.results import Results, natural_order
from pi_bridge.batch._reports.summary import Summary
from pi_bridge.batch._reports.text import (
    ABSENT,
    as_text,
    counts,
    dollars,
    duration,
    number,
    percent,
    plural,
    tokens,
)
from pi_bridge.batch._store.records import EARNED

BOUNDS, WITHOUT_FLAGGED = "Bounds", "Without flagged passes"

_TESTS = {"mcnemar": "exact McNemar test", "permutation": "paired permutation test"}


def figures(runs: Sequence[Results]) -> dict[str, list[str]]:
    """Return each figure that some run has, with its value in every run."""
    ks = sorted({k for run in runs for k in _notable_k(run.summary)})
    attempts = max(len(run.summary.pass_rate_by_attempt) for run in runs)
    names = score_names([run.summary for run in runs])
    columns = [_figures(run, ks, attempts, names) for run in runs]
    return {
        label: [column[label] or ABSENT for column in columns]
        for label in columns[0]
        if any(column[label] for column in columns)
    }


def settings(runs: Sequence[Results]) -> dict[str, list[str]]:
    """Return each setting that some run has, with its value in every run."""
    columns = [run._manifests[0].model | run._manifests[0].settings | _mixed(run) for run in runs]
    return {
        name.replace("_", " ").capitalize(): [as_text(column.get(name)) for column in columns]
        for name in dict.fromkeys(name for column in columns for name in column)
        if name != "name" and any(column.get(name) not in (None, "", {}) for column in columns)
    }


def score_names(summaries: Sequence[Summary]) -> list[str]:
    """Return the names of the scores, unless the only one just repeats the pass rate."""
    names = list(dict.fromkeys(name for summary in summaries for name in summary.scores))
    repeats = all(
        (estimate.mean, estimate.interval) == (summary.pass_rate, summary.interval)
        for summary in summaries
        for estimate in summary.scores.values()
    )
    return [] if repeats and len(names) == 1 else names


def rate(summary: Summary) -> str:
    """Return the pass rate with its interval, and with its bounds if they differ."""
    span = bounds(summary)
    parts = [f"bounds {span}"] if span else []
    if summary.pass_rate is not None and summary.interval is not None:
        parts.insert(0, f"{percent(summary.pass_rate)} ({' to '.join(map(percent, summary.interval))})")
    if summary.flagged and summary.unflagged_pass_rate is not None:
        parts.append(f"{percent(summary.unflagged_pass_rate)} without flagged passes")
    return ", ".join(parts)


def bounds(summary: Summary) -> str:
    low, high = summary.pass_rate_bounds or (0, 0)
    return "" if low == high else f"{percent(low)} to {percent(high)}"


def score(summary: Summary, name: str) -> str:
    estimate = summary.scores.get(name)
    if estimate is None:
        return ""
    interval = f" ({' to '.join(map(number, estimate.interval))})" if estimate.interval else ""
    part = (
        f", of {plural(estimate.samples, 'sample')}"
        if estimate.samples < (summary.graded or summary.results)
        else ""
    )
    return number(estimate.mean) + interval + part


def gain(value: float, comparison: Comparison) -> str:
    return number(value, "+") if comparison.measure == "score" else f"{100 * value:+.1f}"


def gain_unit(comparison: Comparison) -> str:
    return "in mean score" if comparison.measure == "score" else "points of pass rate"


def gain_interval(comparison: Comparison) -> str:
    if comparison.interval is None:
        return "the same on every task"
    return f"95% interval {' to '.join(gain(end, comparison) for end in comparison.interval)}"


def gain_bounds(comparison: Comparison) -> str:
    if comparison.difference_bounds is None:
        return ""
    return " to ".join(f"{100 * end:+.1f}" for end in comparison.difference_bounds) + " points"


def significance(comparison: Comparison) -> str:
    value = "p < 0.0001" if comparison.p_value < 0.0001 else f"p = {comparison.p_value:.3g}"
    return f"{value} ({_TESTS[comparison.test]})"


def _mixed(run: Results) -> dict[str, str]:
    """Return each setting that is not the same for all results, with its values."""
    every = run._manifests[0].all_settings
    names = dict.fromkeys(name for each in every for name in each)
    values = {name: dict.fromkeys(as_text(each.get(name)) for each in every) for name in names}
    return {name: " and ".join(texts) for name, texts in values.items() if len(texts) > 1}


def _notable_k(summary: Summary) -> list[int]:
    most = max(summary.pass_at_k, default=1)
    return [k for k in summary.pass_at_k if most > 1 and k in (1, 2, 5, 10, 100, most)]


def _figures(run: Results, ks: list[int], attempts: int, names: list[str]) -> dict[str, str]:
    summary = run.summary
    ungraded = sum(record.passed is None and not record.scores for record in run.results)
    judge, open_samples = summary.judge_usage, summary.results - summary.graded + summary.missing
    span = bounds(summary) and f"{bounds(summary)} ({open_samples:,} without a verdict)"
    audit, judged = summary.audit_usage, sum(EARNED in record.labels for record in run.results)
    unflagged = f"{percent(summary.unflagged_pass_rate or 0)} ({summary.flagged:,} flagged)"
    after = summary.pass_rate_by_attempt
    return {
        "Model": run._manifests[0].model_name,
        "Shards": ", ".join(sorted((s for m in run._manifests for s in m.shards), key=natural_order)),
        "Mixed settings": "; ".join(f"{name}: {values}" for name, values in _mixed(run).items()),
        "Tasks": f"{summary.tasks:,}",
        "Samples": f"{summary.results:,}" if summary.results != summary.tasks else "",
        "Passed": f"{summary.passed:,} of {summary.graded:,}" if summary.graded else "",
        "Pass rate": "" if summary.pass_rate is None else percent(summary.pass_rate),
        BOUNDS: span,
        WITHOUT_FLAGGED: unflagged if summary.flagged else "",
        "95% interval": " to ".join(map(percent, summary.interval or ())),
        **{f"pass@{k}": percent(summary.pass_at_k[k]) if k in summary.pass_at_k else "" for k in ks},
        **{
            f"After attempt {k}": percent(after[k]) if attempts > 1 and k in after else ""
            for k in range(1, attempts + 1)
        },
        **{f"Mean {name}": score(summary, name) for name in names},
        "Not graded": f"{ungraded:,}" if ungraded else "",
        "Tokens": tokens(summary.usage),
        "Cached": f"{percent(summary.cached_share)} of prompt tokens" if summary.cached_share else "",
        "Cost": _cost(run),
        "Judge's cost": f"{dollars(judge.cost)} (tokens: {tokens(judge)})" if judge.total_tokens else "",
        "Passes audited": f"{judged:,} of {summary.passed:,}, by {' and '.join(labellers([run], EARNED))}"
        if judged
        else "",
        "Audit's own cost": f"{dollars(audit.cost)} (tokens: {tokens(audit)})" if audit.total_tokens else "",
        "Set-up time": duration(summary.setup_seconds) if summary.setup_seconds else "",
        "Agent time": f"{duration(summary.seconds)} in all, median {duration(summary.median_seconds)}",
        "Check time": duration(summary.check_seconds) if summary.check_seconds else "",
        "Stop reasons": counts(summary.stop_reasons),
        "Infrastructure errors": f"{counts(summary.error_reasons)} (not scored)" if summary.errors else "",
        "Running": f"{summary.running:,}" if summary.running else "",
        "Paused": f"{summary.paused:,}" if summary.paused else "",
        "Still to run": f"{summary.missing:,}" if summary.missing else "",
    }


def _cost(run: Results) -> str:
    summary, kept = run.summary, {record.rollout for record in run.paused}
    parts = [dollars(summary.cost)]
    lost = sum(error.usage.cost or 0.0 for error in run.errors if error.rollout not in kept)
    if lost:
        parts.append(f"{dollars(lost)} of it on errors")
    if summary.paused_usage.cost:
        parts.append(f"{dollars(summary.paused_usage.cost)} of it on unfinished samples")
    if summary.unpriced and summary.cost is not None:
        parts.append(f"plus {summary.unpriced:,} at an unknown price")
    return ", ".join(parts)
