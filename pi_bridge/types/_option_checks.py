"""Checks of single options of a session. Each takes a name and a value, and returns the value to keep."""

import os
from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pi_bridge.errors import SetupError

from . import _checks as check
from ._environment import BaseEnvironment
from ._model import Model, Provider, as_model, as_provider
from ._snapshot import from_snapshot
from ._tools import CustomTool

BUILTIN_TOOLS = ("read", "bash", "edit", "write", "grep", "find", "ls")


def open_environment(name: str, value: object) -> BaseEnvironment:
    if not isinstance(value, BaseEnvironment):
        hint = "; variables go in env" if isinstance(value, Mapping) else ""
        raise TypeError(f"{name} must be an open Environment, not {type(value).__name__}{hint}")
    return value


def builtin_tools(name: str, value: object) -> tuple[str, ...]:
    names = check.items(name, value)
    if any(callable(tool) or isinstance(tool, CustomTool) for tool in names):
        raise TypeError(f"{name} takes the names of built-in tools; give Python functions in custom_tools")
    return _distinct(name, [check.one_of(f"each of {name}", tool, BUILTIN_TOOLS) for tool in names])


def custom_tools(name: str, value: object) -> tuple[CustomTool, ...]:
    given = check.items(name, value)
    if any(tool in BUILTIN_TOOLS for tool in given):
        raise TypeError(f"{name} takes Python functions; give the names of built-in tools in tools")
    tools = tuple(check.instance(f"each of {name} (see @tool)", tool, CustomTool) for tool in given)
    _distinct(name, [tool.name for tool in tools])
    return tools


def _distinct(name: str, tools: list[str]) -> tuple[str, ...]:
    if len(set(tools)) < len(tools):
        raise ValueError(
            f"{name} must have distinct names, but {max(tools, key=tools.count)!r} is a duplicate"
        )
    return tuple(tools)


def hook(name: str, value: object) -> tuple[object, ...]:
    return (check.function(name, value),)


def existing_paths(name: str, value: object) -> tuple[Path, ...]:
    return tuple(check.existing(f"each of {name}", path) for path in check.items(name, value))


def context_files(name: str, value: object) -> bool | tuple[Path, ...]:
    if isinstance(value, bool):
        return value
    paths = existing_paths(name, value)
    for path in paths:
        if not path.is_file():
            raise ValueError(f"each of {name} must be a file, but {path} is not")
    return paths


def resume(name: str, value: object) -> Path | list[dict[str, Any]]:
    if isinstance(value, str) and value.startswith("{"):
        raise ValueError(
            f"{name} must be a session file or a snapshot; decode JSON text with json.loads first"
        )
    if not isinstance(value, str | os.PathLike | Mapping):
        raise TypeError(f"{name} must be a session file or a snapshot, not {type(value).__name__}")
    return from_snapshot(value) if isinstance(value, Mapping) else check.existing(name, value)


def fallback(name: str, value: object) -> tuple[tuple[Provider, Model], ...]:
    pairs = check.items(name, value)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError(f"{name} must be a list of (provider, model) pairs")
    return tuple(
        (as_provider(f"each provider of {name}", provider), as_model(f"each model of {name}", model))
        for provider, model in pairs
    )


def traces(name: str, value: object) -> bool:
    if check.flag(name, value) and not (find_spec("opentelemetry") and find_spec("opentelemetry.trace")):
        raise SetupError(
            f"{name} needs OpenTelemetry: install pi-bridge with its extra, `pi-bridge[traces]`."
        )
    return bool(value)


def secrets(name: str, value: object) -> dict[str, str]:
    return {key: check.text(f"{name}[{key!r}]", each) for key, each in check.variables(name, value).items()}


def subfolder(name: str, value: object) -> str:
    """The path in its plain form, which is empty for the working folder itself."""
    if not isinstance(value, str | os.PathLike):
        raise TypeError(f"{name} must be a path, not {type(value).__name__}")
    path = os.path.normpath(value)
    if os.path.isabs(path) or path.split("/")[0] == ".." or "\0" in path:
        raise ValueError(f"{name} must be a relative path that stays in the working folder, not {value!r}")
    return "" if path == "." else path
