"""Finds a Node that is new enough for Pi."""

import os
import re
from pathlib import Path

from pi_bridge._runtime.conda import conda_folder, ensure_programs
from pi_bridge._runtime.store import which
from pi_bridge._runtime.versions import ask, at_least
from pi_bridge.errors import SetupError

_OLDEST = "22.19"
_PRIVATE_MAJOR = 24
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_ADVICE = f"install Node {_OLDEST} or later with npm, and put it on PATH or name it in PI_BRIDGE_NODE"


def find_node(home: Path) -> tuple[Path, str]:
    """Node and its version: PI_BRIDGE_NODE, else the one on PATH, else a private copy."""
    named = os.environ.get("PI_BRIDGE_NODE")
    if named:
        return _named_node(home, named)
    # A version manager's shim picks a Node by folder and setting, so take the program behind it.
    shim = which("node")
    program = ask(home, shim, "-p", "process.execPath") if shim else ""
    if program:
        version = _version(home, Path(program))
        if version and at_least(version, _OLDEST) and not _bypasses_proxy(version):
            return Path(program), version
    node = private_node(home)
    version = _version(home, node)
    if version:
        return node, version
    raise SetupError(f"{node} does not run here. Delete {node.parents[1]} to install it again, or {_ADVICE}.")


def private_folder(home: Path) -> Path:
    return conda_folder(home, f"node-{_PRIVATE_MAJOR}")


def private_node(home: Path) -> Path:
    folder = private_folder(home)
    ensure_programs(folder, ["node", "npm"], [f"nodejs {_PRIVATE_MAJOR}.*"], "Node", _ADVICE)
    return folder / "bin" / "node"


def _named_node(home: Path, named: str) -> tuple[Path, str]:
    node = which(os.path.expanduser(named))
    version = _version(home, node) if node else None
    if node is None:
        problem = "is not a program"
    elif version is None:
        problem = "does not answer `--version` as Node does"
    elif not at_least(version, _OLDEST):
        problem = f"is Node {version}"
    elif _bypasses_proxy(version):
        problem = f"is Node {version}, which would bypass your proxy (22.21 and 24 do not)"
    else:
        return node, version
    raise SetupError(
        f"PI_BRIDGE_NODE={named} {problem}. Set it to the `node` program of Node {_OLDEST} or later, "
        "or run `unset PI_BRIDGE_NODE` and pi-bridge finds or installs one."
    )


def _bypasses_proxy(version: str) -> bool:
    """Whether a proxy is set, and this Node is from before NODE_USE_ENV_PROXY."""
    honours = at_least(version, "22.21" if version.startswith("22.") else "24")
    return not honours and any(os.environ.get(name) for name in _PROXIES)


def _version(home: Path, node: Path) -> str | None:
    match = re.match(r"v(\d+\.\d+\.\d+)", ask(home, node, "--version"))
    return match[1] if match else None
