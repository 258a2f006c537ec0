"""pi-bridge through its public blocking API, with every option at its default."""

from collections.abc import Sequence
from pathlib import Path

from harness.job import Job
from pi_bridge import Model, PiPool, Provider, Task

# As for the other contenders, the window is so large that no job is compacted.
MODEL = Model("instant", "completion", context_window=100_000_000)


def start_pool(url: str, workers: int = 1, sessions_per_worker: int = 1) -> PiPool:
    return PiPool(Provider(url, "key"), MODEL, workers, sessions_per_worker)


def run_tasks(pool: PiPool, job: Job, folders: Sequence[Path]) -> None:
    results = pool.map(Task(job.prompt, cwd=folder) for folder in folders)
    job.check(folders, [result.error or result.text for result in results])
