"""Opening one more session. Each then does a standard run, untimed, to show that it works."""

import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from harness.bridge import start_pool
from harness.figures import BRIDGE, FLOOR, PEER, Figure, take_turns
from harness.floor import start_floor
from harness.job import STANDARD, make_folders, serve_model
from harness.peer import peer_options
from pi_agent import PiClient

from pi_bridge import PiSession

SESSIONS, ROUNDS = 50, 5


def median_open(open_in: Callable[[Path], PiSession | PiClient], folders: Sequence[Path]) -> float:
    taken = []
    for folder in folders:
        started = time.perf_counter()
        with open_in(folder) as session:
            taken.append(time.perf_counter() - started)
            STANDARD.check([folder], [session.run(STANDARD.prompt).text])
    return 1000 * statistics.median(taken)


def measure() -> Figure:
    with (
        serve_model() as url,
        make_folders(SESSIONS) as folders,
        start_pool(url) as pool,
        start_floor(url) as floor,
        peer_options(url) as options,
    ):
        contenders = {
            BRIDGE: lambda: median_open(lambda cwd: pool.session(cwd=cwd), folders),
            FLOOR: lambda: 1000 * statistics.median(each["open"] for each in floor.run(STANDARD, folders)),
            PEER: lambda: median_open(lambda cwd: PiClient(cwd=cwd, **options), folders[:2]),
        }
        figure = Figure("Opening a session", "ms", take_turns(contenders, ROUNDS))
    figure.aim(BRIDGE, PEER, "at most", 0.01)
    return figure


if __name__ == "__main__":
    print(measure())
