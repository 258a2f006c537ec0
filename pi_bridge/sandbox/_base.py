"""What every sandbox has in common."""

import abc
from pathlib import Path
from typing import Any


class Sandbox(abc.ABC):
    """What `sandbox=` takes."""

    @abc.abstractmethod
    def _spec(self, cwd: Path) -> dict[str, Any]:
        """What the worker needs to enter it, as JSON."""
