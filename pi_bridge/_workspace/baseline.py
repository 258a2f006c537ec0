"""A folder as it was before the agent, and the comparison with what it is now."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from attrs import asdict, evolve, frozen

from pi_bridge import _os
from pi_bridge._workspace import migration, patch
from pi_bridge._workspace.git import GitError
from pi_bridge._workspace.objects import EMPTY_TREE, LINK, Blob, ObjectStore, git_mode, scratch
from pi_bridge._workspace.scan import Scan, scan
from pi_bridge._workspace.tree import MAX_FILE_BYTES, Stat, Tree
from pi_bridge.errors import WorkspaceError

VERSION = 2
_FILE = "baseline.json"
_HISTORY = (".git/HEAD", ".git/refs/", ".git/packed-refs")


class Version(NamedTuple):
    """A tree in a store, with all its paths. A file that still has its stamp need not be read to know it."""

    tree: str
    stamps: Mapping[str, int | None]


NOTHING = Version(EMPTY_TREE, {})


@frozen
class Diff:
    text: str
    paths: list[str]
    left_out: dict[str, str]
    """Why each further change is not in it."""
    scan: Scan


@frozen(kw_only=True)
class Baseline:
    tree: str
    stamps: Mapping[str, int | None]
    base: str | None
    """The commit that the folder began from."""
    unstored: dict[str, str]
    """The digest of each file that was too large or unreadable."""
    folders: dict[str, str]
    skipped: list[str]
    skipped_digest: str
    history_digest: str

    @classmethod
    def take(
        cls,
        tree: Tree,
        store: ObjectStore,
        *,
        known: Version,
        tracked: Collection[str],
        given: Iterable[str],
        base: str | None,
        digests: Mapping[frozenset[str], str],
    ) -> "Baseline":
        """Store what differs from a version that the store has. `tracked` and `given` are as for `scan`.

        `digests` are those that are known already, which spares a walk through all the ignored files.
        """
        found = scan(tree, tracked, given, {})
        version, failed = record(tree, store, found.files, known)
        return cls(
            tree=version.tree,
            stamps=version.stamps,
            base=base,
            unstored={path: tree.digest([path]) for path in failed},
            folders=found.folders,
            skipped=found.skipped,
            skipped_digest=digests.get(frozenset(found.skipped)) or tree.digest(found.skipped),
            history_digest=tree.digest(_HISTORY),
        )

    def save(self, store: ObjectStore) -> None:
        """Write it beside its objects for `load`, in place of an earlier one."""
        with _os.replacing(store.path / _FILE) as file:
            file.write(json.dumps({"version": VERSION, "state": asdict(self, recurse=False)}).encode())

    @classmethod
    def load(cls, store: ObjectStore) -> "Baseline":
        try:
            saved = json.loads((store.path / _FILE).read_text())
            if saved["version"] > VERSION:
                raise WorkspaceError(f"The baseline in {store.path} is from a newer pi-bridge. Upgrade.")
            if saved["version"] == 1:
                baseline = cls(**migration.import_packs(saved, store))
                baseline.save(store)
                migration.remove_packs(store)
                return baseline
            baseline = cls(**saved["state"])
            store.git("cat-file", "-e", baseline.tree)
            return baseline
        except (OSError, ValueError, TypeError, KeyError, GitError) as error:
            raise WorkspaceError(f"The baseline in {store.path} is missing or damaged: {error}") from error

    def for_another_folder(self) -> "Baseline":
        return evolve(self, stamps=dict.fromkeys(self.stamps))

    def diff(self, tree: Tree, store: ObjectStore) -> Diff:
        found = scan(tree, self.stamps.keys() | self.unstored.keys(), (), self.folders)
        left_out = dict.fromkeys(found.unreadable, "cannot be read")
        for path, digest in self.unstored.items():
            if not found.files.pop(path, None) or tree.digest([path]) != digest:
                left_out[path] = "was too large or unreadable at the start"
        # What is in a folder that cannot be read is not taken for deleted.
        hidden = tuple(found.unreadable)
        gone = [path for path in self.stamps.keys() - found.files.keys() if not path.startswith(hidden)]
        files = dict(tree.load(_unknown(tree, found.files, self.stamps)))
        found.files.clear()
        room = patch.MAX_BYTES
        for path in sorted(files.keys() - self.stamps.keys(), key=lambda new: (files[new].st_size, new)):
            if files[path].st_size > MAX_FILE_BYTES:
                continue  # `_changes` leaves it out, for a reason of its own
            room -= files[path].st_size
            if room < 0:
                left_out[path] = patch.NO_ROOM
                del files[path]
        sections: dict[str, str] = {}
        if files or gone:
            with scratch(store.path, [store.objects]) as work:
                now = work.write(_changes(tree, gone, files, left_out), self.tree)
                sections = patch.sections(work, self.tree, now, self.stamps, left_out)
        return Diff(patch.notes(left_out) + "".join(sections.values()), list(sections), left_out, found)

    def omissions(self, tree: Tree, diff: Diff) -> list[str]:
        """The changes that a diff does not carry, each in a few words."""
        before, after = set(self.skipped), set(diff.scan.skipped)
        notes = [f"{path or '.'} {reason}" for path, reason in sorted(diff.left_out.items())]
        notes += [f"{path} is new, but ignored or installed" for path in sorted(after - before)]
        notes += [
            f"{path} is a new empty folder" for path in sorted(diff.scan.empty) if path not in self.folders
        ]
        if tree.digest(before) != self.skipped_digest:
            notes.append(f"ignored or installed files have changed, among {', '.join(sorted(before)[:5])}")
        if self.has_new_history(tree):
            notes.append(".git has new commits, branches or tags")
        return notes[: patch.MAX_NOTES]

    def has_new_history(self, tree: Tree) -> bool:
        return tree.digest(_HISTORY) != self.history_digest


def record(
    tree: Tree, store: ObjectStore, files: Mapping[str, Stat], known: Version = NOTHING
) -> tuple[Version, Collection[str]]:
    """Store the version that has just these files. Also returns those that it could not take."""
    unknown = tree.load(_unknown(tree, files, known.stamps))
    gone = known.stamps.keys() - files.keys()
    failed: dict[str, str] = {}
    id = known.tree
    if unknown or gone:
        id = store.write(_changes(tree, gone | (unknown.keys() & known.stamps.keys()), unknown, failed), id)
    stamps = {path: None if path in unknown else known.stamps[path] for path in files if path not in failed}
    return Version(id, stamps), failed


def _unknown(tree: Tree, files: Mapping[str, Stat], stamps: Mapping[str, int | None]) -> dict[str, Stat]:
    """The files that no stamp shows to be unchanged."""
    unknown = {}
    for path, status in files.items():
        stamp = stamps.get(path)
        if stamp is None or stamp != tree.stamp(status):
            unknown[path] = status
    return unknown


def _changes(
    tree: Tree, gone: Iterable[str], files: Mapping[str, Stat], left_out: dict[str, str]
) -> Iterator[tuple[str, Blob | None]]:
    """The deletions, and then each file as it is read. One that cannot be stored is noted in `left_out`."""
    for path in gone:
        yield path, None
    for path, status in files.items():
        if status.st_size > MAX_FILE_BYTES:
            left_out[path] = f"is larger than {MAX_FILE_BYTES >> 20} MiB"
        elif git_mode(status.st_mode) == LINK and Path(path).name.lower() == ".gitmodules":
            left_out[path] = "is a link, which git refuses under that name"
        else:
            try:
                yield path, tree.read(path, status)
            except OSError:
                left_out[path] = "cannot be read"
