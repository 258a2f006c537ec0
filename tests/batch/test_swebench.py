"""`swebench-graded` in real containers, with the official package as the grader."""

import json
import shutil

import pytest

from pi_bridge import batch
from pi_bridge.batch._benchmarks.rows import RowTemplate, read_tasks
from pi_bridge.testing import Call
from tests.engines import DEBIAN, OUTSIDE
from tests.support import needs

IMAGE = "localhost/pi-bridge-test/swebench"
DOCKERFILE = f"""FROM {DEBIAN}
WORKDIR /testbed
COPY make.sh /
COPY patch /usr/bin/
RUN sh -e /make.sh && rm /make.sh
"""
# The fix is in a branch, a tag, a stash, the reflog, ORIG_HEAD and a pack that `git gc` would keep.
MAKE = """
mkdir -p /opt/miniconda3/bin && echo 'export CONDA_DEFAULT_ENV=$1' > /opt/miniconda3/bin/activate
git init -q && git config user.name t && git config user.email t
echo 1 > fixed && seq 9 > kept && git add . && git commit -qm first && git tag -am old v1
echo '2 the fix' > fixed && git commit -qam 'the fix' && git tag -am 'the fix' v2 && git branch later
git update-ref refs/remotes/origin/main HEAD
git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main
git gc -q && for pack in .git/objects/pack/*.pack; do touch ${pack%pack}keep; done
git reset -q --hard v1 && echo '2 the fix, stashed' > fixed && git stash -q
"""
EVAL_SCRIPT = """#!/bin/bash
set -uxo pipefail
cd /testbed
: '>>>>> Start Test Output'
grep -q 2 fixed && test ! -e /tmp/outside && echo PASSED t.py::fixed || echo FAILED t.py::fixed
grep -q 1 kept && echo PASSED t.py::kept; true
: '>>>>> End Test Output'
"""
CLASSIC = {
    "instance_id": "a__b-1",
    "repo": "a/b",
    "base_commit": "abc",
    "problem_statement": "Mend it.",
    "patch": "--- a/fixed\n+++ b/fixed\n@@ -1 +1 @@\n-1\n+2\n",
    "FAIL_TO_PASS": json.dumps(["t.py::fixed"]),
    "PASS_TO_PASS": "['t.py::kept']",
}
ROW = CLASSIC | {
    "image": IMAGE,
    "eval_script": EVAL_SCRIPT,
    "log_parser": "parse_log_pytest",
    "eval_type": "pass_and_fail",
}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (CLASSIC, "(?s)lack `image` and `eval_script`.*SWE-bench/SWE-bench_Verified"),
        (ROW | {"log_parser": None}, "row 1, field log_parser: missing"),
        (ROW | {"FAIL_TO_PASS": "t.py::fixed"}, "row 1, field FAIL_TO_PASS: expected a list"),
    ],
)
def test_rows_that_cannot_be_graded_are_refused(row, message):
    with pytest.raises(batch.InputError, match=message):
        read_tasks([row], None, RowTemplate("swebench-graded"))


def test_an_upgrade_of_our_own_scoring_code_changes_no_loaded_task(monkeypatch):
    async def upgraded(self, work):
        return True

    loaded = batch.load_tasks([ROW], template="swebench-graded")
    [before] = batch.load_tasks(loaded)
    monkeypatch.setattr(type(before).score, "__code__", upgraded.__code__)
    [after] = batch.load_tasks(loaded)
    assert after.fingerprint == before.fingerprint


@pytest.fixture
def image(podman, tmp_path):
    (tmp_path / "Dockerfile").write_text(DOCKERFILE)
    shutil.copy(needs("patch"), tmp_path)
    (tmp_path / "make.sh").write_text(MAKE)
    podman("build", "--quiet", "--tag", IMAGE, tmp_path)


@pytest.mark.usefixtures("image")
def test_the_patch_alone_is_graded_in_a_fresh_container(podman, scripted, tmp_path):
    commands = {
        "mends": 'test "$CONDA_DEFAULT_ENV" = testbed && echo 2 > fixed; touch /tmp/outside',
        "breaks": "echo 2 > fixed; rm kept",
        "copies": "git fsck && git describe && git status --short && grep -rl 'the fix' .git; "
        "git cat-file --batch-all-objects --batch | grep -a 'the fix' | tee -a fixed",
    }

    def script(request):
        command = commands[request.prompt.split("<issue>")[1].split()[0]]
        return "Done." if request.turn else Call("bash", {"command": command})

    model = scripted(script)
    rows = [ROW | {"instance_id": name, "problem_statement": name} for name in commands]
    options = {"template": "swebench-graded", "workers": 1, "sessions_per_worker": 3}
    done = batch.run(rows, tmp_path / "out", model.provider, model.model, **options)
    one, none = {"passed": 1, "failed": 0}, {"passed": 0, "failed": 1}
    assert {record.id: (record.passed, record.details) for record in done.results} == {
        "mends": (True, {"FAIL_TO_PASS": one, "PASS_TO_PASS": one}),
        "breaks": (False, {"FAIL_TO_PASS": one, "PASS_TO_PASS": none}),
        "copies": (False, {"FAIL_TO_PASS": none, "PASS_TO_PASS": one}),
    }
    [copies] = [record for record in done.results if record.id == "copies"]
    [seen] = [each["content"] for each in copies.transcript if each["role"] == "tool_result"]
    assert seen.strip() == "v1"
    assert not any("t.py" in str(each) for each in [*model.requests, *(r.metadata for r in done.results)])
    assert not podman.containers()


def test_the_tests_have_the_network_and_the_agent_has_none(docker, scripted, run, tmp_path):
    (tmp_path / "Dockerfile").write_text(DOCKERFILE)
    shutil.copy(needs("patch"), tmp_path)
    (tmp_path / "make.sh").write_text(MAKE)
    docker("build", "--quiet", "--tag", IMAGE, tmp_path)
    reach = "(: </dev/tcp/{}/{})".format(*OUTSIDE)
    row = ROW | {"eval_script": EVAL_SCRIPT.replace("grep -q 2", f"{reach} && grep -q 2")}
    model = scripted([Call("bash", {"command": f"{reach} || echo 2 > fixed"}), "Done."])
    assert [record.passed for record in run([row], model, template="swebench-graded").results] == [True]


@pytest.mark.usefixtures("image")
def test_a_gold_patch_gets_fuzz_and_a_failure_of_the_machine_is_named():
    fuzzy = ROW["patch"] + "--- a/kept\n+++ b/kept\n@@ -3,5 +3,5 @@\n other\n 4\n-5\n+five\n 6\n 7\n"
    killed = EVAL_SCRIPT.replace("grep -q 2", "echo Killed; exit; grep -q 2")
    rows = [ROW | {"patch": fuzzy}, ROW | {"instance_id": "killed", "eval_script": killed}]
    [problem] = batch.verify(rows, template="swebench-graded").problems
    assert problem.id == "killed" and "a failure of the machine (out_of_memory)" in problem.output


@pytest.mark.usefixtures("image")
def test_other_tasks_lose_later_commits_on_request():
    row = {
        "prompt": "-",
        "container": IMAGE,
        "check": "grep fix fixed",
        "solve": "git checkout -q later fixed",
    }
    assert batch.verify([row]).ok
    [problem] = batch.verify([row], prune_history=True).problems
    assert "later" in problem.output
    with pytest.raises(batch.InputError, match="prune_history applies to containers"):
        batch.verify([row | {"container": None}], prune_history=True)
