"""The life of one task's folder: filled, marked, compared, removed."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pi_bridge._workspace.baseline import Baseline
from pi_bridge._workspace.files import copy_folder, remove, write_files
from pi_bridge._workspace.repository import check_out
from pi_bridge._workspace.spec import Workspace
from pi_bridge.errors import WorkspaceError


class Copy:
    """A workspace on disk."""

    def __init__(self, path: Path, tracked: list[str], *, keep: bool) -> None:
        self.path = path
        self._tracked = tracked
        self._keep = keep
        self._baseline: Baseline | None = None

    def mark(self) -> None:
        """Take the state that `diff` compares with."""
        self._forget()
        with _trying_to(f"record the start of the workspace {self.path}"):
            self._baseline = Baseline(self.path, self._tracked)

    def diff(self) -> str:
        """What has changed since `mark`, as a patch that ``git apply`` takes."""
        if self._baseline is None:
            raise WorkspaceError(f"The workspace {self.path} has no marked state to compare with.")
        with _trying_to(f"take the diff of {self.path}"):
            return self._baseline.diff()

    def remove(self) -> None:
        """Remove the folder, unless it is to be kept. Repeatable."""
        self._forget()
        if not self._keep:
            with _trying_to(f"remove the workspace {self.path}"):
                remove(self.path)

    def _forget(self) -> None:
        if self._baseline is not None:
            self._baseline.close()
            self._baseline = None


def create(workspace: Workspace, parent: Path | None = None) -> Copy:
    """Fill a fresh folder under `parent`, or under the system's temporary folder."""
    with _trying_to("create a workspace"):
        path = Path(tempfile.mkdtemp(prefix="pi-workspace-", dir=parent)).resolve()
        try:
            tracked = check_out(workspace.repo, workspace.commit, path) if workspace.repo else []
            if workspace.dir:
                copy_folder(workspace.dir, path)
            write_files(path, workspace.files)
        except BaseException:
            with suppress(OSError):
                remove(path)
            raise
    return Copy(path, [*tracked, *workspace.files], keep=workspace.keep)


@contextmanager
def _trying_to(action: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WorkspaceError(f"Cannot {action}: {error}") from error
    except RecursionError:
        raise WorkspaceError(f"Cannot {action}: its folders are nested too deeply.") from None
