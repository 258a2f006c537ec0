"""OpenAI Responses."""

from collections.abc import Iterator
from typing import NamedTuple

from pi_bridge.testing._formats.wire import COMMENT_PING, argument_pieces, event, new_id
from pi_bridge.testing._request import Json, MessageLog, text_of
from pi_bridge.testing._steps import Reply

PING = COMMENT_PING


def read(body: Json) -> MessageLog:
    conversation = MessageLog()
    if body.get("instructions"):
        conversation.system.append(body["instructions"])
    for item in body["input"]:
        match item.get("type", "message"), item.get("role"):
            case "message", "system" | "developer":
                conversation.system.append(text_of(item["content"]))
            case "message", "user":
                conversation.add_user(text_of(item["content"]))
            case "message", "assistant":
                conversation.add_text(text_of(item["content"]))
            case "reasoning", _:
                conversation.add_thinking(text_of(item.get("summary")))
            case "function_call", _:
                conversation.add_call(item["call_id"], item["name"], item["arguments"])
            case "function_call_output", _:
                conversation.add_result(item["call_id"], text_of(item["output"]))
    return conversation


class _OutputItem(NamedTuple):
    """One output item: as it starts, what its deltas are called, the deltas, and what they add up to."""

    start: Json
    delta_event: str
    delta_fields: Json
    deltas: list[str]
    filled: Json


def stream(reply: Reply, model: str, *, finish: bool) -> Iterator[str]:
    response = {"id": new_id("resp"), "object": "response", "created_at": 0, "model": model}
    yield event("response.created", response={**response, "status": "in_progress", "output": []})
    output = []
    for index, item in enumerate(_items(reply)):
        yield event("response.output_item.added", output_index=index, item=item.start)
        place = {"output_index": index, "item_id": item.start["id"], **item.delta_fields}
        for delta in item.deltas:
            yield event(item.delta_event, **place, delta=delta)
        if finish:
            output.append({**item.start, **item.filled, "status": "completed"})
            yield event("response.output_item.done", output_index=index, item=output[-1])
    if finish:
        cut_short = reply._ending == "length"
        status = "incomplete" if cut_short else "completed"
        details = {"reason": "max_output_tokens"} if cut_short else None
        ending = {"status": status, "incomplete_details": details, "output": output, "usage": _usage(reply)}
        yield event(f"response.{status}", response={**response, **ending})


def _items(reply: Reply) -> Iterator[_OutputItem]:
    thoughts = reply._thinking_deltas
    if thoughts:
        yield _OutputItem(
            {"type": "reasoning", "id": new_id("rs"), "summary": []},
            "response.reasoning_summary_text.delta",
            {"summary_index": 0},
            thoughts,
            {"summary": [{"type": "summary_text", "text": "".join(thoughts)}]},
        )
    texts = reply._text_deltas
    if texts:
        yield _OutputItem(
            {"type": "message", "id": new_id("msg"), "role": "assistant", "content": []},
            "response.output_text.delta",
            {"content_index": 0},
            texts,
            {"content": [{"type": "output_text", "text": "".join(texts), "annotations": []}]},
        )
    for call in reply.calls:
        pieces = argument_pieces(call)
        ids = {"id": new_id("fc"), "call_id": new_id("call")}
        yield _OutputItem(
            {"type": "function_call", **ids, "name": call.name, "arguments": ""},
            "response.function_call_arguments.delta",
            {},
            pieces,
            {"arguments": "".join(pieces)},
        )


def _usage(reply: Reply) -> Json:
    input_tokens = reply.input_tokens + reply.cache_read_tokens
    return {
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": reply.cache_read_tokens},
        "output_tokens": reply.output_tokens,
        "total_tokens": input_tokens + reply.output_tokens,
    }
