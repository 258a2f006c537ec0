"""Imports what an option names as `module:name`."""

import importlib
import os
import pkgutil
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from pi_bridge.batch._errors import InputError
from pi_bridge.types import _checks as check

_folders: set[str] = set()
"""Those that were searched for a named module."""


def function_or_name(option: str, value: object) -> Any:
    """The callable that was given, or the one that `module:name` or `path/file.py:name` names."""
    return check.function(option, _imported(option, value) if isinstance(value, str) else value)


def loose_modules() -> list[ModuleType]:
    """The imported files that lie directly in those folders, which another machine will lack."""
    return [
        module
        for name, module in sys.modules.copy().items()
        if "." not in name and os.path.dirname(getattr(module, "__file__", None) or "") in _folders
    ]


def _imported(option: str, text: str) -> object:
    module, _, name = text.strip().rpartition(":")
    if not (module and name):
        raise InputError(f"{option} takes MODULE:NAME or FILE.py:NAME, such as mine:grade, not {text!r}.")
    file = Path(module).expanduser().absolute() if module.endswith(".py") else None
    if file and not file.is_file():
        raise InputError(f"{option}: there is no file {module}.")
    # The folder comes last, so that its other files can be imported and shadow no installed package.
    folder = str(file.parent) if file else os.getcwd()
    if folder not in sys.path:
        sys.path.append(folder)
    _folders.add(folder)
    importlib.invalidate_caches()
    try:
        found = importlib.import_module(file.stem if file else module)
        if file and Path(found.__file__ or "").resolve() != file.resolve():
            raise ImportError(f"another module is named {file.stem}, so rename the file")
        return pkgutil.resolve_name(f"{found.__name__}:{name}")
    except Exception as error:  # importing runs the user's code
        raise InputError(f"{option}: cannot load {text}: {type(error).__name__}: {error}") from error
