import csv
import json
from pathlib import Path

import pytest

from pi_bridge import batch
from pi_bridge.cli import main
from pi_bridge.testing import Call, Fault
from tests.batch.recorded import SAMPLE_RUN
from tests.batch.support import lines, numbered


def test_run_report_and_export(scripted, command, capsys):
    rows = [*numbered(2, expect="yes"), {"id": "\x1b[31m[bold]x", "prompt": "p", "expect": "no"}]
    server = scripted(["yes"])
    options = ["--price", "100000, 0", "--temperature", "0.5", "--tools", "Read, ls", "--samples", "2"]
    assert main(command(rows, server, *options)) == 0
    report, progress = capsys.readouterr()
    assert "66.7%" in report and "6/6 done, 4 passed" in progress and "$6.00" in progress
    assert "[bold]x" in progress and "\x1b" not in report + progress
    assert "No sandbox" not in progress
    assert (server.requests[0].body["temperature"], sorted(server.requests[0].tools)) == (0.5, ["ls", "read"])
    assert set(json.loads(Path("out/run.json").read_text())["versions"]) == {"pi", "node", "pi_bridge"}

    assert main(["report", "out", "--json", "--html", "page.html"]) == 0
    assert "0.666" in json.dumps(json.loads(capsys.readouterr().out))
    assert "<html" in Path("page.html").read_text()
    assert main(["export", "out", "--as", "csv", "--to", "table.csv"]) == 0
    assert len(list(csv.reader(Path("table.csv").read_text().splitlines()))) == 7


def test_an_export_names_each_file(tmp_path, capsys):
    assert main(["export", str(SAMPLE_RUN), "--as", "swebench", "--to", str(tmp_path / "p.jsonl")]) == 0
    assert capsys.readouterr().err == f"Wrote {tmp_path}/p.jsonl\nWrote {tmp_path}/p.sample1.jsonl\n"


def test_a_failed_task_is_a_result_and_an_infrastructure_error_is_not(scripted, command, capsys):
    server = scripted(lambda request: Fault(404, "No such model") if request.prompt == "Task 1" else "no")
    assert main(command(numbered(1, expect="yes"), server)) == 0
    assert main(command(numbered(2, expect="yes"), server)) == 1
    told = capsys.readouterr().err
    assert "No such model" in told and "No result yet for 1 of 2" in told


def test_limits_and_a_spent_budget(scripted, command, capsys):
    server = scripted(lambda _: Call("bash", {"command": "true"}))
    assert main(command(numbered(9), server, "--price", "100000,0", "--max-turns", "2", "--budget", "3")) == 1
    assert "the budget of $3 is spent" in capsys.readouterr().err
    assert [line["stop_reason"] for line in lines(Path("out/results.jsonl"))] == ["turn_limit"]


def test_a_budget_says_what_it_cannot_count(scripted, command, capsys):
    server = scripted(["Done."])
    assert main(command(numbered(1), server)) == 0
    assert main(command(numbered(2), server, "--budget", "1", "--price", "1,1", "--dry-run")) == 0
    assert "leaves out earlier tries at an unknown price (1)" in capsys.readouterr().out


def test_rejected_credentials(scripted, command, capsys):
    assert main(command(numbered(9), scripted(lambda _: Fault(401)))) == 1
    assert "rejected the credentials" in capsys.readouterr().err


def test_a_dry_run_shows_the_first_task_and_touches_nothing(scripted, command, capsys):
    server = scripted(["Done."])
    assert main(command(numbered(3, check="make test"), server, "--dry-run")) == 0
    shown = capsys.readouterr().out
    assert "3 tasks: 3 to run" in shown and "Task 0" in shown and "make test" in shown
    assert not server.requests and not Path("out").exists()


def test_a_bad_last_row_stops_the_run_before_any_model_call(scripted, command, capsys):
    server = scripted(["Done."])
    assert main(command([*numbered(5), {"id": "x"}], server, "--first", "1")) == 2
    assert capsys.readouterr().err.startswith(
        "pi-bridge: tasks.jsonl, row 6, field prompt: missing or empty."
    )
    assert not server.requests and not Path("out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--shard 0/2", "--shard takes I/N"),
        ("--price 0,5,1,5", "--price takes IN,OUT"),
        ("--samples many", "--samples"),
        ("--max-turns 0", "turns must be at least 1"),
        ("--max-cost 1", "--max-cost cannot be enforced"),
        ("--budget 1 --dry-run", "give it with --price IN,OUT"),
        ("--sandbox bubblewrap --sandbox-read nope", "--sandbox-read must exist"),
        ("--api-format chat", "anthropic"),
        ("--tools read,browse", "browse"),
        ("--template nosuch", "humaneval, mbpp, swebench"),
        ("--api-key-env NO_SUCH_KEY", "NO_SUCH_KEY is not set"),
        ("--api-key-env sk-secret", "takes the name of a variable"),
        ("--pass-env TOKEN=secret", "export TOKEN first"),
        ("--pass-env NO_SUCH_NAME", "NO_SUCH_NAME is not set"),
        ("--allow-host https://example.com", "is not a host"),
        ("--nonsense", "--nonsense"),
    ],
)
def test_a_wrong_option_is_named(scripted, command, capsys, options, message):
    server = scripted(["Done."])
    assert main(command(numbered(1), server, *options.split())) == 2
    told = capsys.readouterr().err
    assert message in told and "secret" not in told
    assert not server.requests


def test_a_folder_that_holds_no_run(tmp_path, capsys):
    assert main(["report", str(tmp_path)]) == 2
    assert "not a run folder" in capsys.readouterr().err


def test_setup_prints_programs_that_exist(capsys):
    assert main(["setup"]) == 0
    printed = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in printed] == [
        "pi-bridge",
        "Node",
        "Pi",
        "git",
        "ripgrep",
        "fd",
        "Cache",
    ]
    assert all(Path(line[line.index("/") :]).exists() for line in printed[1:])


def test_the_demo_fixes_its_bugs_and_leaves_a_report(tmp_path, capsys):
    assert main(["demo", "--out", str(tmp_path)]) == 0
    shown, told = capsys.readouterr()
    assert (
        "8 of 8 bugs fixed" in shown and (tmp_path / "report.html").as_uri() in shown and "scripted" in told
    )
    conversations = [record.artefacts.messages for record in batch.load(tmp_path).results]
    failed = [
        [each["is_error"] for each in said if each.get("tool_name") == "bash"] for said in conversations
    ]
    assert failed == [[True, False]] * 8


def test_help_names_values_and_gives_flags_no_default(capsys):
    assert main(["run", "--help"]) == main(["report", "--help"]) == 0
    shown = capsys.readouterr().out
    assert "--pass-env NAME" in shown and "STR" not in shown and "False" not in shown
