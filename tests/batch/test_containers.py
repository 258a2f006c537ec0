"""Batches on Docker's own daemon: several services, a network for each phase, and what the engine lacks."""

import json
import pickle
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from pi_bridge import batch
from pi_bridge.batch._task.task import local_paths, relocated
from pi_bridge.testing import Call, Fault
from tests.batch.harbor_tasks import COMPOSE_CASES, IMAGE, MCP_SERVER, PASSED, passes_if, write_task
from tests.batch.support import run_the_prompt
from tests.engines import BUSYBOX, DEBIAN, OUTSIDE
from tests.support import needs


@pytest.fixture(autouse=True)
def compose():
    needs("docker-compose")


def test_agents_get_harbors_rewards_on_compose_tasks(docker, scripted, run, tmp_path, monkeypatch):
    for name, value in {**PASSED, "TASK_UNSET": "not passed"}.items():
        monkeypatch.setenv(name, value)
    for name, case in COMPOSE_CASES.items():
        instruction = {"instruction.md": case.files["solution/solve.sh"]}
        write_task(tmp_path / "tasks" / name, case.toml, case.files | instruction)
    done = run(tmp_path / "tasks", scripted(run_the_prompt), pass_env=list(PASSED))
    assert not done.errors
    assert {record.id: record.passed for record in done.results} == dict.fromkeys(COMPOSE_CASES, True)
    assert docker.leftovers() == []


def test_a_tasks_mcp_servers_work_before_and_after_a_pause(docker, scripted, run, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "word")
    toml = """
        [[environment.mcp_servers]]
        name = "theirs"
        transport = "streamable-http"
        url = "http://tools:8000/mcp"
        headers = {Authorization = "Bearer ${TOKEN}"}
        [[environment.mcp_servers]]
        name = "own"
        transport = "stdio"
        command = "python3"
        args = ["/mcp.py"]"""
    services = f"""
        services:
          main: {{hostname: agents, volumes: [./mcp.py:/mcp.py]}}
          tools: {{image: {DEBIAN}, hostname: theirs, command: python3 /mcp.py 8000,
            volumes: [./mcp.py:/mcp.py]}}"""
    files = {"environment/docker-compose.yaml": services, "environment/mcp.py": MCP_SERVER}
    task = write_task(tmp_path / "task", IMAGE + toml, files | {"tests/test.sh": passes_if("true")})
    is_accepted = False

    def script(request):
        if request.turn == 1 and not is_accepted:
            return Fault(401)
        return [Call("mcp__own__where"), Call("mcp__theirs__where"), "Done."][request.turn]

    model = scripted(script)
    with pytest.raises(batch.RunStoppedError):
        run(task, model, pass_env=["TOKEN"])
    assert docker.containers() and not docker.containers(running=True)
    is_accepted = True
    [record] = run(task, model, pass_env=["TOKEN"]).results
    answers = [each["content"].split("\n")[0] for each in record.transcript if each["role"] == "tool_result"]
    assert answers == ["agents None", "theirs None"]
    assert [request.turn for request in model.requests].count(0) == 1
    assert docker.leftovers() == []


def test_each_phase_of_a_harbor_task_has_its_network(docker, scripted, run, tmp_path, monkeypatch):
    """The user's proxy stands in for the host that is allowed."""
    direct = "(: </dev/tcp/{}/{})".format(*OUTSIDE)
    get = """python3 -c 'import urllib.request as u; u.urlopen("http://%s/", timeout=20)'"""
    toml = f"""[environment.healthcheck]\ncommand = "{direct}"
        [agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["192.0.2.7"]"""
    files = {
        "environment/docker-compose.yaml": None,
        "instruction.md": f"! {direct} && ! {get % 'other.invalid'} "
        f"&& {get % '192.0.2.7'} && touch /tmp/done",
        "tests/test.sh": passes_if(f"{direct} && test -f /tmp/done"),
    }

    class Proxy(SimpleHTTPRequestHandler):
        def do_GET(self):
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{proxy.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        [record] = run(write_task(tmp_path / "task", IMAGE + toml, files), scripted(run_the_prompt)).results
        proxy.shutdown()
    assert (record.passed, record.refused_hosts) == (True, ("other.invalid",))


def test_a_rows_compose_file_travels_and_cannot_allow_itself(docker, scripted, run, tmp_path, monkeypatch):
    monkeypatch.setenv("WORD", "passed")
    (folder := tmp_path / "stack").mkdir()
    service = {"image": BUSYBOX, "cap_add": ["NET_ADMIN"], "environment": ["SAYS=${WORD}"]}
    (folder / "compose.yaml").write_text(json.dumps({"services": {"app": service}}))
    container = {"compose": "stack/compose.yaml", "service": "app"}
    row = {"prompt": "echo $SAYS > /tmp/said", "check": "grep passed /tmp/said", "container": container}
    (file := tmp_path / "tasks.jsonl").write_text(json.dumps(row))
    model = scripted(run_the_prompt)
    with pytest.raises(batch.InputError, match="1 task needs compose's `cap_add`"):
        run(file, model)
    [record] = run(file, model, compose_allow=["cap_add"], pass_env=["WORD"]).results
    assert record.passed

    [task] = batch.load_tasks(file)
    assert local_paths(task) == [str(folder)]
    moved = relocated(pickle.loads(pickle.dumps(task)), {str(folder): "/there"})
    assert moved.container["compose"] == "/there/compose.yaml"
    (folder / "data").write_text("")
    assert batch.load_tasks(file)[0].fingerprint != task.fingerprint
    with pytest.raises(batch.InputError, match="'compose_allow' is not one of"):
        batch.load_tasks([row | {"container": container | {"compose_allow": ["cap_add"]}}])


def test_the_ceiling_is_recorded_and_a_kill_that_a_check_hides_is_named(docker, scripted, run):
    check = "tail /dev/zero; exit 1"
    rows = [
        {"id": "killed", "prompt": "true", "check": check, "container": {"image": BUSYBOX, "memory": "32m"}},
        {
            "id": "free",
            "prompt": "true",
            "check": "true",
            "container": {"image": BUSYBOX, "entrypoint": False},
        },
    ]
    results = {record.id: record for record in run(rows, scripted(run_the_prompt)).results}
    assert "killed for lack of memory, at 32 MiB: its limit" in results["killed"].warnings[0]
    assert results["killed"].memory_ceiling is None
    assert results["free"].memory_ceiling > 2**30 and not results["free"].warnings


def test_a_full_store_on_another_disk_is_an_error_of_the_machine(small_docker, scripted, run):
    """The program removes its file again, so the disk has room by the time of the check."""
    small_docker(16)
    row = {
        "setup": "cat /dev/zero >/big; truncate -s -2M /big; sleep 1",
        "prompt": "head -c 3000000 /dev/zero >/mine && touch /done; sleep 1.5; rm /mine",
    }
    done = run([row | {"check": "test -f /done", "container": BUSYBOX}], scripted(run_the_prompt))
    assert not done.results
    assert {record.stop_reason for record in done.errors} == {"disk_full"}


def test_an_mcp_server_that_does_not_start_costs_only_its_task(docker, scripted, run, tmp_path):
    server = '[[environment.mcp_servers]]\nname = "a"\ntransport = "stdio"\ncommand = "absent"'
    for name, toml in {"broken": server, "sound": ""}.items():
        write_task(tmp_path / "tasks" / name, IMAGE + toml, {"tests/test.sh": passes_if("true")})
    done = run(tmp_path / "tasks", scripted(run_the_prompt))
    assert [record.id for record in done.results] == ["sound"]
    [error] = done.errors
    assert error.stop_reason == "setup_failed" and "a: failed" in error.error
