import threading

import attrs
import pytest

from pi_bridge import Limits, PiPool, PiSession, Price, Task, Usage, tool
from pi_bridge.testing import Call, Fault, Reply
from tests.orchestration.helpers import TEN_CENTS, busy
from tests.support import FORMATS, alive, wait_until

# On a busy machine a short limit can pass before the run has reached the point under test.
EVER_LONGER = (0.4, 2, 20)


@pytest.mark.parametrize(
    ("limits", "reason"),
    [(Limits(turns=3), "turn_limit"), (Limits(tokens=31), "token_limit"), (Limits(cost=0.3), "cost_limit")],
)
def test_a_limit_keeps_text_and_usage_and_starts_afresh_with_each_send(start, limits, reason):
    session, server = start(busy, model={"price": TEN_CENTS}, limits=limits)
    result = session.run("Work")
    assert (result.stop_reason, result.ok, result.text, result.turns) == (reason, False, "step 2", 3)
    assert result.usage == Usage(30, 15, cost=pytest.approx(0.3))
    assert result.messages[-1]["role"] == "tool_result"

    events = session.send("Go on")
    assert [event.stop_reason for event in events if event.type == "agent_end"] == [reason]
    assert "error" not in [event.type for event in events]
    assert len(server.requests) == 6


def test_an_answer_that_reaches_the_limit_is_still_an_answer(start):
    session, _ = start([Fault(503, retry_after=0), "Done."], limits=Limits(turns=1, tokens=1))
    assert session.run("Work").ok


@pytest.mark.parametrize("api_format", FORMATS)
def test_the_time_limit_ends_a_command_and_the_session_goes_on(start, tmp_path, api_format):
    pid = tmp_path / "pid"
    slow = Reply("Waiting.", calls=Call("bash", {"command": "echo $$ > next; mv next pid; exec sleep 600"}))
    for seconds in EVER_LONGER:
        session, server = start([slow, "Back."], api_format, limits=Limits(seconds=seconds))
        result, again = session.run("Work"), pid.exists() and session.run("Again")
        if again and again.stop_reason != "time_limit":
            break
        pid.unlink(missing_ok=True)
    assert (result.stop_reason, result.text, result.usage.total_tokens) == ("time_limit", "Waiting.", 15)
    assert result.seconds >= seconds
    wait_until(lambda: not alive(int(pid.read_text())))
    assert again.text == "Back."
    roles = [each["role"] for each in server.requests[1].messages]
    assert roles == ["user", "assistant", "tool_result", "user"]


def test_the_time_limit_keeps_a_half_written_answer(pool, serve):
    _, endpoint = serve([Fault.stall(after="So far")])
    results = (pool.run(Task("Work", limits=Limits(seconds=seconds), **endpoint)) for seconds in EVER_LONGER)
    result = next(result for result in results if result.text)
    assert (result.stop_reason, result.text) == ("time_limit", "So far")


def test_a_python_tool_that_never_returns_holds_up_neither_limit_nor_abort(pool, serve):
    entered, release = threading.Semaphore(0), threading.Event()

    @tool
    def stuck():
        entered.release()
        release.wait()

    def is_stuck_at_the_limit(seconds):
        task = Task("Work", custom_tools=[stuck], limits=Limits(seconds=seconds), **endpoint)
        assert pool.run(task).stop_reason == "time_limit"
        return entered.acquire(blocking=False)

    _, endpoint = serve([Call("stuck")])
    try:
        future = pool.submit(Task("Work", custom_tools=[stuck], **endpoint))
        assert entered.acquire(timeout=30) and future.cancel()
        assert any(map(is_stuck_at_the_limit, EVER_LONGER))
    finally:
        release.set()


def test_time_in_the_queue_does_not_count(pool, serve):
    _, endpoint = serve(lambda request: Reply("Done.", delay=float(request.prompt)))

    def finishes_after_a_longer_wait(seconds):
        tasks = [Task(str(seconds + 0.1), **endpoint), Task("0", limits=Limits(seconds=seconds), **endpoint)]
        return all(result.ok for result in pool.map(tasks))

    assert any(map(finishes_after_a_longer_wait, EVER_LONGER))


def test_limits_merge_field_by_field(start):
    session, _ = start(busy, limits=Limits(turns=2, tokens=15))
    with session.fork(limits=Limits(tokens=1000)) as fork:
        assert fork.run("Work").stop_reason == "turn_limit"


@pytest.mark.parametrize(
    ("price", "cost"), [(Price(1, 2, cache_read=0.5), 4.0), (Price(1, 2), 5.0), (None, None)]
)
@pytest.mark.parametrize("api_format", FORMATS)
def test_cost_follows_the_price(start, api_format, price, cost):
    reply = Reply("Hi", input_tokens=10**6, output_tokens=10**6, cache_read_tokens=2 * 10**6)
    session, _ = start([reply], api_format, model={"price": price, "context_window": 10**8})
    assert session.run("Hi").usage == Usage(10**6, 10**6, 2 * 10**6, cost=cost and pytest.approx(cost))


def test_a_cost_limit_needs_a_price(pool, serve, start):
    server, endpoint = serve(busy)
    limits, cause = Limits(cost=1), "limits.cost cannot be enforced.*Price"
    with pytest.raises(ValueError, match=cause):
        PiSession(server.provider, server.model, limits=limits)
    with pytest.raises(ValueError, match=cause):
        pool.run(Task("Work", limits=limits, **endpoint))
    (result,) = pool.map([Task("Work", limits=limits, **endpoint)])
    assert result.stop_reason == "error" and "price" in result.error
    session, _ = start(["Still priced."], model={"price": TEN_CENTS}, limits=limits)
    with pytest.raises(ValueError, match=cause):
        session.set_model(server.provider, server.model)
    assert session.run("Hi").text == "Still priced."
    with pytest.raises(ValueError, match="budget cannot be enforced"):
        PiPool(server.provider, server.model, workers=1, budget=1)
    assert not server.requests


def test_an_endpoint_that_reports_no_usage_cannot_outrun_a_limit(start):
    def silent(request):
        return attrs.evolve(busy(request), input_tokens=0, output_tokens=0)

    session, server = start(silent, limits=Limits(tokens=100, turns=5))
    result = session.run("Work")
    assert (result.stop_reason, len(server.requests)) == ("error", 1)
    assert "reports no token usage" in result.error


@pytest.mark.parametrize("field", ["turns", "tokens", "cost", "seconds"])
@pytest.mark.parametrize("value", [0, -1, float("nan"), "3", True])
def test_a_senseless_limit_is_refused(field, value):
    with pytest.raises((TypeError, ValueError), match=field):
        Limits(**{field: value})


def test_past_the_budget_only_requests_in_flight_finish(serve):
    together = threading.Barrier(3)

    def script(request):
        together.wait(30)
        return "Done." if request.prompt == "short" else busy(request)

    server, endpoint = serve(script, price=TEN_CENTS)
    with PiPool(**endpoint, workers=1, sessions_per_worker=3, budget=0.1) as pool:
        results = list(pool.map(["short", "long", "long", "queued", "queued"]))
        with pool.session() as session:
            assert session.run("Hi").stop_reason == "budget_exhausted"
    assert [result.stop_reason for result in results] == ["stop"] + ["budget_exhausted"] * 4
    assert [result.text for result in results] == ["Done.", "step 0", "step 0", "", ""]
    assert sum(result.usage for result in results).cost == pytest.approx(0.3)
    assert len(server.requests) == 3
