"""A result as HTML for Jupyter. Whatever a model or a tool wrote is escaped, and so stays text."""

import json
from collections.abc import Iterator
from html import escape
from typing import TYPE_CHECKING, Any

from ._messages import Message

if TYPE_CHECKING:
    from ._results import RunResult

MAX_CHARACTERS = 20_000
MAX_MESSAGES = 200
_DIFF_COLOURS = {"+": "#2da44e30", "-": "#cf222e30"}


def result_html(result: "RunResult[Any]") -> str:
    usage = result.usage
    facts = ["1 turn" if result.turns == 1 else f"{result.turns} turns", f"{usage.total_tokens:,} tokens"]
    if usage.cost is not None:
        facts.append(f"${usage.cost:.4f}")
    parts = [f"<p><b>{escape(result.stop_reason)}</b> · {' · '.join(facts)} · {result.seconds:.1f} s</p>"]
    output = None if result.output is None else repr(result.output)
    parts += [_pre(_escaped(text)) for text in (result.error, result.text, output) if text]
    if result.diff:
        parts.append(f"<details open><summary>Diff</summary>{_pre(_diff(result.diff))}</details>")
    transcript = "".join(_transcript(result.messages))
    parts.append(f"<details><summary>Transcript</summary>{transcript}</details>")
    # The classes keep MathJax from reading dollar signs as formulas.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _transcript(messages: list[Message]) -> Iterator[str]:
    skipped = len(messages) - MAX_MESSAGES
    if skipped > 0:
        yield f"<p>{skipped:,} earlier messages are not shown.</p>"
    for message in messages[-MAX_MESSAGES:]:
        for label, text in _labelled(message):
            yield f"<b>{escape(label)}</b>{_pre(_escaped(text))}"


def _labelled(message: Message) -> Iterator[tuple[str, str]]:
    if message["role"] == "user":
        yield "user", message["content"]
    elif message["role"] == "tool_result":
        yield f"{'error' if message['is_error'] else 'result'} of {message['tool_name']}", message["content"]
    else:
        for block in message["content"]:
            if block["type"] == "tool_call":
                yield f"call of {block['name']}", json.dumps(block["arguments"], indent=2, ensure_ascii=False)
            elif block["type"] == "text":
                yield "assistant", block["text"]
            else:
                yield "thinking", block["thinking"]


def _diff(patch: str) -> str:
    lines = []
    for line in _escaped(patch).split("\n"):
        colour = _DIFF_COLOURS.get(line[:1])
        lines.append(f'<span style="background:{colour}">{line}</span>' if colour else line)
    return "\n".join(lines)


def _escaped(text: str) -> str:
    """Escape text for HTML, and shorten it: a notebook stores all that it shows."""
    excess = len(text) - MAX_CHARACTERS
    if excess > 0:
        text = f"{text[:MAX_CHARACTERS]}\n[{excess:,} more characters]"
    return escape(text.encode(errors="replace").decode())


def _pre(markup: str) -> str:
    return f'<pre style="white-space:pre-wrap;overflow-wrap:anywhere;margin:0.3em 0 0.8em">{markup}</pre>'
