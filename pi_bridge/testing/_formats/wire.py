"""What the formats' streams have in common."""

import json
import os
from typing import Any

from pi_bridge.testing._steps import Call

COMMENT_PING = ": keep-alive\n\n"

to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


def event(kind: str, /, **fields: Any) -> str:
    return f"event: {kind}\ndata: {to_json({'type': kind, **fields})}\n\n"


def new_id(prefix: str) -> str:
    return f"{prefix}_{os.urandom(8).hex()}"


def argument_pieces(call: Call) -> list[str]:
    """A call's arguments in small pieces, as models send them, but about a thousand at most."""
    text = call.arguments if isinstance(call.arguments, str) else to_json(dict(call.arguments))
    size = max(16, len(text) // 1000)
    return [text[start : start + size] for start in range(0, len(text), size)]
