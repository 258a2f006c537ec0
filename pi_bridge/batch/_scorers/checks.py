"""Applies every check of a task to an agent's work."""

from collections.abc import Callable
from typing import Any

from pi_bridge import RunResult
from pi_bridge.batch._agents import Agents
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._scorers.judge import ask_judge
from pi_bridge.batch._scorers.matching import match_answer
from pi_bridge.batch._scorers.python import call_check
from pi_bridge.batch._task.score import Score, score_of
from pi_bridge.batch._task.task import BatchTask, Work, scoring

JUDGE_SECONDS = 900


def needs_files(task: BatchTask, config: BatchConfig) -> bool:
    """Whether a check looks at more than the answer and the diff."""
    return task.has_check or config.options["check"] is not None


def is_checked(task: BatchTask, config: BatchConfig) -> bool:
    return needs_files(task, config) or bool(task.expect or (task.rubric and config.judge))


def match_of(task: BatchTask, config: BatchConfig) -> str:
    return config.options["match"] or task.match or "contains"


async def run_checks(
    work: Work, config: BatchConfig, agents: Agents, result: Callable[[], RunResult[Any]]
) -> list[Score]:
    """Apply every check but the judge, the task's own first.

    Raises:
        BrokenCheckError: One of them gave no verdict.
    """
    task, scores = work.task, []
    if task.has_check:
        with scoring(work.time_limit + task.score_margin):
            scores.append(score_of(await task.score(work), "score returned"))
    elif task.check_files:
        await work.env.upload(task.check_files)
    if task.expect:
        scores.append(await match_answer(match_of(task, config), task.expect, work.answer))
    check = config.options["check"]
    if callable(check):
        scores.append(await call_check(check, work, result(), agents))
    return scores


async def judge(
    task: BatchTask, config: BatchConfig, agents: Agents, answer: str, diff: str | None
) -> Score | None:
    if not (task.rubric and config.judge):
        return None
    material = {"task": task.prompt, "rubric": task.rubric, "answer": answer, "diff": diff}
    return await ask_judge(config.judge, agents, config.options["check_seconds"] or JUDGE_SECONDS, **material)
