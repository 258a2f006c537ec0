"""Reads `--config FILE.toml`, whose keys stand for the flags that were not given."""

import difflib
import json
import tomllib
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cyclopts import App, Argument, ArgumentCollection, Token

from pi_bridge.cli._text_file import read_text


def apply_config_file(app: App, commands: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """Add the file's values to the parsed command line. Cyclopts then converts and checks them as flags."""
    by_flag = {name: each for each in arguments for name in _names(each)}
    if "--config" not in by_flag or not by_flag["--config"].tokens:
        return
    path = Path(by_flag.pop("--config").tokens[0].value)
    for key, value in _read(path).items():
        flag = _flag(key)
        argument = by_flag.get(flag)
        if argument is None:
            # The file of a run also serves the commands that take fewer options.
            if flag == "--config" or flag not in _flags_of_run():
                raise ValueError(f"{path}: {_unknown(key, value, list(by_flag))}")
        elif not argument.tokens:
            try:
                texts = list(_texts(argument, value, path.parent, negated=flag in argument.negatives))
            except ValueError as error:
                raise ValueError(f"{path}: {key} {error}.") from None
            for index, text in enumerate(texts):
                argument.append(Token(keyword=key, value=text, source=str(path), index=index))


def _flags_of_run() -> set[str]:
    from pi_bridge.cli._run import run  # slow to import, and most commands have no need of it

    arguments = App(default_command=run).assemble_argument_collection()
    return {name for each in arguments if not each.field_info.is_positional_only for name in _names(each)}


def _names(argument: Argument) -> list[str]:
    return [_flag(name.lstrip("-")) for name in argument.names]


def _flag(key: str) -> str:
    return "--" + key.lower().replace("_", "-")


def _read(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not valid TOML: {error}.") from None
    seen: dict[str, str] = {}
    for key in content:
        first = seen.setdefault(_flag(key), key)
        if first != key:
            raise ValueError(f"{path} has both {first} and {key}, which are the same option.")
    return content


def _unknown(key: str, value: object, flags: list[str]) -> str:
    near = [flag[2:] for flag in difflib.get_close_matches(_flag(key), flags, cutoff=0.7)]
    if near:
        return f"unknown key {key!r}. Did you mean {' or '.join(near)}?"
    where = ", and stand at the top of the file, in no section" if isinstance(value, dict) else ""
    return f"unknown key {key!r}. The keys are the flags that --help lists{where}."


def _texts(argument: Argument, value: Any, folder: Path, *, negated: bool) -> Iterator[str]:
    """What would follow the flag, once for each time that it would be given."""
    hint, metavar = argument.resolved_hint, argument.parameter.metavar or ""
    repeatable = typing.get_origin(hint) is list
    kind = typing.get_args(hint)[0] if repeatable else hint
    if kind is bool:
        if not isinstance(value, bool):
            raise ValueError("must be true or false, without quotes")
        yield json.dumps(value != negated)
    elif isinstance(value, dict) and metavar == "NAME=JSON":
        yield json.dumps(value, default=str)
    elif isinstance(value, dict) and "=" in metavar:
        for name, item in value.items():
            for each in item if isinstance(item, list) else [item]:
                yield f"{name}={json.dumps(each) if isinstance(each, bool) else _text(each)}"
    elif isinstance(value, list) and "," in metavar:
        yield ",".join(map(_text, value))
    else:
        for item in value if isinstance(value, list) and repeatable else [value]:
            if kind is int and isinstance(item, float) and not item.is_integer():
                raise ValueError(f"must be a whole number, not {item}")
            text = _text(item)
            # A file means the same wherever the command is run from.
            if kind is Path or metavar == "DIR" or (metavar.endswith("|FILE") and (folder / text).is_file()):
                text = str(folder / Path(text).expanduser())
            yield text


def _text(value: object) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        kind = {dict: "a table", list: "a list", bool: "true or false"}.get(type(value), "a date")
        raise ValueError(f"takes text or a number, not {kind}")
    return str(value)
