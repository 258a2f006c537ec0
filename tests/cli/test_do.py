import io
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pi_bridge.cli import main
from pi_bridge.cli._do import kept, prompt
from pi_bridge.cli._do.place import place_of
from pi_bridge.environment import paused_environments
from pi_bridge.testing import Call, Reply
from tests.batch.support import run_the_prompt
from tests.support import Sleepers, needs, wait_until


@pytest.fixture
def do(tmp_path, monkeypatch):
    """`do(server, *arguments)` gives the command's arguments. Folders a, b and c each hold a `name`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(kept, "_PREFIX", f"test-do-{os.getpid()}-")  # other tests share the cache
    for name in "abc":
        Path(name).mkdir()
        Path(name, "name").write_text(f"{name}\n")
    yield lambda server, *more: ["do", *more, "--base-url", server.provider.base_url, "--model", "scripted"]
    kept.remove_older_than(0)


def obey(request):
    """Runs each prompt as a command, and answers with its output."""
    last = request.messages[-1]
    return Call("bash", {"command": last["content"]}) if last["role"] == "user" else last["content"]


def git(*arguments):
    command = [needs("git"), "-c", "user.name=Test", "-c", "user.email=test@example.com", *arguments]
    return subprocess.check_output(command, text=True)


@pytest.fixture
def repository(do):
    Path("AGENTS.md").write_text("The rule of the repository.")
    Path("a/AGENTS.md").write_text("The rule of a.")
    for step in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        git(*step)


def saved_patches(told):
    return [Path(path).read_text() for path in re.findall(r"saved as (\S+)", told)]


def test_one_folder_is_shown_live_and_left_alone(do, scripted, capsys, monkeypatch):
    needs("git")
    edit = Call("bash", {"command": r"printf 'new\tline\r\n' >> name"})
    server = scripted([Reply("Looking.", calls=edit), "All \x1b[2Jdone."])
    monkeypatch.chdir("a")
    monkeypatch.setattr(sys, "stdin", io.StringIO("Add a line."))
    assert main(do(server, "-")) == 0
    shown, told = capsys.readouterr()
    assert server.requests[0].prompt == "Add a line." and "> bash printf" in told
    assert shown.startswith("Looking.\nAll \\x1b[2Jdone.\ndiff --git")
    assert Path("name").read_text() == "a\n"
    subprocess.run(["git", "apply"], input=shown.encode(), check=True)
    assert Path("name").read_bytes() == b"a\nnew\tline\r\n"


def test_only_a_patch_that_passes_and_still_fits_is_applied(do, scripted, capsys):
    def answer(request):
        if request.turn and request.messages[-1]["content"].strip() == "c":
            Path("c/name").write_text("edited meanwhile\n")
        return run_the_prompt(request)

    task, check = "cat name; echo more >> name; touch added", "touch litter; ! grep b name"
    arguments = do(
        scripted(answer), task, "a", "b", "c", "./a", "--apply", "--check", check, "--workers", "1"
    )
    assert main(arguments) == 1
    shown, told = capsys.readouterr()
    files = {str(path): path.read_text() for path in Path().glob("[abc]/*")}
    assert files == {"a/name": "a\nmore\n", "a/added": "", "b/name": "b\n", "c/name": "edited meanwhile\n"}
    assert "==> b <==\nb\ndiff --git" in shown and shown.count("==> ") == 3
    assert (
        "a: Applied." in told and "b: The check exited with 1." in told and "c: The patch no longer" in told
    )
    assert ["+more" in patch and "litter" not in patch for patch in saved_patches(told)] == [True, True]


def test_an_agent_that_did_not_finish_changes_nothing(do, scripted, capsys):
    server = scripted(lambda _: Call("bash", {"command": "echo half >> name"}))
    assert main(do(server, "Go.", "a", "--apply", "--max-turns", "1")) == 1
    told = capsys.readouterr().err
    assert "turn_limit" in told and "+half" in saved_patches(told)[0]
    assert Path("a/name").read_text() == "a\n"


def test_ctrl_c_ends_the_agents_and_saves_their_work(do, scripted, start):
    sleepers = Sleepers()
    task = f"echo half >> name; {sleepers.command}"
    process = start(do(scripted(run_the_prompt), task, "a", "b", "--apply", "--concurrency", "1"))
    wait_until(sleepers.running, timeout=60)
    process.send_signal(signal.SIGINT)
    _, told = process.communicate(timeout=30)
    assert process.returncode == 130 and "Traceback" not in told
    [patch] = saved_patches(told)
    assert not sleepers.running() and "+half" in patch and Path("a/name").read_text() == "a\n"

    server = scripted(obey)
    process = start(do(server, "echo whole >> name", "a", "--continue", "--apply"))
    told = process.communicate(timeout=60)[1]
    assert process.returncode == 0, told
    assert server.requests[0].messages[0]["content"] == task
    assert Path("a/name").read_text() == "a\nhalf\nwhole\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([" "], "prompt is empty"),
        (["Go.", "a", "nowhere"], "nowhere"),
        (["Go.", "--check", ""], "--check takes"),
        (["Go.", "--attempts", "2"], "needs a --check"),
        (["Go.", "--continue"], "no `do` in . has been kept"),
        (["Go.", "a", "b", "--patch", "p"], "one folder"),
        (["Go.", "--patch", "nowhere/p"], "can be written"),
        (["Go.", "--branch", "new"], "no git repository"),
    ],
)
def test_wrong_input_costs_nothing(do, scripted, capsys, arguments, message):
    server = scripted(["Done."])
    assert main(do(server, *arguments)) == 2
    assert message in capsys.readouterr().err and not server.requests


def test_a_follow_up_has_the_conversation_and_the_files_and_its_diff_is_what_was_not_applied(do, scripted):
    server = scripted(obey)
    assert main(do(server, "echo one > name; mkdir node_modules", "a")) == 0
    assert main(do(server, "rmdir node_modules && echo two >> name", "a", "--continue", "--apply")) == 0
    assert Path("a/name").read_text() == "one\ntwo\n"
    assert main(do(server, "echo three > name", "a", "--continue", "--patch", "last.patch")) == 0
    assert Path("last.patch").read_text().endswith("@@ -1,2 +1 @@\n-one\n-two\n+three\n")
    assert [request.turn for request in server.requests] == [0, 1, 2, 3, 4, 5]


def test_what_is_kept_is_bounded_and_clean_removes_what_is_old(do, scripted, monkeypatch, capsys):
    def count():
        return len(kept._paused())

    monkeypatch.setattr(kept, "MAX_OTHERS", 1)
    server = scripted(lambda _: "Done.")
    for folders, expected in [("a", 1), ("abc", 3), ("c", 2)]:
        assert (main(do(server, "Go.", *folders, "--workers", "1")), count()) == (0, expected)
    assert main(do(server, "Go.", "c", "--setup", "echo broken; false")) == 1
    assert "The set-up exited with 1.\nbroken" in capsys.readouterr().err
    assert (count(), len(server.requests)) == (2, 5)

    old = next(each for each in paused_environments() if each.key.startswith(kept._PREFIX))
    os.utime(old.path, (time.time() - 2 * kept.DAY,) * 2)
    assert (main(["clean"]), count(), kept.PausedWork(old.key).conversation.exists()) == (0, 1, False)


def test_json_has_the_outcome_of_a_check_that_passed_at_the_second_attempt(do, scripted, capsys):
    def answer(request):
        last = request.messages[-1]
        if last["role"] != "user":
            return "Done."
        word = "right" if "it says wrong" in last["content"] else "wrong"
        return Call("bash", {"command": f"test -e built && test ! -e litter && echo {word} > name"})

    check = 'touch litter; echo "it says $(cat name)"; grep -q right name'
    flags = ["--json", "--setup", "touch built", "--check", check, "--attempts"]
    assert main(do(scripted(answer), "Go.", "a", *flags, "3")) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["text"], found["stop_reason"], found["turns"], found["applied"]) == (
        "Done.",
        "stop",
        4,
        True,
    )
    assert found["usage"]["output_tokens"] > 0 and found["diff"].endswith("-a\n+right\n")
    assert [found["check"][name] for name in ("passed", "output", "attempts")] == [True, "it says right\n", 2]
    assert os.listdir("a") == ["name"]

    server = scripted(lambda _: "No.")
    assert main(do(server, "Go.", "b", "c", *flags, "2", "--workers", "1")) == 1
    rows = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert sorted((row["folder"], row["ok"], row["check"]["attempts"]) for row in rows) == [
        ("b", False, 2),
        ("c", False, 2),
    ]
    assert len(server.requests) == 4


@pytest.mark.parametrize("sandbox", [["--sandbox", "host"], []], ids=["host", "default"])
def test_in_a_subfolder_the_agent_has_the_whole_repository(do, repository, scripted, monkeypatch, sandbox):
    def answer(request):
        calls = [Call("read", {"path": "name"}), Call("bash", {"command": "cat name >> ../b/name"})]
        return "Done." if request.turn else Reply(calls=calls)

    server = scripted(answer)
    monkeypatch.chdir("a")
    assert main(do(server, "Go.", "--check", "grep a name", *sandbox)) == 0
    assert re.search("rule of the repository.*rule of a", server.requests[0].system, re.DOTALL)
    assert server.requests[1].messages[-2]["content"] == "a\n"
    assert Path("../b/name").read_text() == "b\na\n"


def test_a_repository_of_the_home_folder_is_not_copied(repository, tmp_path, monkeypatch):
    Path("untracked").mkdir()
    assert [place_of(Path(name)).root for name in ("a", "untracked")] == [tmp_path, tmp_path / "untracked"]
    monkeypatch.setenv("HOME", str(tmp_path))
    assert place_of(Path("a")).root == tmp_path / "a"


def test_a_branch_takes_the_place_of_applying(do, repository, scripted, capsys):
    server = scripted(obey)
    arguments = do(server, "echo more >> name", "a", "--check", "true", "--branch", "fix")
    assert main(arguments) == 0
    assert git("show", "fix:a/name") == "a\nmore\n" and git("status", "--short") == ""
    assert git("log", "--format=%s", "fix") == "echo more >> name\nStart\n"
    assert main(arguments) == main(do(server, "Go.", "a", "b", "--branch", "both")) == 2
    assert re.search("has a branch fix already.*in one repository", capsys.readouterr().err, re.DOTALL)
    assert len(server.requests) == 2


@pytest.mark.parametrize(
    ("piped", "closed", "expected"),
    [(b"a log\n", True, "Go.\n\na log\n"), (b"", False, "Go."), (b"half", False, "Go.\n\nhalf")],
)
def test_piped_input_joins_the_prompt_and_a_silent_pipe_is_given_up(
    do, scripted, monkeypatch, capsys, piped, closed, expected
):
    for name in ("FIRST_SECONDS", "LATER_SECONDS"):
        monkeypatch.setattr(prompt, name, 0.1)
    server, (reader, writer) = scripted(["Done."]), os.pipe()
    with open(reader) as stdin, open(writer, "wb", buffering=0) as pipe:
        pipe.write(piped)
        if closed:
            pipe.close()
        monkeypatch.setattr(sys, "stdin", stdin)
        assert main(do(server, "Go.", "a")) == 0
    assert server.requests[0].prompt == expected
    assert ("Standard input was silent" in capsys.readouterr().err) != closed
