"""Workspaces through a pool, and `exec`."""

import subprocess

import pytest

from pi_bridge import ExecResult, Limits, Task, Workspace
from pi_bridge.testing import Call
from tests.orchestration.helpers import tool_results
from tests.support import alive, has_bubblewrap, needs, wait_until

EDIT = Call("bash", {"command": r"echo new > a.txt; printf '\0\377' > b.bin; pwd"})


@pytest.mark.parametrize(("limits", "reason"), [(None, "stop"), (Limits(turns=1), "turn_limit")])
def test_the_diff_applies_and_the_original_is_spared(pool, serve, tmp_path, limits, reason):
    (tmp_path / "a.txt").write_text("old\n")
    _, endpoint = serve([EDIT, "Done."])
    result = pool.run(Task("Edit", workspace=Workspace(dir=tmp_path), limits=limits, **endpoint))
    assert (result.stop_reason, result.cwd) == (reason, None)
    assert (tool_results(result)[0][0].strip() == str(tmp_path)) == has_bubblewrap()
    assert (tmp_path / "a.txt").read_text() == "old\n"

    subprocess.run([needs("git"), "apply"], input=result.diff.encode(), cwd=tmp_path, check=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "a.txt": b"new\n",
        "b.bin": b"\0\xff",
    }


def test_each_run_of_a_task_gets_a_fresh_copy_which_can_be_kept(pool, serve, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    _, endpoint = serve([Call("bash", {"command": "echo more >> log"}), "Done."])
    task = Task("Edit", workspace=Workspace(files={"log": "start\n"}, keep=True), **endpoint)
    first, second = pool.map([task, task])
    assert first.cwd != second.cwd
    assert (first.cwd / "log").read_text() == (second.cwd / "log").read_text() == "start\nmore\n"


def test_the_session_file_is_no_part_of_the_diff(pool, serve):
    _, endpoint = serve(["Done."])
    assert pool.run(Task("Rest", workspace=Workspace(files={"a": ""}), persist=True, **endpoint)).diff == ""


def test_a_workspace_that_cannot_be_made_is_a_failed_result(pool, serve, tmp_path):
    needs("git")
    server, endpoint = serve([])
    result = pool.run(Task("Edit", workspace=Workspace(repo=tmp_path), **endpoint))
    assert (result.stop_reason, result.diff, server.requests) == ("error", None, [])
    assert str(tmp_path) in result.error


@pytest.mark.parametrize("path", ["../out", "/out", "a/../../out"])
def test_a_path_that_escapes_is_refused(path):
    with pytest.raises(ValueError, match="out"):
        Workspace(files={path: ""})


def test_exec_runs_as_the_agents_commands_do_but_outside_the_conversation(start, tmp_path):
    session, _ = start([], env={"WORD": "héllo"}, tools=[], approve=lambda call: False)
    assert session.exec("pwd; echo $WORD >&2; exit 3") == ExecResult(3, f"{tmp_path}\nhéllo\n")
    assert session.messages == []

    pid = int(session.exec("setsid sleep 600 > /dev/null & echo $!").output)
    assert alive(pid)
    session.close()
    assert not alive(pid)


def test_exec_is_bounded_in_time_and_output(start):
    session, _ = start([])
    slow = session.exec("echo $$; exec sleep 600", timeout=0.5)
    assert (slow.exit_code, slow.timed_out) == (None, True)
    wait_until(lambda: not alive(int(slow.output)))

    output = session.exec("seq 1000000").output
    assert output.startswith("1\n2\n") and output.endswith("\n1000000\n") and "bytes left out" in output
    assert len(output) < 66_000
