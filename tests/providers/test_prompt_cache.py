"""Tasks with the same settings begin their requests with the same bytes."""

import json

import pytest

from pi_bridge import Task, Workspace
from pi_bridge.testing import Call
from tests.support import FORMATS, has_bubblewrap


@pytest.mark.parametrize("api_format", FORMATS)
def test_tasks_in_workspaces_share_a_prefix_and_know_their_folders(pool, scripted, api_format):
    server = scripted([Call("bash", {"command": "pwd"}), "Done"], api_format=api_format)
    options = {"provider": server.provider, "model": server.model}
    workspace = Workspace(files={"AGENTS.md": "Use tabs."})
    results = [pool.run(Task(prompt, workspace=workspace, **options)) for prompt in ("One", "Two")]

    beginnings = {
        json.dumps([r.system, r.body["tools"], r.body.get("prompt_cache_key")]) for r in server.requests
    }
    assert len(beginnings) == 1
    assert "Use tabs." in server.requests[0].system
    for result, prompt, request in zip(results, ("One", "Two"), server.requests[::2], strict=True):
        # Only bubblewrap can give every copy the same path.
        folder = result.messages[2]["content"].strip() if has_bubblewrap() else "."
        assert rf"<cwd>\n{folder}\n</cwd>" in json.dumps(request.body)
        assert result.messages[0] == request.messages[0] == {"role": "user", "content": prompt}


def test_other_settings_have_another_cache_key(pool, scripted):
    server = scripted(["Done"], api_format="response")
    for system_prompt in ("Be brief.", "Be brief.", "Be thorough."):
        assert pool.run(
            Task("Hi", provider=server.provider, model=server.model, system_prompt=system_prompt)
        ).ok
    first, same, other = (request.body["prompt_cache_key"] for request in server.requests)
    assert first == same != other
