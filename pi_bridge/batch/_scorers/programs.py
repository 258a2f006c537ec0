"""Tells a missing compiler from a wrong solution. Output only names a suspect, and experiments decide."""

import re
import secrets
import shlex

from attrs import evolve

from pi_bridge import AsyncEnvironment
from pi_bridge.batch._task.shell import run_check
from pi_bridge.batch._task.task import Work

LAST_LINES = 5
_PROBE_SECONDS = 120

_NAME = r"[A-Za-z_][\w.+-]{0,100}"
# As bash, dash, BusyBox and make, then env and timeout say it.
_MISSING = re.compile(
    rf"(?:^|: )({_NAME}): (?:[cC]ommand )?not found$"
    rf"|^make(?:\[\d+\])?: ({_NAME}): No such file or directory$"
    rf"|(?:env|timeout): (?:failed to run command |can't execute )?['\u2018]?({_NAME})['\u2019]?: No such"
)
# Only the frame above it tells a program that Python could not start from a file that it could not open.
_MISSING_IN_PYTHON = re.compile(
    rf"in _execute_child\n.*\nFileNotFoundError: \[Errno 2\] No such file or directory: '({_NAME})'"
)


def missing_in(output: str) -> str | None:
    """The program, named without a path, that the last lines of a failed check say is missing."""
    lines = output.strip().splitlines()
    found = _MISSING_IN_PYTHON.search("\n".join(lines[-LAST_LINES - 2 :]))
    if found:
        return found[1]
    for line in reversed(lines[-LAST_LINES:]):
        found = _MISSING.search(line[-1000:].strip())
        if found:
            return found[found.lastindex or 0]
    return None


async def is_anywhere(env: AsyncEnvironment, program: str) -> bool:
    """Whether it is on PATH, or in the working folder, where a check may extend PATH to."""
    name = shlex.quote(program)
    script = f"command -v {name} || find . -name {name} ! -type d | grep ."
    return (await env.exec(script, timeout=_PROBE_SECONDS)).exit_code == 0


async def is_called_by_check(work: Work, program: str) -> bool:
    """Whether the check names the program, and calls a stand-in for it. An agent can print any message."""
    task = work.task
    texts = [task.check, *(task.check_files or {}).values()]
    if not any(program in re.findall(_NAME, text) for text in texts if isinstance(text, str)):
        return False
    folder = work.env.temp / f"pi-bridge-stand-in-{secrets.token_hex(8)}"
    quoted = shlex.quote(str(folder))
    await work.env.upload({str(folder / program): f"#!/bin/sh\n: > {quoted}/.called\nexit 127\n"})
    await run_check(evolve(work, task=evolve(task, check=f"PATH=$PATH:{quoted}\n{task.check}")))
    return (await work.env.exec(f"test -e {quoted}/.called", timeout=_PROBE_SECONDS)).exit_code == 0
