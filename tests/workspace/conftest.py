import os
import subprocess

import pytest

from pi_bridge._workspace import Workspace, create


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
def marked(tmp_path):
    """Create a workspace and take its baseline."""
    copies = []

    def make(**options):
        copy = create(Workspace(**options), tmp_path)
        copies.append(copy)
        copy.mark()
        return copy

    yield make
    for copy in copies:
        copy.remove()
