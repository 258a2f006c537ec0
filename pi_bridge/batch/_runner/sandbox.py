"""Which sandbox a batch's agents get: the one that is named, or that the run began with, or the default."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve

from pi_bridge._spelling import spelled
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._errors import InputError
from pi_bridge.batch._store.folder import read_manifest
from pi_bridge.batch._store.records import RunFolderError
from pi_bridge.batch._task.task import BatchTask
from pi_bridge.batch.options import RunOptions
from pi_bridge.sandbox import Confined, Container, Host, Sandbox
from pi_bridge.sandbox._confined import KINDS, LocalSandbox, as_kind
from pi_bridge.types._option import declared

_LOCAL = {kind.__name__: kind for kind in KINDS}
_REBUILT: dict[str, type[Sandbox]] = {**_LOCAL, "Confined": Confined, "Container": Container, "Host": Host}
_STORED_WHOLE = {"network", "host_path", "image", "cpus", "memory", "user", "workdir"}
"""The arguments that a run records as they are. Of a path or a command it has only a digest."""


def with_sandbox(
    config: BatchConfig, tasks: Sequence[BatchTask], out: Path | None, *, remote: bool
) -> BatchConfig:
    """Settle the sandbox and record it. Blocks, and raises `SetupError` if none works here.

    `tasks` are all of the file's, so that each shard comes to the same answer.
    `remote` says that agents run on other machines, each of which chooses a kind for itself.
    """
    stored, sandbox = _stored_settings(out), config.options["sandbox"]
    if sandbox is None:
        sandbox = Confined() if stored is None else _rebuilt(stored)
    if isinstance(sandbox, Confined):
        if sandbox.network is None and any(task.public_answers for task in tasks):
            sandbox = evolve(sandbox, network=())
        if stored and stored.get("sandbox") in _LOCAL:
            sandbox = as_kind(sandbox, _LOCAL[stored["sandbox"]])
    if not remote and not all(task.container for task in tasks):
        sandbox = sandbox._chosen()
    settings = config.settings | _record(sandbox)
    if stored and not stored.get("sandbox") and not sandbox.confines:
        settings["sandbox"] = None  # as that run has it, so that nothing looks changed
    if config.options["check"] and isinstance(sandbox, LocalSandbox):
        # A check function runs in this process, so paths that the agent wrote down must hold on the host.
        sandbox = evolve(sandbox, host_path=True)
    return evolve(config, settings=settings).changed(sandbox=sandbox)


def _stored_settings(out: Path | None) -> Mapping[str, Any] | None:
    try:
        return read_manifest(out).settings if out else None
    except RunFolderError:  # there is none yet, or resuming will say what is wrong with it
        return None


def _rebuilt(settings: Mapping[str, Any]) -> Sandbox:
    name, arguments = settings.get("sandbox") or "Host", settings.get("sandbox_options") or {}
    if name not in _REBUILT or not _STORED_WHOLE.issuperset(arguments):
        raise InputError(
            f"This run was confined by {name}, with options that are not stored. "
            f"Give them again, with {spelled('sandbox')}."
        )
    return _REBUILT[name](**arguments)


def _record(sandbox: Sandbox) -> dict[str, Any]:
    entries = declared(RunOptions)["sandbox"].record
    assert isinstance(entries, Mapping)
    described = {key: describe(sandbox) for key, describe in entries.items()}
    return {key: entry for key, entry in described.items() if entry}
