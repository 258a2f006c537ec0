"""Finds Pi's package."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from pi_bridge._runtime.node import private_node
from pi_bridge._runtime.store import ensure, run_installer, which
from pi_bridge._runtime.versions import at_least
from pi_bridge.errors import SetupError

NODE_BRIDGE = Path(__file__).resolve().parents[2] / "node_bridge"
_PACKAGE = "@earendil-works/pi-coding-agent"
_OLDEST = "1.1.0"  # the first with every part of the SDK that the worker uses


def find_pi(home: Path, node: Path) -> tuple[Path, str]:
    """Pi's folder and version: PI_BRIDGE_PI, else a global install of our version, else a private copy."""
    pinned: str = json.loads((NODE_BRIDGE / "package.json").read_bytes())["dependencies"][_PACKAGE]
    named = os.environ.get("PI_BRIDGE_PI")
    if named:
        return _named_pi(named, pinned)
    for folder in _global_folders(node):
        if _version(folder) == pinned:
            return folder, pinned
    return _private_pi(home, node, pinned), pinned


def _named_pi(named: str, pinned: str) -> tuple[Path, str]:
    folder = Path(named).expanduser().absolute()
    version = _version(folder)
    if version and at_least(version, _OLDEST):
        return folder, version
    problem = f"is Pi {version}, which is too old" if version else f"has no package.json of {_PACKAGE}"
    raise SetupError(
        f"PI_BRIDGE_PI={named} {problem}. Set it to the folder node_modules/{_PACKAGE} of Pi {pinned}, "
        "or run `unset PI_BRIDGE_PI` and pi-bridge finds or installs it."
    )


def _global_folders(node: Path) -> Iterator[Path]:
    """Where `npm install -g` may have put Pi. Asking npm would cost a process."""
    command = which("pi")
    if command:
        yield from command.resolve().parents[:3]  # dist/bundle/cli.js
    yield node.parent.parent / "lib" / "node_modules" / _PACKAGE


def _version(folder: Path) -> str | None:
    try:
        manifest = json.loads((folder / "package.json").read_bytes())
        return str(manifest["version"]) if manifest["name"] == _PACKAGE else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def _private_pi(home: Path, node: Path, version: str) -> Path:
    def build(staged: Path) -> None:
        for name in ("package.json", "package-lock.json"):
            shutil.copyfile(NODE_BRIDGE / name, staged / name)
        run_npm(home, node, staged)

    lock = hashlib.sha256((NODE_BRIDGE / "package-lock.json").read_bytes()).hexdigest()[:8]
    folder = home / f"pi-{version}-{lock}"
    package = f"node_modules/{_PACKAGE}"
    advice = f"run `npm install -g {_PACKAGE}@{version}`"
    ensure(folder, [f"{package}/package.json", f"{package}/dist/index.js"], build, f"Pi {version}", advice)
    return folder / package


def run_npm(home: Path, node: Path, folder: Path) -> None:
    """Install exactly what the lock file in `folder` names, and run none of it."""
    npm = which(str(node.with_name("npm"))) or private_node(home).with_name("npm")
    path = os.pathsep.join([str(npm.parent), *os.get_exec_path()])
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--prefer-offline"]
    run_installer([npm, "ci", *options], cwd=folder, env={**os.environ, "PATH": path})
