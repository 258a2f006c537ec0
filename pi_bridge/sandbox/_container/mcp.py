"""MCP servers inside a container, as commands of this machine that lead to them."""

import json
import posixpath
import shlex
from typing import Any
from urllib.parse import urlsplit

from pi_bridge.sandbox._backend import Job, Variables
from pi_bridge.sandbox._container.engine import Engine
from pi_bridge.sandbox._container.shells import ExecBackend
from pi_bridge.sandbox._container.sidecars import Sidecars
from pi_bridge.sandbox._shell.scripts import script_of
from pi_bridge.types import _checks as check
from pi_bridge.types._mcp import mcp_servers

# All that a server says about itself travels in this one variable: no value shows in a process list, and no
# name can act on the engine's client.
_INSIDE = "PI_BRIDGE_INSIDE"
_FOR_THE_CLIENT = ("timeout", "description", "exposure", "toolExposure")
_FINDING_THE_ENGINE = ("PATH", "HOME", "SSH_AUTH_SOCK", "XDG_", "DOCKER_", "CONTAINER", "DBUS_")


async def reached_from_here(
    servers: object, backend: ExecBackend, sidecars: Sidecars, variables: Variables, proxy: Variables
) -> dict[str, Any]:
    """Turn servers that are described from inside into commands that reach them from this machine.

    `variables` are those of a command inside, and `proxy` those of its network.
    """
    reached = {}
    for name, server in _checked(servers).items():
        if "url" in server:
            settings = [f"--env={name}={value or ''}" for name, value in proxy.items()]
            command = await sidecars.command("mcp_bridge", options=[*settings, f"--env={_INSIDE}"])
            inside = json.dumps(server)
        else:
            command = backend.shell_command(f'eval "unset {_INSIDE}; ${_INSIDE}"', None, f"--env={_INSIDE}")
            job = Job(
                text=f"exec {shlex.join([server['command'], *server.get('args', ())])}",
                cwd=posixpath.join(backend.cwd, server["cwd"]),
                variables={**variables, **server.get("env", {}), **proxy},
            )
            inside = script_of(job, backend.context, backend.temp)
        reached[name] = {
            **{key: server[key] for key in _FOR_THE_CLIENT if key in server},
            "command": command[0],
            "args": command[1:],
            "env": {**_client_variables(backend.engine), _INSIDE: inside},
            "cwd": "/",
        }
    return reached


def _checked(given: object) -> dict[str, dict[str, Any]]:
    """As `mcp_servers` is checked, but the folder is one inside, and the older transport is known."""
    servers = {}
    for name, each in check.mapping("servers", given).items():
        server = check.mapping(f"servers[{name!r}]", each)
        extra = {"cwd": check.text(f"servers[{name!r}]['cwd']", str(server.pop("cwd", ".")))}
        if server.get("type") == "sse":
            extra["type"] = server.pop("type")
        for enabled in mcp_servers("servers", {name: server}).values():
            if "url" in enabled and urlsplit(enabled["url"]).scheme not in ("http", "https"):
                raise ValueError(f"servers[{name!r}]['url'] must start with http:// or https://")
            servers[name] = enabled | extra
    return servers


def _client_variables(engine: Engine) -> dict[str, str]:
    return {name: value for name, value in engine.env.items() if name.startswith(_FINDING_THE_ENGINE)}
