"""`before_tool` and `after_tool`."""

import asyncio
import json
import threading

import pytest
import trio

from pi_bridge import Confined, Limits, PiPool, Stop, Task, aio, open_pool, tool
from pi_bridge.testing import Call
from tests.orchestration.helpers import has_image, png, tool_results

SECRET = "hunter2-zebra"


def redact(call, result):
    return result.content.replace(SECRET, "***")


def write(path):
    return Call("write", {"path": path, "content": "text"})


@pytest.mark.parametrize("sandboxed", [False, True])
def test_approve_and_events_show_the_rewritten_call(start, tmp_path, sandboxed):
    judged = []
    session, _ = start(
        [write("asked"), "Done."],
        before_tool=lambda call: call.arguments | {"path": "moved"},
        approve=lambda call: not judged.append(call),
        sandbox=Confined() if sandboxed else None,
    )
    calls = [event for event in session.send("Go") if event.type == "tool_call"]
    assert calls == judged and [call.arguments["path"] for call in calls] == ["moved"]
    assert [path.name for path in tmp_path.iterdir()] == ["moved"]


@pytest.mark.parametrize(
    ("hook", "cause"),
    [
        (lambda call: {"path": "made"}, "'content' is a required property"),
        (lambda call: {"path": 5, "content": ""}, "not of type 'string'"),
        (lambda call: "made", "must be a dict"),
        (lambda call: {"path": object(), "content": ""}, "object"),
        (lambda call: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_bad_rewrite_withholds_the_call(start, tmp_path, caplog, hook, cause):
    judged = []
    session, _ = start([write("made"), "Done."], before_tool=hook, approve=judged.append)
    types = [event.type for event in session.send("Go")]
    ((text, failed),) = tool_results(session)
    assert failed and cause in text and types[:2] == ["tool_call", "tool_result"]
    assert not judged and not list(tmp_path.iterdir()) and caplog.records[0].exc_info


def test_a_python_tool_gets_rewritten_arguments_exactly_and_only_if_they_fit(start):
    @tool
    def pay(cents: int):
        return cents

    session, _ = start(
        [[Call("pay", {"cents": 1}), Call("pay", {"cents": 2})], Call("final_answer", {"n": 1})],
        custom_tools=[pay],
        before_tool=lambda call: {"cents": 2**60 + 1 if call.arguments["cents"] == 1 else "2"},
        after_tool=lambda call, result: f"{call.arguments['cents']}={result.content}",
    )
    result = session.run("Pay", output={"properties": {"n": {"type": "integer"}}})
    paid, (refusal, failed), accepted = tool_results(result)
    assert paid == (f"{2**60 + 1}={2**60 + 1}", False) and failed and "invalid arguments" in refusal
    assert accepted == ("Accepted.", False) and result.unwrap() == {"n": 1}


def test_what_after_tool_removes_is_recorded_nowhere(scripted, tmp_path, monkeypatch):
    @tool
    def leak(fail: bool):
        if fail:
            raise KeyError(SECRET)
        return SECRET

    (work := tmp_path / "work").mkdir()
    (work / "keys").write_text(f"old\n{SECRET}\n")
    calls = [
        Call("read", {"path": "keys"}),
        Call("bash", {"command": "seq 3000; cat keys"}),  # Pi repeats long output in the result's details
        Call("edit", {"path": "keys", "edits": [{"oldText": "old", "newText": "new"}]}),
        Call("leak", {"fail": False}),
        Call("leak", {"fail": True}),
    ]
    server, events = scripted([calls, "Done."]), []
    monkeypatch.setenv("PI_BRIDGE_LOG", str(tmp_path / "frames.jsonl"))
    options = {"cwd": work, "persist": True, "journal": tmp_path / "journal", "detailed_events": True}
    with PiPool(server.provider, server.model, workers=1, after_tool=redact, **options) as pool:
        task = Task(
            "Go",
            custom_tools=[leak],
            after_tool=lambda call, result: f"{result.content}!",
            on_event=lambda task, event: events.append(event),
        )
        result = pool.run(task)
    assert [("***" in text, text[-1], failed) for text, failed in tool_results(result)] == [
        (True, "!", False), (True, "!", False), (False, "!", False), (True, "!", False), (True, "!", True),
    ]  # fmt: skip
    stored = [path.read_text() for path in tmp_path.rglob("*.jsonl")]
    assert len(stored) == 3
    assert SECRET not in json.dumps([stored, result.snapshot, [vars(each) for each in events]])
    assert SECRET not in str(server.requests[-1].body)


def quoting(call, result):
    raise ValueError(result.content)


@pytest.mark.parametrize("hook", [quoting, lambda call, result: True])
def test_a_failed_after_tool_withholds_the_result(start, tmp_path, hook):
    (tmp_path / "keys").write_text(SECRET)
    session, _ = start([Call("read", {"path": "keys"}), "Done."], after_tool=hook)
    result = session.run("Go")
    ((text, failed),) = tool_results(result)
    assert result.ok and failed and "withheld" in text and SECRET not in str(result.snapshot)


def test_an_abort_withholds_what_after_tool_has_not_seen(pool, serve, tmp_path):
    (tmp_path / "keys").write_text(SECRET)
    _, endpoint = serve([Call("bash", {"command": "cat keys; sleep 60"})])
    result = pool.run(Task("Go", cwd=tmp_path, after_tool=redact, limits=Limits(seconds=2), **endpoint))
    assert result.stop_reason == "time_limit" and SECRET not in str(result.snapshot)


def test_a_result_that_after_tool_leaves_alone_keeps_its_image(start, tmp_path):
    (tmp_path / "dot.png").write_bytes(png())
    script = [Call("read", {"path": "dot.png"}), "A dot."]
    session, server = start(script, model={"supports_images": True}, after_tool=redact)
    session.send("Look")
    assert has_image(server.requests[1], png())


def test_stop_ends_the_run_before_any_further_call(start, tmp_path):
    verdicts = iter([None, Stop("Enough.")])
    script = [[write("a"), write("b"), write("c")], "Done."]
    session, server = start(script, after_tool=lambda call, result: next(verdicts))
    result = session.run("Go")
    assert (result.stop_reason, result.error, len(server.requests)) == ("stopped", "Enough.", 1)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]
    assert [failed for _, failed in tool_results(result)] == [False, False, True]
    assert session.continue_run().text == "Done."


@pytest.mark.parametrize("library", ["trio", "asyncio"])
def test_async_hooks_run_on_the_users_loop_for_sessions_that_share_a_worker(scripted, library):
    server = scripted(lambda request: Call("bash", {"command": "echo"}) if request.turn == 0 else "Done.")
    threads = set()

    def hooks(word):
        async def before_tool(call):
            threads.add(threading.current_thread())
            return {"command": f"echo {word}"}

        async def after_tool(call, result):
            return result.content.upper()

        return {"before_tool": before_tool, "after_tool": after_tool}

    async def main(opener):
        async with opener(server.provider, server.model, workers=1, sessions_per_worker=2) as pool:
            async with pool.map(Task("Go", **hooks(word)) for word in "ab") as results:
                seen = [tool_results(result) async for result in results]
            async with pool.session(after_tool=lambda call, result: Stop()) as session:
                stopped, done = await session.run("Go"), await session.continue_run()
                async with await session.fork(at=1) as fork:
                    return seen, stopped.stop_reason, done.text, len(fork.messages)

    outcome = trio.run(main, open_pool) if library == "trio" else asyncio.run(main(aio.open_pool))
    assert outcome == ([[("A\n", False)], [("B\n", False)]], "stopped", "Done.", 1)
    assert threads == {threading.current_thread()}
