"""Why a run is over and what to do next, in the same words for the terminal and the page."""

from pathlib import Path
from typing import Literal, NamedTuple

from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._store.folder import ERRORS, RunFolder
from pi_bridge.batch._store.status import INTERRUPTED, last_status

_RESUME = "Run the same command again to resume."


class RunEnding(NamedTuple):
    state: Literal["finished", "stopped"]
    message: str


def ending_of(run: Results) -> RunEnding:
    """How a run ended that is not going on."""
    if not run.summary.missing:
        return RunEnding("finished", "Every sample has a result.")
    reasons = dict.fromkeys(filter(None, map(_why_cut_off, run._folders)))
    budgets = [manifest.operation.get("budget") for manifest in run._manifests]
    budget = None if None in budgets else sum(filter(None, budgets))
    return RunEnding("stopped", "\n".join(reasons) or left_unfinished(run, budget))


def interrupted(folder: Path) -> str:
    return f"Interrupted. What has finished is kept in {folder}.\n{_RESUME}"


def stopped_by(error: str) -> str:
    return f"{error}\nThe run has stopped. Once that is mended, the same command will resume it."


def left_unfinished(run: Results, budget: float | None) -> str:
    """For a run that came to its end with samples still to run."""
    missing = f"No result yet for {run.summary.missing:,} of {run.summary.missing + len(run.results):,}"
    if budget is not None and (run.summary.cost or 0) >= budget * (1 - 1e-9):
        return f"{missing}: the budget of ${budget:g} is spent. Raise --budget to resume."
    return f"{missing}; see {run.folders[0] / ERRORS}. {_RESUME}" if run.errors else f"{missing}. {_RESUME}"


def _why_cut_off(folder: RunFolder) -> str | None:
    status = last_status(folder.path)
    if not status:
        return None
    if status.stopped is None:
        return f"The run was killed, or its machine went down. What has finished is kept.\n{_RESUME}"
    return interrupted(folder.path) if status.stopped == INTERRUPTED else stopped_by(status.stopped)
