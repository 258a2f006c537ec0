"""Asks programs for their versions, once."""

import contextlib
import hashlib
import os
import re
import subprocess
from pathlib import Path

from pi_bridge import _os


def at_least(version: str, oldest: str) -> bool:
    def numbers(text: str) -> list[int]:
        return [int(number) for number in re.findall(r"\d+", text)]

    return numbers(version) >= numbers(oldest)


def ask(home: Path, program: Path, *arguments: str) -> str:
    """What `program` prints, or "" if it fails. An answer is remembered until its file changes."""
    try:
        file = program.stat()
    except OSError:
        return ""
    question = repr((os.path.realpath(program), file.st_mtime_ns, file.st_size, arguments))
    memo = home / "answers" / hashlib.sha256(question.encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):  # it has not been asked before
        return os.fsdecode(memo.read_bytes())
    try:
        answer = subprocess.run(
            [program, *arguments],
            env={**os.environ, "NODE_OPTIONS": ""},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=True,
        ).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return ""
    with contextlib.suppress(OSError):  # a read-only home only costs asking again
        memo.parent.mkdir(parents=True, exist_ok=True)
        with _os.replacing(memo) as remembered:
            remembered.write(answer)
    return os.fsdecode(answer)
