"""The fields that came after version 1 run folders, and the limits of task files."""

import gzip
import os

import pyarrow
import pyarrow.parquet
import pytest

from pi_bridge.batch import InputError
from pi_bridge.batch._benchmarks.rows import RowTemplate, formats, read_tasks
from pi_bridge.batch._store import legacy

PLAIN = {
    "prompt": "p",
    "expect": "1",
    "match": "number",
    "Rubric": "Fair?",
    "solve": "echo 1",
    "solve_files": {"a": "b"},
    "container": "box",
    "on_start": "true",
}
SWEBENCH = {
    "instance_id": "a__b-1",
    "repo": "a/b",
    "base_commit": "abc",
    "problem_statement": "Broken.",
    "patch": "p",
    "eval_script": "e",
    "image": "i",
}


def read(rows, template=None, **options):
    warnings = []
    tasks = read_tasks(rows, None, template and RowTemplate(template), warn=warnings.append, **options)
    return tasks, "\n".join(warnings)


@pytest.mark.parametrize(
    ("row", "template", "ids", "stored"),
    [
        (
            PLAIN,
            None,
            ["c01d5e57a8fa3859", "2c73770e458673be"],
            "expect:391552c099c1 metadata:b2668b89e076 prompt:1fb680aa1ed9",
        ),
        (
            SWEBENCH,
            "swebench",
            ["a__b-1"] * 2,
            "commit:6cc43f858fbb metadata:0cd7e1aaf0a4 prompt:2476d2096bf8 repo:44f6b39bef25",
        ),
    ],
)
def test_ids_and_fingerprints_are_those_that_version_1_stored(row, template, ids, stored):
    [[plain], _], [[with_python_check], _] = read([row], template), read([row], template, python_check=True)
    assert [plain.id, with_python_check.id] == ids
    assert stored in legacy.v1_fingerprints(with_python_check)
    assert legacy.v1_fingerprints(plain)[0].split() == [
        part for part in stored.split() if "metadata" not in part
    ]
    assert "eval_script" not in plain.metadata


def test_what_shapes_a_result_is_in_the_fingerprint_and_the_reference_is_not():
    [task], warnings = read([PLAIN])
    assert (task.match, task.rubric, task.solve, task.on_start) == ("number", "Fair?", "echo 1", "true")
    assert (task.metadata, warnings) == ({}, "")
    names = [part.split(":")[0] for part in task.fingerprint.split()]
    assert names == ["container", "expect", "match", "on_start", "prompt", "rubric"]


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("match", ["exact", "numbr"]),
        ("rubric", ["Fair?", [1, 2]]),
        ("solve", [None, True]),
        ("solve_files", [None, "two"]),
        ("container", ["ubuntu", "Ubuntu"]),
        ("container", [None, {"image": "a", "memroy": 1}]),
        ("on_start", ["soon", 5]),
    ],
)
def test_one_unfit_value_is_refused_by_row_and_field(column, values):
    with pytest.raises(InputError, match=f"^tasks, row 2, field {column}: .*a template can rename it"):
        read([{"prompt": "p", column: value} for value in values])


def test_a_template_renames_a_column_that_means_something_else(tmp_path):
    (tmp_path / "t.toml").write_text("prompt = '{{ prompt }}'")
    [task], _ = read([{"prompt": "p", "match": "Ajax v Inter"}], tmp_path / "t.toml")
    assert (task.match, task.metadata) == (None, {"match": "Ajax v Inter"})


def test_a_comma_that_may_mark_decimals_or_thousands_is_refused_among_semicolons(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text("prompt;expect;match\np;1,5;number\np;0,125;number\np;1,125;exact\n")
    assert [task.expect for task in read(path)[0]] == ["1,5", "0,125", "1,125"]
    for match in ("number", ""):
        path.write_text(f"prompt;expect;match\np;1,125;{match}\n")
        with pytest.raises(InputError, match="row 2, field expect: .* 1,125 may be 1.125 or 1125"):
            read(path)
    path.write_text("prompt;check_seconds\np;1.200\n")
    with pytest.raises(InputError, match="field check_seconds: .* may be 1200 or 1.2"):
        read(path)


def test_a_misspelled_field_is_warned_of_once():
    _, warnings = read([{"prompt": "p", "check": "true", "checkfiles": {}, "level": 1, "idx": 2}] * 3)
    assert warnings == "tasks: the column `checkfiles` is only kept as metadata. Did you mean `check_files`?"


def test_a_file_without_prompts_gets_one_message():
    with pytest.raises(
        InputError, match=r"^tasks has no `prompt` column.* question, answer\..*--template.*$"
    ):
        read([{"question": "q", "answer": "a"}] * 20)


def write_parquet(path, text):
    pyarrow.parquet.write_table(pyarrow.table({"prompt": ["p"] * text.count("\n")}), path)


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("t.jsonl", lambda path, text: path.write_text(text)),
        ("t.jsonl.gz", lambda path, text: path.write_bytes(gzip.compress(text.encode()))),
        ("t.json", lambda path, text: path.write_text("[" + ",".join(text.splitlines()) + "]")),
        ("t.csv", lambda path, text: path.write_text("prompt\n" + "p\n" * text.count("\n"))),
        ("t.parquet", write_parquet),
    ],
)
def test_too_many_rows_are_refused_before_they_are_parsed(tmp_path, monkeypatch, name, write):
    monkeypatch.setattr(formats, "MAX_ROWS", 3)
    write(tmp_path / name, '{"prompt": "p"}\n' * 3)
    assert len(read(tmp_path / name)[0]) == 3
    write(tmp_path / name, '{"prompt": "p"}\n' * 4)
    with pytest.raises(InputError, match="more than 3 rows"):
        next(formats.file_rows(tmp_path / name, ["prompt"]))


def test_too_much_gzipped_text_is_refused_before_a_row_is_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_FILE_BYTES", 1000)
    (tmp_path / "t.jsonl.gz").write_bytes(gzip.compress(b"not JSON\n" * 200))
    with pytest.raises(InputError, match="holds more than .* GiB"):
        read(tmp_path / "t.jsonl.gz")


def test_a_folder_that_is_too_large_is_refused_from_its_sizes(tmp_path):
    (tmp_path / "sparse").touch()
    os.truncate(tmp_path / "sparse", 2**40)
    with pytest.raises(InputError, match="field dir: .* too large to copy"):
        read([{"prompt": "p", "dir": tmp_path}])
