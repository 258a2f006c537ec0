"""One baseline serves all copies of a folder, misses no edit, and opens in another process."""

import json
import mmap
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pi_bridge import Environment, Workspace
from pi_bridge._workspace import objects, template
from pi_bridge._workspace.files import write_files
from pi_bridge._workspace.folder import TrackedFolder
from pi_bridge._workspace.template import drop_templates
from pi_bridge.errors import WorkspaceError
from tests.workspace.support import patch_paths, shell_in

LARGE = "line\n" * 100_000


@pytest.fixture
def source(tmp_path, monkeypatch):
    """Its files count as old enough for their times to be trusted, and as many."""
    monkeypatch.setattr(template, "COARSEST_CLOCK_NS", 0)
    monkeypatch.setattr(objects, "FEW_FILES", 100)
    folder = tmp_path / "clock"
    write_files(folder, {"a/f": "aaa", "b/f": "bbb", "c": "ccc"} | {f"z/{n}": "" for n in range(300)})
    for path in ("a/f", "b/f", "c"):
        os.utime(folder / path, (0, 0))
    return folder


def test_a_copy_keeps_the_name_of_its_folder(marked, source, tmp_path):
    copy = marked(dir=source)
    assert copy.path.name == "clock"
    copy.remove()
    assert os.listdir(tmp_path) == ["clock"]


def test_a_file_that_starts_with_a_shebang_runs(marked):
    copy = marked(files={"test.sh": "#!/bin/sh\necho ran", "plain": "echo"})
    assert subprocess.check_output("./test.sh", cwd=copy.path) == b"ran\n"
    assert not (copy.path / "plain").stat().st_mode & 0o111


def test_edits_that_keep_size_and_time_are_found(marked, source):
    copy = marked(dir=source)
    (copy.path / "c").write_text("xxx")
    os.utime(copy.path / "c", (0, 0))
    for old, new in (("a", "t"), ("b", "a"), ("t", "b")):
        (copy.path / old).rename(copy.path / new)
    assert patch_paths(copy.diff()) == ["a/f", "b/f", "c"]


def test_an_edit_in_the_tick_of_the_copy_is_found(marked, tmp_path):
    write_files(tmp_path / "source", {"a": "1"})
    for _ in range(50):
        copy = marked(dir=tmp_path / "source")
        times = (copy.path / "a").stat()
        (copy.path / "a").write_text("2")
        os.utime(copy.path / "a", ns=(times.st_atime_ns, times.st_mtime_ns))
        assert patch_paths(copy.diff()) == ["a"]


def test_an_edit_through_a_memory_map_is_found(marked, source):
    copy = marked(dir=source)
    with (copy.path / "c").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] += 1
    assert patch_paths(copy.diff()) == ["c"]


def test_a_changed_source_reaches_later_copies_and_not_earlier_ones(marked, source):
    first = marked(dir=source)
    (source / "c").write_text("new")
    os.utime(source / "c", (0, 0))
    second = marked(dir=source)
    assert (second.path / "c").read_text() == "new"
    shutil.rmtree(source)
    for copy, old in ((first, "ccc"), (second, "new")):
        (copy.path / "c").unlink()
        assert f"-{old}\n" in copy.diff()


def test_copies_share_one_stored_baseline_which_goes_with_them(marked, source, stores, temp):
    write_files(source, {"large": LARGE})
    copies = [marked(dir=source) for _ in range(3)]
    stored = [path for folder in (temp, stores) for path in folder.rglob("*") if path.is_file()]
    assert len({path.stat().st_ino for path in stored if path.stat().st_size > len(LARGE)}) == 1
    for copy in copies:
        copy.close()
    drop_templates()
    assert os.listdir(temp) == []


def test_another_process_takes_the_diff_after_a_kill(source, tmp_path):
    write_files(source, {"large": LARGE})
    script = f"""if True:
        import os
        from pi_bridge import Environment, Workspace
        env = Environment(workspace=Workspace(dir={str(source)!r}), key={str(tmp_path)!r})
        env.upload({{"c": "set up"}})
        env.set_baseline()
        env.upload({{"c": "work", "large": ""}})
        os.kill(os.getpid(), 9)"""
    subprocess.run([sys.executable, "-c", script])
    shutil.rmtree(source)
    with Environment(workspace=Workspace(), key=str(tmp_path)) as env:
        patch = env.diff()
        env.discard()
    assert patch_paths(patch) == ["c", "large"]
    assert "-set up\n" in patch


@pytest.fixture(params=["baseline-v1", "baseline-v2"])
def saved(request, tmp_path):
    write_files(tmp_path, {"work/given": "one\n", "work/set-up": "three\n"})
    return Path(shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "saved"))


def loaded(saved):
    work = saved.with_name("work")
    folder = TrackedFolder(shell_in(work), work, saved)
    folder.load()
    return folder


def test_a_stored_sample_opens_again_and_again(saved):
    for _ in range(2):
        patch = loaded(saved).diff()
        assert patch_paths(patch) == ["set-up"]
        assert patch.endswith("@@ -1 +1 @@\n-two\n+three\n")


def test_a_damaged_or_newer_baseline_is_refused(saved):
    for pack in [*saved.glob("packs-*/0"), *saved.rglob("*.pack")]:
        pack.chmod(0o600)
        os.truncate(pack, 20)
    with pytest.raises(WorkspaceError, match="damaged"):
        loaded(saved)
    (saved / "baseline.json").write_text(json.dumps({"version": 3}))
    with pytest.raises(WorkspaceError, match="newer"):
        loaded(saved)
