"""`open_session` and `open_pool` under trio."""

import asyncio
import contextvars

import pytest
import trio

from pi_bridge import CustomTool, Model, SessionBusyError, SessionClosedError, Task, open_pool, open_session
from pi_bridge.testing import Call, Fault
from tests.support import alive


def echo(request):
    said = request.messages[-1]["content"]
    return {"stall": Fault.stall("Hel"), "tool": Call("where")}.get(said, said)


async def until(condition):
    while not condition():
        await trio.sleep(0.01)


async def test_a_session_has_the_blocking_ones_methods(scripted):
    server, loop = scripted(echo), trio.lowlevel.current_trio_token()

    async def where():
        return trio.lowlevel.current_trio_token() is loop

    tools = [CustomTool("where", "Where.", {}, where)]
    async with open_session(server.provider, server.model, custom_tools=tools) as session:
        assert [event.type for event in await session.send("a")] == ["text_delta", "turn_end", "agent_end"]
        assert (await session.run("tool")).text == "true"
        await session.set_model(server.provider, Model("other", "anthropic"))
        await session.set_thinking_level("low")
        await session.compact()
        async with session.send_stream("stall") as events:
            assert (await anext(events)).delta == "Hel"
            with pytest.raises(SessionBusyError):
                await session.send("Me too")
            await session.abort()
            assert [event.stop_reason async for event in events] == ["aborted"]
        state = session.state
    assert (state["model"]["id"], state["thinking_level"], len(session.messages)) == ("other", "low", 8)
    assert not alive(state["worker_pid"])


async def test_cancelling_or_leaving_aborts_and_the_session_stays_usable(scripted):
    server = scripted(echo)
    async with open_session(server.provider, server.model) as session:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.send, "stall")
            await until(lambda: server.requests)
            nursery.cancel_scope.cancel()
        assert not session.state["is_streaming"]
        async with session.send_stream("stall") as events:
            await anext(events)
        assert (await session.run("again")).text == "again"


async def test_run_map_and_cancellation_on_a_pool(scripted):
    server, seen = scripted(echo), []

    async def prompts():
        for number in range(5):
            yield str(number)

    async def on_event(task, event):
        seen.append(event.type)

    async with open_pool(server.provider, server.model, workers=1, sessions_per_worker=2) as pool:
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(pool.run, "stall")
            await until(lambda: len(server.requests) == 2)
            nursery.cancel_scope.cancel()
        async with pool.map(["first", "stall", "stall", "stall"]) as results:
            assert (await anext(results)).text == "first"
        assert (pool.statistics().running, pool.statistics().queued) == (0, 0)
        async with pool.map(prompts()) as results:
            assert [result.text async for result in results] == list("01234")
        assert (await pool.run(Task("last", on_event=on_event))).text == "last"
    assert seen == ["text_delta", "turn_end", "agent_end"]


async def test_a_pools_session_outlives_the_task_that_opened_it(scripted):
    server, sessions = scripted(echo), []

    async def log_in():
        sessions.append(await pool.open_session())

    async with open_pool(server.provider, server.model, workers=2) as pool:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(log_in)
        async with pool.session() as other:
            assert other.state["worker_pid"] != sessions[0].state["worker_pid"]
        assert (await sessions[0].run("hello")).text == "hello"
        await sessions[0].close()
        await log_in()
    for session in (*sessions, other):
        with pytest.raises(SessionClosedError):
            await session.send("late")


async def test_an_exception_comes_out_of_every_block_as_itself(scripted):
    server = scripted(echo)
    with pytest.raises(KeyError):
        async with (
            open_pool(server.provider, server.model, workers=1) as pool,
            pool.map(["stall"]),
            pool.session(),
            open_session(server.provider, server.model) as session,
            session.send_stream("stall"),
        ):
            pids = [*pool.statistics().worker_pids, session.state["worker_pid"]]
            raise KeyError
    assert not any(map(alive, pids))


async def test_map_yields_results_while_its_source_waits(scripted):
    server = scripted(echo)
    feed, source = trio.open_memory_channel(1)
    async with open_pool(server.provider, server.model, workers=1) as pool, pool.map(source) as results:
        for prompt in "ab":
            await feed.send(prompt)
            assert (await anext(results)).text == prompt


async def test_tools_see_the_context_of_their_caller(scripted):
    server, user = scripted(echo), contextvars.ContextVar("user", default="nobody")
    tools = [CustomTool("where", "Where.", {}, user.get)]
    async with open_pool(server.provider, server.model, workers=1, custom_tools=tools) as pool:
        user.set("ada")
        assert (await pool.run("tool")).text == "ada"
        async with pool.session() as session:
            user.set("bob")
            assert (await session.run("tool")).text == "bob"


def test_under_asyncio_it_points_to_aio(scripted):
    server = scripted([])
    with pytest.raises(RuntimeError, match="pi_bridge.aio"):
        asyncio.run(open_session(server.provider, server.model).__aenter__())
