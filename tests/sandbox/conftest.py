import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from pi_bridge import Bubblewrap, CommandPrefix, PiPool, SetupError
from pi_bridge.sandbox._restricted import Landlock
from pi_bridge.testing import ScriptedModel
from tests.sandbox.helpers import TOOLS, obey
from tests.support import lacks, needs

ENGINE = Path(__file__).with_name("container.py")
TOOLS_INSIDE = "bash cat chmod env find head ln ls mkdir mkfifo prlimit rm seq setsid sleep sort tr yes"


@pytest.fixture(scope="package")
def server():
    with ScriptedModel(obey) as server:
        yield server


@pytest.fixture(scope="package")
def pool(server):
    with PiPool(server.provider, server.model, workers=1, tools=TOOLS) as pool:
        yield pool


@pytest.fixture
def landlock():
    try:
        return Landlock()._chosen()
    except SetupError as error:
        lacks(f"Landlock does not work here: {error}")


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work").mkdir()
    return tmp_path / "work"


@pytest.fixture
def agent(pool, work):
    """`agent(sandbox, **options)` opens a session in `work` that ends with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda sandbox, **options: stack.enter_context(
            pool.session(**{"cwd": work, "sandbox": sandbox, **options})
        )


@pytest.fixture(scope="package")
def container():
    """Another root, with its own processes, /tmp, /testbed and environment, and no rg or fd on its PATH."""
    with tempfile.TemporaryDirectory() as folder:
        root, door = Path(folder, "root"), Path(folder, "door")
        for made in (door, *(root / name for name in ("tmp", "testbed", "home/guest", "tools"))):
            made.mkdir(parents=True)
        for name in TOOLS_INSIDE.split():
            (root / "tools" / name).symlink_to(os.path.realpath(needs(name)))
        python = [os.path.realpath(sys.executable), "-I", "-S"]
        system = ["/usr", "/bin", "/lib", "/lib64", os.path.realpath(sys.base_prefix)]
        command = [
            *[needs("bwrap"), "--unshare-all", "--die-with-parent", "--bind", root, "/"],
            *[word for path in system for word in ("--ro-bind-try", path, path)],
            *["--proc", "/proc", "--dev", "/dev", "--bind", door, "/door", "--ro-bind", ENGINE, "/engine.py"],
            *["--chdir", "/testbed", *python, "/engine.py", "serve", "/door/socket"],
        ]
        env = {"PATH": "/tools", "HOME": "/home/guest", "IMAGE": "test"}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE) as engine:
            try:
                assert engine.stdout.readline() == b"ready\n"
                yield SimpleNamespace(root=root, prefix=[*python, ENGINE, "exec", door / "socket"])
            finally:
                engine.kill()


def requested_sandbox(request):
    needs("bwrap")
    if request.param == "bubblewrap":
        return Bubblewrap()
    return CommandPrefix(request.getfixturevalue("container").prefix)


@pytest.fixture(params=["bubblewrap", "prefix"])
def sandbox(request):
    """Each kind in turn."""
    return requested_sandbox(request)


@pytest.fixture(params=["host", "bubblewrap", "prefix"])
def kind(request):
    """Each kind of environment in turn, as its `sandbox`. The prefix shares no files with this machine."""
    return None if request.param == "host" else requested_sandbox(request)
