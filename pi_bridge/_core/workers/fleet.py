"""Keeps shared workers running, starts extra ones, and says which worker a session gets."""

import copy
import os
import resource
from collections.abc import Awaitable, Callable
from typing import Literal

import attrs
import trio

from pi_bridge import _os
from pi_bridge._core.workers.framelog import FrameLog
from pi_bridge._core.workers.process import WorkerProcess
from pi_bridge._core.workers.worker import Worker
from pi_bridge._environment.scratch import Scratch
from pi_bridge._runtime import find_runtime
from pi_bridge.errors import BridgeError, PiError, SetupError

Kind = Literal["task", "session", "sub-agent"]
Spawn = Callable[[Callable[[], Awaitable[object]]], None]

RETIRE_BYTES, RETIRE_BYTES_PER_SLOT = 768 * 2**20, 2 * 2**20
_DESCRIPTORS_PER_SESSION, _DESCRIPTORS_PER_WORKER, _SPARE_DESCRIPTORS = 4, 4, 64
_MANY_SESSIONS = 32
_MAX_QUARANTINED = 16
_MAX_FAILED_STARTS = 5
_HEALTHY_SECONDS, _FIRST_PAUSE, _LONGEST_PAUSE = 5, 0.1, 10


@attrs.frozen(eq=False)
class Lease:
    worker: Worker
    kind: Kind
    quarantined: bool = False


class Fleet:
    """The workers of one supervisor.

    With `size` zero there are no shared workers, and every session gets its own.
    """

    def __init__(self, spawn: Spawn, size: int = 0, slots_each: int = 1) -> None:
        _check_descriptors(size, slots_each)
        self.size, self._slots_each, self._spawn = size, slots_each, spawn
        self.scratch = Scratch(lasting=size > 0)
        self.restarts = 0
        self.failure: BridgeError | None = None
        self._workers: dict[Worker, None] = {}
        self._shared: dict[Worker, trio.Event] = {}
        """Each with the event that tells its `_keep_one` task to start the next."""
        self._keeping = trio.CancelScope()
        self._kept: trio.Event | None = None
        self._vacancy = trio.lowlevel.ParkingLot()
        self._starts = trio.Semaphore(2 * (os.cpu_count() or 1) + 2)
        self._quarantine = trio.Semaphore(max(size, _MAX_QUARANTINED))

    @property
    def pids(self) -> list[int]:
        return [worker.pid for worker in list(self._workers) if worker.alive and worker.greeted]

    async def start(self) -> None:
        """Start the shared workers, and return once all are up."""
        self._kept = trio.Event()
        self._spawn(self._keep_all)
        while len(self._shared) < self.size:
            await self._wait_for_vacancy()

    async def shared(self, kind: Kind) -> Lease:
        """Lease the least loaded shared worker. Only a task has to wait for a free slot on it."""
        while True:
            free = [
                worker
                for worker in self._shared
                if worker.alive and (kind != "task" or worker.load["task"] < self._slots_each)
            ]
            if free and not self.failure:
                return self.on(min(free, key=lambda worker: worker.load.total()), kind)
            await self._wait_for_vacancy()

    async def own(self, kind: Kind, *, quarantined: bool = False) -> Lease:
        """An extra worker, which ends with its leases. Only so many suspects of crashes get one at a time."""
        if quarantined:
            await self._quarantine.acquire()
        try:
            return attrs.evolve(self.on(await self._launch(), kind), quarantined=quarantined)
        except BaseException:
            if quarantined:
                self._quarantine.release()
            raise

    def on(self, worker: Worker, kind: Kind) -> Lease:
        """Lease this very worker."""
        most = _most_sessions()
        if worker.load.total() >= most:
            raise PiError(
                f"A worker has descriptors for {most} sessions: add workers, or raise `ulimit -Hn`."
            )
        worker.load[kind] += 1
        if worker.load.total() * max(self.size, 1) >= _MANY_SESSIONS:  # each running command takes some here
            _os.raise_descriptor_limit()
        return Lease(worker, kind)

    def outlives(self, lease: Lease) -> bool:
        """Whether the lease's worker goes on running once the lease is released."""
        return lease.worker in self._shared or lease.worker.load.total() > 1

    async def release(self, lease: Lease) -> None:
        worker = lease.worker
        worker.load[lease.kind] -= 1
        large = worker.rss > RETIRE_BYTES + RETIRE_BYTES_PER_SLOT * self._slots_each
        if (large or worker.stuck) and not worker.load["session"]:
            self._replace(worker)
        if lease.quarantined:
            self._quarantine.release()
        self._vacancy.unpark()
        if worker not in self._shared and not worker.load.total():
            await _stop(worker)

    async def close(self) -> None:
        self._keeping.cancel()
        if self._kept is not None:
            await self._kept.wait()
        await _stop(*self._workers)
        await self.scratch.remove_spares()
        self.scratch.close()

    async def _wait_for_vacancy(self) -> None:
        if self.failure:
            raise copy.copy(self.failure)
        await self._vacancy.park()

    async def _keep_all(self) -> None:
        assert self._kept is not None
        try:
            with self._keeping:
                async with trio.open_nursery() as nursery:
                    for _ in range(self.size):
                        nursery.start_soon(self._keep_one)
        finally:
            self.failure = self.failure or BridgeError("The pool is closed.")
            self._vacancy.unpark_all()
            self._kept.set()

    @trio.lowlevel.enable_ki_protection
    async def _keep_one(self) -> None:
        """Keep one shared worker running, and start another whenever it dies or is retired.

        The first start has to work. Later ones fail the pool only when no worker is left to carry it.
        """
        started, failures, pause = False, 0, 0.0
        while True:
            try:
                worker = await self._launch(shared=True)
            except BridgeError as error:
                failures += 1
                if not started or (failures >= _MAX_FAILED_STARTS and not self._shared):
                    self.failure = error
                    return self._keeping.cancel()
            else:
                started, failures, born = True, 0, trio.current_time()
                replaced = self._shared[worker] = trio.Event()
                self._vacancy.unpark_all()
                await replaced.wait()
                if worker.death:
                    self.restarts += 1
                # Only a worker that died young, before any session closed on it, makes the pause grow.
                if worker.rss or trio.current_time() - born > _HEALTHY_SECONDS:
                    pause = 0
            await trio.sleep(pause)
            pause = min(max(2 * pause, _FIRST_PAUSE), _LONGEST_PAUSE)

    def _replace(self, worker: Worker) -> None:
        """Retire a shared worker. Its successor starts now, while it finishes the tasks that it has."""
        if worker in self._shared:
            self._shared.pop(worker).set()

    async def _launch(self, *, shared: bool = False) -> Worker:
        async with self._starts:
            try:
                os.close(os.open(os.devnull, os.O_RDONLY))  # out of descriptors, Node would look broken
                runtime = await trio.to_thread.run_sync(find_runtime, abandon_on_cancel=True)
            except (OSError, RuntimeError) as error:  # out of descriptors or threads
                raise SetupError(f"Cannot start a worker: {error}") from error
            log = FrameLog()
            try:
                worker = Worker(WorkerProcess(runtime, shared=shared), log)
            except SetupError:
                log.close()
                raise
            self._workers[worker] = None
            self._spawn(lambda: self._serve(worker))
            try:
                await worker.settled.wait()
            except BaseException:
                await _stop(worker)
                raise
        death = worker.death
        if death:
            raise SetupError(
                f"A worker could not start. {death}", exit_status=death.exit_status, stderr=death.stderr
            )
        return worker

    async def _serve(self, worker: Worker) -> None:
        try:
            await worker.serve()
        finally:
            del self._workers[worker]
            self._replace(worker)


async def _stop(*workers: Worker) -> None:
    for worker in workers:
        worker.stop()
    with trio.CancelScope(shield=True):
        for worker in workers:
            await worker.gone.wait()


def _most_sessions() -> int:
    """How many sessions a worker has descriptors for. Node raises its own limit to the hard one."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    return (
        2**20 if hard == resource.RLIM_INFINITY else (hard - _SPARE_DESCRIPTORS) // _DESCRIPTORS_PER_SESSION
    )


def _check_descriptors(size: int, slots_each: int) -> None:
    if not size:
        return
    most = _most_sessions()
    if slots_each > most:
        raise ValueError(
            f"sessions_per_worker must be at most {most} under this limit on open file descriptors, "
            f"not {slots_each}: use more workers, or raise `ulimit -Hn`"
        )
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    most = (soft - _SPARE_DESCRIPTORS) // _DESCRIPTORS_PER_WORKER
    if soft != resource.RLIM_INFINITY and size > most:
        raise ValueError(
            f"workers must be at most {most} under this limit on open file descriptors, "
            f"not {size}: raise `ulimit -n`"
        )
