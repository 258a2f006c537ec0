"""From a task file, Harbor's folders or a user's benchmark to tasks. All are checked before any runs."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from attrs import evolve, frozen

from pi_bridge._spelling import spelled
from pi_bridge.batch._benchmarks.compose import with_refusals
from pi_bridge.batch._benchmarks.fields import FieldError
from pi_bridge.batch._benchmarks.harbor import malformed, read_folders
from pi_bridge.batch._benchmarks.own import checked_task
from pi_bridge.batch._benchmarks.rows import RowTemplate, read_tasks
from pi_bridge.batch._benchmarks.selection import select, take
from pi_bridge.batch._benchmarks.sources import Sources
from pi_bridge.batch._errors import InputError, described
from pi_bridge.batch._task.task import BatchTask

TaskSource = str | os.PathLike[str] | Iterable[BatchTask | Mapping[str, Any] | str]

_IDS_SHOWN = 20


@frozen(kw_only=True)
class Dataset:
    every: list[BatchTask]
    selected: list[BatchTask]
    warnings: list[str]
    source: str | None
    """The path that the tasks were read from."""

    @property
    def private_paths(self) -> list[str]:
        """Where hidden tests and references lie, which agents must not see."""
        paths = {Path(path) for each in {task.private_paths for task in self.every} for path in each}
        return sorted(str(path) for path in paths if paths.isdisjoint(path.parents))


def load_dataset(source: TaskSource | None, out: Path | None, options: Mapping[str, Any]) -> Dataset:
    """Read the tasks with a ``BatchConfig``'s options, or only its ``TaskOptions``. Raises ``InputError``."""
    warnings: list[str] = []
    every = _read(source, out, options, warnings.append)
    wanted = select(every, ids=options["ids"], where=options["where"], failed_in=options["failed_in"])
    if "pass_env" in options:
        given = [name for name, value in (options["env"] or {}).items() if value is not None]
        wanted = [_with_variables(task, {*options["pass_env"], *given}) for task in wanted]

    def refusing(tasks: list[BatchTask]) -> list[BatchTask]:
        """Add what each task's compose files cannot get. This is slow, so it gets as few tasks as can be."""
        return [with_refusals(task, options) for task in tasks] if "compose_allow" in options else tasks

    if options["skip_unsupported"]:
        wanted = refusing(wanted)
        warnings += [f"Skipped: {line}" for line in _unsupported(wanted)]
        wanted = [task for task in wanted if not task.unsupported]
        if not wanted:
            raise InputError("\n".join([*warnings, "No task is left to run."]))
    selected = take(wanted, first=options["first"], shard=options["shard"])
    lines = _unsupported(selected if options["skip_unsupported"] else refusing(selected))
    if lines:
        advice = f"No model was called. {spelled('skip_unsupported=True')} runs the other tasks."
        raise InputError("\n".join(["This run cannot give some tasks what they need.", *lines, advice]))
    path = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    return Dataset(every=every, selected=selected, warnings=warnings, source=path)


def _read(
    source: TaskSource | None, out: Path | None, options: Mapping[str, Any], warn: Callable[[str], None]
) -> list[BatchTask]:
    template = None if options["template"] is None else RowTemplate(options["template"])
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    private: list[str | Path | None] = [path, template.path if template else None]
    benchmark = options["benchmark"]
    if benchmark:
        if source is not None and path is None:
            raise InputError(f"With {spelled('benchmark')}, the tasks are a path for it to read, or None.")
        source = _supplied(benchmark, path)
        private.append(getattr(inspect.getmodule(benchmark), "__file__", None))
    elif source is None:
        raise InputError(f"Name a file or folder of tasks, or give {spelled('benchmark')}.")
    elif path and os.path.isdir(path):
        if template:
            raise InputError(f"A template maps the rows of a file, and {path} is a folder.")
        return list(_checked_folders(path, out, warn))
    return read_tasks(
        source,
        out,
        template,
        python_check=options.get("check") is not None,
        private_paths=tuple(os.path.abspath(each) for each in private if each),
        warn=warn,
    )


def _checked_folders(path: Path, out: Path | None, warn: Callable[[str], None]) -> Iterator[BatchTask]:
    sources, private = Sources(Path(), out), (os.path.realpath(path),)
    for task in read_folders(path, warn):
        try:
            yield task if task.unsupported else checked_task(task, sources, private)
        except FieldError as error:
            yield malformed(task.id, error)


def _supplied(benchmark: Callable[..., Iterable[Any]], path: Path | None) -> Iterable[Any]:
    try:
        tasks = benchmark() if path is None else benchmark(path.absolute())
        if isinstance(tasks, str | Mapping) or not isinstance(tasks, Iterable):
            raise TypeError(f"it must return or yield tasks, not {type(tasks).__name__}")
        yield from tasks
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The benchmark could not supply its tasks.\n{described(error)}") from error


def _with_variables(task: BatchTask, passed: set[str]) -> BatchTask:
    """Mark a task as unsupported if it needs a variable that was not passed."""
    lacking = [
        f"the variable {name} (add {spelled(f'pass_env=[{name!r}]', f'--pass-env {name}')})"
        for name in task.required_variables
        if name not in passed
    ]
    return evolve(task, unsupported=(*task.unsupported, *lacking)) if lacking else task


def _unsupported(tasks: list[BatchTask]) -> list[str]:
    """Describe what the tasks need and cannot get: one line for each cause, the commonest first."""
    by_cause: dict[str, list[str]] = {}
    for task in tasks:
        for cause in task.unsupported:
            by_cause.setdefault(cause, []).append(task.id)
    lines = []
    for cause, ids in sorted(by_cause.items(), key=lambda item: -len(item[1])):
        count = "1 task needs" if len(ids) == 1 else f"{len(ids):,} tasks need"
        rest = f" and {len(ids) - _IDS_SHOWN:,} more" if len(ids) > _IDS_SHOWN else ""
        lines.append(f"{count} {cause}: {', '.join(map(repr, ids[:_IDS_SHOWN]))}{rest}.")
    return lines
