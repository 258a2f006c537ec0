"""A run's records as OpenTelemetry's GenAI spans, sent through the program's own tracer provider."""

import json
import os
from collections.abc import Mapping
from typing import Any
from urllib.parse import urlsplit

from opentelemetry import context, trace
from opentelemetry.trace import Span, SpanKind, StatusCode

from pi_bridge._core import records
from pi_bridge._core.history.messages import Message, pi_messages, public
from pi_bridge._secrets.keys import mask
from pi_bridge.types import AgentEndEvent, ErrorEvent, RequestEvent, ToolCallEvent, ToolResultEvent, Usage

_AGENT = "pi"
_CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
# The conventions' names for Pi's providers, where the two differ.
_PROVIDERS = {
    "amazon-bedrock": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google": "gcp.gemini",
    "google-vertex": "gcp.vertex_ai",
    "mistral": "mistral_ai",
    "openai-codex": "openai",
    "xai": "x_ai",
}
_FAILED = ("error", "crashed", "invalid_output")


class Spans:
    """The sink for one run. The span that is current where it is made becomes the run's parent."""

    _run: records.Started

    def __init__(self) -> None:
        self._tracer, self._caller = trace.get_tracer("pi_bridge"), context.get_current()
        self._captures = os.environ.get(_CAPTURE, "").lower() in ("true", "span_only", "span_and_event")
        self._agent: Span | None = None
        self._calls: dict[str, list[Span]] = {}
        self._chat: tuple[Span, int] | None = None
        """A request's span and its end. It stays open for the answer, which is recorded next."""
        self._unsent: list[Message] = []
        self._error: str | None = None

    def receive(self, record: records.RunRecord) -> None:
        event, now = record.event, _nanoseconds(record.time)
        match event:
            case records.Started():
                self._start_agent(event, now)
            case _ if not self._agent:
                pass
            case RequestEvent():
                self._start_chat(event)
            case records.EntryAdded() if self._captures:
                for message in pi_messages([event.entry]):
                    self._note(public(message))
            case ToolCallEvent():
                self._start_call(event, now)
            case ToolResultEvent() if self._calls.get(event.tool_call_id):
                self._end_call(self._calls[event.tool_call_id].pop(0), event, now)
            case ErrorEvent():
                self._error = event.message
            case AgentEndEvent():
                self._end_agent(event, now)

    def enter_call(self, call_id: str) -> None:
        """Make a call's span current in this task, so that its tool's spans and sub-agents nest under it."""
        spans = self._calls.get(call_id)
        if spans:
            context.attach(trace.set_span_in_context(spans[0]))

    def _start_agent(self, run: records.Started, now: int) -> None:
        self._run = run
        attributes = {"gen_ai.agent.name": _AGENT, "gen_ai.request.model": run.model}
        self._agent = self._start("invoke_agent", _AGENT, attributes, now)
        if run.task is not None:
            self._agent.set_attribute("pi_bridge.task.id", str(run.task))

    def _end_agent(self, end: AgentEndEvent, now: int) -> None:
        assert self._agent
        self._end_chat()
        for span in (span for spans in self._calls.values() for span in spans):
            self._fail(span, "interrupted")
            span.end(now)
        self._agent.set_attributes({**_usage(end.usage), "pi_bridge.stop_reason": end.stop_reason})
        if end.stop_reason in _FAILED:
            self._fail(self._agent, end.stop_reason, self._error if end.stop_reason == "error" else None)
        self._agent.end(now)

    def _start_chat(self, request: RequestEvent) -> None:
        self._end_chat()
        attributes = {
            "gen_ai.request.model": request.model,
            "gen_ai.response.finish_reasons": [request.stop_reason.replace("tool_use", "tool_call")],
            "server.address": urlsplit(self._run.base_url).hostname or "",
            **_usage(request.usage),
        }
        span = self._start(
            "chat", request.model, attributes, _nanoseconds(request.started_at), SpanKind.CLIENT
        )
        self._chat = span, _nanoseconds(request.started_at + request.seconds)
        if request.error:
            self._fail(span, "request_failed", request.error)
        if request.error or request.compaction or not self._captures:
            self._end_chat()

    def _end_chat(self) -> None:
        if self._chat:
            (span, end), self._chat = self._chat, None
            span.end(end)

    def _note(self, message: Mapping[str, Any]) -> None:
        """Put a message on the span of the request that it belongs to.

        Each is sent once, since the whole conversation on each span would grow with its square.
        """
        if message["role"] != "assistant":
            self._unsent.append(_as_parts(message))
        elif self._chat:
            self._capture(self._chat[0], "gen_ai.input.messages", self._unsent)
            self._capture(self._chat[0], "gen_ai.output.messages", [_as_parts(message)])
            self._unsent = []
            self._end_chat()

    def _start_call(self, call: ToolCallEvent, now: int) -> None:
        attributes = {"gen_ai.tool.name": call.tool_name, "gen_ai.tool.call.id": call.tool_call_id}
        span = self._start("execute_tool", call.tool_name, attributes, now)
        self._capture(span, "gen_ai.tool.call.arguments", call.arguments)
        self._calls.setdefault(call.tool_call_id, []).append(span)

    def _end_call(self, span: Span, result: ToolResultEvent, now: int) -> None:
        self._capture(span, "gen_ai.tool.call.result", result.content)
        if result.is_error:
            self._fail(span, "tool_error")
        span.end(now)

    def _start(
        self,
        operation: str,
        name: str,
        attributes: dict[str, Any],
        at: int,
        kind: SpanKind = SpanKind.INTERNAL,
    ) -> Span:
        common = {
            "gen_ai.operation.name": operation,
            "gen_ai.provider.name": _PROVIDERS.get(self._run.provider, self._run.provider),
            "gen_ai.conversation.id": self._run.entries[0]["id"],
        }
        parent = trace.set_span_in_context(self._agent) if self._agent else self._caller
        return self._tracer.start_span(
            f"{operation} {name}", parent, kind, common | attributes, start_time=at
        )

    def _capture(self, span: Span, attribute: str, content: object) -> None:
        if self._captures:
            text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
            span.set_attribute(attribute, mask(text, self._run.secrets))

    def _fail(self, span: Span, kind: str, cause: str | None = None) -> None:
        span.set_attribute("error.type", kind)
        # A provider's error may quote the prompt.
        span.set_status(
            StatusCode.ERROR, mask(cause, self._run.secrets) if cause and self._captures else None
        )


def _usage(usage: Usage) -> dict[str, int]:
    """Return usage as attributes. By the conventions, input includes what the cache read or wrote."""
    return {
        "gen_ai.usage.input_tokens": usage.total_tokens - usage.output_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cache_read_tokens,
        "gen_ai.usage.cache_creation.input_tokens": usage.cache_write_tokens,
    }


def _as_parts(message: Mapping[str, Any]) -> Message:
    if message["role"] == "user":
        return {"role": "user", "parts": [{"type": "text", "content": message["content"]}]}
    if message["role"] == "tool_result":
        part = {"type": "tool_call_response", "id": message["tool_call_id"], "response": message["content"]}
        return {"role": "tool", "parts": [part]}
    parts = [
        block
        if block["type"] == "tool_call"
        else {"type": block["type"].replace("thinking", "reasoning"), "content": block[block["type"]]}
        for block in message["content"]
    ]
    finish_reason = message["stop_reason"].replace("tool_use", "tool_call")
    return {"role": "assistant", "parts": parts, "finish_reason": finish_reason}


def _nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)
