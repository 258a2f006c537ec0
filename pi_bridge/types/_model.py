"""Which model answers, and where it is served."""

import inspect
import math
import os
import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

import attrs

from pi_bridge._spelling import spelled

from . import _checks as check
from ._checks import StrPath, optional, validator

ApiFormat = Literal[
    "completion",
    "response",
    "anthropic",
    "google",
    "vertex",
    "bedrock",
    "azure",
    "mistral",
    "codex",
    "google-interactions",
    "pi",
]
"""The API in which a model is asked. "completion" and "response" are OpenAI's two."""
ThinkingLevel = Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"]
"""How much a model reasons before it answers."""

NUMERIC_SAMPLING = frozenset(
    {
        "temperature",
        "top_p",
        "top_k",
        "min_p",
        "seed",
        "frequency_penalty",
        "presence_penalty",
        "repetition_penalty",
    }
)
"""The fields of a request that every API takes as a number."""

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")


def _url(name: str, value: object) -> None:
    url = check.text(name, value)
    accepted = f"{name} must be an http(s) URL such as 'https://api.openai.com/v1'"
    # These parts can hold a key, so they are never echoed.
    if re.search(r"//[^/]*@|[?#]", url):
        raise ValueError(f"{accepted}, with no password or query: use api_key, headers or query")
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or re.search(r"\s", url):
        raise ValueError(f"{accepted}, not {url!r}" if re.search("[:/.]", url) else accepted)


def header_value(name: str, value: object) -> None:
    if not _HEADER_VALUE.fullmatch(check.instance(name, value, str)):
        raise ValueError(f"{name} must be printable ASCII on one line (is there a trailing newline?)")


def _headers(name: str, value: object) -> None:
    for header, content in check.mapping(name, value).items():
        if not _HEADER_NAME.fullmatch(header):
            raise ValueError(f"{name} must have HTTP header names as keys, such as 'X-Team'")
        header_value(f"{name}[{header!r}]", content)


def _base_url(provider: Any, _: object, value: str) -> None:
    if value != "" or not provider.name:
        _url(spelled("base_url"), value)


def _key(name: str, value: object) -> None:
    if inspect.iscoroutinefunction(value):
        raise TypeError(f"{name} must be text or a plain function, which is called in a thread")
    if not callable(value):
        header_value(name, value)


def _query(name: str, value: object) -> None:
    for parameter, content in check.mapping(name, value).items():
        check.text(f"{name}[{parameter!r}]", content)


def _label(name: str, value: object) -> None:
    if not re.fullmatch(r"[a-z0-9][a-z0-9.:-]*", check.text(name, value)):
        raise ValueError(f"{name} must be an id of lower-case letters, digits and hyphens, not {value!r}")


def _dollars(name: str, value: object) -> None:
    if math.isinf(check.amount(name, value)):
        raise ValueError(f"{name} must be a finite price")


def _sampling(name: str, value: object) -> None:
    for field, content in check.json_object(name, value).items():
        if field in NUMERIC_SAMPLING and isinstance(content, str | bool | list | dict):
            raise ValueError(
                f"{field} in {name} must be a number, such as 0.9 without quotes, not {content!r}"
            )


def thinking_level(name: str, value: object) -> object:
    return check.one_of(name, value, (None, *get_args(ThinkingLevel)))


@attrs.frozen
class Provider:
    """Where a model is served, and the credentials for it, which are never shown.

    One that is made from a URL takes nothing from the environment. `named` and `from_pi` make the others.

    Example:
        Provider("http://localhost:11434/v1")
        Provider.named("anthropic")

    Attributes:
        base_url: The API's address. It is empty for a named provider at its usual address.
        api_key: The key as literal text; or a function that returns one, and is asked again after a 401.
        headers: HTTP headers for every request.
        query: URL parameters for every request.
        region: The region on Bedrock, or the location on Vertex.
        project: The project on Vertex.
        name: The provider's name in Pi's catalogue, as set by `named` and `from_pi`.
        pi_config: The Pi folder, as set by `from_pi`. It is empty for the usual one.
    """

    base_url: str = attrs.field(validator=_base_url)
    api_key: str | Callable[[], str] = attrs.field(
        default="", repr=False, hash=False, validator=validator(_key)
    )
    headers: Mapping[str, str] | None = attrs.field(
        default=None, kw_only=True, repr=False, hash=False, validator=validator(optional(_headers))
    )
    query: Mapping[str, str] | None = attrs.field(
        default=None, kw_only=True, repr=False, hash=False, validator=validator(optional(_query))
    )
    region: str | None = attrs.field(default=None, kw_only=True, validator=validator(optional(_label)))
    project: str | None = attrs.field(default=None, kw_only=True, validator=validator(optional(_label)))
    name: str | None = attrs.field(default=None, kw_only=True, validator=validator(optional(check.words)))
    pi_config: str | None = attrs.field(default=None, kw_only=True, validator=validator(optional(check.text)))

    @classmethod
    def named(
        cls,
        name: str,
        *,
        base_url: str | None = None,
        api_key: str | Callable[[], str] | None = None,
        headers: Mapping[str, str] | None = None,
        query: Mapping[str, str] | None = None,
        region: str | None = None,
        project: str | None = None,
    ) -> "Provider":
        """Make a provider of Pi's catalogue. Its name is looked up, and its key read, when a session opens.

        Args:
            name: Such as "anthropic" or "amazon-bedrock". `pi-bridge models` lists them.
            base_url: Another address than the usual one, such as a gateway's.
            api_key: The default is the provider's usual variable, or a cloud's own credentials.
            headers: HTTP headers for every request.
            query: URL parameters for every request.
            region: The region on Bedrock, or the location on Vertex. The default is the cloud's variable.
            project: The project on Vertex. The default is the cloud's variable.

        Returns:
            The provider.
        """
        return cls(
            base_url or "",
            api_key or "",
            headers=headers,
            query=query,
            region=region,
            project=project,
            name=check.words("name", name),
        )

    @classmethod
    def from_pi(cls, name: str, folder: StrPath | None = None) -> "Provider":
        """Make a provider that uses your own Pi's `auth.json` and `models.json`. Pi refreshes its logins.

        Args:
            name: A provider of Pi's catalogue or of your `models.json`.
            folder: Where the two files are. The default is `$PI_CODING_AGENT_DIR`, or `~/.pi/agent`.

        Returns:
            The provider.
        """
        return cls("", name=check.words("name", name), pi_config="" if folder is None else os.fspath(folder))


@attrs.frozen
class Price:
    """US dollars per million tokens.

    Attributes:
        input: For tokens that are sent.
        output: For tokens that the model writes.
        cache_read: For tokens from the provider's cache. The default is `input`.
        cache_write: For tokens that are added to it. The default is `input`.
    """

    input: float = attrs.field(validator=validator(_dollars))
    output: float = attrs.field(validator=validator(_dollars))
    cache_read: float | None = attrs.field(default=None, validator=validator(optional(_dollars)))
    cache_write: float | None = attrs.field(default=None, validator=validator(optional(_dollars)))


@attrs.frozen
class Model:
    """A model. What is not given comes from Pi's catalogue, if the model is in it.

    Attributes:
        name: The model's id at its provider.
        api_format: The API to ask it in. The default is the catalogue's, or else "completion".
        thinking: How much it reasons. The default is as little as it can.
        context_window: The tokens of a prompt and its answer together. Unlisted models get 128,000.
        max_tokens: The tokens that one answer may take. Unlisted models get 16,384.
        price: What it costs, which `Limits.cost` and a budget need. A cost that a reply states itself wins.
        sampling: Fields added to every request, such as `{"temperature": 0}`.
        supports_images: Whether a prompt may hold images.
        compat: Pi's switches for a server's quirks, such as `{"supportsStore": False}`.
    """

    name: str = attrs.field(validator=validator(check.words))
    api_format: ApiFormat | None = attrs.field(
        default=None,
        validator=validator(optional(lambda name, value: check.one_of(name, value, get_args(ApiFormat)))),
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
        default=None, kw_only=True, hash=False, validator=validator(optional(_sampling))
    )
    supports_images: bool | None = attrs.field(
        default=None, kw_only=True, validator=validator(optional(check.flag))
    )
    compat: Mapping[str, Any] | None = attrs.field(
        default=None, kw_only=True, hash=False, validator=validator(optional(check.json_object))
    )


def as_provider(name: str, value: object) -> Provider:
    """Return a `Provider`. A string is a URL, or the name of a provider in the catalogue."""
    if isinstance(value, str):
        return Provider(value) if "://" in value else Provider.named(value)
    return check.instance(name, value, Provider)


def as_model(name: str, value: object) -> Model:
    return Model(value) if isinstance(value, str) else check.instance(name, value, Model)
