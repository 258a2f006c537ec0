"""What of this machine a confined agent needs to see, so that the project works."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import attrs

from pi_bridge.sandbox._local import mirrors, toolchains
from pi_bridge.sandbox._local.paths import Route, resolved, trace
from pi_bridge.sandbox._local.toolchains import SYSTEM
from pi_bridge.sandbox._network.rules import Destination

__all__ = ["SYSTEM", "Visible", "find_visible"]

_Stamp = tuple[int, int, int, int] | None


@attrs.frozen(kw_only=True)
class Visible:
    """What a confined agent is shown of this machine. The paths exist, and may lead through links."""

    toolchains: tuple[Path, ...]
    """The folders that the programs on PATH need, and into which they install."""
    files: tuple[Path, ...]
    """Further things to read: single programs, certificates and folders of packages."""
    settings: Mapping[Path, bytes]
    """The package managers' settings, without credentials."""
    variables: Mapping[str, str]
    """Those that choose a toolchain or a mirror, without credentials."""
    mirrors: tuple[Destination, ...]
    stamps: Mapping[str, _Stamp]
    """The state of each file that all this was read from, or looked for in."""
    route: Callable[[Path], Route] = attrs.Factory(lambda: functools.cache(trace))
    """The way to one of these paths or of the system's. It is traced once, so not for an agent's files."""

    def write_settings(self, private_home: Path) -> None:
        """Put the settings of the user's home folder into a new folder that stands in for it."""
        home = Path(os.path.expanduser("~"))
        for path, content in self.settings.items():
            if path.is_relative_to(home):
                target = private_home / path.relative_to(home)
                target.parent.mkdir(parents=True, exist_ok=True)
                target.write_bytes(content)


def find_visible(variables: Mapping[str, str], project: Path, *, is_new: bool) -> Visible:
    """Look at this machine as a command with these variables would, on top of this process's. Blocks.

    `project` is the folder that the agent works in or has a copy of. Its virtual environments bring their
    Pythons along. If it `is_new`, no variable can lead into it.

    Looking costs more than a sandbox does, so an answer is used again until a file that it rests on changes.
    """
    question = (
        tuple({**os.environ, **variables}.items()),
        None if is_new else resolved(project),
        toolchains.venv_pythons(project),
    )
    visible = _look(*question)
    if any(_stamp(path) != stamp for path, stamp in visible.stamps.items()):
        _look.cache_clear()
        visible = _look(*question)
    return visible


@functools.lru_cache(maxsize=32)
def _look(items: tuple[tuple[str, str], ...], project: Path | None, pythons: tuple[Path, ...]) -> Visible:
    variables = dict(items)
    stamps: dict[str, _Stamp] = {}

    def watched(paths: Iterable[Path]) -> list[Path]:
        """Stamp files before they are read, so that no change falls between the two."""
        unique = list(dict.fromkeys(paths))
        for path in map(str, unique):
            stamps.setdefault(path, _stamp(path))
        return unique

    watched([*toolchains.program_folders(variables), *pythons, *mirrors.git_files()])
    candidates = watched(toolchains.find_toolchains(variables, project, pythons))
    folders = tuple(filter(os.path.isdir, candidates))
    settings = mirrors.read_settings(watched(mirrors.settings_files(variables, folders)))
    named = mirrors.mirror_variables(variables)
    texts = [*settings.values(), *(f"{name}={value}" for name, value in named.items())]
    files = watched([*(path for path in candidates if path not in folders), *mirrors.paths_in(texts)])
    return Visible(
        toolchains=folders,
        files=tuple(filter(os.path.exists, files)),
        settings={path: text.encode() for path, text in settings.items()},
        variables=named | {name: variables[name] for name in toolchains.VARIABLES if name in variables},
        mirrors=tuple(mirrors.servers_in(texts)),
        stamps=stamps,
    )


def _stamp(path: str) -> _Stamp:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns
