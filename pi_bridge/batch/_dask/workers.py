"""What the driver knows of a cluster's workers, from the board on the scheduler where they post."""

from collections.abc import Callable

import trio

from pi_bridge.batch._dask.client import Client
from pi_bridge.batch._dask.messages import RunnerReport, unseal
from pi_bridge.batch._errors import InputError

FIRST_WORKER_SECONDS = 3
SET_UP_SECONDS = 15 * 60
QUIET_SECONDS = 10
"""How long workers may take to set up before the user is told what the run waits for."""


class ClusterWorkers:
    """The workers as of the latest `read`."""

    def __init__(self, client: Client, say: Callable[[str], None]) -> None:
        self.reports: list[RunnerReport] = []
        self.addresses: dict[str, str] = {}
        """The address of each worker that has a runner, by its id."""
        self._problems: dict[str, str] = {}
        """Why a worker has no runner, by its address."""
        self._setting_up: list[str] = []
        self._has_board = True
        self._client, self._say = client, say

    @property
    def is_connected(self) -> bool:
        # A scheduler that was restarted answers again, but has lost the board.
        return self._client.connected and self._has_board

    async def read(self) -> None:
        """Take in the board. A worker posts nothing while it sets up, and then a report or a problem."""
        posts = await self._client.board("read")
        self._has_board = posts is not None
        self.reports, self.addresses, self._problems, self._setting_up = [], {}, {}, []
        for address, post in (posts or {}).items():
            if post is None:
                self._setting_up.append(address)
            elif isinstance(post, str):
                self._problems[address] = post
            else:
                report: RunnerReport = unseal(post)
                self.reports.append(report)
                self.addresses[report.worker] = address
        self._setting_up.sort()

    async def wait_until_ready(self) -> None:
        """Return once there are workers and all have a runner. Raises `InputError` if that cannot be."""
        began, is_told = trio.current_time(), False
        while True:
            await self.read()
            waiting, seconds = self._setting_up, trio.current_time() - began
            if self._problems:
                address, problem = next(iter(self._problems.items()))
                raise InputError(f"Dask worker {address} {problem}")
            if self.addresses and not waiting:
                return
            if not waiting and seconds > FIRST_WORKER_SECONDS:
                at = self._client.address
                raise InputError(f"The Dask cluster at {at} has no workers. Start one with: dask worker {at}")
            if seconds > SET_UP_SECONDS:
                raise InputError(
                    f"Dask worker {waiting[0]} has not set up in {SET_UP_SECONDS // 60} minutes."
                )
            if seconds > QUIET_SECONDS and not is_told:
                self._say(f"Waiting for Dask workers to set up: {', '.join(waiting[:5])}.")
                is_told = True
            await trio.sleep(0.05)

    async def read_changes(self) -> list[str]:
        """`read`, and return a sentence for each worker that has joined, gone or failed to set up."""
        addresses, problems = self.addresses, self._problems
        await self.read()
        changes = []
        for worker in self.addresses.keys() - addresses.keys():
            changes.append(f"Dask worker {self.addresses[worker]} has joined.")
        for worker in addresses.keys() - self.addresses.keys():
            changes.append(f"Dask worker {addresses[worker]} has gone. Its tasks will run elsewhere.")
        for address in self._problems.keys() - problems.keys():
            changes.append(f"Dask worker {address} {self._problems[address]} The run goes on without it.")
        return changes
