"""One bwrap for the whole environment, so that its commands share their processes, /tmp and loopback.

The control shell is its first process. So that cannot be killed from inside, and when its input ends the
kernel ends all the rest.
"""

import io
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from pi_bridge import _os
from pi_bridge._threads import off_loop
from pi_bridge.errors import ExecError, SetupError
from pi_bridge.sandbox._backend import Context
from pi_bridge.sandbox._bubblewrap.installs import Installs, state_of
from pi_bridge.sandbox._bubblewrap.program import ISOLATION, advice, find_bwrap, first_process, has_overlays
from pi_bridge.sandbox._bubblewrap.view import View
from pi_bridge.sandbox._host.backend import bash
from pi_bridge.sandbox._local.backend import ConfiningBackend
from pi_bridge.sandbox._local.base import LocalSandbox, say_once
from pi_bridge.sandbox._network.rules import Destination
from pi_bridge.sandbox._shell.connection import ShellConnection

# /dev is always the sandbox's own, whatever else the user shows. This folder is read-only inside.
_OURS = "/dev/.pi-bridge"
_NO_OVERLAYS = (
    "This sandbox has no overlays, so an install outside the working folder fails with 'Read-only file "
    "system'. They need bubblewrap 0.11, Linux 5.11, and a local disk for TMPDIR and PI_BRIDGE_HOME."
)


class BubblewrapBackend(ConfiningBackend):
    ours_inside = _OURS
    _installs: Installs

    def __init__(self, context: Context, options: LocalSandbox) -> None:
        super().__init__(context, options)
        # A workspace may be shown under /tmp, and must survive the emptying of TMPDIR.
        self.temp = "/tmp/tmp" if context.fresh else "/tmp"
        self._command: list[str] = []
        self._passed: list[int] = []
        self._mounts: io.FileIO | None = None

    async def start(self) -> None:
        program, mounts = await off_loop(self._prepare)
        network = self.options.network
        with tempfile.TemporaryFile() as info:
            self._passed = [info.fileno()]
            sharing = ["--share-net"] if network is True else []
            self._command = [str(program), *ISOLATION, *sharing, "--info-fd", str(info.fileno()), *mounts]
            try:
                await self.control()
            except ExecError as error:
                raise SetupError(advice(str(error).removeprefix("bwrap did not run the command: "))) from None
            info.seek(0)
            pid = first_process(info.read())
        # Unmounting an overlay flushes its whole disk. This puts that off until the copy has been removed.
        with suppress(OSError):
            self._mounts = _os.private(os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY), "r")
            self.context.until_removed.enter_context(self._mounts)
        if isinstance(network, tuple):
            await self.open_gateway(network, pid)

    async def stop(self, *, keep: bool) -> None:
        if keep and self._mounts:  # the next sandbox will mount the same layers
            self._mounts.close()
        await super().stop(keep=keep)

    async def note_baseline(self) -> None:
        await off_loop(self._installs.note_baseline)

    async def changed_elsewhere(self) -> list[str]:
        return await off_loop(self._installs.changed)

    async def outside_state(self) -> object:
        network = self.options.network
        hosts = map(Destination.parse, network) if isinstance(network, tuple) else ()
        if self.options.write or network is True or any(host.is_loopback for host in hosts):
            return None  # commands can change this machine
        folder = self.context.folder
        places = [folder / "home", folder / "tmp", *folder.glob("layers/*")]
        return await off_loop(lambda: state_of(places)), await self.run("find /dev/shm")

    async def connect_control(self) -> ShellConnection:
        command, self._command = self._command, []
        if not command:
            raise ExecError("The sandbox has ended.")
        return ShellConnection.spawn(
            [*command, "--ro-bind", str(self.ours), _OURS, "--as-pid-1", "--chdir", "/", bash(), "--norc"],
            env=self.shell_variables,
            pass_fds=self._passed,
        )

    def _prepare(self) -> tuple[Path, list[str]]:
        """Make the sandbox's own folders and set its paths. Returns bwrap, and its mounts."""
        context, folder = self.context, self.context.folder
        program = find_bwrap()  # quickly, as this kind has passed its probe
        self.make_folders()
        if context.fresh and not context.resumed:
            (folder / "tmp" / "tmp").mkdir(exist_ok=True)  # which saves the first command a `mkdir`
        overlays = has_overlays(program, folder)
        if not overlays:
            say_once(_NO_OVERLAYS)
        view = View(context, self.options, self.visible, overlays=overlays)
        mounts = view.prepare()
        self.home = str(view.home)
        self.cwd = str(context.inside if view.place and not self.options.host_path else context.cwd)
        # `pip install --user` and its like write to the home folder's `.local`.
        own = {view.home / ".local": folder.resolve() / "home" / ".local"}
        self._installs = Installs(view.layers | own, folder / "installs.json")
        return program, mounts
