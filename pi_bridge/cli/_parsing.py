"""Declares a flag, and reads the NAME=VALUE pairs that several flags take."""

import json
import re
from typing import Any

from cyclopts import Parameter

from pi_bridge.batch import InputError


def flag(help: str, metavar: str | None = None) -> Parameter:
    return Parameter(help=help, metavar=metavar, show_default=False)


def pairs(option: str, given: list[str] | None, separators: str = "=") -> dict[str, str]:
    """Read NAME=VALUE. A wrong one is not repeated in the error, as it may be a key."""
    found = {}
    for text in given or ():
        pair = re.fullmatch(rf"([^{separators}]+)(?:=|: *)(.*)", text, re.S)
        if not pair:
            raise InputError(f"{option} takes NAME=VALUE.")
        found[pair[1].strip()] = pair[2]
    return found


def json_pairs(option: str, given: list[str] | None) -> dict[str, Any]:
    """Read JSON objects, or NAME=VALUE where a value that is no JSON is text."""
    found: dict[str, Any] = {}
    for text in given or ():
        if text.lstrip().startswith("{"):
            found |= _json(option, text)
        else:
            [(name, value)] = pairs(option, [text]).items()
            value = value.lower() if value in ("True", "False") else value
            is_json = re.fullmatch(r'[\[{"].*|true|false|null|-?\d+(\.\d+)?([eE][-+]?\d+)?', value, re.S)
            found[name] = _json(option, value) if is_json else value
    return found


def _json(option: str, text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{option} has a value that is not valid JSON: {error}.") from None
