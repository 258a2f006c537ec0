"""Keeps secrets out of a log. Tools' results are masked already, but a prompt or a diff may hold one."""

from msgspec.structs import replace

from pi_bridge._core.sinks.journal import lines
from pi_bridge._secrets import Masks
from pi_bridge.types._snapshot import Entry

# A short secret, such as "user", may equal a role or a name, which have to stay.
_FREE_TEXT = ("text", "thinking", "arguments", "sections", "summary", "details", "piBridgeSent")


def masked(line: lines.Line, masks: Masks) -> lines.Line:
    match line:
        case lines.Start() | lines.Resume() | lines.Replace():
            return replace(line, entries=[_masked_entry(entry, masks) for entry in line.entries])
        case lines.Message():
            return replace(line, entry=_masked_entry(line.entry, masks))
        case lines.Step():
            return replace(line, step=masks.hide(line.step))
        case lines.Answer():
            return replace(line, value=masks.hide(line.value))
        case lines.End():
            error, text, diff = masks.hide([line.error, line.text, line.diff])
            return replace(line, error=error, text=text, diff=diff, masks=masks.used_in(diff))
    return line


def _masked_entry(entry: Entry, masks: Masks) -> Entry:
    """Mask the free text of an entry, of a message in one, or of a block of that."""
    if entry.get("role") == "toolResult":
        return entry
    changed = {key: masks.hide(entry[key]) for key in _FREE_TEXT if key in entry}
    message = entry.get("message")
    if isinstance(message, dict):
        changed["message"] = _masked_entry(message, masks)
    content = entry.get("content")
    if isinstance(content, list):
        changed["content"] = [_masked_entry(block, masks) for block in content]
    elif content:
        changed["content"] = masks.hide(content)
    return entry | changed
