"""Putting files into a folder and taking them out, without ever acting outside it."""

import os
import posixpath
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pi_bridge._workspace.git import GitError
from pi_bridge.errors import WorkspaceError

MAX_ENTRIES = 1_000_000
MAX_COPY_BYTES = 20 * 2**30
MAX_NAME_BYTES = 255
MAX_PATH_BYTES = 900

_REMOVAL_DEPTH = 32
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


def check_path(path: str | os.PathLike[str]) -> str:
    """Return a file's path inside a workspace in its plain form, or raise with what is wrong with it."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise TypeError(f"a file's path must be text, not {text!r}")
    plain = posixpath.normpath(text)
    names = plain.split("/")
    if re.match(r"/|~/|[A-Za-z]:[/\\]", text):
        problem = "is absolute, so it leaves the workspace"
    elif names[0] == "..":
        problem = "leaves the workspace"
    elif "\\" in text:
        problem = "has a backslash: separate folders with /"
    elif plain == "." or text.endswith("/"):
        problem = "names no file"
    elif re.search("[\0\ud800-\udfff]", text):
        problem = "has a character that no file name can hold"
    elif any(name.lower() == ".git" for name in names):
        problem = "is inside .git"
    elif len(plain.encode()) > MAX_PATH_BYTES or any(len(name.encode()) > MAX_NAME_BYTES for name in names):
        problem = f"is too long: at most {MAX_PATH_BYTES} bytes, and {MAX_NAME_BYTES} for one name"
    else:
        return plain
    raise ValueError(f"the path {text[:200]!r} {problem}")


def check_files(files: Mapping[str, str | bytes]) -> dict[str, str | bytes]:
    """Return the files under their plain paths, or raise with what is wrong with one."""
    if not isinstance(files, Mapping):
        raise TypeError(f"files must map paths to contents, not be a {type(files).__name__}")
    checked: dict[str, str | bytes] = {}
    for path, content in files.items():
        plain = check_path(path)
        if plain in checked:
            raise ValueError(f"the path {plain!r} is given twice")
        if not isinstance(content, str | bytes):
            raise TypeError(f"the content of {path!r} must be text or bytes, not {type(content).__name__}")
        checked[plain] = content
    for path in checked:
        clash = next((folder for folder in folders_above(path) if folder in checked), None)
        if clash:
            raise ValueError(f"the path {clash!r} is both a file and the folder of {path!r}")
    return checked


def is_inside(path: str) -> bool:
    """Whether a path from a patch or a commit is plain, and names one of a workspace's own files."""
    return {"", ".", "..", ".git"}.isdisjoint(path.lower().split("/"))


def parent_of(path: str) -> str:
    """The folder of a path, in the spelling where a folder's path ends with a slash or is empty."""
    return path[: path.rfind("/", 0, -1) + 1]


def folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path


def with_folders(paths: Iterable[str]) -> set[str]:
    """These paths, and the folders that they lie in."""
    return {above for path in paths for above in (path, *folders_above(path))}


def write_files(folder: str | os.PathLike[str], files: Mapping[str, str | bytes]) -> None:
    """Write files into a folder, replacing whatever is in their way. No link leads a write outside.

    A file is executable if it starts with ``#!``, or if it replaces one that was.
    """
    for path, content in check_files(files).items():
        try:
            _write(Path(folder), path, content.encode() if isinstance(content, str) else content)
        except (OSError, UnicodeEncodeError) as error:
            raise WorkspaceError(f"Cannot write {path!r} in {folder}: {error}") from error


def _write(root: Path, path: str, content: bytes) -> None:
    *folders, name = path.split("/")
    with suppress(ValueError):  # a link to another folder of the workspace is followed
        folders = list(Path(os.path.realpath(root.joinpath(*folders))).relative_to(root.resolve()).parts)
    with ExitStack() as descriptors:
        parent = _enter(root, None, descriptors)
        for folder in folders:
            parent = _enter(folder, parent, descriptors)
        replaced = _mode(name, parent)
        remove(name, parent)
        executable = content.startswith(b"#!") or (stat.S_ISREG(replaced) and replaced & stat.S_IXUSR)
        mode = 0o777 if executable else 0o666
        with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=parent), "wb") as file:
            file.write(content)


def _enter(name: str | Path, parent: int | None, descriptors: ExitStack) -> int:
    if not _unlock(name, parent):
        remove(name, parent)
        os.mkdir(name, dir_fd=parent)
    descriptor = os.open(name, _FOLDER, dir_fd=parent)
    descriptors.callback(os.close, descriptor)
    return descriptor


def remove(name: str | Path, parent: int | None = None) -> None:
    """Remove whatever has this name, however deep or read-only. Links are removed, not followed."""
    if not _unlock(name, parent):
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=parent)
        return
    top = os.open(name, _FOLDER, dir_fd=parent)
    try:
        while _empty(top, top, _REMOVAL_DEPTH):
            pass
    finally:
        os.close(top)
    os.rmdir(name, dir_fd=parent)


def _empty(folder: int, top: int, depth: int) -> bool:
    """Empty a folder, and return whether something was moved up to `top` for another pass.

    That is done with what lies deeper than `depth`, which bounds the stack and the open descriptors.
    """
    with os.scandir(folder) as listing:
        entries = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in listing]
    moved = False
    for name, is_folder in entries:
        with suppress(FileNotFoundError):
            if is_folder and _remove_if_empty(name, folder):
                continue
            if not (is_folder and _unlock(name, folder)):
                os.unlink(name, dir_fd=folder)
            elif depth == 0:
                os.rename(name, os.urandom(8).hex(), src_dir_fd=folder, dst_dir_fd=top)
                moved = True
            else:
                inner = os.open(name, _FOLDER, dir_fd=folder)
                try:
                    moved |= _empty(inner, top, depth - 1)
                finally:
                    os.close(inner)
                os.rmdir(name, dir_fd=folder)
    return moved


def _remove_if_empty(name: str, parent: int) -> bool:
    """Remove an empty folder in one system call, where looking into it first takes seven."""
    try:
        os.rmdir(name, dir_fd=parent)
    except OSError:
        return False
    return True


def _unlock(name: str | Path, parent: int | None) -> bool:
    """Whether this is a folder. If so, its owner can now read and write it."""
    mode = _mode(name, parent)
    if stat.S_ISDIR(mode) and ~mode & stat.S_IRWXU:
        os.chmod(name, mode | stat.S_IRWXU, dir_fd=parent)
    return stat.S_ISDIR(mode)


def _mode(name: str | Path, parent: int | None) -> int:
    try:
        return os.lstat(name, dir_fd=parent).st_mode
    except FileNotFoundError:
        return 0


@contextmanager
def trying_to(action: str) -> Iterator[None]:
    """Turn the system's and git's errors into a `WorkspaceError` that says what was being done."""
    try:
        yield
    except (OSError, GitError) as error:
        raise WorkspaceError(f"Cannot {action}: {error}") from error
    except RecursionError:
        raise WorkspaceError(f"Cannot {action}: its folders are nested too deeply.") from None
