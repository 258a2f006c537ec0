"""Turns one row into a task, with its id and its fingerprints."""

import functools
import hashlib
import json
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pi_bridge.batch._benchmarks.fields import (
    NEW_FIELDS,
    REFERENCE_FIELDS,
    FieldError,
    parse_fields,
    parse_metadata,
)
from pi_bridge.batch._benchmarks.own import checked_task
from pi_bridge.batch._benchmarks.rows.swebench import swebench_fields
from pi_bridge.batch._benchmarks.rows.table import SemicolonRow, spelling_key
from pi_bridge.batch._benchmarks.rows.template import SHIPPED, RowTemplate
from pi_bridge.batch._benchmarks.sources import Sources
from pi_bridge.batch._benchmarks.swebench import SweBenchTask
from pi_bridge.batch._store.records import fingerprint
from pi_bridge.batch._task.task import BatchTask

_GUARD = Path(__file__).parents[2] / "_scorers" / "guard.py"
_RUN_GUARD = """\
rm -rf __pycache__ .tests-ended
python3 -I .tests-guard.py .tests.py .tests-ended || exit
test -f .tests-ended || { echo 'The solution exited before the tests ended.'; exit 1; }
"""


class RowParser:
    """Parses the rows of one source. ``columns`` are those that the template reads, or else the fields."""

    def __init__(
        self,
        columns: list[str],
        template: RowTemplate | None,
        sources: Sources,
        python_check: bool,
        private_paths: tuple[str, ...],
    ) -> None:
        known = {spelling_key(column): column for column in columns}
        self._column_of = functools.cache(lambda name: known.get(spelling_key(name)))
        self._columns = columns
        self._template = template
        self._sources = sources
        self._python_check = python_check
        self._private_paths = private_paths
        self._row_of_id: dict[str, int] = {}
        self._repeats: Counter[str] = Counter()

    def parse(self, number: int, row: Mapping[str, Any] | BatchTask) -> BatchTask | None:
        """The row's task, or ``None`` if the template skips it."""
        task: BatchTask | None
        if isinstance(row, BatchTask):
            task = checked_task(row, self._sources, self._private_paths)
        else:
            task = self._task(row)
        if task:
            first = self._row_of_id.setdefault(task.id, number)
            if first != number:
                raise FieldError("id", f"{task.id!r} is also the id of row {first}")
        return task

    def _task(self, row: Mapping[str, Any]) -> BatchTask | None:
        split = self._split(row)
        if split is None:
            return None
        fields, metadata = parse_fields(split[0]), parse_metadata(split[1])
        if isinstance(row, SemicolonRow):
            _refuse_ambiguous_numbers(fields, split[0])
        if (
            "check_files" in fields
            and fields.keys().isdisjoint(["check", "check_python"])
            and not self._python_check
        ):
            raise FieldError("check", "missing, so nothing would run the row's `check_files`")
        # Metadata is part of a task only when a Python check may read it.
        identifying = metadata | self._former_metadata(row) if self._python_check else {}
        task_id = fields.pop("id", None) or self._derive_id(_without(fields, NEW_FIELDS), identifying)

        fields, identity = self._sources.resolve(fields)
        tests = fields.pop("check_python", None)
        if tests:
            identity["check"] = [fields.get("check"), identity.pop("check_python")]
            fields |= _guarded(tests, fields)
        kind: type[BatchTask] = BatchTask
        if self._template and self._template.grader:
            kind = SweBenchTask
            fields |= swebench_fields(row)
            identity["verifier"] = fields["instance"]
        identity["metadata"] = metadata if self._python_check else {}
        return kind(
            id=task_id,
            metadata=metadata,
            fingerprint=fingerprint(identity),
            templated_reference=bool(self._template and any(map(fields.get, REFERENCE_FIELDS))),
            row=row,
            private_paths=self._private_paths,
            public_answers=bool(self._template and self._template.is_public),
            reads_score=not (self._template and self._template.path in SHIPPED.values()),
            **fields,
        )

    def _split(self, row: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]] | None:
        """Split a row into a task's fields and its metadata, or return `None` if the template skips it."""
        spelled = {}
        for name, value in row.items():
            known = self._column_of(str(name))
            spelled[known if known and known not in row else str(name)] = value
        if self._template:
            return self._template.apply(spelled)
        return {name: spelled.pop(name) for name in self._columns if name in spelled}, spelled

    def _former_metadata(self, row: Mapping[str, Any]) -> dict[str, Any]:
        """The columns that were metadata when version 1 run folders were written."""
        if self._template is None:
            names = [name for name in row if self._column_of(str(name)) in NEW_FIELDS]
        else:
            names = ["eval_script"] if self._template.path == SHIPPED["swebench"] else []
        return parse_metadata({name: row[name] for name in names if name in row})

    def _derive_id(self, fields: dict[str, Any], metadata: dict[str, Any]) -> str:
        """An id from the row's content. Equal rows are numbered, so any order gives the same ids."""
        filled = {name: value for name, value in metadata.items() if value not in (None, "")}
        content = json.dumps([fields, filled], sort_keys=True, default=repr)
        digest = hashlib.sha256(content.encode()).hexdigest()[:16]
        self._repeats[digest] += 1
        return digest if self._repeats[digest] == 1 else f"{digest}-{self._repeats[digest]}"


def _refuse_ambiguous_numbers(fields: dict[str, Any], cells: dict[str, Any]) -> None:
    seconds = str(cells.get("check_seconds"))
    if re.fullmatch(r"[1-9]\d{0,2}\.\d{3}", seconds):
        problem = (
            f"in a table with semicolons, {seconds} may be {seconds.replace('.', '')} or {float(seconds):g}"
        )
        raise FieldError("check_seconds", f"{problem}. Write it without three digits after a point")
    expect = fields.get("expect", "")
    if fields.get("match", "number") == "number" and re.fullmatch(r"\W*[1-9]\d{0,2},\d{3}\W*", expect):
        raise FieldError(
            "expect",
            f"in a table with semicolons, {expect} may be {expect.replace(',', '.')} or "
            f"{expect.replace(',', '')}. Write one of those or, if it is text, set `match` to contains",
        )


def _guarded(tests: str, fields: dict[str, Any]) -> dict[str, Any]:
    """The `check` and `check_files` that run Python tests under the guard, after the row's own check."""
    own = f"(\n{fields['check']}\n) || exit\n" if "check" in fields else ""
    files = {".tests.py": tests, ".tests-guard.py": _guard_source()}
    return {"check": own + _RUN_GUARD, "check_files": fields.get("check_files", {}) | files}


@functools.cache
def _guard_source() -> str:
    return _GUARD.read_text("utf-8")


def _without(fields: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if name not in names}
