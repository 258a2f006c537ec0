"""Agents in an environment, which outlives their workers."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from pi_bridge import (
    Bubblewrap,
    CommandPrefix,
    Confined,
    Environment,
    PiSession,
    Provider,
    SessionClosedError,
    Task,
    Workspace,
    WorkspaceError,
    open_pool,
)
from tests.sandbox.helpers import order, running, sleeper, use
from tests.support import wait_until


def bash(command):
    return order("bash", command=command)


def test_background_processes_survive_a_killed_worker_and_the_running_command_ends(pool, kind):
    service, agents, child, command = (sleeper() for _ in range(4))
    prints_later = "{ until [ -e go ]; do sleep 0.02; done; seq 100000 && %s; } &"
    with pool.environment(workspace=Workspace(), sandbox=kind) as env, ThreadPoolExecutor() as threads:
        env.exec(prints_later % service)
        assert pool.run(Task(bash(prints_later % agents), environment=env)).ok
        task = Task(bash(f"echo work >done; {child} & {command}"), environment=env)
        outcome = threads.submit(pool.run, task)
        wait_until(lambda: running(child) and running(command))
        os.kill(pool.statistics().worker_pids[0], signal.SIGKILL)
        result = outcome.result()
        assert (result.ok, result.recoveries, result.cwd) == (True, 1, env.cwd)
        assert "interrupted" in str(result.messages) and "processes have ended" not in str(result.messages)
        wait_until(lambda: not running(child) and not running(command))
        assert "+work" in env.diff()

        env.exec(": >go")
        wait_until(lambda: running(service) and running(agents))
    wait_until(lambda: not running(service) and not running(agents))


def test_several_agents_share_files_and_variables(pool, kind):
    with pool.environment(workspace=Workspace(), sandbox=kind, env={"A": "env", "B": "env"}) as env:
        tasks = [Task(bash(f"echo $A $B >{name}"), environment=env, env={"B": name}) for name in "xy"]
        assert all(result.ok for result in pool.map(tasks))
        with pool.session(environment=env) as session:
            assert use(session, "read", path="x").content == "env x\n"
            assert use(session, "grep", pattern="env y").content == "y:1: env y"
            assert session.diff() == env.diff()
        assert env.download("y") == b"env y\n"


def test_closing_it_aborts_its_agents(pool):
    command = sleeper()
    env = pool.environment(workspace=Workspace())
    session = pool.session(environment=env)
    futures = [pool.submit(Task(bash(command), environment=env)) for _ in range(2)]
    wait_until(lambda: running(command))
    env.close()
    assert [future.result().stop_reason for future in futures] == ["aborted", "aborted"]
    assert not running(command) and not env.cwd.exists()
    for late in (lambda: session.send("Hi"), lambda: pool.run(Task("Hi", environment=env))):
        with pytest.raises(SessionClosedError):
            late()
    assert pool.run("Hi").ok


def test_a_sessions_workspace_lasts_until_its_forks_close_too(server, pool, temp):
    with PiSession(server.provider, server.model, workspace=Workspace(files={"a": "old\n"})) as session:
        use(session, "write", path="a", content="new\n")
        os.kill(session.state["worker_pid"], signal.SIGKILL)
        assert "+new" in session.diff()
    assert not os.listdir(temp)

    with pool.session(workspace=Workspace(files={"a": "old\n"})) as session:
        fork = session.fork()
    with fork:
        folder = fork.exec("echo fork >a; pwd").output.strip()
        assert "+fork" in fork.diff()
    assert not os.path.exists(folder)
    with pool.session() as session, pytest.raises(WorkspaceError, match="give it a workspace"):
        session.diff()


@pytest.mark.parametrize("sandbox", [None, Confined(read=["/"])])
def test_only_context_files_inside_a_workspace_count_unless_named(pool, server, temp, sandbox):
    (above := temp.parent / "AGENTS.md").write_text("From above.")
    with Environment(workspace=Workspace(files={"AGENTS.md": "From inside."}), sandbox=sandbox) as env:
        pool.run(Task("Hi", environment=env))
        assert "From inside." in server.requests[-1].system and "above." not in server.requests[-1].system
        pool.run(Task("Hi", environment=env, context_files=[above]))
        assert "From above." in server.requests[-1].system


@pytest.mark.parametrize("other", [{"cwd": "."}, {"workspace": Workspace()}, {"sandbox": Bubblewrap()}])
def test_an_environment_is_not_combined_with_another_place(other):
    with Environment(workspace=Workspace()) as env, pytest.raises(ValueError, match="not both"):
        Task("Hi", environment=env, **other)
    with pytest.raises(TypeError, match="variables go in env"):
        Task("Hi", environment={"A": "b"})


@pytest.mark.parametrize("sandbox", [None, Confined(network=False), CommandPrefix(["env"])])
def test_an_agents_key_is_withheld_in_an_environment_that_did_not_know_it(pool, server, sandbox, monkeypatch):
    monkeypatch.setenv("THE_KEY", key := "sk-0123456789abcdef")
    with Environment(workspace=Workspace(), sandbox=sandbox) as env:
        provider = Provider(server.provider.base_url, key)
        pool.run(Task(bash('echo "[$THE_KEY]" >seen'), environment=env, provider=provider, tools=["bash"]))
        assert env.download("seen") == b"[]\n"


async def test_under_trio_with_the_pools_key_withheld(server, monkeypatch):
    monkeypatch.setenv("THE_KEY", key := "sk-0123456789abcdef")
    async with (
        open_pool(Provider(server.provider.base_url, key), server.model, 1, env={"A": "pool"}) as pool,
        pool.environment(workspace=Workspace()) as env,
    ):
        assert (await env.exec('echo "$A|$THE_KEY"')).output == "pool|\n"
        assert (await pool.run(Task(bash("echo new >a"), environment=env))).ok
        assert "+new" in await env.diff()
        with Environment(workspace=Workspace()) as foreign, pytest.raises(ValueError, match="same API"):
            await pool.run(Task("Hi", environment=foreign))
