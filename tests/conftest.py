import contextlib
import gc
import os
import signal
import tempfile

import pytest

from pi_bridge._runtime import find_runtime, find_search_tools
from pi_bridge.errors import SetupError
from pi_bridge.testing import ScriptedModel
from tests.engines import docker, lab, make_images_for, networked_podman, podman, small_docker  # noqa: F401

# Under nohup or in the background these are ignored, and would be in the programs that tests signal.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


def pytest_configure():
    """Install Node and Pi before any test's clock runs, and keep them in reach of tests that move HOME."""
    try:
        os.environ["PI_BRIDGE_HOME"] = str(find_runtime().home)
        find_search_tools()
    except SetupError as error:
        raise pytest.UsageError(error) from None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """The modules that tests import are large and stay, so the collector need never look at them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """What has to happen before a test's clock starts."""
    make_images_for(item)
    if item.get_closest_marker("filterwarnings"):  # or the filter would blame it for earlier tests' garbage
        gc.collect()
    return (yield)


@pytest.fixture
def temp(tmp_path, monkeypatch):
    """An empty folder that is the temp folder of this process and its children."""
    folder = tmp_path / "temp"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


@pytest.fixture
def scripted():
    """`scripted(script, **options)` starts a ScriptedModel that ends with the test."""
    with contextlib.ExitStack() as stack:
        yield lambda script, **options: stack.enter_context(ScriptedModel(script, **options))
