"""A batch's provider and model: what they stand for, what is recorded of them, and which keys travel."""

import hashlib
import os
import re
from typing import Any

from attrs import evolve

from pi_bridge import models
from pi_bridge.batch._store.folder import RunFolder
from pi_bridge.batch._store.records import RunFolderError
from pi_bridge.types import ApiFormat, Model, Provider


def recorded_format(out: str | os.PathLike[str], model: Model) -> ApiFormat | None:
    """The API in which a folder's work with this model was done. Defaults change, and a run must not."""
    try:
        folder = RunFolder(out)
        has_work = any(folder.results()) or any(record.has_work for record in folder.paused())
    except RunFolderError:  # there is none yet, or resuming will say what is wrong with it
        return None
    stored = folder.manifest.model
    return stored.get("api_format") if has_work and stored.get("name") == model.name else None


def api_format_of(provider: Provider, model: Model) -> ApiFormat:
    return model.api_format or models.resolve(provider, model).api_format


def model_settings(provider: Provider, model: Model) -> dict[str, Any]:
    """What shapes results beside the model's identity. Raises ValueError for a name that Pi does not know."""
    url = models.resolve(provider, model).base_url if provider.name else provider.base_url
    given = {
        "endpoint": re.sub(r"(?<=://)[^/]+@|[?#].*", "", url),
        "max_tokens": model.max_tokens,
        "context_window": model.context_window,
        "supports_images": model.supports_images,
        "compat": dict(model.compat or {}) or None,
        "headers": sorted(provider.headers or ()) or None,
        "query": sorted(provider.query or ()) or None,
        "region": provider.region,
        "project": provider.project,
    }
    return {name: value for name, value in given.items() if value is not None}


def seed_of(model: Model, sample: int) -> int | None:
    """The model's `seed` for its first sample, and one that follows from both for each other.

    A sum would not do: runs with the seeds 1 and 2 would have all but one of their samples in common.
    """
    seed = (model.sampling or {}).get("seed")
    if not isinstance(seed, int) or seed < 0:  # some servers take -1 for a random one
        return None
    return int.from_bytes(hashlib.sha256(f"{seed} {sample}".encode()).digest()[:4]) >> 1 if sample else seed


def holds_secrets(provider: Provider) -> bool:
    return bool(provider.api_key or provider.headers or set(provider.query or ()) - {"api-version"})


def with_key_from_here(provider: Provider, model: Model) -> Provider:
    """A named provider with the key of its usual variable, which it would else read where it is used."""
    if not provider.name or provider.api_key or provider.pi_config is not None:
        return provider
    for variable in models.resolve(provider, model).key_variables:
        key = os.environ.get(variable, "").strip()
        if not key:
            continue
        if variable == "ANTHROPIC_AUTH_TOKEN":  # Anthropic takes this one in another header
            return evolve(
                provider, api_key=key, headers={"Authorization": f"Bearer {key}", **(provider.headers or {})}
            )
        return evolve(provider, api_key=key)
    return provider
