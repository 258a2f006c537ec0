"""Argument checks. Each error names the argument and what is accepted."""

import math
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import attrs
import msgspec

from pi_bridge._spelling import spelled

T = TypeVar("T")
Check = Callable[[str, Any], Any]
StrPath = str | os.PathLike[str]
"""A path, as text or as a path object."""


def instance(name: str, value: object, *kinds: type[T]) -> T:
    if not isinstance(value, kinds):
        accepted = " or a ".join(kind.__name__ for kind in kinds)
        raise TypeError(f"{name} must be a {accepted}, not {type(value).__name__}")
    return value


def flag(name: str, value: object) -> bool:
    return instance(name, value, bool)


def text(name: str, value: object) -> str:
    string = instance(name, value, str)
    try:
        string.encode()
    except UnicodeEncodeError as error:
        raise ValueError(f"{name} must be Unicode text, but has a lone surrogate at {error.start}") from None
    return string


def words(name: str, value: object) -> str:
    string = text(name, value)
    if not string or string.isspace():
        raise ValueError(f"{name} must be non-empty text")
    return string


def one_of(name: str, value: T, accepted: Collection[object]) -> T:
    if value not in accepted:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, accepted))}, not {value!r}")
    return value


def count(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be a whole number, not {type(value).__name__}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if value > most:
        raise ValueError(f"{name} must be at most {most:,}, not {value}")
    return value


def amount(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if math.isnan(value) or value < 0:
        raise ValueError(f"{name} must be zero or more, not {value}")
    return value


def positive(name: str, value: object) -> float:
    number = amount(name, value)
    if number == 0:
        raise ValueError(f"{name} must be more than zero")
    return number


def function(name: str, value: T) -> T:
    if not callable(value):
        raise TypeError(f"{name} must be a function, not {type(value).__name__}")
    return value


def items(name: str, value: object) -> list[Any]:
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        raise TypeError(f"{name} must be a list, not {type(value).__name__}")
    return list(value)


def names(name: str, value: object) -> tuple[str, ...]:
    return tuple(words(f"each of {name}", each) for each in items(name, value))


def mapping(name: str, value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping) or not all(isinstance(key, str) for key in value):
        raise TypeError(f"{name} must be a dict with text keys, not {type(value).__name__}")
    return dict(value)


def json_object(name: str, value: object) -> dict[str, Any]:
    given = mapping(name, value)
    try:
        return msgspec.json.decode(msgspec.json.encode(given), type=dict[str, Any])
    except (TypeError, ValueError, RecursionError) as error:
        raise TypeError(f"{name} must hold only JSON values: {error}") from None


def path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a str or a path, not {type(value).__name__}")
    return Path(os.path.abspath(os.path.expanduser(value)))


def existing(name: str, value: object) -> Path:
    found = path(name, value)
    if not found.exists():
        raise ValueError(f"{name} must exist, but {found} does not")
    return found


def folder(name: str, value: object) -> Path:
    path = existing(name, value)
    if not path.is_dir():
        raise ValueError(f"{name} must be a folder, but {path} is not")
    return path


def variables(name: str, value: object) -> dict[str, str | None]:
    given = {} if value is None else mapping(name, value)
    for key, content in given.items():
        if not key or "=" in key or "\0" in text(name, key):
            raise ValueError(f"{name} must have variable names as keys, without '=' or NUL")
        if isinstance(content, os.PathLike):
            content = given[key] = os.fspath(content)
        if content is not None and "\0" in text(f"{name}[{key!r}]", content):
            raise ValueError(f"{name}[{key!r}] must not contain NUL")
    return given


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def validator(check: Check) -> Callable[[Any, "attrs.Attribute[Any]", Any], Any]:
    """Adapt a check to attrs."""
    return lambda _, attribute, value: check(spelled(attribute.name), value)
