"""Finds Node, Pi, git and the search tools, and installs private copies of those that are missing.

Everything here blocks, and is safe from any number of threads and processes. Once the programs have
been found, finding them again starts no process and imports no installer.
"""

from pathlib import Path

import attrs

from pi_bridge._runtime.git import find_git
from pi_bridge._runtime.node import find_node
from pi_bridge._runtime.pi import NODE_BRIDGE, find_pi
from pi_bridge._runtime.search import find_search_tools
from pi_bridge._runtime.snapshot import make_snapshot
from pi_bridge._runtime.store import find_home

__all__ = ["Runtime", "find_git", "find_runtime", "find_search_tools"]


@attrs.frozen(kw_only=True)
class Runtime:
    """What a worker runs on.

    Attributes:
        node: The `node` program.
        node_version: Its version.
        pi: The folder of Pi's package.
        pi_version: Its version.
        worker: The script that a worker runs.
        compile_cache: Where Node keeps compiled code.
        home: The folder of pi-bridge's private copies.
    """

    node: Path
    node_version: str
    pi: Path
    pi_version: str
    worker: Path
    compile_cache: Path
    home: Path


def find_runtime() -> Runtime:
    """Find Node and Pi, and install a private copy of one that is missing. Blocks.

    Returns:
        Their places and versions.

    Raises:
        SetupError: One is missing and cannot be installed. The message says what to do.
    """
    home = find_home()
    node, node_version = find_node(home)
    pi, pi_version = find_pi(home, node)
    make_snapshot(home, node)
    return Runtime(
        node=node,
        node_version=node_version,
        pi=pi,
        pi_version=pi_version,
        worker=NODE_BRIDGE / "main.js",
        compile_cache=home / "compile-cache",
        home=home,
    )
