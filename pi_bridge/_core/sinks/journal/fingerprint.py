"""What makes a task the same task. Limits, retries and credentials may change between runs."""

import hashlib
from collections.abc import Mapping
from typing import Any

import attrs
import msgspec

from pi_bridge.types import Task
from pi_bridge.types._settings import Settings


def fingerprint(task: Task[Any], settings: Settings) -> dict[str, str]:
    """Digest each part of a task apart, so that a change can be named."""
    prompt, workspace = task._prompt, settings.workspace
    parts = {
        "prompt": prompt.text,
        "images": prompt.images,
        "output": prompt.output and prompt.output.schema,
        "workspace": workspace and attrs.asdict(workspace, filter=_shapes_files),
        "cwd": None if workspace or settings.environment else settings.cwd,
        # Each session has a header of its own, whatever it continues.
        "resume": settings.resume[1:] if isinstance(settings.resume, list) else settings.resume,
        "model": [settings.model.name, settings.model.thinking or "off", settings.model.sampling or None],
        "token_ids": settings.token_ids,
        "system_prompt": settings.system_prompt,
        "append_system_prompt": settings.append_system_prompt,
        "tools": sorted([*settings.tools, *(tool.name for tool in settings.custom_tools)]),
    }
    return {name: digest(part) for name, part in parts.items() if part}


def _shapes_files(field: "attrs.Attribute[Any]", value: object) -> bool:
    """Whether a field of a workspace counts in the fingerprint.

    An empty `exclude` is left out, as the journals that were written before it existed have none.
    """
    return field.name != "keep" and (field.name != "exclude" or bool(value))


def digest(value: object) -> str:
    def plain(odd: object) -> object:
        return dict(odd) if isinstance(odd, Mapping) else str(odd)

    return hashlib.sha256(msgspec.json.encode(value, enc_hook=plain, order="deterministic")).hexdigest()[:16]
