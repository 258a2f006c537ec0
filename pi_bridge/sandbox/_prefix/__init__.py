"""A sandbox that some other program provides."""

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING

import attrs

from pi_bridge.types import _checks as check
from pi_bridge.types._checks import StrPath
from pi_bridge.types._sandbox import Sandbox

if TYPE_CHECKING:
    from pi_bridge.sandbox._backend import Backend, Context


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
    folder = _word("cwd", given)
    if not folder.startswith("/"):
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

    @property
    def has_fixed_folder(self) -> bool:
        """It has if `cwd` is given."""
        return self.cwd is not None

    def _without_fixed_folder(self) -> "CommandPrefix":
        return attrs.evolve(self, cwd=None)

    def _backend(self, context: "Context") -> "Backend":
        from pi_bridge.sandbox._prefix.backend import PrefixBackend

        return PrefixBackend(context, self.command, self.cwd)
