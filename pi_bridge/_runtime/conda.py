"""Private copies of programs from conda-forge."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from pi_bridge._runtime.store import ensure, run_installer


def conda_folder(home: Path, name: str) -> Path:
    """Return a program's folder. It is named by platform, because machines may share a home folder."""
    return home / f"{name}-{sys.platform}-{os.uname().machine}"


def _install_requirements(requirements: Path, target: Path) -> None:
    """Fetch py-rattler for this install alone, since it is larger than all other dependencies together."""
    options = ["--require-hashes", "--only-binary=:all:", "--no-deps", "--no-compile", "--no-user", "--quiet"]
    run_installer(
        [sys.executable, "-m", "pip", "install", *options, "--target", target, "-r", requirements],
        cwd=target.parent,
        env={**os.environ, "PIP_REQUIRE_VIRTUALENV": "0", "PIP_DISABLE_PIP_VERSION_CHECK": "1"},
    )


def ensure_programs(
    folder: Path, programs: Sequence[str], specs: Sequence[str], what: str, advice: str
) -> None:
    """Unless `programs` are in `folder`/bin, install the packages `specs` there."""

    def build(staged: Path) -> None:
        script, library = Path(__file__).with_name("conda_installer.py"), staged.with_name("library")
        _install_requirements(script.with_suffix(".txt"), library)
        # A process of its own keeps rattler's event loop and native threads out of the user's program.
        command: list[str | Path] = [sys.executable, "-P", script, staged, folder, *specs]
        run_installer(command, cwd=staged.parent, env={**os.environ, "PYTHONPATH": str(library)})

    ensure(folder, [f"bin/{program}" for program in programs], build, what, advice)
