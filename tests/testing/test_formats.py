"""ScriptedModel as Pi sees it, in each API format."""

import pytest

from pi_bridge import Model, PiPool, PiSession, Task
from pi_bridge.testing import Call, Fault, Reply, ScriptedModel
from tests.support import FORMATS


@pytest.fixture(scope="module")
def pool():
    with ScriptedModel([]) as unused, PiPool(unused.provider, unused.model, workers=1) as pool:
        yield pool


@pytest.fixture(params=FORMATS)
def open_on(request, pool, tmp_path):
    model = Model("scripted", request.param, thinking="low")
    return lambda server, **options: pool.session(
        provider=server.provider, model=model, cwd=tmp_path, **options
    )


def test_a_reply_arrives_as_written(scripted, open_on):
    reply = Reply(["a", "\u2028é", "🙂"], thinking=["h", "m"], input_tokens=7, cache_read_tokens=3)
    with open_on(scripted([reply])) as session:
        events = session.send("hi")
    assert [event.delta for event in events if event.type == "thinking_delta"] == ["h", "m"]
    assert [event.delta for event in events if event.type == "text_delta"] == ["a", "\u2028é", "🙂"]
    usage = events[-1].usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens) == (7, 5, 3)


def test_a_request_shows_the_conversation_as_the_session_does(scripted, open_on, tmp_path):
    calls = [Call("write", {"path": "a.txt", "content": "é\n" * 200}), Call("bash", {"command": "echo ran"})]
    server = scripted([Reply("On it.", thinking="Two calls.", calls=calls), "Done.", "Again."])
    with open_on(server, system_prompt="Be brief.", tools=["write", "bash"]) as session:
        session.send("first")
        session.send("second")
        messages, session_id = session.messages, session.state["session_id"]
    request = server.requests[-1]
    assert (tmp_path / "a.txt").read_text() == "é\n" * 200
    assert without_ids(request.messages) == without_ids(messages[:-1])
    assert (request.prompt, request.turn, request.session) == ("first", 2, session_id)
    assert sorted(request.tools) == ["bash", "write"]
    assert request.system.startswith("Be brief.")
    assert request.body["model"] == "scripted"
    assert request.headers["content-type"] == "application/json"


def without_ids(value):
    """Pi adds to the ids that the Responses format gives it."""
    if isinstance(value, dict):
        return {key: without_ids(item) for key, item in value.items() if key not in ("id", "tool_call_id")}
    return [without_ids(item) for item in value] if isinstance(value, list) else value


def test_a_reply_can_stop_for_length(scripted, open_on):
    with open_on(scripted(lambda request: Reply("cut", stop_reason="length"))) as session:
        assert session.send("hi")[-1].stop_reason == "length"


def test_a_drop_delivers_its_text_and_fails(scripted, open_on):
    with open_on(scripted([Fault.drop("Hel")]), retries=0) as session:
        events = list(session.send_stream("hi"))
    assert [event.delta for event in events if event.type == "text_delta"] == ["Hel"]
    assert events[-1].stop_reason == "error"


def test_a_script_that_ran_out_is_not_asked_again(open_on):
    with (
        pytest.raises(AssertionError, match="ran out"),
        ScriptedModel([]) as server,
        open_on(server) as session,
    ):
        result = session.run("hi")
    assert "the script ran out" in result.error
    assert len(server.requests) == 1


def test_tasks_of_a_pool_each_play_the_whole_list(scripted, pool, tmp_path):
    server = scripted([Call("bash", {"command": "echo x >> count"}), "Done."])
    tasks = [Task("same prompt", provider=server.provider, cwd=tmp_path) for _ in range(3)]
    assert [result.text for result in pool.map(tasks)] == ["Done."] * 3
    assert (tmp_path / "count").read_text() == "x\n" * 3


def test_provider_and_model_are_all_that_a_session_needs(scripted, tmp_path):
    server = scripted(["Hello."], api_format="anthropic")
    with PiSession(server.provider, server.model, cwd=tmp_path) as session:
        assert session.run("hi").text == "Hello."
    assert server.requests[0].path.startswith("/v1/messages")
