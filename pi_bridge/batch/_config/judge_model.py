"""Works out which model the option ``judge`` names, and where it is served."""

from contextlib import suppress

from pi_bridge import models
from pi_bridge.types import Model, Provider


def find_judge(
    judge: str | Model, place: str | Provider | None, provider: Provider, model: Model
) -> tuple[Provider | None, Model]:
    """The judge of a batch whose agents use this provider and model. ``None`` stands for their provider."""
    if isinstance(place, str):
        place = Provider(place) if "://" in place else Provider.named(place)
    if isinstance(judge, Model) or place:
        return place, judge if isinstance(judge, Model) else Model(judge)
    name, _, rest = judge.partition("/")
    if name == provider.name and rest:
        judge = rest
    elif rest and not _serves(provider, judge):
        with suppress(ValueError):  # many servers have a slash in their own names
            other = Provider.named(name)
            if models.resolve(other, rest).has_key or provider.name:
                return other, Model(rest)
    if provider.name and _serves(provider, judge):
        return None, Model(judge)
    return None, Model(judge, model.api_format, price=model.price)


def _serves(provider: Provider, name: str) -> bool:
    """Whether Pi's catalogue has this very name for the provider."""
    try:
        found = models.resolve(provider, name)
    except ValueError:
        return False
    return found.name == name and found.price is not None
