import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from pi_bridge._workspace.copy import create
from pi_bridge._workspace.folder import TrackedFolder
from pi_bridge._workspace.remote import send
from pi_bridge._workspace.spec import Workspace
from tests.support import needs
from tests.workspace.support import Local, shell_in


@pytest.fixture
def git():
    """Run the real git, untouched by this machine's settings."""
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}

    def run(folder, *arguments, input=None):
        command = [
            "git",
            "-C",
            folder,
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.com",
            *arguments,
        ]
        done = subprocess.run(command, env=env, input=input, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode().strip()

    return run


@pytest.fixture
def stores(tmp_path_factory):
    return tmp_path_factory.mktemp("stores")


@pytest.fixture
def marked(tmp_path, stores):
    """Create a workspace and take its baseline."""
    folders = []

    def make(**options):
        copy = create(Workspace(**options), tmp_path)
        folders.append(folder := Local(copy.path, stores, copy))
        folder.mark()
        return folder

    yield make
    for folder in folders:
        folder.close()
        folder.remove()


@pytest.fixture(params=["local", "sh", "busybox"])
def either(request, marked, tmp_path, stores):
    """Makes a marked copy and returns it with its folder. It is read directly, or only through a shell."""
    program = [needs("busybox"), "sh"] if request.param == "busybox" else ["/bin/sh"]

    def make(files):
        if request.param == "local":
            return (folder := marked(files=files)), folder.path
        copy = create(Workspace(files=files), tmp_path)
        send(copy.path, shell := shell_in(f"{copy.path} there", program))
        remote = TrackedFolder(shell, None, Path(tempfile.mkdtemp(dir=stores), "baseline"), copy)
        remote.mark()
        return remote, Path(shell.path)

    return make
