"""A real model through llama.cpp, in all three API formats: `just llama MODEL.gguf`.

Small models say anything, so these tests check the shape of a run and print its words.
"""

import os
import shutil
import socket
import subprocess
import urllib.request
from pathlib import Path

import pytest

from pi_bridge import Limits, Model, PiSession, Provider, tool
from tests.support import FORMATS, wait_until

pytestmark = pytest.mark.timeout(900)
LOOPBACK = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    assert shutil.which("llama-server"), "llama-server is not on PATH: install conda-forge's llama.cpp"
    assert Path(os.environ["GGUF"]).is_file(), f"{os.environ['GGUF']} is not a file"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["llama-server", "-m", os.environ["GGUF"], "--host", "127.0.0.1", "--port", str(port)]
    command += ["--offline", "--no-ui", "--jinja", "-c", "8192"]
    if template := os.environ.get("CHAT_TEMPLATE"):
        command += ["--chat-template-file", template]
    log = tmp_path_factory.mktemp("llama") / "log"

    def loaded():
        assert server.poll() is None, log.read_text()[-2000:]
        try:
            LOOPBACK.open(f"http://127.0.0.1:{port}/health").close()
        except OSError:
            return False
        return True

    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as server:
        try:
            wait_until(loaded, timeout=300)
            yield Provider(f"http://127.0.0.1:{port}/v1")
        finally:
            server.kill()


@pytest.fixture(params=FORMATS)
def open_with(request, provider, tmp_path):
    model = Model("local", request.param, context_window=8192, max_tokens=96, sampling={"temperature": 0})
    options = {"cwd": tmp_path, "system_prompt": "Answer briefly.", "tools": [], "context_files": False}
    return lambda **more: PiSession(provider, model, **options, **more)


def test_two_questions_share_a_conversation(open_with):
    with open_with() as session:
        results = [session.run("What is the capital of France?"), session.run("And of Italy?")]
    for result in results:
        print(f"\n{result.seconds:.1f} s, {result.stop_reason}, {result.usage}: {result.text!r}")
        assert result.stop_reason in ("stop", "length"), result.error
        assert result.text
        assert result.usage.output_tokens > 0
    first, second = (result.usage.input_tokens + result.usage.cache_read_tokens for result in results)
    assert 0 < first < second


def test_abort_stops_an_answer_and_the_session_goes_on(open_with):
    with open_with() as session:
        for event in session.send_stream("Write a long story about a lighthouse."):
            if event.type == "text_delta":
                session.abort()
        assert event.stop_reason == "aborted"
        assert session.run("Say hello.").stop_reason in ("stop", "length")


def test_a_tool_call_gets_its_result(open_with):
    @tool
    def get_weather(city: str) -> str:
        """Get the weather in a city."""
        return f"Sunny in {city}"

    with open_with(custom_tools=[get_weather], limits=Limits(turns=2)) as session:
        events = session.send("Use the get_weather tool for Paris.")
    print("\n", [event for event in events if event.type.startswith("tool_")], events[-1].stop_reason)
    assert events[-1].stop_reason in ("stop", "length", "turn_limit"), events
    calls = [event.tool_call_id for event in events if event.type == "tool_call"]
    if not calls:
        pytest.skip("the model called no tool: if its chat template leaves tools out, set CHAT_TEMPLATE")
    assert sorted(calls) == sorted(event.tool_call_id for event in events if event.type == "tool_result")
