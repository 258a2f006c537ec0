"""Where an agent works: a folder, and the repository that is copied with it."""

import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from attrs import frozen

from pi_bridge.batch import InputError
from pi_bridge.runtime import find_git

_GIT_SECONDS = 120


@frozen
class Location:
    name: Path
    """The folder, as the user wrote it."""
    root: Path
    """What is copied, and what the diff's paths start from."""
    subfolder: Path
    """Where in that the agent starts."""


def place_of(name: Path) -> Location:
    if not name.is_dir():
        raise InputError(f"{name} is not a folder.")
    folder = name.resolve()
    root = _repository_of(folder)
    # A repository of the home folder holds dotfiles. It is no project, and far too much to copy.
    if root is None or Path.home().resolve().is_relative_to(root) or not _git(folder, "ls-files"):
        root = folder
    return Location(name, root, folder.relative_to(root))


def check_new_branch(places: Iterable[Location], name: str) -> None:
    taken: dict[str, Path] = {}
    for place in places:
        repository = _git(place.root, "rev-parse", "--path-format=absolute", "--git-common-dir")
        if not repository or not _git(place.root, "rev-parse", "--verify", "HEAD"):
            raise InputError(f"--branch: {place.name} is in no git repository that has a commit.")
        if _git(place.root, "check-ref-format", "--branch", name) != name:
            raise InputError(f"--branch: {name!r} is not a valid name for a branch.")
        for other in _git(place.root, "for-each-ref", "--format=%(refname:lstrip=2)", "refs/heads").split():
            if f"{other}/".startswith(f"{name}/") or name.startswith(f"{other}/"):
                raise InputError(f"--branch: {place.name} has a branch {other} already. Name a new one.")
        first = taken.setdefault(repository, place.name)
        if first != place.name:
            raise InputError(f"--branch: {first} and {place.name} are in one repository, and need two names.")


def _repository_of(folder: Path) -> Path | None:
    top = _git(folder, "rev-parse", "--show-toplevel")
    return Path(top) if top and folder.is_relative_to(top) else None


def _git(folder: Path, *arguments: str) -> str:
    """What git prints, or nothing if it fails."""
    done = subprocess.run(
        [find_git(), "-C", folder, "-c", "core.fsmonitor=false", *arguments],
        # Inside a git hook, these would point at that hook's repository.
        env={name: value for name, value in os.environ.items() if not name.startswith("GIT_")},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        timeout=_GIT_SECONDS,
        check=False,
    )
    return "" if done.returncode else os.fsdecode(done.stdout).removesuffix("\n")
