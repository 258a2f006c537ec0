"""Makes sure that a container ends, with its services and sidecars, even if Python is killed."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import trio

from pi_bridge.sandbox._container import ownership
from pi_bridge.sandbox._container.engine import ANSWER_SECONDS, Engine, in_thread
from pi_bridge.sandbox._processes import reaper
from pi_bridge.sandbox._processes.claims import Claim

_START_SECONDS = 600


class Lifetime:
    """Holds the lock that shows the container to be in use. So does each command, while it runs."""

    def __init__(self, engine: Engine, name: str, claim: Claim, *, keep: bool) -> None:
        self.engine, self._name, self._claim = engine, name, claim
        ending = ownership.ending(engine, name, keep=keep)
        self._undo = reaper.register(partial(_reap, engine, ending, claim.path, claim.token))

    @classmethod
    async def claim(cls, engine: Engine, name: str, *, keep: bool) -> "Lifetime":
        claim = await Claim.wait_for(ownership.lock_file(name), f"The container {name}")
        return cls(engine, name, claim, keep=keep)

    async def run(self, arguments: Sequence[str]) -> None:
        """Run one of the engine's commands to its end."""
        await self.complete([self.engine.program, *arguments])

    async def complete(self, command: Sequence[str], timeout: float = _START_SECONDS) -> None:
        await in_thread(partial(self.engine.complete, command, self._claim.descriptor, timeout))

    async def end(self, *, keep: bool, is_alone: bool) -> None:
        """Stop or remove the container, and unless it `is_alone`, look for what else belongs to it."""
        with self._claim, trio.CancelScope(shield=True):
            try:
                ending = ownership.ending(self.engine, self._name, keep=keep, is_alone=is_alone)
                await self.complete(ending, ANSWER_SECONDS)
            finally:
                self._undo.cancel()


def _reap(engine: Engine, ending: Sequence[str], lock: Path, token: bytes) -> None:
    """End the container after any command that is still making it, unless another process has taken it."""
    claim = Claim.inherit(lock, token)
    if claim:
        with claim:
            engine.complete(ending, claim.descriptor, ANSWER_SECONDS)
