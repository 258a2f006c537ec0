"""Gives a command a flag for each option that it declares, and `--config`."""

import functools
import inspect
import os
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from inspect import Parameter as Keyword
from pathlib import Path
from types import NoneType
from typing import Annotated, Any, Literal

from cyclopts import Group, Parameter

from pi_bridge._spelling import spelling
from pi_bridge.batch import options as declaration
from pi_bridge.cli._parsing import pairs
from pi_bridge.cli._values import BUILDERS
from pi_bridge.types._option import Option, declared, members

HEADINGS = {
    declaration.ModelOptions: "Model",
    declaration.TaskOptions: "Tasks",
    declaration.SampleOptions: "Samples",
    declaration.CheckOptions: "Scoring",
    declaration.JudgeOptions: "The judge",
    declaration.LimitOptions: "Limits",
    declaration.AgentOptions: "What agents know and can do",
    declaration.SandboxOptions: "Where commands run",
    declaration.WorkerOptions: "Agents at once",
    declaration.DaskOptions: "Dask",
}
_GROUPS = {options: Group.create_ordered(heading) for options, heading in HEADINGS.items()}
_CONFIG = Parameter(
    metavar="FILE", help="A TOML file of these options, by the same names. Flags override it."
)

_PARTS = {
    "turns": "--max-turns",
    "tokens": "--max-total-tokens",
    "seconds": "--max-seconds",
    "cost": "--max-cost",
    "repeats": "--max-repeats",
    "read": "--sandbox-read",
    "write": "--sandbox-write",
    "name": "--model",
    "headers": "--header",
    "context_files": "--context-file",
    "input": "--price",
    "output": "--price",
    "cache_read": "--cache-read-price",
    "cache_write": "--cache-write-price",
}
"""The flags for arguments of `Limits`, `Model` and the like, where their names differ."""


def with_flags(command: Callable[..., int]) -> Callable[..., int]:
    """Turn `**options: Unpack[Group]` into flags, and `provider` and `model` into the model's flags.

    The command gets only the options that were given, as the values that Python callers would pass.
    """
    *own, rest = inspect.signature(command).parameters.values()
    options = declared(typing.get_args(rest.annotation)[0])
    wanted = [*(each.name for each in own), *options]
    builders = {name: BUILDERS[name] for name in wanted if name in BUILDERS}
    keywords = [each for each in own if each.name not in ("provider", "model")]
    keywords.append(_keyword("config", Annotated[Path | None, _CONFIG]))
    for name in wanted:
        if name in builders:
            keywords += _builder_flags(name, builders[name])
        elif name in options and options[name].flag:
            keywords.append(_option_flag(name, options[name]))
    flags = {each.name: _flag_name(each.name, options) for each in keywords}

    @functools.wraps(command)
    def call(*arguments: object, config: object = None, **given: Any) -> int:
        with spelling(_PARTS | flags):
            for name in given.keys() & options.keys() - builders.keys():
                if _flag_type(options[name].kind) is dict:
                    given[name] = pairs(flags[name], given[name])
            for build in builders.values():
                parts = {name: given.pop(name) for name in _names(build) if name in given}
                if parts:
                    given |= build(**parts)
            return command(*arguments, **given)

    # Cyclopts reads a command's flags from its signature.
    call.__dict__["__signature__"] = inspect.Signature(keywords)
    call.__annotations__ = {each.name: each.annotation for each in keywords}
    return call


def _keyword(name: str, annotation: object, default: object = None) -> Keyword:
    return Keyword(name, Keyword.KEYWORD_ONLY, default=default, annotation=annotation)


def _names(function: Callable[..., object]) -> list[str]:
    return list(inspect.signature(function).parameters)


def _placed(name: str) -> Parameter:
    """Return the settings that put an option's flag under its heading in `--help`."""
    groups = [group for options, group in _GROUPS.items() if name in declared(options)]
    return Parameter(group=_GROUPS[declaration.ModelOptions] if name == "model" else groups, json_list=False)


def _builder_flags(name: str, build: Callable[..., object]) -> Iterator[Keyword]:
    for each in inspect.signature(build).parameters.values():
        yield _keyword(each.name, Annotated[each.annotation, _placed(name)], each.default)


def _flag_name(name: str, options: Mapping[str, Option]) -> str:
    other = options[name].flag if name in options else None
    return "--" + (other if isinstance(other, str) else name).replace("_", "-")


def _option_flag(name: str, option: Option) -> Keyword:
    flag, hint = _flag_name(name, {name: option}), _flag_type(option.kind)
    if hint is None:
        raise TypeError(f"No flag can give {name}: declare it with flag=False, or add it to BUILDERS.")
    hint = list[str] if hint is dict else hint
    repeatable = typing.get_origin(hint) is list
    metavar = {str: "NAME", list[str]: "NAME", list[Path]: "PATH"}.get(hint)
    parameter = Parameter(
        name=flag,
        negative=f"--no-{flag[2:]}" if option.default is True else (),
        help=f"{option.help} Repeatable." if repeatable else option.help,
        metavar=option.metavar or metavar,
        show_default=bool(option.default),
    )
    hint = hint | None if NoneType in option.members or repeatable else hint
    return _keyword(name, Annotated[hint, parameter, _placed(name)], None if repeatable else option.default)


def _flag_type(kind: Any) -> Any:
    """The first member of an option's type that a flag can give. `dict` stands for NAME=VALUE pairs."""
    for member in members(kind):
        origin = typing.get_origin(member)
        if member in (bool, int, float, str, Path) or origin is Literal:
            return member
        if origin in (Mapping, dict):
            return dict
        if origin in (Iterable, Sequence, list):
            items = members(typing.get_args(member)[0])
            return list[Path] if Path in items or os.PathLike[str] in items else list[str]
    return None
