"""Finds the secrets in a folder's ignored `.env` files. Everything here blocks."""

import functools
import os
import re
import stat
import tempfile
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from pathlib import Path

from pi_bridge._secrets.variables import inferred_secrets
from pi_bridge._workspace.git import GitError, run

MAX_FOLDERS = 200
"""How many are searched, nearest first. A working folder may be the user's whole home."""
MAX_BYTES = 1024 * 1024

_DOTENV = re.compile(r"\.env(rc|\..+)?|.+\.env")
_OF_OTHERS = re.compile(r"\..*|node_modules|site-packages|venv|__pycache__")


def dotenv_secrets(own: Path | None, copy: Path | None = None) -> list[tuple[str, str]]:
    """The secrets, with their names, in the ignored `.env` files of the user's folder and of a copy."""
    secrets = _in_folder(own, is_copy=False) if own else []
    return secrets + (_in_folder(copy, is_copy=True, known=secrets) if copy else [])


def _in_folder(
    folder: Path, *, is_copy: bool, known: Container[tuple[str, str]] = ()
) -> list[tuple[str, str]]:
    secrets = []
    for path in _dotenv_files(folder):
        with suppress(OSError):
            file = os.stat(path)
            if stat.S_ISREG(file.st_mode) and file.st_size <= MAX_BYTES:
                found = [
                    each
                    for each in _secrets_in(Path(path), file.st_mtime_ns, file.st_size)
                    if each not in known
                ]
                if found and _is_ignored(folder, Path(path), is_copy, _period()):
                    secrets += found
    return secrets


def _dotenv_files(top: Path) -> Iterator[str]:
    folders = [str(top)]
    for folder in folders:
        with suppress(OSError):
            files, below = _listing(folder, os.stat(folder).st_mtime_ns)
            yield from files
            folders += below[: MAX_FOLDERS - len(folders)]


@functools.lru_cache(4 * MAX_FOLDERS)
def _listing(folder: str, _modified: int) -> tuple[list[str], list[str]]:
    """A folder's `.env` files, and the folders in it that may hold more."""
    with os.scandir(folder) as listed:
        entries = sorted(listed, key=lambda entry: entry.name)
    files = [entry.path for entry in entries if _DOTENV.fullmatch(entry.name)]
    folders = (entry for entry in entries if entry.is_dir(follow_symlinks=False))
    return files, [entry.path for entry in folders if not _OF_OTHERS.fullmatch(entry.name)][:MAX_FOLDERS]


@functools.lru_cache(64)
def _secrets_in(path: Path, _modified: int, _size: int) -> list[tuple[str, str]]:
    from dotenv.parser import parse_stream  # unlike `dotenv_values`, it logs nothing and keeps repeats

    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [{each.key: each.value} for each in parse_stream(file) if each.key and each.value]
    return [secret for line in lines for secret in inferred_secrets(line)]


def _period() -> int:
    """Return a cache key that changes every few seconds, so a thousand tasks do not each start git."""
    return int(time.monotonic() / 5)


@functools.lru_cache(64)
def _is_ignored(folder: Path, path: Path, is_copy: bool, _when: int) -> bool:
    # Many ignore `.env` in their own settings. Those, and a repository above it, have no say in a copy.
    ceiling = {"GIT_CEILING_DIRECTORIES": str(folder.parent)} if is_copy else {}

    def ask(where: Path, *options: str) -> bool | None:
        try:
            question = ("check-ignore", "--quiet", "--", f"./{path.relative_to(where)}")
            run(where, *options, *question, env=ceiling, user_config=not is_copy)
        except GitError as error:
            return None if error.complaint else False
        return True

    answer = ask(path.parent)
    if answer is None:  # there is no repository, but there may be a .gitignore
        with tempfile.TemporaryDirectory(prefix="pi-bridge-") as empty:
            run(Path(empty), "init", "--bare", "--quiet", "--template=")
            answer = ask(folder, f"--git-dir={empty}", "--work-tree=.")
    return answer is not False
