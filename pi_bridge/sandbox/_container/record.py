"""What a later process needs to reopen a paused container. Each later field has a default."""

from pathlib import Path

import msgspec

from pi_bridge import _os
from pi_bridge.errors import WorkspaceError
from pi_bridge.types._resources import Resources

_FILE = "container.json"

Mode = bool | tuple[str, ...]
"""The engine's usual network, none, or only these hosts."""


class ServiceRecord(msgspec.Struct):
    container: str
    workdir: str
    hostnames: list[str]
    after: dict[str, str]
    """The services that it waits for, each with Compose's name for the condition."""
    faces_out: bool
    """Whether it gets the network when its environment does."""


class ContainerRecord(msgspec.Struct):
    engine: str
    name: str
    image: str
    image_user: str
    cwd: str
    no_diff: str | None = None
    limits: Resources = Resources()
    services: dict[str, ServiceRecord] = {}
    """Those of a compose file, the agent's own among them."""
    network: Mode | None = None
    """What `set_network` has last made it."""

    def save(self, folder: Path) -> None:
        with _os.replacing(folder / _FILE) as file:
            file.write(msgspec.json.encode(self))

    @classmethod
    def load(cls, folder: Path) -> "ContainerRecord":
        try:
            return msgspec.json.decode((folder / _FILE).read_bytes(), type=cls)
        except (FileNotFoundError, msgspec.DecodeError):
            raise WorkspaceError("It was not paused in a container.") from None
