"""Numbers and stored text, formatted for people."""

import re
from collections.abc import Mapping

from pi_bridge.batch._store.jsonl import to_json
from pi_bridge.types import Usage

ABSENT = "-"
MAX_CHARACTERS = 400

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_TERMINAL_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\)|\([0B])")


def printable(text: str) -> str:
    """Return the text on one line, with whatever a terminal would act on spelled out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return printable(text if len(text) <= MAX_CHARACTERS else text[:MAX_CHARACTERS] + "...")


def without_colours(text: str) -> str:
    return _TERMINAL_CODE.sub("", text) if "\x1b" in text else text


def as_text(value: object) -> str:
    if value is None:
        return ABSENT
    return value if isinstance(value, str) else to_json(value).decode()


def percent(share: float) -> str:
    """Format a share, never rounding it to all or nothing."""
    return f"{share if share in (0, 1) else min(max(share, 0.001), 0.999):.1%}"


def number(value: float, sign: str = "") -> str:
    return f"{value:{sign},.1f}" if 1000 <= abs(value) < 1e15 else f"{value:{sign}.4g}"


def dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return "<$0.0001" if 0 < cost < 0.0001 else f"${cost:,.{4 if 0 < cost < 1 else 2}f}"


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.{2 if seconds < 1 else 1}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60:,} h {minutes % 60} min"


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def counts(by_name: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in by_name.items() if count)


def tokens(usage: Usage) -> str:
    return counts(
        {
            "in": usage.input_tokens,
            "out": usage.output_tokens,
            "cache read": usage.cache_read_tokens,
            "cache write": usage.cache_write_tokens,
        }
    )
