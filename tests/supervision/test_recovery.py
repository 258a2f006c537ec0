"""Workers that die or freeze under a pool's tasks."""

import os
import signal
import sys
from itertools import pairwise

import pytest

from pi_bridge import (
    BridgeError,
    CustomTool,
    Host,
    Limits,
    Model,
    PiPool,
    PiSession,
    SetupError,
    Task,
    Workspace,
)
from pi_bridge._core.runs.events import without_void_deltas
from pi_bridge._core.workers import channel, fleet, worker
from pi_bridge.testing import Call, Fault, Reply
from tests.supervision.helpers import (
    assert_calls_answered,
    bash,
    kill_worker,
    kinds,
    pids_in,
    text,
    wait_gone,
)
from tests.support import FORMATS, alive, wait_until

# The file tools act in the worker itself, so the first call names it for the second.
DOOMED = f"doomed{os.getpid()}"
KILL = [
    Call("write", {"path": "/proc/self/comm", "content": DOOMED}),
    bash(f"while :; do kill -KILL $(grep -lsx {DOOMED} /proc/[0-9]*/comm | cut -d/ -f3); sleep 0.1; done"),
]


@pytest.fixture
def hasty(monkeypatch):
    """Pings come five times as often, so that patience runs out in a test's time."""
    monkeypatch.setattr(worker, "BEAT_SECONDS", 0.2)


def endless_reads(folder):
    """Enough to hold all four of Node's file threads."""
    pipes = [str(folder / f"pipe{number}") for number in range(4)]
    for pipe in pipes:
        os.mkfifo(pipe)
    return [Call("read", {"path": pipe}) for pipe in pipes]


def results_of(result):
    return [message["content"] for message in result.messages if message["role"] == "tool_result"]


def test_a_crash_at_each_stage_of_a_turn_repeats_nothing_that_was_finished(scripted, tmp_path, barrier):
    """One crash catches fifteen tasks: five stages in three formats."""
    stages = ["request", "answer", "approval", "tools", "next request"]
    tasks = [f"{stage}/{api_format}" for stage in stages for api_format in FORMATS]
    events = {task: [] for task in tasks}
    crashed = False

    def script(request):
        stage, log = request.prompt.split("/")[0], f"log{tasks.index(request.prompt)}"
        if not crashed and (stage, request.turn) in (("request", 0), ("next request", 1)):
            barrier.hold()
        if not crashed and stage == "answer":
            return Fault.stall("void")
        slow = "; echo $$ >> pids; sleep 600" if stage == "tools" else ""
        calls = [bash(f"echo a >> {log}; echo first"), bash(f"echo b >> {log}{slow}")]
        return "done" if request.turn else Reply("working", calls=calls)

    def task(name):
        stage, api_format = name.split("/")
        return Task(
            name,
            id=name,
            model=Model("scripted", api_format),
            approve=lambda call: (stage == "approval" and barrier.hold()) or True,
        )

    server = scripted(script)
    options = {"cwd": tmp_path, "on_event": lambda task, event: events[task.id].append(event)}
    with PiPool(server.provider, server.model, 1, len(tasks), **options) as pool:
        futures = {name: pool.submit(task(name)) for name in tasks}
        barrier.reached(9)
        commands = pids_in(tmp_path / "pids", 3)
        for api_format in FORMATS:
            wait_until(lambda: events[f"answer/{api_format}"])  # noqa: B023
            wait_until(lambda: "tool_result" in kinds(events[f"tools/{api_format}"]))  # noqa: B023
        crashed = True
        kill_worker(pool)
    assert not any(map(alive, commands))
    assert pool.statistics().restarts == 1

    for number, name in enumerate(tasks):
        result, stage, log = futures[name].result(), name.split("/")[0], tmp_path / f"log{number}"
        requests = [request for request in server.requests if request.prompt == name]
        turns = {"request": [0, 0, 1], "answer": [0, 0, 1], "next request": [0, 1, 1]}.get(stage, [0, 1])
        assert [request.turn for request in requests] == turns, name
        assert (result.text, result.recoveries, result.turns) == ("done", 1, 2)
        assert result.usage.output_tokens == 10
        assert [message["role"] for message in requests[-1].messages].count("user") == 1
        assert_calls_answered(requests[-1].messages)
        ran = sorted(log.read_text().split()) if log.exists() else []
        assert ran == ([] if stage == "approval" else ["a", "b"]), name
        interrupted = ["interrupted" in content for content in results_of(result)]
        assert interrupted == {"approval": [True, True], "tools": [False, True]}.get(stage, [False, False])
        seen = kinds(events[name])
        assert [seen.count(kind) for kind in ("tool_result", "turn_end", "retry", "agent_end")] == [
            2,
            2,
            1,
            1,
        ]
        assert text(without_void_deltas(events[name])) == "workingdone"


def test_a_python_tool_in_flight_is_not_called_again(warm, serve, barrier):
    _, options = serve([Call("slow"), "done"])
    slow = CustomTool("slow", "Takes long.", {"type": "object"}, barrier.hold)
    future = warm.submit(Task("go", custom_tools=[slow], **options))
    barrier.reached()
    kill_worker(warm)
    assert "interrupted" in results_of(future.result())[0]
    assert (future.result().text, len(barrier.arrivals)) == ("done", 1)


def test_a_workspace_outlives_the_crash(warm, serve):
    [doomed] = wait_until(lambda: warm.statistics().worker_pids)
    _, options = serve([bash("echo kept > file"), bash(f"kill -KILL {doomed}; sleep 600"), "done"])
    del options["cwd"]
    result = warm.run(Task("go", workspace=Workspace(files={"file": ""}), sandbox=Host(), **options))
    assert (result.text, result.recoveries) == ("done", 1)
    assert "+kept" in result.diff


def test_a_task_that_always_kills_its_worker_spares_its_neighbours(scripted, barrier):
    def script(request):
        if request.prompt == "killer":
            barrier.reached(3 * min(request.turn + 1, 2))
            return KILL
        barrier.hold()
        return "done"

    server = scripted(script)
    with PiPool(server.provider, server.model, 1, 4, recoveries=1) as pool:
        neighbours = [pool.submit("neighbour") for _ in range(3)]
        killer = pool.run("killer")
        barrier.open()
    assert (killer.stop_reason, killer.turns, killer.recoveries) == ("crashed", 4, 3)
    assert "SIGKILL" in killer.error
    assert_calls_answered(killer.messages)
    assert [(future.result().text, future.result().recoveries) for future in neighbours] == [("done", 2)] * 3


def test_a_frozen_worker_is_killed_and_its_task_recovers(warm, serve, hasty):
    [frozen] = wait_until(lambda: warm.statistics().worker_pids)
    _, options = serve([bash(f"kill -STOP {frozen}; sleep 600"), "done"])
    result = warm.run(Task("go", **options))
    assert (result.text, result.recoveries) == ("done", 1)
    assert not alive(frozen)


def test_a_worker_that_froze_while_idle_costs_the_next_task_no_recovery(scripted, hasty):
    server = scripted(["done"])
    with PiPool(server.provider, server.model, 1, recoveries=0) as pool:
        kill_worker(pool, signal.SIGSTOP)
        assert pool.run("go").text == "done"


def test_a_worker_that_is_stuck_is_frozen_but_a_slow_model_or_tool_is_not(scripted, tmp_path, hasty):
    too_long = 35 * worker.BEAT_SECONDS
    firsts = {
        "stuck": endless_reads(tmp_path),
        "model": Reply("done", delay=too_long),
        "tool": bash(f"sleep {too_long}"),
    }
    server = scripted(lambda request: "done" if request.turn else firsts[request.prompt])
    with PiPool(server.provider, server.model, 3) as pool:
        outcomes = [(result.text, result.recoveries) for result in pool.map(list(firsts))]
    assert outcomes == [("done", 1), ("done", 0), ("done", 0)]


def test_a_worker_on_which_a_session_will_not_close_is_retired(scripted, tmp_path, monkeypatch):
    monkeypatch.setattr(channel, "_CLOSE_SECONDS", 0.5)
    # Closing removes the log of long output, which takes a file thread.
    server = scripted([bash("seq 100000"), [*endless_reads(tmp_path), bash("sleep 0.2; echo $$ > begun")]])
    with PiPool(server.provider, server.model, 1, cwd=tmp_path) as pool:
        future = pool.submit("go")
        clogged = pool.statistics().worker_pids
        pids_in(tmp_path / "begun", 1)
        future.cancel()
        wait_until(lambda: pool.statistics().worker_pids not in ([], clogged), timeout=20)
        wait_gone(clogged)
        assert pool.statistics().restarts == 0


def test_abort_and_close_return_when_the_worker_is_frozen(scripted, hasty):
    server = scripted([Fault.stall("Hel")])
    with PiSession(server.provider, server.model) as session:
        stream = session.send_stream("go")
        next(stream)
        os.kill(pid := session.state["worker_pid"], signal.SIGSTOP)
        session.abort()
        assert [event.stop_reason for event in stream] == ["aborted"]
        with pytest.raises(BridgeError, match="froze"):
            session.send("again")
    assert not alive(pid)


def test_workers_that_cannot_be_replaced_are_tried_with_backoff_then_fail_the_pool(scripted, node, tmp_path):
    server = scripted(["done"])
    with PiPool(server.provider, server.model, 1) as pool:
        stamp = f"{sys.executable} -Sc 'import time; print(time.time())' >> {tmp_path}/starts"
        node(f"{stamp}; echo 'no memory' >&2; exit 1")
        kill_worker(pool)
        for use in (pool.run, lambda task: list(pool.map([task] * 3)), lambda _: pool.session()):
            with pytest.raises(SetupError, match="no memory"):
                use("go")
    starts = map(float, (tmp_path / "starts").read_text().split())
    pauses = [later - earlier for earlier, later in pairwise(starts)]
    assert [pause >= least for pause, least in zip(pauses, (0.1, 0.2, 0.4, 0.8), strict=True)] == [True] * 4


def test_a_pool_goes_on_with_the_workers_that_it_has_until_starts_work_again(scripted, node, tmp_path):
    server = scripted(["done"])
    with PiPool(server.provider, server.model, 2) as pool:
        node(f"echo $$ >> {tmp_path}/starts; exit 1")
        os.kill(pool.statistics().worker_pids[0], signal.SIGKILL)
        wait_gone(pids_in(tmp_path / "starts", 5))
        node("")
        assert all(result.ok for result in pool.map(["go"] * 4))
        wait_until(lambda: len(pool.statistics().worker_pids) == 2)


def test_a_pool_whose_workers_cannot_start_says_why(scripted, node, temp):
    node("echo 'libnode is missing' >&2; exit 7")
    server = scripted([])
    with pytest.raises(SetupError, match="libnode is missing"):
        PiPool(server.provider, server.model, 3)
    assert not os.listdir(temp)


def test_the_time_limit_holds_while_no_worker_can_start(scripted, node, barrier):
    server = scripted(lambda request: barrier.hold() or "done")
    with PiPool(server.provider, server.model, 1, limits=Limits(seconds=2)) as pool:
        future = pool.submit("go")
        barrier.reached()
        node("exec sleep 600")
        kill_worker(pool)
        result = future.result()
    assert (result.stop_reason, result.recoveries) == ("time_limit", 1)
    assert 0 < result.waited_seconds < 2 <= result.seconds


def test_a_large_worker_is_retired_between_tasks_unless_a_session_lives_on_it(scripted, monkeypatch, barrier):
    server = scripted(lambda request: (request.prompt == "slow" and barrier.hold()) or "done")
    with PiPool(server.provider, server.model, 1, 2) as pool:
        [large] = pool.statistics().worker_pids
        slow = pool.submit("slow")
        barrier.reached()
        with monkeypatch.context() as patch, pool.session():
            patch.setattr(fleet, "RETIRE_BYTES", 10 * 2**20)
            assert pool.run("go").ok
            with pool.session() as another:
                assert another.state["worker_pid"] == large
        with pool.session() as another:
            assert another.state["worker_pid"] != large
        assert alive(large)
        barrier.open()
        assert (slow.result().text, slow.result().recoveries) == ("done", 0)
        assert not alive(large)
        assert pool.statistics().restarts == 0
