"""What an agent prints of a secret, and what becomes of a mask that it writes."""

# ruff: noqa: E501

import json
import re
import subprocess

import pytest

from pi_bridge import Confined, Environment, PiPool, Provider, Task, Workspace, tool
from pi_bridge.errors import JournalError
from pi_bridge.testing import Call

KEY, TOKEN, STRIPE = "sk-the-key-of-this-run", "ghp_0123456789abcdef", "sk_live_0123456789abc"
AWKWARD = "pa$$ 'wörd' of many parts"
PEM = "-----BEGIN PRIVATE KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\nAQEFAASCBKcwggSjAgEAAoIB\n-----END PRIVATE KEY-----"
DOTENV = f'export STRIPE_KEY={STRIPE} # live\nSMTP_PASSWORD="{AWKWARD}"\nDB_PASSWORD=postgres\nHOST=a-long-host.example\n'
MASK = r"\[secret:\w+:[0-9a-f]+\]"


@pytest.fixture(scope="module")
def pool():
    with PiPool("http://127.0.0.1:9/v1", "unused", 1, 4) as pool:
        yield pool


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
    (folder := tmp_path / "project").mkdir()
    (folder / ".gitignore").write_text(".env\n")
    (folder / ".env").write_text(DOTENV)
    return folder


@pytest.fixture
def play(pool, scripted, project):
    """Runs calls, or functions of the last tool result that give one. Returns the result and all that was sent."""

    def play(*steps, **options):
        def answer(request):
            if request.turn == len(steps):
                return "Done"
            step = steps[request.turn]
            return step(request.messages[-1]["content"]) if callable(step) else step

        server = scripted(answer)
        if "workspace" not in options:
            options["cwd"] = project
        provider = Provider(server.provider.base_url, KEY)
        result = pool.run(Task("Go", provider=provider, model=server.model, **options))
        assert result.ok, result.error
        return result, json.dumps([request.messages for request in server.requests], ensure_ascii=False)

    return play


def bash(command):
    return Call("bash", {"command": command})


def outputs(result):
    return [message["content"] for message in result.messages if message["role"] == "tool_result"]


def test_each_kind_of_secret_is_masked_for_the_model_and_in_the_history(play, project):
    (project / "notes").write_text(f"{KEY}\n")
    (project / "api").mkdir()
    (project / "api/.env").write_text("DATABASE_URL=postgres://app:nested-password@db/app\n")
    calls = [bash("cat .env api/.env notes; echo $GITHUB_TOKEN $PIN"), Call("read", {"path": ".env"})]
    result, sent = play(*calls, secrets={"PIN": "x7361"}, persist=True)
    seen = (
        sent
        + json.dumps(result.snapshot, ensure_ascii=False)
        + next(project.glob(".pi/sessions/*")).read_text()
    )
    for secret in (KEY, TOKEN, STRIPE, "many parts", "nested-password", "x7361"):
        assert secret not in seen
    names = re.findall(r"\[secret:(\w+)", outputs(result)[0])
    assert names == ["STRIPE_KEY", "SMTP_PASSWORD", "DATABASE_URL", "API_KEY", "GITHUB_TOKEN", "PIN"]
    assert "DB_PASSWORD=postgres\nHOST=a-long-host.example" in outputs(result)[1]


def test_a_file_that_git_does_not_ignore_holds_no_secret(play, project):
    subprocess.run("git init -q && git add -f .env", shell=True, cwd=project, check=True)
    (project / ".env.example").write_text("API_KEY=put-your-key-here\n")
    result, _ = play(bash("cat .env .env.example"))
    assert not re.search(MASK, outputs(result)[0])


def test_the_switch(play):
    result, _ = play(bash("cat .env; echo $GITHUB_TOKEN $PIN"), secrets={"PIN": "x7361"}, mask_secrets=False)
    assert outputs(result) == [f"{DOTENV}{TOKEN} x7361\n"]


def test_streamed_output_is_masked_across_its_pieces(scripted, pool, project):
    halves = "printf %s ${GITHUB_TOKEN:0:9}; sleep 0.3; echo ${GITHUB_TOKEN:9}; cat .env; printf ghp_"
    server = scripted([bash(halves), "Done"])
    with pool.session(
        provider=server.provider, model=server.model, cwd=project, detailed_events=True
    ) as session:
        events = list(session.send_stream("Go"))
    streamed = "".join(event.delta for event in events if event.type == "tool_output")
    assert re.fullmatch(f'{MASK}\nexport STRIPE_KEY={MASK} .*"{MASK}".*\nghp_', streamed, re.DOTALL)
    assert streamed == next(event.content for event in events if event.type == "tool_result")


def test_no_part_of_a_secret_shows_where_a_tool_cuts_it(play, project):
    (project / "wide").write_text("x" * 486 + TOKEN)
    (project / "id.pem").write_text(PEM)
    calls = [Call("grep", {"pattern": "xxx|AQEF"}), Call("read", {"path": "id.pem", "limit": 2})]
    result, sent = play(*calls, tools=["grep", "read"], secrets={"PEM": PEM})
    assert "[truncated]" in outputs(result)[0]
    assert not re.search("ghp_0123|MIIEv|AQEFA", sent)


def test_python_tools_and_hooks_pass_no_secret_on(play):
    seen, got = [], []

    @tool
    def look_up(name: str) -> str:
        """Look a value up."""
        got.append(name)
        return {"token": TOKEN}.get(name) or f"no {name}"

    def after_tool(call, result):
        seen.append(result.content)
        return f"{result.content} {STRIPE}"

    steps = [Call("look_up", {"name": "token"}), lambda said: Call("look_up", {"name": said})]
    result, sent = play(*steps, custom_tools=[look_up], after_tool=after_tool)
    assert got == ["token"] and "gets no secrets" in outputs(result)[1]
    assert TOKEN not in sent + str(seen) and STRIPE not in sent


@pytest.mark.parametrize("sandbox", [None, "bubblewrap"])
def test_a_file_that_is_rewritten_from_what_was_read_keeps_its_secrets(play, project, sandbox):
    def stripe(said):
        return re.search(MASK, said)[0]

    steps = [
        Call("read", {"path": ".env"}),
        lambda said: Call("write", {"path": ".env", "content": f"{said}A=1\n"}),
        bash("grep STRIPE .env"),
        lambda said: Call("edit", {"path": ".env", "edits": [{"oldText": said, "newText": f"B=2\n{said}"}]}),
        bash("grep STRIPE .env"),
        lambda said: bash(f"echo C={stripe(said)} >> .env; cat .env"),
        lambda said: bash(f"cat > .env <<END\n{said}END"),
    ]
    result, sent = play(*steps, sandbox=sandbox and Confined())
    assert (project / ".env").read_text() == f"B=2\n{DOTENV}A=1\nC={STRIPE}\n"
    assert "The shell would change its value" in outputs(result)[-1]
    assert STRIPE not in sent + json.dumps(result.snapshot)


def test_a_mask_that_this_session_has_not_read_is_neither_written_nor_restored(play, project):
    first, _ = play(bash("echo -n $GITHUB_TOKEN"))
    (project / "doc").write_text(example := "[secret:EXAMPLE:abcd]")
    steps = [
        Call("write", {"path": "guessed", "content": outputs(first)[0]}),
        bash("cat doc"),
        Call("write", {"path": "copy", "content": example}),
    ]
    result, _ = play(*steps)
    assert "Read it again" in outputs(result)[0] and not (project / "guessed").exists()
    assert (project / "copy").read_text() == example


def test_a_diff_has_the_true_bytes_and_a_journal_has_not(scripted, project, tmp_path, monkeypatch):
    server = scripted([bash(f"grep STRIPE .env > copied; echo {TOKEN} >> copied"), f"I used {TOKEN}"])

    def run():
        with PiPool(server.provider, server.model, 1, journal=tmp_path / "journal") as pool:
            return pool.run(Task("Go", id="a", workspace=Workspace(dir=project)))

    first, again = run(), run()
    assert STRIPE in first.diff and (again.diff, len(server.requests)) == (first.diff, 2)
    stored = "".join(path.read_text() for path in (tmp_path / "journal").rglob("*") if path.is_file())
    assert STRIPE not in stored and TOKEN not in stored
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_another_value_now")
    with pytest.raises(JournalError, match="masked secret GITHUB_TOKEN"):
        run()


def test_the_frame_log_has_no_secret(scripted, project, tmp_path, monkeypatch):
    monkeypatch.setenv("PI_BRIDGE_LOG", str(log := tmp_path / "log"))

    def answer(request):
        return [bash("grep STRIPE .env"), bash(f"echo '{request.messages[-1]['content']}'"), "Done"][
            request.turn
        ]

    server = scripted(answer)
    with PiPool(server.provider, server.model, 1, cwd=project, secrets={"PIN": "x7361"}) as pool:
        assert pool.run("Go").ok
    assert not re.search(f"{STRIPE}|{TOKEN}|x7361", log.read_text())


def test_a_sandbox_inherits_no_secret_variable_unless_env_names_it(project, monkeypatch):
    for name in ("ANTHROPIC_API_KEY", "DB_PASSWORD", "NPM_TOKEN", "TOKENIZERS_PARALLELISM"):
        monkeypatch.setenv(name, f"of-{name}")
    options = {"cwd": project, "env": {"NPM_TOKEN": "of-NPM_TOKEN"}, "secrets": {"PIN": "of-PIN"}}
    with Environment(sandbox=Confined(), **options) as env:
        seen = env.exec("cat /proc/[0-9]*/environ; env").output
    assert set(re.findall(r"=of-(\w+)", seen)) == {"NPM_TOKEN", "PIN", "TOKENIZERS_PARALLELISM"}
    assert TOKEN not in seen


def test_a_confined_agent_inherits_none_either(play):
    result, _ = play(bash("echo ${GITHUB_TOKEN:-unset}"), sandbox=Confined())
    assert outputs(result) == ["unset\n"]
