"""Pi's entries as the three public message shapes."""

from collections.abc import Iterable
from typing import Any

import msgspec

from pi_bridge import types
from pi_bridge.types._chat import branch as branch
from pi_bridge.types._pending import is_placeholder
from pi_bridge.types._snapshot import Entry

Message = dict[str, Any]

_BROKEN_OFF = ("error", "aborted")


def pi_messages(entries: Iterable[Entry]) -> list[Message]:
    """The user, assistant and tool messages, without placeholders and failed tries that said nothing."""
    messages = (entry["message"] for entry in entries if entry["type"] == "message")
    return [
        message
        for message in messages
        if message["role"] in ("user", "assistant", "toolResult")
        and (is_whole(message) or _blocks(message))
        and not is_placeholder(message)
    ]


def is_whole(message: Message) -> bool:
    """Whether the message was not broken off by an error or an abort."""
    return message.get("stopReason") not in _BROKEN_OFF


def public(message: Message) -> types.Message:
    if message["role"] == "user":
        return {"role": "user", "content": text_of(message, "\n")}
    if message["role"] == "assistant":
        stop_reason = message.get("stopReason", "stop").replace("toolUse", "tool_use")
        return {"role": "assistant", "content": _blocks(message), "stop_reason": stop_reason}
    return {
        "role": "tool_result",
        "tool_call_id": message.get("toolCallId", ""),
        "tool_name": message.get("toolName", ""),
        "content": text_of(message, "\n"),
        "is_error": bool(message.get("isError")),
    }


def text_of(message: Message, separator: str = "") -> str:
    return separator.join(block.get("text", "") for block in content_of(message) if block["type"] == "text")


def content_of(message: Message) -> list[dict[str, Any]]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _blocks(message: Message) -> list[Any]:
    blocks = []
    for block in content_of(message):
        kind = block["type"]
        if kind in ("text", "thinking") and block.get(kind):
            blocks.append({"type": kind, kind: block[kind]})
        # A call that was cut off never ran, and has no result.
        elif kind == "toolCall" and is_whole(message):
            # A deep copy, so that a caller who changes it cannot change the conversation.
            arguments = msgspec.json.decode(msgspec.json.encode(block.get("arguments", {})))
            blocks.append(
                {
                    "type": "tool_call",
                    "id": block.get("id"),
                    "name": block.get("name"),
                    "arguments": arguments,
                }
            )
    return blocks
