"""A workspace that only shell scripts can reach, as in a container. It needs `sh`, `find` and `tar` there."""

import hashlib
import io
import math
import os
import stat
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from shlex import quote
from typing import IO, NamedTuple

from pi_bridge._workspace.files import folders_above, trying_to, with_folders
from pi_bridge._workspace.objects import LINK, Blob, Changes, git_mode
from pi_bridge._workspace.template import relink
from pi_bridge._workspace.tree import MAX_FILE_BYTES, Stat
from pi_bridge.errors import WorkspaceError

Run = Callable[[str, IO[bytes] | None, IO[bytes], float], None]
"""Runs a POSIX script with this input, output and limit in seconds. Raises `WorkspaceError` if it fails."""

_BATCH_BYTES = 60_000
_PLAIN = "LC_ALL=C TZ=UTC TAR_OPTIONS=--no-unquote"  # or GNU tar reads a backslash in a name as an escape
_KINDS = {"d": stat.S_IFDIR, "u": stat.S_IFDIR, "l": stat.S_IFLNK, "f": stat.S_IFREG, "h": stat.S_IFREG}
# A letter and a path for each folder, unreadable folder, link, file and huge file; then find's errors.
_LIST = rf"""tag='kind=$1; shift; printf "$kind%s\\0" "$@"'
folders='for d; do [ -r "$d" ] && [ -x "$d" ] && kind=d || kind=u; printf "$kind%s\\0" "$d"; done'
list() {{ find . -name .git -prune -o "$@" {{}} +; }}
{{ errors=$({{
    list -type d -exec sh -c "$folders" sh
    list -type l -exec sh -c "$tag" sh l
    list -type f -exec sh -c "$tag" sh f
    list -type f -size +{MAX_FILE_BYTES // 512} -exec sh -c "$tag" sh h
}} 2>&1 >&3); }} 3>&1
printf '%s' "$errors"
"""
_HARMLESS = ("No such file or directory", "Permission denied")


class _RemoteStat(NamedTuple):
    st_mode: int
    st_size: int


class FolderShell(NamedTuple):
    """Runs scripts in one folder. The files that it makes are given to `owner`, as `chown` takes it."""

    run: Run
    path: str
    owner: str | None = None

    def stream(self, script: str, output: IO[bytes], seconds: float = math.inf) -> None:
        """Run a script, or nothing if the folder is gone."""
        start = f"export {_PLAIN}; [ -d {quote(self.path)} ] || exit 0; cd {quote(self.path)} || exit"
        self.run(f"{start}\n{script}", None, output, seconds)

    def output(self, script: str, seconds: float = math.inf) -> bytes:
        output = io.BytesIO()
        if script:
            self.stream(script, output, seconds)
        return output.getvalue()

    def unpack(self, archive: IO[bytes], options: str = "") -> None:
        archive.seek(0)
        folder = quote(self.path)
        script = f"mkdir -p {folder} && cd {folder} && tar -xo{options}f - && cat >/dev/null"
        self.run(script, archive, io.BytesIO(), math.inf)

    def give_away(self, paths: Iterable[str], options: str = "") -> None:
        if self.owner:
            self.output(_for_all(f"chown -h{options} {quote(self.owner)}", paths))


def send(folder: Path, shell: FolderShell) -> None:
    """Copy what a folder on this machine holds into the shell's."""

    def adjust(entry: tarfile.TarInfo) -> tarfile.TarInfo:
        entry.linkname = relink(entry.linkname, folder, shell.path) if entry.issym() else entry.linkname
        return entry

    with trying_to(f"copy the workspace to {shell.path}"), tempfile.TemporaryFile() as archive:
        with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
            names = os.listdir(folder)
            for name in names:
                tar.add(folder / name, name, filter=adjust)
        if names:
            shell.unpack(archive)
        shell.give_away([""], "R")


class RemoteTree:
    """Lists all names at once, and fetches contents in bulk, since each script costs a round trip.

    The archives that it fetches go into `archives`, an empty file.
    """

    def __init__(self, shell: FolderShell, archives: IO[bytes]) -> None:
        self._shell, self._archives = shell, archives
        self._listing: dict[str, dict[str, Stat]] | None = None
        self._fetched: dict[str, tarfile.TarInfo] = {}

    def list(self, folder: str) -> Mapping[str, Stat]:
        entries = self._listed().get(folder)
        if entries is None:
            raise PermissionError(folder)
        return entries

    def find(self, path: str) -> Stat | None:
        folder, slash, name = path.rpartition("/")
        return self.list(folder + slash).get(name)

    def load(self, files: Mapping[str, Stat]) -> Mapping[str, Stat]:
        held = self._fetched
        paths = [path for path, status in files.items() if not status.st_size and path not in held]
        if paths:
            # A file that cannot be read is missing from the archive, and gives status 1 or 2.
            script = _for_all("tar -cf -", paths, "|| [ $? -le 2 ] || exit")
            start = self._archives.seek(0, os.SEEK_END)
            self._shell.stream(f"command -v tar >/dev/null || exit\n{script}", self._archives)
            self._index(start)
        return {
            path: _RemoteStat(status.st_mode, held[path].size) if path in held else status
            for path, status in files.items()
        }

    def read(self, path: str, status: Stat) -> Blob:
        entry = self._fetched.get(path)
        if entry is None:
            raise PermissionError(path)
        if entry.issym():
            return Blob(LINK, os.fsencode(entry.linkname))
        self._archives.seek(entry.offset_data)
        return Blob(git_mode(stat.S_IFREG | entry.mode), self._archives.read(entry.size))

    def stamp(self, status: Stat) -> None:
        return None

    def digest(self, paths: Iterable[str]) -> str:
        details = "-name __pycache__ -prune -o ! -type d -exec ls -lnd --full-time {} + 2>/dev/null || :"
        lines = self._shell.output(_for_all("find", sorted(paths), details)).split(b"\n")
        return hashlib.sha256(b"\n".join(sorted(b" ".join(line.split()) for line in lines))).hexdigest()

    def write(self, changes: Changes, before: Mapping[str, Blob]) -> None:
        try:
            self._write(changes, "|| exit")
        except WorkspaceError:
            with suppress(WorkspaceError):  # what could not be changed cannot be put back either
                self._write({path: before.get(path) for path in changes}, "|| :")
            raise

    def _write(self, changes: Changes, on_error: str) -> None:
        files = {path: blob for path, blob in changes.items() if blob}
        needed = {above for path in files for above in folders_above(path)}
        # Neither command can take a folder that still holds something.
        unlink = (
            'gone() { for p; do [ -d "$p" ] && [ ! -L "$p" ] || rm -f "$p" || status=1; done; }\nstatus=0\n'
        )
        emptied = _for_all("rmdir", sorted(with_folders(changes) - needed, reverse=True), "2>/dev/null")
        self._shell.output(f"{unlink}{_for_all('gone', changes, '')}{emptied}[ $status = 0 ] {on_error}")
        if files:
            with tempfile.TemporaryFile() as archive:
                with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
                    for path, blob in files.items():
                        _add(tar, path, blob)
                self._shell.unpack(archive, "m")
            self._shell.give_away([*files, *(path for path in needed if f"{path}/" not in self._listed())])

    def _listed(self) -> dict[str, dict[str, Stat]]:
        if self._listing is None:
            self._listing = _parse_listing(os.fsdecode(self._shell.output(_LIST)))
            # The scan reads these as it goes.
            self.load(
                {
                    folder + name: entries[name]
                    for folder, entries in self._listing.items()
                    for name in (".gitignore", "RECORD")
                    if name in entries and stat.S_ISREG(entries[name].st_mode)
                }
            )
        return self._listing

    def _index(self, start: int) -> None:
        """Note where each file lies in the archives. Nothing is extracted, so their names can do no harm."""
        if self._archives.seek(0, os.SEEK_END) == start:
            return
        self._archives.seek(start)
        held = self._fetched
        try:
            with tarfile.open(fileobj=self._archives, mode="r:", ignore_zeros=True) as tar:
                for entry in tar:
                    path = entry.name.removeprefix("./")
                    first = entry.linkname.removeprefix("./")
                    if entry.islnk() and first in held:
                        held[path] = held[first]
                    elif entry.issym() or (entry.isreg() and not entry.issparse()):
                        held[path] = entry
        except tarfile.TarError as error:
            raise WorkspaceError(f"Cannot read the files in {self._shell.path}: {error}") from error


def _parse_listing(text: str) -> dict[str, dict[str, Stat]]:
    *records, errors = text.split("\0")
    serious = [line for line in errors.splitlines() if not line.endswith(_HARMLESS)]
    if serious:
        raise WorkspaceError(f"Cannot list the workspace: {serious[0]}")
    listing: dict[str, dict[str, Stat]] = {"": {}}
    for record in records:
        kind, path = record[0], record[3:]
        folder, slash, name = path.rpartition("/")
        entries = listing.get(folder + slash)
        if path and entries is not None:
            entries[name] = _RemoteStat(_KINDS[kind], MAX_FILE_BYTES + 1 if kind == "h" else 0)
            if kind == "d":
                listing[f"{path}/"] = {}
    return listing


def _for_all(command: str, paths: Iterable[str], after: str = "|| exit") -> str:
    """A script that runs a command on paths, as many at a time as a command line safely holds."""
    batches: list[list[str]] = []
    size = _BATCH_BYTES
    for path in paths:
        size = size + len(path) + 3
        if size > _BATCH_BYTES:
            batches.append([])
            size = len(path)
        batches[-1].append(quote(f"./{path}"))
    return "".join(f"{command} {' '.join(batch)} {after}\n" for batch in batches)


def _add(tar: tarfile.TarFile, path: str, blob: Blob) -> None:
    entry = tarfile.TarInfo(f"./{path}")
    if blob.mode == LINK:
        entry.type, entry.linkname = tarfile.SYMTYPE, os.fsdecode(blob.content)
    else:
        entry.mode, entry.size = stat.S_IMODE(blob.mode), len(blob.content)
    tar.addfile(entry, io.BytesIO(blob.content))
