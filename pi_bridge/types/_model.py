"""Which model answers, and where it is served."""

import math
import re
from collections.abc import Mapping
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

import attrs

from . import _checks as check
from ._checks import optional, validator

ApiFormat = Literal["completion", "response", "anthropic"]
ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")


def _url(name: str, value: object) -> None:
    url = check.text(name, value)
    accepted = f"{name} must be an http(s) URL such as 'https://api.openai.com/v1'"
    # These parts can hold a key, so they are never echoed.
    if re.search(r"//[^/]*@|[?#]", url):
        raise ValueError(f"{accepted}, with no password or query: use api_key or headers")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", url):
        raise ValueError(f"{accepted}, not {url!r}" if re.search("[:/.]", url) else accepted)


def _header_value(name: str, value: object) -> None:
    if not _HEADER_VALUE.fullmatch(check.instance(name, value, str)):
        raise ValueError(f"{name} must be printable ASCII on one line (is there a trailing newline?)")


def _headers(name: str, value: object) -> None:
    for header, content in check.mapping(name, value).items():
        if not _HEADER_NAME.fullmatch(header):
            raise ValueError(f"{name} must have HTTP header names as keys, such as 'X-Team'")
        _header_value(f"{name}[{header!r}]", content)


def _dollars(name: str, value: object) -> None:
    if math.isinf(check.amount(name, value)):
        raise ValueError(f"{name} must be a finite price")


def thinking_level(name: str, value: object) -> object:
    return check.one_of(name, value, (None, *get_args(ThinkingLevel)))


@attrs.frozen
class Provider:
    """An endpoint and its credentials. The key and the headers are literal text, and never shown."""

    base_url: str = attrs.field(validator=validator(_url))
    api_key: str = attrs.field(default="", repr=False, validator=validator(_header_value))
    headers: Mapping[str, str] | None = attrs.field(
        default=None, kw_only=True, repr=False, hash=False, validator=validator(optional(_headers))
    )


@attrs.frozen
class Price:
    """US dollars per million tokens. Cached tokens cost as much as input unless their price is given."""

    input: float = attrs.field(validator=validator(_dollars))
    output: float = attrs.field(validator=validator(_dollars))
    cache_read: float | None = attrs.field(default=None, validator=validator(optional(_dollars)))
    cache_write: float | None = attrs.field(default=None, validator=validator(optional(_dollars)))


@attrs.frozen
class Model:
    """A model id and its API format. The keyword arguments override Pi's catalogue entry, if there is one."""

    name: str = attrs.field(validator=validator(check.words))
    api_format: ApiFormat = attrs.field(
        validator=validator(lambda name, value: check.one_of(name, value, get_args(ApiFormat)))
    )
    thinking: ThinkingLevel | None = attrs.field(default=None, validator=validator(thinking_level))
    context_window: int | None = attrs.field(
        default=None, kw_only=True, validator=validator(optional(check.count))
    )
    max_tokens: int | None = attrs.field(
        default=None, kw_only=True, validator=validator(optional(check.count))
    )
    price: Price | None = attrs.field(
        default=None,
        kw_only=True,
        validator=validator(optional(lambda name, value: check.instance(name, value, Price))),
    )
    sampling: Mapping[str, Any] | None = attrs.field(
        default=None, kw_only=True, hash=False, validator=validator(optional(check.json_object))
    )
    supports_images: bool | None = attrs.field(
        default=None, kw_only=True, validator=validator(optional(check.flag))
    )
    compat: Mapping[str, Any] | None = attrs.field(
        default=None, kw_only=True, hash=False, validator=validator(optional(check.json_object))
    )
