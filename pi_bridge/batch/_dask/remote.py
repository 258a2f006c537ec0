"""The functions that the driver calls on a Dask worker.

They return a ``Failure`` in place of raising, because Dask logs the arguments of a call that raises.
``None`` means that the worker has no station for the run.
"""

import asyncio
import hashlib
import logging
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

import distributed
import trio
from attrs import frozen

import pi_bridge
from pi_bridge.batch._dask.parcels import unseal
from pi_bridge.batch._dask.station import Report, Station

_stations: dict[tuple[str, str], Station] = {}


@frozen
class Failure:
    cause: str


def identity() -> str:
    """The version, and a digest of the code: two installs from git can differ under one version."""
    digest = hashlib.sha256()
    for path in sorted(Path(pi_bridge.__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return f"{version('pi-bridge')} ({digest.hexdigest()[:8]})"


async def open_station(run: str, sealed: bytes, dask_worker: distributed.Worker) -> dict[str, str] | Failure:
    """Set up the runtime and a pool, and return their versions."""
    logging.getLogger("distributed.worker").addFilter(_is_no_heartbeat)
    key = run, dask_worker.address
    try:
        recipe, budget = await asyncio.to_thread(unseal, sealed)
        station = _stations[key] = Station(recipe.with_secrets(), budget, dask_worker)
        station.closed.add_done_callback(lambda _: _stations.get(key) is station and _stations.pop(key))
        return await asyncio.wrap_future(station.opened)
    except Exception as error:
        return Failure(str(error) or repr(error))


def attempt(run: str, sealed: bytes, dollars_left: float | None) -> Report | Failure | None:
    """The Dask task."""
    station = _stations.get((run, distributed.get_worker().address))
    if station is None or not station.taking_jobs:
        return None
    try:
        return station.attempt(unseal(sealed), dollars_left)
    except Exception as error:
        return Failure(str(error) or repr(error))


async def pi_bridge_heartbeat(
    run: str, dollars_left: float | None, dask_worker: distributed.Worker
) -> Report | None:
    station = _stations.get((run, dask_worker.address))
    if station is not None and station.taking_jobs:
        with suppress(trio.RunFinishedError):
            return await asyncio.wrap_future(station.heartbeat(dollars_left))
    return None


async def close_station(run: str, dask_worker: distributed.Worker) -> None:
    if station := _stations.get((run, dask_worker.address)):
        station.close()
        await asyncio.wrap_future(station.closed)


def _is_no_heartbeat(record: logging.LogRecord) -> bool:
    """Dask logs each call from outside, which would be two lines a second all night."""
    return record.args != (pi_bridge_heartbeat.__name__,)
