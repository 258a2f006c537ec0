"""Masks such as `[secret:GITHUB_TOKEN:1f3a]`. `node_bridge/tools/masks.js` applies them to tool calls."""

import functools
import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Any, TypeVar, cast
from urllib.parse import quote

from pi_bridge._secrets.variables import SHORTEST_INFERRED, inferred_secrets
from pi_bridge.errors import PiError

T = TypeVar("T")

_MASK = re.compile(r"\[secret:[A-Za-z0-9_]+:[0-9a-f]{4,}\]")
# Enough to notice that a secret has changed, and too few to find it from.
_DIGITS = 4
_ARMOUR = re.compile(r"-----(BEGIN|END) .*-----")


class UnknownSecretError(PiError):
    """A stored text has a mask whose secret is not known now, or has another value."""


class Masks:
    """The known secrets, each with its mask. A mask is the same in every process that knows its secret."""

    def __init__(self) -> None:
        self.by_value: dict[str, str] = {}
        self._by_mask: dict[str, str] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self.by_value)

    def __len__(self) -> int:
        return len(self.by_value)

    def add(self, name: str, secret: str) -> None:
        name = re.sub(r"[^A-Za-z0-9]", "_", name)
        for value, digest in _forms(secret):
            masks = (f"[secret:{name}:{digest[:digits]}]" for digits in range(_DIGITS, len(digest)))
            # Two values under one name may share their first digits.
            mask = next(mask for mask in masks if self._by_mask.setdefault(mask, value) == value)
            self.by_value.setdefault(value, mask)

    def learn(self, given: Mapping[str, str], variables: Mapping[str, str | None]) -> None:
        """Add the secrets that the user has named, and those among this process's and the given variables."""
        named = {name: value for name, value in variables.items() if value}
        for name, value in (*given.items(), *inferred_secrets(os.environ), *inferred_secrets(named)):
            self.add(name, value)

    def add_keys(self, keys: Iterable[str]) -> None:
        for key in sorted(keys):
            self.add("API_KEY", key)

    def update(self, other: "Masks") -> None:
        self.by_value, self._by_mask = other.by_value | self.by_value, other._by_mask | self._by_mask

    def hide(self, value: T) -> T:
        """Mask the secrets in text or bytes, or in the values of lists and dicts that hold such."""
        return _with_text(value, self._hidden) if self.by_value else value

    def _hidden(self, text: str) -> str:
        if not any(secret in text for secret in self.by_value):  # many times faster than the pattern
            return text
        # A mask matches as itself, so that no secret is found inside one.
        return _pattern(tuple(self.by_value)).sub(lambda hit: self.by_value.get(hit[0], hit[0]), text)

    def used_in(self, value: object) -> list[str]:
        """The masks in a value that stand for a secret. Other text may only look like one."""
        return sorted(masks_in(value) & self._by_mask.keys())

    def restore(self, value: T, masks: Collection[str]) -> T:
        """Put the secrets back in the place of these masks. Raises `UnknownSecretError` for one it lacks."""
        unknown = [mask.split(":")[1] for mask in masks if mask not in self._by_mask]
        if unknown:
            raise UnknownSecretError(
                f"It holds the masked secret {unknown[0]}, which is not set here or has another value."
            )
        secrets = {mask: self._by_mask[mask] for mask in masks}
        if not secrets:
            return value
        return _with_text(value, lambda text: _MASK.sub(lambda hit: secrets.get(hit[0], hit[0]), text))


def masks_in(value: object) -> set[str]:
    """All that has the form of a mask."""
    found: set[str] = set()

    def look(text: str) -> str:
        found.update(_MASK.findall(text))
        return text

    _with_text(value, look)
    return found


def _with_text(value: T, change: Callable[[str], str]) -> T:
    def changed(item: Any) -> Any:
        if isinstance(item, str):
            return change(item)
        if isinstance(item, bytes):
            return change(item.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        if isinstance(item, list):
            return [changed(each) for each in item]
        return {key: changed(each) for key, each in item.items()} if isinstance(item, dict) else item

    return cast(T, changed(value))


def spellings(secret: str) -> tuple[str, ...]:
    """A secret as it is, and as it is quoted in JSON or in a URL."""
    in_json = json.dumps(secret)[1:-1]
    return secret, in_json, in_json.replace("/", "\\/"), quote(secret), quote(secret, safe="")


@functools.lru_cache(1024)
def _forms(secret: str) -> list[tuple[str, str]]:
    """Each text that gives a secret away, with its digest."""
    secret = secret.encode(errors="replace").decode()
    # `grep` and diffs show the lines of a private key one by one.
    lines = [line.strip() for line in secret.splitlines()]
    parts = [line for line in lines if len(line) >= SHORTEST_INFERRED and not _ARMOUR.fullmatch(line)]
    forms = dict.fromkeys([*spellings(secret), *parts] if secret.strip() else ())
    return [(form, hashlib.sha256(form.encode()).hexdigest()) for form in forms]


@functools.lru_cache(64)
def _pattern(secrets: tuple[str, ...]) -> re.Pattern[str]:
    longest_first = sorted(secrets, key=len, reverse=True)
    return re.compile("|".join([_MASK.pattern, *map(re.escape, longest_first)]))
