"""What a report in text says, in order. The terminal and Markdown each lay it out."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from pi_bridge.batch._reports import figures
from pi_bridge.batch._reports.comparison import comparisons, differences
from pi_bridge.batch._reports.groups import Breakdown, breakdowns, labellers
from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._reports.statistics import Passes
from pi_bridge.batch._reports.text import number, plural
from pi_bridge.batch._reports.warnings import warnings

MAX_DIFFERENCES = 30
MAX_GROUPS = 100


class Table(NamedTuple):
    """It has a column for each run."""

    corner: str
    rows: Sequence[tuple[str, Sequence[str]]]


class TextLine(NamedTuple):
    text: str
    kind: Literal["plain", "heading", "detail", "warning"] = "plain"


def sections(runs: Sequence[Results], by: str | Iterable[str]) -> Iterator[Table | TextLine]:
    groups = breakdowns(runs, by)
    differing = {name: values for name, values in figures.settings(runs).items() if len(set(values)) > 1}
    yield Table("", list((figures.figures(runs) | differing).items()))
    for name, breakdown in groups.items():
        yield from _breakdown(runs, name, breakdown)
    if len(runs) > 1:
        yield from _comparison(runs)
    for run in runs:
        yield from (TextLine(f"{run.name}: {warning}", "warning") for warning in warnings(run))


def _breakdown(runs: Sequence[Results], field: str, breakdown: Breakdown) -> Iterator[Table | TextLine]:
    names = figures.score_names([run.summary for run in runs])
    rows = []
    for value, summaries in islice(breakdown.items(), MAX_GROUPS):
        sizes = " and ".join(dict.fromkeys(f"{s.tasks:,}" for s in summaries if s))
        label = f"{value} (1 task)" if sizes == "1" else f"{value} ({sizes} tasks)"
        rows.append((label, [figures.rate(s) if s else "" for s in summaries]))
        rows += [
            (f"  mean {name}", [figures.score(s, name) if s else "" for s in summaries]) for name in names
        ]
    models = " and ".join(labellers(runs, field))
    yield Table(f"By {field}, labelled by {models}" if models else f"By {field}", rows)
    if len(breakdown) > MAX_GROUPS:
        yield TextLine(f"... and {len(breakdown) - MAX_GROUPS:,} more, which --json lists.")
    for run in runs:
        if run._unbegun:
            yield TextLine(
                f"{run.name}: the groups lack {plural(run._unbegun, 'sample')} yet to begin.", "warning"
            )


def _comparison(runs: Sequence[Results]) -> Iterator[Table | TextLine]:
    for each in comparisons(runs):
        gain = f"{figures.gain(each.difference, each)} {figures.gain_unit(each)}"
        yield TextLine(f"{each.second} against {each.first}: {gain}", "heading")
        yield TextLine(f"{figures.gain_interval(each)}, {figures.significance(each)}", "detail")
        tasks = plural(each.tasks, "task")
        yield TextLine(f"better on {each.wins:,} and worse on {each.losses:,} of {tasks}", "detail")
        bounds = figures.gain_bounds(each)
        if bounds:
            yield TextLine(f"{bounds} of pass rate, depending on the samples without a verdict", "detail")
    found = differences(runs)
    yield TextLine(found.headline)
    shown = {
        task: [number(run[task]) if task in run else "" for run in found.scores]
        if found.scores
        else list(map(_verdict, row))
        for task, row in islice(found.tasks.items(), MAX_DIFFERENCES)
    }
    if shown:
        yield Table("Task", list(shown.items()))
    rest = len(found.tasks) - len(shown)
    if rest:
        yield TextLine(f"... and {rest:,} more, which --json and --html list.")


def _verdict(task: Passes | None) -> str:
    if task is None:
        return ""
    if task.samples > 1:
        return f"{task.passed}/{task.samples}"
    return "passed" if task.passed else "failed"
