"""Which files of a workspace belong in its diff."""

import functools
import re
import stat
from collections.abc import Collection, Iterable, Mapping
from contextlib import suppress
from typing import Any

from attrs import Factory, define

from pi_bridge._workspace.by_products import CACHES, ENVIRONMENTS, installed_in, is_cache, is_environment
from pi_bridge._workspace.files import MAX_ENTRIES, folders_above
from pi_bridge._workspace.tree import Stat, Tree
from pi_bridge.errors import WorkspaceError

MAX_IGNORE_FILE_BYTES = 2**20


class _IgnoreFile:
    """A .gitignore. Its verdicts are remembered, since every copy of a folder asks for the same ones."""

    def __init__(self, text: str) -> None:
        from pathspec import GitIgnoreSpec  # most workspaces have no .gitignore

        patterns: list[Any] = []
        for line in text.splitlines():
            with suppress(ValueError, re.error):  # git skips a malformed pattern too
                patterns += GitIgnoreSpec.from_lines([line]).patterns
        spec = GitIgnoreSpec(patterns)
        self.verdict = functools.lru_cache(2**16)(lambda path: spec.check_file(path).include)


_parse = functools.lru_cache(64)(_IgnoreFile)

Rules = tuple[tuple[str, _IgnoreFile], ...]
"""The .gitignore files that apply, each with its folder, nearest first."""


@define
class Scan:
    files: dict[str, Stat] = Factory(dict)
    folders: dict[str, str] = Factory(dict)
    """The folders that were entered, each with the text of its .gitignore."""
    skipped: list[str] = Factory(list)
    """What is ignored or installed. Caches are not listed, as nothing depends on them."""
    empty: list[str] = Factory(list)
    unreadable: list[str] = Factory(list)


def scan(tree: Tree, tracked: Collection[str], given: Iterable[str], earlier: Mapping[str, str]) -> Scan:
    """List a workspace as git would: tracked files always, and others unless they are ignored.

    Args:
        tree: The workspace.
        tracked: The files that count wherever they are.
        given: The files and folders that the user supplied, which only their names can mark as by-products.
        earlier: `folders` of the scan at the start. They keep the .gitignore that they had then, so an edit
            to one can neither hide the agent's work nor pass off old files as new.
    """
    found = Scan()
    parents = {path.rpartition("/")[0] for path in tracked}
    wanted = {f"{above}/" for parent in parents for above in (parent, *folders_above(parent))}
    ordinary = {"", *wanted, *earlier, *given}
    pending: list[tuple[str, Rules, bool]] = [("", (), False)]
    while pending:
        folder, rules, folder_ignored = pending.pop()
        try:
            entries = tree.list(folder)
        except OSError:
            found.unreadable.append(folder)
            continue
        if folder not in ordinary and (is_environment(entries) or is_cache(entries)):
            if is_environment(entries):
                found.skipped.append(folder)
            continue
        if not entries:
            found.empty.append(folder)
        text = found.folders[folder] = (
            earlier[folder] if folder in earlier else _ignore_text(tree, folder, entries)
        )
        if text:
            rules = ((folder, _parse(text)), *rules)
        installed = installed_in(tree, folder, entries, ordinary)
        for name, status in entries.items():
            path, kind = folder + name, stat.S_IFMT(status.st_mode)
            if name.lower() == ".git":
                continue
            if kind == stat.S_IFDIR:
                path += "/"
                cache = name in CACHES or path == ".pi/sessions/"
                ignored = folder_ignored or cache or name in ENVIRONMENTS or _ignores(rules, path)
                if path in wanted or not (ignored or (name in installed and path not in ordinary)):
                    pending.append((path, rules, ignored))
                elif not cache:
                    found.skipped.append(path)
            elif kind in (stat.S_IFREG, stat.S_IFLNK):
                by_product = name in installed and path not in ordinary
                if path in tracked or not (folder_ignored or by_product or _ignores(rules, path)):
                    found.files[path] = status
                else:
                    found.skipped.append(path)
        if len(found.files) + len(found.folders) > MAX_ENTRIES:
            raise WorkspaceError(f"The workspace holds more than {MAX_ENTRIES:,} files.")
    return found


def _ignore_text(tree: Tree, folder: str, entries: Mapping[str, Stat]) -> str:
    status = entries.get(".gitignore")
    if status and stat.S_ISREG(status.st_mode) and status.st_size <= MAX_IGNORE_FILE_BYTES:
        with suppress(OSError):
            return tree.read(f"{folder}.gitignore", status).content.decode("utf-8-sig", "surrogateescape")
    return ""


def _ignores(rules: Rules, path: str) -> bool:
    for folder, file in rules:
        verdict = file.verdict(path.removeprefix(folder))
        if verdict is not None:
            return verdict
    return False
