import contextlib

import pytest

from pi_bridge import Model, PiPool, Provider


@pytest.fixture(scope="package")
def warm():
    """One worker for many tests. Each session names its own provider."""
    with PiPool(Provider("http://127.0.0.1:9/v1"), Model("unused", "completion"), workers=1) as pool:
        yield pool


@pytest.fixture
def talk(warm, scripted, tmp_path):
    """`talk(script, api_format, **options)` gives a session in `tmp_path`, and its scripted server."""
    with contextlib.ExitStack() as stack:

        def start(script, api_format="completion", **options):
            server = scripted(script, api_format=api_format)
            options = {"provider": server.provider, "model": server.model, "cwd": tmp_path, **options}
            return stack.enter_context(warm.session(**options)), server

        yield start
