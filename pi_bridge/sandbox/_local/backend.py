"""What the kinds that confine an agent on this machine have in common.

Only the control shell is started from outside. It forks each job, so all of an environment's commands are
in one and the same sandbox.
"""

import itertools
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

from pi_bridge.sandbox._backend import Context, Job, JobExit, Output, Variables
from pi_bridge.sandbox._local.base import LocalSandbox
from pi_bridge.sandbox._local.jobs import ForkedJob
from pi_bridge.sandbox._local.visible import Visible, find_visible
from pi_bridge.sandbox._network.gateway import Gateway
from pi_bridge.sandbox._shell.control import ControlledBackend
from pi_bridge.sandbox._shell.output import OutputPipes, relay
from pi_bridge.sandbox._shell.scripts import functions, marking, running


class ConfiningBackend(ControlledBackend):
    visible: Visible
    ours_inside: str
    """Where commands see `ours`, which they cannot change."""

    def __init__(self, context: Context, options: LocalSandbox) -> None:
        super().__init__(context)
        self.options = options
        self.writable = (context.cwd, *options.write)
        self.host_folder = context.cwd
        self.ours = context.folder / "ours"
        """The folder of the named pipes, and of the programs that pi-bridge brings."""
        self._gateway: Gateway | None = None
        self._jobs = itertools.count()
        self._outputs = OutputPipes(context.spawn)

    @property
    def job_functions(self) -> str:
        return functions("jobs.sh", __package__)

    @property
    def shell_variables(self) -> dict[str, str]:
        """All that the control shell is started with."""
        return {"PATH": f"/usr/bin:/bin:{self.context.variables.get('PATH', '')}"}

    def make_folders(self) -> None:
        """Make the sandbox's own folders, and find what it shows of this machine. It blocks."""
        context = self.context
        shutil.rmtree(self.ours, ignore_errors=True)
        for name in ("tmp", "home", "ours", "ours/pipes"):
            (context.folder / name).mkdir(exist_ok=True)
        is_new = context.fresh and not context.original
        self.visible = find_visible(context.variables, context.original or context.cwd, is_new=is_new)
        if not context.resumed:
            self.visible.write_settings(context.folder / "home")

    async def open_gateway(self, hosts: Iterable[str], pid: int | None) -> None:
        """Serve the proxy in this process's network namespace, or else on this machine's loopback."""
        gateway = Gateway(hosts, self.visible.mirrors, {**os.environ, **self.context.variables})
        await gateway.listen(pid)
        self._gateway, self.refused = gateway, gateway.proxy.refused
        self.context.spawn(gateway.serve)

    async def stop(self, *, keep: bool) -> None:
        if self._gateway:
            self._gateway.close()
        await super().stop(keep=keep)
        self._outputs.close()

    def variables(self, named: Variables, inherited: Mapping[str, str]) -> Variables:
        # A mirror's variable is inherited without its credentials, unless the user names it.
        public = {name: value for name, value in self.visible.variables.items() if name not in named}
        proxy = self._gateway.variables if self._gateway else {}
        return {"PATH": None, "TMPDIR": self.temp, "HOME": self.home, **inherited, **public, **proxy}

    async def program(self, name: str, host_path: Path) -> str:
        shown = self.ours / name
        if not shown.exists():
            try:
                shown.hardlink_to(host_path.resolve())
            except OSError:
                shutil.copy(host_path, shown)
        return f"{self.ours_inside}/{name}"

    async def _exec(self, job: Job, output: Output) -> JobExit:
        await self.control()
        name = f"pipes/{next(self._jobs)}"
        forked = ForkedJob(job, marking(self.context), running(job, self.temp), self.ask)
        await forked.start(f"{self.ours}/{name}", f"{self.ours_inside}/{name}")
        try:
            return await relay(forked.output, output, forked.wait)
        finally:
            self._outputs.drain(forked.output)
