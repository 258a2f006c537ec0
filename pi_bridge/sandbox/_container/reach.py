"""Checks that the agent's service can reach the others.

Podman writes no firewall rules for a network without a way out. So a firewall that drops by default parts its
services, and an agent would fail a task that it could not have solved.
"""

import os
from collections.abc import Mapping
from typing import Any

import trio

from pi_bridge.errors import ImageError
from pi_bridge.sandbox._backend import Backend, quote
from pi_bridge.sandbox._container.arguments import usual_network
from pi_bridge.sandbox._container.engine import Engine
from pi_bridge.sandbox._container.record import ServiceRecord
from pi_bridge.sandbox._container.services import inspect_services

_ANSWER_SECONDS = 10
# A closed port refuses at once if packets get through. Only a bash that was built with /dev/tcp can try.
_KNOCK = """command -v bash >/dev/null || exit 0
said=$(bash -c ': <"/dev/tcp/$1/1"' bash {service} 2>&1)
case $said in *"Connection refused"* | *"No such file"*) ;; *) printf %s "$said" ;; esac"""
_ADVICE = (
    "Let this machine's firewall accept what comes from the interfaces podman1, podman2 and so on, "
    "check that aardvark-dns is installed, or use Docker."
)

Services = Mapping[str, ServiceRecord]


async def check_reach(backend: Backend, engine: Engine, services: Services, own: str) -> None:
    """Raise `ImageError` if the service `own` gets no answer from one on a network that they share."""
    neighbours = await _neighbours(engine, services, own)
    if not neighbours:
        return
    other, failure = neighbours[0], f"no answer in {_ANSWER_SECONDS} seconds"
    with trio.move_on_after(_ANSWER_SECONDS):
        said = await backend.run(_KNOCK.format(service=quote(other)))
        failure = os.fsdecode(said).partition("\n")[0]
    # It may have finished its job meanwhile.
    if failure and other in await _neighbours(engine, services, own):
        raise ImageError(f"The service {own} cannot reach {other} ({failure}). {_ADVICE}")


async def _neighbours(engine: Engine, services: Services, own: str) -> list[str]:
    networks = {name: _networks(facts) for name, facts in (await inspect_services(engine, services)).items()}
    of_own = networks.pop(own) - {usual_network(engine)}
    return [name for name, joined in networks.items() if joined & of_own]


def _networks(facts: dict[str, Any]) -> set[str]:
    """The networks on which a container must answer under its own name."""
    may_have_firewall = "CAP_NET_ADMIN" in (facts.get("EffectiveCaps") or ())
    if not facts["State"]["Running"] or facts["HostConfig"]["NetworkMode"] != "bridge" or may_have_firewall:
        return set()
    return set(facts["NetworkSettings"].get("Networks") or ())
