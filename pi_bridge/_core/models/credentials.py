"""Finds a provider's credentials, and renews those that expire. Everything here may block."""

import math
import os
import re
import threading
import time
import weakref
from collections.abc import Mapping

import attrs

from pi_bridge._core.models import catalogue
from pi_bridge._secrets.keys import keys_in, mask, secrets_in
from pi_bridge.types import Provider
from pi_bridge.types._model import header_value

_CLOUDFLARE = ("CLOUDFLARE_ACCOUNT_ID", "CLOUDFLARE_GATEWAY_ID")
_FEDERATION = ("ANTHROPIC_FEDERATION_RULE_ID", "ANTHROPIC_ORGANIZATION_ID", "ANTHROPIC_IDENTITY_TOKEN_FILE")
_AZURE_ADDRESS = ("AZURE_OPENAI_BASE_URL", "AZURE_OPENAI_RESOURCE_NAME")
# The variables besides its key that naming a provider hands to Pi, by how their names start.
_SETTINGS = {
    "amazon-bedrock": ("AWS_",),
    "anthropic": (*_FEDERATION, "ANTHROPIC_SERVICE_ACCOUNT_ID", "ANTHROPIC_WORKSPACE_ID"),
    "azure": ("AZURE_OPENAI_",),
    "cloudflare-ai-gateway": _CLOUDFLARE,
    "cloudflare-workers-ai": _CLOUDFLARE[:1],
    "google-vertex": ("GOOGLE_CLOUD_", "GCLOUD_PROJECT", "GOOGLE_APPLICATION_CREDENTIALS"),
}
# Each group of variables opens a credential chain, which does without a key.
_CHAINS: dict[str, list[tuple[str, ...]]] = {
    "amazon-bedrock": [
        ("AWS_PROFILE",),
        ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"),
        ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI",),
        ("AWS_WEB_IDENTITY_TOKEN_FILE",),
    ],
    "anthropic": [_FEDERATION],
    "google-vertex": [("GOOGLE_APPLICATION_CREDENTIALS", "GOOGLE_CLOUD_PROJECT", "GOOGLE_CLOUD_LOCATION")],
}
_GCLOUD_LOGIN = "~/.config/gcloud/application_default_credentials.json"
_SECRET_VARIABLE = re.compile(r"(_KEY|_KEY_ID|_TOKEN|_BEDROCK)$")
# Pi refreshes a login in its last five minutes.
_RENEW_BEFORE_SECONDS = 240


@attrs.frozen(kw_only=True, repr=False)
class Credentials:
    api_key: str
    headers: Mapping[str, str | None]
    query: Mapping[str, str]
    variables: Mapping[str, str]
    """What Pi's client for a cloud would read from the environment."""
    chain: bool = False
    """Whether that client may look for credentials itself."""
    base_url: str | None = None
    """Of a login that is tied to a host."""
    expires: float = math.inf
    hidden: frozenset[str] = frozenset()
    """Other keys of this provider, which no command may see either."""

    @property
    def secrets(self) -> set[str]:
        named = [value for name, value in self.variables.items() if _SECRET_VARIABLE.search(name)]
        query = [value for name, value in self.query.items() if name != "api-version"]
        return secrets_in(self.api_key, *filter(None, self.headers.values()), *query, *named, *self.hidden)

    @property
    def keys(self) -> set[str]:
        """Those of its `secrets` that are masked in what tools return too."""
        own = [("API_KEY", key) for key in (self.api_key, *self.hidden)]
        return keys_in([*own, *self.headers.items(), *self.query.items()])


@attrs.define
class _Renewable:
    lock: threading.Lock = attrs.field(factory=threading.Lock)
    by_model: dict[str, Credentials] = attrs.field(factory=dict)


_renewables: weakref.WeakKeyDictionary[Provider, _Renewable] = weakref.WeakKeyDictionary()


def is_renewable(provider: Provider) -> bool:
    return callable(provider.api_key) or provider.pi_config is not None


def is_stale(credentials: Credentials) -> bool:
    return time.time() > credentials.expires - _RENEW_BEFORE_SECONDS


def remembered(provider: Provider, model: str) -> Credentials | None:
    """The latest credentials that any session got from the function or login. It never blocks."""
    renewable = _renewables.get(provider)
    return renewable.by_model.get(_scope(provider, model)) if renewable else None


def obtain(provider: Provider, model: str = "", rejected: Credentials | None = None) -> Credentials:
    """The credentials to use now. However many sessions ask, a function or a login is asked once.

    Raises ValueError, which names what is missing.
    """
    if not is_renewable(provider):
        return _from_environment(provider, str(provider.api_key))
    renewable = _renewables.setdefault(provider, _Renewable())
    with renewable.lock:
        known = remembered(provider, model)
        if known is None or known == rejected or is_stale(known):
            known = renewable.by_model[_scope(provider, model)] = _renew(provider, model, rejected)
        return known


def is_available(provider: Provider) -> bool:
    """Whether a named provider has credentials, without running a function or refreshing a login."""
    if provider.pi_config is not None:
        return catalogue.listing_of(provider.name or "", provider.pi_config).configured
    try:
        return bool(provider.api_key or (provider.name and obtain(provider)))
    except ValueError:
        return False


def key_variables(provider: Provider) -> tuple[str, ...]:
    return catalogue.listing_of(provider.name, provider.pi_config).key_variables if provider.name else ()


def variables_of(provider: Provider) -> dict[str, str]:
    """The cloud's settings: those of the environment if it is named, beneath the provider's own."""
    prefixes = _SETTINGS.get(provider.name or "", ())
    found = (
        {name: value for name, value in os.environ.items() if value and name.startswith(prefixes)}
        if prefixes
        else {}
    )
    if provider.name == "google-vertex":
        login = os.path.expanduser(_GCLOUD_LOGIN)
        if os.path.exists(login):
            found.setdefault("GOOGLE_APPLICATION_CREDENTIALS", login)
        if "GOOGLE_APPLICATION_CREDENTIALS" in found:  # the worker has another working folder
            found["GOOGLE_APPLICATION_CREDENTIALS"] = os.path.abspath(found["GOOGLE_APPLICATION_CREDENTIALS"])
        if "GCLOUD_PROJECT" in found:
            found.setdefault("GOOGLE_CLOUD_PROJECT", found["GCLOUD_PROJECT"])
    if provider.base_url:
        # Pi would prefer Azure's variables to the URL, and wants Cloudflare's although they only make one.
        found = {name: value for name, value in found.items() if name not in _AZURE_ADDRESS}
        found |= {name: "unused" for name in _CLOUDFLARE if name in prefixes}
    if provider.region:
        found |= {"AWS_REGION": provider.region, "GOOGLE_CLOUD_LOCATION": provider.region}
    if provider.project:
        found["GOOGLE_CLOUD_PROJECT"] = provider.project
    return found


def _scope(provider: Provider, model: str) -> str:
    """Return the key under which credentials are remembered.

    A key function serves all models, but a models.json may give each model headers of its own.
    """
    return "" if callable(provider.api_key) else model


def _renew(provider: Provider, model: str, rejected: Credentials | None) -> Credentials:
    if not callable(provider.api_key):
        return _from_pi(provider, model, rejected)
    try:
        key = provider.api_key()
    except Exception as error:
        cause = mask(f"{type(error).__name__}: {error}", rejected.secrets if rejected else ())
        raise ValueError(f"api_key: the function raised {cause}") from error
    if not isinstance(key, str) or not key.strip():
        raise ValueError(
            f"api_key: the function must return the key as non-empty text, not {type(key).__name__}"
        )
    return _from_environment(provider, key.strip())


def _from_environment(provider: Provider, key: str) -> Credentials:
    """Complete a given key, or find one, from this process's variables.

    A provider without a name takes nothing from the environment.
    """
    headers: dict[str, str | None] = dict(provider.headers or {})
    variables, keys, chain = variables_of(provider), _keys_set(provider), False
    if provider.name and not key:
        variable, key = next(iter(keys.items()), ("api_key", ""))
        header_value(variable, key)
        if variable == "ANTHROPIC_AUTH_TOKEN":
            key, headers = "", {"Authorization": f"Bearer {key}", **headers}
        chain = not keys
        if chain and not any(set(group) <= variables.keys() for group in _CHAINS.get(provider.name, ())):
            raise ValueError(_no_key(provider.name))
    header_value("api_key", key)
    _check_address(provider, variables)
    return Credentials(
        api_key=key,
        headers=headers,
        query=dict(provider.query or {}),
        variables=variables,
        chain=chain,
        hidden=frozenset(keys.values()),
    )


def _from_pi(provider: Provider, model: str, rejected: Credentials | None) -> Credentials:
    assert provider.name and provider.pi_config is not None
    keys = _keys_set(provider)
    found = catalogue.log_in(provider.pi_config, provider.name, model, rejected.api_key if rejected else "")
    if not found:
        raise ValueError(_no_key(provider.name, provider.pi_config))
    key = str(provider.api_key) or found.get("apiKey", "")
    header_value(f"Pi's key for {provider.name}", key)
    return Credentials(
        api_key=key,
        headers={**found.get("headers", {}), **(provider.headers or {})},
        query=dict(provider.query or {}),
        variables=variables_of(provider) | found.get("env", {}),
        chain=not key and not found.get("headers") and provider.name in _CHAINS,
        base_url=None if provider.base_url else found.get("baseUrl"),
        expires=found.get("expires", math.inf),
        hidden=frozenset(keys.values()),
    )


def _keys_set(provider: Provider) -> dict[str, str]:
    """Return those of the provider's key variables that are set, in the order in which Pi tries them."""
    values = {name: os.environ.get(name, "").strip() for name in key_variables(provider)}
    return {name: value for name, value in values.items() if value}


def _check_address(provider: Provider, variables: Mapping[str, str]) -> None:
    if provider.name == "azure" and not provider.base_url and not variables.keys() & _AZURE_ADDRESS:
        raise ValueError(
            f"provider: azure needs an address. Set {' or '.join(_AZURE_ADDRESS)}, or give base_url."
        )
    for name in _CLOUDFLARE:
        if name in _SETTINGS.get(provider.name or "", ()) and name not in variables:
            raise ValueError(f"provider: {provider.name} needs the environment variable {name}.")


def _no_key(name: str, pi_config: str | None = None) -> str:
    variables = reversed(catalogue.listing_of(name, pi_config).key_variables)
    ways = [*variables, *(" with ".join(group) for group in _CHAINS.get(name, ()) if group != _FEDERATION)]
    setting = f"Set the environment variable {', or '.join(ways)}. " if ways else ""
    if pi_config is not None:
        return f"provider: Pi has no credentials for {name}. {setting}You can also run `pi` and use /login."
    return f"provider: there is no key for {name}. {setting}For Pi's logins: from_pi or --pi-config."
