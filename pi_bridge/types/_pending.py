"""Deferred tool calls in a conversation. node_bridge/tools/deferred.js writes what this reads.

A deferred call has a placeholder for its result. The placeholder is withdrawn, by one of Pi's context edits,
just before the call runs, so a call that may have had an effect is never pending again.
"""

import copy
import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from ._events import ToolCallEvent
from ._snapshot import Entry

_MARK = "piBridgeDeferred"


def is_placeholder(message: Mapping[str, Any]) -> bool:
    details = message.get("details")
    return isinstance(details, dict) and _MARK in details


def pending_calls(entries: Sequence[Entry]) -> list[ToolCallEvent]:
    """Return the calls of the last turn that wait for approval."""
    withdrawn, calls = set(), []
    for entry in reversed(entries):
        message = entry.get("message", {})
        if entry.get("type") == "context_edit":
            withdrawn.add(entry.get("targetId"))
        elif message.get("role") == "assistant":
            break
        elif is_placeholder(message) and entry["id"] not in withdrawn:
            arguments = _exact_arguments(message["details"][_MARK]["shown"])
            calls.append(ToolCallEvent(message["toolCallId"], message["toolName"], arguments))
    return calls[::-1]


def _exact_arguments(call: Mapping[str, Any]) -> Any:
    """Parse a call's arguments from the model's text, since Pi's own reading rounds large integers."""
    with suppress(ValueError):
        arguments = json.loads(call.get("raw") or "")
        if isinstance(arguments, dict):
            return arguments
    return copy.deepcopy(call["arguments"])
