"""Why a batch does not start, or does not go on."""

from pi_bridge.errors import PiError


class InputError(PiError, ValueError):
    """The tasks, the template or an option cannot be used. Nothing was paid for."""


class RunStoppedError(PiError):
    """The run cannot go on, as when credentials are rejected. What was recorded stands."""
