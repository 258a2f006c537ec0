"""Whether runs are good enough, for a job in CI."""

from collections.abc import Iterator, Sequence

from pi_bridge.batch._reports import figures
from pi_bridge.batch._reports.comparison import compare
from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._reports.text import percent
from pi_bridge.batch._store.records import RunFolderError

LEVEL = 0.05
_ROUNDING = 1e-12


def runs_under(runs: Sequence[Results], least: float) -> Iterator[str]:
    """Say which runs may have a lower pass rate. A sample without a verdict counts as a failure."""
    for run in runs:
        bounds = run.summary.pass_rate_bounds
        if bounds is None:
            yield f"{run.name} has no pass rate, since none of its samples has a verdict."
        elif bounds[0] < least - _ROUNDING:
            counting = " if the samples without a verdict fail" if bounds[0] != bounds[1] else ""
            rate = percent(bounds[0]) + counting
            yield f"{run.name} has a pass rate of {rate}, which is under {100 * least:g}%."


def runs_worse(runs: Sequence[Results]) -> Iterator[str]:
    """Say which later runs are significantly worse than the first, or cannot be compared with it."""
    for run in runs[1:]:
        try:
            found = compare(runs[0], run)
        except RunFolderError as error:
            yield str(error)
            continue
        if found.difference < 0 and found.p_value < LEVEL:
            gain = f"{figures.gain(found.difference, found)} {figures.gain_unit(found)}"
            yield f"{found.second} is worse than {found.first}: {gain}, {figures.significance(found)}."
