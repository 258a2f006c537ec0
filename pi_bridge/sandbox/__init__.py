"""Where the agent's built-in tools act."""

from ._base import Sandbox
from ._bubblewrap import Bubblewrap
from ._prefix import CommandPrefix

__all__ = ["Bubblewrap", "CommandPrefix", "Sandbox"]
