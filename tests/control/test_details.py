"""Live detail, under `detailed_events=True`."""

import json
import re

import pytest

from pi_bridge import Confined
from pi_bridge.testing import Call
from tests.support import FORMATS, wait_until

EDIT = Call("edit", {"path": "a.txt", "edits": [{"oldText": "old", "newText": "new 🙂"}]})


def of(kind, events):
    return [event for event in events if event.type == kind]


@pytest.mark.parametrize("sandboxed", [False, True])
def test_output_arrives_while_the_command_runs_and_an_edit_shows_its_diff(start, tmp_path, sandboxed):
    (tmp_path / "a.txt").write_text("old\n")
    command = r"printf 'a\303'; until [ -e go ]; do sleep 0.02; done; printf '\251\n'; seq 20000"
    sandbox = Confined() if sandboxed else None
    session, _ = start(
        [Call("bash", {"command": command, "timeout": 30}), EDIT, "Done."],
        detailed_events=True,
        sandbox=sandbox,
    )
    events = []
    for event in session.send_stream("Go"):
        events.append(event)
        if event.type == "tool_output":
            (tmp_path / "go").touch()
    bash, edit = of("tool_call", events)
    pieces, (change,) = of("tool_output", events), of("edit", events)
    assert "".join(each.delta for each in pieces) == "aé\n" + "".join(f"{n}\n" for n in range(1, 20001))
    assert {each.tool_call_id for each in pieces} == {bash.tool_call_id}
    assert events.index(bash) < events.index(pieces[0]) < events.index(of("tool_result", events)[0])
    assert change.tool_call_id == edit.tool_call_id
    assert change.diff.splitlines() == ["--- a.txt", "+++ a.txt", "@@ -1,1 +1,1 @@", "-old", "+new 🙂"]
    for event in events:
        assert json.loads(json.dumps(event.__dict__))["type"] == event.type


@pytest.mark.parametrize("api_format", FORMATS)
def test_arguments_stream_before_their_call(start, api_format):
    session, _ = start([EDIT, "Done."], api_format, detailed_events=True)
    events = session.send("Go")
    pieces, (call,) = of("tool_call_delta", events), of("tool_call", events)
    assert json.loads("".join(each.delta for each in pieces)) == call.arguments
    assert {(each.tool_call_id, each.tool_name) for each in pieces} == {(call.tool_call_id, "edit")}
    assert events.index(pieces[-1]) < events.index(call)


def test_a_slow_reader_is_told_what_it_missed(start, tmp_path):
    size = 30_000_000
    command = f"yes | head -c {size}; echo last; touch done"
    session, _ = start([Call("bash", {"command": command}), "Done."], detailed_events=True)
    stream = session.send_stream("Go")
    wait_until((tmp_path / "done").exists)
    output = "".join(each.delta for each in of("tool_output", stream))
    gap = re.compile(r"\n\[(\d+) bytes of output were skipped\]\n")
    assert len(output) < 5 * 2**20 and output.endswith("last\n")
    assert len(gap.sub("", output)) + sum(map(int, gap.findall(output))) == size + len("last\n")


def test_without_the_option_there_is_no_detail(start, tmp_path):
    (tmp_path / "a.txt").write_text("old\n")
    session, _ = start([[Call("bash", {"command": "echo hi"}), EDIT], "Done."])
    kinds = {event.type for event in session.send("Go")}
    assert kinds == {"tool_call", "tool_result", "turn_end", "text_delta", "agent_end"}
