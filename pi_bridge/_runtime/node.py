"""Finds a Node that is new enough for Pi."""

import contextlib
import hashlib
import os
import re
import subprocess
import tempfile
from pathlib import Path

from pi_bridge._runtime.conda import conda_folder, ensure_programs
from pi_bridge._runtime.store import which
from pi_bridge.errors import SetupError

_OLDEST = "22.19"
_PRIVATE_MAJOR = 24
_ADVICE = f"install Node {_OLDEST} or later with npm, and put it on PATH or name it in PI_BRIDGE_NODE"


def find_node(home: Path) -> tuple[Path, str]:
    """Node and its version: PI_BRIDGE_NODE, else the one on PATH, else a private copy."""
    if named := os.environ.get("PI_BRIDGE_NODE"):
        return _named_node(home, named)
    # A version manager's shim picks a Node by folder and setting, so take the program behind it.
    if (shim := which("node")) and (program := _ask(home, shim, "-p", "process.execPath")):
        version = _version(home, Path(program))
        if version and at_least(version, _OLDEST):
            return Path(program), version
    node = private_node(home)
    if version := _version(home, node):
        return node, version
    raise SetupError(f"{node} does not run here. Delete {node.parents[1]} to install it again, or {_ADVICE}.")


def private_node(home: Path) -> Path:
    folder = conda_folder(home, f"node-{_PRIVATE_MAJOR}")
    ensure_programs(folder, ["node", "npm"], [f"nodejs {_PRIVATE_MAJOR}.*"], "Node", _ADVICE)
    return folder / "bin" / "node"


def at_least(version: str, oldest: str) -> bool:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)]

    return numbers(version) >= numbers(oldest)


def _named_node(home: Path, named: str) -> tuple[Path, str]:
    node = which(os.path.expanduser(named))
    if node is None:
        problem = "is not a program"
    elif (version := _version(home, node)) is None:
        problem = "does not answer `--version` as Node does"
    elif not at_least(version, _OLDEST):
        problem = f"is Node {version}"
    else:
        return node, version
    raise SetupError(
        f"PI_BRIDGE_NODE={named} {problem}. Set it to the `node` program of Node {_OLDEST} or later, "
        "or run `unset PI_BRIDGE_NODE` and pi-bridge finds or installs one."
    )


def _version(home: Path, node: Path) -> str | None:
    match = re.match(r"v(\d+\.\d+\.\d+)", _ask(home, node, "--version"))
    return match[1] if match else None


def _ask(home: Path, node: Path, *arguments: str) -> str:
    """What `node` prints, or "" if it fails. An answer is remembered until the program's file changes."""
    try:
        file = node.stat()
    except OSError:
        return ""
    question = repr((os.path.realpath(node), file.st_mtime_ns, file.st_size, arguments))
    memo = home / "node-answers" / hashlib.sha256(question.encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):
        return os.fsdecode(memo.read_bytes())
    try:
        answer = subprocess.run(
            [node, *arguments],
            env={**os.environ, "NODE_OPTIONS": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=True,
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
    with contextlib.suppress(OSError):  # a read-only home only costs asking again
        memo.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=memo.parent, delete=False) as draft:
            draft.write(answer)
        os.replace(draft.name, memo)
    return os.fsdecode(answer)
