"""What follows from an attempt: each function takes a sample's state, and returns data."""

from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from attrs import evolve

from pi_bridge import Limits, RunResult
from pi_bridge.batch._store.records import Scoring, timestamp
from pi_bridge.batch._store.state import Phase, SampleState, Used, total_usage
from pi_bridge.batch._task.score import Score
from pi_bridge.journal import TaskLog

KEPT_OUTPUT = 4000
FEEDBACK_CHARACTERS = 20_000
_SECOND_TRY = "Your work did not pass its check, which said:\n\n{}\n\nFind the cause and fix it."


def with_result(state: SampleState, result: RunResult[Any], ending: str) -> SampleState:
    """Note how the agent ended after its latest prompt."""
    return state.with_record(
        stop_reason=ending,
        text=result.text,
        error=result.error,
        failure=result.failure,
        output=msgspec.to_builtins(result.output, enc_hook=_as_data),
        recoveries=state.record.recoveries + result.recoveries,
        refused_hosts=tuple(dict.fromkeys((*state.record.refused_hosts, *result.refused_hosts))),
    )


def next_attempt(state: SampleState, score: Score) -> SampleState:
    """Return the state in which the agent goes on in its conversation, and is told why it failed."""
    earlier = Scoring(
        passed=score.passed,
        score=score.score,
        scores=score.scores,
        reasons=score.reasons,
        check_output=score.output and score.output[-KEPT_OUTPUT:],
        finished_at=timestamp(),
    )
    said = (score.feedback or "").strip()[-FEEDBACK_CHARACTERS:] or "(nothing)"
    record = state.record
    return evolve(
        state.with_record(attempts=record.attempts + 1, earlier_attempts=[*record.earlier_attempts, earlier]),
        phase=Phase.SOLVING,
        prompts=state.prompts + 1,
        attempt=state.attempt + 1,
        follow_up=_SECOND_TRY.format(said),
        files_saved=False,
    )


def next_step(state: SampleState, score: Score) -> SampleState:
    """Return the state in which a new agent takes the next step, in the same environment."""
    return evolve(
        state,
        phase=Phase.NEW,
        prompts=state.prompts + 1,
        step=state.step + 1,
        grades=[*state.grades, score],
        attempt=1,
        follow_up=None,
        files_saved=False,
    )


def of_step(state: SampleState, logs: Mapping[str, TaskLog], *, before: str | None = None) -> list[TaskLog]:
    """The logs of the current step's attempts, or of those before the current one, which has this key."""
    number = state.attempt if before is None else state.attempt - 1
    found = [log for key, log in logs.items() if key != before]
    return found[-number:] if number else []


def limits_left(limits: Limits, used: Sequence[Used]) -> Limits | None:
    """What is left of the limits for another prompt; ``None`` if one of them is used up."""
    usage = total_usage(used)
    spent = {
        "turns": sum(each.turns for each in used),
        "tokens": usage.total_tokens,
        "cost": usage.cost or 0,
        "seconds": sum(each.seconds for each in used),
    }
    left = {}
    for name, amount in spent.items():
        limit = getattr(limits, name)
        if limit is not None:
            left[name] = limit - amount
    return evolve(limits, **left) if all(amount > 1e-9 for amount in left.values()) else None


def _as_data(value: Any) -> object:
    return value.model_dump(mode="json", by_alias=True) if hasattr(value, "model_dump") else str(value)
