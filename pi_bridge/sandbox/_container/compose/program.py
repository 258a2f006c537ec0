"""Finding Compose, and running it."""

import functools
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pi_bridge.errors import SetupError
from pi_bridge.sandbox._container.engine import Engine, EngineError, docker_config

# Compose speaks Docker's protocol, which Podman serves only on request. `$0` is Podman.
_ON_PODMANS_SERVICE = """folder=$(mktemp -d /tmp/pi-bridge-socket-XXXXXX) || exit
"$0" system service --time=60 "unix://$folder/socket" & service=$!
while [ ! -S "$folder/socket" ] && kill -0 $service; do sleep 0.02; done
DOCKER_HOST="unix://$folder/socket" DOCKER_CONFIG=$folder "$@"
status=$?; kill $service; rm -r "$folder"; exit $status"""


def read(*arguments: str) -> str:
    """Run a command that needs no engine. A compose file can name any variable, so it gets none of ours."""
    program, *words = _find()
    return _apart(program)(*words, *arguments)


def command(engine: Engine, arguments: Sequence[str]) -> list[str]:
    """The whole command line that runs Compose on this engine."""
    # Podman's service would hand its proxies on to the containers.
    hidden = [name for name in engine.env if name.startswith("COMPOSE_")]
    if engine.is_podman:
        hidden += [
            name for name in engine.env if name.lower().endswith("_proxy") or name.startswith("DOCKER_")
        ]
    start = ["/usr/bin/env", *(word for name in hidden for word in ("-u", name))]
    if not engine.is_podman:
        return [*start, *_find(), *arguments]
    if engine.is_remote:
        return [*start, engine.program, "compose", *arguments]
    return [*start, "/bin/sh", "-c", _ON_PODMANS_SERVICE, engine.program, *_find(), *arguments]


def _find() -> tuple[str, ...]:
    return _first_that_works(os.environ.get("PATH", ""), docker_config(os.environ))


@functools.cache
def _first_that_works(path: str, config: Path) -> tuple[str, ...]:
    candidates = [[f"{config}/cli-plugins/docker-compose"], ["docker", "compose"], ["docker-compose"]]
    for name, *words in candidates:
        program = shutil.which(name, path=path)
        if program:
            with suppress(EngineError):  # such as a Docker without the plugin
                # Version 1 lacks this option, and so does podman-compose.
                if "--no-path-resolution" in _apart(program)(*words, "config", "--help"):
                    return (os.path.abspath(program), *words)
    raise SetupError(
        "A compose file needs Docker Compose 2.20 or later, on Podman too, and neither `docker compose` nor "
        "`docker-compose` is that. Docker Desktop has it, and so do the packages docker-compose-plugin of "
        "Docker and docker-compose of conda-forge."
    )


def _apart(program: str) -> Engine:
    """Wrap Compose so that it runs without this process's variables.

    It has a home folder, so that `~` is a path of this machine and is refused as one.
    """
    return Engine(
        program, {"PATH": "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root"}, ()
    )
