"""`PiSession`: one agent, blocking.

The core is imported where it is used, so that the first session's Node starts while Python loads trio.
"""

from __future__ import annotations

import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, overload

import attrs

from pi_bridge._core.workers.launch import head_start
from pi_bridge.errors import SessionClosedError
from pi_bridge.types import (
    Checkpoint,
    CustomTool,
    EventStream,
    ExecResult,
    Message,
    Model,
    Provider,
    ResponseEvent,
    RunResult,
    SessionState,
)
from pi_bridge.types._checks import StrPath
from pi_bridge.types._model import ThinkingLevel
from pi_bridge.types._option import with_options
from pi_bridge.types._options import KeywordOptions, Overrides, SessionOptions
from pi_bridge.types._run_options import ContinueOptions, RunRequest, SendOptions
from pi_bridge.types._settings import settings_and_life
from pi_bridge.types._task import Prompt

if TYPE_CHECKING:
    from pi_bridge._core.sessions.session import Session
    from pi_bridge._portal.loop import Loop
    from pi_bridge._portal.stream import BlockingStream

__all__ = ["PiSession"]

T = TypeVar("T")


@with_options(SessionOptions)
class PiSession:
    """A conversation with one Pi agent. The constructor returns once the session is open.

    Tools and hooks run on the thread that called `send`. Pools, tasks and forks take the same options.

    Example:
        with PiSession(provider, model, cwd="project") as session:
            print(session.run("What does this project do?").text)

    Args:
        provider: Where the model is served: a `Provider`, a name such as "anthropic", or a URL.
        model: The model that answers, or its id.
        **options: The options of a session.

    Raises:
        TypeError: An option is unknown or has the wrong type.
        ValueError: An option cannot be used.
        SetupError: Node, Pi or the sandbox cannot be set up.
        JournalError: Its key is open elsewhere, or belongs to a session in another place.
    """

    def __init__(
        self,
        provider: Provider | str,
        model: Model | str,
        cwd: StrPath = ".",
        system_prompt: str = "",
        tools: Sequence[str] | None = None,
        custom_tools: Sequence[CustomTool] | None = None,
        persist: bool = False,
        **options: Unpack[KeywordOptions],
    ) -> None:
        positional = {
            "cwd": cwd,
            "system_prompt": system_prompt,
            "tools": tools,
            "custom_tools": custom_tools,
        }
        if cwd == "." and (options.get("workspace") or options.get("environment")):
            del positional["cwd"]
        settings, life = settings_and_life(provider, model, {**positional, "persist": persist, **options})
        with head_start():
            from pi_bridge._core.sessions.kept import new_session
            from pi_bridge._portal import loop

            running = loop.current()
            self._open(running, new_session(running.supervisor, settings, life))

    @with_options(SendOptions)
    def send(self, msg: str, **options: Unpack[SendOptions]) -> list[ResponseEvent]:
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
        from pi_bridge._core.runs.events import without_void_deltas

        with self.send_stream(msg, **options) as events:
            return without_void_deltas(events)

    @overload
    def send_stream(self, msg: str, *, output: type[T], **options: Unpack[SendOptions]) -> EventStream[T]: ...
    @overload
    def send_stream(
        self, msg: str, *, output: Mapping[str, Any] | None = None, **options: Unpack[SendOptions]
    ) -> EventStream[Any]: ...
    @with_options(SendOptions)
    def send_stream(
        self, msg: str, *, output: object = None, **options: Unpack[SendOptions]
    ) -> EventStream[Any]:
        """Send a message, and read the run's events as they arrive.

        Args:
            msg: The message. It is always text, even if it starts with a slash.
            output: The type that the answer must have, as for `run`.
            **options: What holds for this run alone.

        Returns:
            An iterator, which has the `result` in the end. Closing or dropping it aborts the run.

        Raises:
            ValueError: The message is empty, or the model cannot take an image.
            SessionBusyError: Another run is in progress.
            BridgeError: The worker has died, or the session is closed.
        """
        return self._start(RunRequest.send(msg, output, options))

    @overload
    def run(self, msg: str, *, output: type[T], **options: Unpack[SendOptions]) -> RunResult[T]: ...
    @overload
    def run(
        self, msg: str, *, output: Mapping[str, Any] | None = None, **options: Unpack[SendOptions]
    ) -> RunResult[Any]: ...
    @with_options(SendOptions)
    def run(self, msg: str, *, output: object = None, **options: Unpack[SendOptions]) -> RunResult[Any]:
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
        return self._complete(RunRequest.send(msg, output, options))

    @overload
    def continue_run(self, *, output: type[T], **options: Unpack[ContinueOptions]) -> RunResult[T]: ...
    @overload
    def continue_run(
        self, *, output: Mapping[str, Any] | None = None, **options: Unpack[ContinueOptions]
    ) -> RunResult[Any]: ...
    @with_options(ContinueOptions)
    def continue_run(self, *, output: object = None, **options: Unpack[ContinueOptions]) -> RunResult[Any]:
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
        return self._complete(RunRequest.continuation(output, options))

    def command(self, line: str) -> RunResult[Any]:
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
        return self._complete(RunRequest(Prompt.command(line)))

    def steer(self, msg: str) -> None:
        """Add a message to the run in progress, after its current tool calls.

        Args:
            msg: The message.

        Raises:
            PiError: No run is in progress.
        """
        self._loop.call(self._core.enqueue, "steer", msg)

    def follow_up(self, msg: str) -> None:
        """Add a message to the run in progress, for when the agent would stop.

        Args:
            msg: The message.

        Raises:
            PiError: No run is in progress.
        """
        self._loop.call(self._core.enqueue, "followUp", msg)

    def abort(self) -> None:
        """Stop the run or compaction in progress and wait for its end; with neither, stop `exec`.

        It is safe from any thread, from a tool, and when the session is idle.
        """
        with suppress(SessionClosedError):
            self._loop.call(self._core.abort)

    def set_model(self, provider: Provider | str, model: Model | str) -> None:
        """Change the model and keep the history. The new credentials apply to the next request.

        Args:
            provider: Where the model is served: a `Provider`, a name such as "anthropic", or a URL.
            model: The new model, or its id.

        Raises:
            ValueError: A cost limit or budget is set, and the model's price is unknown.
        """
        self._loop.call(self._core.configure, {"provider": provider, "model": model})

    def set_thinking_level(self, level: ThinkingLevel | None) -> None:
        """Change how much the model reasons before it answers.

        Args:
            level: The new level. `None` is "off".

        Raises:
            ValueError: There is no such level.
        """
        self._loop.call(
            self._core.configure, {"model": attrs.evolve(self._core.settings.model, thinking=level)}
        )

    def compact(self, instructions: str = "") -> None:
        """Summarise the model's context now. `messages` keeps the whole conversation.

        Args:
            instructions: What the summary should focus on.

        Raises:
            CompactionError: No summary could be made. The history is unchanged.
            SessionBusyError: A run is in progress.
        """
        from pi_bridge._portal.callers import in_any_thread

        self._take_over()
        self._loop.call(self._core.compact, instructions, in_any_thread)

    def exec(self, command: str, timeout: float | None = None) -> ExecResult:
        """Run a shell command as the agent's own would run, outside the conversation.

        Args:
            command: The command line.
            timeout: Seconds after which the command is killed.

        Returns:
            Its exit code and output. If it could not start, there is no code, and the output says why.

        Raises:
            PiError: The command was aborted.
        """
        return self._loop.call(self._core.exec, command, timeout)

    def diff(self) -> str:
        """Compare the session's workspace, or its environment, with its baseline. It works after a crash too.

        Returns:
            A patch that `git apply` takes. It is empty if nothing has changed.

        Raises:
            WorkspaceError: The session has neither, or its folder cannot be read.
            SessionClosedError: The session is closed.
        """
        return self._loop.call(self._core.diff)

    def snapshot(self) -> dict[str, Any]:
        """Copy the conversation, and the diff of the session's workspace, to continue later.

        Returns:
            JSON-safe data for `resume=`. It holds neither the key nor the options.
        """
        if self._core.has_workspace:
            with suppress(SessionClosedError):
                return self._loop.call(self._core.snapshot)
        return self._core.last_snapshot()

    def checkpoint(self) -> Checkpoint:
        """Save the conversation and the whole working folder, for `fork` and `rewind`.

        Returns:
            The checkpoint. It costs what has changed since the last one.

        Raises:
            WorkspaceError: The folder cannot be read, or the disk is full.
            SessionClosedError: The session is closed.
        """
        return self._loop.call(self._core.checkpoint)

    def rewind(self, checkpoint: Checkpoint) -> None:
        """Put the conversation and the working folder back as they were at a checkpoint.

        The model, the options and background processes stay as they are. It works after a crash too.

        Args:
            checkpoint: One of this session's, or of another that is open, such as a fork.

        Raises:
            WorkspaceError: The session works in your own `cwd`, or a file cannot be put back.
            SessionBusyError: A run is in progress.
            SessionClosedError: The session is closed.
        """
        self._take_over()
        self._loop.call(self._core.rewind, checkpoint)

    @with_options(Overrides, defaults=False)
    def fork(self, *, at: int | Checkpoint | None = None, **options: Unpack[Overrides]) -> PiSession:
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
        return self._of(self._loop, self._core.branch(options, at), self._pool)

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

    def close(self) -> None:
        """End the session and every process that it started. Closing it again does nothing."""
        with suppress(SessionClosedError):
            self._loop.call(self._core.close)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._core.describe()}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @classmethod
    def _of(cls, running: Loop, core: Session, pool: object) -> PiSession:
        session = cls.__new__(cls)
        session._open(running, core, pool)
        return session

    def _open(self, running: Loop, core: Session, pool: object = None) -> None:
        from pi_bridge._portal.callers import refuse_async

        refuse_async(core.settings.callbacks())
        self._loop, self._core = running, core
        self._pool = pool  # a dropped pool would close, and its sessions with it
        self._stream: weakref.ref[BlockingStream] | None = None
        release = weakref.finalize(self, running.soon, core.begin_close)
        release.atexit = False
        try:
            running.call(core.open)
        except BaseException:
            release()
            raise

    def _complete(self, request: RunRequest) -> RunResult[Any]:
        with self._start(request) as events:
            for _ in events:
                pass
        return events.result

    def _start(self, request: RunRequest) -> BlockingStream:
        from pi_bridge._portal.stream import BlockingStream

        self._take_over()
        stream = BlockingStream(self._loop, self._core, request, self)
        self._stream = weakref.ref(stream)
        return stream

    def _take_over(self) -> None:
        """Abort a stream that this thread has left unread, so that a new run can start."""
        stream = self._stream() if self._stream else None
        if stream:
            stream._give_way()
