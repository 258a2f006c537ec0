"""The images that one run has brought to the engines, and the room that is left. It all blocks."""

import hashlib
import os
import re
import threading
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import attrs
import msgspec

from pi_bridge import _os
from pi_bridge.sandbox._container import Container, images, ownership
from pi_bridge.sandbox._container.engine import Engine, EngineError

__all__ = ["Engine", "ImageStore", "Room", "Wanted", "wanted_by"]

_IMAGES_PROBED = 3
_REMOVAL_SECONDS = 600


@attrs.frozen
class Wanted:
    """An image that a container needs."""

    engine: Engine
    name: str
    source: images.ImageOrigin = attrs.field(eq=False)
    timeout: float = attrs.field(eq=False)


@attrs.frozen
class Room:
    """The bytes of an engine's disk."""

    free: int
    usable: int
    """Those that would be free without the run's images, at most."""


class _Fetched(msgspec.Struct):
    id: str
    size: int


def wanted_by(containers: Iterable[Container]) -> list[Wanted]:
    wanted = (
        Wanted(container._find_engine(), images.name_of(source), source, container.build_timeout)
        for container in containers
        for source in container._sources()
    )
    return list(dict.fromkeys(wanted))


class ImageStore:
    """Fetches the images of one run, and removes them to make room.

    With the name of a `run`, it remembers that run's images from one process to the next.

    That record is this user's and this engine's. A run folder could come from a machine with other images.
    """

    def __init__(self, run: str | None) -> None:
        self._run = run
        self._lock = threading.Lock()
        self._fetched: dict[Engine, dict[str, _Fetched]] = {}
        """By name, the oldest first."""
        self._seen: dict[Engine, dict[str, None]] = {}
        """The ids of images that are there, in which the disk can be measured."""
        self.largest = 0
        """The size of the largest image that was fetched."""

    @property
    def engines(self) -> list[Engine]:
        """The engines that have images of this run."""
        with self._lock:
            return [engine for engine, fetched in self._fetched.items() if fetched]

    def missing(self, wanted: Sequence[Wanted]) -> list[Wanted]:
        absent = []
        for each in wanted:
            image = images.find(each.engine, each.name, each.source.platform)
            with self._lock:
                self._own(each.engine)
                if image:
                    self._seen[each.engine][image.id] = None
                else:
                    absent.append(each)
        return absent

    def fetch(self, wanted: Sequence[Wanted]) -> None:
        """Pull or build images, and note those that are new. Raises what `Container.prepare` does."""
        for each in wanted:
            engine, earlier = each.engine, _image_ids(each.engine)
            image, is_fetched = images.get(engine, each.source, each.timeout, None)
            with self._lock:
                own = self._own(engine)
                self._seen[engine][image.id] = None
                self.largest = max(self.largest, image.size)
                # The user may have had the same image under another name, or under none.
                is_new = earlier is not None and image.id.removeprefix("sha256:") not in earlier
                if is_fetched and (is_new or any(image.id == other.id for other in own.values())):
                    own[each.name] = _Fetched(image.id, image.size)
                    self._save(engine)

    def room(self, engine: Engine) -> Room | None:
        """Measure the engine's disk, or return `None` if no image can.

        Only a container can tell, since the store may be in a virtual machine.
        """
        with self._lock:
            own = list(self._own(engine).values())
            candidates = list(self._seen[engine])[::-1][:_IMAGES_PROBED]
        for image in candidates:
            disk = _disk(engine, image)
            if disk:
                size, free = disk
                return Room(free, min(size, free + sum(each.size for each in own)))
        return None

    def remove_one(self, engine: Engine, keep: Collection[Wanted]) -> bool:
        """Remove the oldest of the run's images that no container has. Returns whether there was one."""
        kept = {each.name for each in keep if each.engine == engine}
        with self._lock:
            candidates = [item for item in self._own(engine).items() if item[0] not in kept]
        for name, fetched in candidates:
            with suppress(EngineError):  # it refuses while a container, which may be a paused one, has it
                images.remove(engine, name, fetched.id, _REMOVAL_SECONDS)
                with self._lock:
                    self._own(engine).pop(name, None)
                    self._seen[engine].pop(fetched.id, None)
                    self._save(engine)
                return True
        return False

    def _own(self, engine: Engine) -> dict[str, _Fetched]:
        """Return the run's images on an engine, which are read from its record at first use."""
        if engine not in self._fetched:
            own: dict[str, _Fetched] = {}
            if self._run:
                # A run has no record until it has fetched an image.
                with suppress(OSError, msgspec.DecodeError):
                    own = msgspec.json.decode(self._record(engine).read_bytes(), type=dict[str, _Fetched])
            self._fetched[engine], self._seen[engine] = own, dict.fromkeys(each.id for each in own.values())
            self.largest = max([self.largest, *(each.size for each in own.values())])
        return self._fetched[engine]

    def _save(self, engine: Engine) -> None:
        if not self._run:
            return
        with suppress(OSError):  # then a later process only leaves these images alone
            if not self._fetched[engine]:
                return self._record(engine).unlink()
            with _os.replacing(self._record(engine)) as file:
                file.write(msgspec.json.encode(self._fetched[engine]))

    def _record(self, engine: Engine) -> Path:
        digest = hashlib.sha256(repr((self._run, engine.program, engine.settings)).encode()).hexdigest()
        return ownership.lock_file(f"images-{digest[:32]}").with_suffix(".json")


def _image_ids(engine: Engine) -> set[str] | None:
    try:
        listed = engine("images", "--all", "--quiet", "--no-trunc")
    except EngineError:
        return None
    return {each.removeprefix("sha256:") for each in listed.split()}


def _disk(engine: Engine, image: str) -> tuple[int, int] | None:
    """Return the size and the free bytes of the disk, as a container of this image sees them."""
    options = [
        *("--rm", "--pull=never", "--network=none", "--no-healthcheck", "--log-driver=none", "--workdir=/"),
        f"--name=pi-bridge-{os.urandom(8).hex()}",
        f"--label={ownership.OWNER_LABEL}={ownership.owner()}",
    ]
    try:
        printed = engine("run", *options, "--entrypoint=df", image, "-Pk", "/")
    except EngineError as error:
        return (0, 0) if "no space left" in str(error).lower() else None
    found = re.search(r" ([1-9]\d*) +\d+ +(\d+) +\d+% +/$", printed, re.MULTILINE)
    return (int(found[1]) * 1024, int(found[2]) * 1024) if found else None
