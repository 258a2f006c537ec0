import threading

import psutil
import pytest

from pi_bridge import Confined, Host, Limits, Model, Provider, batch, tool
from pi_bridge.batch._store.folder import safe_name
from pi_bridge.testing import Call, Fault, Reply
from tests.batch.support import by_id, lines, numbered, run_the_prompt
from tests.support import Sleepers, wait_until


def test_set_up_agent_and_hidden_check_in_turn(scripted, run):
    row = {
        "id": "HumanEval/0",
        "prompt": "cat given prepared; ls; echo made > made",
        "files": {"given": "a\n"},
        "setup": "echo b > prepared",
        "check_files": {"tests/hidden.sh": "cat made"},
        "check": "sh tests/hidden.sh",
        "level": 3,
    }
    done = run([row], scripted(run_the_prompt))
    [record] = done.results
    assert (record.id, record.passed, record.metadata) == ("HumanEval/0", True, {"level": 3})
    assert (record.text.split(), record.turns, record.usage.cost) == (["a", "b", "given", "prepared"], 2, 2)
    kept = done.artefacts(record)
    assert [message["role"] for message in kept.messages] == ["user", "assistant", "tool_result", "assistant"]
    assert kept.check_output == "made\n"
    assert kept.diff.count("diff --git") == 1 and "+made" in kept.diff
    assert batch.load(done.folders[0]).results == done.results


def test_every_check_of_a_task_must_pass(scripted, run):
    checks = {
        "none": {},
        "expected": {"expect": 42},
        "accent_apart": {"expect": "cafe\u0301"},
        "unexpected": {"expect": "43", "check": "true"},
        "failing": {"expect": "42", "check": "exit 3"},
    }
    done = run(
        [{"id": name, "prompt": "?", **checks[name]} for name in checks], scripted(["Voilà 42, café."])
    )
    found = by_id(done.results)
    assert [found[name].passed for name in checks] == [None, True, True, False, False]
    assert found["failing"].check_exit_code == 3


def test_hidden_files_are_not_written_through_the_agents_links(scripted, run, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "a").write_text("mine")
    row = {
        "prompt": f"ln -s {outside}/a soft; ln {outside}/a hard; ln -s {outside} folder",
        "check_files": dict.fromkeys(["soft", "hard", "folder/a"], "x"),
        "check": 'test "$(cat soft hard folder/a)" = xxx',
    }
    assert run([row], scripted(run_the_prompt)).summary.passed == 1
    assert (outside / "a").read_text() == "mine"


def test_an_agent_that_removes_its_folder_fails(scripted, run):
    server = scripted(run_the_prompt)  # in a sandbox, the folder is a mount point
    done = run([{"prompt": 'rm -r "$PWD"', "check": "test -f answer"}], server, sandbox=Host())
    assert [record.passed for record in done.results] == [False]


def test_a_check_has_a_time_limit_bounded_output_and_leaves_nothing(scripted, run):
    sleepers = Sleepers()
    check = f"setsid {sleepers.command} & "
    check += "head -c 5000000 /dev/zero | tr '\\0' x; sleep 600"
    done = run([{"prompt": "p", "check": check, "check_seconds": 1.5}], scripted(["Done."]))
    [record] = done.results
    assert (record.passed, record.check_timed_out) == (False, True)
    output = done.artefacts(record).check_output
    assert len(output) < 2_000_000 and output.endswith("stopped after 1.5 seconds.")
    assert not sleepers.running()


def test_an_agent_that_reaches_a_limit_is_graded_on_what_it_did(scripted, run):
    server = scripted(lambda _: Call("bash", {"command": "echo x >> log"}))
    done = run([{"prompt": "p", "check": "test -s log"}], server, limits=Limits(turns=2))
    [record] = done.results
    assert (record.stop_reason, record.passed, record.usage.cost) == ("turn_limit", True, 2)
    assert done.artefacts(record).diff.endswith("+x\n+x\n")


def test_own_tools_and_a_python_check(scripted, run):
    @tool
    def look_up() -> str:
        """The number."""
        return "7"

    def check(row, result, folder):
        if row["id"] == "raises":
            raise KeyError("no such column")
        return None if row["id"] == "silent" else result.text == row["answer"] == (folder / "n").read_text()

    answers = {"right": "7", "wrong": "8", "raises": "", "silent": ""}
    rows = [{"id": name, "prompt": "p", "answer": answers[name], "files": {"n": "7"}} for name in answers]
    server = scripted(lambda request: request.messages[-1]["content"] if request.turn else Call("look_up"))
    done = run(rows, server, custom_tools=[look_up], check=check)
    assert {record.id: record.passed for record in done.results} == {"right": True, "wrong": False}
    broken = by_id(done.errors)
    assert "no such column" in broken["raises"].error and "returned None" in broken["silent"].error
    assert broken["raises"].usage.cost == 2


def test_infrastructure_errors_are_not_scored_and_run_again(scripted, run, tmp_path):
    mended = tmp_path / "mended"

    def answer(request):
        if request.turn == 0:
            return Call("bash", {"command": "true"})
        return Fault(500, retry_after=0) if request.prompt == "Task 1" and not mended.exists() else "yes"

    server, rows = scripted(answer), numbered(3, expect="yes")
    rows[2]["setup"] = f"ls {mended}"
    sandbox = Confined(read=[tmp_path])
    done = run(rows, server, retries=0, sandbox=sandbox)
    errors = by_id(done.errors)
    assert list(by_id(done.results)) == ["t0"]
    assert (errors["t1"].stop_reason, errors["t1"].usage.cost) == ("error", 1)
    assert errors["t2"].stop_reason == "setup_failed" and "No such file" in errors["t2"].error

    mended.touch()
    server.requests.clear()
    assert run(rows, server, sandbox=sandbox).summary.passed == 3
    assert {request.prompt for request in server.requests} == {"Task 1", "Task 2"}


def test_resuming_pays_only_for_what_is_new_and_refuses_what_has_changed(scripted, run):
    server, rows = scripted(["Done."]), numbered(3, check="true")
    run(rows, server, first=2)
    done = run(rows[::-1], server, samples=2)
    assert sorted(record.key for record in done.results) == [(f"t{n}", k) for n in range(3) for k in (0, 1)]
    with pytest.raises(ValueError, match="scripted.*other"):
        run(rows, server, Model("other", "completion"))
    with pytest.raises(ValueError, match="'t0' has changed .* differs in check"):
        run([{**rows[0], "check": "false"}], server)
    assert len(server.requests) == 6


def test_shards_cover_each_task_once_in_any_order(scripted, run, tmp_path):
    server, rows = scripted(["Done."]), numbered(10)
    run(rows, server, out=tmp_path / "1", shard=(1, 2))
    run(rows[::-1], server, out=tmp_path / "2", shard=(2, 2))
    assert 0 < len(batch.load(tmp_path / "1").results) < 10
    assert len(batch.load(tmp_path / "1", tmp_path / "2").results) == len(server.requests) == 10


def test_the_budget_counts_across_resumes(scripted, run):
    server, rows = scripted([Call("bash", {"command": "true"}), "Done."]), numbered(50)
    for budget, results, cost in [(3, 1, 3), (3, 1, 3), (7.5, 4, 8)]:
        done = run(rows, server, budget=budget, sessions_per_worker=1)
        assert (len(done.results), done.summary.cost, len(server.requests)) == (results, cost, cost)
    assert [error.stop_reason for error in done.errors] == ["budget_exhausted"] * 2


def test_a_budget_needs_a_price(scripted, run, out):
    server = scripted(["Done."])
    with pytest.raises(ValueError, match="price"):
        run(numbered(1), server, server.model, budget=1)
    assert not server.requests


def test_rejected_credentials_stop_the_run_and_the_key_is_not_written(scripted, out):
    key = "sk-0123456789abcdefghijklmnop"
    server = scripted(lambda _: Fault(401, f"Incorrect API key: {key}"))
    with pytest.raises(batch.RunStoppedError, match="rejected the credentials") as caught:
        batch.run(numbered(100), out, Provider(server.provider.base_url, key), server.model, workers=2)
    assert len(server.requests) <= 2
    assert lines(out / "errors.jsonl") and not lines(out / "results.jsonl")
    assert key not in str(caught.value) + "".join(
        path.read_text() for path in out.rglob("*") if path.is_file()
    )


def test_commands_get_a_minimal_environment_and_what_is_passed(scripted, run, monkeypatch):
    for name in ("MY_KEY", "MY_SECRET", "MY_PASSED"):
        monkeypatch.setenv(name, f"value-of-{name}")
    server = scripted(run_the_prompt)
    row = {"prompt": "cat seen; env", "setup": "env > seen", "check": "env"}
    done = run([row], server, api_key_env="MY_KEY", pass_env=["MY_PASSED"])
    seen = done.results[0].text + done.artefacts(done.results[0]).check_output
    assert seen.count("value-of-") == seen.count("value-of-MY_PASSED") == seen.count("\nPATH=") == 3
    assert server.requests[0].headers["authorization"] == "Bearer value-of-MY_KEY"


def test_a_full_disk_stops_the_run_and_what_was_recorded_stands(scripted, run, out):
    (full := out / "tasks" / safe_name("t2", 0) / "transcript.jsonl").parent.mkdir(parents=True)
    full.symlink_to("/dev/full")
    if not full.exists():
        pytest.skip("needs /dev/full")
    server = scripted(["Done."])
    with pytest.raises(batch.RecordingError, match="No space left on device"):
        run(numbered(6), server, sessions_per_worker=1)
    assert [line["id"] for line in lines(out / "results.jsonl")] == ["t0", "t1"]
    assert len(server.requests) == 3
    full.unlink()
    assert len(run(numbered(6), server).results) == 6


def test_an_endpoint_that_takes_8_requests_when_64_are_allowed(scripted, run):
    room, refused = threading.Semaphore(8), []

    def answer(request):
        if not room.acquire(blocking=False):
            refused.append(request)
            return Fault(429)
        threading.Event().wait(0.2)  # the model at work
        room.release()
        return "Done."

    done = run(numbered(120), scripted(answer), sessions_per_worker=64)
    assert (len(done.results), done.errors) == (120, [])
    assert len(refused) <= 100


def test_two_runs_cannot_write_one_folder(scripted, run):
    go = threading.Event()
    server = scripted(lambda _: Reply(str(go.wait(60))))
    first = threading.Thread(target=run, args=(numbered(1), server))
    first.start()
    try:
        wait_until(lambda: server.requests)
        with pytest.raises(ValueError, match="Another run is writing"):
            run(numbered(1), server)
    finally:
        go.set()
        first.join()
    assert len(server.requests) == 1


async def later(*_):
    return True


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"samples": 0}, "samples"),
        ({"first": -1}, "first"),
        ({"shard": (0, 2)}, "shard"),
        ({"budget": float("nan")}, "budget"),
        ({"workers": 0}, "workers"),
        ({"pass_env": "PATH"}, "pass_env"),
        ({"check": later}, "check"),
        ({"check": lambda result: True}, "three arguments"),
        ({"cwd": "."}, "cwd"),
        ({"tool": []}, "tool"),
    ],
)
def test_a_wrong_option_is_named_before_anything_is_written(scripted, run, out, options, named):
    with pytest.raises((TypeError, ValueError), match=named):
        run(numbered(1), scripted(["Done."]), **options)
    assert not out.exists()


@pytest.mark.parametrize("size", [{}, {"concurrency": 64}])
def test_one_sample_starts_one_worker(scripted, out, size):
    def workers():
        return {child.pid for child in psutil.Process().children() if "main.js" in str(child.cmdline())}

    others = workers()
    server = scripted(lambda _: str(len(workers() - others)))
    assert batch.run(["Count."], out, server.provider, server.model, **size).results[0].text == "1"
