"""How a batch scales on Dask: throughput by workers, and what a task costs the driver and the scheduler.

    python benchmarks/dask_scaling.py

The cluster is local, with one thread a worker. The driver is `pi-bridge run` in a process of its own.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import distributed
import psutil

from pi_bridge import batch
from pi_bridge.testing import Reply, ScriptedModel

AGENTS_EACH = 4
MODEL_SECONDS = 2
ROUNDS = 6
REPEATS = 3
SIZES = (500, 5000)


class Figures(NamedTuple):
    """From the first model request to the last recorded result."""

    tasks_per_second: float
    driver_mb: float
    driver_ms_a_task: float
    scheduler_ms_a_task: float


def measure(client: Any, tasks: int, delay: float) -> Figures:
    with (
        ScriptedModel(lambda _: Reply("Done. " * 1000, delay=delay)) as scripted,
        tempfile.TemporaryDirectory() as tmp,
    ):
        tasks_file, out = Path(tmp, "tasks.json"), Path(tmp, "out")
        tasks_file.write_text(
            json.dumps([{"id": n, "prompt": "Go.", "expect": "Done"} for n in range(tasks)])
        )
        command = [sys.executable, "-m", "pi_bridge", "run", str(tasks_file), "--out", str(out)]
        command += ["--base-url", scripted.provider.base_url, "--model", scripted.model.name]
        command += [
            "--workers",
            "1",
            "--sessions-per-worker",
            str(AGENTS_EACH),
            "--dask",
            client.scheduler.address,
        ]
        with psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as driver:

            def clocks() -> list[float]:
                return [
                    time.perf_counter(),
                    sum(driver.cpu_times()[:2]),
                    client.run_on_scheduler(time.thread_time),
                ]

            while not scripted.requests:
                assert driver.poll() is None, driver.stderr.read()
                time.sleep(0.005)
            start, memory = clocks(), []
            for line in driver.stderr:  # one for each recorded result
                if line.startswith("passed"):
                    memory.append(driver.memory_info().rss / 2**20)
                    if len(memory) == tasks:
                        end = clocks()
        assert batch.load(out).summary.passed == len(scripted.requests) == tasks
    seconds, driver_cpu, scheduler_cpu = (after - before for before, after in zip(start, end, strict=True))
    return Figures(tasks / seconds, max(memory), driver_cpu / tasks * 1000, scheduler_cpu / tasks * 1000)


def main() -> None:
    local: dict[str, Any] = {"processes": True, "host": "127.0.0.1", "dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=0, threads_per_worker=1, **local) as cluster,
        distributed.Client(cluster) as client,
    ):
        print(
            f"A model that takes {MODEL_SECONDS} s, {AGENTS_EACH} agents a worker, median of {REPEATS} runs:"
        )
        one_worker = 0.0
        for workers in (1, 2, 4):
            cluster.scale(workers)
            client.wait_for_workers(workers)
            tasks = workers * AGENTS_EACH * ROUNDS
            rates = [measure(client, tasks, MODEL_SECONDS).tasks_per_second for _ in range(REPEATS)]
            rate = statistics.median(rates)
            one_worker = one_worker or rate
            spread = f"{rate:.2f} tasks/s ({min(rates):.2f} to {max(rates):.2f})"
            print(f"  {workers} workers  {spread}  {rate / one_worker / workers:.0%} of linear", flush=True)
        print("An instant model with answers of 6 KB, 4 workers:")
        for tasks in SIZES:
            found = measure(client, tasks, 0)
            print(
                f"  {tasks:5,} tasks  {found.tasks_per_second:.0f} tasks/s  driver {found.driver_mb:.0f} MB  "
                f"CPU a task: driver {found.driver_ms_a_task:.1f} ms, "
                f"scheduler {found.scheduler_ms_a_task:.1f} ms",
                flush=True,
            )


if __name__ == "__main__":
    main()
