"""What runs inside lasts as it does outside, and ends with its session however that ends."""

import os
import pickle
import signal
import subprocess
import sys

import psutil
import pytest

from pi_bridge import Confined, Limits, PiSession
from tests.sandbox.helpers import order, running, sleeper, use
from tests.support import wait_until

OWNER = """
import pickle, sys
from pi_bridge import PiSession

provider, model, sandbox, command = pickle.load(sys.stdin.buffer)
PiSession(provider, model, sandbox=sandbox).exec(command)
"""


def test_background_commands_last_until_close(agent, sandbox):
    plain, detached, neighbours = sleeper(), sleeper(), sleeper()
    session, neighbour = agent(sandbox, tools=["bash"]), agent(sandbox, tools=["bash"])
    use(session, "bash", command=f"{plain} & setsid env -i PATH=$PATH {detached} >/dev/null 2>&1 &")
    use(neighbour, "bash", command=f"{neighbours} &")
    session.send("Another send")
    wait_until(lambda: running(plain) and running(detached) and running(neighbours))
    session.close()
    wait_until(lambda: not running(plain) and not running(detached))
    assert running(neighbours)


@pytest.mark.parametrize("call", [order("read", path="pipe"), order("write", path="pipe", content="x")])
def test_abort_ends_a_tool_that_is_stuck_on_a_file(call, agent, work):
    os.mkfifo(work / "pipe")
    session = agent(Confined(), limits=Limits(seconds=0.5))
    assert session.run(call).stop_reason == "time_limit"
    assert session.exec("echo fine").output == "fine\n"


def test_nothing_survives_a_killed_worker(server, sandbox, work):
    detached = sleeper()
    with PiSession(server.provider, server.model, cwd=work, sandbox=sandbox) as session:
        session.exec(f"setsid {detached} >/dev/null 2>&1 &")
        wait_until(lambda: running(detached))
        os.kill(session.state["worker_pid"], signal.SIGKILL)
        wait_until(lambda: not running(detached))


@pytest.mark.usefixtures("temp")  # a worker that dies with its Python leaves its folder
@pytest.mark.parametrize("with_its_worker", [False, True])
def test_nothing_survives_a_killed_python(with_its_worker, server, sandbox, work):
    detached, command = sleeper(), sleeper()
    script = f"setsid env -i PATH=$PATH {detached} & {command}"
    job = pickle.dumps((server.provider, server.model, sandbox, script))
    with subprocess.Popen([sys.executable, "-c", OWNER], stdin=subprocess.PIPE, cwd=work) as owner:
        try:
            owner.stdin.write(job)
            owner.stdin.close()
            wait_until(lambda: running(detached) and running(command))
            if with_its_worker:
                # Neither gets to clean up after the other, so the sandbox has to end by itself.
                children = psutil.Process(owner.pid).children()
                (worker,) = (child for child in children if "main.js" in " ".join(child.cmdline()))
                worker.suspend()
                owner.kill()
                owner.wait()
                worker.kill()
        finally:
            owner.kill()
    wait_until(lambda: not running(detached) and not running(command))
