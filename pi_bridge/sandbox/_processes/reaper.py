"""Undoes what this process has started, if it is killed before it can do so itself.

Whoever starts something registers how to undo it, and cancels that once it is done. While anything is
registered, one idle shell waits for the end of a pipe that only this process holds. Then it starts a Python
that reads the log of registrations, and does what is left in it.
"""

import io
import itertools
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from pi_bridge import _os
from pi_bridge._workspace.files import remove

# A signal that is sent to a whole job, as by systemd or Slurm, must not take the reaper with it.
_WAIT_THEN_RUN = ("/bin/sh", "-c", "trap '' HUP INT TERM; read -r _; exec \"$@\"", "pi-bridge")
_MOST_STALE_RECORDS = 10_000
_AT_ONCE = 64

Entry = bytes | Path
"""A pickled function to call, or a folder to remove."""


class Undo(NamedTuple):
    number: int

    def cancel(self) -> None:
        """Say that it is no longer needed. This is repeatable."""
        _reaper.cancel(self.number)


def register(action: Callable[[], object]) -> Undo:
    """Have this called if Python is killed. It is pickled, and gets none of this process's variables."""
    return _reaper.add(pickle.dumps(action))


def remove_folder(folder: Path) -> Undo:
    """Have this removed if Python is killed, after all that might write to it has been ended."""
    return _reaper.add(folder)


class _ReaperProcess:
    """The waiting shell, and its log. That file has no name, so no one can tamper with it or leave it."""

    def __init__(self) -> None:
        self.records = 0
        self._size = 0
        with ExitStack() as files:
            self._log = files.enter_context(tempfile.TemporaryFile(buffering=0))
            reader, writer = _os.pipe()
            self._writer = files.enter_context(writer)
            code = f"import {__name__} as reaper; reaper.reap({self._log.fileno()})"
            with reader:
                self.shell = subprocess.Popen(
                    [*_WAIT_THEN_RUN, sys.executable, "-c", code],
                    stdin=reader,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[self._log.fileno()],
                    cwd="/",
                    env={"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
                    | {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
                    start_new_session=True,
                )
            files.pop_all()

    def write(self, number: int, entry: Entry | None) -> None:
        """Append a registration to the log, or with `None` its cancellation.

        A record that a full disk cuts short is overwritten by the next, and is no reason to stop work.
        """
        record = pickle.dumps((number, entry))
        with suppress(OSError):
            if os.pwrite(self._log.fileno(), record, self._size) == len(record):
                self._size += len(record)
                self.records += 1

    def dismiss(self) -> None:
        with self._writer, self._log:
            self.shell.kill()
            self.shell.wait()


class _Reaper:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[int, Entry] = {}
        self._process: _ReaperProcess | None = None

    def add(self, entry: Entry) -> Undo:
        with self._lock:
            process = self._process
            is_stale = process and process.records > len(self._entries) + _MOST_STALE_RECORDS
            if not process or is_stale or process.shell.poll() is not None:
                process = self._replace_process()
            number = next(_numbers)
            self._entries[number] = entry
            process.write(number, entry)
            return Undo(number)

    def cancel(self, number: int) -> None:
        with self._lock:
            if self._entries.pop(number, None) is None or not self._process:
                return
            if self._entries:
                self._process.write(number, None)
            else:
                process, self._process = self._process, None
                process.dismiss()

    def _replace_process(self) -> _ReaperProcess:
        old, new = self._process, _ReaperProcess()
        for number, entry in self._entries.items():
            new.write(number, entry)
        self._process = new
        if old:
            old.dismiss()
        return new


def reap(descriptor: int) -> None:
    """What the reaper's Python runs. No failure keeps the rest from being undone."""
    from concurrent.futures import ThreadPoolExecutor

    entries: dict[int, Entry | None] = {}
    with io.FileIO(descriptor) as file, suppress(Exception):  # the last record may be cut short
        log = io.BytesIO(file.readall())
        while True:
            number, entry = pickle.load(log)
            entries[number] = entry
    with ThreadPoolExecutor(_AT_ONCE) as threads:
        for entry in entries.values():
            if isinstance(entry, bytes):
                with suppress(Exception):  # unpickling imports modules, which may fail in any way
                    threads.submit(pickle.loads(entry))
    for entry in entries.values():
        if isinstance(entry, Path):
            with suppress(OSError, RecursionError):
                remove(entry)


def _start_afresh() -> None:
    """Give a forked child a reaper of its own, since it has started nothing yet."""
    global _reaper
    _inherited.append(_reaper)  # collecting it would warn of a child that is not this process's
    _reaper = _Reaper()


_numbers = itertools.count()
_reaper = _Reaper()
_inherited: list[_Reaper] = []
os.register_at_fork(after_in_child=_start_afresh)
