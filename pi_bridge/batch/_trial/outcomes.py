"""How a trial can end, and which endings are the agent's own doing."""

import errno
from collections.abc import Iterable, Sequence
from typing import Any

from pi_bridge import RunResult
from pi_bridge.batch._errors import SetupFailed
from pi_bridge.batch._store.state import Used
from pi_bridge.batch._task.score import BrokenCheckError
from pi_bridge.errors import ExecError, WorkspaceError

ABORTED = "aborted"
BUDGET_EXHAUSTED = "budget_exhausted"
CHECK_BROKEN = "check_broken"
CONTEXT_OVERFLOW = "context_overflow"
CREDENTIALS_REJECTED = "credentials_rejected"
DISK_FULL = "disk_full"
FORBIDDEN = "forbidden"
HELD_UP = "held_up"
NOT_REPRODUCED = "not_reproduced"
OUT_OF_CREDIT = "out_of_credit"
OUTAGE = "outage"
REFUSED = "refused"
SECRET_MISSING = "secret_missing"

CAN_GO_ON = ("stop", "length", "invalid_output")
"""After these, the agent can be given another prompt."""
SCORED = (
    *CAN_GO_ON,
    "turn_limit",
    "token_limit",
    "cost_limit",
    "time_limit",
    "repeat_limit",
    "stopped",
    CONTEXT_OVERFLOW,
    REFUSED,
)
FATAL = {
    CREDENTIALS_REJECTED: "The endpoint rejected the credentials",
    OUT_OF_CREDIT: "The account is out of credit",
    OUTAGE: "The endpoint did not come back within --outage-seconds",
}
STOPS = (ABORTED, BUDGET_EXHAUSTED, *FATAL)
"""These stop the whole run, and say nothing about the sample."""

_MOST_TIME_HELD_UP = 0.25
_TRANSIENT = ("rate_limited", "unavailable", "stalled")


class UnscoredError(Exception):
    """Ends a trial without a verdict. With ``keep``, a resume goes on from the work so far."""

    def __init__(
        self,
        reason: str,
        message: str | None,
        *,
        keep: bool = False,
        of_provider: bool = False,
        http_status: int | None = None,
    ) -> None:
        super().__init__(message)
        self.reason, self.message, self.keep = reason, message, keep
        self.of_provider, self.http_status = of_provider or reason in STOPS, http_status


FAULTS = (UnscoredError, SetupFailed, BrokenCheckError, ExecError, WorkspaceError, OSError)
"""What ends one trial. Any other exception ends the run."""


def ending(result: RunResult[Any], *, turns: int, scores_refusals: bool = False) -> str:
    """The stop reason, told apart further where that decides whose doing it was.

    ``turns`` counts the agent's earlier attempts too.
    """
    if result.stop_reason != "error":
        return result.stop_reason
    if result.outage:
        return OUTAGE
    match result.failure:
        case "context_overflow" if turns:  # the task itself did fit
            return CONTEXT_OVERFLOW
        case "refused" if result.http_status == 403:
            return FORBIDDEN
        case "refused" if scores_refusals:
            return REFUSED
        case "unauthorized":
            return CREDENTIALS_REJECTED
        case "out_of_credit":
            return OUT_OF_CREDIT
    return "error"


def require_scored(result: RunResult[Any], reason: str, used: Sequence[Used], *, stuck: bool) -> None:
    """Raise unless the agent's ending was its own doing. ``stuck`` says that a resume got it no further."""
    if reason not in SCORED:
        hopeless = stuck and reason not in STOPS and result.failure not in _TRANSIENT
        raise UnscoredError(
            reason,
            result.error,
            keep=not hopeless,
            of_provider=bool(result.failure),
            http_status=result.http_status,
        )
    waited, seconds = sum(each.waited_seconds for each in used), sum(each.seconds for each in used)
    if reason == "time_limit" and waited > seconds * _MOST_TIME_HELD_UP:
        lost = f"{waited:.1f} of {seconds:.1f} seconds"
        raise UnscoredError(HELD_UP, f"Time ran out, with {lost} lost to rate limits or failed requests.")
    if reason == "time_limit" and not any(each.turns for each in used):
        raise UnscoredError(HELD_UP, "Time ran out before the model's first answer.")


def require_unstopped(helpers: Iterable[RunResult[Any]]) -> None:
    """Raise if one of a check's agents was cut off, as the check may have taken that for a verdict."""
    for result in helpers:
        reason = ending(result, turns=0)
        if reason in STOPS and reason != ABORTED:
            raise UnscoredError(reason, result.error, keep=True)


def require_served(helpers: Sequence[RunResult[Any]], message: str) -> None:
    """Raise if a check gave no verdict after one of its agents had failed, which is not the work's doing."""
    require_unstopped(helpers)
    if any(result.stop_reason in ("error", "crashed") for result in helpers):
        raise UnscoredError(CHECK_BROKEN, message, keep=True, of_provider=True)


def is_of_provider(fault: BaseException) -> bool:
    return isinstance(fault, UnscoredError) and fault.of_provider


def cause_of(error: Exception) -> str:
    """One line that says why a check gave no verdict. Of a traceback, that is the last."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return lines[-1 if lines[0].startswith(("Traceback", "File ")) else 0][:300]


def as_unscored(
    error: BaseException | None, *, checking: bool = False, resumed: bool = False
) -> UnscoredError:
    """Name one of the ``FAULTS``, or with ``None`` an abort."""
    if error is None:
        return UnscoredError(ABORTED, "The run was stopped.", keep=True)
    if isinstance(error, UnscoredError):
        return error
    if isinstance(error, WorkspaceError | OSError) and is_no_space(error):
        return UnscoredError(DISK_FULL, str(error))
    if checking:
        return UnscoredError(CHECK_BROKEN, str(error), keep=True)
    reasons = {SetupFailed: "setup_failed", ExecError: "environment_failed"}
    return UnscoredError(reasons.get(type(error), "workspace_failed"), str(error), keep=resumed)


def is_no_space(error: BaseException) -> bool:
    causes = (cause for cause in (error, error.__cause__) if isinstance(cause, OSError))
    if any(cause.errno in (errno.ENOSPC, errno.EDQUOT) for cause in causes):
        return True
    # Our own scripts in a sandbox, and the engines, pass the cause on only in words.
    return any(words in str(error).lower() for words in ("no space left", "enospc", "disk quota exceeded"))
