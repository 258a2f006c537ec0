"""Chooses some of a batch's tasks: by id, by metadata, by an earlier run's failures, by position."""

import fnmatch
import hashlib
import json
import os
import re
from collections.abc import Iterable, Mapping

from pi_bridge.batch._benchmarks.rows.table import spelling_key
from pi_bridge.batch._errors import InputError
from pi_bridge.batch._store.folder import RunFolder
from pi_bridge.batch._task.task import BatchTask

Where = Mapping[str, object] | Iterable[str]

_VALUES_SHOWN = 10


def select(
    tasks: list[BatchTask],
    *,
    ids: Iterable[str] = (),
    where: Where = (),
    failed_in: str | os.PathLike[str] | None = None,
) -> list[BatchTask]:
    """The tasks that pass every filter."""
    filters = [_with_value(tasks, field, values) for field, values in _conditions(where).items()]
    if ids:
        filters.append(_with_id(tasks, ids))
    if failed_in is not None:
        filters.append(_failed(tasks, failed_in))
    chosen = [task for task in tasks if all(task.id in each for each in filters)]
    if not chosen:
        raise InputError("No task is chosen by --id, --where and --failed-in together.")
    return chosen


def take(tasks: list[BatchTask], *, first: int | None, shard: tuple[int, int] | None) -> list[BatchTask]:
    """The first few tasks, and one shard of those."""
    return [task for task in tasks[:first] if _in_shard(task, shard)]


def _with_id(tasks: list[BatchTask], patterns: Iterable[str]) -> set[str]:
    ids, chosen = {task.id for task in tasks}, set()
    for pattern in patterns:
        # An id such as test[1] means itself, not the glob that it looks like.
        matching = (
            [pattern] if pattern in ids else list(filter(re.compile(fnmatch.translate(pattern)).match, ids))
        )
        if not matching:
            raise InputError(f"--id {pattern!r} matches no task. The ids are {_some(t.id for t in tasks)}.")
        chosen.update(matching)
    return chosen


def _conditions(where: Where) -> dict[str, list[str]]:
    """For each field, the values of which a task must have one."""
    if isinstance(where, Mapping):
        return {str(field): _texts(value) for field, value in where.items()}
    conditions: dict[str, list[str]] = {}
    for condition in where:
        field, equals, value = condition.partition("=")
        if not (equals and field.strip()):
            raise InputError(f"--where takes FIELD=VALUE, as in level=easy, not {condition!r}.")
        conditions.setdefault(spelling_key(field), []).append(value.strip())
    return conditions


def _with_value(tasks: list[BatchTask], field: str, values: list[str]) -> set[str]:
    fields = dict.fromkeys(name for task in tasks for name in ("id", *task.metadata))
    names = [name for name in fields if spelling_key(name) == spelling_key(field)]
    if not names:
        raise InputError(f"--where: no task has the metadata {field!r}. The fields are {_some(fields)}.")
    holders: dict[str, set[str]] = {}
    for task in tasks:
        for name in names:
            for text in _texts(task.id if name == "id" else task.metadata.get(name)):
                holders.setdefault(_plain(text), set()).add(task.id)
    missing = [value for value in values if _plain(value) not in holders]
    if missing:
        raise InputError(f"--where: no task has {field}={missing[0]}. The values are {_some(holders)}.")
    return {task_id for value in values for task_id in holders[_plain(value)]}


def _texts(value: object) -> list[str]:
    """A value as it would be typed on a command line; for a list, each of its items."""
    items = value if isinstance(value, list | tuple | set) else [value]
    return [
        "" if item is None else item if isinstance(item, str) else json.dumps(item, default=str)
        for item in items
    ]


def _plain(text: str) -> str:
    """One spelling for what formats write differently: ``3.0`` and ``3``, ``TRUE`` and ``true``."""
    if text.lower() in ("true", "false"):
        return text.lower()
    return re.sub(r"^(-?\d+)\.0$", r"\1", text)


def _failed(tasks: list[BatchTask], folder: str | os.PathLike[str]) -> set[str]:
    failed = {record.id for record in RunFolder(folder).results() if record.passed is False}
    if not failed:
        raise InputError(f"--failed-in: no task failed in {os.fspath(folder)}.")
    if failed.isdisjoint(task.id for task in tasks):
        raise InputError(f"--failed-in: the tasks that failed in {os.fspath(folder)} are not among these.")
    return failed


def _in_shard(task: BatchTask, shard: tuple[int, int] | None) -> bool:
    """Whether a task is in the shard. Only its id counts, so that it stays there when rows are moved."""
    if shard is None:
        return True
    return int.from_bytes(hashlib.sha256(task.id.encode()).digest()[:8]) % shard[1] == shard[0] - 1


def _some(names: Iterable[str]) -> str:
    every = list(names)
    shown = ", ".join(repr(name[:60]) for name in every[:_VALUES_SHOWN])
    return f"{shown}, ..." if len(every) > _VALUES_SHOWN else shown
