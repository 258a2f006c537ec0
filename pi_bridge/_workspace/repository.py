"""Checking out a commit. A process fetches each repository once, into a mirror that its tasks draw on."""

import atexit
import fcntl
import os
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

from pi_bridge._workspace.files import remove
from pi_bridge._workspace.git import POLL_SECONDS, GitError, check_cancelled, git
from pi_bridge._workspace.spec import without_credentials
from pi_bridge.errors import WorkspaceError

HISTORY_DEPTH = 50
RETRY_SECONDS = 30
_PREFIX, _OWNER = "pi-repositories-", "owner"


def check_out(repo: str, revision: str | None, folder: Path) -> list[str]:
    """Make `folder` a repository that ends at `revision`, and return the paths that it tracks."""
    try:
        mirror = _mirrors.get(repo)
        commit = mirror.resolve(revision or "HEAD")
        object_format = ["--object-format=sha256"] if len(commit) == 64 else []
        git(folder, "init", "--quiet", "--template=", *object_format)
        # Unlike a clone, this brings no later object and leaves no trace of where they are.
        only_this = [f"--depth={HISTORY_DEPTH}", "--no-tags", "--no-write-fetch-head"]
        git(folder, "-c", "fetch.unpackLimit=1", "fetch", "--quiet", *only_this, str(mirror.path), commit)
        git(folder, "checkout", "--quiet", "-B", "main", commit)
        return git(folder, "ls-files", "-z").split("\0")[:-1]
    except GitError as error:
        raise WorkspaceError(
            f"Cannot check out {revision or 'HEAD'} of {without_credentials(repo)}: {error}"
        ) from None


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
        while not self._lock.acquire(timeout=POLL_SECONDS):
            check_cancelled()
        try:
            if revision not in self._commits:
                self._clone_once()
                self._commits[revision] = self._find(revision)
            return self._commits[revision]
        finally:
            self._lock.release()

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
        git(self.path, "--git-dir=.", "fetch", "--quiet", "--", self._repo, revision, user_config=True)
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
        self._folder: Path | None = None

    def get(self, repo: str) -> _Mirror:
        with self._lock:
            if self._folder is None or not self._folder.is_dir():
                _remove_abandoned_folders()
                self._folder, self._by_repo = _claim_folder(), {}
            if repo not in self._by_repo:
                self._by_repo[repo] = _Mirror(repo, self._folder / f"{len(self._by_repo)}.git")
            return self._by_repo[repo]

    def remove(self) -> None:
        if self._folder:
            with suppress(OSError):
                remove(self._folder)


def _claim_folder() -> Path:
    """A new folder with a file that stays locked for as long as this process lives."""
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    descriptor, draft = tempfile.mkstemp(dir=folder)
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.rename(draft, folder / _OWNER)
    return folder


def _remove_abandoned_folders() -> None:
    """Remove the mirrors of processes that were killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with (folder / _OWNER).open() as owner:
                    fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    remove(folder)


_mirrors = _Mirrors()
atexit.register(_mirrors.remove)
os.register_at_fork(after_in_child=_mirrors.forget)
