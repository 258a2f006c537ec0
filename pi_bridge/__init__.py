"""Run Pi coding agents from Python, one or a thousand at a time."""

from pi_bridge._async.pool import AsyncPool
from pi_bridge._async.session import AsyncSession
from pi_bridge._async.trio import open_pool, open_session
from pi_bridge._workspace import Workspace
from pi_bridge.errors import (
    BridgeError,
    CompactionError,
    PiError,
    SessionBusyError,
    SessionClosedError,
    SetupError,
    WorkspaceError,
)
from pi_bridge.pool import PiPool
from pi_bridge.sandbox import Bubblewrap, CommandPrefix
from pi_bridge.session import PiSession
from pi_bridge.types import (
    AgentEndEvent,
    CustomTool,
    ErrorEvent,
    ExecResult,
    Limits,
    Model,
    PoolStatistics,
    Price,
    Provider,
    ResponseEvent,
    RetryEvent,
    RunResult,
    Task,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolCallEvent,
    ToolResultEvent,
    TurnEndEvent,
    Usage,
    tool,
)

__all__ = [
    "AgentEndEvent",
    "AsyncPool",
    "AsyncSession",
    "BridgeError",
    "Bubblewrap",
    "CommandPrefix",
    "CompactionError",
    "CustomTool",
    "ErrorEvent",
    "ExecResult",
    "Limits",
    "Model",
    "PiError",
    "PiPool",
    "PiSession",
    "PoolStatistics",
    "Price",
    "Provider",
    "ResponseEvent",
    "RetryEvent",
    "RunResult",
    "SessionBusyError",
    "SessionClosedError",
    "SetupError",
    "Task",
    "TextDeltaEvent",
    "ThinkingDeltaEvent",
    "ToolCallEvent",
    "ToolResultEvent",
    "TurnEndEvent",
    "Usage",
    "Workspace",
    "WorkspaceError",
    "open_pool",
    "open_session",
    "tool",
]
