"""One answer of 20,000 deltas, read one by one from a blocking iterator, on a warm process."""

import time
from pathlib import Path

from harness.bridge import start_pool
from harness.figures import BRIDGE, FLOOR, PEER, Figure, take_turns
from harness.floor import start_floor
from harness.job import Job, make_folders, serve_model
from harness.peer import peer_options
from pi_agent import Limits, PiClient

from pi_bridge import PiPool

JOB, ROUNDS = Job(turns=1, deltas=20_000), 7
# With its default queue of 256 events, the peer gives up on so fast a stream.
ROOMY = Limits(event_queue_size=10**6, event_queue_bytes=2**30)


def checked(folder: Path, deltas: list[str], started: float) -> float:
    taken = time.perf_counter() - started
    assert len(deltas) == JOB.deltas
    JOB.check([folder], ["".join(deltas)])
    return 1000 * taken


def through_bridge(pool: PiPool, folder: Path) -> float:
    with pool.session(cwd=folder) as session:
        started = time.perf_counter()
        deltas = [event.delta for event in session.send_stream(JOB.prompt) if event.type == "text_delta"]
        return checked(folder, deltas, started)


def through_peer(client: PiClient, folder: Path) -> float:
    client.new_session()
    started = time.perf_counter()
    with client.stream(JOB.prompt) as events:
        deltas = [delta for event in events if (delta := event.text_delta)]
    return checked(folder, deltas, started)


def measure() -> Figure:
    with (
        serve_model() as url,
        make_folders(1) as [folder],
        start_pool(url) as pool,
        start_floor(url) as floor,
        peer_options(url) as options,
        PiClient(cwd=folder, limits=ROOMY, **options) as client,
    ):
        contenders = {
            BRIDGE: lambda: through_bridge(pool, folder),
            FLOOR: lambda: 1000 * floor.run(JOB, [folder])[0]["send"],
            PEER: lambda: through_peer(client, folder),
        }
        figure = Figure(f"Streaming {JOB.deltas:,} deltas", "ms", take_turns(contenders, ROUNDS))
    figure.aim(BRIDGE, FLOOR, "at most", 1.25)
    return figure


if __name__ == "__main__":
    print(measure())
