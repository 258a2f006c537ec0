"""Servers that bend the formats."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote

import pytest

from pi_bridge import CompactionError, Model, PiPool, Price, Provider, Task
from pi_bridge.testing import Fault, Reply


@pytest.fixture
def fixed():
    """`fixed(body, status, content_type)` is the URL of a server that always answers so."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            body, status, content_type = server.answer
            self.send_response(status)
            self.send_header("content-type", content_type)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, *_):
            pass

    def answer(body, status=200, content_type="text/event-stream"):
        server.answer = body, status, content_type
        return f"http://127.0.0.1:{server.server_port}/v1"

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield answer
        server.shutdown()


def stream(finish):
    chunk = {"choices": [{"index": 0, "delta": {"content": "Hello"}, "finish_reason": finish}]}
    return f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"


def ask(pool, url, key=""):
    return pool.run(Task("Hi", provider=Provider(url, key), retries=0))


@pytest.mark.parametrize(
    ("finish", "reason"), [("eos", "stop"), ("STOP", "stop"), ("max_tokens", "length"), ("exploded", "error")]
)
def test_other_words_for_the_end_of_an_answer(warm, fixed, finish, reason):
    result = ask(warm, fixed(stream(finish)))
    assert (result.text, result.stop_reason) == ("Hello", reason)


def test_a_success_that_is_no_stream_is_quoted(warm, fixed):
    assert "Please log in" in ask(warm, fixed("<p>Please log in</p>", content_type="text/html")).error
    assert ask(warm, fixed(stream("stop"), content_type="application/json")).ok


def test_an_error_is_short_and_masks_an_escaped_key(warm, fixed):
    key = 'sk-a/b+c="0123456789'
    error = ask(
        warm, fixed(f"{quote(key, safe='')} {json.dumps(key)} {'x' * 10**6}", 401, "text/plain"), key
    ).error
    assert '*** "***" xxx' in error
    assert len(error) < 3000


def test_a_budget_stops_where_no_usage_is_reported(fixed):
    model = Model("m", "completion", price=Price(1, 1))
    with PiPool(Provider(fixed(stream("stop"))), model, workers=1, budget=1) as pool:
        first, second = pool.map(["a", "b"])
    assert (first.ok, first.usage.cost) == (True, None)
    assert "budget cannot be enforced" in second.error


def test_an_empty_summary_never_replaces_the_context(talk):
    session, server = talk(lambda request: "Noted" if request.tools else Reply(thinking="Hm"), retries=0)
    session.send("Remember me")
    with pytest.raises(CompactionError, match="empty"):
        session.compact()
    session.send("Go on")
    assert server.requests[-1].prompt == "Remember me"


def test_a_prompt_that_does_not_fit_is_not_sent_again(talk):
    overflow = Fault(400, "the request exceeds the available context size")
    session, server = talk(lambda request: overflow if "HUGE" in str(request.messages) else "Fine")
    assert [session.run(prompt).ok for prompt in ("Small", "HUGE", "Small again")] == [True, False, True]
    assert "HUGE" in str(session.messages)
    assert server.requests[-1].messages[-1]["content"] == "Small again"
