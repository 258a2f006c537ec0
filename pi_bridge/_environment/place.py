"""Where a copy stands, and what keeps its programs from the original when it cannot take that one's path."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from pi_bridge._workspace.copy import name_of
from pi_bridge._workspace.spec import Workspace
from pi_bridge.sandbox._backend import Variables

FIXED_PATH = Path("/workspace")

_SITE = "lib/python*/site-packages"
_WITH_PATHS = (
    *("bin/*", "pyvenv.cfg", f"{_SITE}/*.pth", f"{_SITE}/*.egg-link"),
    *(f"{_SITE}/_*editable*.py", f"{_SITE}/*.dist-info/direct_url.json"),
)
_NO_VENVS = frozenset({".git", "node_modules", "__pycache__"})
_MOST_BYTES = 2**20
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV")


def original_of(workspace: Workspace) -> Path | None:
    """The folder of this machine that it copies or checks out. A bare repository is no such place."""
    if workspace.repo and os.path.exists(os.path.join(workspace.repo, ".git")):
        return Path(workspace.repo)
    return workspace.dir


def place_of(workspace: Workspace) -> Path:
    """Where its copy stands in a sandbox that can move it."""
    return original_of(workspace) or FIXED_PATH / name_of(workspace)


def kept_to_copy(variables: Variables, copy: Path, original: Path | None) -> Variables:
    """Change variables so that they lead neither to the original nor to a repository above the copy."""

    def moved(folder: str) -> str:
        if original and Path(folder).is_relative_to(original):
            copied = copy / Path(folder).relative_to(original)
            return str(copied) if os.path.exists(copied) else folder
        return folder

    changed = {}
    for name in _SEARCH_PATHS:
        value = variables.get(name)
        if value:
            changed[name] = os.pathsep.join(map(moved, value.split(os.pathsep)))
    return {**variables, **changed, "GIT_CEILING_DIRECTORIES": str(copy.parent)}


def point_venvs(copy: Path, original: Path) -> None:
    """Replace the original's path in scripts and editable installs. It blocks, and can be repeated."""
    spellings = b"|".join(re.escape(os.fsencode(path)) for path in {original, original.resolve()})
    pattern = re.compile(rb"(?<![\w.-])(?:%s)(?=[/\s\"':;]|$)" % spellings)
    for venv in _venvs(copy):
        for file in (file for names in _WITH_PATHS for file in venv.glob(names)):
            # A link may lead out of the copy.
            if file.resolve() == file and file.is_file() and file.stat().st_size <= _MOST_BYTES:
                text = file.read_bytes()
                pointed = pattern.sub(lambda _: os.fsencode(copy), text)
                if pointed != text and b"\0" not in text:
                    file.write_bytes(pointed)


def _venvs(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        if "pyvenv.cfg" in names:
            subfolders.clear()
            yield Path(folder)
        subfolders[:] = set(subfolders) - _NO_VENVS
