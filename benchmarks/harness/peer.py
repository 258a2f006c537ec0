"""The peer, pi-agent-python-sdk, with everything switched off that the standard run does not need."""

import json
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pi_bridge._runtime import find_runtime

UNNEEDED = ("extensions", "skills", "prompt-templates", "themes", "context-files", "mcp")


@contextmanager
def peer_options(url: str) -> Iterator[dict[str, Any]]:
    """Arguments for its clients. It gets the same Node and Pi, as a bundle with a compile cache."""
    runtime = find_runtime()
    model = {"id": "instant", "contextWindow": 100_000_000}
    provider = {"baseUrl": url, "api": "openai-completions", "apiKey": "key", "models": [model]}
    with tempfile.TemporaryDirectory(prefix="bench-") as home:
        Path(home, "models.json").write_text(json.dumps({"providers": {"bench": provider}}))
        Path(home, "settings.json").write_text(json.dumps({"cacheWarming": "off"}))
        yield {
            "executable": [str(runtime.node), str(runtime.pi / "dist/bundle/cli.js")],
            "provider": "bench",
            "model": "instant",
            "no_session": True,
            "extra_args": ["--offline", *(f"--no-{name}" for name in UNNEEDED)],
            "env": {
                "PI_CODING_AGENT_DIR": home,
                "PI_OFFLINE": "1",
                "NODE_COMPILE_CACHE": str(runtime.compile_cache),
            },
        }
