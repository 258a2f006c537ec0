"""Dask as trio code uses it: every call can be awaited and cancelled, and none takes a thread."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeVar

import cloudpickle  # type: ignore[import-untyped]
import dask.config
import distributed
import trio

from pi_bridge.batch._dask import plugins
from pi_bridge.batch._errors import InputError

CONNECT_SECONDS = 5

T = TypeVar("T")

cloudpickle.register_pickle_by_value(plugins)


class Link:
    """A connection to the scheduler, from a client or a worker.

    A call raises `OSError` if it is out of reach.
    """

    def __init__(self, node: Any, run: str) -> None:
        self._node, self.run = node, run

    async def board(self, method: str, **arguments: object) -> Any:
        """Call a method of the run's `Board`. Returns `None` if the run has ended."""
        call = self._node.scheduler.pi_bridge_board
        return await self._on_its_loop(lambda: call(name=self.run, method=method, arguments=arguments))

    async def gather(self, key: str) -> bytes:
        answer = await self._on_its_loop(lambda: self._node.scheduler.gather(keys=[key]))
        if answer["status"] != "OK":
            raise ConnectionError(f"{key} was lost with the worker that held it")
        return bytes(answer["data"][key])

    async def _on_its_loop(self, start: Callable[[], Awaitable[T]]) -> T:
        async def run() -> T:
            return await start()  # on its own loop, even a blocking client returns awaitables

        def wake(_: object) -> None:
            with suppress(trio.RunFinishedError):
                token.run_sync_soon(done.set)

        token, done = trio.lowlevel.current_trio_token(), trio.Event()
        try:
            future = asyncio.run_coroutine_threadsafe(run(), self._node.loop.asyncio_loop)
            future.add_done_callback(wake)
            try:
                await done.wait()
            finally:
                with suppress(RuntimeError):  # its loop has ended
                    future.cancel()
            return future.result()
        except Exception as error:  # Dask raises all sorts for what is lost, cancelled or closing
            raise ConnectionError(str(error) or repr(error)) from error


class Client(Link):
    """The driver's link."""

    def __init__(self, client: Any, run: str) -> None:
        super().__init__(client, run)
        self.id: str = client.id
        self.address: str = client.scheduler.address

    @property
    def connected(self) -> bool:
        return bool(self._node.status == "running")

    async def board(self, method: str, **arguments: object) -> Any:
        if not self.connected:
            raise ConnectionError("the Dask client is not connected")
        return await super().board(method, **arguments)

    async def register(self, plugin: plugins.Board | plugins.RunnerPlugin) -> None:
        await self._on_its_loop(lambda: self._node.register_plugin(plugin, name=self.run))

    async def scatter(self, piece: bytes, address: str) -> Any:
        [future] = await self._on_its_loop(lambda: self._node.scatter([piece], [address], hash=False))
        return future

    async def submit(self, address: str, key: str, sealed_job: bytes) -> bytes | None:
        """Run a sample as a task on one worker, and return what its runner does."""
        run = self.run

        def run_sample(sealed_job: bytes) -> Any:  # a local function travels as code
            plugin: Any = distributed.get_worker().plugins.get(run)
            distributed.secede()  # type: ignore[no-untyped-call]  # so that many agents share one thread
            return plugin.runner.run(sealed_job) if plugin and plugin.runner else None

        async def submit() -> Any:
            with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
                future = self._node.submit(run_sample, sealed_job, key=key, workers=[address])
            try:
                return await future
            finally:
                future.release()

        return await self._on_its_loop(submit)  # type: ignore[no-any-return]


@asynccontextmanager
async def open_client(client_or_address: object, run: str) -> AsyncIterator[Client]:
    """Use the caller's client, or connect to an address and disconnect afterwards."""
    if isinstance(client_or_address, distributed.Client):
        if client_or_address.status != "running":
            raise InputError(f"The Dask client is {client_or_address.status}, not running.")
        yield Client(client_or_address, run)
        return
    if not isinstance(client_or_address, str) or not client_or_address.strip():
        raise InputError("dask must be a distributed.Client, or an address such as tcp://10.0.0.5:8786.")
    client = await trio.to_thread.run_sync(_connect, client_or_address.strip(), abandon_on_cancel=True)
    try:
        yield Client(client, run)
    finally:
        with trio.CancelScope(shield=True), suppress(OSError):  # the scheduler may be gone already
            await trio.to_thread.run_sync(client.close, CONNECT_SECONDS)


def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except Exception as error:  # Dask raises all sorts for an address that is malformed or not its own
        raise InputError(
            f"Cannot reach a Dask scheduler at {address}: {error or type(error).__name__}. "
            "`dask scheduler` prints its address when it starts."
        ) from None
