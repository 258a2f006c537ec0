import pytest

from pi_bridge import batch
from pi_bridge.batch._store.unfinished import Unfinished
from tests.batch.support import PRICED


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def run(out):
    def run(rows, server, model=PRICED, out=out, **options):
        options = {"workers": 1, "sessions_per_worker": 4, **options}
        return batch.run(rows, out, server.provider, model, **options)

    return run


@pytest.fixture(autouse=True)
def without_paused_environments(tmp_path, monkeypatch):
    """Paused workspaces lie outside the run folder, so they would outlast the test.

    `monkeypatch` then ends later, so that the tests' engine is asked to remove them, and not the user's.
    """
    yield
    for folder in tmp_path.glob("*/unfinished"):
        unfinished = Unfinished(folder.parent)
        unfinished.remove_environments([state.record.key for state in unfinished.states()])
