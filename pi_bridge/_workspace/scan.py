"""Which files of a workspace belong in its diff."""

import os
import re
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pi_bridge._workspace.files import MAX_ENTRIES, folders_above
from pi_bridge.errors import WorkspaceError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

# What running or testing code leaves behind, with or without a .gitignore.
BY_PRODUCTS = frozenset(
    {
        "__pycache__",
        ".hypothesis",
        ".mypy_cache",
        ".pytest_cache",
        ".ruff_cache",
        ".tox",
        ".venv",
        "node_modules",
    }
)
MAX_IGNORE_FILE_BYTES = 2**20

Rules = tuple[tuple[str, "GitIgnoreSpec"], ...]
"""The .gitignore files that apply, each with its folder, nearest first."""


def read_file(path: Path, limit: int) -> bytes:
    """At most `limit` bytes of a file. It is never read through a link, and a pipe never blocks."""
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        return file.read(limit) or b""


class Scanner:
    """Lists a workspace as git would: tracked files always, and others unless they are ignored.

    A folder keeps the .gitignore that it had when it was first seen, so an edit to one can neither
    hide the agent's work nor pass off old files as new.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._ignore_files: dict[str, GitIgnoreSpec | None] = {}

    def scan(self, tracked: Iterable[str]) -> tuple[dict[str, os.stat_result], list[str]]:
        """The files and links by path, and the folders that could not be listed."""
        files: dict[str, os.stat_result] = {}
        unreadable: list[str] = []
        if self._root.is_symlink() or not self._root.is_dir():
            return files, unreadable
        wanted = {name for path in tracked for name in (path, *folders_above(path))}
        pending: list[tuple[str, Rules, bool]] = [("", (), False)]
        while pending:
            folder, rules, folder_ignored = pending.pop()
            try:
                entries = _list(self._root / folder)
            except OSError:
                unreadable.append(folder)
                continue
            if spec := self._ignore_file(folder, entries):
                rules = ((folder, spec), *rules)
            for name, status in entries.items():
                path = folder + name
                if name.lower() == ".git":
                    continue
                if stat.S_ISDIR(status.st_mode):
                    by_product = name in BY_PRODUCTS or path == ".pi/sessions"
                    ignored = folder_ignored or by_product or _ignores(rules, f"{path}/")
                    if path in wanted or not ignored:
                        pending.append((f"{path}/", rules, ignored))
                elif (stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode)) and (
                    path in wanted or not (folder_ignored or _ignores(rules, path))
                ):
                    files[path] = status
            if len(files) + len(self._ignore_files) > MAX_ENTRIES:
                raise WorkspaceError(f"The workspace {self._root} holds more than {MAX_ENTRIES:,} files.")
        return files, unreadable

    def _ignore_file(self, folder: str, entries: dict[str, os.stat_result]) -> "GitIgnoreSpec | None":
        if folder not in self._ignore_files:
            self._ignore_files[folder] = None
            if ".gitignore" in entries:
                with suppress(OSError):
                    content = read_file(self._root / folder / ".gitignore", MAX_IGNORE_FILE_BYTES)
                    self._ignore_files[folder] = _parse_ignore_file(content)
        return self._ignore_files[folder]


def _list(folder: Path) -> dict[str, os.stat_result]:
    entries = {}
    for name in os.listdir(folder):
        with suppress(FileNotFoundError):  # a background command may still be at work
            entries[name] = os.lstat(os.path.join(folder, name))
    return entries


def _parse_ignore_file(content: bytes) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec  # most workspaces have no .gitignore

    patterns: list[Any] = []
    for line in content.decode("utf-8-sig", "surrogateescape").splitlines():
        with suppress(ValueError, re.error):  # git skips a malformed pattern too
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    return GitIgnoreSpec(patterns)


def _ignores(rules: Rules, path: str) -> bool:
    for folder, spec in rules:
        if (verdict := spec.check_file(path.removeprefix(folder)).include) is not None:
            return verdict
    return False
