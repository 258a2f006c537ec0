"""Which strings must never be shown."""

from collections.abc import Iterable, Mapping

_SHORTEST_SECRET = 8
_PLACEHOLDERS = {"lm-studio", "not-needed", "not-required", "no-key-required", "placeholder", "anything"}


def secrets_in(api_key: str, headers: Mapping[str, str] | None) -> set[str]:
    """The key and header values, also without a scheme such as "Bearer". Placeholders are no secrets."""
    values = [api_key, *(headers or {}).values()]
    forms = {form for value in values for form in (value.strip(), value.strip().rpartition(" ")[2])}
    return {form for form in forms if len(form) >= _SHORTEST_SECRET and form.lower() not in _PLACEHOLDERS}


def longest_first(secrets: Iterable[str]) -> list[str]:
    """In this order, masking one secret cannot break up another."""
    return sorted(secrets, key=len, reverse=True)


def mask(text: str, secrets: Iterable[str]) -> str:
    for secret in longest_first(secrets):
        text = text.replace(secret, "***")
    return text
