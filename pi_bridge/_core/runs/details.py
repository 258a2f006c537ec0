"""The worker's live detail as events."""

import logging

from pi_bridge._core.workers import frames
from pi_bridge.types import (
    DetailedEvent,
    EditEvent,
    NoticeEvent,
    ToolCallDeltaEvent,
    ToolCallEvent,
    ToolOutputEvent,
)

_SUBJECTS, _LONGEST_STEP = ("command", "pattern", "path"), 300


def event_of(frame: frames.Detail) -> DetailedEvent:
    """Convert a frame. An extension's problem is logged too, since few programs read detailed events."""
    match frame:
        case frames.ToolCallDelta():
            return ToolCallDeltaEvent(frame.id, frame.name, frame.delta)
        case frames.ToolOutput():
            return ToolOutputEvent(frame.id, frame.delta)
        case frames.Edit():
            return EditEvent(frame.id, frame.diff)
        case frames.Notice():
            if frame.log:
                level = logging.ERROR if frame.level == "error" else logging.WARNING
                logging.getLogger("pi_bridge").log(level, "%s", frame.log)
            return NoticeEvent(frame.message, frame.level)


def step_of(call: ToolCallEvent) -> str:
    """A call in a few words, as `RunningTask.step` shows it."""
    values = [call.arguments.get(key) for key in _SUBJECTS]
    subject = next((value for value in values if isinstance(value, str)), "")
    return f"{call.tool_name}: {subject[:_LONGEST_STEP]}" if subject else call.tool_name
