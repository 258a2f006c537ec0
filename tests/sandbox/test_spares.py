"""A copy takes over the ignored files of one that has ended, and is still what a plain copy would be."""

import os
import shlex
import sys
from pathlib import Path

import pytest

from pi_bridge import Environment, Host, PiPool, Task, Workspace, batch
from pi_bridge._workspace import spares
from tests.orchestration.helpers import tool_results
from tests.sandbox.helpers import order
from tests.support import lacks, needs

PACKAGES = [
    *("edited", "forged", "mapped", "mode", "removed", "renamed"),
    *("added", "linked", "locked", "swapped", "attribute", "spared"),
]
PYTHON = shlex.quote(sys.executable)
DESCRIBE = (
    "find . -printf '%p %y %m %n %l\\n' -type f ! -name new -printf '%p %T@\\n' -exec cksum {} + | sort"
)
SPARED = "node_modules/spared/lib/index.js"
# An inode's number may be used again, but not with the same time of change.
IDENTIFY = f"stat -c '%i %z' {SPARED}"
MISCHIEF = f"""set -e; echo work > main.js; echo new > data.bin; cd node_modules
echo more >> edited/lib/index.js
echo FORGED > forged/lib/index.js; touch -r spared/lib/index.js forged/lib/index.js
{PYTHON} -c "import mmap; f = open('mapped/lib/index.js', 'r+b'); mmap.mmap(f.fileno(), 0)[0] += 1"
{PYTHON} -c "import os; os.rename('renamed', 'other'); os.setxattr('attribute/lib', 'user.note', b'hello')"
chmod +x mode/lib/index.js
rm -r removed/lib
echo answer > added/lib/notes
ln linked/lib/index.js second-name
chmod 0 locked
mv swapped moved; ln -s moved swapped
ln -sf nowhere .bin/tool
"""


@pytest.fixture
def project(tmp_path, temp, monkeypatch):
    needs("bwrap")
    if spares._file_system(temp) not in spares.EXACT_FILE_SYSTEMS:
        lacks("the temp folder's file system could hide a change")
    monkeypatch.setattr(spares, "COARSEST_CLOCK_NS", 0)  # or the files would have to be seconds old
    root = tmp_path / "project"
    files = {f"node_modules/{name}/lib/index.js": "module\n" for name in PACKAGES}
    for path, text in {**files, ".gitignore": "*.bin\n", "main.js": "", "data.bin": "data"}.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        (root / path).write_text(text)
        os.utime(root / path, (10**9, 10**9))
    (root / "node_modules/.bin").mkdir()
    (root / "node_modules/.bin/tool").symlink_to("../spared/lib/index.js")
    return root


@pytest.fixture
def own_pool(project, server):
    with PiPool(server.provider, server.model, workers=1) as pool:
        yield pool


def ask(pool, workspace, command, **options):
    """What an agent's command prints."""
    result = pool.run(Task(order("bash", command=command), workspace=workspace, **options))
    ((text, is_error),) = tool_results(result)
    assert not is_error, text
    return text


def plain(workspace):
    with Environment(workspace=workspace) as env:
        return env.exec(DESCRIBE).output


def test_the_next_task_gets_what_is_untouched_and_nothing_of_the_last_ones_work(project, own_pool, temp):
    workspace = Workspace(dir=project)
    first = ask(own_pool, workspace, f"{IDENTIFY}; {MISCHIEF}")
    for _ in range(2):
        with own_pool.environment(workspace=workspace) as env:
            assert env.exec(IDENTIFY).output == first
            assert env.exec(DESCRIBE).output == plain(workspace)
            assert "user.note" not in os.listxattr(env.host_folder / "node_modules/attribute/lib")
            assert (env.diff(), env.left_out()) == ("", [])
    with own_pool.environment(workspace=workspace) as env, own_pool.environment(workspace=workspace) as other:
        assert env.exec("rm -r node_modules").exit_code == 0
        assert "ignored or installed files have changed" in env.left_out()[0]
        assert other.exec(DESCRIBE).output == plain(workspace)
    own_pool.close()
    assert not list(temp.rglob("index.js"))


def test_each_task_gets_its_own_workspace_as_that_is_now(project, own_pool):
    def check(**options):
        workspace = Workspace(dir=project, **options)
        with own_pool.environment(workspace=workspace) as env:
            assert (env.exec(DESCRIBE).output, env.left_out()) == (plain(workspace), [])

    check()
    check(exclude=["edited/"])
    check(files={"node_modules/added/lib/new": ""})
    check()
    (project / "node_modules/forged/lib/index.js").write_text("FORGED\n")
    os.utime(project / "node_modules/forged/lib/index.js", (10**9, 10**9))
    (project / "node_modules/added/lib/empty").mkdir()
    (project / "node_modules/removed/lib/index.js").unlink()
    check()
    (project / "node_modules/linked/whole-path").symlink_to(project / "data.bin")
    for _ in range(2):
        with own_pool.environment(workspace=Workspace(dir=project)) as env:
            assert (env.exec("cat node_modules/linked/whole-path").output, env.left_out()) == ("data", [])


def test_a_batchs_samples_hand_on_their_files_and_not_their_work(project, server, tmp_path):
    answer = "node_modules/added/lib/answer"
    prompt = order("bash", command=f"test -e {answer} || touch {answer} fresh")
    row = {"prompt": prompt, "dir": str(project), "check": f"{IDENTIFY}; test -e fresh"}
    done = batch.run([row], tmp_path / "out", server.provider, server.model, samples=2, concurrency=1)
    assert [record.passed for record in done.results] == [True, True]
    assert len({done.artefacts(record).check_output for record in done.results}) == 1


def test_an_original_that_may_have_changed_unseen_is_copied_again(project, own_pool, monkeypatch):
    monkeypatch.setattr(spares, "COARSEST_CLOCK_NS", 3600 * 10**9)
    assert len({ask(own_pool, Workspace(dir=project), IDENTIFY) for _ in range(2)}) == 2


def test_no_file_is_taken_from_a_kept_or_unconfined_copy_or_through_a_link(project, own_pool, tmp_path):
    kept = own_pool.run(Task("Rest.", workspace=Workspace(dir=project, keep=True))).cwd
    assert (kept / SPARED).exists()
    assert len({ask(own_pool, Workspace(dir=project), IDENTIFY, sandbox=Host()) for _ in range(2)}) == 2
    with own_pool.environment(workspace=Workspace(dir=project)) as env:
        saved = (env.host_folder / "node_modules").rename(tmp_path / "saved")
        (env.host_folder / "node_modules").symlink_to(saved)
    assert Path(saved, "spared/lib/index.js").exists()


def test_no_more_wait_than_were_open_at_once_and_none_on_a_tight_disk(project, own_pool, temp, monkeypatch):
    for source in (project, project.parent / "second"):
        if not source.exists():
            project.rename(source)
        ask(own_pool, Workspace(dir=source), "echo")
        assert len(list(temp.glob("*/spare-*"))) == 1
    monkeypatch.setattr(spares, "_SHARE_OF_DISK", 0)
    ask(own_pool, Workspace(dir=source), "echo")
    assert not list(temp.glob("*/spare-*"))
