"""The engine's command line for a new container."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from pi_bridge.sandbox._container import ownership
from pi_bridge.sandbox._container.engine import Engine
from pi_bridge.sandbox._container.images import Image
from pi_bridge.sandbox._container.resources import MAX_PROCESSES
from pi_bridge.types._resources import Resources

if TYPE_CHECKING:
    from pi_bridge.sandbox import Container

# As the first process, a waiting shell reaps orphans, and no signal from inside can end it.
IDLE = ("sh", "-c", "while :; do sleep 2147483647 & wait; done")
_SHELLS = ("sh", "ash", "bash", "dash", "zsh")


def run_arguments(
    container: "Container",
    engine: Engine,
    image: Image,
    limits: Resources,
    name: str,
    *,
    kept: bool,
    file: Path,
) -> list[str]:
    """What follows `run` or `create`. Variables are written to `file`, out of sight of process lists."""
    variables = {**without_proxies(container, engine, image), **container.variables}
    options = [
        *("--pull=never", "--no-healthcheck", "--stop-timeout=0", f"--name={name}"),
        *(f"--label={label}={value}" for label, value in labels(kept=kept).items()),
        *_network(container, engine),
        *(["--http-proxy=false"] if engine.is_podman else []),  # or it would copy the host's variables in
        *([f"--platform={container.platform}"] if container.platform else []),
        *_gpus(container, engine),
        *_limits(limits, engine),
        *_variables(variables, file, engine),
    ]
    if runs_entrypoint(container, image):
        return [*options, image.id, *IDLE]
    return [*options, f"--entrypoint={IDLE[0]}", image.id, *IDLE[1:]]


def labels(*, kept: bool) -> dict[str, str]:
    return {ownership.OWNER_LABEL: ownership.owner(), **({ownership.KEPT_LABEL: "true"} if kept else {})}


def has_usual_network(container: "Container") -> bool:
    """Whether the container is on the engine's usual network for its whole life."""
    return container.network is True and not container.dynamic_network


def usual_network(engine: Engine) -> str:
    return "podman" if engine.is_podman else "bridge"


def runs_entrypoint(container: "Container", image: Image) -> bool:
    """Whether the container starts through its image's entry point.

    A shell with no script starts nothing, and would take our command for its script.
    """
    program, *options = image.entrypoint or ("",)
    is_bare_shell = posixpath.basename(program) in _SHELLS and all(each.startswith("-") for each in options)
    return container.entrypoint and not is_bare_shell


def without_proxies(container: "Container", engine: Engine, image: Image) -> dict[str, str]:
    """Return variables that keep the user's proxies out of a container without the usual network.

    Docker's client adds the proxies of its settings, passwords and all, to variables that are not set.
    """
    if has_usual_network(container):
        return {}
    return {name: image.variables.get(name, "") for name in engine.proxies}


def gpu_devices(gpus: int | str) -> list[str]:
    """Their names in the Container Device Interface, which Podman uses."""
    return [f"nvidia.com/gpu={each}" for each in (range(gpus) if isinstance(gpus, int) else [gpus])]


def _network(container: "Container", engine: Engine) -> list[str]:
    if container.dynamic_network and engine.is_podman:  # it connects no container that was made with none
        return [f"--network={usual_network(engine)}"]
    return [] if has_usual_network(container) else ["--network=none"]


def _gpus(container: "Container", engine: Engine) -> list[str]:
    if not container.gpus:
        return []
    if engine.is_podman:
        return [f"--device={device}" for device in gpu_devices(container.gpus)]
    return [f"--gpus={container.gpus}"]


def _limits(limits: Resources, engine: Engine) -> list[str]:
    options = {
        "--memory": limits.memory,
        "--memory-swap": "swap" in engine.limits and limits.memory,
        "--pids-limit": "pids" in engine.limits and MAX_PROCESSES,
        "--cpus": limits.cpus,
    }
    return [f"{option}={value}" for option, value in options.items() if value]


def _variables(variables: Mapping[str, str], file: Path, engine: Engine) -> list[str]:
    settings = [f"{name}={value}" for name, value in variables.items()]
    if not settings:
        return []
    # Such a file holds only plain lines, and Docker's client puts its proxies over them.
    plain = [
        setting
        for setting in settings
        if setting.isprintable() and len(setting) < 2**14 and setting.partition("=")[0] not in engine.proxies
    ]
    file.touch(0o600)
    file.write_text("".join(f"{setting}\n" for setting in plain), "utf-8")
    return [f"--env-file={file}", *(f"--env={setting}" for setting in settings if setting not in plain)]
