import os
from pathlib import Path

import pytest

from pi_bridge import batch
from pi_bridge.cli import main
from tests.batch.support import make_repository, numbered, run_the_prompt
from tests.support import has_bubblewrap, needs

SANDBOX = ["--sandbox", "bubblewrap"]


def seen_by_each_stage(command, server, probe, *flags, **fields):
    """What `probe` prints when it runs as the set-up, as the agent's command and as the check."""
    probe = f"({probe}) 2>/dev/null"
    row = {"setup": f"{probe} > early; true", "prompt": f"cat early; {probe}; echo end", "check": probe}
    assert main(command([row | fields], server, *flags)) == 0
    done = batch.load("out")
    return done.results[0].text + done.artefacts(done.results[0]).check_output


@pytest.mark.parametrize(("flags", "times"), [(["--sandbox", "host"], 3), (["--sandbox-read", "."], 0)])
def test_the_tasks_the_run_folder_and_later_commits_are_hidden_even_in_a_readable_folder(
    scripted, command, tmp_path, capsys, flags, times
):
    first, _ = make_repository(tmp_path / "repo")
    Path("shown").write_text("allowed\n")
    probe = f"cd {tmp_path}; cat shown repo/a.txt; grep -o check_seconds tasks.jsonl | uniq; "
    # Landlock guards what a file holds, but not its name.
    probe += "ls out" if has_bubblewrap() else "grep -l . out/run.json | cut -d/ -f2"
    seen = seen_by_each_stage(command, scripted(run_the_prompt), probe, *flags, repo="repo", commit=first)
    assert seen.count("allowed") == 3
    assert [seen.split().count(word) for word in ("second", "check_seconds", "run.json")] == [times] * 3
    assert capsys.readouterr().err.count("No sandbox") == ("host" in flags)


@pytest.mark.parametrize(("flags", "times"), [([], 0), (["--sandbox-network"], 3)])
def test_the_network_is_off_unless_it_is_asked_for(scripted, command, flags, times):
    needs("bwrap")
    server = scripted(run_the_prompt)
    port = server.provider.base_url.split(":")[2].split("/")[0]
    probe = f"exec 3<>/dev/tcp/127.0.0.1/{port} && echo connected"
    assert seen_by_each_stage(command, server, probe, *SANDBOX, *flags).count("connected") == times


def test_a_sandbox_that_cannot_start_stops_the_run(scripted, command, tmp_path, monkeypatch, capsys):
    (broken := tmp_path / "bwrap").write_text("#!/bin/sh\necho 'bwrap: no namespaces here' >&2; exit 1\n")
    broken.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    server = scripted(["Done."])
    assert main(command(numbered(20), server, *SANDBOX)) == 1
    assert capsys.readouterr().err.count("no namespaces here") == 1
    assert not server.requests
