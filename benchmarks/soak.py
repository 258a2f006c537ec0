"""10,000 tasks through one pool. Exits with 1 unless memory, descriptors, threads and temp files stay flat.

The pool is measured at rest after each thousand. The model has a process of its own, so it is not counted.
"""

import multiprocessing
import signal
import statistics
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

from pi_bridge import PiPool
from pi_bridge.testing import Call, Reply, Request, ScriptedModel

ROUNDS, TASKS_EACH = 10, 1000
WORKERS, SESSIONS = 2, 8
SLOTS = WORKERS * SESSIONS
# How far rounds 8 to 10 may lie above rounds 2 to 4. A worker keeps a varying number of idle connections.
ALLOWED = {
    "Python MB": 5,
    "workers MB": 40,
    "Python fds": 0,
    "workers fds": SLOTS,
    "Python threads": 0,
    "workers threads": 0,
    "temp files": 0,
    "processes": 0,
}


def serve(pipe: Connection) -> None:
    def script(request: Request) -> Call | Reply:
        server.requests.clear()
        if request.turn == 0:
            return Call("read", {"path": "note"})
        if request.turn == 1:
            return Call("bash", {"command": f"mktemp >&-; sleep 600 >&- 2>&- & echo {request.prompt}"})
        return Reply([*["word "] * 49, request.messages[-1]["content"]])

    with ScriptedModel(script) as server:
        pipe.send((server.provider, server.model))
        signal.pause()  # until the benchmark exits


def sample(pids: list[int], folder: Path) -> dict[str, float]:
    figures: dict[str, float] = {}
    for name, processes in {"Python": [psutil.Process()], "workers": [*map(psutil.Process, pids)]}.items():
        figures[f"{name} MB"] = sum(process.memory_info().rss for process in processes) / 2**20
        figures[f"{name} fds"] = sum(process.num_fds() for process in processes)
        figures[f"{name} threads"] = sum(process.num_threads() for process in processes)
    figures["temp files"] = len(list((folder / "temp").rglob("*")))
    folders = [process.info["cwd"] or "" for process in psutil.process_iter(["cwd"])]
    figures["processes"] = sum(cwd.startswith(str(folder)) for cwd in folders)
    return figures


def main(folder: Path) -> int:
    ours, theirs = multiprocessing.Pipe()
    multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,), daemon=True).start()
    provider, model = ours.recv()
    (folder / "note").write_text("hello")
    (folder / "temp").mkdir()
    tempfile.tempdir = str(folder / "temp")
    samples, right, began = [], 0, time.perf_counter()
    print(f"{'tasks':>6}", *(f"{name:>15}" for name in ALLOWED))
    with PiPool(provider, model, WORKERS, SESSIONS, cwd=folder) as pool:
        pids = pool.statistics().worker_pids
        for done in range(0, ROUNDS * TASKS_EACH, TASKS_EACH):
            numbers = range(done, done + TASKS_EACH)
            for number, result in zip(numbers, pool.map(map(str, numbers)), strict=True):
                right += result.ok and result.text.split()[-1] == str(number)
            if pool.statistics().worker_pids != pids:
                sys.exit("A worker was replaced, which would hide its growth.")
            samples.append(sample(pids, folder))
            print(f"{numbers.stop:6}", *(f"{samples[-1][name]:15.0f}" for name in ALLOWED), flush=True)
    print(f"{right} right answers in {time.perf_counter() - began:.0f} s")
    grown = False
    for name, allowed in ALLOWED.items():
        early, late = (
            statistics.median(each[name] for each in part) for part in (samples[1:4], samples[-3:])
        )
        print(f"{name:16}{early:6.0f} to {late:4.0f}", "GREW" if late - early > allowed else "flat")
        grown |= late - early > allowed
    return int(grown or right != ROUNDS * TASKS_EACH)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch).resolve()))
