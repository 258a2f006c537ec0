"""Checking out a commit. A process fetches each repository once, into a mirror that its tasks draw on."""

import os
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from pi_bridge._workspace.files import remove
from pi_bridge._workspace.git import GitError, git, holding, without_credentials
from pi_bridge._workspace.temp import TempFolder
from pi_bridge._workspace.template import Template, of_checkout
from pi_bridge.errors import WorkspaceError

HISTORY_DEPTH = 50
RETRY_SECONDS = 30
_ALL_HISTORY = 10**8


def template_of(repo: str, revision: str | None) -> Template:
    """The template of a repository that ends at `revision`."""
    try:
        mirror = _mirrors.get(repo)
        commit = mirror.resolve(revision or "HEAD")
        return of_checkout((mirror.path, commit), partial(_check_out, mirror, commit))
    except GitError as error:
        raise WorkspaceError(
            f"Cannot check out {revision or 'HEAD'} of {without_credentials(repo)}: {error}"
        ) from None


def _check_out(mirror: "_Mirror", commit: str, folder: Path) -> list[str]:
    """Make `folder` a repository, and return the paths that it tracks."""
    git(folder, "init", "--quiet", "--template=", *(["--object-format=sha256"] if len(commit) == 64 else []))
    # Without these, git would take every file in a copy of this folder for changed until it had read it.
    git(folder, "config", "core.checkStat", "minimal")
    git(folder, "config", "core.trustCtime", "false")
    try:
        _fetch_history(mirror, commit, folder)
    except GitError:
        sources = mirror.promisors()
        if not sources:
            raise
        _fetch_from_partial_clone(mirror, sources, commit, folder)
    git(folder, "checkout", "--quiet", "--force", "main", "--")
    return git(folder, "ls-files", "-z").split("\0")[:-1]


def _fetch_history(mirror: "_Mirror", commit: str, folder: Path) -> None:
    """Fetch the recent history, and as much more as `git describe` needs to give the same answer."""
    depth, wanted = HISTORY_DEPTH, _descriptions(mirror.path, commit)
    _fetch(mirror, commit, folder, depth)
    while depth < _ALL_HISTORY and wanted and _descriptions(folder, commit) != wanted:
        depth = depth * 8 if (folder / ".git/shallow").exists() else _ALL_HISTORY
        _fetch(mirror, commit, folder, depth)


def _fetch_from_partial_clone(mirror: "_Mirror", sources: list[str], commit: str, folder: Path) -> None:
    """Take what the clone lacks from where it came from. If that is out of reach, do without the history."""
    try:
        remotes = [_mirrors.get(source) for source in sources]
        for remote in remotes:
            remote.clone()
        alternates = "".join(f"{remote.path}/objects\n" for remote in remotes)
        (mirror.path / "objects/info/alternates").write_text(alternates)
        _fetch_history(mirror, commit, folder)
    except GitError as error:
        try:
            _fetch(mirror, commit, folder, 1)
        except GitError:
            raise GitError(
                f"it is a partial clone, and its remote did not supply the rest: {error}"
            ) from None


def _fetch(mirror: "_Mirror", commit: str, folder: Path, depth: int) -> None:
    """Fetch a commit from the mirror, with `depth` commits of its history.

    Unlike a clone, this brings no later object, and of the tags only those of the commits that come.
    """
    options = ["--quiet", f"--depth={depth}", "--update-head-ok", "--no-write-fetch-head"]
    settings = ["-c", "fetch.unpackLimit=1", "-c", "core.logAllRefUpdates=false"]  # a log names the mirror
    git(folder, *settings, "fetch", *options, str(mirror.path), f"{commit}:refs/heads/main")


def _descriptions(repository: Path, commit: str) -> list[str]:
    """What `git describe` says with all tags and with the annotated ones, as far as it finds any."""
    found = []
    with suppress(GitError):
        for kind in (["--tags"], []):
            found.append(git(repository, "describe", "--abbrev=64", *kind, commit))
    return found


class _Mirror:
    def __init__(self, repo: str, path: Path) -> None:
        self.path = path
        self._repo = repo
        self._lock = threading.Lock()
        self._commits: dict[str, str] = {}
        self._cloned = False
        self._failure = ""
        self._retry_at = 0.0

    def resolve(self, revision: str) -> str:
        """The full hash of a revision, which the mirror then holds."""
        if os.path.isdir(self._repo):  # a local branch may have moved since the last task
            with suppress(GitError):
                revision = _commit_of(Path(self._repo), revision, user_config=True)
        with holding(self._lock):
            if revision not in self._commits:
                self._clone_once()
                self._commits[revision] = self._find(revision)
            return self._commits[revision]

    def clone(self) -> None:
        with holding(self._lock):
            self._clone_once()

    def promisors(self) -> list[str]:
        """The URLs that hold the missing objects, if the repository is a local partial clone."""
        ask = partial(git, Path(self._repo), user_config=True)
        try:
            settings = ask("config", "--get-regexp", r"^remote\..*\.promisor$", "true").split()[::2]
            return [
                ask("remote", "get-url", name.split(".", 1)[1].rpartition(".")[0]).strip()
                for name in settings
            ]
        except GitError:
            return []

    def _clone_once(self) -> None:
        if self._cloned:
            return
        if time.monotonic() < self._retry_at:  # the tasks that waited do not each try in turn
            raise GitError(self._failure)
        remove(self.path)
        try:
            git(
                self.path.parent,
                "clone",
                "--quiet",
                "--bare",
                "--",
                self._repo,
                str(self.path),
                user_config=True,
            )
        except GitError as error:
            self._failure, self._retry_at = str(error), time.monotonic() + RETRY_SECONDS
            raise
        self._cloned = True

    def _find(self, revision: str) -> str:
        with suppress(GitError):
            return _commit_of(self.path, revision)
        # It may be newer than the mirror, or on no branch, as a pull request's commits are.
        fetch = ["fetch", "--quiet", "--tags", "--force"]
        git(self.path, "--git-dir=.", *fetch, "--", self._repo, revision, user_config=True)
        return _commit_of(self.path, "FETCH_HEAD")


def _commit_of(repository: Path, revision: str, *, user_config: bool = False) -> str:
    return git(repository, "rev-parse", "--verify", f"{revision}^{{commit}}", user_config=user_config).strip()


class _Mirrors:
    """This process's mirrors, in a temporary folder that goes when the process does."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._by_repo: dict[str, _Mirror] = {}
        self._folder: TempFolder | None = None

    def get(self, repo: str) -> _Mirror:
        with self._lock:
            if self._folder is None or not self._folder.path.is_dir():
                self._folder, self._by_repo = TempFolder(), {}
            if repo not in self._by_repo:
                self._by_repo[repo] = _Mirror(repo, self._folder.path / f"{len(self._by_repo)}.git")
            return self._by_repo[repo]


_mirrors = _Mirrors()
os.register_at_fork(after_in_child=_mirrors.forget)
