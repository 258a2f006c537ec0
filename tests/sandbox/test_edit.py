"""An edit changes nothing but the text that it names."""

import pytest

from pi_bridge import Confined
from tests.sandbox.helpers import use

LATIN_1 = "# café, süß\n".encode("latin-1")
MIXED = "é 語 😀 \U0010ffe9\n".encode() + b"\xed\xa0\x80 \xc0\xaf \xe2\x82\n" + bytes(range(128, 256))


@pytest.mark.parametrize("kind", [None, Confined()], ids=["host", "confined"])
def test_bytes_that_are_not_utf_8_stay(agent, kind, tmp_path):
    (path := tmp_path / "a.py").write_bytes(LATIN_1 + b"x = 1\n" + MIXED)
    edits = [{"oldText": "x = 1", "newText": "x = 2"}, {"oldText": "é 語", "newText": "語"}]
    assert not use(agent(kind, cwd=tmp_path), "edit", path="a.py", edits=edits).is_error
    assert path.read_bytes() == LATIN_1 + b"x = 2\n" + MIXED.removeprefix("é ".encode())
