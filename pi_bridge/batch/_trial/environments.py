"""Opens and sets up the environments of one task, and reads what an agent has left in them."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path
from typing import Any

from attrs import evolve

from pi_bridge import AsyncEnvironment, Workspace
from pi_bridge.batch._benchmarks.compose import with_options
from pi_bridge.batch._benchmarks.sources import is_remote
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._store.records import Record
from pi_bridge.batch._task.task import BatchTask, OpenEnvironment, setting_up
from pi_bridge.batch._trial.disk import DiskUse
from pi_bridge.batch._trial.history import prune_history
from pi_bridge.batch._trial.masking import Masking
from pi_bridge.batch._trial.set_ups import SetUp
from pi_bridge.errors import ExecError, WorkspaceError
from pi_bridge.sandbox import Container, Host, Sandbox
from pi_bridge.types import Resources


def sandbox_of(task: BatchTask, config: BatchConfig) -> Sandbox | None:
    if task.container:
        return Container(**task.container)
    if task.repo and not is_remote(task.repo):  # the original holds the later commits
        config = config.hiding(task.repo)
    return config.options["sandbox"]


def overridden(container: Container, config: BatchConfig) -> Container:
    """A container with what the batch's options change in every one."""
    return evolve(
        with_options(config.sized(container), config.options),
        build_timeout=container.build_timeout * config.options["timeout_multiplier"],
    )


def has_fixed_folder(sandbox: Sandbox | None) -> bool:
    """Whether every environment of this sandbox works in one and the same folder."""
    return sandbox is not None and sandbox.has_fixed_folder


async def begin_step(step: BatchTask, env: AsyncEnvironment) -> bool:
    """Prepare a step. Returns whether that left any process that does not stem from an earlier one."""
    if type(step).begin is BatchTask.begin:
        return False
    earlier = {process.pid for process in await env.processes()}
    with setting_up():
        await step.begin(env)
    parents = {process.pid: process.parent for process in await env.processes()}
    return any(parent not in parents and pid not in earlier for pid, parent in parents.items())


class Environments:
    def __init__(self, task: BatchTask, config: BatchConfig, open_environment: OpenEnvironment) -> None:
        self._config, self._open = config, open_environment
        self.task = task = self.filled_in(task)
        self._options = {"sandbox": sandbox_of(task, config), **task.environment()}
        self.apart = task.checks_apart or config.options["check_apart"]
        """Whether checks get an environment of their own."""
        self.independent = not has_fixed_folder(self._options["sandbox"])
        """Whether a second environment starts without the files of the first."""
        self._opened: list[AsyncEnvironment] = []
        self.get_images: Callable[[], Awaitable[None]] | None = None
        """Awaited before the first one opens."""
        self.masking = Masking(config.masks())
        self.images: dict[str, str] = {}
        """The digests of those that were used, by their names."""
        sandbox = self._options["sandbox"] or Host()
        self.kind = type(sandbox).__name__
        wants_pruning = task.prunes_history or config.options["prune_history"]
        self._prunes_history = wants_pruning and isinstance(sandbox, Container)
        self.contained = sandbox.has_own_files
        self.has_workspace = not self.contained or bool(task.files or task.dir or task.repo)
        """A task that brings no files to a container works on the image's own."""

    def filled_in(self, task: BatchTask) -> BatchTask:
        """The task, or one of its steps, with the fields that come from the batch."""
        named = self._config.variables(minimal=False)
        variables = {name: value for name, value in named.items() if value is not None}
        return evolve(
            task, variables=variables, timeout_multiplier=self._config.options["timeout_multiplier"]
        )

    def containers(self, *, from_files: bool = False) -> list[Container]:
        """Return the containers that a sample opens, or that score its stored files."""
        sandboxes = [*([] if from_files else [self._options["sandbox"]]), *self.task.other_containers()]
        return [overridden(each, self._config) for each in sandboxes if isinstance(each, Container)]

    @property
    def command(self) -> str | None:
        """The command that a set-up or a check is waiting for."""
        return next((command for env in reversed(self._opened) for command in env.commands), None)

    @property
    def resources(self) -> list[Resources]:
        """The resources of each container that has been opened."""
        return [env.resources for env in self._opened if env.resources]

    @asynccontextmanager
    async def open(self, **changes: Any) -> AsyncIterator[AsyncEnvironment]:
        """Open one with the task's files, and no baseline yet."""
        if self.get_images:
            await self.get_images()
            self.get_images = None
        options = {**self._options, **changes}
        contained = (options["sandbox"] or Host()).has_own_files
        variables = self._config.variables(minimal=not contained, passed=self.task.passes_variables)
        options["env"] = {**variables, **options.get("env", {})}
        if isinstance(options["sandbox"], Container):
            options["sandbox"] = overridden(options["sandbox"], self._config)
        if "workspace" not in options:
            options["workspace"] = self._workspace() if self.has_workspace else None
        given = dict(self._config.options)
        defaults = {"baseline": False} | {
            name: given[name] for name in ("inherit_env", "secrets", "mask_secrets")
        }
        async with self._open(**defaults | options) as env:
            self._opened.append(env)
            self.masking.follow(env)
            yield env

    def empty(self) -> AbstractAsyncContextManager[AsyncEnvironment]:
        """Open one with nothing of the task, for checks that look at no file and run no command."""
        return self._open(workspace=Workspace(), sandbox=Host(), baseline=False)

    @asynccontextmanager
    async def prepared(self, *, for_check: bool = False) -> AsyncIterator[AsyncEnvironment]:
        """Open one that is as an agent would find it, or that only a check works in."""
        sandbox = self._options["sandbox"]
        if for_check and self.task.checks_with_network and isinstance(sandbox, Container):
            sandbox = evolve(sandbox, network=True)
        async with self.open(sandbox=sandbox) as env:
            await self.set_up(env, for_check=for_check)
            yield env

    async def set_up(
        self, env: AsyncEnvironment, shared: SetUp | None = None, *, for_check: bool = False
    ) -> bool:
        """Prepare a new environment. Returns whether that left processes which `start` would not start."""
        task = self.task
        with setting_up():
            await (shared.run(task, env) if shared else task.set_up(env))
        runs_commands = task.setup or type(task).set_up is not BatchTask.set_up
        left_processes = bool(runs_commands and await env.processes())
        if self._prunes_history and not (for_check and self.apart):  # tests may come from a later commit
            await prune_history(env)
        await self.start(env)
        await env.set_baseline()
        if self.apart and not self.has_workspace:
            await env.diff()  # refuse now, and not once the agent has been paid
        if env.image_id:
            name = getattr(self._options["sandbox"], "image", None)
            self.images[name or f"built for {task.id}"] = env.image_id
        return left_processes

    async def start(self, env: AsyncEnvironment) -> None:
        with setting_up():
            await self.task.start(env)

    async def apply(self, env: AsyncEnvironment, diff: str | None, record: Record) -> None:
        if diff:
            await env.apply(self.masking.reveal(diff, record))

    async def take_diff(
        self, env: AsyncEnvironment, disk: DiskUse | None = None
    ) -> tuple[str | None, list[str]]:
        """Return the diff of finished work, and what else of it a check in this environment could see."""
        replayable = self.task.replayable and self.independent
        beyond = [] if replayable else ["its environment cannot be made again"]
        try:
            diff = await env.diff()
            paths = await env.left_out() if replayable and not self.apart else []
            if paths:
                more = ", ..." if len(paths) > 3 else ""
                beyond = [f"the diff leaves out: {', '.join(paths[:3])}{more}"]
        except WorkspaceError as error:
            if disk:
                await disk.raise_unless_agents_doing(error)
            return None, [f"it has no diff ({str(error).rstrip('.')})"]
        except ExecError as error:
            if not error.missing_folder:
                raise
            return None, ["the agent removed its working folder"]
        return diff, beyond

    def _workspace(self) -> Workspace:
        task = self.task
        try:
            exclude = [Path(name) for name in task.exclude]
            return Workspace(
                files=task.files, dir=task.dir, exclude=exclude, repo=task.repo, commit=task.commit
            )
        except ValueError as error:  # it was there when the tasks were read
            raise WorkspaceError(str(error)) from None
