"""The two plugins of a run. Dask tells them which workers and clients come and go.

They travel as code and import nothing of pi-bridge, which the scheduler and a new worker may lack.
"""

import asyncio
import pkgutil
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import distributed


class Board(distributed.SchedulerPlugin):
    """Where the workers post what they do and spend. It needs no driver, which may be suspended."""

    def __init__(self, name: str, client: str, wanted: Iterable[str]) -> None:
        self.name, self._client = name, client
        self._wanted = set(wanted)
        """The rollouts that the run folder still waits for."""
        self._allowance: float | None = None
        self._spent: dict[str, float] = {}
        self._posts: dict[str, bytes | str] = {}

    async def start(self, scheduler: distributed.Scheduler) -> None:
        def call(name: str, method: str, arguments: dict[str, Any]) -> Any:
            board = scheduler.plugins.get(name)
            return getattr(board, method)(**arguments) if board else None

        self._scheduler = scheduler
        scheduler.handlers["pi_bridge_board"] = call

    def post(self, address: str, id: str, spent: float, report: bytes | str, held: list[str]) -> Any:
        """Take a worker's report, or its problem as text. Return the budget left and what it can drop."""
        self._spent[id] = max(spent, self._spent.get(id, 0.0))  # posts can overtake each other
        if address in self._scheduler.workers:
            self._posts[address] = report
        left = None if self._allowance is None else self._allowance - sum(self._spent.values())
        return {"dollars_left": left, "unwanted": [each for each in held if each not in self._wanted]}

    def tell(self, allowance: float | None, wanted: list[str], recorded: list[str]) -> bool:
        """Take the driver's budget, and the rollouts that it has begun to want or has recorded."""
        self._allowance = allowance
        self._wanted.update(wanted)
        self._wanted.difference_update(recorded)
        return True

    def read(self) -> dict[str, bytes | str | None]:
        """Each worker's last report. One that is still setting up has none."""
        return {address: self._posts.get(address) for address in self._scheduler.workers}

    async def end(self) -> None:
        """Close every runner, which pauses its samples, and leave nothing of the run here."""
        with suppress(ValueError, OSError):  # it has ended already, or a worker is out of reach
            await self._scheduler.unregister_worker_plugin(None, self.name)
        self._scheduler.plugins.pop(self.name, None)

    def remove_worker(self, scheduler: distributed.Scheduler, worker: str, **_: Any) -> None:
        self._posts.pop(worker, None)

    def remove_client(self, scheduler: distributed.Scheduler, client: str) -> None:
        if client == self._client:
            self._ending = asyncio.ensure_future(self.end())


class RunnerPlugin(distributed.WorkerPlugin):
    """Holds a worker's runner, which sets up in the background so that the worker stays in touch."""

    def __init__(self, name: str, module: str, identity: str, sealed_setup: bytes) -> None:
        self.name, self._module, self._identity, self._sealed_setup = name, module, identity, sealed_setup
        self.runner: Any = None

    async def setup(self, worker: distributed.Worker) -> None:
        self._opening = asyncio.ensure_future(self._open(worker))

    async def teardown(self, worker: distributed.Worker) -> None:
        await self._opening
        if self.runner:
            await asyncio.wrap_future(self.runner.close())

    async def _open(self, worker: Any) -> None:
        try:
            module = await asyncio.to_thread(pkgutil.resolve_name, self._module)
            identity = await asyncio.to_thread(module.identity)
        except Exception as error:
            problem = f"lacks pi-bridge, or has another ({error})"
        else:
            if identity == self._identity:
                self.runner = module.WorkerRunner(worker, self.name, self._sealed_setup)
                return
            problem = f"has pi-bridge {identity}, not {self._identity}"
        problem += f". Install pi-bridge {self._identity.split()[0]} there, from the same source as here."
        post = {"address": worker.address, "id": worker.id, "spent": 0, "report": problem, "held": []}
        # Without the scheduler there is nobody to tell.
        with suppress(OSError):
            await worker.scheduler.pi_bridge_board(name=self.name, method="post", arguments=post)
