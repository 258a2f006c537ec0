"""Checks tasks that a program has made, as rows are checked, and gives them their fingerprints."""

import inspect
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import msgspec

from pi_bridge.batch._benchmarks.fields import FIELDS, FieldError, parse_fields, parse_metadata
from pi_bridge.batch._benchmarks.sources import Sources
from pi_bridge.batch._store.records import fingerprint
from pi_bridge.batch._task.task import BatchTask
from pi_bridge.types import EnvironmentOptions
from pi_bridge.types import _recorded as recorded
from pi_bridge.types._option import declared, refuse_unknown

_SHAPE_THE_WORK = ("set_up", "start", "environment", "agent_options", "steps", "begin")
_SHAPE_THE_SCORE = ("score", "goes_on", "combine")


def checked_task(task: BatchTask, sources: Sources, private_paths: tuple[str, ...]) -> BatchTask:
    """The task with absolute paths. Raises ``FieldError``.

    The fingerprint is always made afresh, because a loaded task may have been changed since.
    """
    _try_methods(task)
    given = {name: getattr(task, name) for name in FIELDS if name in attrs.fields_dict(BatchTask)}
    if task.container:  # these need not be JSON, so all of Container's arguments are allowed
        del given["container"]
    parsed = parse_fields(given) | ({"container": dict(task.container)} if task.container else {})
    task_id = parsed.pop("id", "")
    if not task_id:
        raise FieldError("id", "missing or empty")
    fields, identity = sources.resolve(parsed)
    metadata = parse_metadata(task.metadata)
    folder = task.folder and str(sources.existing("folder", os.fspath(task.folder)))
    if task.dir:
        private = (*map(os.fspath, task.private_paths), *filter(None, [folder]))
        fields["exclude"] = tuple(dict.fromkeys((*task.exclude, *sources.excluded(fields["dir"], private))))
    parts = task.identity()
    if parts is not None:
        identity = _with_digests(parts, sources)
    else:
        identity["code"] = _overridden(task, _SHAPE_THE_WORK)
        if type(task) is not BatchTask or folder:
            digest = sources.folder(folder, "folder")[1] if folder else None
            identity["verifier"] = [_overridden(task, _SHAPE_THE_SCORE), _own_data(task), digest]
    return attrs.evolve(
        task,
        id=str(task_id),
        metadata=metadata,
        row=task.row or {"id": task_id, "prompt": task.prompt, **metadata},
        folder=folder,
        private_paths=(*map(os.path.abspath, task.private_paths), *private_paths, *filter(None, [folder])),
        fingerprint=fingerprint(identity),
        **fields,
    )


def _try_methods(task: BatchTask) -> None:
    """Find now what would otherwise fail once a run has begun."""
    for name in ("set_up", "start", "begin", "agent_options", "reference", "score"):
        if not inspect.iscoroutinefunction(getattr(task, name)):
            raise FieldError(name, "must be an async method")
    try:
        name = "steps"
        if not task.steps() or not all(isinstance(step, BatchTask) for step in task.steps()):
            raise TypeError("expected a list of tasks")
        name = "identity"
        task.identity()
        if not task.unsupported:
            task = attrs.evolve(task, variables=dict.fromkeys(task.required_variables, ""))
            name = "environment"
            refuse_unknown(task.environment(), declared(EnvironmentOptions))
            name = "other_containers"
            task.other_containers()
    except Exception as error:  # these are the user's methods
        raise FieldError(name, f"{type(error).__name__}: {error}".rstrip(".")) from error


def _with_digests(parts: Mapping[str, Any], sources: Sources) -> Any:
    """Return the parts of a task's identity as JSON, with a digest in the place of each folder."""

    def digest(value: object) -> str:
        if not isinstance(value, Path):
            raise FieldError("identity", f"expected JSON values and folders, not {type(value).__name__}")
        return sources.folder(str(value), "identity")[1]

    return msgspec.to_builtins(dict(parts), enc_hook=digest)


def _overridden(task: BatchTask, names: tuple[str, ...]) -> dict[str, str | None]:
    """Return a digest of the code of each of these methods that the task's class overrides."""
    digests: dict[str, str | None] = {}
    for name in names:
        method = getattr(type(task), name)
        if method is vars(BatchTask)[name]:
            continue
        # Our own benchmarks count by name, or an upgrade would make every stored task look changed.
        is_ours = getattr(method, "__module__", "").startswith("pi_bridge.")
        digests[name] = method.__qualname__ if is_ours else recorded.function(method)
    return digests


def _own_data(task: BatchTask) -> Any:
    """The row and a subclass's fields. An object counts only by its class, as its repr may vary."""
    added = attrs.fields_dict(type(task)).keys() - attrs.fields_dict(BatchTask).keys()
    data = {"row": dict(task.row), **{name: getattr(task, name) for name in added}}
    try:
        return msgspec.to_builtins(
            data, enc_hook=lambda value: type(value).__name__, str_keys=True, order="deterministic"
        )
    except (TypeError, RecursionError):  # as with keys that cannot be sorted
        return None
