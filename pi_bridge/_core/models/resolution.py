"""Finds the URL, API, price and quirks of a model."""

import re
from typing import Any
from urllib.parse import urlsplit

import attrs

from pi_bridge._core.models import catalogue
from pi_bridge._core.models.catalogue import Entry
from pi_bridge.types import ApiFormat, Model, Price, Provider

APIS: dict[ApiFormat, str] = {
    "completion": "openai-completions",
    "response": "openai-responses",
    "anthropic": "anthropic-messages",
    "google": "google-generative-ai",
    "vertex": "google-vertex",
    "bedrock": "bedrock-converse-stream",
    "azure": "azure-openai-responses",
    "mistral": "mistral-conversations",
    "codex": "openai-codex-responses",
    "google-interactions": "google-interactions",
    "pi": "pi-messages",
}
FORMATS = {api: api_format for api_format, api in APIS.items()}

_LOOPBACK = re.compile(r"localhost|127(\.\d+){3}|::1")
_SNAPSHOT_OR_ROUTE = re.compile(r"([-@]20\d\d-?\d\d-?\d\d)?(:(nitro|floor|online|exacto))*$")
_UNLISTED: Entry = {
    "thinkingLevelMap": {"xhigh": "xhigh", "max": "max"},
    "input": ["text"],
    "cost": {"input": 0, "output": 0, "cacheRead": 0, "cacheWrite": 0},
    "contextWindow": 128_000,
    "maxTokens": 16_384,
}
_AZURE = "https://{AZURE_OPENAI_RESOURCE_NAME}.openai.azure.com/openai/v1"
# Where providers with an API of their own serve OpenAI's, and what they refuse there.
_COMPATIBLE_PATHS = {"anthropic": "/v1", "google": "/openai", "mistral": "/v1"}
_COMPATIBLE_QUIRKS: dict[str, dict[str, Any]] = {
    "google": {"supportsStore": False},
    "mistral": {"supportsStore": False, "supportsUsageInStreaming": False, "maxTokensField": "max_tokens"},
}


@attrs.frozen
class Resolution:
    entry: Entry
    """Complete, with the user's overrides. A cloud's `baseUrl` may hold names in braces, for Pi to fill."""
    listed: bool
    """Whether the model is in the catalogue."""
    familiar: bool
    """Whether its provider is."""
    priced: bool


def is_loopback(url: str) -> bool:
    return bool(_LOOPBACK.fullmatch(urlsplit(url).hostname or ""))


def needs_catalogue(provider: Provider) -> bool:
    """Whether `resolve` may block."""
    return bool(provider.name) or not is_loopback(provider.base_url)


def resolve(provider: Provider, model: Model) -> Resolution:
    """Combine the catalogue's entry for a model with the user's settings.

    Raises ValueError for an unknown name, or for settings that the model would refuse.
    """
    name, siblings, at_own_path = _candidates(provider)
    listed = _find(model.name, siblings)
    if provider.name and not listed and not model.api_format:
        raise ValueError(
            f"model: Pi's catalogue has no {model.name!r} for {name}. "
            f"{catalogue.suggest(model.name, (each['id'] for each in siblings))} "
            "A newer Pi may list it: install one with npm, and set PI_BRIDGE_PI to its package's folder. "
            "To use it all the same, give its api_format (--api-format)."
        )
    api = APIS[model.api_format or "completion"]
    if listed and at_own_path and not model.api_format:
        api = listed["api"]
    if api not in FORMATS:
        raise ValueError(f"model: {model.name} uses the API {api!r}, which is not one of Pi's own")
    compat = _COMPATIBLE_QUIRKS.get(name, {}) if api == APIS["completion"] else {}
    if listed and listed["api"] == api:
        compat = compat | listed.get("compat", {})
    # Marked as reasoning, even "off" sends a field that an unknown server may refuse.
    entry = listed or _UNLISTED | {"name": model.name, "reasoning": model.thinking not in (None, "off")}
    entry = entry | {
        "id": model.name,
        "provider": listed["provider"] if listed else name,
        "api": api,
        "baseUrl": _base_url(provider, api, [listed, *siblings] if listed else siblings),
        "cost": _cost(model.price) if model.price else entry["cost"],
        "contextWindow": model.context_window or entry["contextWindow"],
        "maxTokens": model.max_tokens or entry["maxTokens"],
        "compat": compat | dict(model.compat or {}),
    }
    if model.supports_images is not None:
        entry["input"] = ["text", "image"] if model.supports_images else ["text"]
    # Routers and subscriptions are listed at zero or less, which says nothing of the bill.
    found = Resolution(entry, bool(listed), bool(siblings), bool(model.price) or entry["cost"]["output"] > 0)
    _check_temperature(found, model)
    if provider.query and api == APIS["bedrock"]:
        raise ValueError("query cannot be used with Bedrock, whose client signs its own URLs")
    return found


def _candidates(provider: Provider) -> tuple[str, list[Entry], bool]:
    """The provider's name, its models, and whether the URL is where the catalogue has them."""
    if provider.name:
        return provider.name, catalogue.listing_of(provider.name, provider.pi_config).models, True
    url = urlsplit(provider.base_url.lower())
    listings = catalogue.load().values() if needs_catalogue(provider) else ()
    on_host = [
        each for listing in listings for each in listing.models if f"//{url.netloc}/" in f"{each['baseUrl']}/"
    ]
    # Some hosts serve two providers, or two APIs.
    on_path = [each for each in on_host if _path(each["baseUrl"]) == _path(provider.base_url)]
    models = on_path or on_host
    return models[0]["provider"] if models else url.hostname or "", models, bool(on_path)


def _path(url: str) -> str:
    return urlsplit(url).path.rstrip("/").removesuffix("/v1")


def _find(name: str, models: list[Entry]) -> Entry | None:
    """The model's entry, else that of the model of which it is a dated snapshot or an OpenRouter route."""
    ids = (name, name.rpartition(":")[0] if ":" in name else name, _SNAPSHOT_OR_ROUTE.sub("", name))
    related = [each for each in ids if _SNAPSHOT_OR_ROUTE.fullmatch(name[len(each) :])]
    return next((each for wanted in related for each in models if each["id"] == wanted), None)


def _base_url(provider: Provider, api: str, models: list[Entry]) -> str:
    url = provider.base_url.rstrip("/")
    if not url:
        if not models:
            raise ValueError(f"provider: {provider.name} has no chat models")
        nearest = next((each for each in models if each["api"] == api), models[0])
        path = "" if nearest["api"] == api else _COMPATIBLE_PATHS.get(nearest["provider"], "")
        url = (nearest["baseUrl"].rstrip("/") or _AZURE) + path
    elif api == APIS["vertex"] and provider.project and provider.region and "/projects/" not in url:
        # Google's client leaves the project out of any URL but its own.
        url = f"{url.removesuffix('/v1')}/v1/projects/{provider.project}/locations/{provider.region}"
    # These two clients add /v1 themselves.
    return url.removesuffix("/v1") if api in (APIS["anthropic"], APIS["mistral"]) else url


def _cost(price: Price) -> dict[str, float]:
    return {
        "input": price.input,
        "output": price.output,
        "cacheRead": price.input if price.cache_read is None else price.cache_read,
        "cacheWrite": price.input if price.cache_write is None else price.cache_write,
    }


def _check_temperature(found: Resolution, model: Model) -> None:
    """Raise ValueError for a temperature that the model would refuse.

    Claude answers 400 to a temperature while it thinks, and its newest models always do.
    """
    entry = found.entry
    if (model.sampling or {}).get("temperature", 1) == 1 or (model.compat or {}).get("supportsTemperature"):
        return
    claude = "claude" in entry["id"] or (entry["api"] == APIS["anthropic"] and not found.familiar)
    if not claude or entry["api"] not in (APIS["anthropic"], APIS["bedrock"]):
        return
    always_thinks = entry.get("thinkingLevelMap", {}).get("off", "off") is None
    if always_thinks or entry["compat"].get("supportsTemperature") is False:
        raise ValueError(f"sampling: {model.name} takes no temperature, so leave it out")
    if entry["reasoning"] and model.thinking not in (None, "off"):
        raise ValueError(
            "sampling: Anthropic's API refuses a temperature while thinking is on, so leave one of them out"
        )
