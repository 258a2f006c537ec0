import attrs
import pytest

from pi_bridge import Task
from pi_bridge.testing import Reply
from tests.support import FORMATS

MAX_TOKENS = {
    "completion": "max_completion_tokens",
    "response": "max_output_tokens",
    "anthropic": "max_tokens",
}


@pytest.mark.parametrize("api_format", FORMATS)
def test_headers_sampling_and_max_tokens_reach_the_endpoint(pool, serve, api_format):
    server, endpoint = serve(["Hi."], api_format, max_tokens=777, sampling={"temperature": 0, "top_p": 0.5})
    provider = attrs.evolve(server.provider, headers={"X-Team": "!echo $HOME"})
    assert pool.run(Task("Hi", **endpoint | {"provider": provider})).ok
    assert pool.run(Task("Hi", provider=server.provider, model=server.model)).ok

    tuned, plain = server.requests
    assert tuned.headers["x-team"] == "!echo $HOME"
    assert [tuned.body[key] for key in ("temperature", "top_p", MAX_TOKENS[api_format])] == [0, 0.5, 777]
    assert "x-team" not in plain.headers and "temperature" not in plain.body


@pytest.mark.parametrize(
    ("api_format", "compat", "field"),
    [
        ("completion", {"maxTokensField": "max_tokens"}, "max_completion_tokens"),
        ("response", {"supportsDeveloperRole": False}, "'developer'"),
        ("anthropic", {"supportsEagerToolInputStreaming": False}, "eager_input_streaming"),
    ],
)
def test_compat_switches_a_field_off(pool, serve, api_format, compat, field):
    for given in (None, compat):
        server, endpoint = serve(["Hi."], api_format, thinking="low", compat=given)
        assert pool.run(Task("Hi", **endpoint)).ok
        assert (field in str(server.requests[0].body)) == (given is None)


@pytest.mark.parametrize("api_format", FORMATS)
@pytest.mark.parametrize("window", [None, 16_000])
def test_the_context_window_decides_when_to_compact(start, api_format, window):
    def script(request):
        return Reply("word " * 4000, input_tokens=7000 * (request.turn + 1)) if request.tools else "In short."

    session, server = start(script, api_format, model={"context_window": window})
    assert all(session.run(f"Part {number}").ok for number in range(3))
    assert any("In short." in str(request.messages) for request in server.requests) == bool(window)
    assert len(session.messages) == 6


@pytest.mark.parametrize("api_format", FORMATS)
def test_a_small_window_leaves_room_for_an_answer(pool, serve, api_format):
    server, endpoint = serve(["Hi."], api_format, context_window=4096, max_tokens=512)
    assert pool.run(Task("Hi", **endpoint)).ok
    assert server.requests[0].body[MAX_TOKENS[api_format]] == 512
