"""Runs a step's verifier and reads its rewards."""

import json
import posixpath
import shlex
import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import trio
from attrs import evolve

from pi_bridge import AsyncEnvironment, WorkspaceError
from pi_bridge.batch._benchmarks.downloads import shows_failed_download
from pi_bridge.batch._benchmarks.harbor.artifacts import Artifacts
from pi_bridge.batch._benchmarks.harbor.shell import as_root, enter_phase, prepare
from pi_bridge.batch._benchmarks.harbor.spec import StepSpec
from pi_bridge.batch._benchmarks.harbor.uploads import upload_scripts
from pi_bridge.batch._benchmarks.harbor.variables import resolve
from pi_bridge.batch._task.score import BrokenCheckError, Score
from pi_bridge.batch._task.task import Work

DOWNLOAD_FAILED = (
    "The verifier's output shows a failed download, so its reward may say nothing about the agent. "
    "`pi-bridge verify` shows whether the reference solution passes here."
)

_JSON, _TEXT, _OUTPUT = (
    f"/logs/verifier/{name}" for name in ("reward.json", "reward.txt", "test-stdout.txt")
)
_LIST_TESTS = "[ -d /tests -a ! -L /tests ] && ls -A /tests 2>/dev/null | head -n 1; true"


async def verify(work: Work, folder: str, step: StepSpec, passed: Mapping[str, str]) -> Score:
    """Get the artifacts, then run the tests: in the agent's container, or in one that gets only those."""
    env, spec = work.env, step.verifier
    with tempfile.TemporaryDirectory() as staging:
        artifacts = Artifacts(Path(staging), spec.artifacts, spec.hooks)
        if work.stored:
            await trio.to_thread.run_sync(artifacts.load, work.stored / step.name)
        else:
            await enter_phase(env, step, "between")
            await artifacts.collect(env, is_last_use=step.is_last and spec.container is not None)
        if spec.container is None:
            await _restore_tests_folder(work, step)
            await enter_phase(env, step, "verifier")
            score = await _run_tests(env, work, folder, step, passed)
        else:
            async with work.open_environment(sandbox=spec.container.container(folder, passed)) as separate:
                await prepare(separate, folder, spec.container)
                await artifacts.deliver(separate)
                score = await _run_tests(separate, work, folder, step, passed)
        if work.stored:
            return score
        keep = partial(artifacts.files, work.max_artifact_mb, with_index=spec.container is not None)
        files = await trio.to_thread.run_sync(keep)
    return evolve(
        score,
        files={posixpath.join(step.name, name): content for name, content in files.items()},
        warnings=list(dict.fromkeys(score.warnings + artifacts.warnings)),
    )


async def _restore_tests_folder(work: Work, step: StepSpec) -> None:
    """Leave in /tests only what the image has there, since the agent's conftest.py would take part."""
    env = work.env
    if env.cwd.is_relative_to("/tests"):  # then that is where the work is
        return
    had_files = await as_root(env, _LIST_TESTS)
    await as_root(env, "rm -rf /tests 2>/dev/null || rm -rf /tests/* /tests/.[!.]* /tests/..?*")
    if had_files and not step.name:  # Harbor too gives each step an empty one
        with tempfile.TemporaryDirectory() as original:
            async with work.open_environment() as fresh:
                if not await as_root(fresh, _LIST_TESTS):
                    return
                await fresh.download_folder("/tests", original)
            await env.upload({"/tests": Path(original)})


async def _run_tests(
    env: AsyncEnvironment, work: Work, folder: str, step: StepSpec, passed: Mapping[str, str]
) -> Score:
    spec = step.verifier
    commands = [
        f"rm -rf {'/logs/verifier/*' if step.name else ''} {_JSON} {_TEXT} {_OUTPUT}",
        "{ [ -d /logs/verifier ] || rm -f /logs/verifier; }",
        f"mkdir -p /logs/verifier {shlex.quote(str(env.cwd))}",
        "chmod 777 /logs/verifier",
        "{ [ -d /tests ] || rm -f /tests; }" if spec.tests else "chmod +x /tests/test.sh",
    ]
    await as_root(env, " && ".join(commands))
    if spec.tests:
        await upload_scripts(env, folder, spec.tests, "/tests")
    seconds = work.time_limit
    command = f"(/tests/test.sh) >{_OUTPUT} 2>&1; status=$?; cat {_OUTPUT}; exit $status"
    ran = await env.exec(command, timeout=seconds, env=resolve(spec.variables, passed), user=spec.user)
    if ran.timed_out:
        output = await as_root(env, f"tail -c 4000 {_OUTPUT} || true")
        raise BrokenCheckError(f"The verifier was stopped after {seconds:g} seconds.\n{output}".strip())
    try:
        score = await _read_rewards(env)
    except BrokenCheckError as error:
        raise BrokenCheckError(f"{error}\n{ran.output[-4000:]}".strip()) from None
    suspect = not score.passed and shows_failed_download(ran.output)
    warnings = [DOWNLOAD_FAILED] if suspect else []
    return evolve(score, output=ran.output, exit_code=ran.exit_code, warnings=warnings)


async def _read_rewards(env: AsyncEnvironment) -> Score:
    for path in (_JSON, _TEXT):
        try:
            content = await env.download(path)
            rewards = json.loads(content) if path == _JSON else {"reward": float(content)}
            if not rewards or not isinstance(rewards, dict):
                raise ValueError("it must be an object of names and numbers")
            return Score(rewards)
        except FileNotFoundError:
            continue
        except (WorkspaceError, ValueError, RecursionError) as error:
            raise BrokenCheckError(f"The verifier's {path} cannot be read: {str(error)[:200]}") from None
    raise BrokenCheckError(f"The verifier wrote neither {_JSON} nor {_TEXT}.")
