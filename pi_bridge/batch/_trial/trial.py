"""One trial of one sample: set up, let the agent work, grade. `Trial._work` is the whole of it.

A trial goes on from the state and the logs that a stop has left. Where it cannot, it ends as `restarted`,
and the runner begins a new one.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio
from attrs import evolve

from pi_bridge import AsyncEnvironment, Limits, RunResult, Task
from pi_bridge.batch._errors import SetupFailed
from pi_bridge.batch._scorers.checks import is_checked, needs_files
from pi_bridge.batch._store.records import RESTARTED
from pi_bridge.batch._store.state import Phase, SampleState, TrialResult, Used
from pi_bridge.batch._task.score import Score
from pi_bridge.batch._task.task import scoring, setting_up
from pi_bridge.batch._trial import attempts, outcomes, tampering
from pi_bridge.batch._trial.disk import DiskUse
from pi_bridge.batch._trial.environments import begin_step
from pi_bridge.batch._trial.outcomes import FAULTS, UnscoredError
from pi_bridge.batch._trial.sample import OnOutcome
from pi_bridge.batch._trial.sample_run import SampleRun
from pi_bridge.batch._trial.scoring import Submission, score_work
from pi_bridge.batch._trial.set_ups import SetUp
from pi_bridge.errors import JournalError, WorkspaceError

_CHECK_REPEATED = "Its check ran in files that an earlier, unfinished check may have changed."
_FILLED_THE_DISK = "The agent's own files filled the disk."


class Trial:
    def __init__(self, run: SampleRun, set_up: SetUp) -> None:
        self._run, self._task, self._config, self._store = run, run.task, run.config, run.shared.store
        self._environments, self._shared_set_up = run.environments, set_up
        self._disk = DiskUse(
            run.shared.disk,
            lambda: run.environments.resources,
            contained=run.environments.contained,
            was_full=run.state.disk_was_full,
        )
        self._checks_in_place = needs_files(run.task, run.config) and not run.environments.apart
        self._processes_lost = run.state.left_processes
        """Whether a stop has ended processes that only a new trial would start again."""
        self._latest: RunResult[Any] | None = None

    @property
    def _state(self) -> SampleState:
        return self._run.state

    async def _work(self, env: AsyncEnvironment) -> Score:
        await (self._resume(env) if env.resumed else self._set_up(env))
        while True:
            if self._state.phase is Phase.NEW:
                await self._begin_step(env)
            if self._state.phase is Phase.SOLVING:
                await self._solve(env)
            score = await self._check(env)
            if score.passed is False and self._can_try_again():
                if self._state.files_saved:
                    await env.restore()
                await self._begin_prompt(attempts.next_attempt(self._state, score), env)
            elif self._has_next_step(score):
                await self._move_to(attempts.next_step(self._state, score), env)
            else:
                with scoring():
                    return self._task.combine([*self._state.grades, score])

    async def run(self, on_outcome: OnOutcome) -> None:
        """Hand over the outcome, and only then remove the environment, unless its work is kept."""
        outcome, fault = None, None
        try:
            with self._run.scope:
                async with self._open_environment() as env:
                    try:
                        outcome = await self._outcome(env)
                    finally:
                        outcome = outcome or self._unscored(None)
                        with trio.CancelScope(shield=True):
                            await on_outcome(outcome)
                            if self._store and not outcome.state:
                                await env.discard()
        except FAULTS as error:
            fault = error
        if outcome is None:  # otherwise it stands, even if its environment cannot be removed
            await on_outcome(self._unscored(fault))

    async def _outcome(self, env: AsyncEnvironment) -> TrialResult:
        with self._disk.watching(env):
            try:
                return self._run.scored(await self._work(env))
            except FAULTS as fault:
                if outcomes.is_of_provider(fault) or not await self._disk.was_filled_by_agent():
                    return self._unscored(fault)
        self._run.state = self._state.with_record(
            stop_reason="stopped", error=_FILLED_THE_DISK, beyond_diff="it filled the disk"
        )
        if not is_checked(self._task, self._config):
            return self._run.scored(Score(warnings=[_FILLED_THE_DISK]))
        return self._run.scored(Score(0, output=_FILLED_THE_DISK))

    def _unscored(self, fault: BaseException | None) -> TrialResult:
        self._run.state = evolve(self._state, disk_was_full=self._disk.was_full)
        return self._run.unscored(fault)

    # Getting an environment that is as the state says.

    @asynccontextmanager
    async def _open_environment(self) -> AsyncIterator[AsyncEnvironment]:
        """The sample's paused environment if it can go on there, and otherwise a new one."""
        if self._store:  # before anything is made, so that a later run can find and remove it
            self._run.state = await trio.to_thread.run_sync(self._store.claim, self._state)
        key = self._state.environment if self._store else None
        async with self._environments.open(key=key) as env:
            if not env.resumed or await self._can_go_on_in(env):
                yield env
                return
            await env.discard()
        async with self._environments.open(key=key) as env:
            if env.resumed:
                raise WorkspaceError("Its paused environment cannot be removed.")
            yield env

    async def _can_go_on_in(self, env: AsyncEnvironment) -> bool:
        state, logs = self._state, self._run.agents.logs
        if state.is_replayable and self._checks_in_place:  # a check may have changed these files
            return False
        turns = logs[state.agent_key].turns if state.agent_key in logs else 0
        # The run folder may be from a backup, and so know less than has happened here.
        is_in_step = await env.advance("phase", state.revision) and await env.advance(state.agent_key, turns)
        return is_in_step and all(log.durable for log in list(logs.values())[-1:])

    async def _resume(self, env: AsyncEnvironment) -> None:
        await self._environments.start(env)
        await self._disk.begin()
        if self._state.phase is Phase.SOLVED and self._checks_in_place:
            if self._state.files_saved:
                await env.restore()
            else:
                self._warn(_CHECK_REPEATED)

    async def _set_up(self, env: AsyncEnvironment) -> None:
        """Prepare a new environment, with the diff of work that only awaits its check."""
        state = self._state
        if self._run.job.state and not state.is_replayable:
            raise UnscoredError(
                RESTARTED, "Its paused environment is gone, or has come further than its record."
            )
        left_processes = await self._environments.set_up(env, self._shared_set_up)
        await self._disk.begin()
        self._run.state = evolve(
            state, left_processes=state.left_processes or left_processes, files_saved=False
        )
        if state.phase is Phase.SOLVED:
            try:
                await self._environments.apply(env, state.artefacts.diff, state.record)
            except WorkspaceError as error:
                if outcomes.is_no_space(error):
                    raise
                raise UnscoredError(
                    RESTARTED, f"Its diff does not fit a fresh environment: {error}"
                ) from None
            await self._save_files(env)

    # The phases.

    async def _begin_step(self, env: AsyncEnvironment) -> None:
        left_processes = (
            await begin_step(self._run.steps[self._state.step], env) or self._state.left_processes
        )
        await self._begin_prompt(evolve(self._state, phase=Phase.SOLVING, left_processes=left_processes), env)

    async def _begin_prompt(self, state: SampleState, env: AsyncEnvironment) -> None:
        """Note how the tests stand, so that the agent answers only for its own changes to them."""
        with setting_up():
            before = await tampering.look_at(env, self._task) if self._checks_in_place else None
        if len(self._run.steps) > 1:  # what a step brings is in the diff too
            diff, _ = await self._environments.take_diff(env, self._disk)
            before = (before or {}) | tampering.look_in(diff)
        await self._move_to(evolve(state, tests_before=before), env)

    async def _solve(self, env: AsyncEnvironment) -> None:
        """Have the work done, and store it before any check can touch it."""
        await self._run.enter("agent")
        earlier = self._run.agents.logs.get(self._state.agent_key)
        if not earlier or not earlier.finished:
            self._require_processes()
        await self._run_agent(env)
        await self._run.enter("check")
        log = self._run.agents.logs.get(self._state.agent_key)
        # After a stop, the processes that the agent had left running are gone.
        if earlier and log and (log.lost_processes or (earlier.finished and earlier.left_processes)):
            self._processes_lost = True
        left_processes = self._state.left_processes or self._processes_lost or not log or log.left_processes
        diff, beyond = await self._environments.take_diff(env, self._disk)
        tampered = await self._tampering(env, diff)
        notes = list(beyond)
        if left_processes and not self._environments.apart:
            notes.append("it has processes running")
        record = evolve(self._state.record, beyond_diff="; ".join(notes) or None, tampering=tampered)
        record, diff = self._run.masking.in_work(record, diff)
        self._run.state = evolve(
            self._state,
            record=record,
            artefacts=evolve(self._state.artefacts, diff=diff),
            diff_is_whole=not beyond,
            left_processes=left_processes,
        )
        await self._save_files(env)
        await self._move_to(evolve(self._state, phase=Phase.SOLVED), env)

    async def _tampering(self, env: AsyncEnvironment, diff: str | None) -> dict[str, str]:
        """What the agent has done to its tests, over all its prompts."""
        found, before = dict(self._state.record.tampering or {}), self._state.tests_before
        if before and self._checks_in_place:
            found |= await tampering.tampering_around(env, self._task, before)
        if needs_files(self._task, self._config):
            found |= tampering.tampering_in(diff, self._task, before)
        return found

    async def _run_agent(self, env: AsyncEnvironment) -> None:
        job, key = self._run.job, self._state.agent_key
        step = self._run.steps[self._state.step]
        with setting_up():
            prompt, options = step.prompt, await step.agent_options(env)
        self._run.state = state = evolve(self._state, step_limits=options.get("limits"))
        earlier = attempts.of_step(state, self._run.agents.own_logs, before=key)
        options = {
            **options,
            "limits": self._limits_left(before=key),
            "output": self._config.options["output"],
        }
        if job.provider:
            options["provider"] = job.provider
        if job.model:
            options["model"] = job.model
        seed = state.record.seed
        if seed is not None:
            model = options.get("model") or self._config.model
            options["model"] = evolve(model, sampling={**(model.sampling or {}), "seed": seed})
        addition = options.get("append_system_prompt")
        if addition:
            own = dict(self._config.options).get("append_system_prompt")
            options["append_system_prompt"] = f"{own}\n\n{addition}" if own else addition
        servers = options.get("mcp_servers")
        if servers:
            options["mcp_servers"] = {**(self._config.options.get("mcp_servers") or {}), **servers}
        if state.follow_up and earlier:
            prompt, options["resume"] = state.follow_up, earlier[-1].snapshot
        turns_before = self._run.totals().turns
        try:
            result = await self._run.agents.run(
                Task(prompt, id=self._task.id, environment=env, **options), key
            )
        except JournalError as error:
            raise UnscoredError(
                outcomes.DISK_FULL if outcomes.is_no_space(error) else RESTARTED, str(error)
            ) from None
        except ValueError as error:
            if not servers:
                raise
            raise SetupFailed(str(error)) from None  # a server of this one task did not start
        used: list[Used] = [*earlier, result]
        ending = outcomes.ending(
            result, turns=sum(each.turns for each in used), scores_refusals=self._task.scores_refusals
        )
        self._latest, self._run.state = result, attempts.with_result(state, result, ending)
        is_stuck = bool(job.state) and self._run.totals().turns == turns_before
        outcomes.require_scored(result, ending, used, stuck=is_stuck)

    async def _check(self, env: AsyncEnvironment) -> Score:
        await self._run.enter("check")
        if self._checks_in_place:
            self._require_processes()
        state = self._state
        submission = Submission(
            record=self._run.record(),
            artefacts=state.artefacts,
            step=state.step,
            is_whole=not state.record.beyond_diff,
            can_restore=state.files_saved,
            latest=self._latest,
        )
        score = await score_work(self._run, submission, None if self._environments.apart else env)
        if not score.passed and await self._disk.was_filled_by_others():
            raise UnscoredError(outcomes.DISK_FULL, "The disk was full while it ran.")
        return score

    # What decides between them.

    def _require_processes(self) -> None:
        if self._processes_lost:
            raise UnscoredError(
                RESTARTED, "A stop ended processes that its agent or its `setup` had left running."
            )

    def _has_attempt_left(self) -> bool:
        state = self._state
        is_wanted = state.attempt < self._config.options["attempts"]
        return is_wanted and state.record.stop_reason in outcomes.CAN_GO_ON and bool(self._limits_left())

    def _can_try_again(self) -> bool:
        """Whether an attempt is left, and its agent would get files that no check has touched."""
        return self._has_attempt_left() and (self._state.files_saved or not self._checks_in_place)

    def _has_next_step(self, score: Score) -> bool:
        with scoring():
            is_last = self._state.step + 1 == len(self._run.steps)
            return not is_last and self._task.goes_on([*self._state.grades, score])

    def _limits_left(self, before: str | None = None) -> Limits | None:
        used = attempts.of_step(self._state, self._run.agents.own_logs, before=before)
        return attempts.limits_left(self._config.limits_with(self._state.step_limits), used)

    async def _save_files(self, env: AsyncEnvironment) -> None:
        """Keep the files as they are before the check, for a further attempt."""
        if self._checks_in_place and self._has_attempt_left():
            try:
                await env.checkpoint()
            except WorkspaceError as error:  # an agent can cause this, so its work is still checked
                await self._disk.raise_unless_agents_doing(error)
                self._warn(f"It could have no further attempt. {error}")
            else:
                self._run.state = evolve(self._state, files_saved=True)

    def _warn(self, warning: str) -> None:
        self._run.state = self._state.with_record(warnings=[*self._state.record.warnings, warning])

    async def _move_to(self, state: SampleState, env: AsyncEnvironment) -> None:
        """Store the next phase, and then tell the environment, before that phase changes anything."""
        self._run.state = state
        if self._store:
            with suppress(OSError):  # the work goes on, and its result may yet find room
                await trio.to_thread.run_sync(self._store.save, state)
            await env.advance("phase", state.revision)
