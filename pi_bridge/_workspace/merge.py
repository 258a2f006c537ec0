"""Merging a patch into a folder, three ways, whole or not at all.

The files that the patch names are copied into a scratch store, and ``git apply`` works on its index. The
folder is written only when all of that has succeeded.
"""

import os
import re
import stat
import tempfile
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pi_bridge._workspace.files import folders_above, is_inside, with_folders
from pi_bridge._workspace.git import GitError, quote, records
from pi_bridge._workspace.objects import SUBMODULE, Blob, Changes, ObjectStore, parse_changes
from pi_bridge._workspace.tree import MAX_FILE_BYTES, Stat, Tree
from pi_bridge.errors import WorkspaceError

# These take precedence over a .gitattributes among the patched files.
_ATTRIBUTES = "* -text -ident -filter !diff !merge !working-tree-encoding\n"
_NAMED_CONFLICTS = 10


class Patch:
    """A patch, and a scratch store to apply it in, which should see the files that it was taken from."""

    def __init__(self, text: str, store: ObjectStore) -> None:
        self._bytes = text.encode(errors="surrogateescape")
        self._store = store
        (store.path / "info").mkdir()
        (store.path / "info/attributes").write_text(_ATTRIBUTES)
        try:
            new, old = self._names(), self._names("--reverse")[::-1]
        except GitError as error:
            raise WorkspaceError(f"The diff is not a patch that git can read: {error}") from None
        self._renames = list(zip(old, new, strict=True))
        self.paths = {*old, *new}
        for path in self.paths:
            if not is_inside(path):
                raise WorkspaceError(f"The diff names a path outside the workspace's files: {quote(path)}")

    def changes(self, files: Mapping[str, Blob]) -> Changes:
        """What it makes of these files. A change that they have already is no conflict."""
        ours = self._store.write(files.items())
        self._store.git("read-tree", ours)
        conflicts: set[str] = set()
        refused = self._refused("--3way")
        if refused:
            conflicts = refused & self._refused("--reverse", "--check")
            skip = [f"--exclude={_literally(path)}" for path in refused]
            conflicts |= self._refused("--3way", *skip)
        conflicts = conflicts | self._unmerged()
        if conflicts:
            raise conflict(conflicts)
        entries = parse_changes(self._store.git("diff-index", "--cached", "--raw", "-z", ours))
        if any(entry and entry.mode == SUBMODULE for entry in entries.values()):
            raise WorkspaceError("The diff changes a submodule's commit, which is no change to a file.")
        blobs = self._store.read({path: entry for path, entry in entries.items() if entry})
        return {path: blobs.get(path) for path in entries}

    def _refused(self, *options: str) -> set[str]:
        """Apply it to the index. If any files do not fit, nothing changes, and they are returned."""
        try:
            self._apply("--cached", *options)
        except GitError as error:
            named = set(re.findall(r"^error: (.+): [^:\n]+$", error.complaint, re.MULTILINE))
            named |= {path for path in self.paths if "\n" in path and f"error: {path}: " in error.complaint}
            refused = {new for old, new in self._renames if old in named or new in named}
            if not refused and not self._unmerged():
                raise
            return refused
        return set()

    def _unmerged(self) -> set[str]:
        return {
            record.split("\t", 1)[1] for record in records(self._store.git("ls-files", "--unmerged", "-z"))
        }

    def _names(self, *options: str) -> list[str]:
        return [record.split("\t", 2)[2] for record in records(self._apply("--numstat", "-z", *options))]

    def _apply(self, *options: str) -> bytes:
        # Even when told to use only the index, git checks out a file that both sides have added.
        empty = Path(tempfile.mkdtemp(dir=self._store.path))
        return self._store.git("apply", "--whitespace=nowarn", *options, input=[self._bytes], work_tree=empty)


def is_empty(patch: str) -> bool:
    """Whether it has nothing but notes."""
    return not re.search(r"^[ \t]*[^#\s]", patch, re.MULTILINE)


def merge(patch: Patch, tree: Tree) -> None:
    found = look_up(tree, patch.paths)
    files = {path: found[path] for path in patch.paths & found.keys() if _is_file(found[path])}
    before = {}
    for path, status in tree.load(files).items():
        if status.st_size > MAX_FILE_BYTES:
            raise WorkspaceError(f"The diff changes {quote(path)}, which is over {MAX_FILE_BYTES >> 20} MiB.")
        before[path] = tree.read(path, status)
    changes = patch.changes(before)
    gone = {path for path, blob in changes.items() if blob is None}
    blocked = [path for path in changes.keys() - gone if _is_blocked(tree, path, found, gone)]
    if blocked:
        raise conflict(blocked)
    if changes:
        tree.write(changes, before)


def conflict(paths: Iterable[str]) -> WorkspaceError:
    conflicts = sorted(paths)
    names = ", ".join(map(quote, conflicts[:_NAMED_CONFLICTS]))
    if len(conflicts) > _NAMED_CONFLICTS:
        names += f" and {len(conflicts) - _NAMED_CONFLICTS:,} more"
    return WorkspaceError(f"The diff conflicts with {names}. Nothing was changed.", conflicts=conflicts)


def look_up(tree: Tree, paths: Collection[str]) -> dict[str, Stat]:
    """What is at these paths and on the way to them. Nothing is looked up through a link."""
    found: dict[str, Stat] = {}
    for path in sorted(with_folders(paths)):
        folder = os.path.dirname(path)
        reachable = not folder or (folder in found and stat.S_ISDIR(found[folder].st_mode))
        status = tree.find(path) if reachable else None
        if status:
            found[path] = status
    return found


def _is_file(status: Stat) -> bool:
    return stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)


def _is_blocked(tree: Tree, path: str, found: Mapping[str, Stat], gone: Collection[str]) -> bool:
    """Whether writing a file would take away something that the patch does not delete."""
    for above in folders_above(path):
        if above in found and above not in gone and not stat.S_ISDIR(found[above].st_mode):
            return True
    if path not in found or _is_file(found[path]):
        return False
    if not stat.S_ISDIR(found[path].st_mode):
        return True
    # Each entry has to be deleted, or be a folder on the way to something that is.
    folders = [path, *(other for other in found if other.startswith(f"{path}/") and other not in gone)]
    return any(
        not stat.S_ISDIR(found[folder].st_mode)
        or any(f"{folder}/{name}" not in found for name in tree.list(f"{folder}/"))
        for folder in folders
    )


def _literally(path: str) -> str:
    """A glob that matches this path alone."""
    return re.sub(r"[][*?\\]", r"\\\g<0>", path)
