"""Scores work, by the rule for what counts: it gets a verdict, unless the fault is shown to be another's.

A check that gives no verdict is tried once more. Then a control decides: the same check on the reference,
or on untouched files. If the control gets a verdict, the work broke the check and has failed.
"""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any, cast

import msgspec
from attrs import Factory, evolve, frozen

from pi_bridge import AsyncEnvironment, RunResult
from pi_bridge.batch._errors import SetupFailed
from pi_bridge.batch._scorers import programs
from pi_bridge.batch._scorers.checks import judge, needs_files, run_checks
from pi_bridge.batch._scorers.matching import final_answer
from pi_bridge.batch._store.records import Artefacts, Record
from pi_bridge.batch._store.transcript import with_conversation
from pi_bridge.batch._task.score import BrokenCheckError, Score, combine
from pi_bridge.batch._task.shell import run_check
from pi_bridge.batch._task.task import Work, scoring, setting_up
from pi_bridge.batch._trial import outcomes
from pi_bridge.batch._trial.outcomes import CHECK_BROKEN, FAULTS, NOT_REPRODUCED, UnscoredError
from pi_bridge.batch._trial.replay import RecordedWork, Replayer, has_same_files
from pi_bridge.batch._trial.sample_run import SampleRun
from pi_bridge.errors import ExecError, WorkspaceError

_NO_VERDICT = (BrokenCheckError, WorkspaceError, ExecError)


@frozen(kw_only=True)
class Submission:
    """Finished work, whoever did it."""

    record: Record
    artefacts: Artefacts = Factory(Artefacts)
    step: int = 0
    is_whole: bool = False
    """Whether a fresh environment with its diff is as good as the one in which it was done."""
    can_restore: bool = False
    """Whether that environment has a checkpoint from before the check."""
    latest: RunResult[Any] | None = None
    """The agent's last result, if that is at hand."""
    stored: Path | None = None
    """The files of an earlier score, if the work is graded from those."""

    @property
    def answer(self) -> str:
        """What checks take as the final answer."""
        output = self.record.output
        return final_answer(self.record.text) if output is None else json.dumps(output, ensure_ascii=False)


async def score_work(run: SampleRun, submission: Submission, env: AsyncEnvironment | None) -> Score:
    """Score work in the environment that holds it, or else in a fresh one with its diff.

    Raises:
        UnscoredError: The check is broken, or the judge gave no verdict.
    """
    run.state = run.state.with_record(broke_check=None)
    try:
        scores = await _check_twice(run, submission, env)
    except _NO_VERDICT as error:
        return run.masking.in_score(await _ask_control(run, submission, error))
    # The judge comes last, so that a broken check wastes none of its money.
    async with _helpers(run):
        try:
            judged = await judge(
                run.steps[submission.step],
                run.config,
                run.agents,
                submission.answer,
                submission.artefacts.diff,
            )
        except BrokenCheckError as error:
            raise UnscoredError(CHECK_BROKEN, str(error), keep=True, of_provider=True) from None
    return run.masking.in_score(combine(scores, judged))


async def score_solution(run: SampleRun, *, reference: bool) -> Score:
    """Score a task's reference solution, or the files that an agent would start from."""
    scores = []
    async with run.environments.prepared() as env:
        for number, step in enumerate(run.steps):
            with setting_up():
                await step.begin(env)
            await run.enter("agent")
            with setting_up():
                answer = await step.reference(env) if reference else None
            run.state = run.state.with_record(text=answer or "", stop_reason="stop")
            await run.enter("check")
            diff, _ = await run.environments.take_diff(env)
            submission = Submission(record=run.state.record, artefacts=Artefacts(diff=diff), step=number)
            scores.append(await score_work(run, submission, None if run.environments.apart else env))
            with scoring():
                if step is run.steps[-1] or not run.task.goes_on(scores):
                    break
    with scoring():
        return run.task.combine(scores)


async def score_stored(run: SampleRun, record: Record, artefacts: Artefacts, files: Path) -> Score:
    """Score work that a run folder holds: from its diff, or from the `files` of its earlier score."""
    _take_over(run, record, artefacts)
    await run.enter("check")
    submission = Submission(record=record, artefacts=artefacts, is_whole=True)
    if not run.task.scores_from_files:
        return await score_work(run, submission, None)
    scores = []
    for number in range(len(run.steps)):
        scores.append(await score_work(run, evolve(submission, step=number, stored=files), None))
        with scoring():
            if number + 1 == len(run.steps) or not run.task.goes_on(scores):
                break
    with scoring():
        return run.task.combine(scores)


async def score_replayed(run: SampleRun, record: Record, artefacts: Artefacts, replayer: Replayer) -> Score:
    """Make stored work again from its calls, and grade it where it was made."""
    _take_over(run, record, artefacts)
    recorded, scores = [RecordedWork(path) for path in artefacts._conversations], []
    async with run.environments.prepared() as env:
        for number, (step, work) in enumerate(zip(run.steps, recorded, strict=False)):
            with setting_up():
                await step.begin(env)
            await run.enter("agent")
            await replayer.play(work, env)
            await run.enter("check")
            diff = run.masking.hide((await run.environments.take_diff(env))[0])
            if work is not recorded[-1]:
                made, diff = run.masking.in_work(evolve(record, text=work.answer), diff)
            elif has_same_files(diff, artefacts.diff):
                made, diff = record, artefacts.diff
            else:
                raise UnscoredError(NOT_REPRODUCED, "The replay left other files than the stored diff has.")
            submission = Submission(record=made, artefacts=evolve(artefacts, diff=diff), step=number)
            scores.append(await score_work(run, submission, None if run.environments.apart else env))
            with scoring():
                if step is run.steps[-1] or not run.task.goes_on(scores):
                    return run.task.combine(scores)
    raise UnscoredError(NOT_REPRODUCED, "The task now goes on to a step that its agent never got.")


def _take_over(run: SampleRun, record: Record, artefacts: Artefacts) -> None:
    """Make a stored record the sample's own, without what its last scoring added."""
    fresh = evolve(record, warnings=[], check_seconds=0, rollout=run.state.record.rollout)
    run.state = evolve(run.state, record=fresh, artefacts=artefacts)


async def _check_twice(run: SampleRun, submission: Submission, env: AsyncEnvironment | None) -> list[Score]:
    """Run the checks, and once more if they give no verdict."""
    with suppress(*_NO_VERDICT):
        return await _check(run, submission, env)
    if submission.is_whole:  # away from whatever the first try has left
        return await _check(run, submission, None)
    if env and submission.can_restore:
        await env.restore()
    return await _check(run, submission, env)


async def _check(run: SampleRun, submission: Submission, env: AsyncEnvironment | None) -> list[Score]:
    async with AsyncExitStack() as stack:
        if env is None:
            env = await stack.enter_async_context(_fresh_environment(run, submission))
        scores = await _run_checks(run, submission, env)
        if run.steps[submission.step].check and not scores[0].passed:
            await _require_programs(run, submission, env, scores[0])
        return scores


async def _ask_control(run: SampleRun, submission: Submission, error: Exception) -> Score:
    """Fail work on which the check gives no verdict, if it gives one without that work. Else raise."""
    broken = UnscoredError(CHECK_BROKEN, str(error), keep=True)
    if (isinstance(error, ExecError) and not error.missing_folder) or not run.environments.independent:
        raise broken
    try:
        async with _control(run, submission.step) as (control, env):
            names = combine(await _run_checks(run, control, env)).scores
    except (*_NO_VERDICT, SetupFailed):
        raise broken from None
    cause = outcomes.cause_of(BrokenCheckError(run.masking.hide(str(error))))
    run.state = run.state.with_record(broke_check=cause)
    output = f"The check gave no verdict on this work, and gives one without it. {error}"
    # A Python check's traceback can show what it expects, so a further attempt is not told the cause.
    feedback = "The check could not finish on your work."
    return Score(dict.fromkeys(names, 0.0), passed=False, output=output, feedback=feedback)


async def _require_programs(
    run: SampleRun, submission: Submission, env: AsyncEnvironment, failed: Score
) -> None:
    """Raise if a shell check has failed for want of a program that the control lacks too."""
    program = programs.missing_in(failed.output or "")
    if not program:
        return
    if run.environments.independent:
        async with _control(run, submission.step) as (control, other):
            if await programs.is_anywhere(other, program):
                return
            score = await run_check(_work(run, control, other))
        if score.passed:
            return
        is_needed = programs.missing_in(score.output or "") == program
    else:
        is_needed = False
    # Without the agent's work, the check may not come that far.
    if is_needed or await programs.is_called_by_check(_work(run, submission, env), program):
        message = (
            f"The check needs the program `{program}`, which is missing: {(failed.output or '')[-2000:]}"
        )
        raise UnscoredError(CHECK_BROKEN, message.strip(), keep=True)


@asynccontextmanager
async def _control(run: SampleRun, step: int) -> AsyncIterator[tuple[Submission, AsyncEnvironment]]:
    """A fresh environment with the reference's work up to this step, or with none."""
    answer = None
    async with run.environments.prepared() as env:
        for each in run.steps[: step + 1]:
            with setting_up():
                await each.begin(env)
            if run.task.has_reference:
                # Even a reference that fails leaves files without the agent's work, as a control needs.
                with suppress(SetupFailed), setting_up():
                    answer = await each.reference(env)
        diff, _ = await run.environments.take_diff(env)
        record = evolve(run.job.new_record(), text=answer or "", stop_reason="stop")
        yield Submission(record=record, artefacts=Artefacts(diff=diff), step=step), env


@asynccontextmanager
async def _fresh_environment(run: SampleRun, submission: Submission) -> AsyncIterator[AsyncEnvironment]:
    """One with the submission's diff. That it cannot be set up is never the doing of that work."""
    looks_at_files = needs_files(run.task, run.config) and not submission.stored
    async with AsyncExitStack() as stack:
        try:
            opening = (
                run.environments.prepared(for_check=True) if looks_at_files else run.environments.empty()
            )
            env = await stack.enter_async_context(opening)
        except FAULTS as error:
            raise outcomes.as_unscored(error, checking=True) from None
        if looks_at_files:
            if submission.artefacts.diff is None:
                raise BrokenCheckError(f"The work cannot be checked apart: {submission.record.beyond_diff}.")
            await run.environments.apply(env, submission.artefacts.diff, submission.record)
        yield env


def _revealed(run: SampleRun, submission: Submission) -> Submission:
    """The work with its secrets, as checks get it."""
    record, diff, reveal = submission.record, submission.artefacts.diff, run.masking.reveal
    if not record.masked:
        return submission
    if needs_files(run.task, run.config):  # no other check looks at it
        diff = reveal(diff, record)
    record = evolve(record, text=reveal(record.text, record), output=reveal(record.output, record))
    latest = submission.latest and evolve(
        submission.latest, text=record.text, output=_from_data(record.output, run.config.options["output"])
    )
    return evolve(submission, record=record, artefacts=evolve(submission.artefacts, diff=diff), latest=latest)


async def _run_checks(run: SampleRun, submission: Submission, env: AsyncEnvironment) -> list[Score]:
    submission = _revealed(run, submission)
    async with _helpers(run):
        return await run_checks(
            _work(run, submission, env), run.config, run.agents, lambda: _as_result(run, submission)
        )


@asynccontextmanager
async def _helpers(run: SampleRun) -> AsyncIterator[None]:
    """While this lasts, a check may run agents. A failure of their provider is no verdict on the work."""
    run.agents.begin_check(run.state.record, run.state.prompts)
    try:
        yield
    except BrokenCheckError as error:
        outcomes.require_served(await run.agents.end_check(), str(error))
        raise
    finally:
        outcomes.require_unstopped(await run.agents.end_check())


def _work(run: SampleRun, submission: Submission, env: AsyncEnvironment) -> Work:
    return Work(
        task=run.steps[submission.step],
        env=env,
        answer=submission.answer,
        diff=submission.artefacts.diff,
        seconds=run.config.options["check_seconds"],
        open_environment=run.environments.open,
        stored=submission.stored,
        max_artifact_mb=run.config.options["max_artifact_mb"],
    )


def _as_result(run: SampleRun, submission: Submission) -> RunResult[Any]:
    """The work over all its attempts, as a Python check gets it."""
    record = submission.record
    logs = [log for key, log in run.agents.own_logs.items() if key.startswith(record.rollout)]
    whole: dict[str, Any] = {
        "id": record.id,
        "usage": record.usage,
        "turns": record.turns,
        "seconds": record.seconds,
        "recoveries": record.recoveries,
        "messages": with_conversation(submission.artefacts, logs).messages,
        "diff": submission.artefacts.diff,
    }
    if submission.latest is not None:
        return evolve(submission.latest, **whole)
    is_failure = record.stop_reason in (outcomes.CONTEXT_OVERFLOW, outcomes.REFUSED)
    reason = "error" if is_failure else record.stop_reason
    output = _from_data(record.output, run.config.options["output"])
    return RunResult(
        text=record.text, stop_reason=cast(Any, reason), error=record.error, output=output, **whole
    )


def _from_data(data: object, kind: Any) -> Any:
    def build(kind: Any, value: object) -> object:
        return kind.model_validate_json(json.dumps(value)) if hasattr(kind, "model_validate") else kind(value)

    is_schema = kind is None or isinstance(kind, Mapping)
    return data if is_schema or data is None else msgspec.convert(data, kind, dec_hook=build)
