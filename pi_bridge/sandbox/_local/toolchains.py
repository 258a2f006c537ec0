"""Finds the folders that the programs on PATH need, without the credentials that lie beside them."""

import functools
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from pi_bridge.sandbox._local.paths import is_within, resolved

SYSTEM = tuple(
    Path("/", name)
    for name in ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "etc", "opt", "nix/store")
)

_SYSTEM_PREFIXES = tuple(f"{folder}/" for folder in SYSTEM)

VARIABLES = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_ROOT", "PYENV_VERSION", "UV_PYTHON_INSTALL_DIR", "NVM_DIR"),
    *("CARGO_HOME", "RUSTUP_HOME", "RUSTUP_TOOLCHAIN", "JAVA_HOME", "GOROOT"),
)
"""They say which of its toolchains a program takes."""

# A folder with one of these is an installation: Python, conda, Node, a version manager, Java, Go, Homebrew.
_MARKERS = ("pyvenv.cfg", "conda-meta", "lib/node_modules", "shims", "lib/modules", "pkg/tool", "Cellar")
_LIBRARIES = ("lib", "lib64", "libexec")


def program_folders(variables: Mapping[str, str]) -> list[Path]:
    """Where a command with these variables looks for programs, and where this Python is."""
    folders = [Path(name) for name in variables.get("PATH", "").split(os.pathsep) if os.path.isabs(name)]
    folders.append(Path(sys.executable).parent)
    folders += [Path(variables[name], "bin") for name in VARIABLES if os.path.isabs(variables.get(name, ""))]
    return list(dict.fromkeys(folders))


def venv_pythons(project: Path) -> tuple[Path, ...]:
    """The Python of each virtual environment at the top of a project."""
    try:
        names = [name for name in os.listdir(project) if os.path.isfile(f"{project}/{name}/pyvenv.cfg")]
    except OSError:
        return ()
    return tuple(resolved(project) / name / "bin" / "python" for name in sorted(names))


def find_toolchains(
    variables: Mapping[str, str], project: Path | None, venv_pythons: Iterable[Path]
) -> list[Path]:
    """The folders and single files, as they are named, so with the links on the way. Some may not exist.

    A link in the project is an agent's or a stranger's word, and is followed only to a Python.
    """
    found: list[Path] = []
    pythons = list(venv_pythons)
    for folder in program_folders(variables):
        if project and any(is_within(step, project) for step in (folder, resolved(folder))):
            pythons.append(folder / "python")
            if folder == resolved(folder) and os.path.isfile(folder.parent / "pyvenv.cfg"):
                found.append(folder.parent)  # a checkout of the project lacks it
        elif os.path.isdir(folder):
            found += _needs_of_folder(folder, folder.stat().st_mtime_ns)
            found += _managed(folder, variables)
    for python in pythons:
        found += [step.parent.parent for step in _steps(python) if _has_python(step.parent.parent)]
    home = resolved(os.path.expanduser("~"))
    return [path for path in dict.fromkeys(found) if not _is_shared(path, home)]


@functools.lru_cache(maxsize=256)
def _needs_of_folder(folder: Path, modified: int) -> tuple[Path, ...]:
    """A folder of programs, with the installations that it and its links belong to."""
    found = [*_installation(folder), *_installation(resolved(folder))]
    try:
        links = [Path(entry) for entry in os.scandir(folder) if _may_leave_system(entry)]
    except OSError:
        links = []
    for link in links:
        for step in _steps(link):
            if step.parent != folder and not any(map(step.is_relative_to, SYSTEM)):
                found += _installation(step.parent) if step.parent.name == "bin" else [_package(step)]
    # A virtual environment only links to its Python, which may lie in /opt as well as in the home folder.
    found += [step.parent.parent for step in _steps(folder / "python") if _has_python(step.parent.parent)]
    return tuple(dict.fromkeys(found))


def _may_leave_system(entry: os.DirEntry[str]) -> bool:
    """Whether it is a link worth following. A system has thousands that only lead to its other parts."""
    if not entry.is_symlink():
        return False
    target = os.path.normpath(os.path.join(os.path.dirname(entry), os.readlink(entry)))
    return not target.startswith(_SYSTEM_PREFIXES)


def _installation(folder: Path) -> list[Path]:
    """The whole of the installation that a folder of programs is part of, or else its libraries."""
    prefix = folder.parent
    is_whole = _has_python(prefix) or any(os.path.exists(prefix / marker) for marker in _MARKERS)
    if is_whole and not _is_shared(prefix, resolved(os.path.expanduser("~"))):
        return [prefix]
    return [folder, *(prefix / name for name in _LIBRARIES if folder.name == "bin")]


def _package(program: Path) -> Path:
    """What a link to a program that is in no `bin` needs: its Node package, or only that file."""
    return next((folder for folder in program.parents if folder.parent.name == "node_modules"), program)


def _managed(folder: Path, variables: Mapping[str, str]) -> Iterator[Path]:
    """Where the version managers in a folder keep what they have installed."""
    home = Path(os.path.expanduser("~"))
    for program, variable, usual in (
        ("rustup", "RUSTUP_HOME", ".rustup"),
        ("pyenv", "PYENV_ROOT", ".pyenv"),
        ("uv", "UV_PYTHON_INSTALL_DIR", ".local/share/uv/python"),
    ):
        if os.path.exists(folder / program):
            yield home / variables.get(variable, usual)


def _has_python(prefix: Path) -> bool:
    return any(prefix.glob("lib/p*3.*/os.py"))


def _is_shared(folder: Path, home: Path) -> bool:
    """Whether a folder holds much besides programs, such as the home folder and Cargo's credentials."""
    real = resolved(folder)
    return is_within(home, real) or (real.name in (".local", ".cargo") and real.parent == home)


def _steps(link: Path) -> Iterator[Path]:
    """Each file that a link leads to, in turn."""
    if not os.path.exists(link):  # which a loop does not
        return
    while os.path.islink(link):
        link = Path(os.path.normpath(resolved(link.parent) / os.readlink(link)))
        yield link
        if not os.path.exists(link):
            return
