"""One agent's work in a copy, from its set-up until the work is merged or put on a branch."""

import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

from attrs import Factory, define, frozen

from pi_bridge import Environment, ExecResult, PiError, PiPool, RunResult, Task, Workspace, WorkspaceError
from pi_bridge.cli._do import kept
from pi_bridge.cli._do.kept import PausedWork
from pi_bridge.cli._do.place import Location
from pi_bridge.cli._output import tell

SETUP_SECONDS = 3600
_INTERRUPTED = "The command was interrupted."
_SHOWN_LINES = 20
_SUBJECT_LENGTH = 72


@frozen
class DoPlan:
    prompt: str
    setup: str | None
    check: str | None
    check_seconds: float
    attempts: int
    apply: bool
    branch: str | None


@define
class Outcome:
    """What came of one folder."""

    place: Location
    result: RunResult[Any] | None = None
    diff: str = ""
    left_out: list[str] = Factory(list)
    check: ExecResult | None = None
    checks: int = 0
    applied: bool = False
    conflicts: list[str] = Factory(list)
    branch: str | None = None
    commit: str | None = None
    problem: str | None = None
    """Why its work was not taken, if it was not."""


class DoJob:
    """Carries out a plan in any number of folders. `run` is called on a thread for each."""

    def __init__(self, pool: PiPool, plan: DoPlan) -> None:
        self._pool, self._plan = pool, plan
        self._stopped = threading.Event()
        self._running_commands: set[Environment] = set()
        self._merging = threading.Lock()  # several folders may be of one repository

    def run(self, place: Location, earlier: PausedWork | None) -> Outcome | None:
        if self._stopped.is_set():
            return None
        outcome = Outcome(place)
        work = earlier or _begin(place)
        try:
            options: dict[str, Any] = {"workspace": Workspace(dir=place.root), "key": work and work.key}
            with self._pool.environment(**options, baseline=False) as env:
                if not env.resumed:
                    self._set_up(env, place)
                self._solve(env, work, outcome)
                self._deliver(env, outcome)
        except (PiError, OSError, ValueError) as error:
            outcome.problem = str(error)
        if work and not earlier and not outcome.result:  # no agent ran, so an earlier `do` stays the last
            work.remove()
        return outcome

    def stop(self) -> None:
        """End the agents and the commands, and keep their files until their diffs are taken."""
        self._stopped.set()
        self._pool.abort()
        for env in list(self._running_commands):
            # Its command may have ended, and its environment closed, meanwhile.
            with suppress(PiError):
                env.end_processes()

    def _set_up(self, env: Environment, place: Location) -> None:
        if self._plan.setup:
            done = self._exec(env, place, self._plan.setup, SETUP_SECONDS)
            if done.exit_code != 0:
                raise PiError(_failure("set-up", done))
        env.set_baseline()

    def _solve(self, env: Environment, work: PausedWork | None, outcome: Outcome) -> None:
        plan = self._plan

        def try_again(_: RunResult[Any]) -> str | None:
            """Run the check when the agent stops, and return what sends it back to work, if anything.

            The last attempt's check is left until the agent is done, so that it counts towards none of its
            limits.
            """
            if outcome.checks + 1 == plan.attempts:
                outcome.check = None
                return None
            check = self._check(env, outcome)
            if check.exit_code == 0:
                return None
            tell(f"{outcome.place.name}: The check failed. Attempt {outcome.checks + 1} of {plan.attempts}.")
            return f"The check `{plan.check}` {_ending(check)}. Fix the cause. Its output:\n\n{check.output}"

        options: dict[str, Any] = {"resume": work.conversation, "persist": True} if work else {}
        if plan.attempts > 1:
            options["on_stop"] = try_again
        self._check_not_stopped()
        task = Task(plan.prompt, environment=env, subfolder=outcome.place.subfolder, **options)
        result = outcome.result = self._pool.run(task)
        outcome.diff, outcome.left_out = env.diff(), env.left_out()
        if not result.ok:
            raise PiError(f"The agent did not finish ({result.stop_reason}). {result.error or ''}".strip())
        if plan.check:
            check = outcome.check or self._check(env, outcome)
            if check.exit_code != 0:
                raise PiError(_failure("check", check))

    def _check(self, env: Environment, outcome: Outcome) -> ExecResult:
        """Run the check and undo what it wrote, which would otherwise be in the next diff."""
        assert self._plan.check
        before = env.checkpoint()
        try:
            outcome.check = self._exec(env, outcome.place, self._plan.check, self._plan.check_seconds)
        finally:
            env.restore(before)
        outcome.checks += 1
        return outcome.check

    def _deliver(self, env: Environment, outcome: Outcome) -> None:
        self._check_not_stopped()
        root = outcome.place.root
        if self._plan.branch is not None:
            outcome.commit = env.to_branch(root, self._plan.branch, _subject(self._plan.prompt))
            outcome.branch = self._plan.branch
        if self._plan.apply and outcome.diff:
            try:
                with self._merging, Environment(cwd=root, baseline=False) as original:
                    original.apply(outcome.diff)
            except WorkspaceError as error:
                outcome.conflicts = error.conflicts
                raise PiError(f"The patch no longer fits: {error}") from None
            outcome.applied = True
            env.set_baseline()  # a follow-up's diff holds only what is new

    def _exec(self, env: Environment, place: Location, command: str, seconds: float) -> ExecResult:
        self._running_commands.add(env)
        try:
            self._check_not_stopped()
            folder = place.subfolder if place.subfolder != Path() else None
            done = env.exec(command, seconds, cwd=folder)
        finally:
            self._running_commands.discard(env)
        self._check_not_stopped()
        return done

    def _check_not_stopped(self) -> None:
        if self._stopped.is_set():
            raise PiError(_INTERRUPTED)


def _begin(place: Location) -> PausedWork | None:
    try:
        return kept.begin(place)
    except OSError as error:
        tell(f"{place.name}: Nothing can be kept for --continue: {error}")
        return None


def _ending(done: ExecResult) -> str:
    return "ran out of time" if done.timed_out else f"exited with {done.exit_code}"


def _failure(what: str, done: ExecResult) -> str:
    return "\n".join([f"The {what} {_ending(done)}.", *done.output.splitlines()[-_SHOWN_LINES:]])


def _subject(prompt: str) -> str:
    """A commit's message. Only the prompt's first line goes in, since piped input may be long or private."""
    line = prompt.strip().splitlines()[0]
    return line if len(line) <= _SUBJECT_LENGTH else f"{line[: _SUBJECT_LENGTH - 3]}..."
