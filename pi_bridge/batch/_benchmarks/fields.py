"""The fields of a task, and what each accepts."""

import json
import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from pi_bridge import Workspace

MAX_COMMAND_BYTES = 100_000  # Linux takes 128 KiB in one argument
MAX_ID_CHARACTERS = 1000
MAX_NESTING = 50
MATCHES = ("contains", "exact", "number", "regex")

_IMAGE_NAME = re.compile(r"(?:[\w.-]+(?::\d+)?/)?[a-z0-9][a-z0-9._/-]*(?::\w[\w.-]*)?(?:@\w+:[0-9a-f]+)?")
_CONTAINER_ARGUMENTS = (
    "image",
    "build",
    "network",
    "cpus",
    "memory",
    "user",
    "workdir",
    "engine",
    "gpus",
    "platform",
    "entrypoint",
    "compose",
    "service",
)


class FieldError(Exception):
    """One field of one row is wrong."""

    def __init__(self, field: str, problem: str) -> None:
        super().__init__(f"field {field}: {problem}")


def is_null(value: object) -> bool:
    """Whether a value is missing, which pandas marks with NaN."""
    return value is None or (isinstance(value, float) and math.isnan(value))


def is_empty(value: object) -> bool:
    return is_null(value) or (isinstance(value, str) and not value.strip())


def parse_field(name: str, value: object) -> Any:
    """Check a value and bring it to the field's one form."""
    try:
        return FIELDS[name](value)
    except UnicodeEncodeError:
        raise FieldError(name, "holds half of a surrogate pair, which is not text") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise FieldError(name, str(error).rstrip(".")) from None


def parse_fields(fields: Mapping[str, object]) -> dict[str, Any]:
    """Parse the fields of one row. An empty field is an absent one."""
    parsed = {name: parse_field(name, value) for name, value in fields.items() if not is_empty(value)}
    if "prompt" not in parsed:
        raise FieldError("prompt", "missing or empty")
    if "commit" in parsed and "repo" not in parsed:
        raise FieldError("commit", "needs `repo`")
    if "dir" in parsed and "repo" in parsed:
        raise FieldError("dir", "give `dir` or `repo`, not both")
    return parsed


def parse_metadata(metadata: Mapping[str, object]) -> dict[str, Any]:
    """The other fields of a row, as they will read back from JSON."""
    parsed = {}
    for name, value in metadata.items():
        try:
            _check_nesting(value, MAX_NESTING)
            parsed.update(msgspec.json.decode(msgspec.json.encode({name: value}, enc_hook=str)))
        except (TypeError, ValueError, OverflowError) as error:
            raise FieldError(name, f"cannot be stored as JSON: {error}") from None
    return parsed


def _check_nesting(value: object, levels: int) -> None:
    if isinstance(value, dict | list | tuple):
        if not levels:
            raise ValueError(f"nested more than {MAX_NESTING} deep")
        for item in value.values() if isinstance(value, dict) else value:
            _check_nesting(item, levels - 1)


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected text, not {type(value).__name__}")
    value.encode()  # raises for half of a surrogate pair
    return value


def _text_or_number(value: object) -> str:
    if isinstance(value, float) and value.is_integer():  # a column with gaps turns integers into these
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise TypeError(f"expected text or a number, not {type(value).__name__}")
    return _text(str(value))


def _id(value: object) -> str:
    text = _text_or_number(value)
    if len(text) > MAX_ID_CHARACTERS:
        raise ValueError(f"longer than {MAX_ID_CHARACTERS} characters")
    return text


def _argument(value: object) -> str:
    text = _text(os.fspath(value) if isinstance(value, os.PathLike) else value)
    if "\0" in text:
        raise ValueError("holds a NUL character")
    if len(text.encode()) > MAX_COMMAND_BYTES:
        raise ValueError(f"longer than {MAX_COMMAND_BYTES:,} bytes; put a long script in a file")
    return text


def _object(value: object, expected: str) -> dict[str, Any]:
    """An object, or the JSON for one, without its nulls: Parquet gives every row the keys of all rows."""
    if isinstance(value, str):
        try:
            value = json.loads(value)
        except ValueError as error:
            raise ValueError(f"{expected}, and this is not JSON: {error}") from None
    if not isinstance(value, Mapping):
        raise TypeError(f"{expected}, not {type(value).__name__}")
    return {key: item for key, item in value.items() if item is not None}


def _files(value: object) -> dict[str, Any]:
    files = Workspace(
        files=_object(value, 'expected paths with their content, such as {"a.py": "pass"}')
    ).files
    return {
        path: content if isinstance(content, bytes) else _text(content) for path, content in files.items()
    }


def _seconds(value: object) -> float:
    try:
        seconds = float(re.sub(r",(?=\d\d?$)", ".", _text_or_number(value)))  # 2,5 has no thousands
    except ValueError:
        seconds = math.nan
    if not 0 < seconds < math.inf:
        raise ValueError(f"expected a number of seconds above 0, such as 90 or 2.5, not {value!r}")
    return seconds


def _python(value: object) -> str:
    source = _text(value)
    if re.fullmatch(r"[\w./-]+\.py", source.strip()):
        raise ValueError(f"expected the tests' source, not the name of a file ({source.strip()[:40]!r})")
    return source


def _match(value: object) -> str:
    name = _text(value).strip().lower()
    if name not in MATCHES:
        raise ValueError(f"expected one of {', '.join(MATCHES)}, not {name[:40]!r}")
    return name


def _container(value: object) -> dict[str, Any]:
    expected = 'expected the name of an image, or an object such as {"image": "python:3.12", "cpus": 2}'
    if isinstance(value, str) and not value.lstrip().startswith("{"):
        if len(value) > 1000 or not _IMAGE_NAME.fullmatch(value.strip()):
            raise ValueError(f"{expected}, not {value[:40]!r}")
        return {"image": value.strip()}
    arguments = _object(value, expected)
    unknown = [name for name in arguments if name not in _CONTAINER_ARGUMENTS]
    if unknown:
        raise ValueError(f"{unknown[0]!r} is not one of {', '.join(_CONTAINER_ARGUMENTS)}")
    has_both = "image" in arguments and "build" in arguments
    if has_both or arguments.keys().isdisjoint(["image", "build", "compose"]):
        raise ValueError("give either `image` or `build`, or `compose`")
    return {
        name: _argument(item) if name in ("build", "compose") else item for name, item in arguments.items()
    }


FIELDS: dict[str, Callable[[object], Any]] = {
    "prompt": _text,
    "id": _id,
    "files": _files,
    "dir": _argument,
    "repo": _argument,
    "commit": _argument,
    "setup": _argument,
    "check_files": _files,
    "check": _argument,
    "check_python": _python,
    "check_seconds": _seconds,
    "expect": _text_or_number,
    "match": _match,
    "rubric": _text,
    "solve": _argument,
    "solve_files": _files,
    "container": _container,
    "on_start": _argument,
}
COMMAND_FIELDS = ("setup", "check", "solve", "on_start")
REFERENCE_FIELDS = ("solve", "solve_files")
NEW_FIELDS = ("match", "rubric", "solve", "solve_files", "container", "on_start")
"""Version 1 run folders knew no such fields, so they have no part in a derived id."""
