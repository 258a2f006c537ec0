"""A finished run as its `RunResult`."""

from pathlib import Path
from typing import Any

from pi_bridge._core.history.conversation import Conversation
from pi_bridge._core.runs.run import Run
from pi_bridge._workspace.history import GitHistory
from pi_bridge.types import RunResult


def result_of(
    run: Run,
    conversation: Conversation,
    *,
    id: str | int,
    cwd: Path | None,
    diff: str | None = None,
    history: GitHistory | None = None,
    recoveries: int = 0,
) -> RunResult[Any]:
    assert run.reason
    failure = run.gate.failure if run.reason == "error" else None
    return RunResult(
        id=id,
        text=run.text,
        stop_reason=run.reason,
        error=run.error,
        usage=run.meter.usage,
        turns=run.meter.turns,
        seconds=run.seconds,
        messages=conversation.messages,
        output=run.calls.output if run.reason == "stop" else None,
        recoveries=recoveries,
        diff=diff,
        base=history.base if history else None,
        history=history,
        cwd=cwd,
        entries=tuple(conversation.entries),
        requests=tuple(run.requests),
        waited_seconds=run.gate.held_up,
        failure=failure.kind if failure else None,
        outage=bool(failure) and run.gate.outlasted,
        refused_hosts=tuple(sorted(run.refused_hosts)),
        http_status=failure.status if failure else None,
    )
