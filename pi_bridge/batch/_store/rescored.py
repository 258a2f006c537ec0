"""New scores for stored results. Each is appended as it comes, and they enter ``results.jsonl`` together."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from attrs import evolve

from pi_bridge.batch._store.folder import MANIFEST, RESCORED, RESULTS, RunFolder, read_manifest
from pi_bridge.batch._store.jsonl import replace_durably, sync_folder, to_json, to_line
from pi_bridge.batch._store.records import FORMAT_VERSION
from pi_bridge.batch._store.settings import changed_settings

_OF_CHECKS = ("check", "python_check", "check_seconds", "match", "judge", "judge_provider")


def merge_rescored(path: Path) -> None:
    """Move the new scores into ``results.jsonl``.

    The caller holds the run folder's lock. Readers see the same results before and after.
    """
    if (path / RESCORED).exists():
        replace_durably(path / RESULTS, map(to_line, RunFolder(path).results()))
        sync_folder(path)
        (path / RESCORED).unlink()


def note_checks(path: Path, settings: Mapping[str, Any], tasks: str | None, *, of_all: bool) -> None:
    """Record in ``run.json`` how the results are graded now. Unless that holds of all, both ways are kept."""
    manifest = read_manifest(path)
    checks = {name: settings[name] for name in _OF_CHECKS if name in settings}
    *others, latest = (
        {name: value for name, value in each.items() if name not in _OF_CHECKS} | checks
        for each in manifest.all_settings
    )
    earlier = others if of_all else manifest.all_settings
    source = {"tasks": tasks, "tasks_path": os.path.abspath(tasks)} if tasks else {}
    manifest = evolve(
        manifest,
        format_version=FORMAT_VERSION,
        settings=latest,
        earlier_settings=[each for each in earlier if changed_settings(each, latest)],
        operation=manifest.operation | source,
    )
    replace_durably(path / MANIFEST, [msgspec.json.format(to_json(manifest)), b"\n"])
