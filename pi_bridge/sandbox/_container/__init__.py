"""A container for each environment."""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import attrs

from pi_bridge.sandbox._local.base import checked_network
from pi_bridge.types import _checks as check
from pi_bridge.types._checks import StrPath
from pi_bridge.types._sandbox import Sandbox

if TYPE_CHECKING:
    from pi_bridge.sandbox._backend import Backend, Context
    from pi_bridge.sandbox._container.engine import Engine
    from pi_bridge.sandbox._container.images import ImageOrigin

_LEAST_MEMORY = 6 * 2**20
_MOST_GPUS = 1024


def _matching(name: str, given: object, pattern: str, wanted: str) -> str:
    text = check.text(name, os.fspath(given) if isinstance(given, os.PathLike) else given)
    if "\0" in text or not re.fullmatch(pattern, text):
        raise ValueError(f"{name} must be {wanted}, not {text!r}")
    return text


def _image(given: str | None) -> str | None:
    if given is None:
        return None
    return _matching(
        "image", given, r"\w[\w.:/@-]*", "a name such as 'python:3.12' (a folder goes in build=)"
    )


def _build(given: StrPath | None) -> Path | None:
    if given is None:
        return None
    from pi_bridge.sandbox._container.context import recipe

    folder = Path(os.path.abspath(os.path.expanduser(_matching("build", given, ".+", "a folder"))))
    if not recipe(folder):
        raise ValueError(f"build must be a folder with a Dockerfile, and {str(folder)!r} is not one")
    return folder


def _compose(given: StrPath | None) -> Path | None:
    if given is None:
        return None
    file = Path(os.path.abspath(os.path.expanduser(_matching("compose", given, ".+", "a file"))))
    if not file.is_file():
        raise ValueError(f"compose must be a compose file, and {str(file)!r} is no file")
    return file


def _service(given: str) -> str:
    return _matching("service", given, r"[a-zA-Z0-9][\w.-]*", "the name of a service")


def _compose_allow(given: Iterable[str]) -> tuple[str, ...]:
    keys = check.items("compose_allow", given)
    return tuple(
        _matching("each of compose_allow", key, r"[a-z_.]+", "a key such as 'cap_add'") for key in keys
    )


def _memory(given: int | str | None) -> int | None:
    if given is None:
        return None
    if isinstance(given, bool) or not isinstance(given, int | str):
        raise TypeError(f"memory must be a number of bytes, or text such as '2g', not {given!r}")
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(given).strip().lower())
    size = int(float(match[1]) * 1024 ** " kmgt".index(match[2] or " ")) if match else 0
    if size < _LEAST_MEMORY:
        raise ValueError(f"memory must be 6 MiB or more, in bytes or as in '512m' or '2g', not {given!r}")
    return size


def _user(given: str | int | None) -> str | None:
    if given is None:
        return None
    text = str(given) if type(given) is int else given
    return _matching("user", text, r"\w[\w.$-]*(:\w[\w.-]*)?", "a name or a number, perhaps with :GROUP")


def _workdir(given: StrPath | None) -> str | None:
    return None if given is None else _matching("workdir", given, "/.*", "an absolute path in the container")


def _engine(given: StrPath | None) -> str | None:
    return None if given is None else _matching("engine", given, ".+", "'docker', 'podman' or a path")


def _cpus(given: float | None) -> float | None:
    return None if given is None else check.positive("cpus", given)


def _gpus(given: int | str | None) -> int | str | None:
    if given is None or given == "all" or (type(given) is int and 0 <= given <= _MOST_GPUS):
        return given or None
    raise ValueError(f"gpus must be 'all' or a number up to {_MOST_GPUS}, not {given!r}")


def _platform(given: str | None) -> str | None:
    return None if given is None else _matching("platform", given, r"linux(/\w+){1,2}", "like 'linux/amd64'")


def _build_timeout(given: float) -> float:
    return check.positive("build_timeout", given)


def _variables(given: Mapping[str, str] | None) -> Mapping[str, str]:
    return _checked_variables("variables", given)


def _compose_variables(given: Mapping[str, str] | None) -> Mapping[str, str]:
    return _checked_variables("compose_variables", given)


def _names(variables: Mapping[str, str]) -> str:
    return repr(list(variables))


def _checked_variables(option: str, given: Mapping[str, str] | None) -> Mapping[str, str]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{option} must map names to text, not be a {type(given).__name__}")
    for name, value in (given or {}).items():
        _matching(f"each name in {option}", name, r"\w[\w.-]*", "a variable's name")
        if not isinstance(value, str) or "\0" in value:
            raise TypeError(f"the value of {name} in {option} must be text without NUL")
    return dict(given or {})


@attrs.frozen
class Container(Sandbox):
    """Runs the built-in tools in a container, which is new for each environment.

    The agent itself stays on this machine, so nothing is installed inside and no key enters.

    Args:
        image: The image's name. It is pulled if the engine does not have it.
        build: A folder with a Dockerfile, in place of `image`. It is built again only when it changes.
        compose: A compose file with several services. It is laid over `image` or `build`, if there is one.
        service: The one of them in which the agent works.
        compose_variables: What fills `${NAME}` in that file, which sees no variable of this machine.
        compose_allow: The keys, such as `"cap_add"`, with which that file may reach this machine.
        network: `True` for the engine's usual network, or a list of the hosts that it may reach, as in
            `["pypi.org", "*.example.org"]`. By default it has only loopback, and its services.
        dynamic_network: Let the environment's `set_network` change that.
        cpus: How many cores it may use.
        memory: Its limit, in bytes or as in `"512m"` or `"2g"`. By default, three quarters of the engine's.
        gpus: How many NVIDIA GPUs it gets, or `"all"`.
        platform: The image's platform, as in `"linux/amd64"`, where that is not the engine's own.
        user: The user of the agent and of commands, as a name or a number. By default the image's.
        workdir: The working folder, which is made if it is missing. By default the image's.
        engine: `"docker"`, `"podman"` or the path of either. By default `PI_BRIDGE_ENGINE`, or else the
            first of the two that answers.
        variables: Environment variables for the whole container, its entry point included.
        entrypoint: Run the image's `ENTRYPOINT`, with a command that sleeps.
        build_timeout: The seconds that the pull or the build may take.

    Raises:
        ValueError: An argument is wrong. A wrong type is a `TypeError`.
    """

    image: str | None = attrs.field(default=None, converter=_image)
    build: Path | None = attrs.field(default=None, converter=_build, kw_only=True)
    compose: Path | None = attrs.field(default=None, converter=_compose, kw_only=True)
    service: str = attrs.field(default="main", converter=_service, kw_only=True)
    compose_variables: Mapping[str, str] = attrs.field(
        default=None, converter=_compose_variables, kw_only=True, hash=False, repr=_names
    )
    compose_allow: tuple[str, ...] = attrs.field(default=(), converter=_compose_allow, kw_only=True)
    network: bool | tuple[str, ...] = attrs.field(default=False, converter=checked_network, kw_only=True)
    dynamic_network: bool = attrs.field(default=False, kw_only=True)
    cpus: float | None = attrs.field(default=None, converter=_cpus, kw_only=True)
    memory: int | None = attrs.field(default=None, converter=_memory, kw_only=True)
    gpus: int | str | None = attrs.field(default=None, converter=_gpus, kw_only=True)
    platform: str | None = attrs.field(default=None, converter=_platform, kw_only=True)
    user: str | None = attrs.field(default=None, converter=_user, kw_only=True)
    workdir: str | None = attrs.field(default=None, converter=_workdir, kw_only=True)
    engine: str | None = attrs.field(default=None, converter=_engine, kw_only=True)
    variables: Mapping[str, str] = attrs.field(
        default=None, converter=_variables, kw_only=True, hash=False, repr=_names
    )
    entrypoint: bool = attrs.field(default=True, kw_only=True)
    build_timeout: float = attrs.field(default=3600, converter=_build_timeout, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if (self.image and self.build) or not (self.image or self.build or self.compose):
            raise ValueError("a container needs either an image or a folder to build, or a compose file")
        for name in ("dynamic_network", "entrypoint"):
            value = getattr(self, name)
            if not isinstance(value, bool):
                raise TypeError(f"{name} must be True or False, not {value!r}")

    @property
    def has_own_files(self) -> bool:
        """It has those of its image."""
        return True

    def check(self) -> None:
        """Make sure that there is an engine, and that it answers.

        Raises:
            SetupError: There is none, or it is stopped.
        """
        self._find_engine()

    def unsupported(self) -> list[str]:
        """Read the compose file, for which no engine has to run. This blocks.

        Returns:
            The keys for which it would be refused, such as `privileged`. Without such a file there are none.

        Raises:
            SetupError: Docker Compose is not installed.
            ImageError: The file is malformed.
        """
        from pi_bridge.sandbox._container.compose.project import Project, RefusedError

        try:
            if self.compose:
                Project.read(self)
        except RefusedError as refusal:
            return refusal.keys
        return []

    def prepare(self, on_progress: Callable[[str], None] | None = None) -> list[str]:
        """Pull or build the images now, rather than when the first environment opens. This blocks.

        Args:
            on_progress: Gets each line that the engine prints. By default a few go to standard error.

        Returns:
            The names of the images that this call had to pull or build.

        Raises:
            SetupError: There is no engine, it is stopped, or the registry's rate limit lasts.
            ImageError: An image cannot be pulled or built, or the compose file is refused.
        """
        from pi_bridge.sandbox._container import images

        engine = self._find_engine()
        got = [images.get(engine, source, self.build_timeout, on_progress) for source in self._sources()]
        return [name for _, name in got if name]

    @property
    def _has_allow_list(self) -> bool:
        return bool(self.network) and self.network is not True

    def _find_engine(self) -> "Engine":
        from pi_bridge.sandbox._container.engine import find_engine

        return find_engine(self.engine)

    def _own_source(self) -> dict[str, "ImageOrigin"]:
        from pi_bridge.sandbox._container.images import ImageOrigin

        return {self.service: ImageOrigin(self.image, self.build, self.platform)}

    def _sources(self) -> list["ImageOrigin"]:
        """Return the origins of all the images that it starts with. This blocks."""
        from pi_bridge.sandbox._container import sidecars
        from pi_bridge.sandbox._container.compose.project import Project

        own = Project.read(self).sources() if self.compose else self._own_source()
        return [*dict.fromkeys(own.values()), *([sidecars.source()] if self._has_allow_list else [])]

    def _backend(self, context: "Context") -> "Backend":
        from pi_bridge.sandbox._container.backend import ContainerBackend

        return ContainerBackend(context, self)
