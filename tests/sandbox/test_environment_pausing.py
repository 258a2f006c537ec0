"""What the death of Python leaves of an environment, and environments that are kept under a key."""

import json
import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from pi_bridge import Bubblewrap, CommandPrefix, Environment, Workspace, WorkspaceError
from pi_bridge.environment import paused_environments, remove_abandoned
from tests.sandbox.helpers import running, sleeper
from tests.support import needs, wait_until

WORKSPACE = Workspace(files={"a": "old\n"})
OWNER = """
import pickle, sys
from pi_bridge import Environment

options, command = pickle.load(sys.stdin.buffer)
Environment(**options).exec(command)
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("PI_BRIDGE_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def inside(kind, request, tmp_path):
    """The root behind the prefix. For the other kinds, an empty folder."""
    return request.getfixturevalue("container").root if isinstance(kind, CommandPrefix) else tmp_path


@contextmanager
def killed_afterwards(**options):
    """Another Python, with no worker, that is in a command when the block ends and kills it."""
    detached, command = sleeper(), sleeper()
    script = f"echo new >a; setsid env -i PATH=$PATH {detached} & {command}"
    with subprocess.Popen([sys.executable, "-c", OWNER], stdin=subprocess.PIPE) as owner:
        try:
            with owner.stdin:
                owner.stdin.write(pickle.dumps((options, script)))
            wait_until(lambda: running(detached) and running(command))
            yield
        finally:
            owner.kill()
    wait_until(lambda: not running(detached) and not running(command))


def test_a_killed_python_leaves_nothing(kind, inside, temp):
    with killed_afterwards(workspace=WORKSPACE, sandbox=kind):
        assert remove_abandoned() == [] and os.listdir(temp)
    wait_until(lambda: not os.listdir(temp) and not list(inside.glob("tmp/pi-bridge-*")))


def test_with_a_key_it_is_paused_and_another_process_goes_on(kind, inside, home):
    options = {"workspace": WORKSPACE, "sandbox": kind, "key": "run/task#1"}
    with killed_afterwards(**options):
        assert paused_environments() == []
        with pytest.raises(WorkspaceError, match="open elsewhere"):
            Environment(**options)

    with Environment(**options) as env:
        assert env.resumed and "-old\n+new\n" in env.diff() and not env.has_processes()
        env.checkpoint()
        env.upload({"hidden": "test"})
    with Environment(**options) as env:
        env.restore()
        assert env.resumed and "+new" in env.diff() and "hidden" not in env.diff()

    [paused] = paused_environments()
    assert paused.key == "run/task#1"
    paused.remove()
    assert not os.listdir(home / "environments") and not list(inside.glob("tmp/pi-bridge-*"))


def test_one_that_is_gone_or_was_never_set_up_starts_afresh(kind, inside, home):
    options = {"workspace": WORKSPACE, "sandbox": kind, "key": "key"}
    with Environment(**options, baseline=False) as env:
        env.exec("echo half >a")
    with Environment(**options) as env:
        assert not env.resumed and env.download("a") == b"old\n"
    shutil.rmtree(env.host_folder or inside / env.cwd.relative_to("/"))
    with Environment(**options) as env:
        assert not env.resumed and env.download("a") == b"old\n"
        env.discard()
    assert not os.listdir(home / "environments") and not list(inside.glob("tmp/pi-bridge-*"))


def test_a_paused_one_can_still_be_discarded():
    with Environment(workspace=WORKSPACE, key="key") as env:
        pass
    env.discard()
    assert paused_environments() == []


def test_listings_at_the_same_time_hide_none_and_hinder_no_removal():
    def remove(key):
        [paused] = (each for each in paused_environments() if each.key == key)
        paused.remove()

    keys = [f"key-{number}" for number in range(24)]
    for key in keys:
        Environment(workspace=WORKSPACE, key=key).close()
    with ThreadPoolExecutor(len(keys)) as threads:
        list(threads.map(remove, keys))
    assert paused_environments() == []


def test_a_neighbour_in_a_sandbox_cannot_see_it():
    needs("bwrap")
    with (
        Environment(workspace=WORKSPACE, key="one") as one,
        Environment(workspace=WORKSPACE, key="two", sandbox=Bubblewrap(read=["/"])) as two,
    ):
        assert two.exec(f"cat a {one.cwd}/a 2>/dev/null").output == "old\n"


def test_a_stored_state_of_version_1_resumes_and_a_newer_one_is_left_alone():
    with Environment(workspace=WORKSPACE, key="key") as env:
        pass
    path = paused_environments()[0].path / "state.json"
    state = {"key": "key", "version": 1, "cwd": str(env.host_folder), "marks": ["limit", 2**61 + 1]}
    path.write_text(json.dumps(state | {"version": 2}))
    with pytest.raises(WorkspaceError, match="newer pi-bridge"):
        Environment(workspace=WORKSPACE, key="key")
    path.write_text(json.dumps(state))
    with Environment(workspace=WORKSPACE, key="key") as env:
        assert env.resumed


def test_a_home_that_cannot_be_written_is_no_obstacle(home, temp):
    home.write_text("not a folder")
    with Environment(workspace=WORKSPACE, key="key"):
        pass
    with Environment(workspace=WORKSPACE, key="key") as env:
        assert env.resumed
        env.discard()
    assert not os.listdir(temp)


def test_what_a_power_cut_left_is_removed(temp):
    with Environment(workspace=WORKSPACE):
        [folder] = temp.iterdir()
        left = temp / "pi-bridge-env-0123456789ab"
        subprocess.run(["cp", "-a", folder, left], stderr=subprocess.DEVNULL)  # an overlay locks a folder
        assert remove_abandoned() == [left]
        assert list(temp.iterdir()) == [folder]
