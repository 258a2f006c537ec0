"""A run's tool calls: their events, and the results of those that Python performs."""

import json
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

import trio

from pi_bridge._core.runs.callbacks import Caller, log_failure
from pi_bridge._core.runs.content import blocks_of, describe, message_of
from pi_bridge._core.workers.frames import Json, ToolCall, ToolResult
from pi_bridge.types import ToolCallEvent, ToolResultEvent
from pi_bridge.types._schema import Shape, shape_of
from pi_bridge.types._settings import Settings

FINAL_ANSWER = "final_answer"


class Calls:
    def __init__(self, settings: Settings, output: Shape | None, caller: Caller) -> None:
        self.answered = False
        self.output: Any = None
        self.finished: dict[str, ToolResultEvent] = {}
        """This turn's results. Pi records them only when all are in, which a crash can prevent."""
        self.running_since: list[float] = []
        """When each of the Python tools that are running was called."""
        self._arguments: dict[str, object] = {}
        self._tools = {tool.name: tool for tool in settings.custom_tools}
        self._output_shape, self._caller = output, caller
        self._filtered = bool(settings.after_tool)

    def end(self, frame: ToolResult) -> ToolResultEvent:
        event = ToolResultEvent(frame.id, frame.name, frame.content, frame.is_error)
        self.finished[frame.id] = event
        return event

    def end_turn(self) -> list[str]:
        """Forget the turn's calls, and describe each by its tool, arguments and result."""
        calls = [
            json.dumps([result.tool_name, self._arguments.get(id), result.content], sort_keys=True)
            for id, result in self.finished.items()
        ]
        self.finished.clear()
        self._arguments.clear()
        return sorted(calls)

    def is_final_answer(self, name: str) -> bool:
        return self._output_shape is not None and name == FINAL_ANSWER

    def shape(self, name: str, parameters: Json) -> Shape:
        """The shape of any tool's arguments, given the schema that Pi has for it."""
        return self._tools[name]._shape() if name in self._tools else shape_of(name, parameters)

    def accept_text(self, text: str) -> str | None:
        """Take a reply as the typed answer if it is valid JSON of that shape, and return that JSON.

        A code fence counts only if it ends the reply and is its only one, since prose may quote other JSON.
        """
        assert self._output_shape
        parts = text.strip().split("```")
        raw = parts[1].removeprefix("json").removeprefix("JSON") if len(parts) == 3 and not parts[2] else text
        try:
            self.output = self._output_shape.parse(_decoded(raw))
        except Exception:  # a validator may raise anything
            return None
        self.answered = True
        return raw

    async def perform(self, frame: ToolCall) -> Json:
        """The tool's result, as the worker wants it."""
        name = frame.name
        final = self.is_final_answer(name)
        try:
            shape = self._output_shape if final and self._output_shape else self._tools[name]._shape()
            arguments = shape.parse(_as_sent(frame))
        except Exception as error:
            return failed(f"Invalid arguments for {name}: {message_of(error)}")
        if final:
            self.answered, self.output = True, arguments  # after a follow-up, the later answer counts
            return {"content": blocks_of("Accepted."), "is_error": False, "final": True}
        began = trio.current_time()
        self.running_since.append(began)
        try:
            value = await self._caller(partial(self._tools[name].fn, **arguments))
            result = {"content": blocks_of(value), "is_error": False, "final": False}
        except Exception as error:
            log_failure(f"The tool {name}", error)
            result = failed(describe(error))
        finally:
            self.running_since.remove(began)
        return result | {"unfiltered": self._filtered}

    def event(self, frame: ToolCall) -> ToolCallEvent:
        arguments = frame.arguments
        if frame.name in self._tools:
            # Arguments that are not JSON are reported when the call is performed.
            with suppress(ValueError, RecursionError):
                arguments = _as_sent(frame)
        self._arguments[frame.id] = arguments
        return ToolCallEvent(frame.id, frame.name, arguments if isinstance(arguments, dict) else {})


def failed(message: str) -> Json:
    return {"content": blocks_of(message), "is_error": True, "final": False}


def _as_sent(frame: ToolCall) -> Any:
    """Parse a call's arguments from the text that the model sent.

    Pi's own reading rounds large integers, and completes JSON that was cut off.
    """
    raw = frame.raw or ""
    return _decoded(raw) if raw.strip() else frame.arguments


def _decoded(raw: str) -> Any:
    def refuse(constant: str) -> NoReturn:
        raise ValueError(f"{constant} is not JSON")

    return json.loads(raw, strict=False, parse_constant=refuse)
