"""`Workspace`: what a task's fresh folder starts with."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from attrs import field, frozen

from pi_bridge._workspace.files import check_files


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]+@", "***@", text)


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
    if os.path.exists(local := os.path.expanduser(repo)):
        return os.path.abspath(local)
    if repo.startswith("-") or ":" not in repo:
        raise ValueError(f"repo must be a git URL or an existing path, not {repo!r}")
    return repo


def _commit(value: str | None) -> str | None:
    if value is not None and re.search(r"^[-+]|[\s:*]", _text("commit", value, "a hash, tag or branch")):
        raise ValueError(f"commit must be a hash, tag or branch, not {value!r}")
    return value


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
        repo: A git URL or path to check out. It is fetched once, however many tasks use it.
        commit: The hash, tag or branch of ``repo``; by default its HEAD. Later commits are left out.
        keep: Leave the folder (``result.cwd``) in place afterwards.
    """

    files: Mapping[str, str | bytes] = field(
        default=None, converter=_files, hash=False, repr=lambda files: repr(list(files))
    )
    dir: Path | None = field(default=None, converter=_dir)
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
