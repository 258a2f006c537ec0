import os
import subprocess
import sys
import textwrap
from contextlib import ExitStack

import pytest

from pi_bridge import PiPool
from pi_bridge._runtime import find_runtime
from pi_bridge.testing import ScriptedModel
from tests.supervision.helpers import Barrier

PRELUDE = """
import os, signal, sys, time
from pi_bridge import *
provider, model = Provider(sys.argv[1]), Model("scripted", "completion")
"""


@pytest.fixture(scope="module")
def warm():
    """One worker for a whole module. Each test brings its own model."""
    with ScriptedModel([]) as unused, PiPool(unused.provider, unused.model, 1, 8) as pool:
        yield pool


@pytest.fixture
def serve(scripted, tmp_path):
    """`serve(script)` gives the server, and the options that point a session or a task at it."""

    def start(script, **options):
        server = scripted(script, **options)
        return server, {"provider": server.provider, "model": server.model, "cwd": tmp_path}

    return start


@pytest.fixture
def barrier():
    barrier = Barrier()
    yield barrier
    barrier.open()


@pytest.fixture
def program(tmp_path, temp):
    """`program(code, server)` starts a user's script, with `provider` and `model` defined."""
    with ExitStack() as stack:

        def start(code, server, *, ulimit=None):
            path = tmp_path / "program.py"
            path.write_text(PRELUDE + textwrap.dedent(code))
            limited = ["bash", "-c", f'ulimit {ulimit}; exec "$@"', "bash"] if ulimit else []
            process = subprocess.Popen(
                [*limited, sys.executable, "-u", path, server.provider.base_url],
                cwd=tmp_path,
                text=True,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                start_new_session=True,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def node(tmp_path, monkeypatch):
    """`node(lines)` has these shell lines run before each worker starts."""
    real = find_runtime()
    launcher, prelude = tmp_path / "node", tmp_path / "before-node"
    prelude.touch()
    launcher.write_text(f'#!/bin/sh\ncase "$*" in *main.js*) . "{prelude}";; esac\nexec "{real.node}" "$@"\n')
    os.chmod(launcher, 0o755)
    monkeypatch.setenv("PI_BRIDGE_NODE", str(launcher))
    monkeypatch.setenv("PI_BRIDGE_PI", str(real.pi))
    return prelude.write_text
