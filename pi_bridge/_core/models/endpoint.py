"""A session's model: where its requests go, and the credentials that they carry now."""

import itertools
import time
from collections.abc import Callable, Collection
from functools import partial
from typing import TypeVar

import trio

from pi_bridge._core.models import credentials
from pi_bridge._core.models.credentials import Credentials
from pi_bridge._core.models.resolution import APIS, Resolution, is_loopback, needs_catalogue, resolve
from pi_bridge._core.workers.frames import Json
from pi_bridge._secrets import Masks
from pi_bridge._secrets.keys import longest_first
from pi_bridge._spelling import spelled
from pi_bridge.types import Model, Provider
from pi_bridge.types._settings import Settings

T = TypeVar("T")

_KEY_SECONDS = 120
_ids = itertools.count(1)


class Endpoint:
    def __init__(self, provider: Provider, model: Model, found: Resolution, given: Credentials) -> None:
        entry = found.entry
        self.address: tuple[str, str] = (provider.base_url or entry["baseUrl"], model.name)
        self.provider: str = entry["provider"]
        self.priced = found.priced
        self.images = "image" in entry["input"]
        self.thinking: str = model.thinking or "off"
        """The level that was asked for, until the worker says which one the model has."""
        self.fallbacks: list[Endpoint] = []
        self.credentials = given
        self.renewable = credentials.is_renewable(provider)
        self.spec: Json = {
            "id": next(_ids),
            "model": entry,
            "thinking": self.thinking,
            "sampling": model.sampling and dict(model.sampling),
            "loopback": is_loopback(entry["baseUrl"]),
            "familiar": found.familiar,
            "guessed_window": not found.listed and not model.context_window,
        }
        self._provider = provider

    @classmethod
    async def of(cls, provider: Provider, model: Model) -> "Endpoint":
        """Look up a model and its credentials. Raises ValueError for an unknown name or a missing key."""
        if needs_catalogue(provider):  # its first use may install Pi
            found = await trio.to_thread.run_sync(resolve, provider, model, abandon_on_cancel=True)
        else:
            found = resolve(provider, model)
        obtain = partial(credentials.obtain, provider, model.name)
        if not credentials.is_renewable(provider):
            return cls(provider, model, found, obtain())
        return cls(
            provider, model, found, credentials.remembered(provider, model.name) or await _in_time(obtain)
        )

    @classmethod
    async def with_fallbacks(cls, settings: Settings) -> "Endpoint":
        """Look up the model of these settings, and its fallbacks.

        All are looked up now, so that a mistake shows before an outage, and so that their keys are withheld
        from commands.
        """
        endpoint = await cls.of(settings.provider, settings.model)
        endpoint.fallbacks = [await cls.of(provider, model) for provider, model in settings.fallback]
        for each in (endpoint, *endpoint.fallbacks):
            if settings.token_ids and each.spec["model"]["api"] != APIS["completion"]:
                raise ValueError(
                    f"{spelled('token_ids')} needs vLLM or SGLang with the API format 'completion', "
                    f"which {each.address[1]} does not use"
                )
        return endpoint

    def require_price(self, option: str | None) -> None:
        """Raise ValueError if `option`, a limit on cost, is set and a model's price is unknown."""
        for fallback in self.fallbacks:
            fallback.require_price(option)
        if option and not self.priced:
            price = spelled(
                "Model(..., price=Price(input, output))", "--price IN,OUT in dollars per million tokens"
            )
            raise ValueError(
                f"{option} cannot be enforced, because the price of {self.address[1]} is unknown: "
                f"give it with {price}"
            )

    async def renew(self, *, rejected: bool = False) -> bool:
        """Take up newer credentials, and ask for some if these have expired or were `rejected`.

        Returns whether they changed. Raises ValueError if there are no usable ones.
        """
        if not self.renewable:
            return False
        used, model = self.credentials, self.address[1]
        latest = credentials.remembered(self._provider, model) or used
        if credentials.is_stale(latest) or (rejected and latest == used):
            try:
                ask = partial(credentials.obtain, self._provider, model, used if rejected else None)
                latest = await _in_time(ask)
            except ValueError:
                # Credentials are renewed early, so the old ones may still serve for a few minutes.
                if rejected or time.time() > latest.expires:
                    raise
        self.credentials = latest
        return latest != used

    def secrets_spec(self, secrets: Collection[str], masks: Masks) -> Json:
        """What the worker needs of the credentials. Their keys join `masks`."""
        given = self.credentials
        masks.add_keys(given.keys)
        return {
            "endpoint": self.spec["id"],
            "api_key": given.api_key,
            "headers": given.headers,
            "query": given.query,
            "variables": given.variables,
            "chain": given.chain,
            "base_url": given.base_url,
            "masks": longest_first(secrets),
            "tool_masks": masks.by_value,
        }


async def _in_time(ask: Callable[[], T]) -> T:
    with trio.move_on_after(_KEY_SECONDS):
        return await trio.to_thread.run_sync(ask, abandon_on_cancel=True)
    raise ValueError(f"api_key: no key came in {_KEY_SECONDS} s")
