"""Anthropic Messages."""

from collections.abc import Iterable, Iterator

from pi_bridge.testing._formats.wire import argument_pieces, event, new_id
from pi_bridge.testing._request import Json, MessageLog, text_of
from pi_bridge.testing._steps import Reply

PING = event("ping")
_STOP_REASONS = {"stop": "end_turn", "length": "max_tokens", "tool_use": "tool_use"}


def read(body: Json) -> MessageLog:
    conversation = MessageLog()
    if "system" in body:
        conversation.system.append(text_of(body["system"]))
    for message in body["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        match message["role"]:
            case "system":
                conversation.system.append(text_of(blocks))
            case "user":
                _read_user(conversation, blocks)
            case "assistant":
                _read_assistant(conversation, blocks)
    return conversation


def _read_user(conversation: MessageLog, blocks: list[Json]) -> None:
    results = [block for block in blocks if block["type"] == "tool_result"]
    for result in results:
        text = text_of(result.get("content"))
        conversation.add_result(result["tool_use_id"], text, result.get("is_error", False))
    if len(results) < len(blocks):
        conversation.add_user(text_of(blocks))


def _read_assistant(conversation: MessageLog, blocks: list[Json]) -> None:
    conversation.start_assistant()
    for block in blocks:
        match block["type"]:
            case "thinking":
                conversation.add_thinking(block["thinking"])
            case "text":
                conversation.add_text(block["text"])
            case "tool_use":
                conversation.add_call(block["id"], block["name"], block["input"])


def stream(reply: Reply, model: str, *, finish: bool) -> Iterator[str]:
    usage = {
        "input_tokens": reply.input_tokens,
        "cache_read_input_tokens": reply.cache_read_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": 0,
    }
    message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": model}
    yield event("message_start", message={**message, "content": [], "stop_reason": None, "usage": usage})
    for index, (block, deltas) in enumerate(_blocks(reply)):
        yield event("content_block_start", index=index, content_block=block)
        for delta in deltas:
            yield event("content_block_delta", index=index, delta=delta)
        if finish:
            yield event("content_block_stop", index=index)
    if finish:
        ending = {"stop_reason": _STOP_REASONS[reply._ending], "stop_sequence": None}
        yield event("message_delta", delta=ending, usage={"output_tokens": reply.output_tokens})
        yield event("message_stop")


def _blocks(reply: Reply) -> Iterator[tuple[Json, Iterable[Json]]]:
    """Each content block as it starts, with its deltas."""
    thoughts = reply._thinking_deltas
    if thoughts:
        deltas = [{"type": "thinking_delta", "thinking": delta} for delta in thoughts]
        signature = {"type": "signature_delta", "signature": "scripted"}
        yield {"type": "thinking", "thinking": "", "signature": ""}, [*deltas, signature]
    texts = reply._text_deltas
    if texts:
        yield {"type": "text", "text": ""}, ({"type": "text_delta", "text": delta} for delta in texts)
    for call in reply.calls:
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in argument_pieces(call)]
        yield {"type": "tool_use", "id": new_id("toolu"), "name": call.name, "input": {}}, deltas
