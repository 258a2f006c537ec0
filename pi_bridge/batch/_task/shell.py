"""Runs a task's ``check`` command."""

import json
import secrets
import shlex
from pathlib import PurePosixPath
from signal import SIGHUP, SIGINT, SIGTERM
from typing import TYPE_CHECKING

import trio
from attrs import evolve

from pi_bridge.batch._task.score import BrokenCheckError, Score, score_of
from pi_bridge.errors import ExecError, WorkspaceError
from pi_bridge.types import ExecResult

if TYPE_CHECKING:
    from pi_bridge import AsyncEnvironment
    from pi_bridge.batch._task.task import Work

MAX_SCORE_BYTES = 2**20
_STOP_SIGNALLED = {code for stop in (SIGHUP, SIGINT, SIGTERM) for code in (128 + stop, -stop)}
_STOP_SECONDS = 1
_MEND_TEMP = '[ -d "$t" ] || rm -f "$t"; mkdir -p "$t"; chmod u+rwx "$t"'


async def run_check(work: "Work") -> Score:
    """Upload the hidden files, run the check, and read the score that it may have written."""
    try:
        ran, score_file = await _run(work)
    except ExecError as error:
        if error.missing_folder:
            return Score(passed=False, output="The agent removed its working folder.")
        raise
    if ran.exit_code in _STOP_SIGNALLED:  # a job scheduler may be stopping every process, this one included
        await trio.sleep(_STOP_SECONDS)
    passed = ran.exit_code == 0
    output = ran.output
    if ran.timed_out:
        output += f"\nThe check was stopped after {work.time_limit:g} seconds."
    score = Score(passed=passed)
    if work.task.reads_score and not ran.timed_out:
        try:
            score = await _read_score(work.env, score_file) or score
        except BrokenCheckError as error:
            if passed:
                raise
            output += f"\n{error}"  # it has failed either way, and must not drop out of the count
    verdict = passed and score.passed
    return evolve(score, passed=verdict, output=output, exit_code=ran.exit_code, timed_out=ran.timed_out)


async def _run(work: "Work") -> tuple[ExecResult, str]:
    env = work.env
    assert work.task.check
    folder = PurePosixPath(env.temp, f"pi-bridge-check-{secrets.token_hex(8)}")
    answer, score = str(folder / "answer"), str(folder / "score")
    files = {**(work.task.check_files or {}), answer: work.answer.encode(errors="replace")}
    try:
        await env.upload(files)
    except WorkspaceError:  # the agent may have spoilt its temp folder, or its working one, which this raises
        await env.exec(f"t={shlex.quote(str(env.temp))}; {_MEND_TEMP}", timeout=work.time_limit)
        await env.upload(files)
    variables = {"PI_BRIDGE_ANSWER": answer, "PI_BRIDGE_SCORE": score}
    return await env.exec(work.task.check, timeout=work.time_limit, env=variables), score


async def _read_score(env: "AsyncEnvironment", path: str) -> Score | None:
    try:
        data = await env.download(path)
    except FileNotFoundError:
        return None
    except WorkspaceError as error:
        raise BrokenCheckError(f"$PI_BRIDGE_SCORE cannot be read: {error}") from None
    if len(data) > MAX_SCORE_BYTES:
        raise BrokenCheckError(f"$PI_BRIDGE_SCORE is larger than {MAX_SCORE_BYTES:,} bytes.")
    text = data.decode("utf-8-sig", errors="replace").strip()
    value: object = text
    for parse in (float, json.loads):  # bc prints .5, which is not JSON
        try:
            value = parse(text)
            break
        except (ValueError, RecursionError):
            continue
    return score_of(value, "$PI_BRIDGE_SCORE holds")
