"""A sandbox that some other program provides."""

import os
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from pi_bridge.errors import SetupError
from pi_bridge.types import _checks as check
from pi_bridge.types._checks import StrPath

from ._base import Sandbox

# Where `env` only repeats the host's value of one of these, as a batch's does, it would be wrong inside.
_OF_THIS_MACHINE = ("PATH", "HOME", "USER", "TMPDIR", "LANG", "LC_ALL", "LC_CTYPE")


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


def _cwd(given: StrPath | None) -> str | None:
    if given is None:
        return None
    if not (folder := _word("cwd", given)).startswith("/"):
        raise ValueError(f"cwd must be an absolute path inside the sandbox, not {folder!r}")
    return folder


@attrs.frozen
class CommandPrefix(Sandbox):
    """Runs the built-in tools through a command such as `docker exec -i NAME`.

    Args:
        command: The words to put before `bash`. They must pass standard input and output through.
        cwd: The working folder inside. By default the session's `cwd` where that exists inside, and
            otherwise the folder in which the prefix starts its commands.
    """

    command: tuple[str, ...] = attrs.field(converter=_command)
    cwd: str | None = attrs.field(default=None, converter=_cwd, kw_only=True)

    def _spec(
        self, cwd: Path, *, env: Mapping[str, str | None] | None = None, skills: Sequence[Path] = ()
    ) -> dict[str, Any]:
        name, *arguments = self.command
        if not (program := shutil.which(name)):
            raise SetupError(
                f"sandbox: the prefix starts with {name!r}, which is not a program on PATH. "
                "Install it, or give its full path; each word of the prefix is an item of its own."
            )
        variables = {
            variable: value is not None
            for variable, value in (env or {}).items()
            if not (variable in _OF_THIS_MACHINE and value == os.environ.get(variable))
        }
        return {
            "kind": "prefix",
            "command": [os.path.abspath(program), *arguments],
            "cwd": self.cwd,
            "set": [variable for variable, is_set in variables.items() if is_set],
            "unset": [variable for variable, is_set in variables.items() if not is_set],
        }
