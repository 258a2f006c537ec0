"""Files that survive a crash: an append-only journal of records, and whole files written durably."""

import codecs
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from attrs import asdict

from pi_bridge import _os
from pi_bridge.batch._store.records import Record, RunFolderError

_decoder = msgspec.json.Decoder(Record)
_RARE = [
    (name, getattr(Record(id="", sample=0, passed=None, stop_reason=""), name))
    for name in (
        *("reasons", "output", "earlier_attempts", "earlier_scores", "judge_usage", "interruptions"),
        *(
            "check_last_line",
            "details",
            "warnings",
            "refused_hosts",
            "sandbox",
            "broke_check",
            "beyond_diff",
            "not_rescored",
            "tampering",
            "labels",
            "audit_usage",
            "rollout",
        ),
    )
]


def to_json(value: object) -> bytes:
    """One line of JSON, whatever the value holds."""
    try:
        data = msgspec.json.encode(value, enc_hook=str)
    except UnicodeEncodeError:  # UTF-8 has no form for half a surrogate pair
        text = json.dumps(msgspec.to_builtins(value, enc_hook=str), ensure_ascii=False)
        data = msgspec.json.encode(json.loads(text.encode(errors="replace")))
    for separator in "\x85\u2028\u2029":  # str.splitlines() would cut the line at these
        data = data.replace(separator.encode(), b"\\u%04x" % ord(separator))
    return data


def to_line(record: Record) -> bytes:
    """A record's line. Fields that few records use are left out where they are empty."""
    fields = asdict(record, recurse=False)
    del fields["_source"]
    return to_json({name: value for name, value in fields.items() if (name, value) not in _RARE}) + b"\n"


def write_durably(path: Path, data: bytes) -> None:
    with path.open("wb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())


def replace_durably(path: Path, chunks: Iterable[bytes]) -> None:
    """Replace a file in one step, so that a reader sees the old content or the new."""
    with _os.replacing(path, durable=True) as file:
        file.writelines(chunks)


def sync_folder(path: Path) -> None:
    """Make the names in a folder durable, where the file system can."""
    descriptor = os.open(path, os.O_RDONLY)
    with suppress(OSError):
        os.fsync(descriptor)
    os.close(descriptor)


def read_records(path: Path) -> Iterator[tuple[int, Record]]:
    """Yield line numbers and records. A last line that was cut short is not yet a record."""
    for number, line in enumerate(_lines(path), 1):
        try:
            record = parse_record(line)
            if record:
                yield number, record
        except (ValueError, RecursionError) as error:
            if line.endswith(b"\n"):
                raise RunFolderError(
                    f"{path}, line {number} is damaged: {error}. "
                    "Repair that line, or delete it to have its task run again."
                ) from None


class JsonlWriter:
    """Appends whole lines or nothing. The caller holds the run folder's lock."""

    def __init__(self, path: Path) -> None:
        self._file = path.open("ab", buffering=0)
        try:
            self._mend_last_line(path)
        except BaseException:
            self.close()
            raise

    def append(self, record: Record) -> None:
        self._append(to_line(record))

    def close(self) -> None:
        self._file.close()

    def _append(self, data: bytes) -> None:
        end = self._file.seek(0, os.SEEK_END)
        try:
            while data:
                data = data[self._file.write(data) :]
            os.fsync(self._file.fileno())
        except BaseException:
            self._file.truncate(end)
            raise

    def _mend_last_line(self, path: Path) -> None:
        unfinished = b"".join(line for line in _lines(path) if not line.endswith(b"\n"))
        if not unfinished:
            return
        try:
            parse_record(unfinished)
        except (ValueError, RecursionError):
            self._file.truncate(path.stat().st_size - len(unfinished))
        else:
            self._append(b"\n")


def parse_record(line: bytes) -> Record | None:
    """Decode one line; ``None`` if it is blank."""
    line = line.removeprefix(codecs.BOM_UTF8).strip()
    if not line:
        return None
    return _decoder.decode(line)


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            yield from file
    except FileNotFoundError:
        return
    except OSError as error:
        raise RunFolderError(f"Cannot read {path}: {error.strerror}.") from error
