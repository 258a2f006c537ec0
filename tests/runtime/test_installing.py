"""Real installs from conda-forge and npm, on an empty cache and an empty PATH."""

import contextlib
import os
import signal
import subprocess
import sys
import zipfile

import pytest

from pi_bridge import Environment, SetupError, Workspace
from pi_bridge._runtime import find_search_tools
from tests.support import wait_until

pytestmark = [
    pytest.mark.skipif(os.environ.get("PI_BRIDGE_OFFLINE") == "1", reason="PI_BRIDGE_OFFLINE is set"),
    pytest.mark.timeout(600),
]

FIRST_RUN = """
import psutil, sys
from pi_bridge import Model, PiSession, Provider
with PiSession(Provider(sys.argv[1]), Model("scripted", "completion")) as session:
    print(session.run("hi").text)
    assert any("--snapshot-blob" in child.cmdline() for child in psutil.Process().children())
"""


@pytest.fixture
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path / "empty"))
    monkeypatch.setenv("PI_BRIDGE_HOME", str(tmp_path / "a cache"))
    monkeypatch.delenv("PI_BRIDGE_NODE", raising=False)
    monkeypatch.delenv("PI_BRIDGE_PI", raising=False)
    return tmp_path / "a cache"


def test_three_processes_and_a_killed_install_give_one_good_install(home, scripted, tmp_path):
    command = [sys.executable, "-c", FIRST_RUN, scripted(["Hello."]).provider.base_url]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    with contextlib.ExitStack() as stack:

        def start():
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, **options))
            stack.callback(end_group, process)
            return process

        victim = start()
        wait_until(lambda: any(home.glob("node-*.partial-*/downloads/packages")), timeout=300)
        victim.kill()  # only Python: its installer carries on beside the next one
        assert victim.wait() == -signal.SIGKILL
        outputs = [process.communicate() for process in [start() for _ in range(3)]]

    progress = "".join(stderr for _, stderr in outputs)
    assert [stdout for stdout, _ in outputs] == ["Hello.\n"] * 3, progress
    assert (progress.count("installing Node"), progress.count("installing Pi")) == (1, 1)
    assert "Traceback" not in progress and not list(home.glob("*.partial-*"))


def end_group(process):
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)


def test_search_tools_are_installed_and_repaired(home, capfd):
    rg, fd = find_search_tools()
    fd.unlink()  # as a cache cleaner would
    assert find_search_tools() == find_search_tools() == (rg, fd)
    assert capfd.readouterr().err.count("installing ripgrep") == 2
    assert subprocess.check_output([rg, "--version"], text=True).startswith("ripgrep")
    assert subprocess.check_output([fd, "--version"], text=True).startswith("fd")
    assert rg.is_relative_to(home)


def test_an_installer_with_another_hash_is_not_run(home, monkeypatch, tmp_path):
    with zipfile.ZipFile(tmp_path / "py_rattler-0.30.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("rattler/__init__.py", "")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(SetupError, match="DO NOT MATCH THE HASHES"):
        find_search_tools()


def test_git_is_installed_for_the_first_diff(home, capfd):
    with Environment(workspace=Workspace(files={"a": "1\n"})) as env:
        env.upload({"a": "2\n"})
        assert env.diff().endswith("-1\n+2\n")
    assert capfd.readouterr().err.count("installing git") == 1
