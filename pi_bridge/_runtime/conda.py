"""Private copies of programs from conda-forge."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from pi_bridge._runtime.store import ensure, run_installer


def conda_folder(home: Path, name: str) -> Path:
    """Named by platform, because different machines may share one home folder."""
    return home / f"{name}-{sys.platform}-{os.uname().machine}"


def ensure_programs(
    folder: Path, programs: Sequence[str], specs: Sequence[str], what: str, advice: str
) -> None:
    """Unless `programs` are in `folder`/bin, install the packages `specs` there."""

    def build(staged: Path) -> None:
        # A process of its own keeps rattler's event loop and native threads out of the user's program.
        script = Path(__file__).with_name("conda_installer.py")
        run_installer([sys.executable, "-P", script, staged, folder, *specs], cwd=staged.parent)

    ensure(folder, [f"bin/{program}" for program in programs], build, what, advice)
