"""Starts the services of a compose file in their order, and waits until all are well.

Compose has only made them. Starting them here needs no secret, so a pause stores none, and it runs the health
checks that Podman leaves to systemd.
"""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import trio

from pi_bridge.sandbox._container.engine import KEPT_OUTPUT, Engine, EngineError, in_thread
from pi_bridge.sandbox._container.lifetime import Lifetime
from pi_bridge.sandbox._container.record import ServiceRecord

MOST_SECONDS = 1800
_FIRST_PAUSE_SECONDS, _LAST_PAUSE_SECONDS = 0.1, 1.0
_DEFAULT_INTERVAL_NS, _DEFAULT_RETRIES = 30 * 10**9, 3

# What a service can be, and what is enough for each condition of `depends_on`.
_STARTING, _READY, _DONE = "starting", "ready", "done"
_ENOUGH = {
    "service_started": (_STARTING, _READY, _DONE),
    "service_healthy": (_READY, _DONE),
    "service_completed_successfully": (_DONE,),
}


class Starter:
    def __init__(self, engine: Engine, lifetime: Lifetime, services: Mapping[str, ServiceRecord]) -> None:
        self._engine, self._lifetime, self._services = engine, lifetime, services
        self._states: dict[str, str] = {}
        """The state of each service that has been started."""
        self._started_at: dict[str, float] = {}

    async def start(self) -> None:
        """Start all services and wait until they are ready, or raise `EngineError`.

        A service that had finished its job before a pause does not do it again.
        """
        facts = await inspect_services(self._engine, self._services)
        self._states = {name: _DONE for name in self._services if _has_finished(facts[name]["State"])}
        pause = _FIRST_PAUSE_SECONDS
        with trio.move_on_after(MOST_SECONDS):
            while True:
                waiting = [name for name in self._services if self._states.get(name) not in (_READY, _DONE)]
                if not waiting:
                    return
                due = [name for name in waiting if self._is_due(name)]
                if due:
                    await self._lifetime.run(["start", *(self._services[name].container for name in due)])
                    self._states |= dict.fromkeys(due, _STARTING)
                    self._started_at |= dict.fromkeys(due, trio.current_time())
                else:
                    await trio.sleep(pause)
                    pause = min(1.5 * pause, _LAST_PAUSE_SECONDS)
                facts = await inspect_services(self._engine, self._services)
                for name in self._states:
                    self._states[name] = await self._state(name, facts[name])
        raise EngineError(f"These services were not ready in {MOST_SECONDS} seconds: {', '.join(waiting)}.")

    def _is_due(self, name: str) -> bool:
        after = self._services[name].after.items()
        return name not in self._states and all(
            self._states.get(other) in _ENOUGH[how] for other, how in after
        )

    async def _state(self, name: str, facts: dict[str, Any]) -> str:
        state, check = facts["State"], facts["Config"].get("Healthcheck") or {}
        if _has_finished(state):
            return _DONE
        if state["Status"] == "exited" and facts["HostConfig"]["RestartPolicy"]["Name"] in ("", "no"):
            cause = ", killed for lack of memory" if state.get("OOMKilled") else ""
            raise await self._failure(name, f"ended with status {state['ExitCode']}{cause}.")
        if state["Status"] != "running":
            return _STARTING
        if (check.get("Test") or ["NONE"]) == ["NONE"] or self._states[name] == _READY:
            return _READY
        health = state.get("Health") or state.get("Healthcheck") or {}
        status = await self._check_health(name, check) if self._engine.is_podman else health.get("Status")
        if status == "unhealthy":
            said = (health.get("Log") or [{}])[-1].get("Output", "").strip()
            raise await self._failure(name, f"fails its health check. {said}".strip())
        return _READY if status == "healthy" else _STARTING

    async def _check_health(self, name: str, check: dict[str, Any]) -> str:
        """Run a service's health check on Podman, and return its status.

        It is run more often than it asks, so it fails only once all its tries would have.
        """
        tries = (check.get("Retries") or _DEFAULT_RETRIES) * (check.get("Interval") or _DEFAULT_INTERVAL_NS)
        is_last = trio.current_time() - self._started_at[name] > (check.get("StartPeriod", 0) + tries) / 10**9
        try:
            await in_thread(partial(self._engine, "healthcheck", "run", self._services[name].container))
        except EngineError:
            return "unhealthy" if is_last else "starting"
        return "healthy"

    async def _failure(self, name: str, what: str) -> EngineError:
        log: list[str] = []
        container = self._services[name].container
        await in_thread(partial(self._engine, "logs", "--tail=40", container, progress=log.append))
        printed = "\n".join(log)[-KEPT_OUTPUT:] or "nothing"
        return EngineError(f"The service {name} {what}\nIt printed: {printed}")


async def inspect_services(engine: Engine, services: Mapping[str, ServiceRecord]) -> dict[str, Any]:
    """What the engine says of each service's container."""
    containers = [service.container for service in services.values()]
    printed = await in_thread(partial(engine, "container", "inspect", *containers))
    return dict(zip(services, json.loads(printed), strict=True))


def _has_finished(state: dict[str, Any]) -> bool:
    """Whether a service has done its job. One that a pause has stopped has another status."""
    return bool(state["Status"] == "exited" and state["ExitCode"] == 0)
