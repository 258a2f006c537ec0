"""A private git repository that holds versions of a folder's files.

Git is handed the files' bytes and never sees their folder. So no configuration, hook, filter, attribute,
nested repository or pipe that is there can have any effect, and the folder may be on another machine.
"""

import hashlib
import os
import shutil
import stat
import tempfile
import threading
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

from pi_bridge import _os
from pi_bridge._workspace import git
from pi_bridge._workspace.files import remove

REGULAR, EXECUTABLE, LINK, SUBMODULE = 0o100644, 0o100755, 0o120000, 0o160000
EMPTY_TREE = "4b825dc642cb6eb9a060e54bf8d69288fbee4904"
FEW_FILES = 2000

_SETTINGS = [
    "core.abbrev=12",
    "core.compression=0",  # these objects are short-lived, and CPU is dearer than disk
    "core.fsync=none",
    "core.protectNTFS=false",
    "fastimport.unpackLimit=0",  # always a pack, which is two files to link
]
_RECENT_COPIES = 8


class Blob(NamedTuple):
    mode: int
    content: bytes


class TreeEntry(NamedTuple):
    """A file in one of git's trees."""

    mode: int
    id: str


Changes = dict[str, Blob | None]
"""What each path becomes, where ``None`` is no file."""


def git_mode(mode: int) -> int:
    """The one of git's three modes that a file's or link's own comes to."""
    return LINK if stat.S_ISLNK(mode) else EXECUTABLE if mode & stat.S_IXUSR else REGULAR


class ObjectStore:
    """The bare repository at `path`, which is made if need be. A version is known by its tree's id."""

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        self.objects = self.path / "objects"
        for folder in (self.objects / "pack", self.path / "refs"):
            folder.mkdir(parents=True, exist_ok=True)
        (self.path / "HEAD").write_text("ref: refs/heads/main\n")
        self._copies: deque[Path] = deque(maxlen=_RECENT_COPIES)
        self._copying = threading.Lock()

    def git(
        self,
        *arguments: str,
        input: Iterable[bytes] = (),
        output: IO[bytes] | None = None,
        work_tree: Path | None = None,
    ) -> bytes:
        settings = [word for setting in _SETTINGS for word in ("-c", setting)]
        env = {"GIT_DIR": str(self.path), **({"GIT_WORK_TREE": "."} if work_tree else {})}
        return git.run(work_tree or self.path, *settings, *arguments, input=input, output=output, env=env)

    def write(self, changes: Iterable[tuple[str, Blob | None]], onto: str = EMPTY_TREE) -> str:
        """Store the version that these changes make of another. Deletions have to come first.

        ``git fast-import`` does it in one process, but searches a folder from its start for each file. So
        it places only the first files, and an index places the others.
        """
        others: dict[str, TreeEntry | None] = {}

        def commands(changes: Iterator[tuple[str, Blob | None]]) -> Iterator[bytes]:
            yield b"commit refs/heads/new\ncommitter <> 0 +0000\ndata 0\n"
            if onto != EMPTY_TREE:
                yield f'M 040000 {onto} ""\n'.encode()
            for path, blob in islice(changes, FEW_FILES):
                if blob is None:
                    yield f"D {git.quote(path)}\n".encode()
                else:
                    yield f"M {blob.mode:o} inline {git.quote(path)}\ndata {len(blob.content)}\n".encode()
                    yield blob.content
            # Only the tree is wanted, so the branch is dropped again.
            yield b'ls ""\n\nreset refs/heads/new\n\n'
            for path, blob in changes:
                git.check_cancelled()
                others[path] = blob and TreeEntry(blob.mode, _id_of(blob))
                if blob:
                    yield b"blob\ndata %d\n" % len(blob.content)
                    yield blob.content
            yield b"done\n"

        answer = self.git("fast-import", "--quiet", "--done", "--depth=0", input=commands(iter(changes)))
        tree = answer.split()[2].decode()
        if not others:
            return tree
        try:
            self.git("read-tree", tree)
            self.git("update-index", "-z", "--index-info", input=index_info(others, len(tree)))
            tree = self.git("write-tree").decode().strip()
            self._pack_loose_objects()
            return tree
        finally:
            for name in ("index", "index.lock"):
                remove(self.path / name)

    def read(self, entries: Mapping[str, TreeEntry]) -> dict[str, Blob]:
        """The contents of these files."""
        if not entries:
            return {}
        blobs = {}
        with tempfile.TemporaryFile() as output:
            ids = (f"{entry.id}\n".encode() for entry in entries.values())
            self.git("cat-file", "--batch=%(objectsize)", "--buffer", input=ids, output=output)
            output.seek(0)
            for path, entry in entries.items():
                size = output.readline().strip()
                if not size.isdigit():
                    raise git.GitError(f"the stored content of {path} is missing")
                blobs[path] = Blob(entry.mode, output.read(int(size)))
                output.readline()
        return blobs

    def files(self, tree: str, paths: Collection[str]) -> dict[str, Blob]:
        """The contents of those of these paths that a version has."""
        entries = parse_tree(self.git("ls-tree", "-r", "-z", tree)) if paths else {}
        return self.read({path: entries[path] for path in paths if path in entries})

    def copy_to(self, other: "ObjectStore") -> None:
        """Give another store all that this one holds, which on the same file system costs no space."""
        target = other.objects / "pack"
        with git.holding(self._copying):
            # An earlier copy may be on the target's file system, where this store is not.
            holders = [self.objects / "pack", *self._copies]
            for name in os.listdir(holders[0]):
                if not (target / name).exists():
                    _link_or_copy([holder / name for holder in holders], target / name)
            self._copies.appendleft(target)

    def _pack_loose_objects(self) -> None:
        """Move loose objects into a pack, since only packs are given to other stores."""
        folders = list(self.objects.glob("??"))
        ids = (f"{folder.name}{name}\n".encode() for folder in folders for name in os.listdir(folder))
        self.git("pack-objects", "--quiet", "--window=0", "objects/pack/pack", input=ids)
        for folder in folders:
            remove(folder)


@contextmanager
def scratch(parent: Path | None, alternates: Iterable[Path]) -> Iterator[ObjectStore]:
    """A store for one operation, which can also read these folders of objects."""
    folder = Path(tempfile.mkdtemp(prefix="scratch-", dir=parent))
    try:
        store = ObjectStore(folder)
        (store.objects / "info").mkdir()
        (store.objects / "info/alternates").write_text(
            "".join(f"{git.quote(str(path))}\n" for path in alternates)
        )
        yield store
    finally:
        remove(folder)


def parse_tree(output: bytes) -> dict[str, TreeEntry]:
    """What ``git ls-tree -z`` printed."""
    entries = {}
    for record in git.records(output):
        facts = record.split("\t", 1)
        mode, _, id = facts[0].split()
        entries[facts[1]] = TreeEntry(int(mode, 8), id)
    return entries


def parse_changes(output: bytes) -> dict[str, TreeEntry | None]:
    """What each path becomes, by the output of ``git diff-tree --raw -z`` or ``diff-index``."""
    words = git.records(output)
    changes = {}
    for facts, path in zip(words[::2], words[1::2], strict=True):
        _, mode, _, id, kind = facts.split()
        changes[path] = None if kind == "D" else TreeEntry(int(mode, 8), id)
    return changes


def index_info(changes: Mapping[str, TreeEntry | None], id_length: int) -> Iterator[bytes]:
    """The input of ``git update-index -z --index-info``, in the order that moves the fewest entries."""
    for path in sorted((path for path in changes if not changes[path]), reverse=True):
        yield os.fsencode(f"0 {'0' * id_length}\t{path}\0")
    for path, entry in sorted((path, entry) for path, entry in changes.items() if entry):
        yield os.fsencode(f"{entry.mode:o} {entry.id}\t{path}\0")


def _id_of(blob: Blob) -> str:
    digest = hashlib.sha1(b"blob %d\0" % len(blob.content), usedforsecurity=False)
    digest.update(blob.content)
    return digest.hexdigest()


def _link_or_copy(sources: list[Path], target: Path) -> None:
    for source in sources:
        with suppress(OSError):  # it is gone, or on another file system
            return os.link(source, target)
    with sources[0].open("rb") as original, _os.replacing(target) as copy:
        shutil.copyfileobj(original, copy)
