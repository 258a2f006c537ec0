"""A session whose methods are awaited."""

import inspect
from collections.abc import AsyncIterator, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from typing import Any, Self, TypeVar, Unpack, cast, overload

import attrs

from pi_bridge._core.runs.callbacks import ListenerErrors
from pi_bridge._core.runs.events import EventQueue, without_void_deltas
from pi_bridge._core.runs.run import Run
from pi_bridge._core.sessions.kept import new_session
from pi_bridge._core.sessions.session import Session
from pi_bridge._portal.portal import Portal
from pi_bridge.errors import SessionClosedError
from pi_bridge.types import (
    AsyncEventStream,
    Checkpoint,
    ExecResult,
    Message,
    Model,
    Provider,
    ResponseEvent,
    RunResult,
    SessionState,
)
from pi_bridge.types._model import ThinkingLevel
from pi_bridge.types._option import with_options
from pi_bridge.types._options import Overrides
from pi_bridge.types._run_options import ContinueOptions, RunRequest, SendOptions
from pi_bridge.types._settings import Settings
from pi_bridge.types._task import Prompt

__all__ = ["AsyncSession"]

T = TypeVar("T")


class AsyncSession:
    """A conversation with one Pi agent, under trio or asyncio. `open_session` and pools make one.

    It has the methods of `PiSession`, awaited. Cancelling one aborts its run, and the session stays usable.
    """

    __module__ = "pi_bridge"
    _portal: Portal
    _core: Session

    @with_options(SendOptions)
    async def send(self, msg: str, **options: Unpack[SendOptions]) -> list[ResponseEvent]:
        """Send a message, and wait until the agent has finished.

        Args:
            msg: The message. It is always text, even if it starts with a slash.
            **options: What holds for this run alone.

        Returns:
            The run's events, without the deltas of tries that were started again. A failed request is an
            `ErrorEvent` among them, and the last is always an `AgentEndEvent`.

        Raises:
            ValueError: The message is empty, or the model cannot take an image.
            SessionBusyError: Another run is in progress.
            BridgeError: The worker has died, or the session is closed.
        """
        async with self.send_stream(msg, **options) as events:
            return without_void_deltas([event async for event in events])

    @overload
    def send_stream(
        self, msg: str, *, output: type[T], **options: Unpack[SendOptions]
    ) -> AbstractAsyncContextManager[AsyncEventStream[T]]: ...
    @overload
    def send_stream(
        self, msg: str, *, output: Mapping[str, Any] | None = None, **options: Unpack[SendOptions]
    ) -> AbstractAsyncContextManager[AsyncEventStream[Any]]: ...
    @with_options(SendOptions)
    def send_stream(
        self, msg: str, *, output: object = None, **options: Unpack[SendOptions]
    ) -> AbstractAsyncContextManager[AsyncEventStream[Any]]:
        """Send a message, and read the run's events as they arrive.

        Args:
            msg: The message. It is always text, even if it starts with a slash.
            output: The type that the answer must have, as for `run`.
            **options: What holds for this run alone.

        Returns:
            A block for `async with`, which yields an async iterator that has the `result` in the end.
            Leaving it aborts the run.

        Raises:
            ValueError: The message is empty, or the model cannot take an image.
            SessionBusyError: Another run is in progress.
            BridgeError: The worker has died, or the session is closed.
        """
        return self._stream(RunRequest.send(msg, output, options))

    @overload
    async def run(self, msg: str, *, output: type[T], **options: Unpack[SendOptions]) -> RunResult[T]: ...
    @overload
    async def run(
        self, msg: str, *, output: Mapping[str, Any] | None = None, **options: Unpack[SendOptions]
    ) -> RunResult[Any]: ...
    @with_options(SendOptions)
    async def run(self, msg: str, *, output: object = None, **options: Unpack[SendOptions]) -> RunResult[Any]:
        """Send a message, and return the outcome once the agent has finished.

        Args:
            msg: The message. It is always text, even if it starts with a slash.
            output: The type that the answer must have, such as a dataclass, `list[str]` or `bool`, or a JSON
                Schema dict.
            **options: What holds for this run alone.

        Returns:
            The result. A failed run is a result too, so look at its `ok`.

        Raises:
            ValueError: The message is empty, or the model cannot take an image.
            SessionBusyError: Another run is in progress.
            BridgeError: The worker has died, or the session is closed.
            TypeError: `output` has no JSON Schema.
        """
        return await self._complete(RunRequest.send(msg, output, options))

    @overload
    async def continue_run(self, *, output: type[T], **options: Unpack[ContinueOptions]) -> RunResult[T]: ...
    @overload
    async def continue_run(
        self, *, output: Mapping[str, Any] | None = None, **options: Unpack[ContinueOptions]
    ) -> RunResult[Any]: ...
    @with_options(ContinueOptions)
    async def continue_run(
        self, *, output: object = None, **options: Unpack[ContinueOptions]
    ) -> RunResult[Any]:
        """Go on without a new prompt, after an error, a limit, an abort or a deferred approval.

        Deferred calls go to `approve` again, and run once if it allows them. Limits count afresh.

        Args:
            output: The type that the answer must have, as for `run`.
            **options: What holds for this run alone.

        Returns:
            The result. If the agent had finished already, that is its last answer, at no cost.

        Raises:
            ValueError: The conversation is empty.
            SessionBusyError: Another run is in progress.
            BridgeError: The worker has died, or the session is closed.
        """
        return await self._complete(RunRequest.continuation(output, options))

    async def command(self, line: str) -> RunResult[Any]:
        """Run a command of the session's prompt templates, skills or extensions.

        Args:
            line: "/name arguments"; for a skill, "/skill:name arguments".

        Returns:
            The result. If the model was not asked, its `text` is what the extension told its user.

        Raises:
            ValueError: There is no such command. The message lists those that exist.
            SessionBusyError: Another run is in progress.
            BridgeError: The worker has died, or the session is closed.
        """
        return await self._complete(RunRequest(Prompt.command(line)))

    async def steer(self, msg: str) -> None:
        """Add a message to the run in progress, after its current tool calls.

        Args:
            msg: The message.

        Raises:
            PiError: No run is in progress.
        """
        await self._portal.call(self._core.enqueue, "steer", msg)

    async def follow_up(self, msg: str) -> None:
        """Add a message to the run in progress, for when the agent would stop.

        Args:
            msg: The message.

        Raises:
            PiError: No run is in progress.
        """
        await self._portal.call(self._core.enqueue, "followUp", msg)

    async def abort(self) -> None:
        """Stop the run or compaction in progress and wait for its end; with neither, stop `exec`.

        It is safe from any task, from a tool, and when the session is idle.
        """
        await self._portal.call(self._core.abort)

    async def set_model(self, provider: Provider | str, model: Model | str) -> None:
        """Change the model and keep the history. The new credentials apply to the next request.

        Args:
            provider: Where the model is served: a `Provider`, a name such as "anthropic", or a URL.
            model: The new model, or its id.

        Raises:
            ValueError: A cost limit or budget is set, and the model's price is unknown.
        """
        await self._portal.call(self._core.configure, {"provider": provider, "model": model})

    async def set_thinking_level(self, level: ThinkingLevel | None) -> None:
        """Change how much the model reasons before it answers.

        Args:
            level: The new level. `None` is "off".

        Raises:
            ValueError: There is no such level.
        """
        model = attrs.evolve(self._core.settings.model, thinking=level)
        await self._portal.call(self._core.configure, {"model": model})

    async def compact(self, instructions: str = "") -> None:
        """Summarise the model's context now. `messages` keeps the whole conversation.

        Args:
            instructions: What the summary should focus on.

        Raises:
            CompactionError: No summary could be made. The history is unchanged.
            SessionBusyError: A run is in progress.
        """
        await self._portal.call(self._core.compact, instructions, self._portal.call_back)

    async def exec(self, command: str, timeout: float | None = None) -> ExecResult:
        """Run a shell command as the agent's own would run, outside the conversation.

        Args:
            command: The command line.
            timeout: Seconds after which the command is killed.

        Returns:
            Its exit code and output. If it could not start, there is no code, and the output says why.

        Raises:
            PiError: The command was aborted.
        """
        return await self._portal.call(self._core.exec, command, timeout)

    async def diff(self) -> str:
        """Compare the session's workspace, or its environment, with its baseline. It works after a crash too.

        Returns:
            A patch that `git apply` takes. It is empty if nothing has changed.

        Raises:
            WorkspaceError: The session has neither, or its folder cannot be read.
            SessionClosedError: The session is closed.
        """
        return await self._portal.call(self._core.diff)

    async def snapshot(self) -> dict[str, Any]:
        """Copy the conversation, and the diff of the session's workspace, to continue later.

        Returns:
            JSON-safe data for `resume=`. It holds neither the key nor the options.
        """
        if self._core.has_workspace:
            with suppress(SessionClosedError):
                return await self._portal.call(self._core.snapshot)
        return self._core.last_snapshot()

    async def checkpoint(self) -> Checkpoint:
        """Save the conversation and the whole working folder, for `fork` and `rewind`.

        Returns:
            The checkpoint. It costs what has changed since the last one.

        Raises:
            WorkspaceError: The folder cannot be read, or the disk is full.
            SessionClosedError: The session is closed.
        """
        return await self._portal.call(self._core.checkpoint)

    async def rewind(self, checkpoint: Checkpoint) -> None:
        """Put the conversation and the working folder back as they were at a checkpoint.

        The model, the options and background processes stay as they are. It works after a crash too.

        Args:
            checkpoint: One of this session's, or of another that is open, such as a fork.

        Raises:
            WorkspaceError: The session works in your own `cwd`, or a file cannot be put back.
            SessionBusyError: A run is in progress.
            SessionClosedError: The session is closed.
        """
        await self._portal.call(self._core.rewind, checkpoint)

    @with_options(Overrides, defaults=False)
    async def fork(
        self, *, at: int | Checkpoint | None = None, **options: Unpack[Overrides]
    ) -> "AsyncSession":
        """Open an independent session with the conversation so far, or that of a checkpoint.

        Args:
            at: A checkpoint, of whose conversation and files the fork gets a copy. Or how many of `messages`
                to keep, by default all; the files are then shared.
            **options: The options of `PiSession` that should differ from this session's.

        Returns:
            The new session, which has to be closed like any other.

        Raises:
            ValueError: An option cannot be used, or there are fewer than `at` messages.
            WorkspaceError: The checkpoint's files cannot be copied.
        """
        return await opened(self._portal, self._core.branch(options, at))

    @property
    def checkpoints(self) -> list[Checkpoint]:
        """Those that `checkpoint` has saved, oldest first. A kept session has those of its whole life."""
        return list(self._core.checkpoints)

    @property
    def messages(self) -> list[Message]:
        """The whole conversation as dicts. It stays readable after a close or a crash."""
        return self._core.messages

    @property
    def state(self) -> SessionState:
        """The session at this moment.

        Raises:
            BridgeError: The worker has died, or the session is closed.
        """
        return self._core.state

    async def close(self) -> None:
        """End the session and every process that it started. Closing it again does nothing."""
        self._portal.soon(self._core.begin_close)
        await self._portal.call(self._core.close)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._core.describe()}>"

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    async def _complete(self, request: RunRequest) -> RunResult[Any]:
        async with self._stream(request) as events:
            async for _ in events:
                pass
        return events.result

    @asynccontextmanager
    async def _stream(self, request: RunRequest) -> AsyncIterator["_Events"]:
        portal, queue = self._portal, EventQueue()
        run = self._core.prepare(request, portal.call_back, queue)
        try:
            await portal.call(self._core.start, run)
            yield _Events(portal, run, queue, request)
        finally:
            if not run.done.is_set():
                portal.soon(run.stop)
                await portal.call(self._core.finish, run)


class _Events(AsyncEventStream[Any]):
    def __init__(self, portal: Portal, run: Run, queue: EventQueue, request: RunRequest) -> None:
        self._portal, self._run, self._queue = portal, run, queue
        self._on_event, self._listener_errors = request.on_event, ListenerErrors()

    @property
    def result(self) -> RunResult[Any]:
        return self._run.final_result()

    async def __anext__(self) -> ResponseEvent:
        if not self._queue.unread and not await self._portal.call(self._queue.wait):
            raise StopAsyncIteration
        event = cast(ResponseEvent, self._queue.unread.popleft())
        if self._on_event:
            with self._listener_errors:
                handled = self._on_event(event)
                if inspect.isawaitable(handled):
                    await handled
        return event


async def opened(portal: Portal, core: Session) -> AsyncSession:
    try:
        await portal.call(core.open)
    except BaseException:
        portal.soon(core.begin_close)
        raise
    session = AsyncSession()
    session._portal, session._core = portal, core
    return session


@asynccontextmanager
async def session_block(
    portal: Portal, settings: Settings, life: Mapping[str, Any]
) -> AsyncIterator[AsyncSession]:
    async with portal.open_supervisor() as supervisor:
        yield await opened(portal, new_session(supervisor, settings, life))
