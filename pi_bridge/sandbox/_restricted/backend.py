"""An environment whose commands run on this machine as it is, under the rules of Landlock or Seatbelt."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from pi_bridge._threads import off_loop
from pi_bridge.errors import ExecError, SetupError
from pi_bridge.sandbox._backend import Context, Variables, quote
from pi_bridge.sandbox._host.backend import bash
from pi_bridge.sandbox._local.backend import ConfiningBackend
from pi_bridge.sandbox._local.base import LocalSandbox
from pi_bridge.sandbox._local.paths import resolved
from pi_bridge.sandbox._restricted.rules import Rules, rules_of, system_rules
from pi_bridge.sandbox._shell.connection import ShellConnection
from pi_bridge.types import Process

Popen = Callable[..., subprocess.Popen[bytes]]
"""It takes the rules, and then what `subprocess.Popen` does."""

_PROBE_SECONDS = 60


def probe(popen: Popen) -> None:
    """Raise `SetupError` unless a command can write where it may, and neither read nor write elsewhere."""
    with tempfile.TemporaryDirectory() as allowed, tempfile.NamedTemporaryFile() as other:
        script = 'echo >"$1/file" && ! cat "$2" && ! echo >"$2"'
        rules = system_rules() | {resolved(tempfile.gettempdir()): "hide", resolved(allowed): "write"}
        try:
            command = [bash(), "--norc", "-c", script, "probe", allowed, other.name]
            with popen(rules, command, stdin=subprocess.DEVNULL, stderr=subprocess.PIPE, cwd="/") as process:
                try:
                    errors = process.communicate(timeout=_PROBE_SECONDS)[1]
                finally:
                    process.kill()
        except (OSError, subprocess.TimeoutExpired) as error:
            raise SetupError(f"sandbox: it could not start a command: {error}") from None
    if process.returncode:
        raise SetupError(f"sandbox: it did not confine a command as asked. {os.fsdecode(errors).strip()}")


class RestrictedBackend(ConfiningBackend):
    _rules: Rules

    def __init__(self, context: Context, options: LocalSandbox, popen: Popen) -> None:
        super().__init__(context, options)
        self._popen = popen
        self.cwd, self.ours_inside = str(context.cwd), str(self.ours)
        self.home, self.temp = str(context.folder / "home"), str(context.folder / "tmp")
        # Started through this link, our shells have a name that an agent's `pkill bash` does not match.
        self._shell = self.ours / "pi-bridge"

    @property
    def job_functions(self) -> str:
        """Commands get bash under its own name."""
        return f"{super().job_functions}\nBASH={quote(bash())}"

    async def start(self) -> None:
        await off_loop(self._prepare)
        try:
            await self.control()
        except ExecError as error:
            raise SetupError(f"sandbox: {type(self.options).__name__} could not start: {error}") from None
        if self.options.network is not True:
            await self.open_gateway(self.options.network or (), None)

    async def stop(self, *, keep: bool) -> None:
        await self.end_processes()
        await super().stop(keep=keep)

    async def connect_control(self) -> ShellConnection:
        popen = partial(self._popen, self._rules)
        return ShellConnection.spawn(
            [str(self._shell), "--norc"], cwd=Path("/"), env=self.shell_variables, popen=popen
        )

    def variables(self, named: Variables, inherited: Mapping[str, str]) -> Variables:
        """Return a command's variables, without those that lead to the user's home folder, out of reach."""
        theirs = {
            name: None
            for name, value in inherited.items()
            if (name == "HOME" or name.startswith("XDG_")) and value == os.environ.get(name)
        }
        variables = {**super().variables(named, inherited), **theirs}
        return {**variables, "HOME": variables["HOME"] or self.home}

    async def _list_processes(self) -> list[Process]:
        return self.context.marks.describe(self.context.mark)

    async def _kill_processes(self) -> None:
        await self.context.marks.sweep((self.context.mark,))

    def _prepare(self) -> None:
        self.make_folders()
        self._shell.symlink_to(bash())
        self._rules = rules_of(self.context, self.options, self.visible)
        if not self.context.resumed:
            self._link_toolchains()

    def _link_toolchains(self) -> None:
        """Link the user's toolchains into the sandbox's home folder.

        A version manager looks for its installations in the home folder, which is now another.
        """
        home = Path(os.path.expanduser("~"))
        for folder in sorted(self.visible.toolchains):
            if home in folder.parents:
                link = resolved(self.home) / folder.relative_to(home)
                with suppress(FileExistsError):
                    if resolved(link) == link:  # or it would be made in the user's own
                        link.parent.mkdir(parents=True, exist_ok=True)
                        link.symlink_to(folder)
