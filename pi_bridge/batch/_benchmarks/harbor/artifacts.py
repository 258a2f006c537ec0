"""A task's artifacts: out of the agent's container, into a separate verifier's, and into the run folder.

The run folder holds their regular files under the names that the task gives. For a separate verifier, an
index beside them holds all else that it would see: modes, links and empty folders.
"""

import fnmatch
import json
import os
import posixpath
import shlex
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Literal

import msgspec
import trio

from pi_bridge import AsyncEnvironment, ExecError, WorkspaceError
from pi_bridge.batch._benchmarks.harbor.config import Artifact, CollectHook
from pi_bridge.batch._benchmarks.harbor.shell import as_root
from pi_bridge.batch._errors import SetupFailed

INDEX = ".pi-bridge-index.json"
FILES_PER_MIB = 16
NOT_COLLECTED = "An artifact could not be taken out of the container."
NOT_KEPT = (
    "Some artifacts are not stored: a step keeps {:,} MiB in {:,} files. --max-artifact-mb raises that."
)

_MAIN = "main"
_LARGEST_DOWNLOAD = 256 * 2**20
_DESCRIBE = """
if [ -f {path} ]; then stat -L -c 'file %a %s' {path}
elif [ ! -d {path} ]; then echo none 0 0
elif [ "$(ls -A {path})" ]; then echo folder 0 0
else echo empty 0 0; fi 2>/dev/null
"""


class _ArtifactFile(msgspec.Struct, omit_defaults=True):
    """A file, a link or a folder."""

    path: str
    """Within its artifact."""
    mode: int = 0
    stored_as: str | None = None
    link: str | None = None


class _ArtifactItem(msgspec.Struct):
    artifact: Artifact
    source: str
    """Its absolute path."""
    mode: int = 0
    """Of an artifact that is one file."""
    entries: list[_ArtifactFile] = []


class _Index(msgspec.Struct):
    version: Literal[1]
    hooks: list[CollectHook]
    items: list[_ArtifactItem]
    is_whole: bool


class Artifacts:
    """Those of one step, held in a temporary folder on the host."""

    def __init__(self, staging: Path, declared: Iterable[Artifact], hooks: Iterable[CollectHook]) -> None:
        self._staging, self._declared, self._hooks = staging, list(declared), list(hooks)
        self._items: list[_ArtifactItem] = []
        self.warnings: list[str] = []

    async def collect(self, env: AsyncEnvironment, *, is_last_use: bool) -> None:
        """Run the collect hooks, and download the artifacts from each service.

        As in Harbor, a hook that fails or an artifact that cannot be had only leaves something out.
        """
        items = [_ArtifactItem(each, posixpath.normpath(env.cwd / each.source)) for each in self._declared]
        copies = [(item, self._add(item)) for item in items]
        if self._hooks:
            await as_root(env, f"mkdir -p {shlex.quote(str(env.cwd))}")
        await self._collect_from(env, _MAIN, copies)
        named = [*(hook.service for hook in self._hooks), *(each.service for each in self._declared)]
        others = [name for name in dict.fromkeys(named) if name and name != _MAIN]
        if others and is_last_use:  # so that nothing of the agent's acts on the evidence
            await env.end_processes()
        for service in others:
            try:
                await self._collect_from(env, service, copies)
            except ExecError:  # the service has ended, perhaps by the agent's doing
                self.warnings.append(NOT_COLLECTED)

    async def _collect_from(
        self, env: AsyncEnvironment, service: str, copies: list[tuple[_ArtifactItem, Path]]
    ) -> None:
        for hook in (each for each in self._hooks if each.service == service):
            user = "" if hook.user is None else str(hook.user)
            await env.exec(hook.command, timeout=hook.timeout_sec, user=user, service=service)
        for item, copy in copies:
            try:
                if (item.artifact.service or _MAIN) == service:
                    await _download(env, service, item, copy)
            except (WorkspaceError, FileNotFoundError, SetupFailed) as error:
                if "no space left" in str(error).lower():
                    raise
                self.warnings.append(NOT_COLLECTED)

    async def deliver(self, env: AsyncEnvironment) -> None:
        """Put each where it was, in another container. A folder replaces what that image has there."""
        for item, copy in self._copies():
            path = shlex.quote(item.source)
            if copy.is_dir() and item.source != "/":
                await as_root(
                    env, f"mkdir -p {path} && cd {path} && chmod 777 . && rm -rf ./* ./.[!.]* ./..?*"
                )
            await env.upload({item.source: copy})
            if copy.is_file():
                await as_root(env, f"chmod {item.mode:o} {path}")

    def files(self, megabytes: int, *, with_index: bool) -> dict[str, bytes]:
        """What to store, by relative path."""
        kept = _Files(megabytes)
        for number, (item, copy) in enumerate(self._copies()):
            destination = (item.artifact.destination or item.source).strip("/")
            for path in [copy, *sorted(copy.rglob("*"))]:
                entry = _ArtifactFile(str(path.relative_to(copy)), stat.S_IMODE(path.lstat().st_mode))
                if path.is_symlink():
                    entry.link = str(path.readlink())
                elif path.is_file():
                    entry.stored_as = kept.add(PurePosixPath(destination, entry.path), path, number)
                item.entries.append(entry)
        if not kept.is_whole:
            self.warnings.append(NOT_KEPT.format(megabytes, megabytes * FILES_PER_MIB))
        if not with_index:
            return kept.content
        index = _Index(1, self._hooks, self._items if kept.is_whole else [], kept.is_whole)
        return kept.content | {INDEX: json.dumps(msgspec.to_builtins(index)).encode()}

    def load(self, stored: Path) -> None:
        """Take them from what `files` gave. Raises `SetupFailed` unless all that is declared is there."""
        if not (stored / INDEX).exists():
            raise SetupFailed("Its artifacts were not stored for a separate verifier.")
        try:
            index = msgspec.convert(json.loads((stored / INDEX).read_bytes()), _Index)
            if not index.is_whole:
                raise SetupFailed("Its artifacts were larger than --max-artifact-mb, so not all are stored.")
            if any(hook not in index.hooks for hook in self._hooks):
                raise SetupFailed("The task now has a collect hook that did not run on this work.")
            for artifact in self._declared:
                item = next((each for each in index.items if _is_same(each.artifact, artifact)), None)
                if item is None:
                    raise SetupFailed(f"The artifact {artifact.source} was not collected as it now is.")
                _restore(item.entries, stored, self._add(msgspec.structs.replace(item, entries=[])))
        except (OSError, ValueError) as error:
            raise SetupFailed(f"Its stored artifacts are damaged: {error}") from None

    def _add(self, item: _ArtifactItem) -> Path:
        """Add an artifact, and return the place for its copy."""
        self._items.append(item)
        return self._staging / str(len(self._items))

    def _copies(self) -> list[tuple[_ArtifactItem, Path]]:
        copies = ((item, self._staging / str(number)) for number, item in enumerate(self._items, 1))
        return [(item, copy) for item, copy in copies if copy.exists()]


class _Files:
    """The content to store, within the limit."""

    def __init__(self, megabytes: int) -> None:
        self.content: dict[str, bytes] = {}
        self.is_whole = True
        self._folders: set[str] = set()
        self._room, self._most = megabytes * 2**20, megabytes * FILES_PER_MIB

    def add(self, name: PurePosixPath, path: Path, artifact_number: int) -> str | None:
        """Add a file if it fits, and return its name, which is a new one if two artifacts overlap."""
        if len(self.content) == self._most or path.stat().st_size > self._room:
            self.is_whole = False
            return None
        content = path.read_bytes()
        if self.content.get(str(name)) == content:
            return str(name)
        if str(name) in self._folders or any(str(each) in self.content for each in (name, *name.parents)):
            name = f".overlapping-{artifact_number}" / name
        self.content[str(name)] = content
        self._folders.update(map(str, name.parents))
        self._room -= len(content)
        return str(name)


async def _download(env: AsyncEnvironment, service: str, item: _ArtifactItem, copy: Path) -> None:
    path = shlex.quote(item.source)
    kind, mode, size = (await as_root(env, _DESCRIBE.format(path=path), service)).split()[-3:]
    item.mode = int(mode, 8)
    if kind == "empty":
        copy.mkdir()
    elif kind == "folder":
        await env.download_folder(item.source, copy, service=service)
        await trio.to_thread.run_sync(_remove_excluded, copy, item.artifact.exclude)
    elif kind == "file" and int(size) <= _LARGEST_DOWNLOAD:
        await trio.Path(copy).write_bytes(await env.download(item.source, service=service))
    elif kind == "file":  # only a folder's download is streamed
        folder = f"{item.source}.pi-bridge"
        await as_root(
            env, f'mkdir {path}.pi-bridge && ln "$(readlink -f {path})" {path}.pi-bridge/{copy.name}', service
        )
        try:
            await env.download_folder(folder, copy.parent, service=service)
        finally:
            await as_root(env, f"rm -rf {shlex.quote(folder)}", service)


def _is_same(one: Artifact, other: Artifact) -> bool:
    """Whether both take the same files, wherever they are stored."""
    return msgspec.structs.replace(one, destination=other.destination) == other


def _restore(entries: list[_ArtifactFile], stored: Path, copy: Path) -> None:
    for entry in entries:
        path = _within(copy, entry.path)
        if entry.link is not None:
            path.symlink_to(entry.link)
            continue
        if entry.stored_as is None:
            path.mkdir()
        else:
            shutil.copyfile(_within(stored, entry.stored_as), path)
        path.chmod(entry.mode & 0o777)


def _within(folder: Path, name: str) -> Path:
    """Return a path in a folder, or raise ValueError if it leads out of it.

    A run folder may be someone else's, so its index must not lead to other files of this machine.
    """
    if not (folder / name).resolve().is_relative_to(folder.parent.resolve() / folder.name):
        raise ValueError(f"{name} leads out of its folder")
    return folder / name


def _remove_excluded(folder: Path, patterns: list[str]) -> None:
    """Remove what matches one of the patterns.

    As with ``tar --exclude``, a pattern may match the end of a path, from any slash on.
    """
    for parent, folders, files in os.walk(folder) if patterns else ():
        for path in (Path(parent, name) for name in folders + files):
            name = f"/./{path.relative_to(folder)}"
            if any(fnmatch.fnmatchcase(name, f"*/{pattern.rstrip('/')}") for pattern in patterns):
                if path.is_dir() and not path.is_symlink():
                    shutil.rmtree(path)
                else:
                    path.unlink()
