"""The folder of private copies. A copy is built aside and renamed into place, so it is whole or absent."""

import math
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import platformdirs

from pi_bridge import _os
from pi_bridge.errors import SetupError

_INSTALL_SECONDS = 900


class InstallerError(Exception):
    """An installer failed. The text is its own explanation."""


def find_home() -> Path:
    home = os.environ.get("PI_BRIDGE_HOME")
    if home:
        return Path(home).expanduser().absolute()
    return platformdirs.user_cache_path("pi-bridge")


def which(program: str) -> Path | None:
    found = shutil.which(program)
    return Path(found).absolute() if found else None


def ensure(folder: Path, files: Sequence[str], build: Callable[[Path], None], what: str, advice: str) -> None:
    """Unless `folder` holds `files`, have `build` fill an empty folder that then takes its place."""

    def installed() -> bool:
        return all(os.path.exists(folder / name) for name in files)

    if installed():
        return
    if os.environ.get("PI_BRIDGE_OFFLINE", "").lower() not in ("", "0", "false", "no"):
        raise SetupError(
            f"{what} is needed, and PI_BRIDGE_OFFLINE forbids downloading it. "
            f"Run `pi-bridge setup` once without PI_BRIDGE_OFFLINE, or {advice}."
        )
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with _os.lock(folder.with_name(f"{folder.name}.lock"), wait=math.inf, mode=0o666):
            if not installed():
                print(f"pi-bridge: installing {what} in {folder}", file=sys.stderr, flush=True)
                _replace(folder, build)
    except InstallerError as error:
        raise SetupError(
            f"Could not install {what}. Check the network and run `pi-bridge setup`, or {advice}.\n{error}"
        ) from None
    except OSError as error:
        raise SetupError(
            f"Could not install {what} in {folder.parent}: {error}. "
            f"Set PI_BRIDGE_HOME to a writable folder with 500 MB free, or {advice}."
        ) from error


def _replace(folder: Path, build: Callable[[Path], None]) -> None:
    prefix = f"{folder.name}.partial-"
    _remove(folder, *folder.parent.glob(f"{prefix}*"))
    # A new name each time: the installer of a killed process may still be writing to the last one.
    with tempfile.TemporaryDirectory(prefix=prefix, dir=folder.parent, ignore_cleanup_errors=True) as scratch:
        staged = Path(scratch, folder.name)
        staged.mkdir()
        build(staged)
        staged.rename(folder)
    _remove(*folder.parent.glob(f"{prefix}*"))  # what such an installer wrote meanwhile


def _remove(*folders: Path) -> None:
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)


def run_installer(command: Sequence[str | Path], cwd: Path, env: Mapping[str, str] | None = None) -> None:
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=_INSTALL_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InstallerError(str(error)) from error
    if done.returncode:
        name = Path(command[0]).name
        raise InstallerError(f"{name} ended with status {done.returncode}: {done.stdout.strip()[-2000:]}")
