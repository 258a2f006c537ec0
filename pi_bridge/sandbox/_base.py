"""What every sandbox has in common."""

import abc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any


class Sandbox(abc.ABC):
    """What `sandbox=` takes."""

    @abc.abstractmethod
    def _spec(
        self, cwd: Path, *, env: Mapping[str, str | None] | None = None, skills: Sequence[Path] = ()
    ) -> dict[str, Any]:
        """What the worker needs to enter it for a session with these options, as JSON. May block."""
