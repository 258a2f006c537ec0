"""What `do` keeps for ``--continue``: a paused environment, and a session file that is named by its key.

Both are written as the agent works, so they outlast any kind of stop.
"""

import hashlib
import json
import os
import time
import uuid
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from attrs import frozen

from pi_bridge import WorkspaceError
from pi_bridge.batch import InputError
from pi_bridge.cli._do.place import Location
from pi_bridge.environment import PausedEnvironment, paused_environments
from pi_bridge.runtime import find_runtime

DAY = 24 * 3600
MAX_DAYS = 14
MAX_OTHERS = 5
"""How many are kept besides those of the latest command."""
_PREFIX = "pi-bridge-do-"


@frozen
class PausedWork:
    key: str
    """The prefix, a digest of its place, and the time at which it began."""

    @property
    def conversation(self) -> Path:
        return _folder() / f"{self.key}.jsonl"

    def remove(self) -> None:
        self.conversation.unlink(missing_ok=True)
        for environment in _paused():
            if environment.key == self.key:
                _remove(environment)


def begin(place: Location) -> PausedWork:
    """Start an empty conversation. Raises `OSError` where nothing can be kept."""
    kept = PausedWork(f"{_name(place)}{time.time_ns()}-{os.getpid()}")
    header = {
        "type": "session",
        "version": 3,
        "id": str(uuid.uuid4()),
        "timestamp": datetime.now(UTC).isoformat(),
        "cwd": str(place.root),
    }
    _folder().mkdir(0o700, exist_ok=True)
    kept.conversation.write_text(json.dumps(header) + "\n")
    return kept


def last_in(places: Iterable[Location]) -> dict[Location, PausedWork]:
    """Return the latest work of each place. Raises `InputError` if one has none that can go on."""
    paused = {environment.key for environment in paused_environments()}
    found = {}
    for place in places:
        keys = [path.stem for path in _folder().glob(f"{_name(place)}*.jsonl")]
        if not keys:
            raise InputError(f"--continue: no `do` in {place.name} has been kept.")
        if max(keys) not in paused:
            raise InputError(f"--continue: the last `do` in {place.name} is running, or its files are gone.")
        found[place] = PausedWork(max(keys))
    return found


def remove_surplus(latest: Collection[Location]) -> None:
    """Keep the last of each of these places, and of a few others."""
    names = set(map(_name, latest))
    last: dict[str, PausedEnvironment] = {}
    for environment in sorted(_paused(), key=lambda each: each.key, reverse=True):
        # The newest of each place comes first, and stays.
        if last.setdefault(environment.key.partition("@")[0] + "@", environment) is not environment:
            _remove(environment)
    others = [environment for name, environment in last.items() if name not in names]
    for environment in sorted(others, key=lambda each: each.paused_at, reverse=True)[MAX_OTHERS:]:
        _remove(environment)
    remove_older_than(MAX_DAYS * DAY)
    for path in _folder().glob(f"{_PREFIX}*.jsonl"):  # its environment was removed in some other way
        with suppress(OSError):  # another `do` may be removing it too
            if time.time() - path.stat().st_mtime > MAX_DAYS * DAY:
                path.unlink()


def remove_older_than(seconds: float) -> list[Path]:
    """Remove the work that has been paused for so long, and return its folders."""
    old = [environment for environment in _paused() if time.time() - environment.paused_at >= seconds]
    return [environment.path for environment in old if _remove(environment)]


def _remove(environment: PausedEnvironment) -> bool:
    try:
        environment.remove()
        PausedWork(environment.key).conversation.unlink(missing_ok=True)
    except (WorkspaceError, OSError):  # it has been opened meanwhile
        return False
    return True


def _paused() -> list[PausedEnvironment]:
    return [environment for environment in paused_environments() if environment.key.startswith(_PREFIX)]


def _name(place: Location) -> str:
    digest = hashlib.sha256(os.fsencode(f"{place.root}\0{place.subfolder}")).hexdigest()
    return f"{_PREFIX}{digest[:16]}@"


def _folder() -> Path:
    return find_runtime().home / "conversations"
