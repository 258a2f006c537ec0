"""From `abort()` to `agent_end`, for a run whose answer has begun to stream.

The neighbours are 500 tasks at once on the same two workers. They do standard runs with no pause, so the
processors are saturated, which no real model would cause.
"""

import itertools
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

from harness.bridge import start_pool
from harness.figures import Figure, Samples
from harness.job import STANDARD, make_folders, serve_model

from pi_bridge import PiPool, Task

WORKERS, NEIGHBOURS, ABORTS, ROUNDS = 2, 500, 200, 3
PAUSE_SECONDS = 0.02


@contextmanager
def busy(pool: PiPool, folders: Sequence[Path]) -> Iterator[None]:
    under_way, enough = threading.Event(), threading.Event()

    def keep_busy() -> None:
        wanted = itertools.takewhile(lambda _: not enough.is_set(), itertools.cycle(folders))
        for result in pool.map((Task(STANDARD.prompt, cwd=folder) for folder in wanted), ordered=False):
            under_way.set()
            STANDARD.check([result.cwd], [result.text])

    with ThreadPoolExecutor(1) as thread:
        neighbours = thread.submit(keep_busy)
        try:
            assert under_way.wait(120)
            yield
            assert pool.statistics().running > 0.9 * NEIGHBOURS
        finally:
            enough.set()
            neighbours.result()


def abort_many(pool: PiPool, folders: Sequence[Path], *, crowded: bool) -> list[float]:
    taken = []
    with ExitStack() as stack:
        sessions = [stack.enter_context(pool.session(cwd=folders[0])) for _ in range(ABORTS)]
        streams = [session.send_stream("Begin, and never finish.") for session in sessions]
        assert all(next(stream).type == "text_delta" for stream in streams)
        with busy(pool, folders) if crowded else nullcontext():
            for session, stream in zip(sessions, streams, strict=True):
                time.sleep(PAUSE_SECONDS if crowded else 0)
                started = time.perf_counter()
                session.abort()
                end = next(stream)
                taken.append(1000 * (time.perf_counter() - started))
                assert (end.type, end.stop_reason) == ("agent_end", "aborted")
    return taken


def measure() -> Figure:
    samples: Samples = {}
    with (
        serve_model() as url,
        make_folders(NEIGHBOURS) as folders,
        start_pool(url, WORKERS, NEIGHBOURS // WORKERS) as pool,
    ):
        for _, crowded in itertools.product(range(ROUNDS), (True, False)):
            percentiles = statistics.quantiles(abort_many(pool, folders, crowded=crowded), n=100)
            name = f"{NEIGHBOURS if crowded else 'no'} busy neighbours"
            samples.setdefault(f"{name}, median", []).append(percentiles[49])
            samples.setdefault(f"{name}, 99th percentile", []).append(percentiles[98])
    return Figure("Abort to agent_end", "ms", samples)


if __name__ == "__main__":
    print(measure())
