"""ScriptedModel as an HTTP server: places in a script, failures, load and closing."""

import http.client
import json
import resource
import socket
import struct
import threading
from urllib.parse import urlsplit

import pytest

from pi_bridge.testing import Call, Fault, Reply, ScriptedModel
from tests.support import wait_until


class Client(http.client.HTTPConnection):
    def __init__(self, server):
        super().__init__(urlsplit(server.provider.base_url).netloc, timeout=30)

    def post(self, *texts, session="a"):
        """Send a conversation in which the user and the assistant take turns."""
        messages = [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]
        body = json.dumps({"model": "scripted", "messages": messages}).encode()
        self.request("POST", "/v1/chat/completions", body, {"X-Session-Affinity": session})

    def answer(self):
        """The text of a reply, or the status of a refusal."""
        response = self.getresponse()
        lines = response.read().decode().split("\n")
        chunks = [json.loads(line[6:]) for line in lines if line.startswith("data: {")]
        text = "".join(choice["delta"].get("content", "") for chunk in chunks for choice in chunk["choices"])
        return text if response.status == 200 else response.status

    def ask(self, *texts, session="a"):
        self.post(*texts, session=session)
        return self.answer()


@pytest.fixture
def connect():
    clients = []
    yield lambda server: clients.append(Client(server)) or clients[-1]
    for client in clients:
        client.close()


def test_each_session_has_its_own_place(scripted, connect):
    client = connect(scripted(["one", "two"]))
    assert client.ask("hi", session="a") == "one"
    assert client.ask("hi", session="b") == "one"
    assert client.ask("hi", "one", "more", session="a") == "two"
    assert client.ask("hi", "one", "more", session="b") == "two"


def test_a_session_with_history_starts_after_as_many_replies(scripted, connect):
    client = connect(scripted([Fault(503), "one", Fault(429), "two", "three"]))
    assert client.ask("hi", "one", "more", session="fork") == 429
    assert client.ask("hi", "one", "more", "two", "again", session="resumed") == "three"


def test_a_repeated_request_moves_past_a_fault_and_gets_a_reply_again(scripted, connect):
    client = connect(scripted([Fault(503), Fault.drop("on"), "one", "two"]))
    assert [client.ask("hi") for _ in range(4)] == [503, "on", "one", "one"]
    assert client.ask("hi", "one", "more") == "two"


@pytest.mark.parametrize("session", ["a", "new"])
def test_running_out_is_a_400_and_fails_the_block(connect, session):
    with pytest.raises(AssertionError, match="ran out.*1 step.*more"), ScriptedModel(["one"]) as server:
        client = connect(server)
        answers = [client.ask("hi"), client.ask("hi", "one", "x", "y", "more", session=session)]
    assert answers == ["one", 400]


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (lambda request: 1 / 0, ZeroDivisionError),
        (lambda request: None, TypeError),
        (lambda request: pytest.fail("no"), pytest.fail.Exception),
    ],
)
def test_a_broken_script_function_is_a_400_and_fails_the_block(connect, script, cause):
    with pytest.raises(AssertionError, match="the script raised") as caught, ScriptedModel(script) as server:
        answer = connect(server).ask("hi")
    assert answer == 400
    assert isinstance(caught.value.__cause__, cause)


def test_the_blocks_own_exception_wins_and_names_the_script_failure(connect):
    with pytest.raises(KeyError) as caught, ScriptedModel([]) as server:
        connect(server).ask("hi")
        raise KeyError
    assert "ran out" in caught.value.__notes__[0]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: ScriptedModel("hello"), "script must be a list"),
        (lambda: ScriptedModel([42]), "a script step must be"),
        (lambda: ScriptedModel([], api_format="gemini"), "api_format"),
        (lambda: Reply([1]), "text"),
        (lambda: Reply(calls=["bash"]), "calls"),
        (lambda: Reply(stop_reason="done"), "stop_reason"),
        (lambda: Call("bash", ["ls"]), "arguments"),
        (lambda: Call("read", {"path": object()}), "arguments"),
        (lambda: Fault("503"), "status"),
    ],
)
def test_a_wrong_script_is_refused_at_once(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_a_fault_carries_its_words_and_retry_after(scripted, connect):
    client = connect(scripted([Fault(429, "Slow down", retry_after=2)]))
    client.post("hi")
    response = client.getresponse()
    assert (response.status, response.headers["retry-after"]) == (429, "2")
    assert json.load(response)["error"]["message"] == "Slow down"


@pytest.mark.parametrize(("path", "status"), [("/v1/embeddings", 404), ("/v1/messages", 400)])
def test_a_request_that_is_no_conversation_is_refused(scripted, connect, path, status):
    client = connect(scripted(["one"]))
    client.request("POST", path, b"{}")
    assert client.answer() == status
    assert client.ask("hi") == "one"


def test_one_connection_carries_many_requests_of_20_mb(scripted, connect):
    client = connect(scripted(lambda request: request.prompt))
    text = "x" * 20_000_000
    assert client.ask("hi") == "hi"
    first = client.sock
    assert client.ask(text) == text
    assert client.sock is first


def test_a_thousand_requests_wait_at_once(scripted, connect):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))  # both ends are in this process
    everyone = threading.Barrier(1000, timeout=60)

    def script(request):
        everyone.wait()
        return request.prompt

    server = scripted(script)
    clients = [connect(server) for _ in range(1000)]
    for number, client in enumerate(clients):
        client.post(str(number))
    assert [client.answer() for client in clients] == [str(number) for number in range(1000)]


def test_a_stall_sends_its_text_and_then_pings(scripted, connect):
    client = connect(scripted([Fault.stall("Hel")]))
    client.post("hi")
    with client.getresponse() as response:
        lines = [response.readline() for _ in range(8)][::2]
    assert b'"Hel"' in lines[1]
    assert lines[2:] == [b": keep-alive\n"] * 2


def test_closing_waits_for_no_stalled_delayed_or_blocked_request(connect):
    release = threading.Event()
    steps = {"stall": Fault.stall(), "delay": Reply("late", delay=600)}
    with ScriptedModel(lambda request: steps.get(request.prompt) or release.wait()) as server:
        clients = {prompt: connect(server) for prompt in ("stall", "delay", "block")}
        for prompt, client in clients.items():
            client.post(prompt)
        wait_until(lambda: len(server.requests) == 3)
        stalled = clients.pop("stall").getresponse()
    assert b"[DONE]" not in stalled.read()
    for client in clients.values():
        with pytest.raises(ConnectionError):
            client.answer()
    release.set()


def test_a_client_that_leaves_prints_nothing_and_leaves_no_thread(scripted, connect, capfd):
    server = scripted([Fault.stall()])
    threads = set(threading.enumerate())
    stalled, torn = connect(server), connect(server)
    torn.request("POST", "/v1/messages", b"{", {"content-length": "100"})
    torn.close()
    stalled.post("hi")
    wait_until(lambda: server.requests)
    stalled.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))  # close by reset
    stalled.close()
    wait_until(lambda: set(threading.enumerate()) <= threads)
    assert capfd.readouterr() == ("", "")
