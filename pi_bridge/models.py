"""Look up Pi's providers and models, without making a request."""

import re

import attrs

from pi_bridge._core.models import catalogue, credentials, resolution
from pi_bridge._publish import publish
from pi_bridge.types import ApiFormat, Model, Price, Provider
from pi_bridge.types._model import as_model, as_provider

__all__ = ["ModelInfo", "check_key", "resolve", "search"]


@attrs.frozen(kw_only=True)
class ModelInfo:
    """A model as requests will use it.

    Attributes:
        provider: The provider's name in the catalogue, or else the host of its URL.
        name: The model's id.
        base_url: Where requests go.
        api_format: The API that they use.
        price: The base price, or `None` if it is unknown. Some models cost more on long prompts.
        context_window: The tokens that a prompt and its answer may take together.
        max_tokens: The tokens that one answer may take.
        supports_images: Whether a prompt may hold images.
        key_variables: The environment variables in which a named provider's key is looked for.
        has_key: Whether there are credentials for it.
    """

    provider: str
    name: str
    base_url: str
    api_format: ApiFormat
    price: Price | None
    context_window: int
    max_tokens: int
    supports_images: bool
    key_variables: tuple[str, ...]
    has_key: bool


def resolve(provider: Provider | str, model: Model | str) -> ModelInfo:
    """Find the URL, API format and price that a session would use. It needs no key.

    Args:
        provider: A `Provider`, or a provider's name.
        model: A `Model`, or a model's id.

    Returns:
        The catalogue's entry, or the defaults for an unknown model, with the overrides of `model`.

    Raises:
        ValueError: A name is unknown, or the model refuses a setting. The message lists near matches.
    """
    provider = as_provider("provider", provider)
    found = resolution.resolve(provider, as_model("model", model))
    variables, has_key = credentials.variables_of(provider), credentials.is_available(provider)
    return _describe(provider, found.entry, variables, has_key=has_key, priced=found.priced)


def search(text: str = "", *, pi_config: bool = False) -> list[ModelInfo]:
    """List the models of Pi's catalogue.

    Args:
        text: Words that must all occur in "provider/model", in any case.
        pi_config: Whether to include the models and logins of the user's own Pi folder.

    Returns:
        The models, by provider.

    Raises:
        ValueError: The Pi folder is missing or has an error.
    """
    found = []
    for name, listing in catalogue.load("" if pi_config else None).items():
        provider = Provider.from_pi(name) if pi_config else Provider.named(name)
        variables, has_key = credentials.variables_of(provider), credentials.is_available(provider)
        found += [
            _describe(provider, entry, variables, has_key=has_key, priced=entry["cost"]["output"] > 0)
            for entry in listing.models
            if entry["api"] in resolution.FORMATS
            and all(word in f"{name}/{entry['id']}".lower() for word in text.lower().split())
        ]
    return found


def check_key(provider: Provider | str) -> None:
    """Check that a provider's credentials can be found here, as opening a session does.

    Args:
        provider: A `Provider`, or a provider's name.

    Raises:
        ValueError: They cannot. The message names the environment variable to set.
    """
    credentials.obtain(as_provider("provider", provider))


def _describe(
    provider: Provider, entry: catalogue.Entry, variables: dict[str, str], *, has_key: bool, priced: bool
) -> ModelInfo:
    rates = (entry["cost"][rate] for rate in ("input", "output", "cacheRead", "cacheWrite"))
    return ModelInfo(
        provider=entry["provider"],
        name=entry["id"],
        base_url=provider.base_url or _filled_in(entry["baseUrl"], variables),
        api_format=resolution.FORMATS[entry["api"]],
        price=Price(*rates) if priced else None,
        context_window=entry["contextWindow"],
        max_tokens=entry["maxTokens"],
        supports_images="image" in entry["input"],
        key_variables=credentials.key_variables(provider),
        has_key=has_key,
    )


def _filled_in(url: str, variables: dict[str, str]) -> str:
    """The URL that Pi's client makes of a cloud's variables."""
    region = variables.get("AWS_REGION") or variables.get("AWS_DEFAULT_REGION")
    if region:
        url = re.sub(r"(?<=//bedrock-runtime\.)[^.]+", lambda _: region, url)
    url = url.replace("{location}", "{GOOGLE_CLOUD_LOCATION}")
    filled = re.sub(r"\{(\w+)\}", lambda name: variables.get(name[1], name[0]), url)
    return variables.get("AZURE_OPENAI_BASE_URL", filled)


publish(__name__)
