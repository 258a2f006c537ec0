"""The checks of a batch's tasks against its options, which `run`, `verify` and `score` share."""

import re
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from pi_bridge import Container, Host, Model, Provider, models
from pi_bridge.batch._benchmarks import Dataset, load_dataset
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._errors import InputError
from pi_bridge.batch._runner.sandbox import with_sandbox
from pi_bridge.batch._scorers.checks import match_of
from pi_bridge.batch._scorers.matching import check_expect
from pi_bridge.batch._store.folder import MANIFEST, RunFolder
from pi_bridge.batch._store.resume import CHECK_PARTS
from pi_bridge.batch._task.task import BatchTask
from pi_bridge.batch._trial.environments import has_fixed_folder, sandbox_of
from pi_bridge.batch._trial.sample import Sample
from pi_bridge.types import _checks as check
from pi_bridge.types._model import as_model, as_provider

AnyTask = BatchTask | Mapping[str, Any] | str

_DERIVED_ID = re.compile(r"[0-9a-f]{16}(-\d+)?")


def checked_against(
    dataset: Dataset,
    config: BatchConfig,
    out: Path | None,
    *,
    trials_each: int,
    remote: bool = False,
    on_dask: bool = False,
) -> BatchConfig:
    """Refuse tasks that these options cannot score rightly. Returns the config that hides the answers."""
    config = with_sandbox(config, dataset.every, out, remote=on_dask)
    options, tasks = config.options, dataset.selected
    sandbox = options["sandbox"] or Host()
    # Other samples' answers are in the run folder.
    private = [*dataset.private_paths, *([str(out)] if out else [])]
    if has_fixed_folder(options["sandbox"]):
        environments_each = trials_each + 1 if options["check_apart"] else trials_each
        _refuse_sharing([task for task in tasks if not task.container], environments_each)
    if config.judge and any(task.rubric for task in tasks):
        _check_judge(config, *config.judge, checks_key=not remote)
    for task in tasks:
        if options["check_apart"] and not task.replayable:
            raise InputError(
                f"--check-apart needs a diff, and the work of task {task.id!r} is more than one."
            )
        try:
            if task.expect:
                check_expect(match_of(task, config), task.expect)
        except ValueError as error:
            raise InputError(f"Task {task.id!r}, field expect: {error}.") from None
    for task in {repr(task.container): task for task in tasks if task.container}.values():
        try:
            sandbox_of(task, config)
        except (TypeError, ValueError) as error:
            raise InputError(f"Task {task.id!r}, field container: {error}.") from None
    if not isinstance(sandbox, Container) and not any(task.container for task in tasks):
        config.refuse_container_options()
    has_containers = sandbox.has_own_files or any(task.container for task in tasks)
    return evolve(config.hiding(*private), has_containers=has_containers)


def sample_of(
    task: AnyTask,
    config: BatchConfig,
    sample: int,
    provider: Provider | str | None,
    model: Model | str | None,
) -> Callable[[], Sample]:
    """Check a runner's arguments at once. What it returns reads the task, which may take long."""
    if not isinstance(task, BatchTask | Mapping | str):
        raise TypeError(f"a task must be a BatchTask, a row or a prompt, not {type(task).__name__}")
    check.count("sample", sample, least=0)
    own_provider = None if provider is None else as_provider("provider", provider)
    own_model = None if model is None else as_model("model", model)
    if own_model and not own_model.api_format:
        own_model = evolve(own_model, api_format=config.options["default_api_format"])

    def read() -> Sample:
        dataset = load_dataset([task], None, config.options)
        own_config = checked_against(dataset, config, None, trials_each=2)
        return Sample(
            dataset.selected[0],
            sample,
            provider=own_provider,
            model=own_model,
            config=own_config,
            is_stored=False,
        )

    return read


def with_stored_ids(dataset: Dataset, out: Path) -> Dataset:
    """Give rows without `id` the ids of their stored work, since a derived id changes with the checks."""
    derived = [task for task in dataset.every if _DERIVED_ID.fullmatch(task.id)]
    if not derived or not (out / MANIFEST).is_file():
        return dataset
    folder, ids = RunFolder(out), {task.id for task in dataset.every}
    stored = {record.id: record.task_fingerprint for record in (*folder.results(), *folder.paused())}
    strays = {
        name: found for name, found in stored.items() if name not in ids and _DERIVED_ID.fullmatch(name)
    }
    renamed: dict[str, BatchTask] = {}
    for identity in (str, _seen_by_agent):  # rows that have not changed come first
        free = defaultdict(list)
        for name, fingerprint in reversed(strays.items()):
            free[identity(fingerprint)].append(name)
        for task in derived:
            names = free[identity(task.fingerprint)]
            if names and task.id not in stored and task.id not in renamed:
                renamed[task.id] = evolve(task, id=names[-1])
                del strays[names.pop()]
    every, selected = (
        [renamed.get(task.id, task) for task in tasks] for tasks in (dataset.every, dataset.selected)
    )
    return evolve(dataset, every=every, selected=selected)


def _seen_by_agent(fingerprint: str) -> str:
    """Return a fingerprint without the parts that only checks use."""
    return " ".join(part for part in fingerprint.split() if part.rpartition(":")[0] not in CHECK_PARTS)


def _check_judge(config: BatchConfig, provider: Provider, model: Model, *, checks_key: bool) -> None:
    """Raise now if the judge lacks a price or a key.

    The judge is first asked once an agent has been paid, which is too late to find that it cannot be.
    """
    price, limits = models.resolve(provider, model).price, config.options["limits"]
    if price is None and (config.options["budget"] or (limits and limits.cost)):
        raise InputError(
            f"A limit on cost needs the price of the judge, and Pi does not know {model.name!r}. "
            "At the agents' endpoint --price applies to it; in Python, pass a Model with a price."
        )
    if checks_key:
        models.check_key(provider)


def _refuse_sharing(tasks: Sequence[BatchTask], environments_each: int) -> None:
    uses_files = any(task.files or task.dir or task.repo or task.check_files or task.check for task in tasks)
    if uses_files and len(tasks) * environments_each > 1:
        raise InputError(
            "With CommandPrefix(cwd=...), every sample would work in that one folder, and could pass on "
            "another's files. Leave out `cwd`, so that each gets a folder of its own, or use a Container."
        )
