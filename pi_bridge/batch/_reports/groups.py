"""Results grouped by a field of their metadata, or by a label."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice

from pi_bridge.batch._errors import InputError
from pi_bridge.batch._reports.results import Results, natural_order
from pi_bridge.batch._reports.samples import ShownSample, samples_of
from pi_bridge.batch._reports.summary import Summary, summarise
from pi_bridge.batch._reports.text import as_text
from pi_bridge.batch._store.folder import Contents
from pi_bridge.batch._store.records import FLAGGED

NO_VALUE = "(none)"

Breakdown = dict[str, list[Summary | None]]
"""For each value of a field, the summary of each run's samples that have it."""


def breakdowns(runs: Sequence[Results], fields: str | Iterable[str]) -> dict[str, Breakdown]:
    return {name: _breakdown(runs, name) for name in ([fields] if isinstance(fields, str) else fields)}


def _breakdown(runs: Sequence[Results], name: str) -> Breakdown:
    groups: defaultdict[str, list[Contents]] = defaultdict(lambda: [Contents([], [], []) for _ in runs])
    known: dict[str, None] = {}
    for index, run in enumerate(runs):
        for sample in samples_of([run]):
            fields = _fields(sample)
            known.update(dict.fromkeys(fields))
            for value in _values(fields.get(name)):
                results, errors, paused = groups[value][index]
                kinds = {"error": errors, "paused": paused, "running": paused}
                kinds.get(sample.outcome, results).append(sample.record)
    if known and name not in known:
        names = ", ".join(islice(known, 30)) + (", ..." if len(known) > 30 else "")
        raise InputError(f"No result has a field {name!r} to break scores down by. The fields are: {names}.")
    return {
        value: [summarise(*each) if any(each) else None for each in groups[value]]
        for value in sorted(groups, key=lambda value: (value == NO_VALUE, natural_order(value)))
    }


def labellers(runs: Sequence[Results], name: str) -> list[str]:
    """The models that have given the labels of this name."""
    labels = (record.labels.get(name) for run in runs for record in run.results)
    return sorted({label.model for label in labels if label})


def _fields(sample: ShownSample) -> dict[str, object]:
    record = sample.record
    return {
        "stop_reason": sample.stop_reason,
        FLAGGED: "yes" if record.flags else "no",
        **{name: label.value for name, label in record.labels.items()},
        **dict(_flatten(record.metadata)),
    }


def _flatten(metadata: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    for name, value in metadata.items():
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _values(value: object) -> set[str]:
    """Return the groups of a field's value. A list holds tags, and its sample counts under each."""
    items = value if isinstance(value, list) else [value]
    return {as_text(item) for item in items if item not in (None, "")} or {NO_VALUE}
