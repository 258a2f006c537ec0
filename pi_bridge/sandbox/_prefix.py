"""A sandbox that some other program provides."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import attrs

from pi_bridge.errors import SetupError
from pi_bridge.types import _checks as check
from pi_bridge.types._checks import StrPath

from ._base import Sandbox


def _word(name: str, given: object) -> str:
    word = check.text(name, os.fspath(given) if isinstance(given, os.PathLike) else given)
    if "\0" in word:
        raise ValueError(f"{name} must not contain NUL")
    return word


def _command(given: Iterable[StrPath]) -> tuple[str, ...]:
    words = tuple(_word("each of command", word) for word in check.items("command", given))
    if not words or not words[0]:
        raise ValueError("command must start with a program, as in ['docker', 'exec', '-i', 'NAME']")
    return words


@attrs.frozen
class CommandPrefix(Sandbox):
    """Runs the built-in tools through a command such as `docker exec -i NAME`."""

    command: tuple[str, ...] = attrs.field(converter=_command)

    def _spec(self, cwd: Path) -> dict[str, Any]:
        raise SetupError("sandbox: the worker cannot enter a sandbox yet")
