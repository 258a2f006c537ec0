"""Send, read, abort, cancel, close and kill, in any order."""

import itertools
import os
import signal
from concurrent.futures import wait

import pytest
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from pi_bridge import BridgeError, SessionClosedError, Task
from pi_bridge.testing import Fault, Reply
from tests.supervision.helpers import assert_calls_answered, bash, ending, wait_gone
from tests.support import wait_until

plots = st.sampled_from(["answer", "tool", "retry", "stall", "sleep"])
ENDLESS = ("stall", "sleep")
numbers = itertools.count()


def model():
    """Every delta, call, result and retry carries its prompt, so an event in the wrong run shows."""
    refused = set()

    def script(request):
        assert_calls_answered(request.messages)
        prompt = [message["content"] for message in request.messages if message["role"] == "user"][-1]
        plot = prompt.split("-")[0]
        if plot == "stall":
            return Fault.stall(prompt)
        if plot == "retry" and prompt not in refused:
            refused.add(prompt)
            return Fault(503, prompt, retry_after=0)
        if plot == "sleep" or (plot == "tool" and request.messages[-1]["role"] == "user"):
            return Reply(prompt, calls=bash(f"echo {prompt}" + "; sleep 600" * (plot == "sleep")))
        return Reply([prompt] * 5)

    return script


class Send:
    def __init__(self, session, plot):
        self.prompt, self.events = f"{plot}-{next(numbers)}-", []
        self.endless, self.stopped = plot in ENDLESS, False
        self.stream = session.send_stream(self.prompt)

    def check(self, killed):
        try:
            self.events.extend(self.stream)
        except BridgeError:
            assert killed
        expected = {"stop"} if not self.endless else set()
        assert ending(self.events) in expected | {"aborted" * self.stopped, "crashed" * killed}
        for event in self.events:
            if event.type in ("text_delta", "tool_call", "retry"):
                assert self.prompt in repr(event)
        calls = {event.tool_call_id for event in self.events if event.type == "tool_call"}
        assert {event.tool_call_id for event in self.events if event.type == "tool_result"} <= calls


class Machine(RuleBasedStateMachine):
    """One session, and the tasks that share its worker."""

    def __init__(self, pool, options):
        super().__init__()
        self.pool, self.options = pool, options
        self.futures = {}
        self.open()

    def open(self):
        self.session = self.pool.session(**self.options)
        self.worker = self.session.state["worker_pid"]
        self.sends, self.killed = [], False

    @rule(plot=plots)
    def send(self, plot):
        if self.killed:
            with pytest.raises(BridgeError):
                self.session.send("answer-too-late")
            return self.close()
        self.stop_last()  # a new send from this thread aborts the one that it left
        self.sends.append(Send(self.session, plot))

    @precondition(lambda self: self.sends and not self.sends[-1].events and not self.killed)
    @rule()
    def read(self):
        self.sends[-1].events.append(next(self.sends[-1].stream))

    @precondition(lambda self: self.sends and not self.sends[-1].endless)
    @rule()
    def read_to_the_end(self):
        self.sends.pop().check(self.killed)

    @rule()
    def abort(self):
        self.stop_last()
        self.session.abort()

    @precondition(lambda self: self.sends)
    @rule()
    def drop_the_stream(self):
        self.sends.pop()

    @rule()
    def close(self, reopen=True):
        self.stop_last()
        self.session.close()
        with pytest.raises(SessionClosedError):
            self.session.send("answer-closed")
        for send in self.sends:
            send.check(self.killed)
        if reopen:
            self.open()

    @precondition(lambda self: self.sends and not self.killed)
    @rule()
    def kill(self):
        self.killed = True
        os.kill(self.worker, signal.SIGKILL)
        wait_gone([self.worker])
        wait_until(lambda: self.worker not in self.pool.statistics().worker_pids)

    @precondition(lambda self: len(self.futures) < 4)
    @rule(plot=plots)
    def submit(self, plot):
        prompt = f"{plot}-{next(numbers)}-"
        self.futures[prompt] = self.pool.submit(Task(prompt, **self.options))

    @precondition(lambda self: self.futures)
    @rule()
    def cancel(self):
        prompt, future = self.futures.popitem()
        assert future.cancel() or future.result().text == prompt * 5
        assert not wait([future], timeout=30).not_done

    def stop_last(self):
        if self.sends:
            self.sends[-1].stopped = True

    def teardown(self):
        self.close(reopen=False)
        for prompt, future in self.futures.items():
            assert future.cancel() if prompt.startswith(ENDLESS) else future.result().text == prompt * 5
        wait_until(lambda: self.pool.statistics().running == 0)


def test_each_send_ends_once_with_only_its_own_events(warm, serve):
    _, options = serve(model())
    seeded = settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=int(os.environ.get("EXAMPLES", 15)),
        stateful_step_count=20,
        phases=[Phase.generate],  # real timing does not replay, so nothing could be shrunk
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(lambda: Machine(warm, options), settings=seeded)
    assert warm.statistics().restarts > 0
