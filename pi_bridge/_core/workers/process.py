"""A worker as the operating system sees it: a process, a socket, a temp folder and what it printed."""

import os
import signal
import socket
import subprocess
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import trio

from pi_bridge._core.workers.ownership import VARIABLE, Marks
from pi_bridge._runtime import Runtime
from pi_bridge._workspace.files import remove
from pi_bridge.errors import SetupError

_TAIL_BYTES = 8 * 1024
_NODE_FLAGS = ("--no-warnings",)
# Node keeps low descriptors from its children, and nothing prints to number 3 by accident.
_FRAMES_ON_THREE = ("/bin/sh", "-c", 'exec "$@" 3<&0 0</dev/null', "pi-bridge")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
_INHERITED = ("PATH", "HOME", "LANG", "TZ", "LD_LIBRARY_PATH", "NODE_EXTRA_CA_CERTS", *_PROXIES)

_sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_sockets() -> None:
    """A forked child that held them would keep the workers from seeing this process die."""
    for inherited in list(_sockets):
        inherited.close()


os.register_at_fork(after_in_child=_close_sockets)


class Process:
    def __init__(self, child: trio.Process, frames: socket.socket, temp: Path, marks: Marks) -> None:
        self.pid, self.socket, self.marks = child.pid, frames, marks
        self._child, self._temp = child, temp
        self._parent = os.getpid()
        self._tail = b""

    @classmethod
    async def start(cls, runtime: Runtime) -> "Process":
        marks = Marks()
        temp = ours = None
        try:
            temp = Path(tempfile.mkdtemp(prefix="pi-bridge-")).resolve()
            ours, theirs = socket.socketpair()
            _sockets.update((ours, theirs))
            arguments = (temp, runtime.pi, marks.method, marks.block[0], len(marks.block))
            with theirs, trio.CancelScope(shield=True):
                child = await trio.lowlevel.open_process(
                    [*_FRAMES_ON_THREE, *map(str, (runtime.node, *_NODE_FLAGS, runtime.worker, *arguments))],
                    stdin=theirs.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    cwd=temp,
                    env=_environment(runtime, temp, marks),
                    start_new_session=True,
                )
        except OSError as error:
            if ours:
                ours.close()
            if temp:
                temp.rmdir()
            raise SetupError(f"Cannot start a worker: {error}") from error
        marks.mark_worker(child.pid)
        ours.setblocking(False)
        return cls(child, ours, temp, marks)

    @property
    def output(self) -> str:
        return self._tail.decode(errors="replace").strip()

    @property
    def is_suspended(self) -> bool:
        with suppress(OSError):  # out of descriptors
            import psutil

            with suppress(psutil.Error):
                status = psutil.Process(self.pid).status()
                return status in (psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP)
        return False

    @trio.lowlevel.enable_ki_protection
    async def collect_output(self) -> None:
        assert self._child.stdout
        async for chunk in self._child.stdout:
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]

    async def exited(self) -> int:
        return await self._child.wait()

    def kill(self) -> None:
        self._child.kill()

    async def end(self, grace: float) -> int:
        """Let it exit, or kill it after `grace` seconds; then remove all that it left. Returns its status."""
        if os.getpid() != self._parent:  # a forked child is collecting its copy of the parent's tasks
            return 0
        with trio.CancelScope(shield=True):
            if grace:  # at end of input it removes its tasks' workspaces, which a recovery still needs
                with suppress(OSError):
                    self.socket.shutdown(socket.SHUT_WR)
                with trio.move_on_after(grace):
                    await self.exited()
            self.kill()
            status = await self.exited()
            self.socket.close()
            await self.marks.sweep(self.marks.block)
            with trio.move_on_after(0.2):
                await self.collect_output()
            assert self._child.stdout
            await self._child.stdout.aclose()
        with suppress(OSError, RecursionError):
            remove(self._temp)
        return status


def describe_exit(status: int) -> str:
    with suppress(ValueError):
        return f"was killed by {signal.Signals(-status).name}"
    return f"exited with status {status}"


def _environment(runtime: Runtime, temp: Path, marks: Marks) -> dict[str, str]:
    """Only what Node needs. Keys and the agents' variables travel in frames, session by session."""
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    if certificates := os.environ.get("SSL_CERT_FILE"):
        env.setdefault("NODE_EXTRA_CA_CERTS", certificates)
    if any(env.get(name) for name in _PROXIES):
        exempt = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ""
        exempt = "*" if exempt == "*" else f"localhost,127.0.0.1,[::1],{exempt}".rstrip(",")
        env |= {"NODE_USE_ENV_PROXY": "1", "NO_PROXY": exempt}
    if marks.method == "environment":
        env[VARIABLE] = str(marks.block[0])
    return env | {
        "TMPDIR": str(temp),
        "PI_CODING_AGENT_DIR": str(temp / "agent"),
        "PI_OFFLINE": "1",
        "NODE_COMPILE_CACHE": str(runtime.compile_cache),
    }
