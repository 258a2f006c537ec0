"""What a send yields and leaves in `messages`, in each API format."""

import pytest

import pi_bridge.types
from pi_bridge import (
    AgentEndEvent,
    Model,
    Price,
    TextDeltaEvent,
    ThinkingDeltaEvent,
    ToolCallEvent,
    ToolResultEvent,
    TurnEndEvent,
    Usage,
)
from pi_bridge.testing import Call, Fault, Reply
from tests.support import FORMATS

pytestmark = pytest.mark.parametrize("api_format", FORMATS)


def test_events_and_messages_have_their_documented_shapes(talk, api_format):
    script = [
        Reply("Looking.", thinking="Hm.", calls=Call("bash", {"command": "echo hi"})),
        Reply(["Do", "ne"]),
    ]
    session, _ = talk(script, model=Model("m", api_format, "low"))
    events = session.send("Go")
    call_id = events[2].tool_call_id
    assert events == [
        ThinkingDeltaEvent("Hm."),
        TextDeltaEvent("Looking."),
        ToolCallEvent(call_id, "bash", {"command": "echo hi"}),
        ToolResultEvent(call_id, "bash", "hi\n", False),
        TurnEndEvent(),
        TextDeltaEvent("Do"),
        TextDeltaEvent("ne"),
        TurnEndEvent(),
        AgentEndEvent("stop", Usage(20, 10)),
    ]
    assert all(isinstance(event, pi_bridge.types.ResponseEvent) for event in events)
    blocks = [
        {"type": "thinking", "thinking": "Hm."},
        {"type": "text", "text": "Looking."},
        {"type": "tool_call", "id": call_id, "name": "bash", "arguments": {"command": "echo hi"}},
    ]
    assert session.messages == [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "content": blocks, "stop_reason": "tool_use"},
        {
            "role": "tool_result",
            "tool_call_id": call_id,
            "tool_name": "bash",
            "content": "hi\n",
            "is_error": False,
        },
        {"role": "assistant", "content": [{"type": "text", "text": "Done"}], "stop_reason": "stop"},
    ]


def test_sends_share_their_context_and_run_reports_each(talk, api_format):
    model = Model("m", api_format, price=Price(1, 2, cache_read=0.5))
    session, server = talk(["One", Reply("Two", input_tokens=1000, cache_read_tokens=2000)], model=model)
    assert list(session.send_stream("First"))[-1].type == "agent_end"
    result = session.run("/second")
    assert [message["role"] for message in server.requests[1].messages] == ["user", "assistant", "user"]
    assert server.requests[1].messages[-1]["content"] == "/second"
    assert (result.ok, result.text, result.turns, result.error, result.output) == (True, "Two", 1, None, None)
    assert result.usage == Usage(1000, 5, 2000, 0, pytest.approx(0.00201))
    assert result.messages == session.messages


def test_an_answer_that_was_cut_short_ends_with_length(talk, api_format):
    model = Model("m", api_format, max_tokens=5)
    session, _ = talk([Reply("Once upon", stop_reason="length")], model=model)
    result = session.run("A story")
    assert (result.stop_reason, result.text, result.ok) == ("length", "Once upon", False)


def test_an_api_error_helps_and_the_session_goes_on(talk, api_format):
    session, server = talk([Fault(404, "No such model, sorry"), "Fine"], api_format)
    error, end = session.send("Hi")
    assert (error.type, end.stop_reason) == ("error", "error")
    for evidence in ("404", server.provider.base_url, "No such model, sorry"):
        assert evidence in error.message
    assert session.run("Again").text == "Fine"
    assert [message["role"] for message in session.messages] == ["user", "user", "assistant"]


def test_a_passing_failure_is_retried(talk, api_format):
    session, _ = talk([Fault(503, retry_after=0), "Fine"], api_format)
    events = session.send("Hi")
    assert [event.type for event in events] == ["retry", "text_delta", "turn_end", "agent_end"]
    match events[0]:
        case pi_bridge.RetryEvent(attempt, message):
            assert (attempt, "503" in message) == (1, True)
        case other:
            pytest.fail(repr(other))
