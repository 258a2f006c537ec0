"""A sample's own folder: its transcript, diff and check output."""

import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path

from pi_bridge.batch._store import legacy
from pi_bridge.batch._store.jsonl import sync_folder, write_durably
from pi_bridge.batch._store.records import Artefacts, RunFolderError
from pi_bridge.batch._store.state import is_agent_key
from pi_bridge.batch._store.transcript import with_conversation
from pi_bridge.errors import JournalError
from pi_bridge.journal import parse_logs

TRANSCRIPT, DIFF, CHECK_OUTPUT, FILES = "transcript.jsonl", "diff.patch", "check.txt", "artifacts"


def safe_name(task_id: str, sample: int) -> str:
    """A readable file name that stays distinct on a file system that ignores letter case."""
    slug = re.sub(r"[^A-Za-z0-9]+", "_", task_id)[:60].strip("_") or "task"
    digest = hashlib.sha256(task_id.encode(errors="surrogatepass")).hexdigest()[:16]
    return f"{slug}-{digest}-{sample}"


def read_artefacts(folder: Path) -> Artefacts:
    artefacts = Artefacts(diff=_read_text(folder / DIFF), check_output=_read_text(folder / CHECK_OUTPUT))
    try:
        logs = parse_logs(_read(folder / TRANSCRIPT) or b"")
    except JournalError as error:
        raise RunFolderError(f"{folder / TRANSCRIPT}, {error}.") from None
    if any(is_agent_key(log.id) for log in logs):
        return with_conversation(artefacts, logs)
    return legacy.with_conversation(artefacts, folder)


def write_artefacts(folder: Path, artefacts: Artefacts, transcript: bytes) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    _write(folder / TRANSCRIPT, transcript or None)
    if artefacts.messages:
        legacy.keep_conversation(folder, artefacts)
    _write(folder / DIFF, artefacts.diff)
    write_check_output(folder, artefacts.check_output)
    sync_folder(folder)
    sync_folder(folder.parent)


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        path = Path(os.path.normpath(folder / FILES / name))
        if path.is_relative_to(os.path.normpath(folder / FILES)):
            path.parent.mkdir(parents=True, exist_ok=True)
            write_durably(path, content)


def write_check_output(folder: Path, output: str | None) -> None:
    _write(folder / CHECK_OUTPUT, output)


def _write(path: Path, content: str | bytes | None) -> None:
    if content is None:
        path.unlink(missing_ok=True)
    else:
        write_durably(path, content if isinstance(content, bytes) else content.encode(errors="replace"))


def _read_text(path: Path) -> str | None:
    data = _read(path)
    return None if data is None else data.decode(errors="replace")  # not read_text(): a patch needs its CRs


def _read(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise RunFolderError(f"Cannot read {path}: {error.strerror}.") from error
