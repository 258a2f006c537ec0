"""The command can say what Python can, in flags or in a config file."""

import json
import sys
from pathlib import Path

import pytest

from pi_bridge import Container, batch
from pi_bridge.cli import main
from pi_bridge.testing import Call, Reply
from tests.batch.support import numbered

MCP_SERVER = Path(__file__).parents[1] / "orchestration" / "resources" / "mcp_server.py"
CONFIG = """
out = "../out"
model = "scripted"
base_url = "{url}"
workers = 1
max-tokens = 111
temperature = 0.25
system-prompt = \"""
Be brief.\"""
tools = ["bash", "read"]
skill = ["tidy"]
mcp-config = "mcp.json"
price = [1_000_000, 0]
cache-read-price = 7
adaptive = false
header = {{ X-Team = "red" }}
compat = {{ maxTokensField = "max_tokens" }}

[env]
COLOUR = "blue"

[sampling]
user = "5"
stop = ["END"]
"""


def test_a_config_file_is_read_from_its_own_folder_and_flags_override_it(scripted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MY_PYTHON", sys.executable)
    server = scripted([Call("bash", {"command": "echo $COLOUR"}), Reply("Done.")])
    Path("set-up/tidy").mkdir(parents=True)
    Path("set-up/tidy/SKILL.md").write_text("---\nname: tidy\ndescription: Tidies up.\n---\nTidy.\n")
    servers = {"demo": {"command": "${MY_PYTHON}", "args": [str(MCP_SERVER)]}, "off": {"enabled": False}}
    Path("set-up/mcp.json").write_text(json.dumps({"mcpServers": servers}), encoding="utf-8-sig")
    Path("set-up/run.toml").write_text(CONFIG.format(url=server.provider.base_url), newline="\r\n")
    Path("tasks.json").write_text(json.dumps(numbered(1)))
    assert main(["run", "tasks.json", "--config", "set-up/run.toml", "--temperature", "0.75"]) == 0

    request, body = server.requests[1], server.requests[1].body
    assert [body[name] for name in ("max_tokens", "temperature", "user", "stop")] == [111, 0.75, "5", ["END"]]
    assert request.headers["x-team"] == "red" and request.messages[-1]["content"].strip() == "blue"
    assert body["messages"][0]["content"].startswith("Be brief.") and "Tidies up." in json.dumps(body)
    assert {name for name in request.tools if "mcp" not in name} == {"bash", "read"}
    assert any(name.startswith("mcp__demo__") for name in request.tools)
    assert batch.load("out").summary.cost == 20
    assert json.loads(Path("out/run.json").read_text())["operation"]["price"]["cache_read"] == 7


def test_flags_reach_the_request(scripted, command):
    server = scripted(["Done."])
    flags = ["--header", "X-Url: a=b:c", "--header", "X-Two=2", "--tools", "none", "--max-tokens", "50"]
    flags += ["--compat", "maxTokensField=max_tokens", "--sampling", "top_p=0.5", "--sampling", '{"seed": 3}']
    assert main(command(numbered(1), server, *flags, "--stall-timeout", "none", "--no-context-files")) == 0
    [request] = server.requests
    assert (request.headers["x-url"], request.headers["x-two"], list(request.tools)) == ("a=b:c", "2", [])
    assert [request.body[name] for name in ("max_tokens", "top_p", "seed")] == [50, 0.5, 3]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("c.toml", "max-token = 5", "unknown key 'max-token'. Did you mean max-tokens"),
        ("c.toml", 'api_key = "secret"', "Did you mean api-key-env"),
        ("c.toml", "[limits]\nmax-turns = 5", "in no section"),
        ("c.toml", 'config = "c.toml"', "unknown key 'config'"),
        ("c.toml", "max-turns = 1\nmax_turns = 2", "both max-turns and max_turns"),
        ("c.toml", 'samples = "many"', "samples"),
        ("c.toml", "samples = 2.5", "samples must be a whole number"),
        ("c.toml", "samples = [1, 2]", "samples takes text or a number, not a list"),
        ("c.toml", "retries = -1", "--retries must be at least 0"),
        ("c.toml", "max-turns = 0", "--max-turns must be at least 1"),
        ("c.toml", '[sampling]\ntop_p = "0.9"', "top_p in --sampling must be a number"),
        ("c.toml", 'inherit-env = "no"', "must be true or false"),
        ("c.toml", 'skill = "nowhere"', "--skill must exist"),
        ("c.toml", 'header = "secret"', "--header takes NAME=VALUE"),
        ("c.toml", "header = secret", "c.toml is not valid TOML: Invalid value (at line 1"),
        ("c.toml", "cache-read-price = 1", "need --price"),
        ("c.toml", "concurrency = 5", "--concurrency chooses --workers and --sessions-per-worker"),
        ("c.toml", "samples = 1".encode("utf-16"), "not UTF-8"),
        ("c.toml", "a = " + "[" * 5000, "not valid TOML"),
        ("c.toml", "#" * 2**20 + "#", "larger than the 1 MiB"),
        ("c.toml", None, "Cannot read c.toml"),
        ("m.json", '{"a": {"command": "x"}}', 'm.json: expected {"mcpServers"'),
        ("m.json", '{"mcpServers": {"a": {"command": "x",}}}', "m.json is not valid JSON"),
        ("m.json", '{"mcpServers": {"a": {"command": "x", "args": "secret"}}}', "['args'] must be a list"),
        ("m.json", '{"mcpServers": {"a": {"command": "x"}, "a": {"command": "y"}}}', "'a' is there twice"),
        ("m.json", '{"mcpServers": {"a": {"command": "${NO_SUCH_NAME}"}}}', "NO_SUCH_NAME is not set"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_wrong_file_is_named_with_the_cause(scripted, command, capsys, name, content, message):
    server = scripted(["Done."])
    arguments = command(numbered(1), server, "--config" if name == "c.toml" else "--mcp-config", name)
    if content is not None:
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    assert main(arguments) == 2
    told = capsys.readouterr().err
    assert message in told and "secret" not in told
    assert not server.requests and not Path("out").exists()


def test_a_containers_size_reaches_a_pool_or_is_refused(scripted, capsys):
    server = scripted(["Done."])
    sandbox = batch.pool_options(server.provider, server.model, image="any", cpus=2, memory="1g")["sandbox"]
    assert sandbox == Container("any", cpus=2, memory="1g")
    assert main(["do", "Go.", "--model", "m", "--base-url", server.provider.base_url, "--memory", "1g"]) == 2
    assert "--memory applies to containers" in capsys.readouterr().err
    assert not server.requests
