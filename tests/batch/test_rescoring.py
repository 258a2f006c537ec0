"""Scoring stored work again, and proving tasks with their references."""

import json

import pytest

from pi_bridge import Confined, batch
from pi_bridge.cli import main
from pi_bridge.testing import Call
from tests.batch.support import by_id, lines, run_commands


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_stored_work_is_graded_with_todays_checks(scripted, run, out, tmp_path, capsys):
    (log := tmp_path / "log").mkdir()
    sandbox = Confined(write=[log])
    rows = {
        "diff": {
            "prompt": "cat made > copy; chmod +x copy; rm old",
            "setup": "echo 1 > made",
            "files": {"old": ""},
        },
        "answer": {
            "prompt": "true",
            "setup": f"echo >> {log}/setups",
            "check": None,
            "expect": "Finished",
        },
        "ignored": {"prompt": "touch build", "files": {".gitignore": "build"}, "check": "test -f build"},
        "service": {"prompt": "sleep 600 > /dev/null 2>&1 &", "check": "true"},
        "broken": {"prompt": "true", "check": "true"},
    }
    tasks, server = tmp_path / "tasks.jsonl", scripted(run_commands)

    def save():
        return write_rows(
            tasks, [{"id": name, "check": "echo no; false", **row} for name, row in rows.items()]
        )

    assert run(save(), server, sandbox=sandbox).summary.passed == 3
    rows["diff"]["check"] = "test -x copy -a ! -e old && cmp made copy"
    rows["answer"]["expect"] = "Done"
    rows["broken"]["check"] = "no_cargo test"
    with pytest.raises(batch.RunFolderError, match="pi-bridge score"):
        run(save(), server, sandbox=sandbox)

    assert main(["score", str(out), "--sandbox-write", str(log)]) == 1
    assert "ignored: its work is more than its diff: the diff leaves out: build" in capsys.readouterr().err
    done = batch.load(out)
    found = by_id(done.results)
    assert (done.summary.passed, len(lines(out / "results.jsonl")), len(server.requests)) == (5, 5, 10)
    assert [(each.passed, each.check_output) for each in found["diff"].earlier_scores] == [(False, "no\n")]
    assert (found["diff"].usage.cost, done.artefacts(found["diff"]).check_output) == (2, "")
    assert (log / "setups").read_text() == "\n"
    assert "processes running" in found["service"].not_rescored and "no_cargo" in found["broken"].not_rescored

    rows["broken"]["check"] = "true"
    assert by_id(batch.score(out, save(), ids=["broken"], sandbox=sandbox).results)["broken"].warnings == []
    assert len(run(tasks, server, sandbox=sandbox).results) == 5 and len(server.requests) == 10
    rows["diff"]["prompt"] = "other"
    with pytest.raises(batch.RunFolderError, match="differs .* in prompt"):
        batch.score(out, save(), sandbox=sandbox)


def test_a_part_that_is_scored_in_another_way_shows_as_mixed_settings(scripted, run, out, capsys):
    rows = [{"id": name, "prompt": "p", "expect": "Done"} for name in "ab"]
    run(rows, scripted(["Done."]))
    for ids, passed, mixed in ((["a"], 1, True), (["a", "b"], 0, False)):
        batch.print_report([done := batch.score(out, rows, ids=ids, match="exact")])
        assert (done.summary.passed, "Mixed settings" in capsys.readouterr().out) == (passed, mixed)


def test_a_python_check_and_a_judge_can_be_added_later(scripted, run, out):
    def answer(request):
        judging = request.body["model"] == "judge"
        return Call("final_answer", {"reason": "Fine.", "score": 1}) if judging else run_commands(request)

    rows, server = [{"prompt": "echo 3 > a", "rubric": "Is it fine?", "level": 4}], scripted(answer)
    run(rows, server)

    def check(row, result, folder):
        return int((folder / "a").read_text()) * len(result.messages) / row["level"]

    done = batch.score(out, rows, check=check, judge="judge", workers=1)
    [record] = done.results
    assert (record.scores, record.judge_usage.cost, done.summary.cost) == ({"score": 3, "judge": 1}, 1, 3)
    with pytest.raises(batch.InputError, match="Python check"):
        batch.score(out, rows)


def test_verify_lists_the_unsound_tasks(tmp_path, capsys):
    rows = {
        "sound": {"solve_files": {"a": "1"}, "solve": "cp a b", "check": "test -f b"},
        "answer": {"solve": "echo 7", "expect": 7},
        "fails": {"solve": "true", "check": "echo not there; test -f b"},
        "crashes": {"solve": "exit 3", "check": "false"},
        "trivial": {"solve": "true", "check": "true"},
        "bare": {"check": "false"},
        "unchecked": {"rubric": "Good?"},
    }
    rows = [{"id": name, "prompt": "p", **row} for name, row in rows.items()]
    found = batch.verify(rows)
    assert [(problem.id, problem.kind, problem.output) for problem in found.problems] == [
        ("fails", "reference fails", "not there"),
        ("crashes", "reference fails", "setup_failed: solve exited with 3"),
        ("trivial", "passes with no agent", ""),
    ]
    assert (found.without_reference, found.unchecked) == (["bare"], ["unchecked"])
    tasks = str(write_rows(tmp_path / "tasks.jsonl", rows))
    assert (main(["verify", tasks, "--first", "2"]), main(["verify", tasks, "--id", "trivial"])) == (0, 1)
    assert "trivial: passes with no agent" in capsys.readouterr().out


def test_a_run_whose_templated_references_all_fail_does_not_start(scripted, run, out, tmp_path):
    template, tried = tmp_path / "template.toml", tmp_path / "tried"
    tried.touch()
    template.write_text(
        f'prompt = "true"\nsolve = "echo >> {tried} || :"\ncheck = "python3 -c {{{{ code }}}}"'
    )
    rows, server = [{"code": f"import no_numpy_{number}"} for number in range(4)], scripted(["Done."])
    with pytest.raises(batch.InputError, match="(?s)verify=False.*No module named 'no_numpy_0'"):
        run(rows, server, template=template, sandbox=Confined(write=[tried]))
    assert (tried.read_text(), server.requests, out.exists()) == ("\n" * 3, [], False)
    assert run([rows[0], {"code": "pass"}], server, template=template).summary.passed == 1
