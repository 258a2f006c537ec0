"""The options of the kinds that confine an agent on this machine."""

import functools
import logging
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import attrs

from pi_bridge._spelling import spelled
from pi_bridge.sandbox._network.rules import Destination
from pi_bridge.types import _checks as check
from pi_bridge.types._checks import StrPath
from pi_bridge.types._sandbox import Sandbox


def _paths(name: str, given: object) -> tuple[Path, ...]:
    paths = check.items(name, given)
    for path in paths:
        if not isinstance(path, str | os.PathLike):
            raise TypeError(f"each of {name} must be a str or a path, not {type(path).__name__}")
        if not os.fspath(path) or "\0" in check.text(f"each of {name}", os.fspath(path)):
            raise ValueError(f"each of {name} must be a path that is not empty and has no NUL")
    return tuple(Path(os.path.expanduser(path)) for path in paths)


def _read(given: Iterable[StrPath]) -> tuple[Path, ...]:
    return tuple(check.existing(f"each of {spelled('read')}", path) for path in _paths("read", given))


def _write(given: Iterable[StrPath]) -> tuple[Path, ...]:
    return tuple(check.existing(f"each of {spelled('write')}", path) for path in _paths("write", given))


def _hide(given: Iterable[StrPath]) -> tuple[Path, ...]:
    return _paths("hide", given)


def checked_network(given: bool | Iterable[str]) -> bool | tuple[str, ...]:
    if isinstance(given, bool):
        return given
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        raise TypeError(f"network must be True, False or a list of hosts, not {given!r}")
    return tuple(str(Destination.parse(check.text("each of network", entry))) for entry in given)


@attrs.frozen
class LocalSandbox(Sandbox):
    network: bool | tuple[str, ...] = attrs.field(default=False, converter=checked_network)
    read: tuple[Path, ...] = attrs.field(default=(), converter=_read, kw_only=True)
    write: tuple[Path, ...] = attrs.field(default=(), converter=_write, kw_only=True)
    hide: tuple[Path, ...] = attrs.field(default=(), converter=_hide, kw_only=True)
    host_path: bool = attrs.field(default=False, validator=check.validator(check.flag), kw_only=True)

    _lacks: ClassVar[str] = ""
    """What a weaker kind does not confine, and how to get the full one."""

    def check(self) -> None:
        """Make sure that it works on this machine, and install what it needs. This blocks.

        Raises:
            SetupError: It does not. The message says why.
        """
        self._chosen()

    def hiding(self, *paths: StrPath) -> Self:
        """Put files of this machine out of sight.

        Args:
            paths: The files and folders.

        Returns:
            A sandbox that is otherwise the same.
        """
        return attrs.evolve(self, hide=(*self.hide, *map(os.path.abspath, paths)))

    @classmethod
    def _probe(cls) -> None:
        """Try this kind out. It blocks, and raises `SetupError` with the cause."""
        raise NotImplementedError

    def _chosen(self) -> "LocalSandbox":
        _probe_once(type(self), os.environ.get("PATH", ""))
        if self._lacks:
            say_once(self._lacks)
        return self

    def _arguments(self) -> dict[str, Any]:
        paths = {name: list(map(str, getattr(self, name))) for name in ("read", "write", "hide")}
        return {**attrs.asdict(self), **paths}


@functools.cache
def _probe_once(kind: type[LocalSandbox], path: str) -> None:
    """Try a kind out. A pass holds for as long as `path`, where programs are looked for, is the same."""
    kind._probe()


@functools.cache
def say_once(notice: str) -> None:
    logging.getLogger("pi_bridge").warning("%s", notice)
