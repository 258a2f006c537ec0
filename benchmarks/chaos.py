"""2,000 tasks while a worker is killed or frozen every two seconds. Exits with 1 if a promise is broken."""

import os
import random
import signal
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import psutil

from pi_bridge import PiPool, Task
from pi_bridge.testing import Call, Reply, Request, ScriptedModel

TASKS, WORKERS, SESSIONS = 2000, 4, 8
COMMANDS = 2
FAULT_SECONDS = 2


def script(request: Request) -> Reply:
    """Each command signs the ledger, and leaves a process and a temp file behind."""
    if request.turn == COMMANDS:
        return Reply(f"answer {request.prompt}", delay=0.1)
    command = f"echo {request.prompt}:{request.turn} >> ledger; mktemp; setsid sleep 600 >&- 2>&- & sleep 0.1"
    return Reply(calls=Call("bash", {"command": command}), delay=0.1)


def wreck(pool: PiPool, over: threading.Event, faults: Counter[str]) -> None:
    chance = random.Random(0)
    while not over.wait(FAULT_SECONDS):
        fault = chance.choice([signal.SIGKILL, signal.SIGSTOP])
        with suppress(IndexError, ProcessLookupError):
            os.kill(chance.choice(pool.statistics().worker_pids), fault)
            faults[fault.name] += 1


def main(folder: Path) -> int:
    (temp := folder / "temp").mkdir()
    tempfile.tempdir = str(temp)
    over, faults, began = threading.Event(), Counter[str](), time.perf_counter()
    with (
        ScriptedModel(script) as server,
        PiPool(server.provider, server.model, WORKERS, SESSIONS, cwd=folder) as pool,
    ):
        threading.Thread(target=wreck, args=(pool, over, faults), daemon=True).start()
        results = list(pool.map((Task(str(number), id=number) for number in range(TASKS)), ordered=False))
        over.set()
    seconds = time.perf_counter() - began

    ledger = Counter((folder / "ledger").read_text().split())
    asked = defaultdict(list)
    for request in server.requests:
        asked[int(request.prompt)].append(request.turn)
    outputs = {
        f"{result.id}:{turn}": message["content"]
        for result in results
        for turn, message in enumerate(each for each in result.messages if each["role"] == "tool_result")
    }
    interrupted = {command for command, output in outputs.items() if "interrupted" in output}
    answered = {result.id for result in results if result.ok and result.text == f"answer {result.id}"}
    recoveries = sum(result.recoveries for result in results)
    # Only the request that was in flight at a crash may be made again.
    repaid = [
        result
        for result in results
        if result.turns > COMMANDS + 1
        or len(asked[result.id]) > COMMANDS + 1 + result.recoveries
        or any(later < earlier for earlier, later in pairwise(asked[result.id]))
    ]
    folders = [process.info["cwd"] or "" for process in psutil.process_iter(["cwd"])]
    misses = {
        "tasks lost": TASKS - len(answered),
        "tasks answered twice": len(results) - len({result.id for result in results}),
        "tasks with a finished turn requested again": len(repaid),
        "commands run twice": sum(count > 1 for count in ledger.values()),
        "commands skipped without the model being told": len(outputs.keys() - ledger.keys() - interrupted),
        "processes left": sum(cwd.startswith(str(folder)) for cwd in folders),
        "temp files left": len(list(temp.rglob("*"))),
    }
    print(f"{TASKS} tasks in {seconds:.0f} s; {faults['SIGKILL']} kills, {faults['SIGSTOP']} freezes")
    print(f"{recoveries} recoveries, {len(interrupted)} commands interrupted, ", end="")
    print(f"{len(server.requests) - TASKS * (COMMANDS + 1)} requests in flight made again")
    for name, count in misses.items():
        print(f"{count:6} {name}")
    for result in results:
        if not result.ok:
            print(f"task {result.id}: {result.stop_reason}: {result.error}")
    return int(any(misses.values()) or not recoveries)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(Path(scratch).resolve()))
