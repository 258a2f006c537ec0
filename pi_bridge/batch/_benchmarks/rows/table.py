"""Reads CSV and TSV as spreadsheets save them: any usual separator, titles above the header, gaps."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pi_bridge.batch._errors import InputError

SEPARATORS = ",;\t|"
HEADER_WITHIN_LINES = 30

# A table of one column has no separator, so its commas are text.
_NO_SEPARATOR = "\x1f"


class _TableHeader(NamedTuple):
    line: int
    separator: str
    names: list[str]


class SemicolonRow(dict[str, str]):
    """A row of a table with semicolons, which spreadsheets write where the comma marks decimals."""


def spelling_key(name: str) -> str:
    """What stays the same however a name is typed: ``Check Files`` is ``check_files``."""
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def table_rows(path: Path, lines: Iterator[str], columns: Collection[str]) -> Iterator[tuple[int, object]]:
    """Yield the rows under the header, without their empty cells. Every value stays text."""
    for number, header, cells in table_records(path, lines, columns):
        row = _name_cells(f"{path}, row {number}", header, cells)
        if row:
            yield number, SemicolonRow(row) if header.separator == ";" else row


def table_records(
    path: Path, lines: Iterator[str], columns: Collection[str]
) -> Iterator[tuple[int, _TableHeader, list[str]]]:
    """Yield the number, the header and the cells of each row that is not empty."""
    top = list(itertools.islice(lines, HEADER_WITHIN_LINES))
    if not any(line.strip() for line in top):
        return
    header = _find_header(path, top, columns)
    csv.field_size_limit(max(csv.field_size_limit(), 2**31 - 1))
    body = itertools.chain(top[header.line :], lines)
    reader = csv.reader(body, delimiter=header.separator, skipinitialspace=True, strict=True)
    number = header.line
    try:
        for number, cells in enumerate(reader, header.line + 1):
            if "".join(cells).strip():
                yield number, header, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, row {number + 1}: a quote is not closed properly ({error}). "
            'Put the whole cell in quotes, and write each quote inside it twice: "".'
        ) from None


def _find_header(path: Path, top: list[str], columns: Collection[str]) -> _TableHeader:
    """The first of the lines that name the most known columns."""
    known = {spelling_key(column): column for column in columns}
    candidates = []
    for (number, line), separator in itertools.product(enumerate(top, 1), SEPARATORS):
        # A line that cannot be split at this separator is no header.
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            names = [known.get(spelling_key(cell), cell.strip().lower()) for cell in cells]
            candidates.append(_TableHeader(number, separator if len(names) > 1 else _NO_SEPARATOR, names))
    header = max(
        (candidate for candidate in candidates if not set(candidate.names).isdisjoint(columns)),
        key=lambda each: (len(set(each.names).intersection(columns)), -each.line, len(each.names)),
        default=None,
    )
    if header is None:
        first = next(line.strip() for line in top if line.strip())
        raise InputError(
            f"{path}: no header row with any of the columns {', '.join(columns)}. "
            f"The file begins with {first[:80]!r}. Rename its columns, or map them with a template."
        )
    seen = set()
    for name in filter(None, header.names):
        if name in seen:
            raise InputError(f"{path}, row {header.line}, field {name}: two columns have this name.")
        seen.add(name)
    return header


def _name_cells(where: str, header: _TableHeader, cells: list[str]) -> dict[str, str]:
    row = {}
    for column, cell in enumerate(cells):
        if not cell.strip():
            continue
        if column >= len(header.names) or (column > 0 and not header.names[column]):
            raise InputError(
                f"{where}: column {column + 1} holds {cell[:40]!r} but has no name in the header. "
                f"Name the column or, if a cell contains {header.separator!r}, put that cell in quotes."
            )
        name = header.names[column]
        if name:  # pandas writes its index as a first column without a name
            row[name] = cell if "\n" in cell else cell.strip(" ")
    return row
