"""Streams that are left, aborted or cancelled."""

import gc
import os

import pytest
import trio

from pi_bridge import CustomTool, Task, open_pool, open_session
from pi_bridge._core.runs.events import MAX_UNREAD
from pi_bridge.testing import Call, Fault, Reply
from tests.supervision.helpers import assert_calls_answered, bash, children, ending, kinds, pids_in, text
from tests.support import FORMATS, alive, wait_until


def stuck_tool(barrier):
    return CustomTool("stuck", "Never returns.", {"type": "object"}, barrier.hold)


@pytest.mark.filterwarnings("error")
def test_a_dropped_stream_is_aborted_and_the_next_send_works(warm, serve):
    _, options = serve([Fault.stall("first"), "second"])
    with warm.session(**options) as session:
        for _ in session.send_stream("one"):
            break
        gc.collect()
        wait_until(lambda: not session.state["is_streaming"])
        assert text(session.send("two")) == "second"


def test_a_send_right_after_an_abort_gets_only_its_own_events(warm, serve):
    def script(request):
        prompt = request.messages[-1]["content"]
        return Reply(["A"] * 2000) if prompt == "A" else prompt

    _, options = serve(script)
    with warm.session(**options) as session:
        for round in range(10):
            first = session.send_stream("A")
            head = [next(first)] if round % 2 else []
            session.abort()
            second = session.send(f"B{round}")
            assert (text(second), ending(second)) == (f"B{round}", "stop")
            rest = [*head, *first]
            assert ending(rest) in ("aborted", "stop")
            assert "B" not in text(rest)


@pytest.mark.parametrize("opener", [open_session, open_pool])
@pytest.mark.parametrize("seconds", [0, 0.002, 0.01, 0.2])
async def test_a_cancel_while_the_worker_starts_leaves_nothing(opener, seconds, scripted, temp):
    server, before = scripted([]), children()
    with trio.move_on_after(seconds) as scope:
        async with opener(server.provider, server.model):
            await trio.sleep_forever()
    assert scope.cancelled_caught
    assert children() <= before
    assert not os.listdir(temp)


@pytest.mark.parametrize("api_format", FORMATS)
def test_a_run_cut_off_in_its_tools_leaves_every_call_answered(warm, serve, tmp_path, api_format):
    calls = [bash("echo quick"), bash("echo $$ >> pids; sleep 600"), bash("echo $$ >> pids; sleep 600")]
    server, options = serve([calls, "second"], api_format=api_format)
    with warm.session(**options) as session:
        stream = session.send_stream("one")
        pids = pids_in(tmp_path / "pids", 2)
        session.abort()
        assert ending(list(stream)) == "aborted"
        assert not any(map(alive, pids))
        assert text(session.send("two")) == "second"
    assert [message["role"] for message in server.requests[1].messages].count("tool_result") == 3
    assert_calls_answered(server.requests[1].messages)


@pytest.mark.parametrize("api_format", FORMATS)
def test_a_run_cut_off_before_its_tools_leaves_every_call_answered(warm, serve, tmp_path, api_format):
    server, options = serve([[bash("touch ran"), bash("touch ran")], "second"], api_format=api_format)
    with warm.session(**options, approve=lambda call: session.abort() or True) as session:
        assert ending(session.send("one")) == "aborted"
        assert text(session.send("two")) == "second"
        assert_calls_answered(session.messages)
    assert_calls_answered(server.requests[1].messages)
    assert not (tmp_path / "ran").exists()


def test_a_tool_that_never_returns_does_not_hold_a_cancelled_task(warm, serve, barrier):
    _, options = serve([Call("stuck")])
    future = warm.submit(Task("go", custom_tools=[stuck_tool(barrier)], **options))
    barrier.reached()
    assert future.cancel()
    wait_until(lambda: warm.statistics().running == 0)


async def test_a_tool_that_never_returns_does_not_hold_a_cancelled_send(scripted, barrier):
    server = scripted([Call("stuck"), "second"])
    async with open_session(server.provider, server.model, custom_tools=[stuck_tool(barrier)]) as session:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.send, "one")
            await trio.to_thread.run_sync(barrier.reached)
            nursery.cancel_scope.cancel()
        assert text(await session.send("two")) == "second"


def test_a_reader_that_stops_holds_up_only_its_own_next_request(warm, serve):
    deltas = [f"{number} " for number in range(3 * MAX_UNREAD)]
    server, options = serve([Reply(deltas, calls=bash("true")), "end"])
    with warm.session(**options) as idle, warm.session(**options) as neighbour:
        stream = idle.send_stream("one")
        wait_until(lambda: len(idle.messages) == 3)
        assert ending(neighbour.send("two")) == "stop"
        assert [request.prompt for request in server.requests] == ["one", "two", "two"]
        events = list(stream)
    assert text(events) == "".join(deltas) + "end"
    assert kinds(events).count("text_delta") == len(deltas) + 1
