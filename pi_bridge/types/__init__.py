"""The values that go in and come out: inputs, events and results."""

from ._events import (
    AgentEndEvent,
    ErrorEvent,
    ResponseEvent,
    RetryEvent,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolCallEvent,
    ToolResultEvent,
    TurnEndEvent,
)
from ._model import Model, Price, Provider
from ._options import Limits
from ._results import ExecResult, PoolStatistics, RunResult, Usage
from ._task import Task
from ._tools import CustomTool, tool

__all__ = [
    "AgentEndEvent",
    "CustomTool",
    "ErrorEvent",
    "ExecResult",
    "Limits",
    "Model",
    "PoolStatistics",
    "Price",
    "Provider",
    "ResponseEvent",
    "RetryEvent",
    "RunResult",
    "Task",
    "TextDeltaEvent",
    "ThinkingDeltaEvent",
    "ToolCallEvent",
    "ToolResultEvent",
    "TurnEndEvent",
    "Usage",
    "tool",
]
