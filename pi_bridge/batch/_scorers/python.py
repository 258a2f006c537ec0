"""Calls the Python ``check`` of a batch."""

import inspect
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

import trio

from pi_bridge import AsyncEnvironment, RunResult, Task
from pi_bridge.batch._agents import Agents
from pi_bridge.batch._errors import described
from pi_bridge.batch._task.arguments import arguments_of
from pi_bridge.batch._task.score import BrokenCheckError, Score, score_of
from pi_bridge.batch._task.task import Work
from pi_bridge.types import BaseEnvironment


class CheckPool:
    """The batch's pool, as a Python check gets it through a parameter named `pool`.

    What its agents cost is stored as the sample's `judge_usage`, and counts towards the budget.
    """

    _agents: Agents
    _token: trio.lowlevel.TrioToken

    def run(self, task: str | Task[Any]) -> RunResult[Any]:
        """Run a task, and block until it has ended. Any thread may call this until the check returns.

        Args:
            task: A `Task`, or only its prompt. Give it a `workspace` or `cwd`, or `tools=[]`.

        Returns:
            The result. A failed task is a result too.

        Raises:
            ValueError: An option of the task cannot be used, or there is no model to run it on.
        """
        return trio.from_thread.run(self._agents.run_for_check, task, trio_token=self._token)


class _BlockingEnvironment(BaseEnvironment):
    """The agent's environment for a check's threads, with the blocking methods of `Environment`."""

    def __init__(self, env: AsyncEnvironment) -> None:
        self._env, self._token = env, trio.lowlevel.current_trio_token()
        self._calls: set[trio.CancelScope] = set()
        self._has_ended = False

    def __getattr__(self, name: str) -> Any:
        if name in ("close", "discard"):
            raise AttributeError(f"A check cannot {name} the agent's environment.")
        member = getattr(self._env, name)
        if not inspect.iscoroutinefunction(member):
            return member
        return lambda *args, **kwargs: trio.from_thread.run(
            self._call, partial(member, *args, **kwargs), trio_token=self._token
        )

    def end_check(self) -> None:
        """Kill the commands of a check that has ended, and refuse further ones."""
        self._has_ended = True
        for scope in self._calls:
            scope.cancel()

    async def _call(self, method: Callable[[], Awaitable[object]]) -> object:
        if not self._has_ended:
            with trio.CancelScope() as scope:
                self._calls.add(scope)
                try:
                    return await method()
                finally:
                    self._calls.remove(scope)
        raise ValueError("The check has ended, and can use the environment no more.")


async def call_check(
    check: Callable[..., object], work: Work, result: RunResult[Any], agents: Agents
) -> Score:
    pool, env = CheckPool(), _BlockingEnvironment(work.env)
    pool._agents, pool._token = agents, trio.lowlevel.current_trio_token()
    given: dict[str, object] = {"row": work.task.row, "result": result, "env": env, "pool": pool}
    positions, keywords = arguments_of(check)

    def call() -> Score:
        try:
            value = check(*(given[name] for name in positions), **{name: given[name] for name in keywords})
        except BrokenCheckError:
            raise
        except BaseException as error:  # the agent's code, run in here, may raise SystemExit
            raise BrokenCheckError(described(error)) from None
        return score_of(value, "check returned")

    async with AsyncExitStack() as stack:
        stack.callback(env.end_check)
        if "folder" in positions:
            given["folder"] = await stack.enter_async_context(_on_host(work.env))
        with trio.move_on_after(work.time_limit):
            # A limiter of its own: a check that never returns must not use up trio's shared threads.
            limiter = trio.CapacityLimiter(1)
            return await trio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=limiter)
    raise BrokenCheckError(f"check did not return within {work.time_limit:g} seconds.")


@asynccontextmanager
async def _on_host(env: AsyncEnvironment) -> AsyncIterator[Path]:
    """The working folder, or a copy of it if it is not on this machine."""
    if env.host_folder is not None:
        yield env.host_folder
        return
    copy = tempfile.TemporaryDirectory(prefix="pi-bridge-check-", ignore_cleanup_errors=True)
    try:
        await env.download_folder(".", copy.name)
        yield Path(copy.name)
    finally:
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(copy.cleanup)
