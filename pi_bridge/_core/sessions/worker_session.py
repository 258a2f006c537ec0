"""A conversation on a worker: all that an interactive session and a pool's task have in common."""

from pathlib import Path

import attrs
import trio

from pi_bridge._core import spec
from pi_bridge._core.history.conversation import Conversation
from pi_bridge._core.models.endpoint import Endpoint
from pi_bridge._core.runs.run import Run
from pi_bridge._core.sessions.commands import CommandRunner
from pi_bridge._core.sessions.result import result_of
from pi_bridge._core.workers import frames
from pi_bridge._core.workers.channel import SessionChannel
from pi_bridge._core.workers.fleet import Fleet, Lease
from pi_bridge._environment.environment import LiveEnvironment
from pi_bridge.errors import PiError
from pi_bridge.types import ExecResult, Usage
from pi_bridge.types._settings import Settings
from pi_bridge.types._snapshot import Entry
from pi_bridge.types._task import Prompt

_OPEN_SECONDS = 180


class WorkerSession:
    endpoint: Endpoint
    channel: SessionChannel
    environment: LiveEnvironment

    def __init__(self, fleet: Fleet, settings: Settings, secrets: set[str]) -> None:
        """`secrets` are withheld and masked besides its own."""
        self.settings = settings
        self.secrets = set(secrets)
        self.conversation = Conversation(settings)
        self.run: Run | None = None
        self.confirms_calls = False
        """Whether each tool call waits for Python even with no hook, so that it is recorded first."""
        self._fleet = fleet
        self._lease: Lease | None = None
        self._opened = False
        self._serving: Endpoint | None = None
        """The one that the worker asks: `endpoint`, or a fallback of it."""
        self._commands: CommandRunner | None = None

    @property
    def cwd(self) -> Path:
        return self.settings.cwd

    @property
    def usage(self) -> Usage:
        """Of the current run, so far."""
        return self.run.meter.usage if self.run else Usage()

    def use(self, endpoint: Endpoint) -> None:
        """Set the endpoint of these settings. Call this before any other method."""
        self.endpoint = endpoint
        self.secrets |= spec.secrets_of(self.settings, endpoint)

    async def open(self, environment: LiveEnvironment) -> None:
        """Load or begin the conversation, in an environment that is open."""
        self.environment = environment
        if spec.has_host_code(self.settings):
            await environment.use_host_path()
        folder, subfolder = environment.backend.host_folder, self.settings.subfolder
        if folder and subfolder and not (folder / subfolder).is_dir():
            raise ValueError(f"subfolder: there is no folder {subfolder!r} in {environment.backend.cwd}")
        self.settings = attrs.evolve(self.settings, cwd=environment.host_cwd)
        self.conversation = Conversation(attrs.evolve(self.settings, sandbox=environment.sandbox))
        await self.conversation.open()

    async def attach(self, lease: Lease) -> None:
        """Open the conversation on the leased worker. Call `detach` even if this fails."""
        self._lease, self._opened, self._serving = lease, False, self.endpoint
        channel = self.channel = SessionChannel(
            lease.worker, self.secrets, self.environment.masks, self._mirror
        )
        channel.started_processes = bool(self.settings.mcp_servers)
        commands = CommandRunner(
            self.environment, self.settings.subfolder, channel, self._note_refused, self._stop_run
        )
        channel.scripts = self._commands = commands
        secrets = spec.secrets_spec(self.settings, self.endpoint, self.secrets, self.environment.masks)
        commands.set_variables(self.settings.env, secrets["env"])
        environment = await commands.describe(await spec.search_programs(self.settings))
        opening = frames.Open(
            self.settings.for_worker()
            | {
                "endpoint": self.endpoint.spec,
                "environment": environment,
                "mark": lease.worker.marks.command(channel.mark),
                "confirm_calls": self.confirms_calls,
            },
            secrets,
        )
        history = [frames.History(entry) for entry in self.conversation.entries]
        with trio.move_on_after(_OPEN_SECONDS):
            described = await channel.request(opening, after=history)
            self._opened = True
        if not self._opened:
            raise PiError(
                f"The session did not open in {_OPEN_SECONDS} s. Is an extension or MCP server stuck?"
            )
        migrated = described.get("migrated")
        if migrated:
            self.conversation.migrate(migrated)
        self.endpoint.thinking = described["thinking"]

    async def detach(self) -> None:
        lease = self._lease
        if lease:
            self._lease = None
            with trio.CancelScope(shield=True):
                assert self._commands
                if not self._opened:
                    await self._commands.close()
                # A worker that only waits for this session to open is quicker to end than to ask.
                if self._opened or self._fleet.outlives(lease):
                    await self.channel.close(opened=self._opened)
                await self._commands.close()
                await self._fleet.release(lease)

    async def configure(self, settings: Settings, endpoint: Endpoint) -> None:
        """Change the model, keeping the history."""
        self.secrets |= spec.secrets_of(settings, endpoint)
        await self._serve(settings, endpoint)
        assert self._commands
        self._commands.set_variables(settings.env, spec.variables_of(settings, self.secrets))
        self.settings, self.endpoint = settings, endpoint
        if self.run:
            self.run.endpoint = self.endpoint

    def admit(self, run: Run) -> None:
        """Refuse what this model cannot do, before anything is paid for."""
        self.endpoint.require_price(run.meter.needs_price)
        prompt = run.request
        if isinstance(prompt, Prompt):
            if prompt.text is None and not self.conversation.since(1):
                raise ValueError("there is nothing to continue: the conversation is empty")
            if prompt.images and not self.endpoint.images:
                raise ValueError(
                    f"images: {self.settings.model.name} is not known to take images; "
                    "if it does, say so with Model(..., supports_images=True)"
                )
            if prompt.output and any(tool.name == "final_answer" for tool in self.settings.custom_tools):
                raise ValueError("output needs the tool name 'final_answer', which one of custom_tools has")
            run.fallbacks = [each for each in self.endpoint.fallbacks if each.images or not prompt.images]
        self.run, run.endpoint = run, self.endpoint

    async def execute(self, run: Run) -> None:
        """Take an admitted run to its end, through its fallbacks and `on_stop`."""
        while True:
            while run.endpoint and run.endpoint is not self._serving:
                await self._serve(self.settings, run.endpoint)
            await run.execute(self.channel, self.conversation)
            if run.awaits_on_stop:
                id = self.conversation.id if run.task_id is None else run.task_id
                await run.ask_on_stop(result_of(run, self.conversation, id=id, cwd=self.cwd), self.channel)
            if run.reason and not run.fall_back():
                return

    async def exec(self, command: str, timeout: float | None = None) -> ExecResult:
        assert self._commands
        self.channel.check()
        worker = self.channel.worker
        result = await self._commands.exec(command, timeout)
        if not worker.alive:  # and so the command may have been killed
            await worker.gone.wait()
        self.channel.check()
        if not result:
            raise PiError("The command did not finish: aborted")
        return result

    def abort_commands(self) -> None:
        if self._commands:
            self._commands.abort_execs()

    def _stop_run(self, cause: str) -> None:
        """Stop the run because its sandbox has failed, after which the agent could only waste tokens."""
        if self.run:
            self.run.stop("error", f"sandbox: {cause}")

    def _note_refused(self, hosts: list[str]) -> None:
        if self.run:
            self.run.refused_hosts.update(hosts)

    async def _serve(self, settings: Settings, endpoint: Endpoint) -> None:
        """Have the worker send its requests to this endpoint from now on."""
        self._serving = None  # unknown, should the worker refuse
        secrets = spec.secrets_spec(settings, endpoint, self.secrets, self.environment.masks)
        described = await self.channel.request(frames.Configure(endpoint.spec, secrets))
        self._serving, endpoint.thinking = endpoint, described["thinking"]

    def _mirror(self, entry: Entry) -> None:
        if self.run:
            self.run.note_entry(entry)
        try:
            self.conversation.append(entry)
        except OSError as error:
            if self.run:
                self.run.stop("error", f"Cannot save the session to {self.conversation.path}: {error}")
