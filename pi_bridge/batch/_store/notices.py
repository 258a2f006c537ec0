"""``notices.jsonl``: what the commands that ran on a folder have told their user."""

from contextlib import suppress
from pathlib import Path

import msgspec

from pi_bridge.batch._store.jsonl import to_json
from pi_bridge.batch._store.records import timestamp

NOTICES = "notices.jsonl"


class _StoredNotice(msgspec.Struct):
    time: str
    text: str


def add_notice(folder: Path, text: str) -> None:
    """Append a notice. A failure is ignored, as no result depends on it."""
    with suppress(OSError), (folder / NOTICES).open("ab") as file:
        file.write(to_json(_StoredNotice(timestamp(), text)) + b"\n")


def read_notices(folder: Path) -> list[str]:
    texts = []
    with suppress(OSError):
        for line in (folder / NOTICES).read_bytes().splitlines():
            with suppress(ValueError):  # torn by a kill
                texts.append(msgspec.json.decode(line, type=_StoredNotice).text)
    return texts
