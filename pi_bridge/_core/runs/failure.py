"""A failed model request, as the worker classified it: whether to try again, and after how long."""

import random
import re

import attrs

from pi_bridge.types import FailureKind

_TRANSIENT: set[FailureKind] = {"rate_limited", "unavailable", "stalled", "malformed"}
_LONGEST_WAIT = 900
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 60.0
_jitter = random.Random()  # the program's own seeded sequence stays undisturbed


@attrs.frozen(kw_only=True)
class RequestFailure:
    kind: FailureKind
    url: str
    message: str
    status: int | None = None
    wait: float | None = None
    """Seconds that the provider asked for, in a header or in words."""
    permanent: bool = False

    @classmethod
    def of_outage(cls, last: "RequestFailure") -> "RequestFailure":
        """The end of an outage that went on too long."""
        message = f"{last.message} The outage went on for longer than outage_seconds."
        return cls(kind="unavailable", url=last.url, message=message, status=last.status, permanent=True)

    def __str__(self) -> str:
        if self.status is None or self.status < 300:
            return f"The request to {self.url} failed: {self.message}"
        words = re.sub(rf"^{self.status}:? ", "", self.message)
        wait = "" if self.wait is None else f" (Retry-After: {round(self.wait, 1):g})"
        return f"HTTP {self.status} from {self.url}: {words}{wait}"

    @property
    def rate_limited(self) -> bool:
        return self.kind == "rate_limited" and self.transient

    @property
    def transient(self) -> bool:
        return self.kind in _TRANSIENT and not self.permanent and (self.wait or 0) <= _LONGEST_WAIT

    @property
    def may_be_outage(self) -> bool:
        return self.transient and (self.kind == "unavailable" or self.status == 529)

    @property
    def is_of_the_model(self) -> bool:
        """Whether another model could mend it. A wrong request or key is for the user to hear of."""
        return self.kind in _TRANSIENT or self.kind == "out_of_credit"

    def pause(self, failures: int) -> float:
        """Seconds to wait after this many failures in a row."""
        if self.wait is not None:
            return self.wait + _jitter.uniform(0, 0.05 + self.wait / 10)
        return min(_FIRST_PAUSE * 2.0 ** min(failures - 1, 10), _LONGEST_PAUSE) * _jitter.uniform(0.5, 1)
