"""The executor that runs jobs on this machine. Each Dask worker has one too."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

import trio

from pi_bridge import open_pool
from pi_bridge._core.pools.pool import Pool
from pi_bridge._runtime import find_runtime
from pi_bridge.batch._attempt import Job, Try
from pi_bridge.batch._recipe import Recipe
from pi_bridge.batch._records import Attempt
from pi_bridge.batch._runner import Recorder
from pi_bridge.types import Usage


@asynccontextmanager
async def open_agents(recipe: Recipe, budget: float | None) -> AsyncIterator["Agents"]:
    async with open_pool(
        recipe.provider,
        recipe.model,
        workers=recipe.workers,
        sessions_per_worker=recipe.sessions_per_worker,
        budget=budget,
        **recipe.pool_options(),
    ) as pool:
        runtime = await trio.to_thread.run_sync(find_runtime, abandon_on_cancel=True)
        versions = {"pi_bridge": version("pi-bridge"), "pi": runtime.pi_version, "node": runtime.node_version}
        yield Agents(pool._core, recipe, versions)


class Agents:
    def __init__(self, pool: Pool, recipe: Recipe, versions: dict[str, str]) -> None:
        self.slots = trio.CapacityLimiter(recipe.slots)
        self.versions = versions
        self._pool, self._recipe = pool, recipe
        self._running: set[Try] = set()
        self._aborted = False

    @property
    def spent(self) -> float:
        return self._pool.budget.spent

    def allow(self, dollars: float) -> None:
        self._pool.budget.limit = dollars

    def usage_of_running(self) -> dict[tuple[str, int], Usage]:
        return {each.job.key: each.usage for each in self._running}

    async def run(self, job: Job, record: Recorder) -> None:
        await record(await self.attempt(job))

    async def attempt(self, job: Job) -> Attempt:
        this = Try(job, self._recipe)
        if self._aborted:
            this.scope.cancel()
        self._running.add(this)
        try:
            return await this.run(self._pool)
        finally:
            self._running.remove(this)

    def abort(self) -> None:
        self._aborted = True
        for each in self._running:
            each.scope.cancel()
