"""Pi's seven tools, and Python tools."""

import json
import sqlite3
import threading

import pytest

from pi_bridge import CustomTool, SessionBusyError
from pi_bridge.testing import Call
from tests.support import FORMATS

ALL = ["read", "bash", "edit", "write", "grep", "find", "ls"]
NUMBER = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
NOTHING = {"type": "object", "properties": {}}


def results(events):
    return [event for event in events if event.type == "tool_result"]


def test_all_seven_built_in_tools_work(talk, tmp_path):
    script = [
        Call("write", {"path": "src/a.txt", "content": "alpha\n"}),
        Call("edit", {"path": "src/a.txt", "edits": [{"oldText": "alpha", "newText": "beta"}]}),
        Call("read", {"path": "src/a.txt"}),
        Call("bash", {"command": "pwd"}),
        Call("grep", {"pattern": "bet"}),
        Call("find", {"pattern": "*.txt"}),
        Call("ls", {}),
        "Done",
    ]
    session, _ = talk(script, tools=ALL)
    done = results(session.send("Go"))
    assert [result.content for result in done if result.is_error] == []
    assert (tmp_path / "src/a.txt").read_text() == "beta\n"
    seen = [result.content.strip() for result in done[2:]]
    assert seen == ["beta", str(tmp_path), "src/a.txt:1: beta", "src/a.txt", "src/"]


@pytest.mark.parametrize(("tools", "offered"), [(None, ALL[:4]), ([], []), (["ls"], ["ls"])])
def test_the_allowlist_never_removes_custom_tools(talk, tmp_path, tools, offered):
    mine = CustomTool("mine", "Mine.", NOTHING, lambda: "")
    session, server = talk([Call("bash", {"command": "touch ran"}), "Done"], tools=tools, custom_tools=[mine])
    session.send("Go")
    assert sorted(server.requests[0].tools) == sorted([*offered, "mine"])
    assert (tmp_path / "ran").exists() == ("bash" in offered)


def test_values_become_json_and_exceptions_error_results(talk):
    def answer(n):
        return {"n": [n, None]} if n else 1 / n

    script = [Call("answer", {"n": 1}), Call("answer", {"n": 0}), "Done"]
    session, server = talk(script, custom_tools=[CustomTool("answer", "Answer.", NUMBER, answer)])
    good, bad = results(events := session.send("Go"))
    assert (json.loads(good.content), good.is_error) == ({"n": [1, None]}, False)
    assert (bad.content, bad.is_error) == ("ZeroDivisionError: division by zero", True)
    assert server.requests[2].messages[-1]["content"] == bad.content
    assert events[-1].stop_reason == "stop"


@pytest.mark.parametrize("api_format", FORMATS)
def test_arguments_arrive_as_sent_or_not_at_all(talk, api_format):
    seen = []
    sent = [
        '{"n": null}',
        '{"n": 1.5}',
        '{"n": "4"}',
        '{"n": true}',
        "{}",
        '{"n": 12',
        '{"n": 9007199254740993}',
    ]
    tool = CustomTool("take", "Take.", NUMBER, lambda n: seen.append(n))
    session, _ = talk([[Call("take", each) for each in sent], "Done"], api_format, custom_tools=[tool])
    assert sum(result.is_error for result in results(session.send("Go"))) == len(sent) - 1
    assert seen == [9007199254740993]


def test_tools_run_on_the_thread_that_sends(talk):
    database = sqlite3.connect(":memory:")
    threads = []

    def query():
        threads.append(threading.current_thread())
        return database.execute("select 6 * 7").fetchone()[0]

    script = [[Call("query"), Call("query")], "Done"]
    session, _ = talk(script, custom_tools=[CustomTool("query", "Query.", NOTHING, query)])
    assert [result.content for result in results(session.send("Go"))] == ["42", "42"]
    assert threads == [threading.current_thread()] * 2


def test_a_tool_may_read_state_and_abort_but_not_send(talk):
    seen = {}

    def meddle():
        seen["streaming"] = session.state["is_streaming"]
        with pytest.raises(SessionBusyError):
            session.send("Me too")
        session.abort()
        seen["returned"] = True

    session, _ = talk(
        [Call("meddle"), "Later"], custom_tools=[CustomTool("meddle", "Meddle.", NOTHING, meddle)]
    )
    assert session.send("Go")[-1].stop_reason == "aborted"
    assert seen == {"streaming": True, "returned": True}
    assert session.run("Again").text == "Later"
