"""Drives floor.js, on the same Node and the same Pi as pi-bridge."""

import json
import os
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.job import Job
from pi_bridge._runtime import find_runtime

RUNTIME = find_runtime()


@dataclass
class Floor:
    processes: list[subprocess.Popen[str]]

    def run(
        self, job: Job, folders: Sequence[Path], at_once: int = 1, *, keep: bool = False
    ) -> list[dict[str, Any]]:
        """For each folder, the seconds to `open` and to `send`. `at_once` is for each process."""
        shares = [folders[first :: len(self.processes)] for first in range(len(self.processes))]
        for process, share in zip(self.processes, shares, strict=True):
            order = {"prompt": job.prompt, "folders": list(map(str, share)), "at_once": at_once, "keep": keep}
            print(json.dumps(order), file=process.stdin, flush=True)
        outcomes = [each for process in self.processes for each in json.loads(process.stdout.readline())]
        job.check([folder for share in shares for folder in share], [each["answer"] for each in outcomes])
        return outcomes


@contextmanager
def start_floor(url: str, processes: int = 1) -> Iterator[Floor]:
    command = [RUNTIME.node, Path(__file__).with_name("floor.js"), RUNTIME.pi, url]
    env = {**os.environ, "PI_OFFLINE": "1", "NODE_COMPILE_CACHE": str(RUNTIME.compile_cache)}
    # A session of its own, as a worker has: Linux may share out processor time by session.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "start_new_session": True}
    with ExitStack() as stack:
        yield Floor(
            [stack.enter_context(subprocess.Popen(command, env=env, **pipes)) for _ in range(processes)]
        )
