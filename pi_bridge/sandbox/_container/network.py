"""What a container can reach beyond its own services.

With the network, it is connected to the engine's usual one. With a list of hosts it is not, and its only way
out is the proxy of this process, which a sidecar brings onto its loopback.
"""

import json
import os
from functools import partial
from typing import TYPE_CHECKING

import trio

from pi_bridge.errors import ExecError
from pi_bridge.sandbox._backend import Context, Variables
from pi_bridge.sandbox._container.arguments import usual_network
from pi_bridge.sandbox._container.engine import EngineError, in_thread
from pi_bridge.sandbox._container.lifetime import Lifetime
from pi_bridge.sandbox._container.record import ContainerRecord, Mode
from pi_bridge.sandbox._container.sidecars import Sidecars
from pi_bridge.sandbox._container.sidecars.tunnel import Tunnel
from pi_bridge.sandbox._network.proxy import Proxy, proxy_variables
from pi_bridge.sandbox._network.rules import ANY_HOST, Rules

if TYPE_CHECKING:
    from pi_bridge.sandbox import Container

PROXY_PORT = 61080
"""Above the ports that Linux hands out by itself."""


def variables_for_proxy(record: ContainerRecord, host: str = "127.0.0.1") -> dict[str, str | None]:
    """Return the variables that lead to the proxy. Services still reach each other directly."""
    names = "".join(f",{name}" for service in record.services.values() for name in service.hostnames)
    variables = proxy_variables(PROXY_PORT, host)
    return variables | {name: f"{variables[name]}{names}" for name in ("no_proxy", "NO_PROXY")}


class Network:
    def __init__(
        self,
        container: "Container",
        context: Context,
        record: ContainerRecord,
        lifetime: Lifetime,
        sidecars: Sidecars,
        refused: list[str],
    ) -> None:
        self.mode = container.network if record.network is None else record.network
        self._container, self._context, self._record = container, context, record
        self._engine, self._lifetime, self._sidecars = lifetime.engine, lifetime, sidecars
        self._refused = refused
        self._is_connected: bool | None = None
        self._tunnel: Tunnel | None = None
        self._changing = trio.Lock()

    @property
    def variables(self) -> Variables:
        """The variables that a command gets in the present mode."""
        if self.mode is True:  # Docker's own proxies were left out, in case the mode changed
            return self._engine.proxies if self._container.dynamic_network else {}
        return variables_for_proxy(self._record) if self.mode else {}

    async def set(self, mode: Mode) -> None:
        async with self._changing:
            if mode != self.mode:
                await self.close()
            self.mode = self._record.network = mode
            await self._connect(mode is True)
        await self.serve()

    async def before_start(self) -> None:
        """Apply the mode to containers that do not run yet, so that no entry point sees another."""
        if not self._container.dynamic_network:
            return
        if self._engine.is_podman and not self._record.services and self.mode is not True:
            # Podman brings loopback up only together with a network. `init` runs nothing of the image's.
            await self._connect(True)
            await self._lifetime.run(["init", self._record.name])
        await self._connect(self.mode is True)

    async def _connect(self, wanted: bool) -> None:
        if self._is_connected == wanted:
            return
        services = self._record.services.values()
        names = [each.container for each in services if each.faces_out] if services else [self._record.name]
        usual, self._is_connected = usual_network(self._engine), None
        try:
            for name in names:
                listing = ("container", "inspect", "--format={{json .NetworkSettings.Networks}}", name)
                present = json.loads(await in_thread(partial(self._engine, *listing))) or {}
                if wanted and "none" in present:
                    await self._lifetime.run(["network", "disconnect", "none", name])
                if wanted != (usual in present):
                    await self._lifetime.run(["network", "connect" if wanted else "disconnect", usual, name])
        except EngineError as error:
            raise ExecError(f"The container's network cannot be changed: {error}") from None
        self._is_connected = wanted

    async def serve(self) -> None:
        """Bring the proxy into the running container, if the mode needs it and it is not there."""
        async with self._changing:
            hosts = self._proxied_hosts()
            if not hosts or (self._tunnel and self._tunnel.is_open):
                return
            await self.close()
            rules = Rules(hosts)
            proxy = Proxy(rules, os.environ)
            proxy.refused = self._refused
            # Other services find the proxy under the name of the agent's.
            handlers = {("0.0.0.0" if self._record.services else "127.0.0.1", PROXY_PORT): proxy.handle}
            for each in rules.forwarded:
                address = "127.0.0.1" if each.host == "localhost" else each.host
                handlers[address, each.port or 0] = partial(proxy.handle, forward_to=each)
            self._tunnel = await Tunnel.open(self._sidecars, handlers)
            self._context.spawn(self._tunnel.serve)

    async def close(self) -> None:
        """End the proxy, and every connection through it."""
        tunnel = self._tunnel
        if tunnel:
            self._tunnel = None
            await tunnel.close()

    def _proxied_hosts(self) -> tuple[str, ...]:
        if self.mode is not True:
            return self.mode or ()
        # Services that began under a list keep the variables that lead to the proxy.
        return (ANY_HOST,) if self._record.services and self._container._has_allow_list else ()
