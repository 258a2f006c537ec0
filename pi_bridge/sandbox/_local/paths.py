"""Questions about this machine's paths that every confining kind asks."""

import functools
import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pi_bridge.errors import SetupError

_MAX_LINKS = 40  # as in Linux


def check_shown(path: Path, writable: Sequence[Path]) -> None:
    """Raise `SetupError` for a path that the user names, and that no agent may be shown."""
    if not os.path.exists(path):
        raise SetupError(f"sandbox: {path} is to be shown inside, but does not exist on this machine.")
    if resolved(path) == resolved(tempfile.gettempdir()):
        raise SetupError(
            f"sandbox: {path} is the temp folder, which holds other sessions' files. Use a subfolder."
        )
    link = agents_link(path, writable)
    if link:
        raise SetupError(
            f"sandbox: {link} is a link that an agent could point anywhere. "
            f"If {resolved(path)} is what you mean to show, name that instead."
        )


def agents_link(path: Path, writable: Sequence[Path]) -> Path | None:
    """The first link on the way to a file that lies where an agent can write."""
    return trace(path).link_in(writable)


def repository_of_worktree(folder: Path) -> Path | None:
    """The repository of a linked worktree. An agent can rewrite `.git`, so the repository must agree."""
    try:
        if (folder / ".git").is_file():
            own = resolved(folder / (folder / ".git").read_text().removeprefix("gitdir:").strip())
            if resolved(own / (own / "gitdir").read_text().strip()) == folder / ".git":
                is_outside = own.parent.name == "worktrees" and not own.is_relative_to(folder)
                return own.parent.parent if is_outside else None
    except (OSError, ValueError):
        pass
    return None


def resolved(path: str | Path) -> Path:
    return _as_path(os.path.realpath(path))


_as_path = functools.lru_cache(maxsize=4096)(Path)  # one that is used again has its parts and hash ready


def is_within(path: Path, folder: Path) -> bool:
    """As `Path.is_relative_to` for absolute paths, which is slow enough to be much of a sandbox's cost."""
    return path.parts[: len(folder.parts)] == folder.parts


class Route(NamedTuple):
    """The way to a file."""

    real: Path
    links: dict[Path, str]
    """Each link on it, with its text."""

    def link_in(self, folders: Sequence[Path]) -> Path | None:
        return next((link for link in self.links if any(is_within(link, each) for each in folders)), None)


def trace(path: Path) -> Route:
    real = resolved(path)
    return Route(real, {} if real == path else dict(_links(path)))


def _links(path: Path) -> Iterator[tuple[Path, str]]:
    for _ in range(_MAX_LINKS):
        step = next((step for step in (*reversed(parents(path)), path) if os.path.islink(step)), None)
        if step is None:
            return
        link, target = resolved(step.parent) / step.name, os.readlink(step)
        yield link, target
        path = link.parent / target / path.relative_to(step)


@functools.lru_cache(maxsize=4096)
def parents(path: Path) -> tuple[Path, ...]:
    """The folders above an absolute path, nearest first. pathlib would make them anew each time."""
    parent = _as_path(os.path.dirname(path))
    return () if parent == path else (parent, *parents(parent))


@functools.cache
def root_only_settings() -> tuple[Path, ...]:
    """Return the paths under /etc that other users cannot read.

    Root owns /etc/shadow and the host's private keys, so it needs no capability to read them.
    """
    found = []
    for folder, folders, files in os.walk("/etc"):
        for name in (*folders, *files):
            try:
                path = os.path.join(folder, name)
                mode = os.lstat(path).st_mode
            except OSError:
                continue
            if not mode & stat.S_IROTH:
                found.append(_as_path(path))
    return tuple(found)
