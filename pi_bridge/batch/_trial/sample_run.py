"""One sample while it runs: what its trial works with, and what the runner sees and stops."""

import time
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import trio
from attrs import evolve, frozen

from pi_bridge import AsyncPool
from pi_bridge.batch._agents import Agents
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._config.model import seed_of
from pi_bridge.batch._store.records import Artefacts, Record, known_cost
from pi_bridge.batch._store.state import Phase, SampleState, TrialResult, is_agent_key
from pi_bridge.batch._store.status import Activity
from pi_bridge.batch._store.unfinished import Unfinished
from pi_bridge.batch._task.score import Score
from pi_bridge.batch._task.task import OpenEnvironment
from pi_bridge.batch._trial import outcomes
from pi_bridge.batch._trial.disk import DiskWatch
from pi_bridge.batch._trial.environments import Environments
from pi_bridge.batch._trial.outcomes import UnscoredError
from pi_bridge.batch._trial.sample import Sample
from pi_bridge.batch._trial.set_ups import SetUps
from pi_bridge.journal import Journal
from pi_bridge.types import Resources, RunningTask, Usage

Stage = Literal["set-up", "agent", "check"]
_COMMAND_SHOWN = 300
_STILL_FULL_SECONDS = 5


@frozen(kw_only=True)
class Shared:
    """What the samples of one runner share."""

    config: BatchConfig
    open_environment: OpenEnvironment
    disk: DiskWatch
    set_ups: SetUps
    pool: AsyncPool | None = None
    journal: Journal | None = None
    store: Unfinished | None = None
    """Where states go. Without it, no sample can pause."""


class Totals(NamedTuple):
    turns: int
    usage: Usage
    judge_usage: Usage


class SampleRun:
    def __init__(self, job: Sample, shared: Shared) -> None:
        self.job, self.shared = job, shared
        config = job.config or shared.config
        self.config = config.changed(**dict.fromkeys(job.without)) if job.without else config
        self.agents = Agents(shared.pool, shared.journal)
        self.environments = Environments(job.task, self.config, shared.open_environment)
        self.task = self.environments.task
        self.steps = [self.environments.filled_in(step) for step in self.task.steps()]
        self.masking = self.environments.masking
        new = evolve(job.new_record(), seed=seed_of(job.model or config.model, job.sample))
        self.state = job.state or SampleState(record=self.masking.in_record(new), phase=Phase.NEW)
        self.state = self.state.with_record(sandbox=self.environments.kind)
        self.stage: Stage = "set-up"
        self.scope = trio.CancelScope()
        """Around all its work, and not around the recording of it."""
        self.at_start = self.totals()
        """What it had used before this run."""
        self._stage_since = time.monotonic()
        self._stopping = False

    def stop(self, grace: float) -> None:
        """End soon, with a record of what it has cost. A check that is under way gets `grace` seconds."""
        self._stopping = True
        seconds = grace if self.stage == "check" else 0
        self.scope.deadline = min(self.scope.deadline, trio.current_time() + seconds)

    async def enter(self, stage: Stage) -> None:
        """Go on to the next stage. After a stop, only a check may."""
        self._note_time()
        self.stage = stage
        if self._stopping and stage != "check":
            self.scope.cancel()
            await trio.lowlevel.checkpoint()

    def totals(self, running: Mapping[str | int, RunningTask] = {}) -> Totals:
        """All that it has used, given the tasks that the pool is running.

        Each running sample is asked several times a second, so this makes no record.
        """
        record = self.state.record
        turns, usage, judge_usage = record.turns, record.usage, record.judge_usage
        live = {key: running[key] for key in self.agents.running if key in running}
        for key, used in (self.agents.used | live).items():
            if is_agent_key(key):
                turns, usage = turns + used.turns, usage + used.usage
            else:
                judge_usage += used.usage
        return Totals(turns, usage, judge_usage)

    def record(self, running: Mapping[str | int, RunningTask] = {}) -> Record:
        """Its record, with its totals and the time of the agents that have ended."""
        record = self.state.record
        ended = (log for key, log in self.agents.used.items() if is_agent_key(key) and key not in running)
        seconds = round(record.seconds + sum(log.seconds for log in ended), 3)
        return evolve(record, seconds=seconds, **self.totals(running)._asdict())

    def activity(self, running: Mapping[str | int, RunningTask]) -> Activity:
        totals, agent = self.totals(running), running.get(self.state.agent_key)
        return Activity(
            id=self.state.record.id,
            sample=self.state.record.sample,
            turns=totals.turns,
            cost=known_cost(totals.usage, totals.judge_usage),
            step=self.masking.hide(agent.step) if agent else self._own_step(),
            step_seconds=agent.step_seconds if agent else time.monotonic() - self._stage_since,
        )

    def _own_step(self) -> str:
        command = " ".join(self.masking.hide(self.environments.command or "")[:_COMMAND_SHOWN].split())
        return f"{self.stage}: {command}" if command else self.stage

    def scored(self, score: Score) -> TrialResult:
        self._note_time()
        record = self.masking.noted(self.record(), score.files)
        failed_with = (score.output or "").strip().rpartition("\n")[2] if score.passed is False else ""
        record = evolve(
            record,
            passed=score.passed,
            score=score.score,
            scores=score.scores,
            reasons=score.reasons,
            check_exit_code=score.exit_code,
            check_timed_out=score.timed_out,
            check_last_line=failed_with[-300:],
            details=score.details,
            warnings=list(dict.fromkeys([*record.warnings, *score.warnings])),
        )
        return self._result(
            record, evolve(self.state.artefacts, check_output=score.output), files=score.files
        )

    def unscored(self, fault: BaseException | None) -> TrialResult:
        """An infrastructure error, or with `None` a stop. It has a state if there is paid work to keep."""
        self._note_time()
        error = outcomes.as_unscored(fault, checking=self.stage == "check", resumed=bool(self.job.state))
        if not error.of_provider and error.reason not in outcomes.STOPS and self._disk_is_full():
            error = UnscoredError(
                outcomes.DISK_FULL, f"No space left on device. {error.message or ''}".strip()
            )
        self.state = evolve(self.state, record=self.masking.in_record(self.state.record))
        record = evolve(self.record(), passed=None, stop_reason=error.reason, error=error.message)
        state = None
        if error.keep and record.has_work and self.job.solver == "agent":
            if self.shared.store:
                state = self.state
            elif self.state.is_replayable:
                state = evolve(self.state, other_logs=self.agents.transcript)
        return self._result(
            record, self.state.artefacts, scored=False, state=state, http_status=error.http_status
        )

    def _disk_is_full(self) -> bool:
        """Whether a disk is full. That of a container is known only as of its last command."""
        seen = [each.disk_full_at for each in self.environments.resources if each.disk_full_at]
        return any(time.monotonic() - at < _STILL_FULL_SECONDS for at in seen) or self.shared.disk.is_full()

    def _note_time(self) -> None:
        seconds, self._stage_since = time.monotonic() - self._stage_since, time.monotonic()
        record = self.state.record
        if self.stage == "check":
            self.state = self.state.with_record(check_seconds=round(record.check_seconds + seconds, 3))
        elif self.stage == "set-up" and not record.setup_seconds:
            self.state = self.state.with_record(setup_seconds=round(seconds, 3))

    def _result(self, record: Record, artefacts: Artefacts, **fields: Any) -> TrialResult:
        record = self.masking.in_record(record)
        if not self.job.is_stored:
            artefacts = evolve(artefacts, diff=self.masking.reveal(artefacts.diff, record))
        record = _with_resources(record, self.environments.resources)
        return TrialResult(
            record, artefacts, transcript=self.agents.transcript, images=self.environments.images, **fields
        )


def _with_resources(record: Record, used: list[Resources]) -> Record:
    """Add the containers' memory ceiling to a record, and a warning for each kill for memory.

    A test script may hide a kill for memory, which would then look like any other failure.
    """
    kills = [
        f"A process in its container was killed for lack of memory, at {each.memory / 2**20:,.0f} MiB: "
        f"{'the ceiling that protects the machine' if each.is_ceiling else 'its limit'}. "
        "--memory changes that."
        for each in used
        if each.memory_kills and each.memory
    ]
    return evolve(
        record,
        memory_ceiling=next((each.memory for each in used if each.is_ceiling), record.memory_ceiling),
        warnings=list(dict.fromkeys([*record.warnings, *kills])),
    )
