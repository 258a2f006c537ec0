"""How to tell what running, testing or installing code leaves behind, with or without a .gitignore."""

import os
import stat
from collections.abc import Container, Mapping
from contextlib import suppress

from pi_bridge._workspace.tree import MAX_FILE_BYTES, Stat, Tree

CACHES = frozenset({"__pycache__", ".gradle", ".hypothesis", ".mypy_cache", ".pytest_cache", ".ruff_cache"})
ENVIRONMENTS = frozenset({".eggs", ".nox", ".tox", ".venv", "node_modules"})

_OF_A_VENV = frozenset({".gitignore", ".lock", "CACHEDIR.TAG", "pyvenv.cfg"}) | {
    *("bin", "etc", "include", "lib", "lib64", "man", "share")
}


def is_environment(entries: Mapping[str, Stat]) -> bool:
    """Whether a folder is a conda environment, or a virtual environment and nothing else."""
    return "conda-meta" in entries or (_holds_venv(entries) and entries.keys() <= _OF_A_VENV)


def is_cache(entries: Mapping[str, Stat]) -> bool:
    """Whether a folder bears the standard tag of a cache, or is Go's cache or a CMake build."""
    return not _holds_venv(entries) and (
        "CACHEDIR.TAG" in entries
        or {"README", "trim.txt", "00", "ff"} <= entries.keys()
        or ("CMakeCache.txt" in entries and "CMakeLists.txt" not in entries)
    )


def installed_in(tree: Tree, folder: str, entries: Mapping[str, Stat], ordinary: Container[str]) -> set[str]:
    """The names that an installer put into a folder which may also hold the agent's own work."""
    names: set[str] = set()
    if _holds_venv(entries):
        names |= _OF_A_VENV - {".gitignore"}
    for name in [name for name in entries if name.endswith("-info")]:
        path = f"{folder}{name}/"
        if stat.S_ISDIR(entries[name].st_mode) and path not in ordinary:
            with suppress(OSError):
                names |= _of_package(tree, path, name)
    return names


def _holds_venv(entries: Mapping[str, Stat]) -> bool:
    return "pyvenv.cfg" in entries and "bin" in entries and "lib" in entries


def _of_package(tree: Tree, path: str, name: str) -> set[str]:
    metadata = tree.list(path)
    if name.endswith(".egg-info") and "SOURCES.txt" in metadata:
        return {name}
    record = metadata.get("RECORD")
    if not (name.endswith(".dist-info") and "INSTALLER" in metadata and record):
        return set()
    lines = tree.read(f"{path}RECORD", record).content if record.st_size <= MAX_FILE_BYTES else b""
    # `pip install --target` lists scripts under ../../bin, and puts them in bin.
    paths = (line.split(",")[0].replace("../", "") for line in os.fsdecode(lines).splitlines())
    return {name, *(path.split("/")[0] for path in paths)}
