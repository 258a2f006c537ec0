"""Reads `--mcp-config`: the JSON file in which Pi and other MCP clients list their servers."""

import json
import os
import re
from pathlib import Path
from typing import Any

from pi_bridge import Task
from pi_bridge.batch import InputError
from pi_bridge.cli._text_file import read_text

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


def read_mcp_servers(paths: list[Path]) -> dict[str, Any]:
    """The servers of all files, with `${NAME}` replaced by that environment variable."""
    servers: dict[str, Any] = {}
    for path in paths:
        text = read_text(path)
        try:
            found = _servers(json.loads(text, object_pairs_hook=_distinct))
            # Making a task checks the servers here, where the error can name the file.
            Task("Its servers are checked.", mcp_servers=found)
        except json.JSONDecodeError as error:
            raise InputError(f"{path} is not valid JSON: {error}.") from None
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"{path}: {str(error).replace('mcp_servers', 'mcpServers')}.") from None
        for name in found:
            if name in servers:
                raise InputError(f"{path}: another --mcp-config has a server named {name!r} too.")
        servers |= found
    return servers


def _distinct(items: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in items:
        if name in found:
            raise ValueError(f"{name!r} is there twice")
        found[name] = value
    return found


def _servers(content: object) -> dict[str, Any]:
    match content:
        case {"mcpServers": dict(servers)} | {"servers": dict(servers)}:
            return {
                name: _expanded(
                    {key: value for key, value in server.items() if key not in ("enabled", "disabled")}
                )
                if isinstance(server, dict)
                else server
                for name, server in servers.items()
                if not _switched_off(server)
            }
    raise ValueError('expected {"mcpServers": {"NAME": {"command": ...}}}')


def _switched_off(server: object) -> bool:
    return isinstance(server, dict) and (server.get("enabled") is False or server.get("disabled") is True)


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _variable(found: re.Match[str]) -> str:
    value = os.environ.get(found[1], found[2])
    if value is None:
        raise ValueError(f"the environment variable {found[1]} is not set")
    return value
