"""400 half-second requests, an endpoint that takes 8 at once, and a pool that allows 64.

Exits with 1 unless all finish, at most 100 are refused and 70% of the endpoint's capacity is used.
"""

import sys
import threading
import time

from pi_bridge import PiPool
from pi_bridge.testing import Fault, Request, ScriptedModel

TASKS, SECONDS, WIDTH = 400, 0.5, 8
WORKERS, SESSIONS = 2, 32
MOST_REFUSED, LEAST_USED = 100, 0.7


def measure(name: str, retry_after: float | None = None, *, adaptive: bool = True) -> bool:
    room, refused = threading.Semaphore(WIDTH), []

    def script(request: Request) -> Fault | str:
        if not room.acquire(blocking=False):
            refused.append(request)
            return Fault(429, "Too many requests at once.", retry_after=retry_after)
        time.sleep(SECONDS)
        room.release()
        return request.prompt

    prompts = [str(number) for number in range(TASKS)]
    with (
        ScriptedModel(script) as server,
        PiPool(server.provider, server.model, WORKERS, SESSIONS, adaptive=adaptive) as pool,
    ):
        began = time.perf_counter()
        results = list(pool.map(prompts))
        seconds = time.perf_counter() - began
    finished = sum(result.ok and result.text == text for result, text in zip(results, prompts, strict=True))
    used = finished * SECONDS / (WIDTH * seconds)
    print(f"{name:30}{finished:4} finished {len(refused):5} refused {used:5.0%} used {seconds:6.1f} s")
    return finished == TASKS and len(refused) <= MOST_REFUSED and used >= LEAST_USED


if __name__ == "__main__":
    met = [measure("a bare 429"), measure("429 with Retry-After: 1", 1)]
    measure("for contrast, adaptive=False", adaptive=False)
    sys.exit(not all(met))
