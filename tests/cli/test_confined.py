"""With default settings, whatever works in a copy is confined."""

import json
import os
import subprocess
import sys
import uuid
import venv
from pathlib import Path

import pytest

from pi_bridge import Bubblewrap, Confined, Environment, Host, PiSession, SetupError, Workspace, batch
from pi_bridge.cli import main
from pi_bridge.sandbox import _confined
from tests.batch.support import run_the_prompt
from tests.support import has_bubblewrap, needs

SITE = f"lib/python3.{sys.version_info.minor}/site-packages"


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(server, rows, **options):
    return batch.run(rows, "out", server.provider, server.model, **options)


def is_confined(env):
    return env.exec(f"cat {__file__}").exit_code != 0


def test_a_copy_is_confined_and_the_users_own_folder_is_not(scripted):
    server = scripted(["Done."])
    with Environment(workspace=Workspace()) as copy, Environment(baseline=False) as own:
        assert is_confined(copy) and not is_confined(own)
    with PiSession(server.provider, server.model, workspace=Workspace()) as session:
        assert is_confined(session)


@pytest.mark.parametrize(("first", "confined"), [(None, True), (Host(), False), (Bubblewrap(), True)])
def test_a_paused_environment_keeps_its_sandbox(first, confined):
    if isinstance(first, Bubblewrap):
        needs("bwrap")
    options = {"workspace": Workspace(), "key": str(uuid.uuid4())}
    with Environment(sandbox=first, **options) as env:
        before = env.cwd, env.exec("test $https_proxy").exit_code
    with Environment(**options) as env:
        after = env.resumed, is_confined(env), env.cwd, env.exec("test $https_proxy").exit_code
        env.discard()
    assert after == (True, confined, *before)


@pytest.mark.parametrize("flags", [[], ["--sandbox", "host"]])
def test_do_checks_the_copy_and_spares_the_projects_environment(flags, scripted, tmp_path, capsys):
    (project := tmp_path / "project").mkdir()
    venv.create(project / ".venv", symlinks=True)
    (project / ".venv" / SITE / "editable.pth").write_text(f"{project}\n")
    (project / "calc.py").write_text("ok = True\n")
    server = scripted(run_the_prompt)
    prompt = "echo 'ok = False' >calc.py; mkdir $(.venv/bin/python -c 'import sys; print(sys.prefix)')/new"
    check = ["--check", ".venv/bin/python -Ic 'import calc; assert calc.ok'"]
    model = ["--base-url", server.provider.base_url, "--model", server.model.name]
    assert main(["do", prompt, str(project), *check, *model, *flags]) == 1
    assert "AssertionError" in capsys.readouterr().err
    assert (project / "calc.py").read_text() == "ok = True\n" and not (project / ".venv/new").exists()


def test_two_samples_serve_on_one_port(scripted):
    needs("bwrap")
    serve = f"echo %s >page; {sys.executable} -m http.server --bind 127.0.0.1 8123 >/dev/null 2>&1 &"
    check = "until page=$(curl -sf 127.0.0.1:8123/page); do sleep 0.05; done; test $page = right"
    rows = [{"id": word, "prompt": serve % word, "check": check} for word in ("right", "wrong")]
    done = run(scripted(run_the_prompt), rows, concurrency=2)
    assert {each.id: each.passed for each in done.results} == {"right": True, "wrong": False}


def test_one_samples_install_does_not_pass_the_next(scripted, tmp_path, monkeypatch):
    needs("bwrap")
    venv.create(shared := tmp_path / "shared", symlinks=True)
    monkeypatch.setenv("PATH", str(shared / "bin"), prepend=os.pathsep)
    prompts = {"first": f"touch {shared}/{SITE}/wanted.py", "second": "true"}
    rows = [
        {"id": id, "prompt": prompt, "check": "python -c 'import wanted'"} for id, prompt in prompts.items()
    ]
    done = run(scripted(run_the_prompt), rows, concurrency=1)
    assert [(each.passed, bool(each.beyond_diff)) for each in done.results] == [(True, True), (False, False)]


@pytest.mark.parametrize("committed", [False, True])
def test_a_dir_is_copied_without_the_answers_that_it_holds(committed, scripted, tmp_path):
    search = f"grep -rs 'hidden[-]answer' . ../.. {tmp_path}; git log -p 2>&1 | grep 'hidden[-]answer'; ls -A"
    row = {"id": "a", "dir": ".", "prompt": search, "check": "true hidden-answer"}
    Path("tasks.jsonl").write_text(json.dumps(row))
    Path("code.py").write_text("")
    git = f"git init -q; git add {'.' if committed else 'code.py'}; "
    git += "git -c user.name=a -c user.email=a@a commit -qm a"
    subprocess.run(git, shell=True, check=True)
    server = scripted(run_the_prompt)
    listing = ["code.py"] if committed else [".git", "code.py"]
    assert run(server, "tasks.jsonl").results[0].text.split() == listing
    # Neither is part of the task, so the run goes on and can be scored again.
    Path("tasks.jsonl").write_text(json.dumps(row | {"check": "false hidden-answer"}))
    assert batch.score("out").results[0].passed is False


@pytest.mark.parametrize("sandbox", [None, Host()], ids=["default", "host"])
def test_a_resume_and_a_new_score_keep_the_runs_sandbox(sandbox, scripted):
    name = "Host" if sandbox else "Bubblewrap" if has_bubblewrap() else "Landlock"
    rows = [{"id": id, "prompt": "true", "check": f"cat {__file__}"} for id in "ab"]
    server = scripted(run_the_prompt)
    run(server, rows, sandbox=sandbox, first=1)
    for done in (run(server, rows), batch.score("out", rows)):
        assert [each.passed for each in done.results] == [name == "Host"] * 2
    manifest = json.loads(Path("out/run.json").read_text())
    assert manifest["settings"]["sandbox"] == name and not manifest.get("earlier_settings")


def test_a_python_check_gets_the_copy_at_the_path_that_the_agent_had(scripted):
    def check(row, result, folder):
        return (folder / "where").read_text() == f"{folder}\n"

    assert run(scripted(run_the_prompt), [{"prompt": "pwd >where"}], check=check).summary.passed == 1


@pytest.mark.parametrize(("sandbox", "network"), [(None, []), (Confined(["example.com"]), ["example.com"])])
def test_a_shipped_template_allows_no_host_unless_one_is_named(sandbox, network, scripted):
    run(
        scripted(["It is 2."]),
        [{"question": "1 + 1?", "answer": "#### 2"}],
        template="gsm8k",
        sandbox=sandbox,
    )
    assert json.loads(Path("out/run.json").read_text())["settings"]["sandbox_options"] == {"network": network}


def test_with_no_sandbox_a_run_is_refused_and_the_demo_runs(scripted, tmp_path, monkeypatch):
    (broken := tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces here' >&2; exit 1\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setattr(_confined, "KINDS", (Bubblewrap,))  # as on a kernel that has no other
    server = scripted(["Done."])
    with pytest.raises(SetupError, match=r"(?s)--sandbox host.*no namespaces here"):
        run(server, [{"prompt": "Hi"}])
    assert not server.requests and not Path("out").exists()
    assert main(["demo", "--out", "demo"]) == 0
