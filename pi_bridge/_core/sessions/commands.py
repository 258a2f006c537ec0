"""Runs one session's commands in its environment, for as long as the session is on one worker.

The worker sends the agent's commands here, and the scripts of its other tools. What was running for the
session ends with it, and all else is the environment's.
"""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

import trio

from pi_bridge._core.pace import own_turn
from pi_bridge._core.workers import frames
from pi_bridge._core.workers.channel import SessionChannel
from pi_bridge._environment.environment import LiveEnvironment
from pi_bridge.errors import ExecError, SetupError
from pi_bridge.sandbox._backend import ScriptError, Variables
from pi_bridge.sandbox._network.rules import explain
from pi_bridge.types import ExecResult


class _RunningScript:
    def __init__(self) -> None:
        self.scope = trio.CancelScope()
        self.room = trio.Semaphore(1)
        """Taken by each piece of output, until the worker has used it."""
        self.over = trio.Event()


class CommandRunner:
    def __init__(
        self,
        environment: LiveEnvironment,
        subfolder: str,
        channel: SessionChannel,
        on_refused: Callable[[list[str]], None],
        on_failure: Callable[[str], None],
    ) -> None:
        self._on_refused, self._on_failure = on_refused, on_failure
        self._environment, self._backend, self._channel = environment, environment.backend, channel
        self._cwd = str(PurePosixPath(self._backend.cwd, subfolder))
        self._variables: Variables = {}
        self._scripts: dict[int, _RunningScript] = {}
        self._execs: set[_RunningScript] = set()
        self._closing = trio.Lock()
        self._closed = False

    def set_variables(self, named: Variables, inherited: Mapping[str, str]) -> None:
        # A prefix may pass on the variables that it was started with, before this session's keys were known.
        withheld = [
            name
            for name, value in self._backend.context.variables.items()
            if value.strip() in self._channel.secrets
        ]
        self._variables = {**dict.fromkeys(withheld), **self._environment.variables_from(named, inherited)}

    async def describe(self, programs: Mapping[str, str]) -> frames.Json:
        """What the worker has to know. `programs` are the host's rg and fd, as far as its tools need them."""
        backend = self._backend
        try:
            inside = {name: await backend.program(name, Path(path)) for name, path in programs.items()}
        except ExecError as error:
            raise SetupError(f"sandbox: {error}") from None
        sandbox = self._environment.sandbox
        return {
            "cwd": self._cwd,
            "root": backend.cwd,
            "temp": backend.temp,
            "fresh": backend.context.fresh,
            "hidden_path": bool(sandbox and sandbox.confines) and backend.cwd == str(backend.context.cwd),
            "direct_files": backend.direct_files,
            "home": self._variables.get("HOME") or backend.home,
            "writable": list(map(str, backend.writable)),
            "programs": inside,
        }

    def receive(self, frame: frames.EnvironmentFrame) -> None:
        match frame:
            case frames.Script() if self._closed:
                self._channel.send(frames.ScriptEnd(frame.script, None, "aborted"))
            case frames.Script():
                script = self._scripts[frame.script] = _RunningScript()
                self._environment.spawn(partial(self._serve, frame, script))
            case frames.ScriptRead() if frame.script in self._scripts:
                self._scripts[frame.script].room.release()
            case frames.ScriptStop() if frame.script in self._scripts:
                self._scripts[frame.script].scope.cancel()

    def disconnect(self) -> None:
        self._environment.spawn(self.close)

    async def exec(self, command: str, timeout: float | None) -> ExecResult | None:
        """Run a command as the agent's own would run. Returns `None` if it was aborted."""
        running = _RunningScript()
        self._execs.add(running)
        try:
            with running.scope:
                return await self._environment.exec(command, timeout, self._variables, self._cwd)
        except ExecError as error:
            return ExecResult(None, str(error))
        finally:
            self._execs.remove(running)
            running.over.set()
        return None

    def abort_execs(self) -> None:
        for running in self._execs:
            running.scope.cancel()

    async def close(self) -> None:
        """End what is running for this session, and all of a private environment's processes."""
        async with self._closing:
            if self._closed:
                return
            self._closed = True
            running = [*self._scripts.values(), *self._execs]
            for each in running:
                each.scope.cancel()
            for each in running:
                await each.over.wait()
            if self._environment.spec.private:
                # A sandbox that has failed ends its processes when it is closed.
                with suppress(ExecError):
                    await self._backend.end_processes()

    async def _serve(self, frame: frames.Script, script: _RunningScript) -> None:
        async def output(data: bytes) -> None:
            await script.room.acquire()
            self._channel.send(frames.ScriptOutput(frame.script, data))

        backend, end = self._backend, frames.ScriptEnd(frame.script, None, "aborted")
        try:
            with script.scope:
                await own_turn()
                if frame.is_command:
                    status = await backend.execute(
                        frame.text, output, variables=self._variables, cwd=self._cwd
                    )
                    refused = self._environment.take_refused()
                    if refused:
                        self._on_refused(refused)
                        await output(explain(refused).encode())
                else:
                    await backend.run(frame.text, input=frame.data, output=output)
                    status = 0
                end = frames.ScriptEnd(frame.script, status, "")
        except ScriptError as error:
            end = frames.ScriptEnd(frame.script, error.status, error.message)
        except Exception as error:  # the tool call fails, and nothing else
            end = frames.ScriptEnd(frame.script, None, str(error))
        finally:
            del self._scripts[frame.script]
            script.over.set()
        if backend.failure:
            self._on_failure(backend.failure)
        self._channel.send(end)
