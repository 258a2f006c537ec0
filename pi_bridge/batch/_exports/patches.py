"""Each task's diff as a file for `git apply`."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from pi_bridge.batch._reports.output import write_output
from pi_bridge.batch._reports.results import Results
from pi_bridge.batch._store.folder import safe_name
from pi_bridge.batch._store.records import Record, RunFolderError

_PLAIN_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,150}", re.A)


def export_patches(run: Results, records: Sequence[Record], to: Path) -> list[Path]:
    """Write one file for each task: the diff of its first sample that has one. Others get a file each."""
    names = _names(run.results)
    paths: list[Path] = []
    written: set[str] = set()
    for record in records:
        diff = run.artefacts(record).diff
        if diff is not None:
            further = f".sample{record.sample}" if record.id in written else ""
            written.add(record.id)
            paths.append(to / f"{names[record.id]}{further}.patch")
            write_output(paths[-1], [diff.encode()])
    if not paths:
        raise RunFolderError(f"{run.name} has no diff to export.")
    return paths


def _names(records: Sequence[Record]) -> dict[str, str]:
    """Name each task's file after its id, with a hash only where the id alone would not do."""
    wanted = {record.id: record.id.replace("/", "_") for record in records}
    uses = Counter(name.lower() for name in wanted.values())
    return {
        task: name
        if _PLAIN_NAME.fullmatch(name) and uses[name.lower()] == 1 and ".sample" not in name.lower()
        else safe_name(task, 0).removesuffix("-0")
        for task, name in wanted.items()
    }
