"""What releases wrote, which every later one must open."""

import hashlib
import json
import os
import shutil
import subprocess
from pathlib import Path

FOLDER = Path(__file__).parent
WRITTEN_IN = "/tmp/stored"
"""Where the archives were made. Their `home` was PI_BRIDGE_HOME."""


def unpack(archive, into, key=lambda stored_key: stored_key):
    """Lay an archive out as if it had been written in `into`, with this process's PI_BRIDGE_HOME.

    `key` gives the key that a paused environment would have had here.
    """
    subprocess.run(["tar", "-xf", FOLDER / archive, "-C", into, "--no-same-owner"], check=True)
    environments = Path(os.environ["PI_BRIDGE_HOME"], "environments")
    environments.mkdir(exist_ok=True)
    for folder in (into / "home" / "environments").iterdir():
        old_key = json.loads((folder / "state.json").read_text())["key"]
        new_key = key(old_key)
        moved = environments / hashlib.sha256(new_key.encode()).hexdigest()[:20]
        changes = {
            f"{WRITTEN_IN}/home/environments/{folder.name}": str(moved),
            WRITTEN_IN: str(into),
            json.dumps(old_key): json.dumps(new_key),
        }
        for path in [*folder.glob("*.json"), *folder.glob("baseline/*.json"), *into.glob("run/**/*.json")]:
            text = path.read_text()
            for old, new in changes.items():
                text = text.replace(old, new)
            path.write_text(text)
        shutil.move(folder, moved)
