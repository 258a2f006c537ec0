import contextlib

import attrs
import pytest

from pi_bridge import Model, PiPool, Provider


@pytest.fixture(scope="package")
def pool():
    """One warm worker with one slot. Each task or session brings its own model server."""
    with PiPool(Provider("http://127.0.0.1:9/v1"), Model("unused", "completion"), workers=1) as pool:
        yield pool


@pytest.fixture
def serve(scripted, tmp_path):
    """`serve(script, **model_fields)` is a server, and the options that point a session or task at it."""

    def start(script, api_format="completion", **fields):
        server = scripted(script, api_format=api_format)
        return server, {"provider": server.provider, "model": attrs.evolve(server.model, **fields)}

    return start


@pytest.fixture
def start(pool, serve, tmp_path):
    """`start(script, **options)` is a session in `tmp_path`, and its server. `model=` is a dict of fields."""
    with contextlib.ExitStack() as stack:

        def open_session(script, api_format="completion", model=None, **options):
            server, endpoint = serve(script, api_format, **(model or {}))
            return stack.enter_context(pool.session(**{"cwd": tmp_path, **endpoint, **options})), server

        yield open_session
