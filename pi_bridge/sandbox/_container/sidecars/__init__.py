"""Small containers that share another's network, and speak to this machine over standard input and output.

So they work with a remote or a rootless engine, and need nothing of the agent's image. Each runs one script
that uses only Python's standard library, and ends when its input does.

relay       brings connections out, to the `tunnel` on this machine
mcp_bridge  shows an MCP server that speaks HTTP as one that speaks over standard input and output
"""

import os
from collections.abc import Sequence
from functools import partial
from importlib import resources

from pi_bridge.sandbox._container import images, ownership
from pi_bridge.sandbox._container.engine import Engine, in_thread

VARIABLE = "PI_BRIDGE_SIDECAR_IMAGE"
DEFAULT_IMAGE = "python:3.13-alpine"


def source() -> images.ImageOrigin:
    return images.ImageOrigin(os.environ.get(VARIABLE) or DEFAULT_IMAGE)


class Sidecars:
    """Starts the sidecars of one container."""

    def __init__(self, engine: Engine, name: str, timeout: float) -> None:
        self.engine, self._name, self._timeout = engine, name, timeout
        self.were_used = False

    async def command(self, script: str, *arguments: str, options: Sequence[str] = ()) -> list[str]:
        """Return a command line that starts a new sidecar each time it is run. Raises `ImageError`."""
        self.were_used = True
        image, _ = await in_thread(partial(images.get, self.engine, source(), self._timeout, None))
        code = resources.files(__package__).joinpath(f"{script}.py").read_text()
        options = [
            *("--interactive", "--rm", "--pull=never", "--stop-timeout=0", "--no-healthcheck"),
            "--log-driver=none",  # or the engine would store all that passes
            f"--network=container:{self._name}",
            f"--label={ownership.OWNER_LABEL}={ownership.owner()}",
            *(["--http-proxy=false"] if self.engine.is_podman else []),
            *(f"--env={name}=" for name in self.engine.proxies),
            *options,
        ]
        run = f'exec "$0" run --name={self._name}-sidecar-$$ "$@"'
        python = ["--entrypoint=python3", image.id, "-I", "-c", code, *arguments]
        return ["/bin/sh", "-c", run, self.engine.program, *options, *python]
