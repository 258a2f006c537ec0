"""`Workspace`: what a task's fresh folder starts with."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import field, frozen

from pi_bridge._workspace.files import check_files
from pi_bridge._workspace.git import without_credentials

__all__ = ["Workspace"]


def _files(value: Mapping[str, str | bytes] | None) -> Mapping[str, str | bytes]:
    return {} if value is None else check_files(value)


def _dir(value: str | os.PathLike[str] | None) -> Path | None:
    if value is None:
        return None
    path = os.path.abspath(os.path.expanduser(_text("dir", value, "the path of a folder")))
    if not os.path.isdir(path):
        raise ValueError(f"dir must be an existing folder, and {path!r} is not one")
    return Path(path)


def _repo(value: str | os.PathLike[str] | None) -> str | None:
    if value is None:
        return None
    repo = _text("repo", value, "a git URL or path")
    local = os.path.expanduser(repo)
    if os.path.exists(local):
        return os.path.abspath(local)
    if repo.startswith("-") or ":" not in repo:
        raise ValueError(f"repo must be a git URL or an existing path, not {repo!r}")
    return repo


def _commit(value: str | None) -> str | None:
    if value is not None and re.search(r"^[-+]|[\s:*]", _text("commit", value, "a hash, tag or branch")):
        raise ValueError(f"commit must be a hash, tag or branch, not {value!r}")
    return value


def _exclude(values: Iterable[str | os.PathLike[str]] | None) -> tuple[Any, ...]:
    if isinstance(values, str | bytes) or not isinstance(values, Iterable | None):
        raise TypeError(f"exclude must be a list of patterns or paths, not {values!r}")
    return tuple(values or ())


def _patterns(exclude: Iterable[object], folder: Path) -> tuple[str, ...]:
    """Every value as a pattern."""
    patterns = []
    for value in exclude:
        text = _text("exclude", value, "a list of patterns or paths")
        is_path = isinstance(value, os.PathLike) or text.startswith((f"{folder}/", "./", "../"))
        patterns.append(_pattern_for(text, folder) if is_path else text)
    try:
        excluder(patterns)
    except (ValueError, re.error) as error:
        raise ValueError(f"exclude has a pattern that a .gitignore could not hold: {error}") from None
    return tuple(patterns)


def _pattern_for(path: str, folder: Path) -> str:
    """The pattern that matches this path alone."""
    place = Path(os.path.normpath(folder / path))
    if not place.is_relative_to(folder):
        place, folder = place.parent.resolve() / place.name, folder.resolve()
    if place == folder or not place.is_relative_to(folder):
        raise ValueError(f"exclude names {path!r}, which is not inside dir")
    return "/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", str(place.relative_to(folder)))


def excluder(patterns: Sequence[str]) -> Callable[[str], bool]:
    """Tells whether these patterns match a path. A folder's path ends with a slash."""
    if not patterns:
        return lambda path: False
    from pathspec import GitIgnoreSpec  # most workspaces exclude nothing

    return GitIgnoreSpec.from_lines(patterns).match_file


def _text(name: str, value: object, accepted: str) -> str:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise TypeError(f"{name} must be {accepted}, not {type(value).__name__}")
    if not text or "\0" in text:
        raise ValueError(f"{name} must be {accepted}, not {text!r}")
    return text


@frozen(kw_only=True)
class Workspace:
    """A fresh folder for one task. What the agent changes in it comes back as ``result.diff``.

    Args:
        files: Relative path to content, written on top of ``dir`` or ``repo``.
        dir: A folder to copy.
        exclude: What to leave out of that copy: patterns as in a ``.gitignore``, or the ``Path`` of a file
            or folder in it.
        repo: A git URL or path to check out. It is fetched once, however many tasks use it.
        commit: The hash, tag or branch of ``repo``; by default its HEAD. Later commits are left out.
        keep: Leave the folder (``result.cwd``) in place afterwards.
    """

    __module__ = "pi_bridge"

    files: Mapping[str, str | bytes] = field(
        default=None, converter=_files, hash=False, repr=lambda files: repr(list(files))
    )
    dir: Path | None = field(default=None, converter=_dir)
    exclude: tuple[str, ...] = field(default=None, converter=_exclude)
    repo: str | None = field(default=None, converter=_repo, repr=lambda repo: without_credentials(repr(repo)))
    commit: str | None = field(default=None, converter=_commit)
    keep: bool = False

    def __attrs_post_init__(self) -> None:
        if self.dir and self.repo:
            raise ValueError("a workspace starts from dir or from repo, not from both")
        if self.commit and not self.repo:
            raise ValueError("commit needs a repo to look it up in")
        if not isinstance(self.keep, bool):
            raise TypeError(f"keep must be True or False, not {self.keep!r}")
        if self.dir:
            object.__setattr__(self, "exclude", _patterns(self.exclude, self.dir))
        elif self.exclude:
            raise ValueError("exclude needs a dir to leave files out of")
