"""The ``pi-bridge`` command."""

import signal
from collections.abc import Sequence

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line and return its exit status."""
    try:
        from pi_bridge.cli._app import dispatch  # slow enough to be interrupted

        return dispatch(arguments)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
