"""Running git so that it never prompts, hangs or outlives its caller."""

import functools
import os
import re
import signal
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from pi_bridge._runtime.git import find_git
from pi_bridge._runtime.store import find_home
from pi_bridge.errors import WorkspaceError

TIME_LIMIT = 30 * 60
POLL_SECONDS = 0.1

_OPTIONS = ["core.hooksPath=/dev/null", "core.fsmonitor=false", "gc.auto=0", "maintenance.auto=false"]
_UNATTENDED = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
    "GIT_HTTP_LOW_SPEED_LIMIT": "1",
    "GIT_HTTP_LOW_SPEED_TIME": "120",
    "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh",
}
# Set inside a git hook, these would point every command at that hook's repository.
_LOCATIONS = {"GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR"}


class GitError(WorkspaceError):
    """Git ran and failed. The message is the end of its `complaint`."""

    def __init__(self, complaint: str) -> None:
        readable = os.fsencode(complaint).decode(errors="replace")
        super().__init__(without_credentials(readable).strip()[-2000:])
        self.complaint = complaint


def run(
    folder: Path,
    *arguments: str,
    input: Iterable[bytes] = (),
    output: IO[bytes] | None = None,
    env: Mapping[str, str] | None = None,
    user_config: bool = False,
) -> bytes:
    """Run git in a folder, and return what it printed unless `output` takes that.

    Only reaching the user's own repository needs `user_config`. A command that is given `input` must not
    print much before it has read it all, unless it prints to a file.
    """
    options = [word for option in _OPTIONS for word in ("-c", option)]
    with subprocess.Popen(
        [_program(os.environ.get("PATH"), find_home()), "-C", folder, *options, *arguments],
        stdin=subprocess.PIPE,
        stdout=output or subprocess.PIPE,
        stderr=subprocess.PIPE,
        env={**_environment(user_config), **(env or {})},
        start_new_session=True,  # without a terminal, ssh cannot ask either
    ) as process:
        try:
            _feed(process, input)
            printed, complaint = _finish(process)
        except BaseException:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    if process.returncode:
        raise GitError(os.fsdecode(complaint))
    return printed or b""


def git(folder: Path, *arguments: str, user_config: bool = False) -> str:
    """Run git, and return what it printed as text."""
    return os.fsdecode(run(folder, *arguments, user_config=user_config))


def records(output: bytes) -> list[str]:
    """What a command printed with ``-z``."""
    return os.fsdecode(output).split("\0")[:-1]


def quote(path: str) -> str:
    """A path as git writes and reads it: in quotes and with octal escapes, unless it is plain ASCII."""
    escaped = re.sub(rb'[^ -~]|["\\]| \Z', lambda byte: b"\\%03o" % ord(byte[0]), os.fsencode(path)).decode()
    return path if escaped == path else f'"{escaped}"'


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]+@", "***@", text)


def check_cancelled() -> None:
    """In a thread that trio started, let a cancellation end the wait."""
    import trio  # not before: a first session starts Node while this loads

    with suppress(RuntimeError):  # this thread is not trio's
        trio.from_thread.check_cancelled()


@contextmanager
def holding(lock: threading.Lock) -> Iterator[None]:
    """Hold a lock, with a wait for it that can be cancelled."""
    while not lock.acquire(timeout=POLL_SECONDS):
        check_cancelled()
    try:
        yield
    finally:
        lock.release()


@functools.lru_cache(1)
def _program(search_path: str | None, home: Path) -> Path:
    """Find git once. The arguments are only the cache's key: what the answer depends on."""
    return find_git()


def _feed(process: subprocess.Popen[bytes], chunks: Iterable[bytes]) -> None:
    assert process.stdin
    with suppress(BrokenPipeError):  # git has failed, and its message will say why
        for chunk in chunks:
            process.stdin.write(chunk)
    with suppress(BrokenPipeError):
        process.stdin.close()
    process.stdin = None


def _finish(process: subprocess.Popen[bytes]) -> tuple[bytes, bytes]:
    deadline = time.monotonic() + TIME_LIMIT
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=POLL_SECONDS)
        check_cancelled()
    raise GitError(f"git did not finish within {TIME_LIMIT // 60} minutes")


def _environment(user_config: bool) -> dict[str, str]:
    if user_config:
        return {name: value for name, value in os.environ.items() if name not in _LOCATIONS} | _UNATTENDED
    return {
        "PATH": os.environ.get("PATH", os.defpath),
        "GIT_CONFIG_NOSYSTEM": "1",
        "GIT_ATTR_NOSYSTEM": "1",
        **_UNATTENDED,
    }
