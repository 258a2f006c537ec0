"""The command as a process: signals, terminals and pipes."""

import os
import pty
import random
import signal
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest

from pi_bridge.cli import main
from pi_bridge.testing import Fault, Reply
from tests.batch.support import count_lines, lines, numbered, run_the_prompt
from tests.support import Sleepers, wait_until

RESULTS = Path("out/results.jsonl")


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupt_ends_the_agents_and_keeps_their_cost(scripted, command, start, stop):
    rows, sleepers = [{"id": "quick", "prompt": "true"}], Sleepers()
    rows += [{"id": number, "prompt": sleepers.command} for number in range(9)]
    process = start(
        command(rows, scripted(run_the_prompt), "--sessions-per-worker", "2", "--price", "100000,0"),
        preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
    )
    wait_until(lambda: sleepers.running() == 2)
    process.send_signal(stop)
    _, told = process.communicate(timeout=20)
    assert process.returncode == 130
    assert "same command again to resume" in told and "Traceback" not in told
    assert not sleepers.running()
    assert [line["id"] for line in lines(RESULTS)] == ["quick"]
    errors = lines(Path("out/errors.jsonl"))
    assert [(line["stop_reason"], line["usage"]["cost"]) for line in errors] == [("aborted", 1)] * 2


def test_under_nohup_a_hang_up_is_ignored(scripted, command, start):
    def hang_up(_):
        process.send_signal(signal.SIGHUP)
        return "Done."

    arguments = command(numbered(2), scripted(hang_up))
    process = start(arguments, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert process.wait() == 0


def test_killed_at_random_moments_each_task_is_recorded_once(scripted, command, start):
    def answer(_):  # a program that is killed late must still leave tasks for the next
        return Reply("Done.", delay=0.1) if answers.acquire(blocking=False) else Fault.stall()

    server, moments, answers = scripted(answer), random.Random(5), threading.Semaphore(0)
    arguments = command(numbered(20, check="true"), server, "--sessions-per-worker", "3")
    for _ in range(3):
        recorded = count_lines(RESULTS)
        answers.release(5)
        process = start(arguments)
        wait_until(lambda recorded=recorded: count_lines(RESULTS) > recorded)
        time.sleep(moments.uniform(0, 0.1))
        process.kill()
        process.wait()
        with RESULTS.open("a") as file:
            file.write('{"id": "t19", "sample": 0, "pas')
    finished = {line.split('"')[3] for line in RESULTS.read_text().splitlines()[:-1]}
    server.requests.clear()
    answers.release(100)
    assert main(arguments) == 0
    assert Counter(line["id"] for line in lines(RESULTS)) == Counter(row["id"] for row in numbered(20))
    assert finished.isdisjoint(request.prompt.replace("Task ", "t") for request in server.requests)


def test_a_terminal_gets_a_live_line(scripted, command, start):
    reader, terminal = pty.openpty()
    server = scripted(lambda _: Reply("yes", delay=0.6))
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    arguments = command(numbered(2, expect="yes"), server, "--price", "100000,0")
    process = start(arguments, stderr=terminal, env=environment)
    os.close(terminal)
    shown = b""
    with open(reader, "rb", buffering=0) as screen, suppress(OSError):
        while chunk := screen.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert b"1/2 done, 1 passed, 1 running, $1.00, 0:00:" in shown and b"\x1b[2K" in shown


def test_the_run_outlives_the_reader_of_its_progress(scripted, command, start):
    reader, writer = os.pipe()
    os.close(reader)
    process = start(command(numbered(3), scripted(["Done."])), stderr=writer)
    os.close(writer)
    process.wait()
    assert count_lines(RESULTS) == 3
