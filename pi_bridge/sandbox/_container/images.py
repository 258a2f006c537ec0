"""Getting an image: each is pulled or built once, however many threads and processes want it."""

import hashlib
import json
import logging
import re
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import attrs

from pi_bridge._workspace.git import POLL_SECONDS, check_cancelled, holding
from pi_bridge.errors import ImageError, SetupError
from pi_bridge.sandbox._container import context, ownership
from pi_bridge.sandbox._container.engine import Engine, EngineError
from pi_bridge.sandbox._processes.claims import Claim

RETRY_SECONDS = 30
RATE_LIMIT_SECONDS, FIRST_PAUSE_SECONDS = 900.0, 10.0
_PROGRESS_SECONDS = 15
_RATE_LIMITED = re.compile("toomanyrequests|too many requests to registry", re.IGNORECASE)
_OTHER_PLATFORM = re.compile("no matching manifest|no image found in (manifest list|image index)")

Progress = Callable[[str], None]


@attrs.frozen
class Image:
    id: str
    user: str
    workdir: str
    platform: str
    entrypoint: tuple[str, ...]
    size: int
    variables: Mapping[str, str] = attrs.field(eq=False, repr=False)


@attrs.frozen
class ImageOrigin:
    """Where an image comes from: a name to pull, or else a folder to build."""

    image: str | None = None
    folder: Path | None = None
    platform: str | None = None
    recipe: Path | None = None
    """The Dockerfile, if it is not the folder's own."""
    options: tuple[str, ...] = ()
    """Further options of the build."""


@attrs.define
class _Slot:
    lock: threading.Lock = attrs.Factory(threading.Lock)
    image: Image | None = None
    failure: ImageError | SetupError | None = None
    retry_at: float = 0


_slots: defaultdict[tuple[Engine, str, str | None], _Slot] = defaultdict(_Slot)
_finding_slot = threading.Lock()


def get(
    engine: Engine, source: ImageOrigin, timeout: float, progress: Progress | None
) -> tuple[Image, str | None]:
    """The image, and its name if this call had to pull or build it."""
    name, options = name_of(source), _options(source)
    folder = source.folder
    if folder:
        # Podman's own format drops a SHELL instruction.
        options += ["--force-rm", "--tag", name, *(["--format=docker"] if engine.is_podman else [])]
        recipe = source.recipe or context.recipe(folder) or folder / "Dockerfile"
        command, action = (
            ["build", *options, "--file", str(recipe), str(folder)],
            f"build the image of {folder}",
        )
    else:
        # Podman does not guess a registry as Docker does, and data sets name their images for Docker.
        has_registry = re.match(r"(localhost|[^/]*[.:][^/]*)/", name)
        in_full = f"docker.io/{name}" if engine.is_podman and not has_registry else name
        command, action = ["pull", *options, "--", in_full], f"pull the image {name}"
    return _get(engine, name, source.platform, command, action, timeout, progress)


def name_of(source: ImageOrigin) -> str:
    """The name that the engine knows its image by."""
    if source.folder:
        return _name_of_build(source.folder, source.recipe, _options(source))
    return source.image or ""


def find(engine: Engine, name: str, platform: str | None) -> Image | None:
    """The image, if the engine has it. This never waits for a pull."""
    with _finding_slot:
        slot = _slots[engine, name, platform]
    return slot.image or _present(engine, name, platform)


def remove(engine: Engine, name: str, image_id: str, timeout: float) -> None:
    """Take the name away, unless it now stands for another image. With its last name, an image goes."""
    image = _inspect(engine, name)
    if image and image.id == image_id:
        engine("rmi", "--", name, timeout=timeout)
    for (its_engine, its_name, _), slot in list(_slots.items()):
        if (its_engine, its_name) == (engine, name):
            slot.image = None


def is_gone(engine: Engine, image: Image) -> bool:
    """Whether the image has been removed since it was looked up. If so, the next request gets it anew."""
    if _inspect(engine, image.id):
        return False
    for slot in list(_slots.values()):
        if slot.image == image:
            slot.image = None
    return True


def _options(source: ImageOrigin) -> list[str]:
    platform = [f"--platform={source.platform}"] if source.platform else []
    return [*platform, *source.options] if source.folder else platform


def _present(engine: Engine, name: str, platform: str | None) -> Image | None:
    image = _inspect(engine, name)
    return image if image and (not platform or f"{platform}/".startswith(f"{image.platform}/")) else None


def _name_of_build(folder: Path, recipe: Path | None, options: Sequence[str]) -> str:
    """Return a name for a built image, which changes with anything that goes into the build."""
    try:
        digest = context.digest(folder)
        if recipe or options:
            digest = hashlib.sha256(
                repr((digest, recipe and recipe.read_bytes(), options)).encode()
            ).hexdigest()
    except OSError as error:
        raise ImageError(f"Cannot read the build context {folder}: {error}") from error
    return f"localhost/pi-bridge/build:{digest[:32]}"


def _get(
    engine: Engine,
    name: str,
    platform: str | None,
    command: Sequence[str],
    action: str,
    timeout: float,
    progress: Progress | None,
) -> tuple[Image, str | None]:
    present = partial(_present, engine, name, platform)
    with _finding_slot:
        slot = _slots[engine, name, platform]
    with holding(slot.lock):
        slot.image = slot.image or present()
        if slot.image:
            return slot.image, None
        if slot.failure and time.monotonic() < slot.retry_at:  # the tasks that waited do not each try in turn
            raise type(slot.failure)(str(slot.failure))
        try:
            with _only_process(name):
                image = present()
                if image:
                    slot.image = image
                    return image, None
                with _announced(action, progress) as report:
                    _retry_rate_limits(
                        partial(engine, *command, timeout=timeout, progress=report), progress or _say
                    )
            image = _inspect(engine, name)
            if not image:
                raise EngineError(f"{engine.name} reported success, but does not have it.")
        except EngineError as error:
            engine.check()
            slot.failure = _explained(engine, f"Cannot {action}:\n{error}")
            if "no space left" not in str(error).lower():  # the caller may make room at once
                slot.retry_at = time.monotonic() + RETRY_SECONDS
            raise slot.failure from None
        slot.image = image
        return image, name


def _retry_rate_limits(fetch: Callable[[], object], say: Progress) -> None:
    """Wait out a registry's rate limit."""
    deadline, pause = time.monotonic() + RATE_LIMIT_SECONDS, FIRST_PAUSE_SECONDS
    while True:
        try:
            fetch()
            return
        except EngineError as error:
            if not _RATE_LIMITED.search(str(error)) or time.monotonic() + pause > deadline:
                raise
        say(f"the registry limits pulls, so the next try is in {pause:g} s; `docker login` raises the limit")
        until = time.monotonic() + pause
        while time.monotonic() < until:
            check_cancelled()
            time.sleep(POLL_SECONDS)
        pause *= 2


def _explained(engine: Engine, failure: str) -> ImageError | SetupError:
    if _RATE_LIMITED.search(failure):  # no fault of this image: the next would fare no better
        return SetupError(
            f"{failure}\nThe registry still limits pulls. Log in with `{engine.name} login`, or try later."
        )
    if _OTHER_PLATFORM.search(failure):
        failure += (
            '\nIt is made for another platform. To have that emulated, give it, as in platform="linux/amd64".'
        )
    return ImageError(failure)


def _inspect(engine: Engine, name: str) -> Image | None:
    try:
        facts = json.loads(engine("image", "inspect", "--", name))[0]
    except EngineError:
        return None
    config = facts.get("Config") or {}
    return Image(
        id=facts["Id"],
        user=config.get("User") or "",
        workdir=config.get("WorkingDir") or "/",
        platform=f"{facts.get('Os')}/{facts.get('Architecture')}",
        entrypoint=tuple(config.get("Entrypoint") or ()),
        size=facts.get("Size") or 0,
        variables=dict(setting.partition("=")[::2] for setting in config.get("Env") or ()),
    )


@contextmanager
def _only_process(name: str) -> Iterator[None]:
    """Wait until no other process is pulling or building this image, and keep others from it."""
    lock = ownership.lock_file(f"image-{hashlib.sha256(name.encode()).hexdigest()[:32]}")
    while not (claim := Claim.take(lock)):
        check_cancelled()
        time.sleep(POLL_SECONDS)
    with claim:
        yield


@contextmanager
def _announced(action: str, progress: Progress | None) -> Iterator[Progress]:
    """Yields where the engine's lines go: to the log, and one now and then to standard error."""
    if progress:
        yield progress
        return
    began = shown = time.monotonic()

    def report(line: str) -> None:
        nonlocal shown
        line = "".join(filter(str.isprintable, line))
        logging.getLogger("pi_bridge").debug("%s: %s", action, line)
        if time.monotonic() - shown > _PROGRESS_SECONDS:
            shown = time.monotonic()
            _say(f"still working to {action}: {line[:100]}")

    _say(f"starting to {action}")
    yield report
    _say(f"it took {time.monotonic() - began:.0f} s to {action}")


def _say(text: str) -> None:
    with suppress(OSError, ValueError):  # standard error may be closed
        print(f"pi-bridge: {text}", file=sys.stderr, flush=True)
