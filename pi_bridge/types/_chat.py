"""A conversation's entries as the model was sent them, in the form of Chat Completions.

The rules are those of Pi's own conversion, and tests/batch/test_training.py holds them to real requests.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from ._snapshot import Entry

Json = dict[str, Any]

_SENT = "piBridgeSent"
"""How a request differed from its conversation. node_bridge/model/prefix.js writes it into the answer."""
_SUMMARIES = {
    "compaction": "The conversation history before this point was compacted into the following summary:\n\n"
    "<summary>\n{}\n</summary>",
    "branch_summary": "The following is a summary of a branch that this conversation came back from:\n\n"
    "<summary>\n{}</summary>",
}


def branch(entries: Sequence[Entry]) -> list[Entry]:
    """The path to the newest entry. A file from Pi's own CLI can hold other branches too."""
    path: list[Entry] = []
    for entry in reversed(entries[1:]):
        if not path or entry.get("id") == path[-1].get("parentId"):
            path.append(entry)
    return path[::-1]


def chats(path: Sequence[Entry]) -> list[Json]:
    """The `messages` and `tools` of the last request, and of each before a rewrite, with their answers."""
    answers = [at for at, entry in enumerate(path) if is_answer(entry.get("message", {}))]
    ends = [at for at, then in itertools.pairwise(answers) if any(map(_may_rewrite, path[at + 1 : then + 1]))]
    found = [_chat(path[: at + 1]) for at in [*ends, *(answers[-1:] or [len(path)])]]
    return [chat for chat, then in itertools.pairwise(found) if not _continues(then, chat)] + found[-1:]


def is_answer(message: Json) -> bool:
    """Whether the model finished this message. Others are never sent again."""
    return message.get("role") == "assistant" and message.get("stopReason") not in ("error", "aborted")


def sees_images(path: Sequence[Entry]) -> bool:
    return bool(_last_note(path).get("images"))


def system_of(path: Sequence[Entry]) -> tuple[str, list[Json]]:
    """The latest system prompt and tools. Each system message changes the one before."""
    texts: list[str] = []
    sections: dict[str, str | None] = {}
    tools: dict[str, Json] = {}
    for message in (entry["message"] for entry in path if entry["type"] == "message"):
        if message["role"] != "system":
            continue
        texts += [block.get("text", "") for block in _blocks(message)]
        sections |= message.get("sections") or {}
        for tool in message.get("toolsRemoved") or []:
            tools.pop(tool["name"], None)
        for tool in message.get("toolsAdded") or []:
            tools[tool["name"]] = {key: tool.get(key) for key in ("name", "description", "parameters")}
    sections |= _last_note(path).get("sections", {})
    return "\n\n".join(filter(None, [*texts, *sections.values()])), list(tools.values())


def context_of(path: Sequence[Entry]) -> list[Json]:
    """Pi's user, assistant and tool messages that are in the model's context at the end of `path`."""
    compactions = [at for at, entry in enumerate(path) if entry["type"] == "compaction"]
    if compactions:
        at, first_kept = compactions[-1], path[compactions[-1]].get("firstKeptEntryId")
        kept = itertools.dropwhile(lambda entry: entry["id"] != first_kept, path[:at])
        path = [path[at], *(entry for entry in kept if entry["type"] != "compaction"), *path[at + 1 :]]
    edits = {entry["targetId"]: entry["replacement"] for entry in path if entry["type"] == "context_edit"}
    messages = []
    for entry in path:
        message, edit = _message_of(entry), edits.get(entry.get("id"), {})
        if edit is not None and (message.get("role") in ("user", "toolResult") or is_answer(message)):
            messages.append(message | edit)
    return messages


def uncompacted(path: Sequence[Entry]) -> list[Json]:
    """The messages that would be in the context of a model that never needs a compaction."""
    return context_of([entry for entry in path if entry["type"] != "compaction"])


def text_of(message: Json) -> str:
    return _text(_blocks(message), None)


def as_chat(messages: Iterable[Json], *, images: bool) -> Iterator[Json]:
    """Convert Pi's messages, for a model that takes `images` or does not."""
    for role, group in itertools.groupby(messages, lambda message: message["role"]):
        if role == "user":
            yield from ({"role": "user", "content": _content(_blocks(each), images)} for each in group)
        elif role == "toolResult":
            yield from _results(list(group), images)
        else:
            yield from (each for each in map(as_answer, group) if each["content"] or "tool_calls" in each)


def as_answer(message: Json) -> Json:
    def said(kind: str) -> list[str]:
        return [block[kind] for block in _blocks(message) if block["type"] == kind and block[kind].strip()]

    answer: Json = {"role": "assistant", "content": "".join(said("text"))}
    thinking = said("thinking")
    if thinking:
        answer["reasoning_content"] = "\n".join(thinking)
    calls = [block for block in _blocks(message) if block["type"] == "toolCall"]
    if calls:
        answer["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {"name": call["name"], "arguments": call.get("arguments", {})},
            }
            for call in calls
        ]
    return answer


def _chat(path: Sequence[Entry]) -> Json:
    messages = context_of(path)
    first = next((at for at, message in enumerate(messages) if message["role"] == "user"), None)
    folder = _last_note(path).get("folder")
    if first is not None and folder:
        blocks = [*_blocks(messages[first]), {"type": "text", "text": folder}]
        messages[first] = {"role": "user", "content": blocks}
    # An answer without text is left out of later requests, but it is what this one got.
    last = [as_answer(messages.pop())] if messages and is_answer(messages[-1]) else []
    system_prompt, tools = system_of(path)
    system = [{"role": "system", "content": system_prompt}] if system_prompt else []
    return {
        "messages": [*system, *as_chat(messages, images=sees_images(path)), *last],
        "tools": [{"type": "function", "function": tool} for tool in tools],
    }


def _continues(chat: Json, earlier: Json) -> bool:
    return earlier == chat | {"messages": chat["messages"][: len(earlier["messages"])]}


def _may_rewrite(entry: Entry) -> bool:
    message = entry.get("message", {})
    return (
        entry["type"] in ("compaction", "context_edit") or message.get("role") == "system" or _SENT in message
    )


def _last_note(path: Sequence[Entry]) -> Json:
    messages = (entry.get("message", {}) for entry in reversed(path))
    return next((message[_SENT] for message in messages if _SENT in message), {})


def _message_of(entry: Entry) -> Json:
    if entry["type"] in _SUMMARIES:
        return {"role": "user", "content": _SUMMARIES[entry["type"]].format(entry.get("summary", ""))}
    if entry["type"] == "custom_message":
        return {"role": "user", "content": entry.get("content")}
    return dict(entry.get("message", {}))


def _blocks(message: Json) -> list[Json]:
    content = message.get("content") or []
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _content(blocks: list[Json], images: bool) -> str | list[Json]:
    """Convert a message's blocks. Text alone is one string, joined as servers join its parts."""
    if not images or all(block["type"] == "text" for block in blocks):
        return _text(blocks, "(image omitted: model does not support images)")
    return [
        {"type": "text", "text": block["text"]}
        if block["type"] == "text"
        else {"type": "image_url", "image_url": {"url": f"data:{block['mimeType']};base64,{block['data']}"}}
        for block in blocks
    ]


def _text(blocks: Iterable[Json], for_images: str | None) -> str:
    parts: list[str] = []
    for is_text, group in itertools.groupby(blocks, lambda block: block["type"] == "text"):
        if is_text:
            parts += [block["text"] for block in group]
        elif for_images:
            parts.append(for_images)
    return "\n".join(parts)


def _results(results: list[Json], images: bool) -> Iterator[Json]:
    """Convert one turn's tool results.

    A tool's message holds only text, so the images of a turn's results follow in one of the user's.
    """
    attached: list[Json] = []
    for result in results:
        shown = [block for block in _blocks(result) if images and block["type"] == "image"]
        text = _text(
            _blocks(result), None if images else "(tool image omitted: model does not support images)"
        )
        if not text.strip():
            text = "(see attached image)" if shown else "(no tool output)"
        yield {
            "role": "tool",
            "tool_call_id": result["toolCallId"],
            "name": result.get("toolName"),
            "content": text,
        }
        attached += shown
    if attached:
        caption = {"type": "text", "text": "Attached image(s) from tool result:"}
        yield {"role": "user", "content": _content([caption, *attached], images)}
