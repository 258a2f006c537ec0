"""A batch's options: their one declaration, and what a run folder records of them."""

import functools
import json
import shutil
import subprocess
import sys

import attrs
import pytest

from pi_bridge import CommandPrefix, Confined, Provider, Workspace, batch, tool
from pi_bridge.batch.options import RunOptions
from pi_bridge.types import PoolOptions
from pi_bridge.types._option import declared
from tests.batch.recorded import SAMPLE_RUN
from tests.batch.support import PRICED, numbered

SECRET = "sk-0123456789abcdef"
NOWHERE = Provider("http://127.0.0.1:1")


def changes(plan):
    notes = [note.partition("another setting. ")[2] for note in plan.notes]
    return [note.partition(":")[0] for note in notes if note]


def test_a_batch_takes_every_option_of_a_pool_or_says_why_not(tmp_path):
    """An undeclared one would have no flag, and could change between two runs in silence."""
    for name in declared(PoolOptions).keys() - declared(RunOptions).keys():
        with pytest.raises(batch.InputError, match=f"A batch takes no {name}: "):
            batch.run(["p"], tmp_path / "out", NOWHERE, PRICED, **{name: None})
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"workspace": Workspace()}, "takes no workspace: .*`files`, `dir` or `repo`"),
        ({"max_turns": 3}, r"limits=Limits\(turns="),
        ({"sample": 3}, "did you mean samples"),
        ({"samples": 0}, "^samples must be at least 1"),
        ({"outage_seconds": "1"}, "^outage_seconds must be a number"),
        ({"template": 3}, "^template must be a str"),
        ({"concurrency": 2, "workers": 1}, "^concurrency chooses workers and sessions_per_worker"),
        ({"pass_env": ["A=b"]}, "^pass_env takes a name without a value"),
    ],
)
def test_a_wrong_option_is_named_by_its_keyword(tmp_path, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        batch.plan(["p"], tmp_path / "out", NOWHERE, PRICED, **options)


def test_verify_and_score_refuse_what_only_run_takes(tmp_path):
    with pytest.raises(TypeError, match="unknown option 'samples'"):
        batch.verify(["p"], samples=2)
    with pytest.raises(TypeError, match="unknown option 'samples'"):
        batch.score(tmp_path, samples=2)


def at_least(least, row, result, folder):
    return len(result.text) >= least


def look_up(description):
    return tool(lambda: "7", name="look_up", description=description)


def test_a_resume_announces_each_setting_that_has_changed(scripted, tmp_path, capsys):
    (skill := tmp_path / "here" / "tidy").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tidy\ndescription: Tidies.\n---\nTidy up.\n")
    moved, edited = (shutil.copytree(skill, tmp_path / name / "tidy") for name in ("moved", "edited"))
    (edited / "more.md").write_text("More.")
    (extension := tmp_path / "nothing.js").write_text("export default () => {};")
    server, out = scripted(["Done."]), tmp_path / "out"
    provider = Provider(server.provider.base_url, SECRET, headers={"X-Team": SECRET})
    first = {
        "provider": provider,
        "model": PRICED,
        "skills": [skill],
        "check": functools.partial(at_least, 1),
        "custom_tools": [look_up("The number.")],
        "env": {"TOKEN": SECRET},
        "workers": 1,
    }
    batch.run(numbered(1), out, **first)
    servers = {"db": {"command": "db", "args": [f"--key={SECRET}"], "env": {"KEY": SECRET}}}
    for other, expected in [
        ({}, []),
        ({"skills": [moved], "workers": 2, "retries": 0, "budget": 9, "extensions": []}, []),
        ({"env": {"TOKEN": "new"}, "provider": attrs.evolve(provider, api_key="new")}, []),
        ({"skills": [edited]}, ["skills"]),
        ({"skills": None}, ["skills"]),
        ({"extensions": [extension]}, ["extensions"]),
        ({"mcp_servers": servers}, ["mcp_servers"]),
        ({"model": attrs.evolve(PRICED, max_tokens=100)}, ["max_tokens"]),
        ({"provider": attrs.evolve(provider, base_url="http://127.0.0.1:1/v1")}, ["endpoint"]),
        ({"check": functools.partial(at_least, 2)}, ["check"]),
        ({"check": lambda row, result, folder: True}, ["check"]),
        ({"custom_tools": [look_up("Another number.")]}, ["custom_tool_code"]),
        ({"sandbox": Confined(network=True)}, ["sandbox_options"]),
        ({"sandbox": CommandPrefix(["env", f"KEY={SECRET}"])}, ["sandbox", "sandbox_options"]),
    ]:
        plan = batch.plan(numbered(2), out, **first | other)
        assert changes(plan) == expected, other
        assert SECRET not in repr(plan)

    batch.run(numbered(2), out, progress=True, **first | {"skills": [edited]})
    assert "another setting. skills: " in capsys.readouterr().err
    recorded = (out / "run.json").read_text()
    assert len(json.loads(recorded)["earlier_settings"]) == 1 and SECRET not in recorded


def test_a_version_1_folder_is_not_blamed_for_what_it_did_not_record(tmp_path):
    out = shutil.copytree(SAMPLE_RUN, tmp_path / "out")
    lines = [json.loads(line) for line in (out / "results.jsonl").read_text().splitlines()]
    (out / "results.jsonl").write_text(
        "".join(json.dumps(line | {"task_fingerprint": ""}) + "\n" for line in lines)
    )
    same = Provider(json.loads((out / "run.json").read_text())["operation"]["base_url"])
    model = attrs.evolve(PRICED, max_tokens=100)
    assert changes(batch.plan(["p"], out, same, model, skills=[tmp_path])) == []
    assert changes(batch.plan(["p"], out, Provider("http://127.0.0.1:1"), model, tools=[])) == [
        "tools",
        "endpoint",
    ]


def test_shards_merge_across_servers_and_not_across_settings(scripted, tmp_path):
    for name, shard, model in [
        ("a", 1, PRICED),
        ("b", 2, PRICED),
        ("c", 2, attrs.evolve(PRICED, max_tokens=9)),
    ]:
        batch.run(
            numbered(4), tmp_path / name, scripted(["Done."]).provider, model, shard=(shard, 2), workers=1
        )
    assert len(batch.load(tmp_path / "a", tmp_path / "b").results) == 4
    with pytest.raises(batch.RunFolderError, match="not shards of one run"):
        batch.load(tmp_path / "a", tmp_path / "c")


def test_a_plan_calls_no_model_and_writes_nothing(scripted, tmp_path):
    server, rows = scripted(["Done."]), numbered(3, repo="https://me:password@127.0.0.1:1/a.git")
    plan = batch.plan(rows, tmp_path / "out", server.provider, PRICED, first=2, samples=3)
    assert (plan.ids, plan.total, plan.done) == (["t0", "t1"], 6, 0)
    assert plan.first_task == {"id": "t0", "prompt": "Task 0", "repo": "https://***@127.0.0.1:1/a.git"}
    assert not server.requests and not (tmp_path / "out").exists()


def test_a_check_is_recorded_while_other_code_parses():
    program = """if True:
        import ast, gc, json
        from pi_bridge.types._recorded import function
        calm = function(json.dumps)
        gc.callbacks.append(lambda *_: ast.parse("1"))
        gc.set_threshold(10)
        assert function(json.dumps) == calm"""
    subprocess.run([sys.executable, "-c", program], check=True)
