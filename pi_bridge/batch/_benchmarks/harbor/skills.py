"""Tells the agent of the skills that a task's image holds."""

import html
import re
import shlex
from contextlib import suppress
from pathlib import PurePosixPath

import msgspec

from pi_bridge import AsyncEnvironment

MAX_SKILLS = 200
_FRONT_MATTER = re.compile(rb"(?:\xef\xbb\xbf)?---\s*?\n(.*?)\n---", re.S)


class _Skill(msgspec.Struct):
    name: str = ""
    description: str = ""


async def describe_skills(env: AsyncEnvironment, folder: str) -> str:
    """Text for the system prompt. The agent reads a skill where it is, inside the container."""
    top = shlex.quote(str(env.cwd / folder))
    command = f'for f in {top}/SKILL.md {top}/*/SKILL.md; do [ -f "$f" ] && echo "$f"; done 2>/dev/null'
    entries = []
    for path in (await env.exec(command, timeout=60, cwd="/")).output.splitlines()[:MAX_SKILLS]:
        skill = _Skill()
        # A skill without a readable header is still listed, under its folder's name.
        with suppress(msgspec.DecodeError, FileNotFoundError):
            header = _FRONT_MATTER.match((await env.download(path))[: 2**16])
            if header:
                skill = msgspec.yaml.decode(header[1], type=_Skill)
        parts = {
            "name": skill.name or PurePosixPath(path).parent.name,
            "description": skill.description.strip(),
            "location": path,
        }
        tags = "".join(f"<{tag}>{html.escape(text, quote=False)}</{tag}>" for tag, text in parts.items())
        entries.append(f"<skill>{tags}</skill>\n")
    if not entries:
        return ""
    return (
        "Each skill below is a file of instructions. When one fits your task, read that file first. "
        f"Paths in it start from its folder.\n<available_skills>\n{''.join(entries)}</available_skills>"
    )
