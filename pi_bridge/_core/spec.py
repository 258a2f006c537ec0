"""Settings as the worker wants them. What may be secret has a field of its own, which is never logged."""

from collections.abc import Collection

import trio

from pi_bridge._core.models.credentials import key_variables
from pi_bridge._core.models.endpoint import Endpoint
from pi_bridge._core.workers.frames import Json
from pi_bridge._environment.variables import host_variables
from pi_bridge._runtime import find_search_tools
from pi_bridge._secrets import Masks
from pi_bridge._secrets.keys import keys_in, secrets_in
from pi_bridge.types._settings import Settings


def has_host_code(settings: Settings) -> bool:
    """Whether the agent has tools that no sandbox confines."""
    return bool(settings.custom_tools or settings.extensions or settings.mcp_servers)


async def search_programs(settings: Settings) -> dict[str, str]:
    """This machine's rg and fd, as far as the tools need them."""
    wanted = [name for name, tool in (("rg", "grep"), ("fd", "find")) if tool in settings.tools]
    if not wanted:
        return {}
    rg, fd = await trio.to_thread.run_sync(find_search_tools, abandon_on_cancel=True)
    return {name: str(rg if name == "rg" else fd) for name in wanted}


def secrets_of(settings: Settings, endpoint: Endpoint) -> set[str]:
    headers = (server.get("headers") or {} for server in settings.mcp_servers.values())
    keys = {key for each in (endpoint, *endpoint.fallbacks) for key in each.credentials.secrets}
    return keys | secrets_in(*(value for each in headers for value in each.values()))


def _keys_of(settings: Settings, endpoint: Endpoint) -> set[str]:
    headers = (server.get("headers") or {} for server in settings.mcp_servers.values())
    keys = {key for each in (endpoint, *endpoint.fallbacks) for key in each.credentials.keys}
    return keys | keys_in(field for each in headers for field in each.items())


def secrets_spec(settings: Settings, endpoint: Endpoint, secrets: Collection[str], masks: Masks) -> Json:
    masks.learn(settings.secrets, settings.env)
    masks.add_keys(_keys_of(settings, endpoint))
    return {
        **endpoint.secrets_spec(secrets, masks),
        "env": variables_of(settings, secrets),
        "mcp_servers": settings.mcp_servers,
    }


def variables_of(settings: Settings, secrets: Collection[str]) -> dict[str, str]:
    """The variables of a session's commands. No inherited one holds a secret."""
    key, names = settings.provider.api_key, key_variables(settings.provider)
    withheld = {"" if callable(key) else key, *secrets} - {""}
    return host_variables(
        settings.env, settings.inherit_env, lambda name, value: name in names or value.strip() in withheld
    )
