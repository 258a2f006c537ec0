"""A session with a key comes back whole, after any kind of stop."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import anyio
import attrs
import pytest

import pi_bridge
from pi_bridge import (
    BridgeError,
    Bubblewrap,
    JournalError,
    Limits,
    PiPool,
    PiSession,
    Provider,
    Workspace,
    WorkspaceError,
    aio,
)
from pi_bridge._workspace.files import remove
from pi_bridge.environment import paused_environments
from pi_bridge.journal import Journal
from pi_bridge.testing import Call, Fault
from tests.orchestration.helpers import TEN_CENTS, said
from tests.support import needs, wait_until

FILES = Workspace(files={"a": "0\n"})
SAMPLE = Path(__file__).with_name("sample-v2-session")


def script(request):
    """A prompt that starts with $ is run, and any other is answered with the prompts so far."""
    last = request.messages[-1]
    if last["role"] == "user" and last["content"].startswith("$"):
        return Call("bash", {"command": last["content"][1:]})
    return " / ".join(said(request.messages))


@pytest.fixture
def server(scripted):
    return scripted(script)


@pytest.fixture
def endpoint(server, tmp_path):
    model = attrs.evolve(server.model, price=TEN_CENTS)
    yield {"provider": server.provider, "model": model, "journal": tmp_path / "journal"}
    for path in (tmp_path / "journal").glob("sessions/*"):  # a test may have damaged one
        path.write_bytes(b"".join(path.read_bytes().splitlines(True)[:2]))
    for log in list(sessions := Journal(tmp_path / "journal").sessions):
        sessions.discard(log.id)


@pytest.fixture
def pool(endpoint, tmp_path):
    with PiPool(**endpoint, workers=1, cwd=tmp_path) as pool:
        yield pool


def test_conversation_files_checkpoints_and_cost_come_back(pool, endpoint):
    with pool.session(key="anouk", workspace=FILES) as session:
        session.run("$echo 1 >> a")
        session.checkpoint()
        session.run("$echo 2 >> a")
        before, id = session.messages, session.state["session_id"]
    with PiSession(**endpoint, key="anouk", workspace=FILES) as session:
        assert (session.messages, session.state["session_id"]) == (before, id)
        assert session.exec("cat a").output == "0\n1\n2\n" and "+1\n+2" in session.diff()
        assert session.continue_run().usage.total_tokens == 0
        session.rewind(session.checkpoints[0])
    with pool.session(key="anouk", workspace=FILES) as session:
        assert session.run("Hi").text == "$echo 1 >> a / Hi" and session.exec("cat a").output == "0\n1\n"
        assert session.state["usage"]["cost"] == pytest.approx(0.5)
    sessions = Journal(endpoint["journal"]).sessions
    [log] = sessions
    assert (log.id, log.stop_reason, log.cost) == ("anouk", "stop", pytest.approx(0.5))
    assert any("'anouk'" in each.key for each in paused_environments())
    sessions.discard("anouk")
    assert not list(sessions) and not any("'anouk'" in each.key for each in paused_environments())
    with pool.session(key="anouk") as session:
        assert session.messages == []


def test_checkpoints_of_ones_own_folder_come_back(pool, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    with pool.session(key="mine", cwd=folder) as session:
        session.run("$echo old > a")
        session.checkpoint()
        session.run("$echo new > a")
    with pool.session(key="mine", cwd=folder) as session, session.fork(at=session.checkpoints[0]) as fork:
        assert (fork.exec("cat a").output, (folder / "a").read_text()) == ("old\n", "new\n")


def test_any_text_is_a_key_of_its_own(pool, endpoint):
    keys = ["", "Ann", "ann", "../../ann", "a\0\nb", "é" * 5000, "👩‍💻"]
    for key in keys:
        with pool.session(key=key) as session:
            assert session.run("Hi").text == "Hi"
    assert sorted(log.id for log in Journal(endpoint["journal"]).sessions) == sorted(keys)
    assert list(Journal(endpoint["journal"])) == []


def test_a_killed_program_loses_no_turn_and_repeats_no_command(server, endpoint, pool, tmp_path):
    command = "$echo 1 >> a; echo up; sleep 600"
    program = f"""
from pi_bridge import *
model = Model({server.model.name!r}, "completion", price={TEN_CENTS!r})
options = dict(journal="journal", key="bob", workspace=Workspace(files={{"a": "0\\n"}}), detailed_events=True)
session = PiSession({server.provider.base_url!r}, model, **options)
session.run("Hi")
session.run({command!r}, on_event=lambda event: event.type == "tool_output" and print(flush=True))
"""
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, stdout=subprocess.PIPE) as child:
        try:
            assert child.stdout.readline()
            with pytest.raises(JournalError, match="'bob' is open elsewhere"):
                pool.session(key="bob", workspace=FILES)
            with pytest.raises(JournalError, match="open elsewhere"):
                Journal(endpoint["journal"]).sessions.discard("bob")
        finally:
            child.kill()
    assert Journal(endpoint["journal"]).sessions.read("bob").stop_reason is None
    pool.session(key="bob", workspace=FILES).close()  # opening it changes nothing of that
    assert Journal(endpoint["journal"]).sessions.read("bob").stop_reason is None
    with pool.session(key="bob", workspace=FILES) as session:
        result = session.continue_run()
        assert result.ok and "interrupted" in said(result.messages, "tool_result")[0]
        assert session.exec("cat a").output == "0\n1\n"
        assert (
            session.state["usage"]["cost"] == pytest.approx(0.1 * len(server.requests)) == pytest.approx(0.3)
        )


@pytest.mark.parametrize("pooled", [True, False])
def test_it_goes_on_after_its_workers_death(scripted, endpoint, request, pooled):
    server = scripted([Call("bash", {"command": "echo 1 >> a"}), Fault.stall("Half"), "Done.", "Again."])
    options = {"provider": server.provider, "key": "cat", "workspace": FILES}
    opened = request.getfixturevalue("pool").session(**options) if pooled else PiSession(**endpoint | options)
    with opened as session:

        def kill(event):
            if event.type == "text_delta" and event.delta == "Half":
                os.kill(session.state["worker_pid"], signal.SIGKILL)

        result = session.run("Go.", on_event=kill)
        assert (result.text, result.recoveries, result.turns) == ("Done.", 1, 2) and "0\n+1\n" in result.diff
        os.kill(idle := session.state["worker_pid"], signal.SIGKILL)
        wait_until(lambda: not Path(f"/proc/{idle}").exists())
        assert session.run("More.").text == "Again."
    assert Journal(endpoint["journal"]).sessions.read("cat").messages == session.messages


def test_a_run_that_kills_every_worker_ends_and_the_session_lives(scripted, endpoint):
    server = scripted(lambda request: "Fine." if len(said(request.messages)) > 1 else Fault.stall("Half"))
    with PiSession(**endpoint | {"provider": server.provider}, key="dan") as session:

        def kill(event):
            if event.type == "text_delta":
                os.kill(session.state["worker_pid"], signal.SIGKILL)

        with pytest.raises(BridgeError):
            session.run("Go.", on_event=kill)
        assert len(server.requests) == 3 and session.run("Other.").text == "Fine."


def test_another_place_is_refused_and_nothing_is_lost(pool, tmp_path):
    with pool.session(key="eve", workspace=FILES) as session:
        session.run("$echo 1 >> a")
    with pool.session(key="here") as session:
        session.run("Hi")
    for key, place, words in [
        ("eve", {"workspace": Workspace()}, "another workspace"),
        ("eve", {}, "its own workspace"),
        ("here", {"cwd": tmp_path.parent}, f"the cwd {tmp_path}"),
    ]:
        with pytest.raises(JournalError, match=words):
            pool.session(key=key, **place)
    with pool.session(key="eve", workspace=FILES) as session:
        assert session.exec("cat a").output == "0\n1\n" and len(session.messages) == 4


def test_it_keeps_the_sandbox_that_it_began_with(pool, tmp_path_factory):
    needs("bwrap")
    outside = tmp_path_factory.mktemp("outside") / "file"
    pool.session(key="ida", workspace=FILES, sandbox=Bubblewrap()).close()
    with pool.session(key="ida", workspace=FILES) as session:
        session.run(f"$echo 1 >> a; echo 1 > {outside}")
        assert session.exec("cat a").output == "0\n1\n" and not outside.exists()
    pool.session(key="jo", sandbox=Bubblewrap()).close()
    with pytest.raises(JournalError, match="began with the sandbox Bubblewrap"):
        pool.session(key="jo")


def test_its_log_holds_no_secret(pool, endpoint):
    with pool.session(key="kim", secrets={"DEPLOY_KEY": "hunter2"}) as session:
        session.run("$echo $DEPLOY_KEY hunter2")
    [log] = endpoint["journal"].glob("sessions/*")
    assert b"[secret:DEPLOY_KEY" in log.read_bytes() and b"hunter2" not in log.read_bytes()


def test_a_run_of_a_kept_session_is_a_whole_run(scripted, endpoint):
    """A fallback, `on_stop`, a run's own limits and an abandoned stream all reach the log and the bill."""
    down = scripted(lambda request: Fault(503))
    spare = scripted(["One.", "Two.", Call("bash", {"command": "true"}), Fault.stall("Half")])
    options = endpoint | {"provider": down.provider, "key": "lee", "retries": 0}
    options["fallback"] = [(spare.provider, endpoint["model"])]
    with PiSession(**options, on_stop=lambda result: "Again." if result.text == "One." else None) as session:
        assert session.run("Go.").text == "Two."
        assert session.run("More.", limits=Limits(turns=1)).stop_reason == "turn_limit"
        with session.send_stream("Last.") as stream:
            next(event for event in stream if event.type == "text_delta")
        assert stream.result.stop_reason == "aborted"
        messages, usage = session.messages, session.state["usage"]
    with PiSession(**options) as session:
        assert (session.messages, session.state["usage"]) == (messages, usage) and usage["cost"] >= 0.3


def test_lost_files_and_an_older_log_are_noticed(pool, endpoint, tmp_path):
    with pool.session(key="fay", workspace=FILES) as session:
        session.run("Hi")
    [log] = endpoint["journal"].glob("sessions/*")
    older = log.read_bytes()
    with pool.session(key="fay", workspace=FILES) as session:
        session.run("$echo 1 >> a")
    newer = log.read_bytes()
    for content, words in [(older, "newer than this copy"), (newer.replace(b"echo", b"ohce"), "damaged")]:
        log.write_bytes(content)
        with pytest.raises(JournalError, match=words):
            pool.session(key="fay", workspace=FILES)
    log.write_bytes(newer + b'{"torn')
    pool.session(key="fay", workspace=FILES).close()
    [files] = [each for each in paused_environments() if "'fay'" in each.key]
    remove(files.path)
    with pytest.raises(WorkspaceError, match="were removed"):
        pool.session(key="fay", workspace=FILES)
    assert len(Journal(endpoint["journal"]).sessions.read("fay").messages) == 6
    assert not any("'fay'" in each.key for each in paused_environments())


def test_a_budget_caps_the_whole_life_and_counts_for_the_pool(server, endpoint, tmp_path):
    with PiSession(**endpoint, cwd=tmp_path, key="gil", budget=0.2) as session:
        assert session.run("One").ok
    with PiPool(**endpoint, workers=1, cwd=tmp_path) as pool:
        assert pool.statistics().cost == pytest.approx(0.1)
        with pool.session(key="gil", budget=0.2) as session:
            assert [session.run("More").stop_reason for _ in "ab"] == ["stop", "budget_exhausted"]
        with pool.session(budget=0.1) as session:
            assert [session.run("More").stop_reason for _ in "ab"] == ["stop", "budget_exhausted"]
        assert (len(server.requests), pool.statistics().cost) == (3, pytest.approx(0.3))
        with pytest.raises(ValueError, match="price"):
            pool.session(key="free", model=server.model, budget=1)
    assert len(list(endpoint["journal"].glob("sessions/*"))) == 1


@pytest.mark.parametrize(("backend", "api"), [("trio", pi_bridge), ("asyncio", aio)])
def test_it_is_kept_when_awaited(endpoint, tmp_path, backend, api):
    async def main():
        async with api.open_session(**endpoint, key="hal", workspace=FILES) as session:
            await session.run("$echo 1 >> a")
        async with api.open_pool(**endpoint, workers=1) as pool:
            async with pool.session(key="hal", workspace=FILES) as session:
                assert (await session.run("Hi")).text == "$echo 1 >> a / Hi"
                assert (await session.exec("cat a")).output == "0\n1\n"
            Journal(endpoint["journal"]).sessions.discard("hal")

    anyio.run(main, backend=backend)


def test_a_key_and_a_journal_need_each_other(tmp_path):
    for options, words in [
        ({"key": "a"}, "key needs a journal"),
        ({"journal": tmp_path}, "journal needs a key"),
        ({"journal": tmp_path, "key": "a", "persist": True}, "key or persist"),
    ]:
        with pytest.raises(ValueError, match=words):
            PiSession(Provider("http://127.0.0.1:9/v1"), "m", **options)


def test_a_stored_sample_opens(endpoint):
    shutil.copytree(SAMPLE, endpoint["journal"])
    with PiSession(**endpoint, key="sample", tools=[]) as session:
        assert session.run("Three").text == "One / Two / Three"
        assert session.state["usage"]["cost"] == pytest.approx(0.3)
