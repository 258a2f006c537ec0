"""Files in and out. Scripts inside do the work, so no link can lead to a file that is out of sight there."""

import errno
import io
import os
import posixpath
import stat
import sys
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from pi_bridge._environment.tree import writer_to
from pi_bridge._threads import off_loop
from pi_bridge._workspace.files import MAX_COPY_BYTES, check_path, folders_above
from pi_bridge.errors import WorkspaceError
from pi_bridge.sandbox._backend import Backend, Output, ScriptError, quote
from pi_bridge.types import _checks as check

if TYPE_CHECKING or sys.version_info >= (3, 11, 4):
    import tarfile
else:
    from backports import tarfile  # for extraction filters, which Debian 12's Python lacks

Content = str | bytes | Path

MAX_DOWNLOAD_BYTES = 256 * 2**20
_MISSING, _WRONG_KIND = 3, 4
# `enter` makes a folder, and prints its name if it is new. Under `root`, it replaces what is in the way.
_ENTER = """own() { [ -z "$owner" ] || chown -h "$@"; }
enter() {
  if [ "$root" ] && [ -L "$1" ]; then
    case $(cd "$1" 2>/dev/null && pwd -P)/ in "${root%/}"/*) ;; *) rm -f "$1" ;; esac
  fi
  [ -d "$1" ] && { [ -z "$root" ] || [ -w "$1" -a -x "$1" ] || chmod u+rwx "$1"; return; }
  [ -z "$root" ] || rm -f "$1"
  mkdir "$1" && own "$owner" "$1" && printf '%s\\0' "$1"
}"""


def checked_path(path: object) -> str:
    text = check.words("path", os.fspath(path) if isinstance(path, os.PathLike) else path)
    if "\0" in text:
        raise ValueError("path must not contain NUL")
    return text


def checked_files(files: object) -> dict[str, Content]:
    if not isinstance(files, Mapping):
        raise TypeError(f"files must map paths to contents, not be a {type(files).__name__}")
    checked: dict[str, Content] = {}
    for given, content in files.items():
        if isinstance(content, os.PathLike):
            content = check.existing(f"the source of {str(given)!r}", content)
        elif not isinstance(content, str | bytes):
            raise TypeError(
                f"the content of {str(given)!r} must be text, bytes or a Path, not {type(content).__name__}"
            )
        text = checked_path(given)
        path = posixpath.normpath(text)
        if not path.startswith("/"):
            is_folder = isinstance(content, Path) and content.is_dir()
            path = path if is_folder and path == "." else check_path(path if is_folder else text)
        checked[path] = content
    return checked


async def upload(backend: Backend, files: Mapping[str, Content], user: str | None) -> list[str]:
    """Upload files, and return the absolute paths, or folders above them, that did not exist before."""
    created = []
    for path, content in files.items():
        try:
            created += await _send(backend, path, content, user)
        except (ScriptError, OSError) as error:
            raise WorkspaceError(f"Cannot upload {path!r}: {error}") from error
    return created


async def download(backend: Backend, path: str, user: str | None) -> bytes:
    source = _source(backend, path)
    content = bytearray()

    async def keep(data: bytes) -> None:
        content.extend(data)
        _check_size(path, len(content), MAX_DOWNLOAD_BYTES)

    await _fetch(
        backend, path, f"[ -f {quote(source)} ] || exit {_WRONG_KIND}; cat {quote(source)}", keep, user
    )
    return bytes(content)


async def download_folder(backend: Backend, path: str, target: Path, user: str | None) -> None:
    source = quote(_source(backend, path))
    with tempfile.TemporaryFile() as archive:

        async def keep(data: bytes) -> None:
            await writer_to(archive)(data)
            _check_size(path, archive.tell(), MAX_COPY_BYTES)

        script = f"[ -d {source} ] || exit {_WRONG_KIND}; cd {source} || exit 2; {_PACK}"
        await _fetch(backend, path, script, keep, user, kind="folder")
        try:
            await off_loop(partial(_unpack, archive, target))
        except (tarfile.TarError, OSError) as error:
            raise WorkspaceError(f"Cannot download {path!r}: {error}") from error


_PACK = """{ errors=$(tar -cf - . 2>&1 >&4); } 4>&1 || case $errors in
  *"ermission denied"* | *"not found"* | *rror* | "") echo "$errors" >&2; exit 2 ;; esac"""
"""Prints the current folder as an archive. That a file changed meanwhile is no failure."""


async def _send(backend: Backend, path: str, content: Content, user: str | None) -> list[str]:
    absolute = path.startswith("/")
    owner = backend.owner or "" if user is None else ""
    above = [f"/{name}" if absolute else f"./{name}" for name in folders_above(path.lstrip("/"))]
    target = quote(path if absolute else f"./{path}")
    steps = [f"owner={quote(owner)} root=", _ENTER]
    if not absolute:
        cwd = quote(backend.cwd)
        steps += [f"mkdir -p {cwd} && cd {cwd} && root=$(pwd -P) && enter . || exit"]
    steps += [f"enter {quote(folder)} || exit" for folder in reversed(above)]
    run = partial(backend.run, user=backend.admin if user is None else user)

    if isinstance(content, Path) and content.is_dir():
        steps += [f"enter {target} && cd {target} && tar -xof - || exit"]
        steps += [f'own -R "$owner" {quote(f"./{name}")}' for name in os.listdir(content) if owner]
        with tempfile.TemporaryFile() as archive:
            await off_loop(partial(_pack, content, archive))
            printed = await run("\n".join(steps), input=archive)
    else:
        with content.open("rb") if isinstance(content, Path) else _in_memory(content) as file:
            runs = file.read(2) == b"#!" or (isinstance(content, Path) and _is_executable(content))
            file.seek(0)
            steps += [
                f"mode={'+x' if runs else ''}; [ -f {target} -a -x {target} -a ! -L {target} ] && mode=+x",
                f"[ -e {target} ] || printf '%s\\0' {target}",
                f"rm {'-f' if absolute else '-rf'} {target} && cat >{target} || exit",
                f'own "$owner" {target} && {{ [ -z "$mode" ] || chmod "$mode" {target}; }}',
            ]
            printed = await run("\n".join(steps), input=file)
    return [os.fsdecode(name) for name in printed.split(b"\0")[:1] if name and absolute]


def _in_memory(content: str | bytes) -> IO[bytes]:
    return io.BytesIO(content.encode() if isinstance(content, str) else content)


def _is_executable(path: Path) -> bool:
    return bool(path.stat().st_mode & stat.S_IXUSR)


def _pack(folder: Path, archive: IO[bytes]) -> None:
    def writable(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if member.isreg():
            with (folder / member.name).open("rb") as file:
                member.mode |= 0o111 if file.read(2) == b"#!" else 0
        member.mode |= stat.S_IWUSR
        return None if member.isdev() else member

    with tarfile.open(fileobj=archive, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for name in sorted(os.listdir(folder)):
            tar.add(folder / name, name, filter=writable)
    archive.seek(0)


def _unpack(archive: IO[bytes], target: Path) -> None:
    def harmless(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
        try:
            return tarfile.data_filter(member, folder)
        except tarfile.FilterError:
            return None

    archive.seek(0)
    target.mkdir(parents=True, exist_ok=True)
    with tarfile.open(fileobj=archive, mode="r:") as tar:
        tar.extractall(target, filter=harmless)


def _source(backend: Backend, path: str) -> str:
    source = posixpath.join(backend.cwd, path)
    # The host has no inside, so the working folder stands in for one.
    if backend.direct_files and not path.startswith("/"):
        real = os.path.realpath(source)
        if not Path(real).is_relative_to(os.path.realpath(backend.cwd)):
            raise WorkspaceError(f"Cannot download {path!r}: it leads out of the working folder, to {real}.")
    return source


async def _fetch(
    backend: Backend, path: str, script: str, output: Output, user: str | None, kind: str = "file"
) -> None:
    exists = f"[ -e {quote(posixpath.join(backend.cwd, path))} ] || exit {_MISSING}"
    try:
        await backend.run(f"{exists}; {script}", output=output, user=backend.admin if user is None else user)
    except ScriptError as error:
        if error.status == _MISSING:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path) from None
        cause = f"it is not a {kind}" if error.status == _WRONG_KIND else error
        raise WorkspaceError(f"Cannot download {path!r}: {cause}") from None


def _check_size(path: str, size: int, most: int) -> None:
    if size > most:
        raise WorkspaceError(f"Cannot download {path!r}: it is larger than {most >> 20:,} MiB.")
