"""Harbor's task folders, in real containers."""

import json
import os
import pickle
from unittest.mock import ANY

import pytest

from pi_bridge import Model, Provider, batch
from pi_bridge.batch._task.task import local_paths, relocated
from pi_bridge.cli import main
from pi_bridge.sandbox._container.engine import find_engine
from pi_bridge.testing import Call
from tests.batch.harbor_tasks import CASES, IMAGE, PASSED, passes_if, write_task
from tests.batch.support import run_the_prompt
from tests.engines import DEBIAN
from tests.support import needs

TESTS = {"tests/test.sh": passes_if("test -f /tmp/done")}
NO_MODEL = Provider("http://127.0.0.1:9/v1"), Model("none", "completion")
FINGERPRINTS = {  # as 0.1.0 wrote them
    "built": "environment:1608f6eace26 prompt:5dff08f36977 verifier:9c2494de4ee7",
    "steps-mean": "environment:0fa0d80db82e prompt:5b291fc8f21d verifier:503c16406e61",
    "separate-image": "environment:d77cce885f5c prompt:5dff08f36977 verifier:2fce8d20e017",
}


def write_cases(folder, *names):
    for name in names or CASES:
        write_task(folder / name, CASES[name].toml, CASES[name].files)
    return folder


def plan(folder, **options):
    return batch.plan(folder, folder.parent / "out", *NO_MODEL, **options)


def test_a_folder_is_a_task_with_its_name_and_metadata(tmp_path, monkeypatch):
    toml = '[metadata]\ndifficulty = "easy"\nunknown = 2024-01-01\n' + IMAGE + "other = 1"
    instruction = "\ufeff<!-- A CANARY string -->\r\n# canary 2\r\n\r\nMind the canary.\r\n# canary\r\n"
    monkeypatch.chdir(write_task(tmp_path / "mine", toml, {**TESTS, "instruction.md": instruction}))
    [task] = batch.load_tasks(".")
    assert (task.id, task.prompt) == ("mine", "Mind the canary.\n# canary\n")
    assert task.metadata == {"difficulty": "easy", "unknown": "2024-01-01"}
    assert batch.load_tasks(tmp_path) == [task]


@pytest.mark.parametrize(
    ("more", "network"),
    [
        ("", True),
        ("allow_internet = false", False),
        ('network_mode = "allowlist"', False),
        ('network_mode = "no-network"', False),
        ('network_mode = "public"\nallow_internet = false', True),
        ('[agent]\nnetwork_mode = "no-network"\n[verifier]\nenvironment_mode = "separate"', False),
    ],
)
def test_the_network_mode(tmp_path, more, network):
    write_task(tmp_path, IMAGE + more, {**TESTS, "environment/docker-compose.yaml": None})
    assert batch.load_tasks(tmp_path)[0].container["network"] is network


def test_the_fingerprint_names_what_changed_and_leaves_out_the_solution(tmp_path):
    def parts(**changes):
        files = {
            **CASES["built"].files,
            **{name.replace("_", "/") + ".sh": text for name, text in changes.items()},
        }
        return set(batch.load_tasks(write_task(tmp_path, "", files))[0].fingerprint.split())

    before = parts()
    assert parts(solution_solve="other") == before
    assert [part.split(":")[0] for part in parts(tests_test="other") - before] == ["verifier"]
    assert [part.split(":")[0] for part in parts(environment_start="other") - before] == ["environment"]


@pytest.mark.parametrize("name", FINGERPRINTS)
def test_a_task_has_the_fingerprint_that_stored_runs_hold(tmp_path, name):
    [task] = batch.load_tasks(write_cases(tmp_path, name))
    assert task.fingerprint == batch.load_tasks([task])[0].fingerprint == FINGERPRINTS[name]


UNSUPPORTED = {
    "compose_allow=['privileged']": ("", "services: {main: {privileged: true}}"),
    "mending (Cannot read": ("", "services: {db: {image: redis, depends_on: [absent]}}"),
    "pass_env=['KEY']": ("", "services: {db: {image: redis, command: '${KEY} $${NOT} ${NOR:-}'}}"),
    "shares the folders": ("", "services: {db: {image: a, volumes: ['${HOST_AGENT_LOGS_PATH}:/logs']}}"),
    "a range of addresses": ('network_mode = "allowlist"\nallowed_hosts = ["192.0.2.0/24"]', None),
    "a TPU": ('tpu = {type = "v6e"}', None),
    "Windows": ('os = "windows"', None),
    "pass_env=['HOME']": ('[verifier.env]\nSECRET = "${HOME}"', None),
}


def test_what_is_not_supported_is_refused_by_task_and_feature_or_skipped(tmp_path):
    needs("docker-compose")
    folder = write_cases(tmp_path / "tasks", "plain")
    for number, (more, compose) in enumerate(UNSUPPORTED.values()):
        write_task(folder / f"a{number}", IMAGE + more, {**TESTS, "environment/docker-compose.yaml": compose})
    with pytest.raises(batch.InputError, match="skip_unsupported=True") as refusal:
        plan(folder)
    skipping = plan(folder, skip_unsupported=True, first=1)
    assert skipping.ids == plan(folder, ids=["plain"]).ids == ["plain"]
    for said in (str(refusal.value).splitlines(), "\n".join(skipping.notes).splitlines()):
        for number, feature in enumerate(UNSUPPORTED):
            assert any(f"a{number}" in line and feature in line for line in said)
    assert plan(folder, ids=["a7"], pass_env=["HOME"]).ids == ["a7"]
    assert plan(folder, ids=["a0"], compose_allow=["privileged"]).ids == ["a0"]


@pytest.mark.parametrize(
    ("toml", "files", "message"),
    [
        ("[environment", {}, "task.toml: .*line 1|task.toml: .*end of document"),
        (IMAGE + 'cpus = "many"', {}, r"task.toml: .*environment\.cpus"),
        (IMAGE + 'memory = "lots"', {}, "memory must be a size"),
        ("", {}, "no docker_image, and there is no environment/Dockerfile"),
        (IMAGE, {"instruction.md": None}, "instruction.md is missing"),
        (IMAGE, {"tests/.harborignore": "*.sh"}, "tests/test.sh is missing"),
        (IMAGE, {"environment/docker-compose.yaml": "services: ["}, "docker-compose.yaml: "),
        (IMAGE + '[[steps]]\nname = "../a"', {}, r"task.toml: .*steps\[0\]\.name"),
        ('artifacts = [{source = "/a", destination = "../b"}]\n' + IMAGE, {}, "must not contain .."),
    ],
)
def test_a_faulty_task_is_named_with_its_file(tmp_path, toml, files, message):
    with pytest.raises(batch.InputError, match=f"(?s)1 task needs mending .*({message}).*: 'faulty'"):
        plan(write_task(tmp_path / "faulty", toml, {**TESTS, **files}))


def test_a_malformed_folder_stops_no_other_and_each_cause_has_one_count(tmp_path):
    needs("docker-compose")
    folder = write_cases(tmp_path / "tasks", "plain")
    for number in range(22):
        write_task(folder / f"empty{number:02}", IMAGE, {**TESTS, "instruction.md": ""})
    write_task(folder / "small", IMAGE + "memory_mb = 1", TESTS)
    write_task(folder / "later", IMAGE, {**TESTS, "trajectory.json": "{}"})
    skipping = plan(folder, skip_unsupported=True)
    assert skipping.ids == plan(folder, ids=["plain"]).ids == ["plain"]
    empty, later, small = (note for note in skipping.notes if note.startswith("Skipped"))
    assert empty.startswith("Skipped: 22 tasks need mending (instruction.md is empty): 'empty00', 'empty01'")
    assert empty.endswith("'empty19' and 2 more.")
    assert later == "Skipped: 1 task needs the earlier conversation in trajectory.json: 'later'."
    assert "memory must be 6 MiB or more" in small


@pytest.mark.parametrize("link", ["instruction.md", "tests/data", "solution"])
def test_a_link_cannot_bring_in_a_file_of_the_host(tmp_path, link):
    folder = write_task(tmp_path / "task", IMAGE, TESTS)
    (folder / link).unlink(missing_ok=True)
    os.symlink(tmp_path, folder / link)
    with pytest.raises(batch.InputError, match=f"{link} is a link that leads out"):
        plan(folder)


@pytest.mark.timeout(600)
def limited_to(megabytes):
    """The memory that a container sees. On some machines, an ordinary user's engine sets no limit."""
    return ANY if os.getuid() and "memory" not in find_engine().limits else megabytes


def test_agents_get_the_rewards_that_harbor_gives(podman, scripted, tmp_path, monkeypatch):
    """The agent's prompt is the command to run, so it does what the solution does."""
    names = ["built", "named-rewards", "no-reward", "users", "skills", "steps-mean", "separate-image"]
    for name in names:
        files = CASES[name].files
        instruction = {"instruction.md": files["solution/solve.sh"]} if "solution/solve.sh" in files else {}
        write_task(tmp_path / "tasks" / name, CASES[name].toml, files | instruction)
    write_task(tmp_path / "tasks" / "no-image", '[environment]\ndocker_image = "localhost/absent"', TESTS)
    model = scripted(run_the_prompt)
    options = {"workers": 1, "sessions_per_worker": 4, "append_system_prompt": "Be brief."}
    done = batch.run(tmp_path / "tasks", tmp_path / "out", model.provider, model.model, **options)

    results = {record.id: record for record in done.results}
    expected = {name: CASES[name].reference for name in names}
    expected["named-rewards"] = {"right": 0.75, "megabytes": limited_to(256)}
    assert {name: results[name].scores if name in results else None for name in names} == expected
    assert {record.id: record.stop_reason for record in done.errors} == {
        "no-reward": "check_broken",
        "no-image": "workspace_failed",
    }
    assert results["steps-mean"].details["steps"]["first"] == {"reward": 0.5}
    stored = tmp_path / "out" / results["separate-image"].folder / "artifacts"
    kept = {str(path.relative_to(stored)) for path in stored.rglob("*") if path.is_file()}
    assert kept == {"logs/artifacts/a", "srv/b", "tmp/collected", ".pi-bridge-index.json"}
    [system] = {request.system for request in model.requests if "greeting" in request.prompt}
    assert all(text in system for text in ("How to greet.", "/skills/greet/SKILL.md", "Be brief."))


def test_a_slow_agent_is_graded_and_a_failed_download_is_warned_of(podman, scripted, tmp_path, capsys):
    test = "echo 'curl: (6) Could not resolve host: example.com'; " + passes_if("false")
    write_task(tmp_path / "task", IMAGE + "[agent]\ntimeout_sec = 3", {"tests/test.sh": test})
    model = scripted(lambda request: Call("bash", {"command": "sleep 100"}))
    flags = ["--out", str(tmp_path / "out"), "--base-url", model.provider.base_url, "--model", "scripted"]
    assert main(["run", str(tmp_path / "task"), *flags, "--workers", "1"]) == 0
    [record] = batch.load(tmp_path / "out").results
    assert (record.stop_reason, record.passed) == ("time_limit", False)
    assert "shows a failed download" in " ".join(capsys.readouterr().out.split())
    assert not podman.containers()


def test_verify_runs_the_solutions_with_the_variables_that_are_passed(podman, tmp_path, monkeypatch):
    for name, value in {**PASSED, "TASK_UNSET": "not passed"}.items():
        monkeypatch.setenv(name, value)
    found = batch.verify(write_cases(tmp_path, "plain", "variables", "unhealthy"), pass_env=list(PASSED))
    assert {problem.id for problem in found.problems} == {"unhealthy"}
    assert "The health check `false` failed 2 times" in found.problems[0].output


def test_a_task_travels_to_another_machine_with_its_folder(tmp_path):
    [task] = batch.load_tasks(write_cases(tmp_path, "built"))
    assert local_paths(task) == [str(tmp_path / "built")]
    (tmp_path / "built").rename(there := tmp_path / "there")
    moved = relocated(pickle.loads(pickle.dumps(task)), {task.folder: str(there)})
    assert moved.environment()["sandbox"].build == there / "environment"
    assert moved.container["build"] == str(there / "environment")


def run(folder, model, **options):
    done = batch.run(folder / "tasks", folder / "out", model.provider, model.model, concurrency=3, **options)
    assert not done.errors
    return {record.id: record for record in done.results}


def test_an_agent_gets_no_variable_of_the_verifier_and_no_say_in_its_tests(
    podman, scripted, tmp_path, monkeypatch
):
    monkeypatch.setenv("JUDGE", "for the verifier")
    monkeypatch.setenv("BOTH", "for both")
    files = {
        "instruction.md": 'echo "$JUDGE/$BOTH/$SET" >/tmp/seen; echo bad | tee /tests/conftest.py /tests/own',
        "environment/Dockerfile": f"FROM {DEBIAN}\nRUN mkdir /tests && echo good > /tests/own\n",
        "tests/test.sh": 'echo "$(cat /tmp/seen) $KEY/$JUDGE" $(ls /tests) $(cat /tests/own);'
        + passes_if("true"),
    }
    toml = '[environment.env]\nBOTH = "${BOTH}"\n[verifier.env]\nKEY = "${JUDGE}"'
    write_task(tmp_path / "tasks" / "a", toml, files)
    results = run(tmp_path, scripted(run_the_prompt), pass_env=["JUDGE", "BOTH"], env={"SET": "set"})
    assert results["a"].artefacts.check_output == "/for both/set for the verifier/ own test.sh good\n"

    write_task(tmp_path / "tasks" / "a", toml, files | {"tests/test.sh": "true"})
    with pytest.raises(batch.RunFolderError, match="differs in verifier. Restore it"):
        run(tmp_path, scripted(run_the_prompt), pass_env=["JUDGE", "BOTH"])


def test_flags_replace_limits_and_multiply_times_and_the_run_records_them(podman, scripted, tmp_path):
    toml = CASES["named-rewards"].toml + "\n[agent]\ntimeout_sec = 0.1\n[verifier]\ntimeout_sec = 0.1"
    files = CASES["named-rewards"].files | {"instruction.md": "sleep 0.3; touch /tmp/done"}
    files["tests/test.sh"] = "sleep 0.3" + files["tests/test.sh"]
    write_task(tmp_path / "tasks" / "a", toml, files)
    model = scripted(run_the_prompt)
    flags = ["--out", str(tmp_path / "out"), "--base-url", model.provider.base_url, "--model", "scripted"]
    flags += ["--workers", "1", "--cpus", "0.5", "--memory", "300m", "--timeout-multiplier", "900"]
    assert main(["run", str(tmp_path / "tasks"), *flags]) == 0
    assert batch.load(tmp_path / "out").results[0].scores == {"right": 0.75, "megabytes": limited_to(300)}
    settings = json.loads((tmp_path / "out" / "run.json").read_text())["settings"]
    assert [settings[name] for name in ("cpus", "memory", "timeout_multiplier")] == [0.5, 300 * 2**20, 900]


def test_a_separate_verifier_grades_the_stored_artifacts_again(podman, scripted, tmp_path):
    work = "cp /bin/true /tmp/program; cd /srv; mkdir empty; echo 1 > a; chmod 600 a; ln -s a link"
    prompts = {"small": work, "large": work + "; head -c 2000000 /dev/zero > b", "grown": work}
    toml = (
        'artifacts = ["/tmp/program", "/srv", "/srv/a"]\n'
        + IMAGE
        + '[verifier]\nenvironment_mode = "separate"'
    )

    def write(name, condition, toml=toml):
        files = {"instruction.md": prompts[name], "tests/test.sh": passes_if(condition)}
        write_task(tmp_path / "tasks" / name, toml, files)

    for name in prompts:
        write(name, "false")
    model = scripted(run_the_prompt)
    assert "--max-artifact-mb raises that" in run(tmp_path, model, max_artifact_mb=1)["large"].warnings[0]
    asked = len(model.requests)

    right = '/tmp/program && cd /srv && test -d empty -a -L link -a "$(stat -c %a a) $(cat link)" = "600 1"'
    write("small", right)
    write("large", right)
    write("grown", right, toml.replace('"/srv/a"', '"/opt"'))
    with pytest.raises(batch.RunFolderError, match="run `pi-bridge score"):
        run(tmp_path, model)
    results = {record.id: record for record in batch.score(tmp_path / "out").results}
    assert {name: record.passed for name, record in results.items()} == {
        "small": True,
        "large": False,
        "grown": False,
    }
    assert "larger than --max-artifact-mb" in results["large"].not_rescored
    assert "/opt was not collected" in results["grown"].not_rescored
    assert len(model.requests) == asked and not podman.containers()
