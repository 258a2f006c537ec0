"""Ctrl-C, exit, dropped objects and child processes: each a user's script in a process of its own."""

import gc
import os
import signal

import pytest

from pi_bridge import PiPool, PiSession
from pi_bridge.testing import Call
from tests.supervision.helpers import WORKERS, bash, pids_in, wait_gone
from tests.support import alive, wait_until

BUSY = bash(f"echo {WORKERS} >> pids; setsid sleep 600 & echo $! >> pids; echo $$ >> pids; sleep 600")


def press_ctrl_c(process):
    """A terminal signals the whole process group."""
    os.killpg(process.pid, signal.SIGINT)


def test_ctrl_c_aborts_a_blocking_send_and_the_session_goes_on(program, scripted, tmp_path):
    code = """
        with PiSession(provider, model) as session:
            try:
                session.send("one")
            except KeyboardInterrupt:
                print(session.state["is_streaming"]), input()
            print(session.run("two").text)
    """
    process = program(code, scripted([BUSY, "second"]))
    _, _, command = pids_in(tmp_path / "pids", 3)
    press_ctrl_c(process)
    assert process.stdout.readline() == "False\n"
    assert not alive(command)
    assert process.communicate("\n") == ("second\n", "")


def test_ctrl_c_at_any_moment_leaves_the_session_usable(program, scripted):
    code = """
        import random
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        random.seed(0)
        with PiSession(provider, model) as session:
            session.send("warm up")
            for round in range(40):
                try:
                    signal.setitimer(signal.ITIMER_REAL, 10 ** random.uniform(-5, -1.5))
                    while True:
                        session.send("interrupted")
                except KeyboardInterrupt:
                    assert session.run(str(round)).text == str(round)
    """
    process = program(code, scripted(lambda request: request.messages[-1]["content"]))
    assert process.communicate(timeout=60) == ("", "")


@pytest.mark.parametrize(
    "code",
    [
        """
        with PiPool(provider, model, 1) as pool:
            list(pool.map(["go"] * 100))
        """,
        """
        with PiPool(provider, model, 1) as pool:
            futures = [pool.submit("go") for _ in range(100)]
        """,
        """
        import trio
        async def main():
            async with open_pool(provider, model, 1) as pool:
                await pool.run("go")
        trio.run(main)
        """,
        """
        import trio
        async def spin():
            open("spinning", "w").close()
            while True:
                pass
        async def main():
            tools = [CustomTool("spin", "Spins.", {"type": "object"}, spin)]
            async with open_session(provider, model, custom_tools=tools) as session:
                await session.exec("echo $$ >> pids; sleep 600 & echo $! >> pids; echo $$ >> pids")
                await session.send("spin")
        trio.run(main)
        """,
    ],
    ids=["map", "submit", "trio", "in an async tool"],
)
def test_ctrl_c_ends_a_program_as_a_plain_keyboard_interrupt(program, scripted, tmp_path, temp, code):
    server = scripted(lambda request: Call("spin") if request.prompt == "spin" else BUSY)
    process = program(code, server)
    pids = pids_in(tmp_path / "pids", 3)
    wait_until(lambda: "spin" not in code or (tmp_path / "spinning").exists())
    press_ctrl_c(process)
    _, errors = process.communicate(timeout=20)
    assert errors.endswith("\nKeyboardInterrupt\n")
    assert "ExceptionGroup" not in errors
    assert len(server.requests) == 1
    assert not any(map(alive, pids))
    assert not os.listdir(temp)


def test_a_script_that_closes_nothing_exits_and_leaves_nothing(program, scripted, tmp_path, temp):
    code = """
        session, pool = PiSession(provider, model), PiPool(provider, model, 1)
        stream = session.send_stream("go")
        futures = [pool.submit(Task("go", workspace=Workspace(), sandbox=Host())) for _ in range(3)]
        input()
    """
    command = BUSY.arguments["command"].replace("pids", str(tmp_path / "pids"))
    process = program(code, scripted([bash(command)]))
    pids = pids_in(tmp_path / "pids", 6)
    assert process.communicate("\n", timeout=20) == ("", "")
    assert not any(map(alive, pids))
    assert not os.listdir(temp)


def test_a_dropped_session_and_a_dropped_pool_close(scripted, temp):
    server = scripted([bash("true"), "done"])
    session, pool = PiSession(server.provider, server.model), PiPool(server.provider, server.model, 1)
    pids = [int(session.exec("sleep 600 & echo $!").output), session.state["worker_pid"]]
    pids += pool.statistics().worker_pids
    assert session.run("go").ok
    future = pool.submit("go")
    del session, pool
    gc.collect()
    assert future.result().text == "done"
    wait_gone(pids)
    wait_until(lambda: not os.listdir(temp))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_children_open_their_own_sessions_and_the_parents_still_works(program, scripted, temp, method):
    code = f"""
        import multiprocessing, warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")

        def ask(prompt):
            return PiSession(provider, model).run(prompt).text

        if __name__ == "__main__":
            with PiSession(provider, model) as session:
                print(session.run("before").text)
                with multiprocessing.get_context("{method}").Pool(2) as children:
                    print(*children.map(ask, "ab"))
                print(session.run("after").text)
    """
    process = program(code, scripted(lambda request: request.messages[-1]["content"]))
    assert process.communicate() == ("before\na b\nafter\n", "")
    wait_until(lambda: not os.listdir(temp))


def test_a_forked_child_neither_uses_nor_ends_nor_keeps_the_parents_worker(program, scripted, temp):
    code = """
        import warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        session = PiSession(provider, model)
        if not os.fork():
            try:
                session.send("child")
            except SessionClosedError as error:
                print(error)
            session.close()
            sys.exit()
        os.wait()
        if os.fork():
            print(session.run("go").text, session.state["worker_pid"])
        input()
    """
    process = program(code, scripted(["done"]))
    assert "forked" in process.stdout.readline()
    answer, worker = process.stdout.readline().split()
    assert answer == "done"
    process.kill()
    wait_gone([int(worker)])
    wait_until(lambda: not os.listdir(temp))
    assert process.communicate("\n") == ("", "")


def test_a_program_that_was_suspended_does_not_take_its_worker_for_frozen(program, scripted):
    code = """
        from pi_bridge._core.workers import worker
        with PiSession(provider, model) as session:
            worker.BEAT_SECONDS = 0.05
            time.sleep(1.1)  # the beat under way ends
            session.exec(f"kill -STOP {os.getpid()}; sleep 2; kill -CONT {os.getpid()}; sleep 0.2")
            worker.BEAT_SECONDS = 1
            print(session.run("go").text)
    """
    assert program(code, scripted(["done"])).communicate() == ("done\n", "")


def test_a_forked_child_does_not_keep_a_closed_sessions_file_locked(program, scripted, tmp_path):
    code = f"""
        import warnings
        warnings.filterwarnings("ignore", "This process .* is multi-threaded")
        with PiSession(provider, model, cwd={str(tmp_path)!r}, persist=True) as first:
            first.send("go")
            file = first.state["session_file"]
            reader, writer = os.pipe()
            if not os.fork():
                os.close(writer)
                os.read(reader, 1)  # until the parent has ended
                os._exit(0)
        with PiSession(provider, model, resume=file, persist=True) as second:
            print(second.state["session_file"] == file)
    """
    assert program(code, scripted(["done"])).communicate() == ("True\n", "")
