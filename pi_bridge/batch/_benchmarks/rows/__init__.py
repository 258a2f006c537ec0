"""Tasks from the rows of a file or a list."""

import itertools
import os
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pi_bridge.batch._benchmarks.fields import FIELDS, FieldError
from pi_bridge.batch._benchmarks.rows.columns import check_columns
from pi_bridge.batch._benchmarks.rows.formats import MAX_ROWS, Rows, check_row_count, file_rows
from pi_bridge.batch._benchmarks.rows.parser import RowParser
from pi_bridge.batch._benchmarks.rows.template import RowTemplate
from pi_bridge.batch._benchmarks.sources import Sources
from pi_bridge.batch._errors import InputError
from pi_bridge.batch._task.task import BatchTask

__all__ = ["RowTemplate", "read_tasks"]

PROBLEMS_SHOWN = 10


def read_tasks(
    source: str | os.PathLike[str] | Iterable[object],
    out: Path | None,
    template: RowTemplate | None = None,
    *,
    python_check: bool = False,
    private_paths: tuple[str, ...] = (),
    warn: Callable[[str], None] = lambda line: None,
) -> list[BatchTask]:
    """Read and check every row, or raise an ``InputError`` that names the file, rows and fields."""
    columns = template.columns if template else list(FIELDS)
    name, base, unread = _open(source, columns)
    rows = deque(itertools.islice(unread, MAX_ROWS + 1))
    check_row_count(name, len(rows))
    if not template:
        check_columns(name, rows, warn)
    parser = RowParser(columns, template, Sources(base, out, private_paths), python_check, private_paths)
    tasks: list[BatchTask] = []
    problems: list[str] = []
    while rows:
        number, row = rows.popleft()
        if len(problems) == PROBLEMS_SHOWN:
            problems.append(f"Row {number} and those after it were not checked.")
            break
        if not isinstance(row, Mapping | BatchTask):
            problems.append(f"{name}, row {number}: expected an object with fields, not {repr(row)[:40]}.")
            continue
        try:
            task = parser.parse(number, row)
            if task:
                tasks.append(task)
        except FieldError as error:
            problems.append(f"{name}, row {number}, {error}.")
    if problems:
        if not template and not isinstance(row, BatchTask):
            problems[0] += " If the column means something else, a template can rename it."
        raise InputError("\n".join(problems))
    if not tasks:
        raise InputError(f"{name} has no tasks{f' for the template {template.name}' if template else ''}.")
    return tasks


def _open(source: object, columns: list[str]) -> tuple[str, Path, Rows]:
    """The name of a source, the folder that its paths start from, and its rows."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source), Path(source).parent, file_rows(Path(source), columns)
    if isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        return (
            "tasks",
            Path(),
            enumerate(({"prompt": row} if isinstance(row, str) else row for row in source), 1),
        )
    raise TypeError(f"tasks must be the path of a file or a list of rows, not {type(source).__name__}")
