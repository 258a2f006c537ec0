"""The report for programs."""

import json
from collections.abc import Iterable, Sequence

import attrs

from pi_bridge.batch._reports.comparison import comparisons, differences
from pi_bridge.batch._reports.groups import Breakdown, breakdowns, labellers
from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._reports.warnings import warnings

REPORT_VERSION = 1


def report_json(runs: Sequence[Results], *, by: str | Iterable[str] = ()) -> str:
    """Return the report as JSON, in ASCII so that it is safe on any terminal.

    Args:
        runs: What `load_runs` returns.
        by: Metadata fields to break the scores down by.

    Returns:
        An object with each run's summary, and each later run's comparison with the first.

    Raises:
        InputError: No result has one of the fields in `by`.
    """
    found, groups = differences(runs), breakdowns(runs, by)
    report = {
        "format_version": REPORT_VERSION,
        "runs": [
            {
                "name": run.name,
                "folders": list(map(str, run.folders)),
                "model": run._manifests[0].model,
                "settings": run._manifests[0].settings,
                "earlier_settings": run._manifests[0].earlier_settings,
                **attrs.asdict(run.summary),
                "warnings": warnings(run),
                "labelled_by": {
                    name: labellers([run], name)
                    for name in dict.fromkeys(name for record in run.results for name in record.labels)
                },
                "by": {name: _column(group, index) for name, group in groups.items()},
            }
            for index, run in enumerate(runs)
        ],
        "comparisons": list(map(attrs.asdict, comparisons(runs))),
        "shared_tasks": found.shared_tasks,
        "differences": [
            {"id": task, "runs": [passes._asdict() if passes else None for passes in row]}
            | ({"scores": [run.get(task) for run in found.scores]} if found.scores else {})
            for task, row in found.tasks.items()
        ],
    }
    return json.dumps(report, indent=2)


def _column(breakdown: Breakdown, index: int) -> dict[str, object]:
    """Return one run's summary for each value of a field that it has."""
    summaries = {value: row[index] for value, row in breakdown.items()}
    return {value: attrs.asdict(summary) for value, summary in summaries.items() if summary}
