"""Reads the rows of a task file, whatever its format."""

import gzip
import io
import itertools
import json
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from pi_bridge.batch._benchmarks.rows.table import table_records, table_rows
from pi_bridge.batch._errors import InputError

MAX_ROWS = 2_000_000
MAX_LINE_CHARACTERS = 64 * 2**20
MAX_FILE_BYTES = 2 * 2**30

Rows = Iterator[tuple[int, object]]
_Opener = Callable[..., Any]

# Python and pandas write a missing value as NaN.
_decoder = json.JSONDecoder(parse_constant=lambda _: None)


def file_rows(path: Path, columns: Collection[str]) -> Rows:
    """Yield each row with the number that an editor or a spreadsheet shows for it.

    ``columns`` are the names by which the header of a table is recognised.
    """
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    try:
        if suffix == ".parquet":
            yield from _parquet_rows(path)
            return
        if suffix in (".xlsx", ".xls", ".ods", ".numbers"):
            raise InputError(f"{path} is a workbook. Save the sheet as CSV (UTF-8).")
        opener: _Opener = gzip.open if name.endswith(".gz") else open
        is_table = suffix in (".csv", ".tsv")
        # Limits are checked in passes that keep nothing. A pipe can be read only once.
        if path.is_file() and _count_lines(path, opener) >= MAX_ROWS:
            lines = _lines(path, opener)
            rows = table_records(path, lines, columns) if is_table else _unparsed_rows(lines)
            check_row_count(path, sum(1 for _ in itertools.islice(rows, MAX_ROWS + 1)))
        lines = _lines(path, opener)
        yield from table_rows(path, lines, columns) if is_table else _json_rows(path, lines)
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in Excel: CSV UTF-8).") from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def check_row_count(source: object, count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"{source} has more than {MAX_ROWS:,} rows. Split it.")


def _check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(f"{path} holds more than {MAX_FILE_BYTES >> 30} GiB of text. Split it.")


def _count_lines(path: Path, opener: _Opener) -> int:
    _check_size(path, path.stat().st_size)
    size = count = 0
    with opener(path, "rb") as file:
        while chunk := file.read(2**20):
            size, count = size + len(chunk), count + chunk.count(b"\n")
            _check_size(path, size)
    return count


def _lines(path: Path, opener: _Opener) -> Iterator[str]:
    size = 0
    with opener(path, "rt", encoding="utf-8-sig") as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise InputError(
                    f"{path}, row {number}: a line may have {MAX_LINE_CHARACTERS:,} characters at most. "
                    "Write one task a line, and give large inputs as `dir` or `repo`."
                )
            size += len(line)
            _check_size(path, size)
            yield line


def _unparsed_rows(lines: Iterable[str]) -> Iterator[object]:
    """The rows of JSON Lines as text. An array has none, as its rows are counted when it is decoded."""
    filled = itertools.filterfalse(str.isspace, lines)
    first = next(filled, "[")
    if not first.lstrip().startswith("["):
        yield first
        yield from filled


def _json_rows(path: Path, lines: Iterable[str]) -> Rows:
    """Read JSON Lines or a JSON array. The content tells which, as both get saved under either suffix."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    for number, line in itertools.islice(filled, 1):
        if line.lstrip().startswith("["):
            text = io.StringIO()  # joining would hold every line as an object of its own
            text.writelines(itertools.chain([line], lines))
            array = _decode_array(path, text.getvalue(), number)
            assert isinstance(array, list)
            yield from enumerate(array, 1)
            return
        yield number, _decode(path, line.rstrip(), number, "row")
    for number, line in filled:
        yield number, _decode(path, line.rstrip(), number, "row")


def _decode_array(path: Path, text: str, first_line: int) -> object:
    if text.count(",") >= MAX_ROWS:
        with suppress(msgspec.DecodeError, RecursionError):  # decoding it again gives the better message
            check_row_count(path, len(msgspec.json.decode(text, type=list[msgspec.Raw])))
    return _decode(path, text, first_line, "line")


def _decode(path: Path, text: str, first_line: int, unit: str) -> object:
    try:
        return _decoder.decode(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, {unit} {first_line + error.lineno - 1}: not valid JSON at column {error.colno} "
            f"({error.msg}). A task file has one JSON object a line or one JSON array of them, "
            "or its name ends in .csv, .tsv or .parquet."
        ) from None
    except RecursionError:
        raise InputError(f"{path}, {unit} {first_line}: the JSON is nested too deeply.") from None
    except ValueError as error:
        raise InputError(f"{path}, {unit} {first_line}: {error}.") from None


def _parquet_rows(path: Path) -> Rows:
    try:
        import pyarrow.parquet
    except ImportError:
        raise InputError(f"Reading {path} needs an extra: pip install 'pi-bridge[parquet]'") from None
    try:
        with path.open("rb") as file:
            table = pyarrow.parquet.ParquetFile(file)
            check_row_count(path, table.metadata.num_rows)
            groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
            _check_size(path, sum(group.total_byte_size for group in groups))
            batches = table.iter_batches(batch_size=1024)
            rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="strict"))
            yield from enumerate(rows, 1)
    except (pyarrow.ArrowException, KeyError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {error}") from None
