"""Batches on a real cluster of worker processes, on loopback."""

import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import attrs
import psutil
import pytest
from distributed import Client, LocalCluster

from pi_bridge import Bubblewrap, Container, Host, Provider, batch, tool
from pi_bridge.batch._dask import deadlock
from pi_bridge.cli import main
from pi_bridge.testing import Call, Fault, Reply
from tests.batch.harbor_tasks import passes_if, write_task
from tests.batch.support import PRICED, make_repository, numbered, run_the_prompt
from tests.batch.test_own_benchmarks import MODULE
from tests.engines import BUSYBOX, DEBIAN
from tests.providers.server import RawServer
from tests.providers.test_token_ids import vllm
from tests.support import ROOT, lacks, needs, refusal_of, wait_until

ON_WORKERS = {"WORKERS_KEY": "sk-only-the-workers-know-this", "WORKERS_VALUE": "from-a-worker"}


def start_cluster(workers):
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        processes=True,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health checks would take port 8787
        silence_logs=False,
        env=ON_WORKERS,
    )


@pytest.fixture(scope="module")
def cluster():
    with start_cluster(2) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.fixture
def client(cluster):
    cluster.wait_for_workers(2, timeout=60)
    return cluster


@pytest.fixture
def run(client, tmp_path):
    def run(rows, server, provider=None, **options):
        options = {"dask": client, "workers": 1, "sessions_per_worker": 3, **options}
        return batch.run(rows, tmp_path / "out", provider or server.provider, PRICED, **options)

    return run


def agent_processes(client):
    return [child for pid in client.run(os.getpid).values() for child in psutil.Process(pid).children()]


def kept_by_workers(client):
    folders = map(Path, client.run(lambda dask_worker: dask_worker.local_directory).values())
    return {path for own in folders for path in own.parent.glob(f"pi-bridge-*/{own.name}/*")}


def test_each_worker_runs_many_agents_on_one_thread_and_one_warm_pool(scripted, run, client):
    all_at_once, submitted = threading.Barrier(6), []

    def answer(request):
        if request.turn == 0:
            all_at_once.wait(60)
            submitted.append(
                sum(task.state == "processing" for task in list(client.cluster.scheduler.tasks.values()))
            )
        return run_the_prompt(request)

    done = run(
        [{"id": number, "prompt": "echo $PPID"} for number in range(18)], scripted(answer), sandbox=Host()
    )
    assert list(Counter(record.text for record in done.results).values()) == [9, 9]
    assert max(submitted) == 6
    assert not agent_processes(client)
    wait_until(lambda: not client.cluster.scheduler.tasks)


def test_a_run_begun_here_is_finished_there_with_its_inputs_tools_and_check(scripted, run, tmp_path):
    first, later = make_repository(tmp_path / "repo")
    (folder := tmp_path / "folder").mkdir()
    (folder / "a.txt").write_text("copied\n")
    (folder / "link").symlink_to(folder / "a.txt")
    rows = [
        {"id": "here", "prompt": "echo here"},
        {"id": "dir", "prompt": "cat a.txt; echo more >> link", "dir": str(folder)},
        {
            "id": "repo",
            "prompt": f"cat a.txt; git cat-file -e {later} || echo more >> a.txt",
            "commit": first,
        },
    ]
    rows[2]["repo"] = str(tmp_path / "repo")
    driver = os.getpid()

    @tool
    def where() -> bool:
        """Whether this is another process."""
        return os.getpid() != driver

    def answer(request):
        return [Call("where"), Call("bash", {"command": request.prompt}), "Done."][request.turn]

    server = scripted(answer)
    options = {
        "custom_tools": [where],
        "check": lambda row, result, folder: result.messages[2]["content"] == "true",
    }
    run(rows, server, dask=None, first=1, **options)
    done = run(rows, server, **options)
    assert {record.id: record.passed for record in done.results} == {"here": False, "dir": True, "repo": True}
    diffs = {record.id: done.artefacts(record).diff for record in done.results}
    assert diffs["dir"].endswith(" copied\n+more\n") and diffs["repo"].endswith(" first\n+more\n")
    assert len(server.requests) == 9


@pytest.mark.timeout(300)
def test_machines_of_their_own_through_a_lost_worker_and_partitions(tmp_path):
    apart = [needs("unshare"), "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
    probe = [*apart, needs("ip"), "link", "add", "one", "type", "veth", "peer", "name", "other"]
    if refusal := refusal_of(*probe):
        lacks(f"no virtual network can be made here: {refusal}")
    subprocess.run([*apart, sys.executable, "-m", "tests.batch.dask_network", tmp_path], cwd=ROOT, check=True)


def test_the_budget_covers_the_whole_cluster(scripted, run):
    server = scripted(lambda _: Reply(calls=Call("bash", {"command": "true"}), delay=0.6))
    done = run(numbered(40), server, budget=8, sessions_per_worker=1)
    assert 8 <= done.summary.cost == len(server.requests) <= 13
    assert {error.stop_reason for error in done.errors} == {"budget_exhausted"}


def test_secrets_come_from_the_workers_unless_they_are_sent(scripted, run, client, monkeypatch, tmp_path):
    monkeypatch.setenv("WORKERS_KEY", "sk-only-the-driver-knows-this")
    monkeypatch.setenv("WORKERS_VALUE", "from-the-driver")
    server, rows = (
        scripted(run_the_prompt),
        [{"id": number, "prompt": "echo $WORKERS_VALUE"} for number in (0, 1)],
    )
    options = {"api_key_env": "WORKERS_KEY", "pass_env": ["WORKERS_VALUE"]}
    run(rows[:1], server, **options)
    done = run(rows, server, send_secrets=True, **options)
    assert [record.text.strip() for record in done.results] == ["from-a-worker", "from-the-driver"]
    keys = [request.headers["authorization"] for request in server.requests[::2]]
    assert keys == ["Bearer sk-only-the-workers-know-this", "Bearer sk-only-the-driver-knows-this"]

    scheduler = client.cluster.scheduler
    logs = [
        client.get_worker_logs(),
        client.get_scheduler_logs(),
        client.get_events(),
        scheduler.transition_log,
    ]
    seen = repr(logs) + (tmp_path / "out" / "run.json").read_text()
    assert "Worker plugin pi-bridge" in seen and "pi_bridge_agent" in seen
    assert not any(secret in seen for secret in ("sk-only", "from-a-worker", "from-the-driver"))

    with pytest.raises(ValueError, match="send_secrets=True"):
        run(rows, server, Provider(server.provider.base_url, "sk-given-in-code"))
    with pytest.raises(ValueError, match="send_secrets=True"):
        run(rows, server, secrets={"DEPLOY": "hunter2"})
    with pytest.raises(ValueError, match=r"worker tcp://.* DRIVERS_KEY is not set"):
        run(rows, server, api_key_env="DRIVERS_KEY")


def test_the_sandbox_holds_on_the_workers(scripted, run, tmp_path):
    needs("bwrap")
    (tmp_path / "shown").write_text("allowed\n")
    probe = f"cd {tmp_path}; cat shown tasks.json out/run.json 2>/dev/null; touch escaped 2>/dev/null; true"
    (tmp_path / "tasks.json").write_text(json.dumps([{"prompt": probe, "check": probe}]))
    done = run(tmp_path / "tasks.json", scripted(run_the_prompt), sandbox=Bubblewrap(read=[tmp_path]))
    [record] = done.results
    assert record.text.split() == done.artefacts(record).check_output.split() == ["allowed"]
    assert not (tmp_path / "escaped").exists()


def test_rejected_credentials_stop_the_cluster(scripted, run):
    server = scripted(lambda _: Fault(401))
    with pytest.raises(batch.RunStoppedError, match="rejected the credentials"):
        run(numbered(100), server)
    assert len(server.requests) <= 6


def arguments(tmp_path, rows, server, address):
    (tmp_path / "tasks.json").write_text(json.dumps(rows))
    model = ["--base-url", server.provider.base_url, "--model", "scripted", "--workers", "1"]
    return ["run", str(tmp_path / "tasks.json"), "--out", str(tmp_path / "out"), *model, "--dask", address]


def test_a_benchmark_that_only_the_driver_has_with_seeds_and_token_ids(client, tmp_path, monkeypatch):
    check = 'def looks(row, result, env):\n    return batch.Score(True, details={"seen": True})\n'
    (tmp_path / "doubling.py").write_text(MODULE + check)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    flags = "--benchmark doubling:tasks --check doubling:looks --samples 2 --sampling seed=7 --token-ids"
    flags += " --workers 1"
    with RawServer() as server:
        server.play(vllm(turns=1))
        model = ["--base-url", server.url, "--model", "m", "--dask", client.scheduler.address]
        try:
            assert main(["run", "--out", "out", *model, *flags.split()]) == 0
        finally:
            sys.modules.pop("doubling", None)
    records = batch.load("out").results
    assert [(each.passed, each.details["seen"], each.seed) for each in records] == [
        (False, True, 7),
        (False, True, 890799651),
    ]
    assert {request.body["seed"] for request in server.requests} == {7, 890799651}
    assert all("found" in each.details and each.artefacts.turns[0].completion_token_ids for each in records)


@contextmanager
def driver(tmp_path, rows, server, client, *flags):
    command = [*arguments(tmp_path, rows, server, client.scheduler.address), "--price", "100000,0", *flags]
    with subprocess.Popen([sys.executable, "-m", "pi_bridge", *command]) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_after_a_stop_of_the_driver_each_sample_goes_on_on_its_worker(scripted, client, run, tmp_path, stop):
    stopped, before = threading.Event(), kept_by_workers(client)

    def answer(request):
        return run_the_prompt(request) if not request.turn or stopped.is_set() else Fault.stall()

    (tmp_path / "project").mkdir()
    rows = [
        {
            "id": name,
            "prompt": f"echo {name} >> log",
            "dir": str(tmp_path / "project"),
            "check": "test -s log",
        }
        for name in "abcd"
    ]
    server = scripted(answer)
    with driver(tmp_path, rows, server, client, "--sessions-per-worker", "2") as process:
        wait_until(lambda: len(server.requests) == 8 and batch.load(tmp_path / "out").summary.cost == 4, 60)
        process.send_signal(stop)
        assert process.wait(30) == (130 if stop == signal.SIGINT else -stop)
    wait_until(
        lambda: not agent_processes(client) and "pi-bridge" not in str([*client.cluster.scheduler.plugins])
    )
    stopped.set()
    assert not run(rows, server, budget=4).results and kept_by_workers(client) - before
    done = run(rows, server, sessions_per_worker=1)
    assert (done.summary.passed, done.summary.cost, len(server.requests)) == (4, 8, 12)
    assert all(record.diff.endswith(f"@@\n+{record.id}\n") for record in done.results)
    assert kept_by_workers(client) == before


def test_work_that_is_given_up_is_removed_from_its_worker(scripted, client, run, tmp_path):
    server, before = scripted(run_the_prompt), kept_by_workers(client)
    assert not run(numbered(1), server, budget=1).results and kept_by_workers(client) - before
    done = run(numbered(1), server, restart_paused=True)
    assert (len(done.results), done.summary.cost, len(server.requests)) == (1, 3, 3)
    assert kept_by_workers(client) == before


def test_an_unreachable_scheduler(scripted, tmp_path, capsys):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = "tcp://{}:{}".format(*deaf.getsockname())
        assert main(arguments(tmp_path, numbered(1), scripted([]), address)) == 2
    assert f"Cannot reach a Dask scheduler at {address}" in capsys.readouterr().err


def test_a_cluster_without_workers_or_with_another_pi_bridge_or_none(scripted, tmp_path, capsys):
    def refusal():
        assert main(arguments(tmp_path, numbered(1), scripted([]), cluster.scheduler_address)) == 2
        return capsys.readouterr().err

    def uninstall():
        sys.modules.update({name: None for name in sys.modules if name.startswith("pi_bridge")})

    (other := tmp_path / "site" / "pi_bridge-0.0.1.dist-info").mkdir(parents=True)
    (other / "METADATA").write_text("Metadata-Version: 2.1\nName: pi-bridge\nVersion: 0.0.1\n")
    with start_cluster(0) as cluster, Client(cluster, set_as_default=False) as client:
        assert "has no workers" in refusal()
        cluster.scale(1)
        client.wait_for_workers(1, timeout=60)
        client.run(lambda path: sys.path.insert(0, path), str(other.parent))
        assert "has pi-bridge 0.0.1" in refusal()
        client.run(uninstall)
        assert "lacks pi-bridge" in refusal()
    assert not (tmp_path / "out").exists()


def test_workers_keep_to_the_budget_without_a_driver_and_no_result_dies_with_it(
    scripted, client, run, tmp_path, monkeypatch
):
    suspended = threading.Event()

    def answer(request):
        suspended.wait(60)
        if request.prompt == "short":
            return "Done."
        return Reply(calls=Call("bash", {"command": "true"}), delay=0.3)

    def tasks_in(state):
        return sum(task.state == state for task in list(client.cluster.scheduler.tasks.values()))

    server = scripted(answer)
    monkeypatch.setenv("GITHUB_TOKEN", "ghp_0123456789abcdef")
    rows = [{"id": name, "prompt": name, "source": "ghp_0123456789abcdef"} for name in ("short", "endless")]
    with driver(tmp_path, rows, server, client, "--budget", "6") as process:
        wait_until(lambda: len(server.requests) == 2, timeout=60)
        process.send_signal(signal.SIGSTOP)
        suspended.set()
        wait_until(lambda: tasks_in("memory") == 2, timeout=60)
    bill = len(server.requests)
    assert 6 <= bill <= 7
    notes = tmp_path / "out/unfinished"  # the kill may have left drafts there too
    assert len([*notes.glob("*.json")]) == 2 and not any(
        "ghp_" in each.read_text() for each in notes.iterdir()
    )
    done = run(rows, server, budget=6)
    assert [record.id for record in done.results] == ["short"]
    assert done.summary.cost == len(server.requests) == bill
    assert done.results[0].metadata["source"].startswith("[secret:GITHUB_TOKEN:")


def test_a_folder_travels_once_to_each_worker(scripted, run, client, tmp_path):
    (folder := tmp_path / "clock").mkdir()
    (folder / "large").write_bytes(content := os.urandom(9 * 2**20))
    (folder / "run.sh").write_text("basename $PWD; sha256sum < large")
    (folder / "run.sh").chmod(0o755)
    copies, before = set(), kept_by_workers(client)

    def answer(request):
        copies.update(
            copy for kept in kept_by_workers(client) - before for copy in kept.glob("inputs/*/clock")
        )
        return run_the_prompt(request)

    done = run([{"id": n, "prompt": "./run.sh", "dir": str(folder)} for n in range(4)], scripted(answer))
    expected = ("clock", hashlib.sha256(content).hexdigest(), "-")
    assert [tuple(record.text.split()) for record in done.results] == [expected] * 4
    assert len(copies) == 2 and not any(copy.exists() for copy in copies)


def test_scores_a_judge_and_second_tries_travel(scripted, run):
    def answer(request):
        if request.body["model"] == "judge":
            return Call("final_answer", {"reason": "It is.", "score": 1})
        return "second" if request.turn else "first"

    server = scripted(answer)
    check = 'grep -q second "$PI_BRIDGE_ANSWER" && echo \'{"style": 0.5, "score": 1}\' > "$PI_BRIDGE_SCORE"'
    rows = [
        {"id": "tries", "prompt": "p", "check": check},
        {"id": "judged", "prompt": "p", "rubric": "Good?"},
    ]
    done = run(rows, server, attempts=2, judge=attrs.evolve(PRICED, name="judge"))
    judged, tries = done.results
    assert (tries.passed, tries.attempts, tries.scores["style"]) == (True, 2, 0.5)
    assert (judged.passed, judged.judge_usage.cost, done.summary.cost) == (True, 1, 4)


def test_a_broken_check_is_repeated_without_the_agent(scripted, run, tmp_path):
    server, mended = scripted(run_the_prompt), tmp_path / "mended"
    rows = [{"id": "a", "prompt": "echo work > made"}]

    def check(row, result, folder):
        return (folder / "made").read_text() == mended.read_text()

    assert [error.stop_reason for error in run(rows, server, check=check).errors] == ["check_broken"]
    mended.write_text("work\n")
    done = run(rows, server, check=check)
    assert (done.summary.passed, done.summary.cost, len(server.requests)) == (1, 2, 2)


def test_an_outage_is_waited_out(scripted, run):
    refusals = iter(range(3))

    def answer(request):
        return Fault(503) if request.turn and next(refusals, None) is not None else run_the_prompt(request)

    done = run(numbered(2), scripted(answer), retries=0, sessions_per_worker=1)
    assert ([record.turns for record in done.results], done.errors) == ([2, 2], [])


def test_send_secrets_sends_a_named_providers_usual_key(scripted, run, monkeypatch):
    monkeypatch.setenv("GROQ_API_KEY", "gsk-only-the-driver-knows-this")
    server = scripted(["Done."])
    run(numbered(1), server, Provider.named("groq", base_url=server.provider.base_url), send_secrets=True)
    assert server.requests[0].headers["authorization"] == "Bearer gsk-only-the-driver-knows-this"


def test_harbor_folders_and_build_contexts_travel(scripted, client, podman, tmp_path):
    files = {
        "instruction.md": "cp /given /tmp/done",
        "environment/Dockerfile": f"FROM {DEBIAN}\nCOPY given /given\n",
        "environment/given": "built\n",
        "tests/test.sh": passes_if("grep built /tmp/done"),
    }
    task = write_task(tmp_path / "task", "", files)
    (context := tmp_path / "context").mkdir()
    (context / "Dockerfile").write_text(f"FROM {BUSYBOX}\nCOPY Dockerfile /given\n")

    def answer(request):
        shutil.rmtree(task, ignore_errors=True)  # from now on, only the worker's copy has the tests
        return run_the_prompt(request)

    provider, options = scripted(answer).provider, {"dask": client, "workers": 1}
    client.run(lambda variables: os.environ.update(variables), podman.env)
    assert batch.run(task, tmp_path / "harbor", provider, PRICED, **options).summary.passed == 1
    rows = [{"prompt": "cat /given", "expect": "COPY"}]
    built = batch.run(rows, tmp_path / "built", provider, PRICED, sandbox=Container(build=context), **options)
    assert built.summary.passed == 1 and not podman.containers()


def test_threads_can_start_while_the_profiler_samples():
    """Collections that give up the interpreter widen the race: unprotected, Python 3.11 deadlocks at once."""
    program = f"""
import gc, sys, threading, time
exec(open({deadlock.__file__!r}).read())
prevent_profiler_deadlock()
gc.callbacks.append(lambda *_: time.sleep(0.0002))
gc.set_threshold(1, 10**6, 10**6)

def start_threads():
    for _ in range(100):
        (thread := threading.Thread(target=time.sleep, args=(0.001,))).start()
        thread.join()

for thread in (threads := [threading.Thread(target=start_threads) for _ in range(3)]):
    thread.start()
while any(thread.is_alive() for thread in threads):
    sys._current_frames()
    time.sleep(0.0005)
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
