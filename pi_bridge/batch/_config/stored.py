"""The options for scoring a run again: those that are given, and otherwise the ones that it ran with."""

import os
from collections.abc import Mapping
from typing import Any

from pi_bridge._spelling import spelled
from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._errors import InputError
from pi_bridge.batch._store.records import Manifest
from pi_bridge.types import Model, Price, Provider

_REUSED = (
    *("match", "check_seconds", "judge", "judge_provider", "check_apart", "timeout_multiplier"),
    *("pass_env", "inherit_env", "mask_secrets", "cpus", "memory", "prune_history"),
)


def config_for_scoring(manifest: Manifest, given: Mapping[str, Any]) -> tuple[BatchConfig, list[str]]:
    """The config, and notes on what could not be taken from the run."""
    settings, operation, notes = manifest.settings, manifest.operation, []
    options = {name: settings[name] for name in _REUSED if settings.get(name) is not None}
    template = settings.get("template")
    if template:
        path = operation.get("template_path")
        options["template"] = path if path and os.path.exists(path) else template
    if settings.get("python_check") and "check" not in given:
        raise InputError(
            f"A Python check graded this run. Give it again as {spelled('check')}, "
            "or drop it with batch.score(..., check=None)."
        )
    benchmark = settings.get("benchmark")
    if benchmark and "benchmark" not in given:
        raise InputError(f"This run's tasks came from {benchmark}. Give it again as {spelled('benchmark')}.")
    names = settings.get("secrets")
    if names and "secrets" not in given:
        unset = [name for name in names if not os.environ.get(name)]
        if unset:
            raise InputError(
                f"This run's commands got the secret {unset[0]}, whose value is not stored. "
                f"Set that variable, or give {spelled('secrets', '--secret')}."
            )
        options["secrets"] = {name: os.environ[name] for name in names}
    if settings.get("env") and "env" not in given:
        notes.append(f"The run set {', '.join(settings['env'])}. Their values are not stored: see --env.")
    config = BatchConfig.of(*stored_model(manifest), {**options, **given}).with_secrets()
    if config.judge:  # the pool is the judge's, so the agents' model needs no key
        return config.on_judge(), notes
    return config, notes


def stored_model(manifest: Manifest) -> tuple[Provider, Model]:
    """Where the run's model was served, and that model."""
    price, name, url = (manifest.operation.get(key) for key in ("price", "provider", "base_url"))
    model = Model(manifest.model_name, manifest.model["api_format"], price=price and Price(**price))
    return Provider.named(name, base_url=url or None) if name else Provider(url or ""), model
