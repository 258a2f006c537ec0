"""Many tasks at once, and few descriptors."""

import os

from pi_bridge import PiPool
from tests.supervision.helpers import bash


def test_hundreds_of_tasks_start_at_once_on_one_worker(scripted):
    server = scripted(lambda request: request.messages[-1]["content"] if request.turn else bash("echo ran"))
    with PiPool(server.provider, server.model, 1, 400) as pool:
        results = list(pool.map(["go"] * 400))
        assert pool.statistics().restarts == 0
    assert {(result.text.strip(), result.recoveries) for result in results} == {("ran", 0)}


def test_a_pool_refuses_what_its_descriptors_cannot_carry_and_carries_the_rest(program, scripted):
    code = """
        for shape in ((1, 49), (49, 1)):
            try:
                PiPool(provider, model, *shape)
            except ValueError as error:
                print(error)
        with PiPool(provider, model, 1, 48) as pool:
            print({result.messages[2]["content"].strip() for result in pool.map(["go"] * 48)})
            sessions = [pool.session() for _ in range(48)]
            try:
                pool.session()
            except PiError as error:
                print(error)
            print(sessions[0].exec("echo alive").output.strip())
    """
    together = "touch began.$$; until set -- began.*; [ $# -ge 48 ]; do sleep 0.2; done; echo ran"
    process = program(code, scripted([bash(together), "done"]), ulimit="-n 256")
    output, errors = process.communicate()
    assert not errors
    sessions, workers, results, extra, after = output.splitlines()
    assert sessions.startswith("sessions_per_worker must be at most 48")
    assert workers.startswith("workers must be at most 48")
    assert results == "{'ran'}"
    assert "descriptors for 48 sessions" in extra
    assert after == "alive"


def test_a_program_that_runs_out_of_descriptors_keeps_its_sessions(program, scripted, temp):
    code = """
        with PiPool(provider, model, 1) as pool:
            kept, closed = pool.session(), pool.session()
            closed.exec("true")
            hoard = []
            try:
                while True:
                    hoard.append(os.open(".", os.O_RDONLY))
            except OSError:
                closed.close()
            try:
                PiSession(provider, model)
            except SetupError as error:
                print("Too many open files" in str(error) or error)
            for descriptor in hoard:
                os.close(descriptor)
            print(kept.run("go").text)
    """
    assert program(code, scripted(["done"]), ulimit="-n 256").communicate() == ("True\ndone\n", "")
    assert not os.listdir(temp)
