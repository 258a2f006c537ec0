"""CSV for spreadsheets: a row per sample, and no cell that could be taken for a formula."""

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from pathlib import Path

from pi_bridge.batch._reports.output import write_output
from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._store.jsonl import to_json
from pi_bridge.batch._store.records import Record

MAX_CELL_CHARACTERS = 32_000  # Excel spills a cell of over 32,767 into new rows

_FIELDS = (
    "id",
    "sample",
    "passed",
    "stop_reason",
    "turns",
    "seconds",
    "usage.input_tokens",
    "usage.output_tokens",
    "usage.cache_read_tokens",
    "usage.cache_write_tokens",
    "usage.cost",
    "text",
)
# These follow the metadata, so that a sheet that counts columns keeps working.
_LATER_FIELDS = ("score", "attempts", "setup_seconds", "check_seconds", "judge_usage.cost")
_FORMULA = re.compile(r"[\t\r\n]|[\s\ufeff]*[=+\-@＝＋－＠]")


def export_csv(runs: Sequence[tuple[Results, Sequence[Record]]], to: Path) -> list[Path]:
    write_output(to, _lines(runs))
    return [to]


def _lines(runs: Sequence[tuple[Results, Sequence[Record]]]) -> Iterator[bytes]:
    records, several = [record for _, each in runs for record in each], len(runs) > 1
    extras = list(dict.fromkeys(name for record in records for name in record.metadata))
    scores = list(dict.fromkeys(name for record in records for name in record.scores if name != "score"))
    labels = list(dict.fromkeys(name for record in records for name in record.labels))
    fields, later = attrgetter(*_FIELDS), attrgetter(*_LATER_FIELDS)
    yield codecs.BOM_UTF8  # without it, Excel does not read UTF-8
    yield _line(
        [
            *(("run", "model") if several else ()),
            *(name.removeprefix("usage.") for name in _FIELDS),
            *(f"metadata.{name}" for name in extras),
            *(name.replace("_usage.", "_") for name in _LATER_FIELDS),
            *(f"scores.{name}" for name in scores),
            "flags",
            *(f"model_labels.{name}" for name in labels),
        ]
    )
    for run, its_records in runs:
        origin = (run.name, run._manifests[0].model_name) if several else ()
        for record in its_records:
            metadata, named = map(record.metadata.get, extras), map(record.scores.get, scores)
            values = (record.labels[name].value if name in record.labels else None for name in labels)
            audit = ("; ".join(record.flags) or None, *values)
            yield _line([*origin, *fields(record), *metadata, *later(record), *named, *audit])


def _line(values: Iterable[object]) -> bytes:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_NONNUMERIC).writerow(map(_cell, values))
    return line.getvalue().encode()


def _cell(value: object) -> object:
    if value is None or type(value) in (int, float):
        return value
    text = (value if isinstance(value, str) else to_json(value).decode()).replace("\0", "\ufffd")
    units = text.encode("utf-16-le")
    if len(units) > 2 * MAX_CELL_CHARACTERS:  # Excel counts in UTF-16
        text = units[: 2 * MAX_CELL_CHARACTERS].decode("utf-16-le", "ignore") + " [cut short]"
    return f"'{text}" if _FORMULA.match(text) else text
