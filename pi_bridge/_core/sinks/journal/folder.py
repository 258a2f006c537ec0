"""A journal's folder: its manifest, where each log is, and which of them are known to be on the disk."""

import functools
import hashlib
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

import msgspec

from pi_bridge import _os
from pi_bridge._core.sinks.journal.lines import Key
from pi_bridge._core.sinks.journal.state import TaskState, read_state
from pi_bridge.errors import JournalError

FORMAT, VERSION = "pi-bridge-journal", 2
MANIFEST, LOCK, LOGS, SESSIONS = "journal.json", ".lock", "tasks", "sessions"


class JournalManifest(msgspec.Struct):
    format: str
    version: int
    id: str = ""
    synced: dict[str, float] = {}
    """For each boot of a machine, the time until which all that was written is on the disk."""


class JournalFolder:
    """A journal's folder. Reading it needs no lock, since a log only grows by whole lines."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifest = self._read_manifest()

    def log_of(self, key: Key, kind: str = LOGS) -> Path:
        """A readable name that stays distinct on a file system that ignores letter case."""
        slug = re.sub(r"[^A-Za-z0-9]+", "_", str(key))[:60].strip("_") or "task"
        return self.path / kind / f"{slug}-{hashlib.sha256(ascii(key).encode()).hexdigest()[:16]}.jsonl"

    def logs(self, kind: str = LOGS) -> list[Path]:
        return sorted((self.path / kind).glob("*.jsonl"))

    def states(self, kind: str = LOGS) -> Iterator[TaskState]:
        return filter(None, map(read_state, self.logs(kind)))

    def is_durable(self, state: TaskState) -> bool:
        """Whether the task's files are as its log says. A reboot loses what had not reached the disk."""
        boot = state.attempt.boot if state.attempt else boot_id()
        return boot == boot_id() or state.updated_at <= self.manifest.synced.get(boot, 0)

    def ensure_manifest(self) -> None:
        if self.manifest.version < VERSION or not (self.path / MANIFEST).exists():
            self.manifest.version = VERSION  # it only adds kinds of lines
            self.save_manifest()

    def save_manifest(self) -> None:
        with _os.replacing(self.path / MANIFEST, durable=True) as file:
            file.write(msgspec.json.encode(self.manifest) + b"\n")

    def sync(self) -> None:
        """Put the logs and the paused workspaces on the disk, and note that."""
        self.manifest.synced[boot_id()] = time.time()
        os.sync()
        self.save_manifest()

    def _read_manifest(self) -> JournalManifest:
        path = self.path / MANIFEST
        try:
            manifest = msgspec.json.decode(path.read_bytes(), type=JournalManifest)
        except FileNotFoundError:
            return JournalManifest(FORMAT, VERSION, os.urandom(8).hex())
        except (OSError, ValueError) as error:
            raise JournalError(f"Cannot read {path}: {error}.") from None
        if manifest.format != FORMAT:
            raise JournalError(f"{path} was not written by pi-bridge. Choose another folder for the journal.")
        if manifest.version not in range(1, VERSION + 1):
            raise JournalError(
                f"{path} has version {manifest.version}, and this pi-bridge reads up to version {VERSION}. "
                "Upgrade pi-bridge."
            )
        return manifest


@functools.cache
def boot_id() -> str:
    linux = Path("/proc/sys/kernel/random/boot_id")
    if linux.exists():
        return linux.read_text().strip()
    import psutil

    return str(round(psutil.boot_time()))
