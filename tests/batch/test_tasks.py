import csv
import gzip
import json
import subprocess

import pyarrow
import pyarrow.parquet
import pytest

from pi_bridge.batch import InputError
from pi_bridge.batch._benchmarks.rows import RowTemplate, formats, read_tasks

ROWS = [
    {"id": "007", "prompt": "Say héllo, then stop; now", "expect": "héllo", "level": "easy"},
    {"id": "b", "prompt": 'Two\nlines with "quotes"', "files": {"a.py": "pass\n"}, "check": "true"},
]
TABLE = (
    "id,prompt,expect,level,files,check\n"
    '007,"Say héllo, then stop; now",héllo,easy,,\n'
    'b,"Two\nlines with ""quotes""",,,"{""a.py"": ""pass\\n""}",true\n'
)
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)


def separated_by(separator):
    rows = csv.reader(TABLE.splitlines(keepends=True))
    return "".join(separator.join('"' + cell.replace('"', '""') + '"' for cell in row) + "\n" for row in rows)


@pytest.fixture
def read(tmp_path):
    def read(name, content, template=None):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_tasks(tmp_path / name, tmp_path / "out", template and RowTemplate(template))

    return read


SAME_TASKS = {
    "lines.jsonl": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "packed.jsonl.gz": gzip.compress(LINES.encode()),
    "lines.json": LINES,
    "array.json": json.dumps(ROWS, indent=2),
    "array.jsonl": json.dumps(ROWS),
    "key-case.jsonl": LINES.replace('"prompt"', '"Prompt"').replace('"id"', '"ID"'),
    "clean.csv": TABLE,
    "excel.CSV": "\ufeff" + TABLE.replace("\n", "\r\n"),
    "semicolons.csv": "sep=;\n" + separated_by(";"),
    "tabs.tsv": separated_by("\t"),
    "header-case.csv": TABLE.replace("id,prompt,expect,level", "ID , Prompt,EXPECT,Level"),
    "title.csv": "Prompt\nExported by,me\n,,,\n" + TABLE,
    "gaps.csv": TABLE.replace("\nb,", "\n\n  \n,,,,,\nb,") + ",,,,,\n",
    "pandas.csv": "," + TABLE.replace("\n007", "\n0,007").replace("\nb,", "\n1,b,"),
}


@pytest.mark.parametrize("name", SAME_TASKS)
def test_every_way_to_save_the_rows_gives_the_same_tasks(read, tmp_path, name):
    tasks = read(name, SAME_TASKS[name])
    assert tasks == read_tasks(ROWS, tmp_path)
    assert [(task.id, task.prompt) for task in tasks] == [(row["id"], row["prompt"]) for row in ROWS]
    assert (tasks[0].metadata, tasks[1].files) == ({"level": "easy"}, {"a.py": "pass\n"})


def test_parquet_with_the_nulls_that_it_fills_in(tmp_path):
    rows = [{"id": 1, "prompt": "a", "files": {"x": "1"}}, {"id": 2, "prompt": "b", "files": {"y": "2"}}]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / "tasks.parquet")
    assert read_tasks(tmp_path / "tasks.parquet", tmp_path) == read_tasks(rows, tmp_path)


def test_commas_in_a_table_of_one_column_are_text(read):
    assert [task.prompt for task in read("t.csv", 'prompt\nOne, two\n"Three, four"\n')] == [
        "One, two",
        "Three, four",
    ]


def test_derived_ids_survive_reordering(tmp_path):
    rows = [{"prompt": "a"}, {"prompt": "b", "n": 1}, {"prompt": "b", "n": 2}, {"prompt": "a"}]
    forward, backward = read_tasks(rows, tmp_path), read_tasks(rows[::-1], tmp_path)
    assert len({task.id for task in forward}) == 4
    assert {task.id: task.prompt for task in forward} == {task.id: task.prompt for task in backward}
    assert read_tasks([{"prompt": "a", "note": "new"}], tmp_path)[0].id == forward[0].id

    forward, backward = (read_tasks(each, tmp_path, python_check=True) for each in (rows, rows[::-1]))
    assert {task.id: task.metadata for task in forward} == {task.id: task.metadata for task in backward}


def test_nan_is_an_absent_field(tmp_path):
    gaps = {"prompt": "p", "id": float("nan"), "expect": float("nan")}
    assert read_tasks([gaps], tmp_path) == read_tasks([{"prompt": "p"}], tmp_path)


def second_row(**fields):
    return '{"id": "a", "prompt": "fine"}\n' + json.dumps({"prompt": "p", **fields})


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", second_row(prompt=" "), "row 2, field prompt: missing"),
        ("t.jsonl", second_row(prompt=["a"]), "row 2, field prompt: expected text, not list"),
        ("t.jsonl", second_row(prompt="\ud83d"), "row 2, field prompt: holds half of a surrogate"),
        ("t.jsonl", second_row(id="a"), "row 2, field id: 'a' is also the id of row 1"),
        ("t.jsonl", second_row(id=True), "row 2, field id: expected text or a number"),
        ("t.jsonl", second_row(files={"../x": ""}), "row 2, field files: .* leaves the workspace"),
        ("t.jsonl", second_row(files={"x": 1}), "row 2, field files: .* must be text"),
        ("t.jsonl", second_row(check="x", check_files={"/x": ""}), "row 2, field check_files: .* absolute"),
        ("t.jsonl", second_row(check_files={"x": ""}), "row 2, field check: missing"),
        ("t.jsonl", second_row(check="a\0"), "row 2, field check: holds a NUL"),
        ("t.jsonl", second_row(setup="x" * 100_001), "row 2, field setup: longer than"),
        ("t.jsonl", second_row(check_seconds="soon"), "row 2, field check_seconds: expected a number"),
        ("t.jsonl", second_row(dir="nowhere"), "row 2, field dir: there is no folder"),
        ("t.jsonl", second_row(repo="."), "row 2, field repo: cannot use"),
        ("t.jsonl", second_row(commit="abc"), "row 2, field commit: needs `repo`"),
        ("t.jsonl", second_row(repo="file:///r", commit="--x"), "row 2, field commit: must be a hash"),
        ("t.jsonl", second_row(x=json.loads("[" * 60 + "]" * 60)), "row 2, field x: .* nested more than"),
        ("t.jsonl", '{"prompt": "a"}\n\n{"prompt": ', "row 3: not valid JSON"),
        ("t.jsonl", '{"prompt": "a"}\n"b"', "row 2: expected an object"),
        ("t.jsonl", "[" * 100_000, "nested too deeply"),
        ("t.jsonl", "", "has no tasks"),
        ("t.json", '[\n{"prompt": "a"},\n]', "line [23]: not valid JSON"),
        ("t.jsonl.gz", gzip.compress(LINES.encode())[:-12], "ended before"),
        ("t.csv", "question,answer\na,b\n", "no header row .* 'question,answer'"),
        ("t.csv", "id,prompt\n1,one, two\n", "row 2: column 3 holds 'two'"),
        ("t.csv", 'id,prompt\n1,a\n2,"open\n3,c\n', "row 3: a quote is not closed"),
        ("t.csv", "prompt,Prompt\na,b\n", "row 1, field prompt: two columns"),
        ("t.csv", "prompt,files\na,b.py\n", "row 2, field files: .* not JSON"),
        ("t.csv", TABLE.encode("utf-16"), "not UTF-8"),
        ("t.xlsx", b"PK", "Save the sheet as CSV"),
        ("t.parquet", b"nonsense", "as Parquet"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_a_problem_names_the_file_and_its_place(read, name, content, message):
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read(name, content)


def test_several_problems_are_told_at_once_but_not_without_end(read):
    with pytest.raises(InputError) as caught:
        read("t.jsonl", "{}\n" * 1000)
    assert len(str(caught.value).splitlines()) == 11


def test_an_endless_line_is_refused_without_being_held(read):
    with pytest.raises(InputError, match="row 1: a line may have"):
        read("t.jsonl.gz", gzip.compress(b"x" * (formats.MAX_LINE_CHARACTERS + 2), compresslevel=1))


def test_a_folder_is_found_beside_the_file_and_its_content_is_part_of_the_task(read, tmp_path):
    (tmp_path / "start" / "__pycache__").mkdir(parents=True)
    (tmp_path / "start" / "a.py").write_text("1")
    [first] = read("t.csv", "prompt,dir\np,start\n")
    assert first.dir == str(tmp_path / "start")
    (tmp_path / "start" / "__pycache__" / "a.pyc").write_text("noise")
    assert read("t.csv", "prompt,dir\np,start\n") == [first]
    (tmp_path / "start" / "a.py").write_text("2")
    assert read("t.csv", "prompt,dir\np,start\n")[0].fingerprint != first.fingerprint


def test_a_commit_that_a_local_repository_lacks(read, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path / "repo"], check=True)
    with pytest.raises(InputError, match="row 2, field commit: .* has no commit abc123"):
        read("t.csv", "prompt,repo,commit\np,repo,abc123\n")
