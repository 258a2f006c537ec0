"""Checks the folders and local repositories that tasks name, each once however many tasks use it."""

import functools
import hashlib
import os
import re
import stat
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from pi_bridge import Container, Workspace
from pi_bridge.batch._benchmarks.fields import REFERENCE_FIELDS, FieldError
from pi_bridge.batch._store.folder import read_manifest
from pi_bridge.batch._store.records import RunFolderError

# A workspace is not copied past these, so a larger folder is refused before it is read.
MAX_FOLDER_BYTES = 20 * 2**30
MAX_FOLDER_ENTRIES = 1_000_000

# These change while the task stays the same.
_VOLATILE = {".git", "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".DS_Store"}


def is_remote(repo: str) -> bool:
    """Whether `repo` is an address, which by git's rule has a colon before its first slash."""
    return re.match(r"[^/]+:", repo) is not None


class Sources:
    """Resolves paths relative to ``base``, for a run that writes to ``out``.

    ``private`` are the task file and the template. Like ``out``, they are no part of a task's ``dir``.
    """

    def __init__(self, base: Path, out: Path | None, private: Iterable[str | os.PathLike[str]] = ()) -> None:
        self._base = base
        self._out = out and out.resolve()
        self._private = [Path(path).resolve() for path in (*private, out) if path]
        self._excluded: dict[tuple[str, tuple[str, ...]], tuple[str, ...]] = {}
        self._folders: dict[str, tuple[str, str]] = {}
        self._repositories: dict[tuple[str, str | None], str] = {}

    def resolve(self, given: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        """A task's fields with absolute paths, and what identifies the task wherever its file lies."""
        fields = dict(given)
        identity = {name: value for name, value in given.items() if name not in REFERENCE_FIELDS}
        if "dir" in given:
            fields["dir"], identity["dir"] = self.folder(given["dir"])
            fields["exclude"] = self.excluded(fields["dir"])
        if "repo" in given:
            fields["repo"] = self.repository(given["repo"], given.get("commit"))
        arguments = given.get("container")
        if arguments:
            if arguments.get("build"):
                path, digest = self.folder(os.fspath(arguments["build"]), "container")
                identity["container"], arguments = arguments | {"build": digest}, arguments | {"build": path}
            if arguments.get("compose"):  # it may build from, or mount, anything beside it
                file = Path(arguments["compose"])
                path, digest = self.folder(str(file.parent), "container")
                identity["container"] = identity["container"] | {"compose": [file.name, digest]}
                arguments = arguments | {"compose": os.path.join(path, file.name)}
            try:
                Container(**arguments)
            except (TypeError, ValueError) as error:
                raise FieldError("container", str(error).rstrip(".")) from None
            fields["container"] = arguments
        return fields, identity

    def folder(self, name: str, field: str = "dir") -> tuple[str, str]:
        """The absolute path of a folder that a task names, and a digest of what it holds."""
        if name not in self._folders:
            path = self.existing(field, name)
            if self._out and (self._out == path or (field != "dir" and self._out.is_relative_to(path))):
                raise FieldError(field, f"{path} holds the run folder, which every agent would get a copy of")
            left_out = set(map(str, self._undigested))
            digest = hashlib.sha256()
            try:
                _check_size(field, path, left_out)
                for part in _contents(path, left_out):
                    digest.update(part + b"\0")
            except OSError as error:
                raise FieldError(field, f"cannot read {error.filename}: {error.strerror}") from None
            self._folders[name] = str(path), digest.hexdigest()
        return self._folders[name]

    def excluded(self, folder: str, private: tuple[str, ...] = ()) -> tuple[str, ...]:
        """The paths in a task's ``dir`` that its copies are made without. ``private`` are the task's own."""
        if (folder, private) not in self._excluded:
            paths = [*self._private, *(Path(path).resolve() for path in private)]
            names = [str(path.relative_to(folder)) for path in paths if Path(folder) in path.parents]
            history = [".git"] if _are_committed(Path(folder), names) else []
            self._excluded[folder, private] = (*names, *history)
        return self._excluded[folder, private]

    @functools.cached_property
    def _undigested(self) -> list[Path]:
        """The paths that a folder's digest leaves out.

        A run that recorded no sandbox is from when the digest took in the task file, so it still has to.
        """
        # A new run has no manifest yet.
        with suppress(RunFolderError):
            if self._out and not all(each.get("sandbox") for each in read_manifest(self._out).all_settings):
                return [self._out]
        return self._private

    def repository(self, repo: str, commit: str | None) -> str:
        """The address of a task's ``repo``: a URL as it is, a path made absolute."""
        if is_remote(repo):
            try:
                Workspace(repo=repo, commit=commit)
            except ValueError as error:
                raise FieldError(*str(error).split(" ", 1)) from None
            return repo
        if (repo, commit) not in self._repositories:
            path = self.existing("repo", repo)
            _check_commit(path, commit)
            self._repositories[repo, commit] = str(path)
        return self._repositories[repo, commit]

    def existing(self, field: str, name: str) -> Path:
        path = os.path.realpath(self._base / os.path.expanduser(name))
        if not os.path.isdir(path):
            raise FieldError(field, f"there is no folder {path}")
        return Path(path)


def _walk(folder: Path, left_out: Collection[str]) -> Iterator[tuple[str, os.stat_result]]:
    for parent, folders, files in os.walk(folder, onerror=_raise):
        skipped = _VOLATILE | {os.path.basename(path) for path in left_out if os.path.dirname(path) == parent}
        folders[:] = sorted(set(folders) - skipped)
        for name in folders + sorted(set(files) - skipped):
            path = os.path.join(parent, name)
            yield path, os.lstat(path)


def _raise(error: OSError) -> None:
    raise error


def _check_size(field: str, folder: Path, left_out: Collection[str]) -> None:
    size = 0
    for count, (_, status) in enumerate(_walk(folder, left_out), 1):
        size += status.st_size if stat.S_ISREG(status.st_mode) else 0
        if size > MAX_FOLDER_BYTES or count > MAX_FOLDER_ENTRIES:
            limits = f"{MAX_FOLDER_ENTRIES:,} files and {MAX_FOLDER_BYTES >> 30} GiB"
            raise FieldError(field, f"{folder} is too large to copy: the limits are {limits}")


def _contents(folder: Path, left_out: Collection[str]) -> Iterator[bytes]:
    for path, status in _walk(folder, left_out):
        yield os.fsencode(path.removeprefix(os.path.join(folder, "")))
        if stat.S_ISLNK(status.st_mode):
            yield os.fsencode(Path(path).readlink())
        elif stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                yield hashlib.file_digest(file, "sha256").digest()


def _are_committed(folder: Path, names: list[str]) -> bool:
    """Whether the folder's history would show one of these files to an agent."""
    if not names or not (folder / ".git").exists():
        return False
    return bool(_git(folder, "--literal-pathspecs", "rev-list", "--all", "-1", "--", *names).stdout)


def _check_commit(repo: Path, commit: str | None) -> None:
    prefix = _git(repo, "rev-parse", "--show-prefix")
    if prefix.returncode:
        raise FieldError("repo", f"cannot use {repo}: {prefix.stderr.strip()}")
    if prefix.stdout.strip():
        raise FieldError("repo", f"{repo} is a folder inside a repository, not its top")
    if _git(repo, "rev-parse", "--verify", "--end-of-options", f"{commit or 'HEAD'}^{{commit}}").returncode:
        raise FieldError("commit", f"{repo} has no commit {commit or 'yet'}")


def _git(repo: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    # Inside a git hook, variables such as GIT_DIR would point at another repository.
    env = {name: value for name, value in os.environ.items() if not re.match("GIT_(?!CONFIG)", name)}
    command = ["git", "-C", str(repo), *arguments]
    try:
        return subprocess.run(
            command, env=env, stdin=subprocess.DEVNULL, capture_output=True, errors="replace", timeout=600
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FieldError("repo", f"cannot run git, which `repo` needs: {error}") from None
