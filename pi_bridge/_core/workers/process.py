"""A worker as the operating system sees it: a process, a socket, a temp folder and what it printed."""

import os
import signal
import socket
from contextlib import suppress

import trio

from pi_bridge._core.workers.launch import launch
from pi_bridge._runtime import Runtime
from pi_bridge._workspace.files import remove

_TAIL_BYTES = 8 * 1024
_EXIT_POLL_SECONDS = 0.003


class WorkerProcess:
    def __init__(self, runtime: Runtime, *, shared: bool) -> None:
        self._child, self.socket, self.temp, self.marks, self._registered = launch(runtime, shared=shared)
        assert self._child.stdout
        self.pid, self._printed = self._child.pid, self._child.stdout
        self._parent = os.getpid()
        self._tail = b""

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
        while True:
            await trio.lowlevel.wait_readable(self._printed)
            chunk = self._printed.read(2**16)
            if not chunk:
                return
            self._tail = (self._tail + chunk)[-_TAIL_BYTES:]

    async def exited(self) -> int:
        """Wait for its exit status by polling, which is cheap for a process that is on its way out."""
        while self._child.poll() is None:
            await trio.sleep(_EXIT_POLL_SECONDS)
        return self._child.returncode

    def kill(self) -> None:
        self._child.kill()

    async def end(self, grace: float) -> int:
        """Let it exit, or kill it after `grace` seconds; then remove all that it left. Returns its status."""
        if os.getpid() != self._parent:  # a forked child is collecting its copy of the parent's tasks
            return 0
        with trio.CancelScope(shield=True):
            if grace:
                with suppress(OSError):  # it has closed its end already
                    self.socket.shutdown(socket.SHUT_WR)  # which tells it to exit
                with trio.move_on_after(grace):
                    await self.exited()
            self.kill()
            status = await self.exited()
            self.socket.close()
            await self.marks.sweep(self.marks.block)
            with trio.move_on_after(0.2):
                await self.collect_output()
            self._printed.close()
        with suppress(OSError, RecursionError):  # a temp folder that stays is no reason to fail a close
            remove(self.temp)
        self._registered.close()
        return status


def describe_exit(status: int) -> str:
    try:
        return f"was killed by {signal.Signals(-status).name}"
    except ValueError:
        return f"exited with status {status}"
