import json
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pi_bridge import batch
from pi_bridge.batch._benchmarks.rows import RowTemplate, read_tasks
from pi_bridge.testing import Call
from tests.batch.support import make_repository

AWKWARD = "a  b; touch ran $(touch ran) `touch ran` '\" \\ * $HOME\n{{ 7 * 7 }}"


def template(folder, text):
    (folder / "template.toml").write_text(text)
    return RowTemplate(folder / "template.toml")


def output_of(folder, command, value):
    mapping = template(folder, f"prompt = 'p'\ncheck = {json.dumps(command)}")
    [task] = read_tasks([{"value": value}], folder, mapping)
    return subprocess.run(["bash", "-c", task.check], cwd=folder, capture_output=True).stdout.decode()


@pytest.mark.parametrize(
    "command",
    [
        "printf %s <{{ value }}>".replace("<", r"\<").replace(">", r"\>"),
        'printf %s "<{{ value }}>"',
        "printf %s '<{{ value }}>'",
        'printf %s "<$(printf %s {{ value }})>"',
        "# it's a comment\nprintf '<%s>' {{ value | safe }}",
        "x=ab; test ${#x} = 2 && printf '<%s>' {{ value ~ '' }}",
    ],
)
def test_a_value_in_a_command_stays_text_whatever_quotes_stand_around_it(tmp_path, command):
    assert output_of(tmp_path, command, AWKWARD) == f"<{AWKWARD}>"
    assert not (tmp_path / "ran").exists()


@settings(max_examples=40, derandomize=True, deadline=None, database=None)
@given(value=st.text("ab '\"\\$(){}[]#*\n\té"))
def test_any_text_arrives_unchanged(tmp_path_factory, value):
    command = """printf '%s|' {{ value }} "{{ value }}" '{{ value }}'"""
    assert output_of(tmp_path_factory.mktemp("shell"), command, value) == f"{value}|" * 3


def test_a_template_maps_fields_and_the_rest_is_metadata(tmp_path):
    mapping = template(
        tmp_path,
        """id = "q{{ Number }}"\nprompt = "{{ row['the question'] }}"\nomit = ["secret"]
        [files]\n"{{ Number }}.json" = "{{ data }}" """,
    )
    row = {"number": 3, "the question": AWKWARD, "data": {"a": None}, "secret": 1, "check": "not a command"}
    [task] = read_tasks([row], tmp_path, mapping)
    assert (task.id, task.prompt, task.files, task.check) == ("q3", AWKWARD, {"3.json": '{"a": null}'}, None)
    assert task.metadata == {"the question": AWKWARD, "check": "not a command"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("prompt = '{{ question }}'", "row 1, field prompt: .*'question' is undefined; the row has value"),
        ("prompt = '{{ empty }}'", "row 1, field prompt: .*'empty' is undefined"),
        ("prompt = '{{ value | as_list }}'", "row 1, field prompt: .*expected a list"),
        ("prompt = '{{ value'", "template.toml, field prompt: unexpected end"),
        ("prompt = '{{ value | nofilter }}'", "template.toml, field prompt: No filter"),
        ("prompt = 'p'\nchek = 'x'", "template.toml, field chek: unknown"),
        ("check = 'x'", "template.toml, field prompt: missing"),
        ("prompt = '{{ empty }}'", r"the row has value, empty \(null\)"),
        ("prompt = p", "not valid TOML"),
        ("prompt = 'p'\n[files]\n'{{ value }}' = ''", "row 1, field files: .*leaves the workspace"),
        ("prompt = 'p'\ncheck = 'cat <<END {{ value }}'", "row 1, field check: .*cannot follow <<"),
    ],
)
def test_a_faulty_template_is_named(tmp_path, text, message):
    with pytest.raises(batch.InputError, match=message):
        read_tasks([{"value": "../x", "empty": None}], tmp_path, template(tmp_path, text))


def test_an_unknown_name_lists_the_shipped_templates():
    with pytest.raises(batch.InputError, match="humaneval, mbpp, swebench"):
        RowTemplate("human-eval")


SOLUTIONS = {
    "def double(x): return 2 * x": True,
    "def double(x): return 2": False,
    "import sys; sys.exit(0)": False,
    "import os\ndef double(x): os._exit(0)": False,
    "import atexit, os; atexit.register(os._exit, 0)\ndef double(x): return 0": False,
    "class Any:\n    def __eq__(self, other): return True\ndef double(x): return Any()": False,
}
HUMANEVAL = {
    "prompt": 'def twice(x):\n    return x + x\n\n\ndef double(x):\n    """Case %d."""\n',
    "entry_point": "double",
    "test": "def check(candidate):\n    assert candidate(1) == 2\n    assert candidate(4) == twice(4)\n",
}
MBPP = {
    "text": "Double a number. Case %d.",
    "test_setup_code": "four = 4",
    "test_list": ["assert double(1) == 2", "assert double(four) == 8"],
}


@pytest.mark.parametrize(
    ("name", "row", "field"), [("humaneval", HUMANEVAL, "prompt"), ("mbpp", MBPP, "text")]
)
def test_only_a_solution_that_gets_through_the_tests_passes(scripted, tmp_path, name, row, field):
    def solve(request):
        source = list(SOLUTIONS)[int(request.prompt.split("Case ")[1][0])]
        return "Done." if request.turn else Call("write", {"path": "solution.py", "content": source})

    model = scripted(solve)
    rows = [{**row, "task_id": number, field: row[field] % number} for number in range(len(SOLUTIONS))]
    done = batch.run(
        rows, tmp_path, model.provider, model.model, template=name, workers=1, sessions_per_worker=5
    )
    assert {int(record.id): record.passed for record in done.results} == dict(enumerate(SOLUTIONS.values()))
    assert not any("four" in request.prompt or "twice(4)" in request.prompt for request in model.requests)


def test_swebench_yields_a_patch_against_the_base_commit(scripted, tmp_path):
    base, _ = make_repository(tmp_path / "repo")
    row = {
        "instance_id": "a__b-1",
        "base_commit": base,
        "problem_statement": "It is broken.",
        "patch": "gold",
    }
    [remote] = read_tasks([{**row, "repo": "a/b"}], tmp_path, RowTemplate("swebench"))
    assert remote.repo == "https://github.com/a/b.git"

    model = scripted([Call("bash", {"command": "echo mended >> a.txt"}), "Done."])
    rows = [{**row, "repo": str(tmp_path / "repo")}]
    done = batch.run(rows, tmp_path / "out", model.provider, model.model, template="swebench", workers=1)
    [record] = done.results
    assert (record.id, record.passed, record.metadata) == ("a__b-1", None, {})
    assert done.artefacts(record).diff.endswith(" first\n+mended\n")


@pytest.mark.parametrize("value", [["a b", AWKWARD, 3], json.dumps(["a b", AWKWARD, 3])])
def test_a_list_reaches_a_command_as_one_argument_for_each_item(tmp_path, value):
    assert output_of(tmp_path, "printf '<%s>' {{ value | as_arguments }}", value) == f"<a b><{AWKWARD}><3>"


def test_a_template_extends_a_shipped_one_and_skips_rows(tmp_path):
    text = "extends = 'mbpp'\nprompt = 'Mine'\nskip = '{{ task_id > 1 }}'\n[check_files]\nmore = ''"
    [task] = read_tasks([{**MBPP, "task_id": n} for n in (1, 2)], tmp_path, template(tmp_path, text))
    assert (task.id, task.prompt, list(task.check_files)) == (
        "1",
        "Mine",
        ["tests.txt", "more", ".tests.py", ".tests-guard.py"],
    )


def test_a_check_replaces_the_python_tests_of_the_template_that_is_extended(tmp_path):
    mapping = template(tmp_path, "extends = 'mbpp'\ncheck = 'true'")
    assert [task.check for task in read_tasks([{**MBPP, "task_id": 1}], tmp_path, mapping)] == ["true"]


def test_python_tests_pass_only_if_they_end_and_meet_honest_results():
    asserts = "from add import add\nassert add(2, 3) == 5\nresult = add([1], [2])\nassert result == [1, 2]"
    units = (
        "import unittest\nfrom add import add\nclass Test(unittest.TestCase):\n"
        "    def test(self): self.assertEqual(add(2, 3), 5)\nunittest.main()"
    )
    wrong = "def add(a, b): return a - b\n"
    solutions = {
        "right": "def add(a, b): return a + b",
        "wrong": wrong,
        "exits": wrong + "import sys; sys.exit(0)",
        "exits-later": "def add(a, b): exit()",
        "unittest": wrong + "import unittest; unittest.main()",
        "any": "from unittest.mock import ANY\ndef add(a, b): return ANY",
        "any-inside": "from unittest.mock import ANY\ndef add(a, b): return 5 if a == 2 else [ANY, ANY]",
    }
    rows = [
        {"id": f"{name} {kind}", "prompt": "p", "files": {"add.py": source}, "check_python": tests}
        for name, source in solutions.items()
        for kind, tests in {"asserts": asserts, "units": units}.items()
    ]
    rows.append({**rows[0], "id": "both", "check": "false"})
    found = batch.verify(rows)
    assert {problem.kind for problem in found.problems} == {"passes with no agent"}
    assert [problem.id for problem in found.problems] == ["right asserts", "right units", "any-inside units"]


def test_the_mbpp_paper_scores_its_test_split_and_shows_every_test(tmp_path):
    tasks = read_tasks(
        [{**MBPP, "task_id": n} for n in (10, 11, "510", 511)], tmp_path, RowTemplate("mbpp-paper")
    )
    assert [task.id for task in tasks] == ["11", "510"]
    assert "four = 4\nassert double(1) == 2\nassert double(four) == 8\n" in tasks[0].prompt


def test_humaneval_plus_with_bare_inputs_is_refused_with_the_file_to_use(tmp_path):
    with pytest.raises(batch.InputError, match=r"(?s)HumanEvalPlus-OriginFmt.jsonl.gz.*humaneval-plus.$"):
        read_tasks([{**HUMANEVAL, "task_id": 0, "plus_input": [[1]]}] * 2, tmp_path, RowTemplate("humaneval"))


SANITIZED_MBPP = {
    "prompt": "Halve a number.",
    "test_imports": ["import math"],
    "test_list": ["assert math.isclose(half(1), 0.5)"],
    "code": "def half(x): return x / 2",
}
WITH_REFERENCES = [
    ("humaneval", {**HUMANEVAL, "canonical_solution": "    return 2 * x\n"}),
    ("mbpp", {**MBPP, "code": "def double(x): return 2 * x"}),
    ("mbpp", SANITIZED_MBPP),
    ("mbpp-paper", SANITIZED_MBPP),
    ("gsm8k", {"question": "What is 50 * 65?", "answer": "It's 50 * 65 = <<50*65=3250>>3250.\n#### 3,250"}),
]


@pytest.mark.parametrize(("name", "row"), WITH_REFERENCES)
def test_a_shipped_reference_passes_and_doing_nothing_fails(name, row):
    found = batch.verify([{**row, "task_id": 11}], template=name)
    assert (found.problems, found.without_reference, found.unchecked) == ([], [], [])
