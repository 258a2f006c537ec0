"""What has been installed in a sandbox, outside its working folder."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

# Programs write these as they run, and nothing depends on them.
_BY_PRODUCTS = frozenset({"__pycache__", "shims", ".cache", ".git", "tmp"})
# Their programs make these again when they are gone. Other caches can hold a model or a browser.
_CACHES = ("/__pycache__", "/.cache/pip", "/.cache/uv", "/.npm", "/node-compile-cache")

_Listing = dict[bytes, tuple[int, int]]


def state_of(places: Iterable[Path]) -> dict[str, int]:
    """The empty folders in these places, and when each file last changed, apart from `_CACHES`."""
    state = {}
    for place in places:
        for folder, subfolders, names in os.walk(place):
            paths = [os.path.join(folder, name) for name in (*subfolders, *names)]
            subfolders[:] = [name for name in subfolders if not f"{folder}/{name}".endswith(_CACHES)]
            for path in paths:
                with suppress(OSError):
                    if os.path.islink(path) or not os.path.isdir(path):
                        state[path] = os.lstat(path).st_ctime_ns
            if not paths and folder not in (str(place), f"{place}/tmp"):  # the second is TMPDIR
                state[folder] = 0
    return state


class Installs:
    """What has been written to `layers`, which map folders inside to those on the host that take it."""

    def __init__(self, layers: Mapping[Path, Path], baseline: Path) -> None:
        self._layers, self._baseline = layers, baseline

    def note_baseline(self) -> None:
        self._baseline.write_bytes(msgspec.json.encode(dict(self._list())))

    def changed(self) -> list[str]:
        """The paths inside that differ from the baseline."""
        if not self._baseline.exists():
            return []
        before = msgspec.json.decode(self._baseline.read_bytes(), type=_Listing)
        return sorted({os.fsdecode(path) for path, _ in before.items() ^ set(self._list())})

    def _list(self) -> Iterator[tuple[bytes, tuple[int, int]]]:
        """Yield each written file's path inside, size and time. An overlay notes a removal as a file too."""
        for inside, layer in self._layers.items():
            if layer.is_symlink():  # the agent's link
                continue
            for folder, subfolders, names in os.walk(layer):
                subfolders[:] = set(subfolders) - _BY_PRODUCTS
                for name in names:
                    file = Path(folder, name)
                    try:
                        status = file.lstat()
                    except OSError:
                        continue
                    yield os.fsencode(inside / file.relative_to(layer)), (status.st_size, status.st_mtime_ns)
