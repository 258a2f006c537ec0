"""A run in other tools' formats."""

import logging
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pi_bridge._spelling import spelled
from pi_bridge.batch._errors import InputError
from pi_bridge.batch._exports.atif import export_atif
from pi_bridge.batch._exports.chat import export_messages
from pi_bridge.batch._exports.patches import export_patches
from pi_bridge.batch._exports.spreadsheet import export_csv
from pi_bridge.batch._exports.swebench import export_swebench
from pi_bridge.batch._exports.tokens import export_tokens
from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._store.records import Record, RunFolderError

__all__ = ["export"]

_EXPORTERS = {
    "swebench": export_swebench,
    "atif": export_atif,
    "messages": export_messages,
    "patches": export_patches,
    "tokens": export_tokens,
}


def export(
    run: Results | Sequence[Results],
    kind: Literal["swebench", "atif", "csv", "messages", "patches", "tokens"],
    to: str | os.PathLike[str],
    *,
    min_score: float | None = None,
    skip_flagged: bool = False,
) -> list[Path]:
    """Write a run's finished samples in another tool's format, and log a warning if some have no result.

    Args:
        run: What `load` returns. For `csv`, also several runs, as `load_runs` returns them.
        kind: SWE-bench predictions, ATIF trajectories, a table for a spreadsheet, conversations for
            fine-tuning, patch files, or token ids.
        to: The file to write; for `atif` and `patches`, a folder.
        min_score: Only samples whose `score` is at least this. A pass is 1 and a failure 0.
        skip_flagged: Leave out the passes that may not have been earned.

    Returns:
        The files that were written.

    Raises:
        InputError: `kind` or `min_score` cannot be used.
        RunFolderError: No result is left to export, a sample's files are damaged, or `to` cannot be written.
    """
    runs = [run] if isinstance(run, Results) else list(run)
    kinds = sorted([*_EXPORTERS, "csv"])
    if kind not in kinds:
        raise InputError(f"the kind of export must be one of {', '.join(kinds)}, not {kind!r}")
    if len(runs) > 1 and kind != "csv":
        raise InputError(
            f"{runs[0].name} and {runs[1].name} are not shards of one run, and only csv holds several runs."
        )
    if not any(each.results for each in runs):
        raise RunFolderError(f"{_names(runs)} has no results to export.")
    if kind in ("atif", "patches") and os.path.exists(to) and not os.path.isdir(to):
        raise RunFolderError(f"{to} is a file, and an export as {kind} is a folder of files.")
    chosen = [each.results for each in runs] if min_score is None else _reaching(runs, min_score)
    flagged = sum(bool(record.flags) for records in chosen for record in records)
    if skip_flagged:
        chosen = [[record for record in records if not record.flags] for records in chosen]
        if not any(chosen):
            raise RunFolderError(f"Every result of {_names(runs)} that is left to export is flagged.")
    elif flagged and min_score is not None:
        logging.getLogger("pi_bridge").warning(
            f"The export holds flagged passes ({flagged:,}), which may not have been earned. "
            f"{spelled('skip_flagged')} leaves them out."
        )
    if kind == "csv":
        written = export_csv(list(zip(runs, chosen, strict=True)), Path(to))
    else:
        written = _EXPORTERS[kind](runs[0], chosen[0], Path(to))
    masked = sum(map(_has_masked_diff, chosen[0])) if kind in ("patches", "swebench") else 0
    if masked:
        logging.getLogger("pi_bridge").warning(
            f"Patches that have masks in the place of secrets: {masked:,}. Put the secrets back to use them."
        )
    for each in runs:
        missing = each.summary.missing
        if missing:
            whose = f"{each.name}'s" if len(runs) > 1 else "the run's"
            logging.getLogger("pi_bridge").warning(
                f"The export lacks {missing:,} of {whose} {missing + len(each.results):,} samples, "
                "which have no result. Resume the run to finish them."
            )
    return written


def _has_masked_diff(record: Record) -> bool:
    return any(mask in (record.diff or "") for mask in record.masked)


def _reaching(runs: Sequence[Results], least: float) -> list[list[Record]]:
    if not isinstance(least, int | float) or math.isnan(least):
        raise InputError(f"min_score must be a number, not {least!r}.")

    def reaches(record: Record) -> bool:
        # A score of 1 beside another check that failed is no pass, and must not be trained on as one.
        return record.score is not None and record.score >= least and bool(record.passed or least < 1)

    chosen = [list(filter(reaches, run.results)) for run in runs]
    if not any(chosen):
        scores = [record.score for run in runs for record in run.results if record.score is not None]
        best = f"The best is {max(scores):g}" if scores else "None has a `score`"
        raise RunFolderError(f"No result of {_names(runs)} has a score of {least:g} or more. {best}.")
    return chosen


def _names(runs: Sequence[Results]) -> str:
    return " or ".join(run.name for run in runs) or "An empty list of runs"
