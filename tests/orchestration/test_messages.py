"""What can be added to a run besides its prompt: steering, follow-ups and images."""

import pytest

from pi_bridge import PiError, Task, tool
from pi_bridge.testing import Call
from tests.orchestration.helpers import has_image, png, said
from tests.support import FORMATS

SIGHTED = {"supports_images": True}


def test_steering_enters_after_the_tools_and_a_follow_up_at_the_end(start):
    @tool
    def work():
        session.follow_up("Then this")
        session.steer("First this")

    session, server = start([Call("work"), "Steered.", "Followed."], custom_tools=[work])
    events = session.send("Go")
    assert [request.messages[-1]["content"] for request in server.requests] == [
        "Go",
        "First this",
        "Then this",
    ]
    assert server.requests[1].messages[-2]["role"] == "tool_result"
    assert [event.type for event in events].count("agent_end") == 1
    assert said(session.messages) == ["Go", "First this", "Then this"]


@pytest.mark.parametrize("method", ["steer", "follow_up"])
def test_a_message_is_answered_or_refused_but_never_dropped(start, method):
    session, _ = start(lambda request: "Yes.")
    accepted = []
    for number, moment in enumerate(["text_delta", "turn_end", "agent_end"] * 3):
        for event in session.send_stream("Go"):
            if event.type == moment and str(number) not in accepted:
                try:
                    getattr(session, method)(str(number))
                    accepted.append(str(number))
                except PiError as error:
                    assert "No run is in progress" in str(error)
        assert session.messages[-1]["role"] == "assistant"
    assert [text for text in said(session.messages) if text != "Go"] == accepted
    assert "2" not in accepted


def test_an_abort_discards_what_was_queued(start):
    @tool
    def work():
        session.steer("Stale")
        session.follow_up("Stale")
        session.abort()

    session, server = start([Call("work"), "Fresh."], custom_tools=[work])
    assert session.run("Go").stop_reason == "aborted"
    assert session.run("Anew").text == "Fresh."
    assert said(server.requests[-1].messages) == ["Go", "Anew"]


@pytest.mark.parametrize("api_format", FORMATS)
def test_images_reach_the_model_from_prompts_and_tools(start, tmp_path, api_format):
    (path := tmp_path / "photo").write_bytes(png(1))
    (plot := tmp_path / "plot.png").write_bytes(png(3))
    draw = tool(lambda: ["Two plots.", plot, png(4)], name="draw")
    session, server = start([Call("draw"), "Seen."], api_format, model=SIGHTED, custom_tools=[draw])
    assert session.run("Look", images=[path, png(2)]).ok
    assert [[has_image(each, png(n)) for n in (1, 2, 3, 4)] for each in server.requests] == [
        [True, True, False, False],
        [True, True, True, True],
    ]
    assert (said(session.messages), said(session.messages, "tool_result")) == (["Look"], ["Two plots."])


def test_an_image_for_a_text_only_model_is_refused(pool, start):
    session, server = start(["Hi."])
    with pytest.raises(ValueError, match="supports_images"):
        session.send("Look", images=[png()])
    with pytest.raises(ValueError, match="supports_images"):
        pool.run(Task("Look", images=[png()], provider=server.provider, model=server.model))
    assert not server.requests
    assert session.run("Hi").ok


def test_a_damaged_image_costs_no_request(start):
    session, server = start(["Hi."], model=SIGHTED)
    result = session.run("Look", images=[png()[:20]])
    assert (result.stop_reason, result.messages, server.requests) == ("error", [], [])
    assert "damaged" in result.error
    assert session.run("Hi").ok and "bash" in server.requests[0].tools


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        ([b"%PDF-1.7"], r"images\[0\] must be a PNG"),
        ([png(), "missing.png"], r"images\[1\] must exist"),
        (["."], "must be a PNG"),
        ("photo.png", "must be a list"),
    ],
)
def test_what_is_no_image_is_refused(images, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        Task("Look", images=images)
