"""A start-up snapshot for the private Node. conda-forge's has none, and compiles itself at each start."""

import hashlib
import math
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from pi_bridge import _os
from pi_bridge._runtime.node import private_folder

# A snapshot serves only under the V8 flags that it was made with.
_FLAGS = (
    "--initial-old-space-size=128",  # loading Pi then needs no full collection
    "--max-semi-space-size=16",  # a small nursery saves a busy worker much memory
    "--heap-growing-percent=60",  # or a large heap may grow fourfold between two collections
    # Ten times the usual, so that code which is only hot while Pi loads is not optimised.
    "--invocation-count-for-maglev=4000",
    "--invocation-count-for-turbofan=30000",
)
# Those that Pi loads, that Node supports in a snapshot, and that read no setting as they load.
_MODULES = ("assert", "crypto", "fs/promises", "os", "stream/promises", "string_decoder", "util", "zlib")
_NAME = f"snapshot-{hashlib.sha256(repr((_FLAGS, _MODULES)).encode()).hexdigest()[:8]}"
_BUILD_SECONDS = 60


def _place(home: Path, node: Path) -> Path | None:
    """It lies in Node's own folder, so it goes when that Node is replaced."""
    folder = private_folder(home)
    return folder / _NAME if node == folder / "bin" / "node" else None


def make_snapshot(home: Path, node: Path) -> None:
    """Make it, unless it is there or the Node is the user's. A failure only costs speed."""
    if not (snapshot := _place(home, node)) or snapshot.exists():
        return
    with (
        suppress(OSError, subprocess.SubprocessError),
        _os.lock(snapshot.with_suffix(".lock"), wait=math.inf, mode=0o666),
    ):
        if not snapshot.exists():
            content = _build(node)
            with _os.replacing(snapshot, durable=True) as file:
                file.write(content)


def _build(node: Path) -> bytes:
    with tempfile.TemporaryDirectory(prefix="pi-bridge-") as scratch:
        Path(scratch, "modules.cjs").write_text("".join(f'require("node:{name}");' for name in _MODULES))
        subprocess.run(
            [node, *_FLAGS, "--snapshot-blob", "blob", "--build-snapshot", "modules.cjs"],
            cwd=scratch,
            env={},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_BUILD_SECONDS,
            check=True,
        )
        return Path(scratch, "blob").read_bytes()


def quick_start(home: Path, node: Path, compile_cache: Path) -> tuple[list[str], Path]:
    """Node's flags for the snapshot, if there is one, and the compile cache that goes with them."""
    if (snapshot := _place(home, node)) and snapshot.exists():
        # V8 rejects code that was compiled on top of another snapshot.
        return [*_FLAGS, "--snapshot-blob", str(snapshot)], compile_cache / _NAME
    return [], compile_cache
