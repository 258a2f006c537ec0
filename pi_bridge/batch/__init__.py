"""Run many tasks, grade them, and keep the results in a folder from which the run resumes."""

import logging
import os
from collections.abc import Mapping
from typing import Any, Unpack

from attrs import evolve
from rich.console import Console

from pi_bridge import Container, Host
from pi_bridge._publish import publish
from pi_bridge.batch._audit.auditor import Auditor
from pi_bridge.batch._benchmarks import TaskSource, load_dataset
from pi_bridge.batch._blocking import block_on
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._errors import InputError, RunStoppedError, SetupFailed
from pi_bridge.batch._exports import export
from pi_bridge.batch._reports import (
    Comparison,
    compare,
    print_report,
    report_json,
    report_markdown,
    write_html,
)
from pi_bridge.batch._reports.progress import Progress
from pi_bridge.batch._reports.results import Results, load, load_runs
from pi_bridge.batch._reports.summary import Estimate, Summary
from pi_bridge.batch._runner.awaited import AsyncRunner, open_runner
from pi_bridge.batch._runner.blocking import Runner
from pi_bridge.batch._runs.batch import Batch
from pi_bridge.batch._runs.plan import Plan
from pi_bridge.batch._runs.rescore import Rescoring
from pi_bridge.batch._runs.verify import Problem, Verification, Verifier
from pi_bridge.batch._scorers.python import CheckPool
from pi_bridge.batch._store.records import (
    Artefacts,
    Label,
    Record,
    RecordingError,
    RunFolderError,
    Scoring,
    Turn,
)
from pi_bridge.batch._task.score import BrokenCheckError, Score
from pi_bridge.batch._task.task import BatchTask, Work
from pi_bridge.batch._view import view
from pi_bridge.batch.options import AuditOptions, Check, RunOptions, ScoreOptions, TaskOptions, VerifyOptions
from pi_bridge.types import Model, Provider
from pi_bridge.types._option import completed, declared, refuse_unknown, with_options

__all__ = [
    "Artefacts",
    "AsyncRunner",
    "BatchTask",
    "BrokenCheckError",
    "Check",
    "CheckPool",
    "Comparison",
    "Estimate",
    "InputError",
    "Label",
    "Plan",
    "Problem",
    "Record",
    "RecordingError",
    "Results",
    "RunFolderError",
    "RunStoppedError",
    "Runner",
    "Score",
    "Scoring",
    "SetupFailed",
    "Summary",
    "TaskSource",
    "Turn",
    "Verification",
    "Work",
    "audit",
    "compare",
    "export",
    "load",
    "load_runs",
    "load_tasks",
    "open_runner",
    "plan",
    "pool_options",
    "print_report",
    "report_json",
    "report_markdown",
    "run",
    "score",
    "verify",
    "view",
    "write_html",
]
publish(__name__)


@with_options(RunOptions)
def run(
    tasks: TaskSource | None,
    out: str | os.PathLike[str],
    provider: Provider | str,
    model: Model | str,
    **options: Unpack[RunOptions],
) -> Results:
    """Run each task that the folder `out` does not hold yet.

    Args:
        tasks: The path of a task file or of Harbor's task folders, or rows. A plain string is a prompt.
        out: The run folder.
        provider: Where the model is served, or the name of a provider.
        model: The model that the agents use.

    Returns:
        All that the folder then holds.

    Raises:
        ValueError: A task, an option or the folder cannot be used. No model call was made.
        RunStoppedError: The credentials were rejected, or no more tasks can run.
        RecordingError: A result could not be stored. Earlier ones are intact.
    """
    batch = Batch(tasks, out, BatchConfig.of(provider, model, options, out))
    block_on(lambda: batch.run(_progress(options)))
    return load(out)


@with_options(RunOptions)
def plan(
    tasks: TaskSource | None,
    out: str | os.PathLike[str],
    provider: Provider | str,
    model: Model | str,
    **options: Unpack[RunOptions],
) -> Plan:
    """Check everything that `run` would check, without calling a model or writing anything.

    Args:
        tasks: The path of a task file or of Harbor's task folders, or rows.
        out: The run folder, which need not exist.
        provider: Where the model is served, or the name of a provider.
        model: The model that the agents would use.

    Returns:
        What `run` would do with the same arguments.

    Raises:
        ValueError: A task, an option or the folder cannot be used.
    """
    return Batch(tasks, out, BatchConfig.of(provider, model, options, out)).plan()


@with_options(RunOptions)
def pool_options(
    provider: Provider | str, model: Model | str, **options: Unpack[RunOptions]
) -> dict[str, Any]:
    """Work out the pool that `run` would open here, for a program that takes a batch's options.

    Args:
        provider: Where the model is served, or the name of a provider.
        model: The model that the agents use.

    Returns:
        The keywords of `PiPool` or `open_pool`, with `provider` and `model`. Options that are not a
        pool's, such as `samples`, have no part in them.

    Raises:
        ValueError: An option cannot be used, or a variable that it names is not set.
    """
    config = BatchConfig.of(provider, model, options).with_secrets()
    sandbox = config.options["sandbox"] or Host()
    if isinstance(sandbox, Container):
        config = config.changed(sandbox=config.sized(sandbox))
    else:
        config.refuse_container_options()
    config = evolve(config, has_containers=sandbox.has_own_files)
    return {"provider": config.provider, "model": config.model, **config.pool_options()}


@with_options(ScoreOptions, defaults=False)
def score(
    out: str | os.PathLike[str], tasks: TaskSource | None = None, **options: Unpack[ScoreOptions]
) -> Results:
    """Grade a run's stored work again with today's checks. The agents' model gets no request.

    Options that are not given are those of the run. A result that cannot be graded again keeps its score,
    and its `not_rescored` says why.

    Args:
        out: The run folder.
        tasks: The tasks, which may differ from the run's only in their checks. By default, the run's file.

    Returns:
        All that the folder then holds. The scores that were replaced are in `earlier_scores`.

    Raises:
        ValueError: A task, an option or the folder cannot be used.
        RunStoppedError: The judge's credentials were rejected, or the budget is spent.
        RecordingError: A score could not be stored. Earlier ones are intact.
    """
    refuse_unknown(options, declared(ScoreOptions))
    rescoring = Rescoring(out, tasks, options)
    block_on(lambda: rescoring.run(_progress(options)))
    return load(out)


@with_options(AuditOptions)
def audit(out: str | os.PathLike[str], **options: Unpack[AuditOptions]) -> Results:
    """Find the passes of a run that may not have been earned, and label its samples. No score changes.

    Without `judge`, no model is asked. A question that this judge has answered is not asked again.

    Args:
        out: The run folder.

    Returns:
        All that the folder then holds. Each record has its `flags` and `labels`.

    Raises:
        ValueError: An option or the folder cannot be used.
        RunStoppedError: Some samples have no label yet, as when the budget is spent. The others' are kept.
        RecordingError: A label could not be stored. Earlier ones are intact.
    """
    refuse_unknown(options, declared(AuditOptions))
    auditor = Auditor(out, options)
    block_on(lambda: auditor.run(_progress(options)))
    return load(out)


@with_options(VerifyOptions)
def verify(tasks: TaskSource | None, **options: Unpack[VerifyOptions]) -> Verification:
    """Check that each task passes with its reference solution, and fails with no agent. It needs no model.

    Args:
        tasks: The path of a task file or of Harbor's task folders, or rows.

    Returns:
        The tasks that are unsound, and why.

    Raises:
        ValueError: A task or an option cannot be used.
        SetupError: The sandbox cannot be set up.
    """
    refuse_unknown(options, declared(VerifyOptions))
    verifier = Verifier(tasks, options)
    return block_on(lambda: verifier.run(_progress(options)))


@with_options(TaskOptions)
def load_tasks(tasks: TaskSource | None = None, **options: Unpack[TaskOptions]) -> list[BatchTask]:
    """Read and check tasks, without running them.

    Args:
        tasks: The path of a task file or of Harbor's task folders, or rows.

    Returns:
        The tasks that the options select, in order.

    Raises:
        ValueError: A task or an option cannot be used.
    """
    dataset = load_dataset(tasks, None, completed(TaskOptions, options))
    for warning in dataset.warnings:
        logging.getLogger("pi_bridge").warning(warning)
    return dataset.selected


def _progress(options: Mapping[str, object]) -> Progress:
    return Progress(Console(stderr=True) if options.get("progress") else None)
