"""The default sandbox, which is the strongest kind that works on this machine."""

import functools
import os
import threading
from typing import TYPE_CHECKING, Any

import attrs

from pi_bridge.errors import SetupError
from pi_bridge.sandbox._bubblewrap import Bubblewrap
from pi_bridge.sandbox._host import Host
from pi_bridge.sandbox._local.base import LocalSandbox, checked_network
from pi_bridge.sandbox._network.rules import ANY_HOST
from pi_bridge.sandbox._restricted import Landlock, Seatbelt
from pi_bridge.types._sandbox import Sandbox

if TYPE_CHECKING:
    from pi_bridge.sandbox._backend import Backend, Context

__all__ = ["KINDS", "Confined", "LocalSandbox", "as_kind", "from_record", "to_record"]

KINDS: tuple[type[LocalSandbox], ...] = (Bubblewrap, Landlock, Seatbelt)
"""The strongest comes first."""

_choosing = threading.Lock()


@attrs.frozen
class Confined(LocalSandbox):
    """The strongest sandbox that works on this machine. Whatever has a workspace gets it by default.

    It takes the arguments of `Bubblewrap`. Unless given, its `network` is `["*"]`: any host but this
    machine, and the user's package mirrors. For a batch with a shipped template it is then `[]`.

    Args:
        network: The hosts that commands may reach, or `True` or `False`.
        read: Further files and folders to show read-only.
        write: Further files and folders to show writable.
        hide: Files and folders to cover.
        host_path: Have agents work at a copy's path on the host, and not at its original's.
    """

    network: bool | tuple[str, ...] | None = attrs.field(  # type: ignore[assignment]
        default=None, converter=attrs.converters.optional(checked_network)
    )

    def _chosen(self) -> LocalSandbox:
        with _choosing:
            kind = _strongest(os.environ.get("PATH", ""))
        return as_kind(self, kind)._chosen()

    def _backend(self, context: "Context") -> "Backend":
        return self._chosen()._backend(context)


def as_kind(sandbox: Confined, kind: type[LocalSandbox]) -> LocalSandbox:
    """Make a sandbox of one kind with the same arguments. The kind is not tried out."""
    network = (ANY_HOST,) if sandbox.network is None else sandbox.network
    arguments: dict[str, Any] = {**attrs.asdict(sandbox, recurse=False), "network": network}
    return kind(**arguments)


def to_record(sandbox: Sandbox) -> dict[str, Any] | None:
    """What paused work keeps of its sandbox, which is nothing for the host."""
    if not sandbox.confines:
        return None
    return {"kind": type(sandbox).__name__, **sandbox._arguments()}


def from_record(record: dict[str, Any] | None) -> Sandbox:
    """The sandbox that paused work began with, which is the host if none was recorded."""
    if record is None:
        return Host()
    arguments = dict(record)
    name = arguments.pop("kind")
    if not arguments:
        raise SetupError(f"sandbox: this paused work began in {name}. Give that again, or use another key.")
    kind = next((kind for kind in KINDS if kind.__name__ == name), Confined)
    try:
        return kind(**arguments)
    except ValueError as error:
        raise SetupError(
            f"sandbox: the one that this work began with cannot be made again: {error}"
        ) from None


@functools.cache
def _strongest(path: str) -> type[LocalSandbox]:
    """The answer is kept for as long as `path`, where programs are looked for, stays the same."""
    causes = []
    for kind in KINDS:
        try:
            kind()._chosen()
        except SetupError as error:
            causes.append(f"{kind.__name__}: {str(error).removeprefix('sandbox: ')}")
        else:
            return kind
    advice = (
        "No sandbox works on this machine. To let agents run commands with your rights, "
        "give --sandbox host, or sandbox=Host() in Python."
    )
    raise SetupError("\n".join([advice, *causes]))
