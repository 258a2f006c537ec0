"""What every sandbox has in common."""

import abc
import os
from typing import TYPE_CHECKING, Any, Self

if TYPE_CHECKING:
    from pi_bridge.sandbox._backend import Backend, Context


class Sandbox(abc.ABC):
    """What `sandbox=` takes. To write one of your own, subclass `RemoteSandbox`."""

    @property
    def confines(self) -> bool:
        """Whether it keeps agents from any of this machine's files. Only `Host` does not."""
        return True

    @property
    def has_own_files(self) -> bool:
        """Whether each environment starts with files and variables of its own, as a container does."""
        return False

    @property
    def has_fixed_folder(self) -> bool:
        """Whether all of its environments work in one and the same folder."""
        return False

    def hiding(self, *paths: str | os.PathLike[str]) -> Self:
        """Put files of this machine out of sight, if this kind of sandbox would show them and can.

        Args:
            paths: The files and folders.

        Returns:
            A sandbox that is otherwise the same.
        """
        return self

    @property
    def _can_pause(self) -> bool:
        """Whether an environment with a key keeps its files."""
        return True

    def _chosen(self) -> "Sandbox":
        """The kind that this stands for on this machine. It may block, and raise `SetupError`."""
        return self

    def _without_fixed_folder(self) -> "Sandbox":
        """The same, with a working folder of its own for each environment."""
        return self

    def _arguments(self) -> dict[str, Any]:
        """What paused work keeps, as JSON, to make it again. With none, the user has to give it again."""
        return {}

    @abc.abstractmethod
    def _backend(self, context: "Context") -> "Backend":
        """What runs commands in one environment of this kind. It is imported here, as it loads trio."""
