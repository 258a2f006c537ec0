"""A user's own sandbox, beyond the suite: classes that fail, a killed Python, event loops and the command."""

import asyncio
import itertools
import json
import os
import subprocess
import sys
import threading
import time

import pytest

from pi_bridge import Environment, ExecError, SetupError, Task, Workspace, aio, batch
from pi_bridge.cli import main
from pi_bridge.environment import paused_environments
from tests.batch.support import run_the_prompt
from tests.sandbox.helpers import order, running, sleeper
from tests.sandbox.services import Complete, Minimal
from tests.support import ROOT, wait_until

WORKSPACE = Workspace(files={"a": "old\n"})


@pytest.fixture
def log(tmp_path):
    return tmp_path / "log"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PI_BRIDGE_HOME", str(tmp_path / "home"))


def variant(log, base=Minimal, **members):
    return type("Mine", (base,), members)(log)


def fail(*_):
    raise ConnectionError("quota exceeded")


async def hang(*_):
    await asyncio.Event().wait()


@pytest.mark.parametrize(
    ("members", "message", "events"),
    [
        ({"start": fail}, "Mine.start raised ConnectionError: quota exceeded", []),
        ({"start": lambda _: sys.exit(3)}, "Mine.start raised .*SystemExit", []),
        ({"start": hang, "start_timeout": 0.1}, "Mine.start did not return in 0.1 seconds", []),
        ({"pause": fail}, "both pause and resume", []),
        ({"exec": fail}, "Mine.exec raised ConnectionError", ["start", "stop"]),
        ({"exec": hang, "call_timeout": 0.1}, "Mine.exec did not return.*call_timeout", ["start", "stop"]),
        ({"exec": lambda *_: "text"}, r"must return \(exit_code, text\), not 'text'", ["start", "stop"]),
        ({"exec": lambda *_: (125, "no such pod")}, "status 125.*no such pod", ["start", "stop"]),
        ({"workdir": "/dev/null/app"}, "no working folder.*Not a directory", ["start", "stop"]),
    ],
)
def test_one_that_cannot_start_says_why_and_is_stopped(log, members, message, events):
    sandbox = variant(log, **members)
    with pytest.raises(SetupError, match=message):
        Environment(workspace=WORKSPACE, sandbox=sandbox)
    assert sandbox.events() == events


def test_one_that_starts_too_late_is_stopped(log):
    go = threading.Event()
    sandbox = variant(log, start=lambda self: go.wait() and Minimal.start(self), start_timeout=0.1)
    with pytest.raises(SetupError, match="start_timeout"):
        Environment(sandbox=sandbox)
    go.set()
    wait_until(lambda: sandbox.events() == ["start", "stop"])


def test_one_whose_opening_is_cancelled_is_stopped(log):
    async def start(self):
        handle = Minimal.start(self)
        await asyncio.sleep(0.3)
        return handle

    async def program():
        async def work():
            async with aio.open_environment(sandbox=sandbox):
                await hang()

        task = asyncio.create_task(work())
        while not sandbox.events():
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])

    sandbox = variant(log, start=start)
    asyncio.run(program())
    assert sandbox.events() == ["start", "stop"]


def test_under_asyncio_its_methods_run_on_the_programs_own_loop(log):
    async def start(self):
        loops.append(asyncio.get_running_loop())

    async def program():
        async with aio.open_environment(sandbox=variant(log, start=start)) as env:
            assert (await env.exec("echo hi")).output == "hi\n"
        return asyncio.get_running_loop()

    loops = []
    assert [asyncio.run(program())] == loops


def test_output_that_a_service_cuts_is_an_error_and_not_a_short_file(log):
    def exec(self, handle, command):
        code, text = Minimal.exec(self, handle, command)
        return code, text if len(text) < 20_000 else f"{text[:9000]}\n[truncated]\n{text[-9000:]}"

    with Environment(sandbox=variant(log, exec=exec)) as env:
        env.exec("seq 50000 >numbers")
        with pytest.raises(ExecError, match="whole and unchanged"):
            env.download("numbers")


def test_a_service_that_is_slow_and_repeats_calls_changes_nothing(log):
    def exec(self, handle, command):
        time.sleep(0.3 * ("pb_launch '" in command))
        Minimal.exec(self, handle, command)
        return Minimal.exec(self, handle, command)

    with Environment(sandbox=variant(log, exec=exec), baseline=False) as env:
        assert env.exec("echo once >>a; cat a", timeout=0.29).output == "once\n"


def test_a_command_that_never_stops_printing_is_stopped_and_little_of_it_travels(log):
    def exec(self, handle, command):
        next(calls)
        return Minimal.exec(self, handle, command)

    calls = itertools.count()
    with Environment(sandbox=variant(log, exec=exec), baseline=False) as env:
        result = env.exec("yes 0123456789")
        assert result.exit_code and "printed more than" in result.output[-100:]
    assert next(calls) < 20


def breaking(log):
    """Its service goes away for a moment, once the agent has made a file."""

    def exec(self, handle, command):
        if (sign := log.with_name("broken")).exists():
            sign.unlink()
            fail()
        return Minimal.exec(self, handle, command)

    return variant(log, exec=exec), f"{sleeper()} & touch {log.with_name('broken')}; sleep 600"


def test_a_failure_stops_the_agent_and_ends_what_ran(pool, log):
    sandbox, command = breaking(log)
    result = pool.run(Task(order("bash", command=command), sandbox=sandbox, tools=["bash"]))
    assert (result.stop_reason, result.turns) == ("error", 1)
    assert "Mine.exec raised ConnectionError: quota exceeded" in result.error
    assert sandbox.events() == ["start", "stop"]
    assert not running(command.split(" &")[0])


def test_one_that_has_died_and_only_gives_an_exit_code_stops_the_agent(pool, log):
    def exec(self, handle, command):
        if not sign.exists():
            return Minimal.exec(self, handle, command)
        noticed.touch()
        return 125, "no such pod"

    sign, noticed = log.with_name("dead"), log.with_name("noticed")
    prompt = order("bash", command=f"touch {sign}; until test -f {noticed}; do sleep 0.05; done")
    result = pool.run(Task(prompt, sandbox=variant(log, exec=exec), tools=["bash"]))
    assert (result.stop_reason, result.turns) == ("error", 1)
    assert "no such pod" in result.error


def test_a_failure_is_never_scored(scripted, log, tmp_path):
    (sandbox, command), server = breaking(log), scripted(run_the_prompt)
    rows = [{"prompt": command, "check": "true"}]
    done = batch.run(rows, tmp_path / "out", server.provider, server.model, sandbox=sandbox, workers=1)
    assert not done.results
    assert "quota exceeded" in done.errors[0].error
    assert sandbox.events().count("start") == sandbox.events().count("stop")


def test_the_command_takes_module_and_class(scripted, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    server = scripted(run_the_prompt)
    row = {"prompt": "echo new >a", "files": {"a": "old"}, "check": "grep new a && pwd | grep '[.]work/'"}
    (tmp_path / "tasks.jsonl").write_text(json.dumps(row))
    run = ["run", "tasks.jsonl", "--out", "out", "--base-url", server.provider.base_url, "--model", "m"]
    for wrong, cause in (
        ("docker", "MODULE:CLASS"),
        ("json:Mine", "cannot load"),
        ("builtins:dict", "not a"),
    ):
        assert main([*run, "--sandbox", wrong]) == 2
        assert cause in capsys.readouterr().err
    assert main([*run, "--workers", "1", "--sandbox", "tests.sandbox.services:Minimal"]) == 0
    assert batch.load("out").results[0].passed


OWNER = """
import os, sys
from pathlib import Path
from pi_bridge import Environment, Workspace
from tests.sandbox.services import Complete

class Mine(Complete):
    def pause(self, handle):
        assert os.environ["SERVICE_KEY"]
        super().pause(handle)

log, key, command = sys.argv[1:]
Environment(workspace=Workspace(files={"a": "old"}), sandbox=Mine(Path(log)), key=key or None).exec(command)
"""


@pytest.mark.parametrize(("key", "ending"), [("", "stop"), ("sample", "pause")])
def test_a_killed_python_stops_or_pauses_one_of_its_main_script(log, home, key, ending):
    sandbox, command = variant(log, Complete), sleeper()
    arguments = [sys.executable, "-c", OWNER, log, key, f"echo new >a; {command}"]
    with subprocess.Popen(arguments, cwd=ROOT, env=os.environ | {"SERVICE_KEY": "k"}) as owner:
        try:
            wait_until(lambda: running(command))
        finally:
            owner.kill()
    wait_until(lambda: sandbox.events() == ["start", ending])
    assert not running(command)
    if key:
        with Environment(workspace=WORKSPACE, sandbox=sandbox, key=key) as env:
            assert env.resumed and "+new" in env.diff()
            env.discard()
        assert sandbox.events()[2:] == ["resume", "stop"]


def test_a_paused_one_outlasts_an_outage_is_replaced_if_gone_and_can_be_removed(log, home, tmp_path):
    options = {"workspace": WORKSPACE, "key": "sample"}
    sandbox = variant(log, Complete, workdir=str(tmp_path / "app"))
    Environment(sandbox=sandbox, **options).close()
    with pytest.raises(ExecError, match="Mine.resume raised"):
        Environment(sandbox=variant(log, Complete, resume=fail), **options)
    with pytest.raises(SetupError, match="began in Mine. Give that again"):
        Environment(**options)
    with Environment(sandbox=sandbox, **options) as env:
        assert env.resumed

    sandbox.note("stop", log.read_text().split()[1])
    with Environment(sandbox=sandbox, **options) as env:
        assert not env.resumed
    [paused] = paused_environments()
    paused.remove()
    assert sandbox.events()[-3:] == ["start", "pause", "stop"]
