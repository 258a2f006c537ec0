"""Finds a bwrap that works here: the system's if it has overlays, and else a private copy."""

import functools
import json
import os
import re
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from pi_bridge._runtime.conda import conda_folder, ensure_programs
from pi_bridge._runtime.store import find_home, which
from pi_bridge._runtime.versions import ask, at_least
from pi_bridge.errors import SetupError
from pi_bridge.sandbox._network.namespace import listen_inside

# Root would otherwise keep the capabilities to undo the mounts.
ISOLATION = ("--unshare-all", "--cap-drop", "ALL", "--new-session", "--die-with-parent")

_FIRST_WITH_OVERLAYS = "0.11"
_PROBE_SECONDS = 60
_WHOLE_MACHINE = ("--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev")
_NO_NAMESPACES = re.compile("namespace|uid map|RTM_NEW|Operation not permitted|make / slave")
_INSTALL = "run `apt install bubblewrap` or `dnf install bubblewrap`"

_finding = threading.Lock()
_overlays: dict[tuple[Path, int], bool] = {}


def find_bwrap() -> Path:
    """A bwrap that has passed its probe. Blocks, and raises `SetupError`."""
    if sys.platform != "linux":
        raise SetupError("sandbox: Bubblewrap needs Linux.")
    with _finding:
        return _choose(which("bwrap"), find_home())


def has_overlays(program: Path, folder: Path) -> bool:
    """Whether an overlay can keep its changes in this folder, which NFS and another overlay cannot."""
    key = (program, folder.stat().st_dev)
    with _finding:
        if key not in _overlays:
            _overlays[key] = _try_overlay(program, folder)
        return _overlays[key]


def first_process(info: bytes) -> int:
    """The sandbox's first process, from what bwrap wrote to `--info-fd`."""
    return int(json.loads(info)["child-pid"])


def advice(cause: str) -> str:
    fix = (
        "It needs user namespaces. On Ubuntu 23.10 and later, allow them with "
        "`sysctl kernel.apparmor_restrict_unprivileged_userns=0` or an AppArmor profile for bwrap; elsewhere "
        "see user.max_user_namespaces and kernel.unprivileged_userns_clone. Docker refuses them by default."
        if _NO_NAMESPACES.search(cause)
        else "Check that `bwrap --unshare-all --ro-bind / / true` works for this user, "
        "and that it can reach the paths."
    )
    return f"sandbox: bwrap could not start: {cause}\n{fix}"


@functools.cache
def _choose(system: Path | None, home: Path) -> Path:
    if not system:
        _refuse_without_namespaces()
        return _private_copy(home)
    _probe(system)  # where namespaces are refused to this one, they are to any
    if not at_least(ask(home, system, "--version"), _FIRST_WITH_OVERLAYS):
        with suppress(SetupError):
            return _private_copy(home)
    return system


def _private_copy(home: Path) -> Path:
    """Install bwrap from conda-forge, and try it out.

    It may be older than 0.12. `View` leaves no link on the way to a mount point, which those follow.
    """
    folder = conda_folder(home, "bubblewrap")
    ensure_programs(folder, ["bwrap"], [f"bubblewrap >={_FIRST_WITH_OVERLAYS}"], "bubblewrap", _INSTALL)
    program = folder / "bin" / "bwrap"
    _probe(program)
    return program


def _refuse_without_namespaces() -> None:
    """Raise if namespaces are refused, which saves a download that would be of no use."""
    unshare = which("unshare")
    if unshare:
        done = subprocess.run(
            [unshare, "--user", "--map-root-user", "true"], capture_output=True, check=False
        )
        if done.returncode:
            raise SetupError(advice(f"namespaces are refused ({os.fsdecode(done.stderr).strip()})"))


def _probe(program: Path) -> None:
    """Start a sandbox, and listen in its network as the proxy will."""
    with tempfile.TemporaryFile() as info:
        command = [str(program), *ISOLATION, *_WHOLE_MACHINE, "--info-fd", str(info.fileno())]
        try:
            process = subprocess.Popen(
                [*command, "/bin/sh", "-c", "echo; read _"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[info.fileno()],
            )
        except OSError as error:
            raise SetupError(advice(str(error))) from None
        assert process.stdout and process.stderr
        watchdog = threading.Timer(_PROBE_SECONDS, process.kill)
        watchdog.start()
        with process:
            try:
                if not process.stdout.readline():
                    raise SetupError(
                        advice(os.fsdecode(process.stderr.read()).strip() or "it gave no answer")
                    )
                info.seek(0)
                [listener], _ = listen_inside(first_process(info.read()), [("127.0.0.1", 0)])
                listener.close()
            finally:
                watchdog.cancel()
                process.kill()


def _try_overlay(program: Path, parent: Path) -> bool:
    with tempfile.TemporaryDirectory(dir=parent) as folder:
        lower, upper, work = (tempfile.mkdtemp(dir=folder) for _ in range(3))
        overlay = ["--overlay-src", lower, "--overlay", upper, work, "/dev/overlay"]
        command = [str(program), *ISOLATION, *_WHOLE_MACHINE, *overlay, "/bin/sh", "-c", ">/dev/overlay/file"]
        with suppress(OSError, subprocess.TimeoutExpired):
            subprocess.run(command, capture_output=True, timeout=_PROBE_SECONDS, check=False)
        return os.path.exists(os.path.join(upper, "file"))
