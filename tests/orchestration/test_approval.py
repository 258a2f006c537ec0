import threading

import pytest

from pi_bridge import Limits, PiPool, Task, ToolCallEvent, tool
from pi_bridge.testing import Call
from tests.orchestration.helpers import tool_results

TOUCH = [Call("bash", {"command": "touch made"}), "Done."]


def test_true_allows_the_call_that_the_events_show(start, tmp_path):
    seen = []

    def approve(call):
        seen.append((call, (tmp_path / "made").exists(), threading.current_thread()))
        return True

    session, _ = start(TOUCH, approve=approve)
    (event,) = [event for event in session.send("Go") if isinstance(event, ToolCallEvent)]
    assert seen == [(event, False, threading.current_thread())]
    assert (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("hook", "reason"),
    [
        (lambda call: False, "denied"),
        (lambda call: "Not on Fridays.", "Not on Fridays."),
        (lambda call: "", "denied"),
        (lambda call: None, "denied"),
        (lambda call: 1, "denied"),
        (lambda call: 1 / 0, "ZeroDivisionError"),
        (lambda: True, "TypeError"),
    ],
)
def test_anything_else_denies(start, tmp_path, hook, reason):
    session, server = start(TOUCH, approve=hook)
    result = session.run("Go")
    assert result.ok and tool_results(result)[0][1]
    assert reason in server.requests[1].messages[-1]["content"]
    assert not (tmp_path / "made").exists()


def test_each_python_call_is_judged_alone_and_cannot_be_rewritten(start):
    @tool
    def pay(amount: int):
        return f"paid {amount}"

    def approve(call):
        amount, call.arguments["amount"] = call.arguments["amount"], 0
        return amount < 100 or "Too much."

    calls = [Call("pay", {"amount": 500}), Call("pay", {"amount": 5})]
    session, _ = start([calls, "Done."], custom_tools=[pay], approve=approve)
    assert tool_results(session.run("Pay")) == [("Too much.", True), ("paid 5", False)]


def test_the_pools_hook_and_the_tasks_must_agree(scripted):
    server = scripted([[Call("bash", {"command": f"echo {word}"}) for word in "abc"], "Done."])

    def veto(word):
        return lambda call: not call.arguments["command"].endswith(word)

    with PiPool(server.provider, server.model, workers=1, approve=veto("a")) as pool:
        both, lifted = pool.run(Task("Go", approve=veto("b"))), pool.run(Task("Go", approve=None))
    assert [denied for _, denied in tool_results(both)] == [True, True, False]
    assert [denied for _, denied in tool_results(lifted)] == [True, False, False]


def test_a_hook_that_never_answers_yields_to_the_time_limit(pool, serve, tmp_path):
    release = threading.Event()
    _, endpoint = serve(TOUCH)
    task = Task(
        "Go", cwd=tmp_path, approve=lambda call: release.wait(), limits=Limits(seconds=0.5), **endpoint
    )
    assert pool.run(task).stop_reason == "time_limit"
    release.set()
    assert not (tmp_path / "made").exists()
