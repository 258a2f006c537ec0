"""The time to a task's first request on a project with a large `node_modules`, against `cp -a`.

A first task copies the folder. Each further one takes it over from a task that has ended.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.figures import BRIDGE, Figure, take_turns

from pi_bridge import PiPool, Task, Workspace
from pi_bridge.testing import Request, ScriptedModel

PLAIN = "cp -a"


def make_project(root: Path, files: int) -> None:
    for number in range(files):
        path = root / f"node_modules/p{number // 25}/lib/f{number}.js"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"export const value = {number};\n" * 100)
    (root / ".gitignore").write_text("node_modules/\n")
    (root / "index.js").write_text("")


def copy_plainly(source: Path) -> float:
    started = time.perf_counter()
    subprocess.run(["cp", "-a", source, f"{source}.copy"], check=True)
    seconds = time.perf_counter() - started
    shutil.rmtree(f"{source}.copy")
    return seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=25_000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    arrivals: list[float] = []

    def answer(_: Request) -> str:
        arrivals.append(time.perf_counter())
        return "Done."

    def first_request(pool: PiPool) -> float:
        started = time.perf_counter()
        assert pool.run(Task("Go.", workspace=Workspace(dir=source))).ok
        return arrivals[-1] - started

    def in_a_new_pool() -> float:
        with PiPool(server.provider, server.model, workers=1) as pool:
            assert pool.run(Task("Go.", workspace=Workspace())).ok  # a worker's start is not the subject
            return first_request(pool)

    with tempfile.TemporaryDirectory() as folder, ScriptedModel(answer) as server:
        source = Path(folder, "project")
        make_project(source, options.files)
        time.sleep(3)  # files that were just written are not handed on
        plain = {PLAIN: lambda: copy_plainly(source)}
        first = take_turns({BRIDGE: in_a_new_pool, **plain}, options.rounds)
        with PiPool(server.provider, server.model, workers=1) as pool:
            further = take_turns({BRIDGE: lambda: first_request(pool), **plain}, options.rounds)
    figures = [
        Figure(
            f"Time to the first request of {task}, with {options.files:,} ignored files", "seconds", samples
        )
        for task, samples in (("a pool's first task", first), ("each further task", further))
    ]
    for figure in figures:
        figure.aim(BRIDGE, PLAIN, "at most", 0.2)
    print(*figures, sep="\n\n")
    return int(not all(target.met for figure in figures for target in figure.targets))


if __name__ == "__main__":
    sys.exit(main())
