"""Pi's providers and models, and the logins in a user's Pi folder. Everything here blocks."""

import difflib
import functools
import os
import subprocess
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

from pi_bridge._runtime import Runtime, find_runtime
from pi_bridge._runtime.snapshot import quick_start
from pi_bridge._runtime.versions import ask
from pi_bridge.errors import SetupError

Entry = dict[str, Any]
"""A model, in Pi's own form."""

_LOOKUP_SECONDS = 60
_loading = threading.Lock()  # or a hundred tasks would start a hundred processes


class ProviderListing(msgspec.Struct):
    """One provider of the catalogue."""

    key_variables: tuple[str, ...]
    """In the order in which Pi tries them."""
    configured: bool
    """Whether the user's Pi folder, if one was read, has credentials for it."""
    models: list[Entry]


def load(pi_config: str | None = None) -> dict[str, ProviderListing]:
    """The catalogue by provider, with the changes that a Pi folder makes to it."""
    if pi_config is None:
        with _loading:
            return _built_in(os.environ.get("PI_BRIDGE_PI"))
    folder = _folder(pi_config)
    changes = folder / "models.json"
    with _loading:
        return _configured(folder, changes.exists() and changes.stat().st_mtime_ns)


def listing_of(provider: str, pi_config: str | None) -> ProviderListing:
    listings = load(pi_config)
    if provider not in listings:
        raise ValueError(f"provider: Pi knows no provider {provider!r}. {suggest(provider, listings)}")
    return listings[provider]


def suggest(wanted: str, names: Iterable[str]) -> str:
    """A sentence with the names that are nearest to a wrong one."""
    names, wanted = list(names), wanted.lower()[:200]
    related = [name for name in names if wanted in name.lower() or name.lower() in wanted]
    near = list(dict.fromkeys([*difflib.get_close_matches(wanted, names, 4, 0.5), *related]))[:6]
    matches = f"Near matches: {', '.join(near)}. " if near else ""
    return f"{matches}`pi-bridge models` lists them all."


def log_in(pi_config: str, provider: str, model: str, rejected: str) -> dict[str, Any]:
    """The credentials that Pi would use. It refreshes a login that has expired or was `rejected`."""
    question = msgspec.json.encode({"provider": provider, "model": model, "rejected": rejected})
    return dict(msgspec.json.decode(_look_up("credentials", _folder(pi_config), question)))


# The unused parameters of these two functions are part of the cache's key.
@functools.lru_cache(maxsize=1)
def _built_in(_named_pi: str | None) -> dict[str, ProviderListing]:
    runtime = find_runtime()
    script = _script(runtime)
    # The last two arguments only keep the remembered answer from outliving Pi or the script.
    arguments = (script, "catalogue", runtime.pi, "", runtime.pi_version, script.stat().st_mtime_ns)
    answer = ask(runtime.home, runtime.node, *map(str, arguments))
    if not answer:
        raise SetupError(f"Cannot read the catalogue of models from the Pi in {runtime.pi}.")
    return msgspec.json.decode(answer, type=dict[str, ProviderListing])


@functools.lru_cache(maxsize=4)
def _configured(folder: Path, _modified: object) -> dict[str, ProviderListing]:
    return msgspec.json.decode(_look_up("catalogue", folder), type=dict[str, ProviderListing])


def _folder(pi_config: str) -> Path:
    folder = Path(os.path.expanduser(pi_config or os.environ.get("PI_CODING_AGENT_DIR") or "~/.pi/agent"))
    if not folder.is_dir():
        raise ValueError(f"provider: there is no Pi folder at {folder}. Run `pi` and use /login to make one.")
    return folder.absolute()


def _script(runtime: Runtime) -> Path:
    return runtime.worker.with_name("model") / "lookup.js"


def _look_up(command: str, folder: Path, question: bytes = b"") -> bytes:
    """Run lookup.js on a Pi folder, and return what it prints.

    Unlike a worker, this process has the user's whole environment, to which `models.json` may refer.
    """
    runtime = find_runtime()
    flags, compile_cache = quick_start(runtime.home, runtime.node, runtime.compile_cache)
    own = {"NODE_OPTIONS": "", "NODE_USE_ENV_PROXY": "1", "PI_OFFLINE": "1"}
    try:
        done = subprocess.run(
            [runtime.node, "--no-warnings", *flags, _script(runtime), command, runtime.pi, folder],
            env={**os.environ, **own, "NODE_COMPILE_CACHE": str(compile_cache)},
            input=question,
            capture_output=True,
            timeout=_LOOKUP_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise ValueError(f"provider: Pi did not read {folder} in {_LOOKUP_SECONDS} s") from None
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip()[-1000:]
        raise ValueError(f"provider: Pi cannot use {folder}: {cause}")
    return done.stdout
