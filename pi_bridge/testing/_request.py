"""A model request, in the same shape whatever its API format."""

import json
import re
from collections.abc import Iterable
from typing import Any, TypeAlias

import attrs

Json: TypeAlias = dict[str, Any]

# It tells an agent in a workspace its folder, and is in no session's `messages` either.
_FOLDER_NOTE = re.compile(r"\n<cwd>\n.*\n</cwd>\Z")


@attrs.frozen(kw_only=True)
class Request:
    """What the model was asked.

    Attributes:
        messages: The conversation, in the shapes of `PiSession.messages`.
        system: The system prompt.
        tools: The names of the tools offered.
        session: The session's id.
        path: The path of the HTTP request.
        headers: Its headers, with names in lower case.
        body: Its body, parsed.
    """

    messages: list[dict[str, Any]]
    system: str = attrs.field(repr=False)
    tools: list[str]
    session: str
    path: str
    headers: dict[str, str] = attrs.field(repr=False)
    body: dict[str, Any] = attrs.field(repr=False)

    @property
    def prompt(self) -> str:
        """The first user message."""
        return next((message["content"] for message in self.messages if message["role"] == "user"), "")

    @property
    def turn(self) -> int:
        """The number of assistant messages so far."""
        return sum(message["role"] == "assistant" for message in self.messages)


def text_of(content: str | Iterable[Json] | None) -> str:
    """Return the text of content, which every format gives as a string or as blocks."""
    if isinstance(content, str):
        return content
    return "\n".join(block["text"] for block in content or () if "text" in block)


class MessageLog:
    """Collects a request's messages while its format reads them."""

    def __init__(self) -> None:
        self.system: list[str] = []
        self.messages: list[Json] = []
        self._tool_names: dict[str, str] = {}

    def add_user(self, text: str) -> None:
        if not self.messages:
            text = _FOLDER_NOTE.sub("", text)
        self.messages.append({"role": "user", "content": text})

    def start_assistant(self) -> None:
        self.messages.append({"role": "assistant", "content": [], "stop_reason": "stop"})

    def add_text(self, text: str) -> None:
        if text:
            self._add_block({"type": "text", "text": text})

    def add_thinking(self, thinking: str) -> None:
        if thinking:
            self._add_block({"type": "thinking", "thinking": thinking})

    def add_call(self, call_id: str, name: str, arguments: Json | str) -> None:
        parsed = json.loads(arguments) if isinstance(arguments, str) else arguments
        self._tool_names[call_id] = name
        self._add_block({"type": "tool_call", "id": call_id, "name": name, "arguments": parsed})
        self.messages[-1]["stop_reason"] = "tool_use"

    def add_result(self, call_id: str, content: str, is_error: bool = False) -> None:
        self.messages.append(
            {
                "role": "tool_result",
                "tool_call_id": call_id,
                "tool_name": self._tool_names.get(call_id, ""),
                "content": content,
                "is_error": is_error,
            }
        )

    def _add_block(self, block: Json) -> None:
        if not self.messages or self.messages[-1]["role"] != "assistant":
            self.start_assistant()
        self.messages[-1]["content"].append(block)
