"""Retries, stalls and adaptive concurrency, all at the gate before a request."""

import socket
import threading
import time
from email.utils import formatdate

import pytest

from pi_bridge import PiPool, Provider, Task
from pi_bridge.testing import Call, Fault, Reply
from tests.supervision.helpers import bash, ending, kinds, text
from tests.support import FORMATS, wait_until

BUSY = Fault(503, "Try later.", retry_after=0)
LIMITED = Fault(429, "Slow down.", retry_after=0)


@pytest.mark.parametrize("api_format", FORMATS)
def test_a_passing_failure_is_no_error(warm, serve, api_format):
    _, options = serve([BUSY, "fine"], api_format=api_format)
    with warm.session(**options) as session:
        events = session.send("go")
        assert [message["role"] for message in session.messages] == ["user", "assistant"]
    assert kinds(events) == ["retry", "text_delta", "turn_end", "agent_end"]
    assert events[0].attempt == 1
    assert "503" in events[0].message


@pytest.mark.parametrize("api_format", FORMATS)
def test_a_dropped_connection_gives_the_text_once(warm, serve, api_format):
    _, options = serve([Fault.drop("Hel"), Reply(["Hel", "lo"])], api_format=api_format)
    with warm.session(**options) as streamed, warm.session(**options) as whole:
        stream = streamed.send_stream("go")
        assert text(whole.send("go")) == "Hello"
        assert [getattr(event, "delta", event.type) for event in stream][:4] == ["Hel", "retry", "Hel", "lo"]


@pytest.mark.parametrize("api_format", FORMATS)
@pytest.mark.parametrize("retries", [0, 3])
def test_tries_do_not_multiply(warm, serve, api_format, retries):
    server, options = serve(lambda request: BUSY, api_format=api_format)
    with warm.session(retries=retries, **options) as session:
        events = session.send("go")
    assert len(server.requests) == retries + 1
    assert kinds(events) == [*["retry"] * retries, "error", "agent_end"]
    assert "Try later." in events[-2].message


def test_each_request_has_its_own_retries(warm, serve):
    _, options = serve([BUSY, bash("true"), BUSY, "fine"])
    assert warm.run(Task("go", retries=1, **options)).text == "fine"


@pytest.mark.parametrize(
    "fault",
    [
        Fault(400, "The timeout parameter is wrong."),
        Fault(401, "Wrong key."),
        Fault(429, "You exceeded your current quota, please check your plan and billing details."),
        Fault(429, "Come back tomorrow.", retry_after=86400),
    ],
)
def test_what_will_not_pass_is_not_tried_again(warm, serve, fault):
    server, options = serve([fault, "never"])
    result = warm.run(Task("go", **options))
    assert (result.stop_reason, len(server.requests)) == ("error", 1)
    assert fault.message in result.error


def test_a_rate_limit_that_advertises_a_paid_plan_still_passes(warm, serve):
    _, options = serve([Fault(429, "Please try again in 1s, or add a card on the billing page."), "fine"])
    assert warm.run(Task("go", **options)).text == "fine"


@pytest.mark.parametrize("form", [lambda: 1.5, lambda: formatdate(time.time() + 2.5, usegmt=True)])
def test_retry_after_is_honoured(warm, serve, form):
    arrivals = []

    def script(request):
        arrivals.append(time.monotonic())
        return Fault(429, retry_after=form()) if len(arrivals) == 1 else "fine"

    _, options = serve(script)
    assert warm.run(Task("go", **options)).ok
    assert arrivals[1] - arrivals[0] >= 1.49


def test_an_abort_ends_the_wait_for_a_retry(warm, serve):
    _, options = serve([Fault(503, retry_after=600), "second"])
    with warm.session(**options) as session:
        stream = session.send_stream("one")
        assert next(stream).type == "retry"
        session.abort()
        assert [(event.type, event.stop_reason) for event in stream] == [("agent_end", "aborted")]
        assert text(session.send("two")) == "second"


def test_an_endpoint_that_is_down_is_retried_then_named(warm):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{deaf.getsockname()[1]}/v1"
        with warm.session(provider=Provider(url), retries=1) as session:
            events = session.send("go")
    assert kinds(events) == ["retry", "error", "agent_end"]
    assert url in events[1].message
    assert "ECONNREFUSED" in events[1].message


@pytest.mark.parametrize("api_format", FORMATS)
@pytest.mark.parametrize("silence", [Fault.stall(), Fault.stall("Hel"), Reply("late", delay=600)])
def test_pings_and_silence_are_a_stall(warm, serve, api_format, silence):
    _, options = serve([silence], api_format=api_format)
    with warm.session(stall_timeout=0.3, retries=0, **options) as session:
        events = session.send("go")
    assert ending(events) == "error"
    assert "stall_timeout" in events[-2].message


def test_a_stall_is_retried(warm, serve):
    _, options = serve([Fault.stall("Hel"), *["Hello"] * 3])
    assert warm.run(Task("go", stall_timeout=1, **options)).text == "Hello"


def test_while_others_succeed_a_rate_limit_spends_no_retry(warm, serve):
    steps, through = iter([*[LIMITED] * 4, "through"]), threading.Event()

    def script(request):
        if request.prompt == "refused":
            return next(steps)
        return "fine" if through.is_set() else Reply(calls=Call("unknown"), delay=0.1)

    server, options = serve(script)
    neighbours = [warm.submit(Task("neighbour", **options)) for _ in range(7)]
    try:
        wait_until(lambda: len(server.requests) > 7)
        assert warm.run(Task("refused", retries=0, **options)).text == "through"
    finally:
        through.set()
    assert all(neighbour.result().ok for neighbour in neighbours)


def test_a_rate_limit_is_forgiven_once_another_request_succeeds(warm, serve, barrier):
    steps = iter([LIMITED, BUSY, "through"])
    _, options = serve(
        lambda request: next(steps) if request.prompt == "refused" else barrier.hold() or "fine"
    )
    neighbour = warm.submit(Task("neighbour", **options))
    barrier.reached()
    assert warm.run(Task("refused", retries=1, on_event=lambda *_: barrier.open(), **options)).ok
    assert neighbour.result().ok


def test_when_nobody_succeeds_rate_limits_end_every_task(warm, serve):
    server, options = serve(lambda request: LIMITED)
    results = list(warm.map(Task("go", retries=2, **options) for _ in range(8)))
    assert {result.stop_reason for result in results} == {"error"}
    assert len(server.requests) == 8 * 3


class Narrow:
    """An endpoint that takes so many requests at once."""

    def __init__(self, width):
        self.width, self.inside, self.refused = width, 0, 0
        self._lock = threading.Lock()

    def __call__(self, request):
        with self._lock:
            if self.inside >= self.width:
                self.refused += 1
                return Fault(429, retry_after=0.1)
            self.inside += 1
        time.sleep(0.1)
        with self._lock:
            self.inside -= 1
        return "fine"


def test_concurrency_falls_to_what_the_endpoint_takes_and_rises_again(scripted):
    server = scripted(endpoint := Narrow(2))
    with PiPool(server.provider, server.model, 1, 16) as pool:
        assert pool.statistics().concurrency == 16
        seen = [(result.ok, pool.statistics().concurrency) for result in pool.map(["go"] * 40)]
        assert all(ok for ok, _ in seen)
        assert min(concurrency for _, concurrency in seen) <= 3
        assert endpoint.refused <= 35
        endpoint.width = 16
        assert all(result.ok for result in pool.map(["go"] * 60))
        assert pool.statistics().concurrency == 16


def test_without_adaptive_the_pool_stays_open(scripted):
    server = scripted([LIMITED, LIMITED, "never"])
    with PiPool(server.provider, server.model, 1, 4, adaptive=False, retries=1) as pool:
        assert pool.run("go").stop_reason == "error"
        assert pool.statistics().concurrency == 4
