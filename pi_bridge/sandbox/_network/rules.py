"""Which hosts a sandbox may reach. Nothing here makes a connection."""

import ipaddress
import re
from collections.abc import Iterable
from urllib.parse import urlsplit

import attrs

Address = ipaddress.IPv4Address | ipaddress.IPv6Address

ANY_HOST = "*"
DEFAULT_PORTS = {"http": 80, "https": 443}

_ENTRY = re.compile(
    r"(?P<host>\*|(\*\.)?[\w-]+(\.[\w-]+)*\.?|\[[0-9a-f:.]+\])(:(?P<port>\d{1,5}))?", re.ASCII
)
# Clouds hand out credentials at a link-local address, except for these of AWS, Google and Alibaba.
_METADATA = frozenset(map(ipaddress.ip_address, ("fd00:ec2::254", "fd20:ce::254", "100.100.100.200")))


def _address(host: str) -> Address | None:
    try:
        address = ipaddress.ip_address(host.partition("%")[0])
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _normal(host: str) -> str:
    host = host.lower().strip("[]").removesuffix(".")
    return str(_address(host) or host)


@attrs.frozen
class Destination:
    """A host, or a pattern of hosts, with one port or any."""

    host: str = attrs.field(converter=_normal)
    port: int | None

    @classmethod
    def parse(cls, entry: str) -> "Destination":
        """Read an entry of `network`. Raises `ValueError`."""
        match = _ENTRY.fullmatch(entry.strip().lower())
        port = int(match["port"]) if match and match["port"] else None
        if not match or not (port is None or 0 < port < 2**16):
            raise ValueError(
                f"{entry!r} is not a host. Write it as in 'example.com', '*.example.org' or '127.0.0.1:5432'"
            )
        destination = cls(match["host"], port)
        if destination.is_loopback and port is None:
            raise ValueError(f"{entry!r} is this machine, so it needs a port, as in '{entry}:5432'")
        return destination

    @classmethod
    def of_url(cls, url: str) -> "Destination":
        """Raises `ValueError` unless it is an HTTP or HTTPS address."""
        parts = urlsplit(url)
        if parts.scheme not in DEFAULT_PORTS or not parts.hostname or "*" in parts.hostname:
            raise ValueError(f"{url!r} is not an HTTP address")
        return cls(parts.hostname, parts.port or DEFAULT_PORTS[parts.scheme])

    @property
    def is_loopback(self) -> bool:
        address = _address(self.host)
        return address.is_loopback if address else self.host == "localhost"

    def covers(self, other: "Destination") -> bool:
        matches = other.host.endswith(self.host[1:]) if self.host[0] == "*" else other.host == self.host
        return matches and self.port in (None, other.port)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


class Rules:
    """The hosts that one sandbox may reach.

    A host that is named may lie anywhere. A pattern leaves out this machine and link-local addresses.
    """

    def __init__(self, entries: Iterable[str], mirrors: Iterable[Destination] = ()) -> None:
        allowed = [Destination.parse(entry) for entry in entries]
        if Destination(ANY_HOST, None) in allowed:
            allowed += mirrors
        self._patterns = [each for each in allowed if each.host.startswith("*")]
        self._named = [each for each in dict.fromkeys(allowed) if each not in self._patterns]

    @property
    def forwarded(self) -> list[Destination]:
        """The servers on this machine's loopback, which appear on the sandbox's own."""
        return [each for each in self._named if each.is_loopback]

    def names(self, destination: Destination) -> bool:
        """Whether the destination is allowed by its own name."""
        return any(each.covers(destination) for each in self._named)

    def matches(self, destination: Destination) -> bool:
        """Whether a pattern allows the destination."""
        return any(each.covers(destination) for each in self._patterns)


def refusal(destination: str) -> str:
    return (
        f"The sandbox does not let {destination} be reached. "
        f"The user can allow it with --allow-host {destination}, or with network=[...] in Python."
    )


def explain(refused: Iterable[str]) -> str:
    """Lines to follow a command's output, since many programs keep the proxy's answer to themselves."""
    return "".join(f"\n[{refusal(destination)}]" for destination in refused)


def is_off_limits(address: str) -> bool:
    """Whether an address is this machine's, or one that only this machine is meant to reach."""
    parsed = _address(address)
    if parsed is None or parsed.is_loopback or parsed.is_link_local or parsed.is_multicast:
        return True
    import psutil  # slow to import

    own = {_address(each.address) for interface in psutil.net_if_addrs().values() for each in interface}
    return parsed.is_unspecified or parsed in own or parsed in _METADATA
