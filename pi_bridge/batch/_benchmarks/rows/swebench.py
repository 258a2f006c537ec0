"""Reads the columns that SWE-bench's grading needs."""

import ast
import importlib.metadata
import json
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from typing import Any

from pi_bridge.batch._benchmarks.fields import FieldError, is_empty
from pi_bridge.batch._benchmarks.swebench import GROUPS
from pi_bridge.batch._errors import InputError

COLUMNS = ("instance_id", "repo", "version", "image", "eval_script", "log_parser", "eval_type", *GROUPS)


def swebench_fields(row: Mapping[str, Any]) -> dict[str, Any]:
    """What a `SweBenchTask` has beyond the fields that a template gives."""
    _require_package()
    for name in COLUMNS:
        if name not in (*GROUPS, "version") and is_empty(row.get(name)):
            raise FieldError(name, "missing, and SWE-bench's grading needs it")
    texts = {name: str(row.get(name) or "") for name in COLUMNS if name not in GROUPS}
    instance = texts | {name: _test_names(name, row.get(name)) for name in GROUPS}
    return {"instance": instance, "unsupported": _unsupported_in(row)}


def _unsupported_in(row: Mapping[str, Any]) -> tuple[str, ...]:
    """Return why a row cannot run, which is so if it has `image_assets`.

    The official harness downloads these files while it grades, and the tests fail without them.
    """
    assets = row.get("image_assets")
    with suppress(ValueError):  # text that is no JSON names no files
        assets = json.loads(assets) if isinstance(assets, str) else assets
    entries = [assets.get(name) for name in ("patch", "test_patch")] if isinstance(assets, Mapping) else []
    return ("the binary files of `image_assets`",) if any(entries) else ()


@cache
def _require_package() -> None:
    """Raise unless the swebench package is installed. This asks its metadata, as the import takes seconds."""
    try:
        version = importlib.metadata.version("swebench")
    except importlib.metadata.PackageNotFoundError:
        version = "0"
    if int(version.partition(".")[0]) < 5:
        raise InputError("Grading SWE-bench needs an extra: pip install 'pi-bridge[swebench]'")


def _test_names(column: str, value: object) -> list[str]:
    """Read a column of test names. Copies of the data set hold a list, its JSON, or its Python ``repr``."""
    for parse in (json.loads, ast.literal_eval):
        try:
            value = parse(value) if isinstance(value, str) else value
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            continue
    if not isinstance(value, list) or not all(isinstance(name, str) for name in value):
        raise FieldError(column, f"expected a list of test names, not {str(value)[:40]!r}")
    if column == "FAIL_TO_PASS" and not value:
        raise FieldError(column, "empty, so that doing nothing would resolve the task")
    return value
