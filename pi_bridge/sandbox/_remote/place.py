"""One started sandbox of the user's, and how it is ended: by this process, its reaper, or a later `clean`."""

import base64
import os
import pickle
import sys
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import trio

from pi_bridge.errors import ExecError
from pi_bridge.sandbox._backend import removing
from pi_bridge.sandbox._processes.claims import Claim
from pi_bridge.sandbox._remote.jobs import Jobs
from pi_bridge.sandbox._remote.methods import Methods

_SWEEP_SECONDS = 30


class RemoteInstance:
    def __init__(self, methods: Methods, handle: Any, name: str, mark: int) -> None:
        self.methods, self.handle, self.name, self.mark = methods, handle, name, mark
        # Hidden, so that it outlasts an agent's `rm -rf /tmp/*`.
        self._jobs_folder = f"/tmp/.{name}"
        self.programs_folder, self.temp, self.work = (f"/tmp/{name}{end}" for end in ("", ".tmp", ".work"))
        self.jobs = Jobs(self._call, methods.has, methods.label, self._jobs_folder, mark)

    async def end(self, *, pause: bool) -> None:
        """End its processes, which a service may leave or only freeze, and then pause or stop it."""
        ours = [self._jobs_folder, self.programs_folder]
        if not self.methods.sandbox._is_external and not pause:
            ours += [self.temp, self.work]
        sweep = ":" if self.methods.sandbox._is_external else "pb_sweep 2>/dev/null"
        # Cleaning up is worth a try even in a sandbox that has failed.
        self.jobs.failure, failure = None, self.jobs.failure
        with trio.move_on_after(_SWEEP_SECONDS), suppress(ExecError):
            await self.jobs.ask(f"{sweep}; {removing(*ours)}")
        self.jobs.failure = failure or "The sandbox has ended."
        await self.methods.call("pause" if pause else "stop", self.handle)

    def pickled(self) -> bytes:
        """Pickle it for another process, with any class of the main script. Raises whatever pickling does."""
        return bytes(cloudpickle.dumps((self.methods.sandbox, self.handle, self.name, self.mark)))

    async def _call(self, name: str, *arguments: object) -> Any:
        if self.jobs.failure:
            raise ExecError(self.jobs.failure)
        try:
            return await self.methods.call(name, self.handle, *arguments)
        except ExecError as error:
            self.jobs.failure = self.jobs.failure or str(error)
            raise


def for_reaper(pickled: bytes, claim: Claim | None) -> partial[None]:
    """What ends it if Python is killed. With a claim it is paused, unless another process has taken it."""
    lock = (claim.path, claim.token) if claim else None
    return partial(_reap, pickled, lock, _import_path(), dict(os.environ))


def removal_command(pickled: bytes) -> tuple[list[str], str]:
    """A command and its input that stop a paused one, in a program that does not have its class."""
    code = f"import sys; sys.path[:] = {_import_path()!r}; import {__name__} as place; place.remove()"
    return [sys.executable, "-c", code], base64.b64encode(pickled).decode()


def remove() -> None:
    place = _unpickled(base64.b64decode(sys.stdin.read()))
    trio.run(place.methods.call, "stop", place.handle)


def _reap(pickled: bytes, lock: tuple[Path, bytes] | None, path: Sequence[str], env: dict[str, str]) -> None:
    sys.path += [folder for folder in path if folder not in sys.path]
    os.environ.update(env)  # the service's client looks for its key there
    if not lock:
        return trio.run(partial(_unpickled(pickled).end, pause=False))
    claim = Claim.inherit(*lock)
    if claim:
        with claim:
            trio.run(partial(_unpickled(pickled).end, pause=True))


def _unpickled(pickled: bytes) -> RemoteInstance:
    sandbox, handle, name, mark = pickle.loads(pickled)
    return RemoteInstance(Methods(sandbox), handle, name, mark)


def _import_path() -> list[str]:
    return [os.path.abspath(folder) for folder in sys.path]
