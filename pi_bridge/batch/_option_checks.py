"""Checks of single options of a batch. Each takes a name and a value, and returns the value to keep."""

import math
import re
from collections.abc import Mapping
from typing import Any

from pi_bridge._spelling import spelled
from pi_bridge.batch._named import function_or_name
from pi_bridge.batch._store.records import EARNED, FLAGGED
from pi_bridge.batch._task.arguments import arguments_of
from pi_bridge.sandbox import Container
from pi_bridge.types import _checks as check

MAX_QUESTIONS = 20


def shard(name: str, value: object) -> tuple[int, int]:
    match value:
        case (int(index), int(count)) if 1 <= index <= count:
            return index, count
    raise ValueError(f"{name} must be I and N with I from 1 to N, not {value!r}.")


def ids(name: str, value: object) -> tuple[str, ...]:
    return check.names(
        name, [str(each) if isinstance(each, int) else each for each in check.items(name, value)]
    )


def conditions(name: str, value: object) -> dict[str, object] | tuple[str, ...]:
    return dict(value) if isinstance(value, Mapping) else check.names(name, value)


def check_function(name: str, value: Any) -> Any:
    value = function_or_name(name, value)
    try:
        arguments_of(value)
    except TypeError as error:
        raise TypeError(f"{name} must take three arguments, (row, result, folder): {error}") from None
    return value


def name_or(kind: type, name: str, value: object) -> object:
    return check.words(name, value) if isinstance(value, str) else check.instance(name, value, str, kind)


def dollars(name: str, value: object) -> float:
    amount = check.positive(name, value)
    if math.isinf(amount):
        raise ValueError(f"{name} must be a finite number of dollars")
    return amount


def questions(name: str, value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a dict of names to questions, not {type(value).__name__}")
    given = dict(value)
    if len(given) > MAX_QUESTIONS:
        raise ValueError(f"{name} takes at most {MAX_QUESTIONS} questions.")
    for label, question in given.items():
        if not isinstance(label, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,39}", label):
            raise ValueError(f"{name} takes a name of up to 40 letters, digits, _ and -, not {label!r}.")
        if label in (EARNED, FLAGGED, "stop_reason"):
            raise ValueError(f"{name} cannot use the name {label!r}, which reports have already.")
        check.words(f"{name} {label}", question)
    return given


def multiplier(name: str, value: object) -> float:
    factor = check.positive(name, value)
    if factor > 1000:
        raise ValueError(f"{name} must be at most 1000, not {value!r}")
    return factor


def memory(name: str, value: Any) -> int | None:
    return Container("any", memory=value).memory


def compose_keys(name: str, value: Any) -> tuple[str, ...]:
    return Container("any", compose_allow=value).compose_allow


def variable_names(name: str, value: object) -> tuple[str, ...]:
    given = check.names(name, value)
    for each in given:
        if "=" in each:
            variable = each.partition("=")[0]
            raise ValueError(
                f"{name} takes a name without a value: export {variable} first, or use {spelled('env')}."
            )
    return given
