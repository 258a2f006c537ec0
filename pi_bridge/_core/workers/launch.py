"""Starts a worker's process. Nothing here needs trio, so Node can be loading while Python imports that."""

import os
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from pi_bridge._runtime import Runtime, find_runtime
from pi_bridge._runtime.snapshot import quick_start
from pi_bridge._workspace.files import remove
from pi_bridge.errors import SetupError
from pi_bridge.sandbox._processes import reaper
from pi_bridge.sandbox._processes.marks import Marks

_NODE_FLAGS = ("--no-warnings",)
# A smaller nursery saves a busy worker much memory. But any V8 flag voids the code cache that is built
# into Node, so a worker for one session starts sooner without it.
_SHARED_FLAGS = ("--max-semi-space-size=16",)
# Node keeps low descriptors from its children, and nothing prints to number 3 by accident.
_FRAMES_ON_THREE = ("/bin/sh", "-c", 'exec "$@" 3<&0 0</dev/null', "pi-bridge")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_INHERITED = ("PATH", "HOME", "LANG", "TZ", "LD_LIBRARY_PATH", "NODE_EXTRA_CA_CERTS", *_PROXIES)

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_sockets() -> None:
    """Close the workers' sockets in a forked child, or they would not see this process die."""
    for inherited in list(_sockets):
        inherited.close()


os.register_at_fork(after_in_child=_close_sockets)


class Launched(NamedTuple):
    child: subprocess.Popen[bytes]
    frames: socket.socket
    temp: Path
    marks: Marks
    registered: ExitStack
    """Closing it tells the reaper that nothing of this worker is left."""


_early: list[Launched] = []
os.register_at_fork(after_in_child=_early.clear)


@contextmanager
def head_start() -> Iterator[None]:
    """For a block that imports the core and then launches a worker: that worker starts now."""
    if "trio" in sys.modules:
        yield
        return
    try:
        with suppress(OSError):  # the block will meet it too, and explain it
            _early.append(_spawn(find_runtime()))
        yield
    finally:
        unused = _take_early()
        if unused:
            with unused.child, unused.frames:
                unused.child.kill()
            remove(unused.temp)
            unused.registered.close()


def launch(runtime: Runtime, *, shared: bool) -> Launched:
    return _spawn(runtime, shared=True) if shared else _take_early() or _spawn(runtime)


def _take_early() -> Launched | None:
    try:
        return _early.pop()  # in one step, as two threads may ask
    except IndexError:
        return None


def _spawn(runtime: Runtime, *, shared: bool = False) -> Launched:
    flags, compile_cache = quick_start(runtime.home, runtime.node, runtime.compile_cache)
    if shared and not flags:
        flags = [*_SHARED_FLAGS]
    marks = Marks()
    registered = ExitStack()
    temp = ours = None
    try:
        temp = Path(tempfile.mkdtemp(prefix="pi-bridge-")).resolve()
        registered.callback(reaper.remove_folder(temp).cancel)
        registered.callback(reaper.register(partial(marks.reap, 0)).cancel)
        ours, theirs = socket.socketpair()
        _sockets.update((ours, theirs))
        command = (runtime.node, *_NODE_FLAGS, *flags, runtime.worker, temp, runtime.pi)
        with theirs:
            child = subprocess.Popen(
                [*_FRAMES_ON_THREE, *map(str, command)],
                bufsize=0,
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                cwd=temp,
                env=_environment(compile_cache, temp, marks),
                start_new_session=True,
            )
    except OSError as error:
        if ours:
            ours.close()
        if temp:
            temp.rmdir()
        registered.close()
        raise SetupError(f"Cannot start a worker: {error}") from error
    marks.mark_owner(child.pid)
    ours.setblocking(False)
    return Launched(child, ours, temp, marks, registered)


def _environment(compile_cache: Path, temp: Path, marks: Marks) -> dict[str, str]:
    """Only what Node needs. Keys and the agents' variables travel in frames, session by session."""
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    certificates = os.environ.get("SSL_CERT_FILE")
    if certificates:
        env.setdefault("NODE_EXTRA_CA_CERTS", certificates)
    if any(env.get(name) for name in _PROXIES):
        exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        exempt = "*" if exempt == "*" else f"localhost,127.0.0.1,[::1],{exempt}".rstrip(",")
        env |= {"NODE_USE_ENV_PROXY": "1", "NO_PROXY": exempt}
    env |= marks.variables(marks.block[0])
    return env | {
        "TMPDIR": str(temp),
        "PI_CODING_AGENT_DIR": str(temp / "agent"),
        "PI_OFFLINE": "1",
        "NODE_COMPILE_CACHE": str(compile_cache),
        # Each of glibc's arenas costs memory.
        "MALLOC_ARENA_MAX": "1",
    }
