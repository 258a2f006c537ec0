"""Exit statuses and messages that all commands share."""

import re
import sys
from contextlib import suppress
from enum import IntEnum

from cyclopts import Parameter

FLAG = Parameter(show_default=False)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class ExitStatus(IntEnum):
    DONE = 0
    UNFINISHED = 1
    WRONG_INPUT = 2
    INTERRUPTED = 130


def tell(text: str) -> None:
    """Write to stderr, with control characters escaped, since the text may quote a task or a model."""
    with suppress(OSError):  # the work is worth more than a reader that has left
        print(plain(text), file=sys.stderr)


def complain(text: str) -> None:
    tell(f"pi-bridge: {text}")


def _escaped(found: re.Match[str]) -> str:
    return found[0].encode("unicode_escape").decode()


def plain(text: str) -> str:
    """Escape control characters, but for the ends of lines."""
    return "\n".join(_CONTROL.sub(_escaped, line) for line in text.split("\n"))
