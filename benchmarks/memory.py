"""Memory per live session, each having done a standard run.

pi-bridge and the floor are charged the whole resident size of their processes. A thousand of the peer's
would not fit, so it is charged only what each further one costs: the private memory of a Pi process.
"""

import multiprocessing
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import psutil
from harness.bridge import start_pool
from harness.figures import BRIDGE, FLOOR, PEER, Figure, take_turns
from harness.floor import start_floor
from harness.job import STANDARD, make_folders, serve_model
from harness.peer import peer_options
from pi_agent import PiClient

from pi_bridge import PiSession

SESSIONS, PEER_SESSIONS, WORKERS, AT_ONCE, ROUNDS = 1000, 4, 2, 8, 3


def resident_megabytes(pids: Sequence[int]) -> float:
    return sum(psutil.Process(pid).memory_info().rss for pid in pids) / 1e6


def of_bridge(url: str, folders: Sequence[Path]) -> float:
    def live_in(folder: Path) -> PiSession:
        session = pool.session(cwd=folder)
        STANDARD.check([folder], [session.run(STANDARD.prompt).text])
        return session

    with start_pool(url, WORKERS) as pool, ThreadPoolExecutor(WORKERS * AT_ONCE) as threads:
        sessions = list(threads.map(live_in, folders))
        pids = {session.state["worker_pid"] for session in sessions}
        return resident_megabytes([psutil.Process().pid, *pids]) / len(sessions)


def of_bridge_in_new_python(url: str, folders: Sequence[Path]) -> float:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as python:
        return python.submit(of_bridge, url, folders).result()


def of_floor(url: str, folders: Sequence[Path]) -> float:
    with start_floor(url, WORKERS) as floor:
        floor.run(STANDARD, folders, AT_ONCE, keep=True)
        return resident_megabytes([process.pid for process in floor.processes]) / len(folders)


def of_peer(options: dict[str, Any], folders: Sequence[Path]) -> float:
    others = set(psutil.Process().children())
    with ExitStack() as stack:
        for folder in folders:
            client = stack.enter_context(PiClient(cwd=folder, **options))
            STANDARD.check([folder], [client.run(STANDARD.prompt).text])
        processes = set(psutil.Process().children()) - others
        assert len(processes) == len(folders)
        return sum(process.memory_full_info().uss for process in processes) / 1e6 / len(folders)


def measure() -> Figure:
    with serve_model() as url, make_folders(SESSIONS) as folders, peer_options(url) as options:
        contenders = {
            BRIDGE: lambda: of_bridge_in_new_python(url, folders),
            FLOOR: lambda: of_floor(url, folders),
            PEER: lambda: of_peer(options, folders[:PEER_SESSIONS]),
        }
        samples = take_turns(contenders, ROUNDS, warm_up=0)
    figure = Figure(f"Memory per session with {SESSIONS:,} live", "MB", samples)
    figure.aim(BRIDGE, PEER, "at most", 0.01)
    return figure


if __name__ == "__main__":
    print(measure())
