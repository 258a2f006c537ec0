"""What a batch's `run.json` keeps of options that are no plain values: enough to notice a change, no secret.

Nothing here depends on where a file lies, so that shards from several machines still compare equal.
"""

import ast
import functools
import hashlib
import inspect
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from types import CodeType
from typing import Any

import attrs

from pi_bridge._collector import collector_paused

from ._tools import CustomTool

_GENERATED = {".git", "node_modules", "__pycache__", ".venv", ".DS_Store"}
_URL_SECRETS = re.compile(r"(?<=://)[^/\s]+@|(?<=[?&])[^=&\s]*(key|token|secret)[^=&\s]*=[^&\s]*", re.I)


def tool_names(given: Iterable[CustomTool] | None) -> list[str]:
    return sorted(tool.name for tool in given or ())


def custom_tools(given: Iterable[CustomTool] | None) -> dict[str, str]:
    return {
        tool.name: _digest([tool.description, tool.parameters, function(tool.fn)]) for tool in given or ()
    }


def function(given: Callable[..., Any] | None) -> str | None:
    """Its name, and a digest of its code and of the plain values bound to it. What it calls is not read."""
    if given is None:
        return None
    bound: list[object] = []
    while isinstance(given, functools.partial):
        bound += [*given.args, *(value for _, value in sorted(given.keywords.items()))]
        given = given.func
    inner = inspect.unwrap(given if inspect.isroutine(given) else type(given).__call__)
    for cell in getattr(inner, "__closure__", None) or ():
        with suppress(ValueError):  # a variable that has no value yet
            bound.append(cell.cell_contents)
    plain = [value for value in bound if isinstance(value, str | int | float)]
    code = getattr(inner, "__code__", None)
    return f"{getattr(given, '__name__', type(given).__name__)} {_digest([code and _source(code), plain])}"


def files(paths: Iterable[str | os.PathLike[str]] | None) -> list[str]:
    """The name of each file or folder, with a digest of its content."""
    roots = [Path(os.path.abspath(os.path.expanduser(path))) for path in paths or ()]
    return [f"{root.name} {_digest(dict(_contents(root)))}" for root in roots]


def output(kind: object) -> object:
    if isinstance(kind, Mapping):
        return kind
    return kind.__name__ if isinstance(kind, type) else str(kind)


def conversation(given: str | os.PathLike[str] | Mapping[str, Any]) -> str:
    return _digest(given) if isinstance(given, Mapping) else files([given])[0]


def mcp_servers(servers: Mapping[str, Mapping[str, Any]] | None) -> dict[str, str]:
    """Return a digest of each server's settings.

    Only a digest, as an argument or a URL can hold a key. A new key in `env` or `headers` is no change.
    """
    return {
        name: _digest(
            {key: sorted(value) if key in ("env", "headers") else value for key, value in each.items()}
        )
        for name, each in (servers or {}).items()
    }


def sandbox(given: Any) -> dict[str, object]:
    """The arguments that are not the defaults. Paths and commands are digests, as they can hold a key."""
    if not attrs.has(type(given)) or not type(given).__module__.startswith("pi_bridge."):  # a user's may too
        return {}
    values = {each.name: (getattr(given, each.name), each.default) for each in attrs.fields(type(given))}
    return {
        name: _argument(name, value)
        for name, (value, default) in values.items()
        if value not in (default, {}) and not name.startswith("_")
    }


def _argument(name: str, value: object) -> object:
    if isinstance(value, str | int | float):
        return value
    return _names_only(value) if name == "network" else _digest(_names_only(value))


def _names_only(value: object) -> object:
    if isinstance(value, tuple | list):
        return [_names_only(item) for item in value]
    return value.name if isinstance(value, Path) else value


def _digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda v: dict(v) if isinstance(v, Mapping) else str(v))
    return hashlib.sha256(_URL_SECRETS.sub("", text).encode()).hexdigest()[:12]


def _contents(root: Path) -> Iterator[tuple[str, str]]:
    found = [root]
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = set(subfolders) - _GENERATED
        found += [Path(folder, name) for name in set(names) - _GENERATED]
    for path in filter(Path.is_file, found):
        with suppress(OSError), path.open("rb") as file:  # the agent cannot read it either
            yield str(path.relative_to(root)), hashlib.file_digest(file, "sha256").hexdigest()


def _source(code: CodeType) -> object:
    """The code without its comments and layout. Bytecode is the last resort: it varies with Python."""
    with suppress(OSError, SyntaxError):  # code from a REPL or from `exec` has no source
        text = "".join(inspect.findsource(code)[0])
        # On 3.11, it is a SystemError if a collection lets other code parse meanwhile.
        with collector_paused():
            tree = ast.parse(text)
        found = [
            ast.unparse(node)
            for node in ast.walk(tree)
            if isinstance(node, ast.Lambda | ast.FunctionDef | ast.AsyncFunctionDef)
            and min(each.lineno for each in [node, *getattr(node, "decorator_list", ())])
            == code.co_firstlineno
        ]
        if found:
            return found
    constants = [_source(each) if isinstance(each, CodeType) else _constant(each) for each in code.co_consts]
    return [code.co_code.hex(), code.co_names, constants]


def _constant(value: object) -> object:
    return sorted(map(repr, value)) if isinstance(value, frozenset) else repr(value)
