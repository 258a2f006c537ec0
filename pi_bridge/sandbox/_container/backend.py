"""An environment in a container of its own, which is reached through the engine's `exec`."""

import logging
import os
import posixpath
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import trio

from pi_bridge.errors import ExecError, ImageError, SetupError, WorkspaceError
from pi_bridge.sandbox._backend import NOT_A_PROJECT, Backend, Context, Output, ScriptError, Variables, quote
from pi_bridge.sandbox._container import images, mcp, ownership, resources
from pi_bridge.sandbox._container.arguments import run_arguments
from pi_bridge.sandbox._container.compose.plan import ComposePlan
from pi_bridge.sandbox._container.compose.project import Project
from pi_bridge.sandbox._container.engine import KEPT_OUTPUT, EngineError, find_engine, in_thread
from pi_bridge.sandbox._container.lifetime import Lifetime
from pi_bridge.sandbox._container.network import Network
from pi_bridge.sandbox._container.reach import check_reach
from pi_bridge.sandbox._container.record import ContainerRecord, Mode
from pi_bridge.sandbox._container.services import Starter
from pi_bridge.sandbox._container.shells import ROOT, ExecBackend, ServiceBackend
from pi_bridge.sandbox._container.sidecars import Sidecars
from pi_bridge.types._resources import Resources

if TYPE_CHECKING:
    from pi_bridge.sandbox import Container

_MOST_NAMED = 20
_STAMP = "/.pi-bridge-baseline"
_NOT_WORK = ("/dev", "/proc", "/run", "/sys", "/tmp", "/var/cache", "/var/log", "/var/tmp")
_PROBE_PAUSE_SECONDS, _PROBE_SECONDS = 1, 10
_NO_ADDRESSES = ("non-overlapping IPv4 address pool", "address pools have been fully subnetted")

_cannot_run: set[tuple[str, Path]] = set()
"""The images in which a search program of this machine's was tried in vain."""


class ContainerBackend(ExecBackend):
    resources: Resources
    _record: ContainerRecord
    _network: Network
    _sidecars: Sidecars

    def __init__(self, context: Context, container: "Container") -> None:
        super().__init__(context)
        self._container = container
        self._lifetime: Lifetime | None = None
        self._exists = False
        self._services: dict[str, ServiceBackend] = {}

    async def start(self) -> None:
        await (self._restart() if self.context.resumed else self._create())
        self._exists, self.image_id, self.resources = True, self._record.image, self._record.limits
        try:
            await self._enter()
            if self.context.resumed:
                await self._backdate_engine_files()
        except (ExecError, ScriptError) as error:
            raise await in_thread(partial(self._why_unusable, error)) from None
        await self._network.serve()
        if self.engine.is_podman and len(self._record.services) > 1:
            await check_reach(self, self.engine, self._record.services, self._container.service)

    async def stop(self, *, keep: bool) -> None:
        for service in self._services.values():
            await service.stop(keep=keep)
        await super().stop(keep=keep)
        lifetime = self._lifetime
        if lifetime:
            self._lifetime = None
            await self._network.close()
            try:
                await lifetime.end(
                    keep=keep, is_alone=not (self._record.services or self._sidecars.were_used)
                )
            except (EngineError, OSError) as error:
                if self._exists:
                    text = "The container %s may be left over, for `pi-bridge clean` to remove: %s"
                    logging.getLogger("pi_bridge").warning(text, self.name, error)

    def service(self, name: str) -> Backend:
        services = self._record.services
        if name == self._container.service:
            return self
        if name not in services:
            known = ", ".join(services or [self._container.service])
            raise ValueError(f"service must be one of {known}, not {name!r}")
        return self._services.setdefault(name, ServiceBackend(self.context, self.engine, services[name]))

    async def set_network(self, mode: Mode) -> None:
        if not self._container.dynamic_network:
            return await super().set_network(mode)
        is_rewired = (mode is True) != (self._network.mode is True)
        try:
            await self._network.set(mode)
        finally:
            self._save_record()
        if is_rewired:
            await self._backdate_engine_files()

    async def mcp_servers(self, servers: object, variables: Variables) -> dict[str, Any]:
        return await mcp.reached_from_here(servers, self, self._sidecars, variables, self._network.variables)

    def user_name(self, user: str | None) -> str:
        name = (self._container.user or "") if user is None else user
        image_user = self._record.image_user
        spellings = {"", "root", ROOT} if image_user in ("", "root", ROOT) else {image_user}
        return "" if name in spellings else ROOT if name == "root" else name

    async def execute(
        self,
        command: str,
        output: Output,
        *,
        variables: Variables,
        cwd: str,
        user: str | None = None,
        timeout: float | None = None,
    ) -> int | None:
        """Run a command, note what the container runs short of meanwhile, and name a kill for memory."""
        await self._network.serve()  # its sidecar may have been killed
        variables = {**variables, **self._network.variables}
        kills, watching = self.resources.memory_kills, trio.CancelScope()
        self.context.spawn(partial(self._watch_resources, watching))
        try:
            status = await super().execute(
                command, output, variables=variables, cwd=cwd, user=user, timeout=timeout
            )
        except ExecError as error:
            if await self._probe_resources() > kills:
                raise ExecError(f"{error} {resources.explain_kill(self.resources)}") from None
            raise
        finally:
            watching.cancel()
        if await self._probe_resources() > kills and status != 0:  # the output of a success may be data
            await output(f"\n{resources.explain_kill(self.resources)}".encode())
        return status

    async def program(self, name: str, host_path: Path) -> str:
        """Return the path of rg or fd, or "" if none runs there. The tools then do without."""
        key = (self._record.image, host_path)
        if key not in _cannot_run:
            with suppress(SetupError):
                return await super().program(name, host_path)
            _cannot_run.add(key)
        return ""

    async def note_baseline(self) -> None:
        found = await self.ask(f"(: >{_STAMP}); [ -e {quote(self.cwd)}/.git ] && echo repository")
        self.no_diff = self._record.no_diff = None if self.context.fresh or found else NOT_A_PROJECT
        self._save_record()

    async def changed_elsewhere(self) -> list[str]:
        skipped = " -o ".join(f"-path {quote(path)}" for path in (*_NOT_WORK, self.cwd))
        caches = "-name __pycache__ -o -name .cache"
        script = f"""[ -e {_STAMP} ] || exec echo /
            find / \\( {skipped} \\) -prune -o \\( {caches} \\) -prune -print -o -newer {_STAMP} -print; :"""
        paths = set(os.fsdecode(await self.run(script, user=self.admin)).splitlines())
        # A folder counts only if nothing in it explains its change, as when a file was deleted.
        paths -= {posixpath.dirname(path) for path in paths if path != "/"}
        changed = sorted(path for path in paths if posixpath.basename(path) not in ("__pycache__", ".cache"))
        return [f"{path} has changed, outside the working folder" for path in changed[:_MOST_NAMED]]

    async def _watch_resources(self, scope: trio.CancelScope) -> None:
        """Probe the resources for as long as a command runs.

        A program that fills the disk often removes its files before it ends.
        """
        with scope:
            while True:
                await trio.sleep(_PROBE_PAUSE_SECONDS)
                await self._probe_resources()

    async def _probe_resources(self) -> int:
        """Bring `resources` up to date, and return its number of kills."""
        # A probe that fails leaves the last figures standing.
        full_at = self.resources.disk_full_at
        with trio.move_on_after(_PROBE_SECONDS), suppress(ExecError):
            probed = await self.ask(resources.PROBE)
            self.resources = resources.updated(self.resources, os.fsdecode(probed))
        if self.on_full_disk and self.resources.disk_full_at != full_at:
            await self.on_full_disk()
        return self.resources.memory_kills

    async def _create(self) -> None:
        container, context, name = self._container, self.context, ownership.new_name()
        engine = self.engine = await in_thread(container._find_engine)
        project = await in_thread(partial(Project.read, container)) if container.compose else None
        found: dict[str, images.Image] = {}
        for service, source in (project.sources() if project else container._own_source()).items():
            found[service], _ = await in_thread(
                partial(images.get, engine, source, container.build_timeout, None)
            )
        image = found[container.service]
        plan = project and ComposePlan(project, engine, found, name, kept=context.kept)
        if plan:
            record = plan.record
        else:
            limits = resources.limits(engine, container.memory, container.cpus)
            record = ContainerRecord(engine.program, name, image.id, image.user, image.workdir, limits=limits)
        record.cwd = self._working_folder(record.cwd)
        lifetime = await self._claim(record)
        if context.kept:
            context.on_removal(ownership.ending(engine, name, keep=False), "")
        private = context.folder / f"{name}.settings"
        try:
            async with self.connecting:
                if plan:
                    await plan.create(lifetime, private)
                else:
                    run = run_arguments(
                        container, engine, image, record.limits, name, kept=context.kept, file=private
                    )
                    await lifetime.run(
                        ["create", *run] if container.dynamic_network else ["run", "--detach", *run]
                    )
            if plan or container.dynamic_network:
                await self._boot(lifetime)
        except EngineError as error:
            await in_thread(engine.check)
            if not any([await in_thread(partial(images.is_gone, engine, each)) for each in found.values()]):
                raise self._why_not_started(error) from None
            # An image was removed after it was looked up, so start over, which gets it again.
            self._lifetime = None
            with suppress(EngineError):
                await lifetime.end(keep=False, is_alone=False)
            await self._create()
        finally:
            private.unlink(missing_ok=True)

    def _working_folder(self, of_image: str) -> str:
        cwd, source = posixpath.normpath(self._container.workdir or of_image), self.context.cwd.name
        if self.context.fresh and cwd == "/":
            return "/workspace" if source.startswith("pi-workspace-") else f"/workspace/{source}"
        return cwd

    async def _claim(self, record: ContainerRecord) -> Lifetime:
        container, context = self._container, self.context
        self._record, self.name = record, record.name
        lifetime = self._lifetime = await Lifetime.claim(self.engine, record.name, keep=context.kept)
        self._sidecars = Sidecars(self.engine, record.name, container.build_timeout)
        self._network = Network(container, context, record, lifetime, self._sidecars, self.refused)
        return lifetime

    async def _boot(self, lifetime: Lifetime) -> None:
        """Start containers that exist."""
        await self._network.before_start()
        if self._record.services:
            await Starter(self.engine, lifetime, self._record.services).start()
        else:
            async with self.connecting:
                await lifetime.run(["start", self.name])

    def _save_record(self) -> None:
        if self.context.kept:
            self._record.save(self.context.folder)

    async def _restart(self) -> None:
        record = ContainerRecord.load(self.context.folder)
        self.no_diff = record.no_diff
        engine = self.engine = await in_thread(partial(find_engine, record.engine))
        lifetime = await self._claim(record)
        try:
            async with self.connecting:  # its last reaper may have been killed too
                await lifetime.complete(ownership.ending(engine, record.name, keep=True))
            await self._boot(lifetime)
        except (EngineError, ExecError) as error:
            await in_thread(engine.check)
            if "no such container" in str(error).lower():
                raise WorkspaceError(f"Its container {record.name} is gone.") from None
            raise ExecError(f"The paused container {record.name} does not start: {error}") from None

    async def _backdate_engine_files(self) -> None:
        """Backdate the files that the engine has written anew, so that they count as no change."""
        await self.ask(f"touch -c -r {_STAMP} /etc/hosts /etc/hostname /etc/resolv.conf")

    async def _enter(self) -> None:
        """Start the control shell and the user's together, and make the working folder if it is missing."""
        errors: list[ExecError | ScriptError] = []

        async def open_control() -> None:
            try:
                await self.control()
            except ExecError as error:
                errors.append(error)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(open_control)
            try:
                facts = await self.inspect("printf '%s\\0' ~; cat /proc/self/status")
            except (ExecError, ScriptError) as error:
                errors.append(error)
        if errors:
            raise errors[-1]
        self.home, _, status = os.fsdecode(facts).partition("\0")
        ids = [line.split()[1] for line in status.splitlines() if line.startswith(("Uid:", "Gid:"))]
        if ids[0] != ROOT:
            self.admin, self.owner = ROOT, ":".join(ids)
        self.cwd, cwd = self._record.cwd, quote(self._record.cwd)
        make = f"mkdir -p {cwd} && chown {':'.join(ids)} {cwd}"
        answer = await self.ask(
            f"""{{ [ -d /tmp ] || mkdir -m 1777 /tmp; [ -d {cwd} ] || {{ {make}; }}; }} 2>&1
            [ -d {cwd} ] && printf ready"""
        )
        if not answer.endswith(b"ready"):
            raise ImageError(
                f"Cannot make the working folder in {self._label}: {os.fsdecode(answer).strip()}"
            )

    def _why_unusable(self, error: Exception) -> ImageError:
        """Explain why no shell runs in the container. Raises `SetupError` if the engine is to blame."""
        engine, name, log = self.engine, self.name, list[str]()
        engine.check()
        with suppress(EngineError):  # the general message below has to do
            if engine("container", "inspect", "--format={{.State.Running}}", name).strip() == "false":
                engine("logs", "--tail=40", name, progress=log.append)
                return ImageError(
                    f"The container of {self._label} ended at once. If its ENTRYPOINT does not run the "
                    'command that it is given, pass entrypoint=False, or "entrypoint": false in the '
                    "`container` of a row. It printed:\n" + "\n".join(log)[-KEPT_OUTPUT:]
                )
        return ImageError(f"Cannot run a shell in the container of {self._label}: {error}")

    def _why_not_started(self, error: EngineError) -> ImageError:
        advice = (
            " Each environment needs a network of its own: run fewer at once, remove paused ones, or give "
            "Docker more with default-address-pools in its daemon.json."
        )
        is_crowded = any(words in str(error) for words in _NO_ADDRESSES)
        return ImageError(f"Cannot start a container of {self._label}: {error}{advice if is_crowded else ''}")

    @property
    def _label(self) -> str:
        return str(self._container.compose or self._container.image or self._container.build)
