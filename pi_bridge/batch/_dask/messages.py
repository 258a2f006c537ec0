"""What the driver and the workers' runners tell each other."""

import pickle
import zlib
from collections.abc import Iterable
from types import ModuleType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
from attrs import evolve, frozen

from pi_bridge.batch._config.config import BatchConfig
from pi_bridge.batch._store.records import Record
from pi_bridge.batch._store.status import Activity
from pi_bridge.types import Usage

CUT_OFF = "cut_off"
"""The stop reason of a sample whose worker could not learn what is left of the budget."""


def seal(value: object) -> bytes:
    """Bytes that the scheduler passes on unopened, so it needs neither pi-bridge nor the user's code."""
    return zlib.compress(cloudpickle.dumps(value), level=1)


def unseal(data: bytes) -> Any:
    return pickle.loads(zlib.decompress(data))


def send_as_code(modules: Iterable[ModuleType]) -> None:
    """From now on, seal these modules' functions and classes whole, and not by their names."""
    for module in modules:
        cloudpickle.register_pickle_by_value(module)


def brief(record: Record) -> Record:
    """A record without its long parts, for a report. It still says what the sample has cost."""
    return evolve(record, text="", output=None, metadata={})


@frozen
class Setup:
    config: BatchConfig
    folder_id: str
    """Names the run folder, whose paused samples a worker may hold."""


@frozen
class Running:
    """One trial in progress. Its record is the bill if the worker or the driver is lost."""

    record: Record
    usage: Usage
    """What it has used in this run."""
    activity: Activity


@frozen
class RunnerReport:
    """What a runner posts on the board."""

    worker: str
    """Dask's id of it. Another process at the same address has another."""
    versions: dict[str, str]
    running: list[Running]
    paused: list[Record]
    finished: list[Record]
    """These two are what it holds from an earlier driver, which may not have heard of all their cost."""


@frozen
class TaskFailure:
    """A task returns this in place of raising, because Dask logs the arguments of one that raises."""

    cause: str
