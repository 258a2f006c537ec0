"""A working folder, here or elsewhere, with its baseline."""

import logging
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pi_bridge._workspace import history, merge
from pi_bridge._workspace.baseline import NOTHING, Baseline, Diff, Version
from pi_bridge._workspace.copy import WorkspaceCopy, head_of
from pi_bridge._workspace.files import trying_to
from pi_bridge._workspace.history import Commits, GitHistory
from pi_bridge._workspace.objects import ObjectStore, scratch
from pi_bridge._workspace.remote import FolderShell, RemoteTree
from pi_bridge._workspace.tree import LocalTree, Tree
from pi_bridge.errors import PiError, WorkspaceError

_marked: "weakref.WeakSet[ObjectStore]" = weakref.WeakSet()
"""The stores of this process's open folders. A diff that one of them made merges three ways in any other."""
_marked_lock = threading.Lock()


class TrackedFolder:
    """A working folder and its baseline. It takes one call at a time.

    Args:
        shell: Runs scripts in it.
        local: Its path on this machine, if it has one. Otherwise its files are reached through `shell`.
        private: Where the baseline is kept, out of the agent's reach.
        copy: The workspace that it was filled from.
    """

    def __init__(
        self, shell: FolderShell, local: Path | None, private: Path, copy: WorkspaceCopy | None = None
    ) -> None:
        self.base = copy.base if copy else None
        """The commit that it began from."""
        self._shell, self._local, self._private, self._copy = shell, local, private, copy
        self._tracked = set(copy.tracked if copy else ())
        self._state: tuple[Baseline, ObjectStore] | None = None
        self._last: Diff | None = None

    def mark(self, *, untouched: bool = False) -> None:
        """Take the state that `diff` compares with. An `untouched` copy is still as it was filled."""
        with trying_to(f"record the start of the workspace {self._shell.path}"), self._tree() as tree:
            template = self._copy.template if self._copy else None
            if self._state:
                earlier, store = self._state
                known = Version(earlier.tree, earlier.stamps)
            else:
                self._read_repository()  # only now: later, its configuration may be the agent's
                store, known = ObjectStore(self._private), self._copy.version if self._copy else NOTHING
                if template:
                    template.store.copy_to(store)
            given = template.listing if template else known.stamps
            digests = self._copy.digests if self._copy and untouched else {}
            baseline = Baseline.take(
                tree, store, known=known, tracked=self._tracked, given=given, base=self.base, digests=digests
            )
            self._adopt(baseline, store)

    def mark_as(self, other: "TrackedFolder") -> None:
        """Take another folder's baseline for its own."""
        baseline, source = other._marked()
        with trying_to(f"copy the baseline of {other._shell.path}"):
            store = ObjectStore(self._private)
            source.copy_to(store)
        self._tracked = set(other._tracked)
        self._adopt(baseline.for_another_folder(), store)

    def save(self) -> None:
        """Store the baseline for `load` in any process."""
        baseline, store = self._marked()
        with trying_to(f"store the baseline of {self._shell.path}"):
            baseline.save(store)

    def load(self) -> None:
        with trying_to(f"read the baseline of {self._shell.path}"):
            store = ObjectStore(self._private)
        baseline = Baseline.load(store)
        self._tracked = set(baseline.stamps)
        self._adopt(baseline, store)

    def diff(self) -> str:
        """What has changed since `mark`, as a patch that ``git apply`` takes."""
        baseline, store = self._marked()
        with trying_to(f"take the diff of {self._shell.path}"), self._tree() as tree:
            self._last = baseline.diff(tree, store)
        return self._last.text

    def omissions(self) -> list[str]:
        """The changes that the last `diff` does not carry. If there are none, it is the whole work."""
        diff = self._last_diff()
        with trying_to(f"compare {self._shell.path} with its diff"), self._tree() as tree:
            return self._marked()[0].omissions(tree, diff)

    def history(self) -> GitHistory | None:
        """What turns the last `diff` into commits, if the folder began from one."""
        if self.base is None:
            return None
        (baseline, store), diff = self._marked(), self._last_diff()
        with trying_to(f"read the history of {self._shell.path}"), self._tree() as tree:
            commits, paths = self._commits(tree, baseline) if baseline.has_new_history(tree) else (None, [])
            wanted = {*diff.paths, *paths} - diff.left_out.keys()
            start = store.files(baseline.tree, wanted)
            return GitHistory.of(self.base, {path: start.get(path) for path in sorted(wanted)}, commits)

    def apply(self, patch: str) -> None:
        """Merge a patch into it, whole or not at all."""
        if merge.is_empty(patch):
            return
        own = [self._state[1].objects] if self._state else []
        with trying_to(f"apply the diff in {self._shell.path}"), self._tree() as tree:
            try:
                self._merge(patch, tree, own)
            except WorkspaceError as error:
                if not error.conflicts:
                    raise
                # Without the files that a patch was taken from, git can only match its lines.
                self._merge(patch, tree, [*own, *self._other_objects()])

    def close(self) -> None:
        """Let go of the baseline, and leave the files."""
        if self._copy:
            self._copy.template, self._copy.version = None, NOTHING
        self._state = self._last = None

    def _commits(self, tree: Tree, baseline: Baseline) -> tuple[Commits | None, list[str]]:
        """The agent's commits, and those of their paths that a diff covers. An ignored file is not one."""
        assert self.base
        try:
            commits, paths = history.commits_since(self._shell, self.base)
            present = merge.look_up(tree, paths)
        except (PiError, OSError) as error:  # the diff still holds the work
            logging.getLogger("pi_bridge").warning("A branch would lack the agent's own commits. %s", error)
            return None, []
        return commits, [path for path in paths if path in baseline.stamps or path not in present]

    def _merge(self, patch: str, tree: Tree, alternates: list[Path]) -> None:
        with scratch(self._private.parent, alternates) as store:
            merge.merge(merge.Patch(patch, store), tree)

    def _other_objects(self) -> list[Path]:
        with _marked_lock:
            folders = [store.objects for store in _marked]
        if self._local and not self._copy:  # the user's own repository knows what `git diff` started from
            folders.append(self._local / ".git/objects")
        return [folder for folder in folders if folder.is_dir()]

    def _read_repository(self) -> None:
        if self._local:
            self.base = self.base or head_of(self._local)
        else:
            head, tracked = history.repository_at(self._shell)
            self.base = self.base or head
            self._tracked.update(tracked)

    def _adopt(self, baseline: Baseline, store: ObjectStore) -> None:
        self._state, self._last, self.base = (baseline, store), None, baseline.base
        with _marked_lock:
            _marked.add(store)

    def _marked(self) -> tuple[Baseline, ObjectStore]:
        if self._state is None:
            raise WorkspaceError(f"The workspace {self._shell.path} has no baseline to compare with.")
        return self._state

    def _last_diff(self) -> Diff:
        if self._last is None:
            self.diff()
        assert self._last
        return self._last

    @contextmanager
    def _tree(self) -> Iterator[Tree]:
        if self._local:
            yield LocalTree(self._local, self._private)
        else:
            with tempfile.TemporaryFile() as archives:
                yield RemoteTree(self._shell, archives)
