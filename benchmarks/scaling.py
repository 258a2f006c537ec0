"""The cost per unit at one size and at ten times that size.

Pi itself may get dearer: it sends the whole conversation on every turn, for one. So pi-bridge's allowance
at the large size is its cost at the small size, plus whatever the floor's cost rose by.
"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from harness.bridge import run_tasks, start_pool
from harness.figures import BRIDGE, FLOOR, Figure, Target, seconds, take_turns
from harness.floor import start_floor
from harness.job import STANDARD, Job, make_folders, serve_model

WORKERS, AT_ONCE, ROUNDS = 2, 8, 5
# Each unit's small size, and the job and number of tasks for a size.
UNITS = {
    "task": (64, lambda size: (STANDARD, size)),
    "turn": (20, lambda size: (Job(turns=size), 1)),
    "delta": (5000, lambda size: (Job(turns=1, deltas=size), 1)),
    "kB of one frame": (1000, lambda size: (Job(turns=1, deltas=2, width=1000 * size), 1)),
}


def measure_unit(url: str, folders: Sequence[Path], unit: str) -> Figure:
    small, work_of = UNITS[unit]
    sizes = (small, 10 * small)
    with start_pool(url, WORKERS, AT_ONCE) as pool, start_floor(url, WORKERS) as floor:
        runners = {BRIDGE: partial(run_tasks, pool), FLOOR: partial(floor.run, at_once=AT_ONCE)}

        def cost(name: str, size: int) -> float:
            job, tasks = work_of(size)
            return 1e6 * seconds(runners[name], job, folders[:tasks]) / size

        contenders = {f"{name}, {size:,}": partial(cost, name, size) for name in runners for size in sizes}
        samples = take_turns(contenders, ROUNDS)
    ratios = [
        large / (small + max(0, floor_large - floor_small))
        for small, large, floor_small, floor_large in zip(*samples.values(), strict=True)
    ]
    target = Target("cost at ten times the size / allowance", ratios, "at most", 1)
    return Figure(f"Cost per {unit}", "microseconds", samples, [target])


def measure() -> list[Figure]:
    with serve_model() as url, make_folders(10 * UNITS["task"][0]) as folders:
        return [measure_unit(url, folders, unit) for unit in UNITS]


if __name__ == "__main__":
    print(*measure(), sep="\n\n")
