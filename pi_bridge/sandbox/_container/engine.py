"""Finding a container engine that answers, and running its command."""

import functools
import json
import logging
import math
import os
import re
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar

import attrs
import psutil

from pi_bridge._workspace.git import POLL_SECONDS, check_cancelled, holding
from pi_bridge.errors import SetupError
from pi_bridge.sandbox._processes import reaper

T = TypeVar("T")

VARIABLE = "PI_BRIDGE_ENGINE"
NAMES = ("docker", "podman")
ANSWER_SECONDS = 120
KEPT_OUTPUT = 4000

_ENDING_SECONDS, _FAILING_SECONDS = 10, 3
# The engine's helpers outlive its command, so only this shell holds what it gets as input.
_HOLDING_INPUT = ("/bin/sh", "-c", '"$@" </dev/null; exit', "pi-bridge")

_finding = threading.Lock()
_found: "dict[object, Engine]" = {}


class EngineError(Exception):
    """The engine's command failed. The message is the end of what it printed."""


@attrs.frozen
class Engine:
    program: str
    env: Mapping[str, str] = attrs.field(eq=False, repr=False)
    """This process's variables when it was found: they say which daemon or store is meant."""
    settings: tuple[tuple[str, str], ...] = attrs.field(repr=False)
    is_podman: bool = False
    is_remote: bool = False
    """Whether it is a Podman that runs elsewhere, as on macOS."""
    limits: frozenset[str] = frozenset()
    """Which of cpu, memory, swap and pids it can limit."""
    cpus: int = 0
    memory: int = 0
    proxies: Mapping[str, str] = attrs.field(factory=dict, eq=False, repr=False)
    """The variables that Docker's client adds to every container, from its settings."""

    @property
    def name(self) -> str:
        return os.path.basename(self.program)

    def __call__(
        self,
        *arguments: str,
        input: IO[bytes] | None = None,
        timeout: float = ANSWER_SECONDS,
        progress: Callable[[str], None] | None = None,
    ) -> str:
        """Run a command and return its output. With `progress`, each line goes there, errors included."""
        with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
            log = _OutputFile((output if progress else errors).fileno(), progress)
            process = subprocess.Popen(
                [self.program, *arguments],
                stdin=input or subprocess.DEVNULL,
                stdout=output,
                stderr=output if progress else errors,
                env=self.env,
                start_new_session=True,
            )
            if not _finish(process, timeout, log.follow):
                raise EngineError(
                    f"{self.name} {arguments[0]} took more than {timeout:g} seconds.\n{log.end()}"
                )
            if process.returncode:
                raise EngineError(log.end() or f"{self.name} ended with status {process.returncode}")
            output.seek(0)
            return "" if progress else output.read().decode(errors="replace")

    def complete(self, command: Sequence[str], lock: int, timeout: float) -> None:
        """Run a whole command line that must not be interrupted, which could leave a container half made.

        It goes on if Python is killed, and the descriptor `lock` stays open until it has ended.
        """
        with tempfile.TemporaryFile() as output:
            process = subprocess.Popen(
                [*_HOLDING_INPUT, *command],
                stdin=lock,
                stdout=output,
                stderr=output,
                cwd="/",
                env=self.env,
                start_new_session=True,
            )
            try:
                status = process.wait(timeout)
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
                raise EngineError(f"{self.name} gave no answer in {timeout:g} seconds.") from None
            if status:
                said = _OutputFile(output.fileno(), None).end()
                raise EngineError(said or f"{self.name} ended with status {status}")

    def check(self) -> None:
        """Raise `SetupError` if it no longer answers."""
        _probe(self.program)


async def in_thread(work: Callable[[], T]) -> T:
    """Run blocking work on a thread.

    Their number has no limit, so that tasks which wait for one slow build hold up no others.
    """
    import trio

    return await trio.to_thread.run_sync(work, limiter=trio.CapacityLimiter(math.inf))


def find_engine(name: str | None = None) -> Engine:
    """The engine of this name or path; by default the first of Docker and Podman that answers."""
    name = name or os.environ.get(VARIABLE)
    programs = _installed(name)
    if not programs:
        missing = f"{name!r} is not a program on PATH" if name else "neither docker nor podman is on PATH"
        raise SetupError(
            f"A container needs Docker or Podman, and {missing}. Install one, for instance with "
            "`apt install podman` or Docker Desktop, or give its path as `engine`."
        )
    with holding(_finding):
        key = (programs, _settings())
        if key not in _found:
            _found[key] = _first_to_answer(programs)
        return _found[key]


def all_engines() -> list[Engine]:
    """The engines that answer. Raises `SetupError` if some are installed and none does."""
    engines, complaints = [], []
    for program in _installed(os.environ.get(VARIABLE)):
        try:
            engines.append(_probe(program))
        except SetupError as error:
            complaints.append(str(error))
    if complaints and not engines:
        raise SetupError("\n".join(complaints))
    return engines


@functools.cache
def warn_once(text: str) -> None:
    logging.getLogger("pi_bridge").warning(text)


def docker_config(env: Mapping[str, str]) -> Path:
    """The folder of the settings and plugins of Docker's client."""
    return Path(env.get("DOCKER_CONFIG") or os.path.expanduser("~/.docker"))


def _installed(name: str | None) -> tuple[str, ...]:
    return tuple(os.path.abspath(path) for path in map(shutil.which, [name] if name else NAMES) if path)


def _settings() -> tuple[tuple[str, str], ...]:
    return tuple(sorted(item for item in os.environ.items() if item[0].startswith(("DOCKER_", "CONTAINER"))))


def _first_to_answer(programs: Sequence[str]) -> Engine:
    complaints = []
    for program in programs:
        try:
            return _probe(program)
        except SetupError as error:
            complaints.append(str(error))
    raise SetupError("\n".join(complaints))


def _probe(program: str) -> Engine:
    engine = Engine(program, dict(os.environ), _settings())
    try:
        info = dict(json.loads(engine("info", "--format", "{{json .}}")))
        errors = info.get("ServerErrors")
        if errors:
            raise EngineError("\n".join(errors))
    except (EngineError, ValueError, TypeError) as error:
        fix = (
            "On macOS, start it with `podman machine start`."
            if "podman" in engine.name
            else "Start Docker Desktop or run `sudo systemctl start docker`, and check that you may use it."
        )
        raise SetupError(
            f"The container engine {engine.name} does not answer. {fix} It said: {error}"
        ) from None
    if info.get("OSType") == "windows":
        raise SetupError(f"{engine.name} runs Windows containers. Switch it to Linux containers.")
    return _as_podman(engine, info["host"]) if "host" in info else _as_docker(engine, info)


def _as_podman(engine: Engine, host: dict[str, Any]) -> Engine:
    limits = {*(host.get("cgroupControllers") or ())}
    if host.get("security", {}).get("rootless") and host.get("cgroupVersion") == "v1":
        limits.clear()
    if "memory" in limits:
        limits.add("swap")
    return attrs.evolve(
        engine,
        is_podman=True,
        is_remote=bool(host.get("serviceIsRemote")),
        limits=frozenset(limits),
        cpus=host.get("cpus", 0),
        memory=host.get("memTotal", 0),
    )


def _as_docker(engine: Engine, info: dict[str, Any]) -> Engine:
    fields = {"cpu": "CpuCfsQuota", "memory": "MemoryLimit", "swap": "SwapLimit", "pids": "PidsLimit"}
    limits = frozenset(limit for limit, field in fields.items() if info.get(field))
    size = {"cpus": info.get("NCPU", 0), "memory": info.get("MemTotal", 0)}
    return attrs.evolve(engine, limits=limits, proxies=_proxies(engine.env), **size)


def _proxies(env: Mapping[str, str]) -> dict[str, str]:
    try:
        by_daemon = json.loads((docker_config(env) / "config.json").read_bytes())["proxies"]
        chosen = by_daemon.get(env.get("DOCKER_HOST")) or by_daemon.get("default") or {}
        # Which daemon's entry the client takes can depend on its context, so the names of all count.
        keys = {key for entry in by_daemon.values() for key in entry}
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return {}
    variables = {key.replace("Proxy", "_proxy"): chosen.get(key, "") for key in keys}
    return variables | {name.upper(): value for name, value in variables.items()}


def _finish(process: subprocess.Popen[bytes], timeout: float, meanwhile: Callable[[], None]) -> bool:
    """Wait for a command, and return whether it ended in time. If not, or if cancelled, end it."""
    end = partial(_end, process.pid, psutil.Process(process.pid).create_time())
    deadline = time.monotonic() + timeout
    undo = reaper.register(end)
    try:
        while process.poll() is None and time.monotonic() < deadline:
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_SECONDS)
            meanwhile()
            check_cancelled()
        return process.returncode is not None
    finally:
        if process.returncode is None:
            end()
            process.wait()
        undo.cancel()


def _end(pid: int, started_at: float) -> None:
    """End an engine's command, which leads a process group, so that it cleans up after itself."""
    with suppress(psutil.Error, ProcessLookupError):  # it may end by itself at any point
        command = psutil.Process(pid)
        if command.create_time() != started_at:
            return
        # Podman, told to end, may exit before it has ended a build's step. A step that fails, it cleans up.
        steps = [child for child in command.children(recursive=True) if _is_first_in_container(child.pid)]
        for step in steps:
            with suppress(psutil.Error):
                step.kill()
        if steps and _exits_within(command, _FAILING_SECONDS):
            return
        os.killpg(pid, signal.SIGTERM)
        if not _exits_within(command, _ENDING_SECONDS):
            os.killpg(pid, signal.SIGKILL)


def _is_first_in_container(pid: int) -> bool:
    try:
        return bool(re.search(rb"^NSpid:\t.*\t1$", Path(f"/proc/{pid}/status").read_bytes(), re.MULTILINE))
    except OSError:
        return False


def _exits_within(process: psutil.Process, seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
        if time.monotonic() > deadline:
            return False
        time.sleep(POLL_SECONDS)
    return True


class _OutputFile:
    """A file that a command is writing."""

    def __init__(self, descriptor: int, progress: Callable[[str], None] | None) -> None:
        self._descriptor, self._progress = descriptor, progress
        self._offset = 0

    def follow(self) -> None:
        """Hand the whole lines that are new to `progress`."""
        while self._progress:
            text = os.pread(self._descriptor, 2**16, self._offset)
            whole = text[: text.rfind(b"\n") + 1]
            if not whole and len(text) < 2**16:
                return
            self._offset += len(whole or text)
            for line in filter(str.strip, whole.decode(errors="replace").splitlines()):
                self._progress(line)

    def end(self) -> str:
        start = max(0, os.fstat(self._descriptor).st_size - KEPT_OUTPUT)
        return os.pread(self._descriptor, KEPT_OUTPUT, start).decode(errors="replace").strip()
