"""The flags that make an object together, or whose text needs parsing.

Each function's parameters are flags, and it returns the keywords that Python callers would pass.
It is called only when one of its flags is given.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from pi_bridge import Bubblewrap, Confined, Container, Host, Limits
from pi_bridge.batch import InputError
from pi_bridge.batch._named import function_or_name
from pi_bridge.cli._mcp_config import read_mcp_servers
from pi_bridge.cli._model_flags import provider_and_model
from pi_bridge.cli._parsing import flag
from pi_bridge.sandbox import Sandbox

Keywords = dict[str, Any]


def _shard(
    *, shard: Annotated[str, flag("Only the I-th of N parts, counted from 1.", "I/N")] = ""
) -> Keywords:
    parts = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", shard)
    if not parts or not 1 <= int(parts[1]) <= int(parts[2]):
        raise InputError(f"--shard takes I/N with I from 1 to N, as in 1/4, not {shard!r}.")
    return {"shard": (int(parts[1]), int(parts[2]))}


def _limits(
    *,
    max_turns: Annotated[int | None, flag("Model turns per task.")] = None,
    max_seconds: Annotated[float | None, flag("Seconds per task; an hour unless given.")] = None,
    max_cost: Annotated[float | None, flag("Dollars per task.")] = None,
    max_total_tokens: Annotated[int | None, flag("Tokens per task, over all its requests.")] = None,
    max_repeats: Annotated[
        int | None, flag("Turns in a row with the same tool calls and results; 50 unless given.")
    ] = None,
) -> Keywords:
    limits = Limits(
        turns=max_turns, seconds=max_seconds, cost=max_cost, tokens=max_total_tokens, repeats=max_repeats
    )
    return {"limits": limits}


def _tools(
    *,
    tools: Annotated[
        str,
        flag("The built-in tools, such as read,grep, or none; read,bash,edit,write unless given.", "A,B"),
    ] = "",
) -> Keywords:
    return {"tools": [name for name in _split([tools.lower()]) if name != "none"]}


def _mcp_servers(
    *,
    mcp_config: Annotated[
        list[Path] | None, flag("A JSON file of MCP servers, under `mcpServers`. Repeatable.", "FILE")
    ] = None,
) -> Keywords:
    return {"mcp_servers": read_mcp_servers(mcp_config or [])}


def _context_files(
    *,
    context_file: Annotated[
        list[Path] | None, flag("A file to read in place of the workspace's AGENTS.md. Repeatable.", "FILE")
    ] = None,
    no_context_files: Annotated[bool, flag("Do not read the workspace's AGENTS.md.")] = False,
) -> Keywords:
    return {"context_files": context_file or not no_context_files}


def _pass_env(
    *,
    pass_env: Annotated[
        list[str] | None, flag("The name of an environment variable that commands get. Repeatable.", "NAME")
    ] = None,
) -> Keywords:
    return {"pass_env": _split(pass_env or [])}


def _secrets(
    *,
    secret: Annotated[
        list[str] | None,
        flag("A variable of yours that commands get, and whose value is masked. Repeatable.", "NAME"),
    ] = None,
) -> Keywords:
    names = _split(secret or [])
    if any("=" in name for name in names):  # the message must not repeat the value
        raise InputError("--secret takes the name of a variable, so that no command line shows its value.")
    unset = [name for name in names if not os.environ.get(name)]
    if unset:
        raise InputError(f"--secret names {unset[0]}, which is not set.")
    return {"secrets": {name: os.environ[name] for name in names}}


def _sandbox(
    *,
    sandbox: Annotated[
        str | None,
        flag(
            "What confines agents and checks: confined (the default), bubblewrap, host or a MODULE:CLASS.",
            "KIND",
        ),
    ] = None,
    image: Annotated[str | None, flag("Give each task a container of this image.", "NAME")] = None,
    sandbox_network: Annotated[
        bool,
        flag("Give commands all of the network, this machine's servers included."),
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        flag("The only hosts to reach, as in *.example.org or 127.0.0.1:5432. Repeatable.", "HOST"),
    ] = None,
    sandbox_read: Annotated[
        list[Path] | None, flag("A path that is readable inside the sandbox. Repeatable.", "PATH")
    ] = None,
    sandbox_write: Annotated[
        list[Path] | None, flag("A path that is writable inside the sandbox. Repeatable.", "PATH")
    ] = None,
    sandbox_hide: Annotated[
        list[Path] | None, flag("A path that is covered inside the sandbox. Repeatable.", "PATH")
    ] = None,
) -> Keywords:
    read, write, hide = (paths or () for paths in (sandbox_read, sandbox_write, sandbox_hide))
    if sandbox_network and allow_host:
        raise InputError("--sandbox-network allows every host: give it or --allow-host.")
    if image is not None:
        if sandbox or read or write or hide:
            raise InputError("--image cannot be combined with --sandbox or its paths.")
        return {"sandbox": Container(image, network=sandbox_network or _split(allow_host or []) or False)}
    arguments: Keywords = {
        "network": sandbox_network or _split(allow_host or []),
        "read": read,
        "write": write,
        "hide": [path.expanduser().absolute() for path in hide],
    }
    given = {name: value for name, value in arguments.items() if value}
    if sandbox is None:
        return {"sandbox": Confined(**given)} if given else {}
    kind = {"confined": Confined, "bubblewrap": Bubblewrap}.get(sandbox)
    if kind:
        return {"sandbox": kind(**given)}
    if given:
        raise InputError(f"--sandbox {sandbox} takes no paths and no network options.")
    return {"sandbox": Host() if sandbox == "host" else _own_sandbox(sandbox)}


def _own_sandbox(name: str) -> Sandbox:
    if ":" not in name:
        raise InputError(
            f"--sandbox takes confined, bubblewrap, host, MODULE:CLASS or FILE.py:CLASS, not {name!r}."
        )
    make = function_or_name("--sandbox", name)
    try:
        sandbox = make()
    except Exception as error:  # it is the user's code
        raise InputError(f"--sandbox: {name}() raised {type(error).__name__}: {error}") from error
    if not isinstance(sandbox, Sandbox):
        raise InputError(f"--sandbox: {name} is not a subclass of pi_bridge.sandbox.RemoteSandbox.")
    return sandbox


BUILDERS: dict[str, Callable[..., Keywords]] = {
    "model": provider_and_model,
    "shard": _shard,
    "limits": _limits,
    "tools": _tools,
    "mcp_servers": _mcp_servers,
    "context_files": _context_files,
    "pass_env": _pass_env,
    "secrets": _secrets,
    "sandbox": _sandbox,
}


def _split(lists: list[str]) -> list[str]:
    return [name.strip() for names in lists for name in names.split(",") if name.strip()]
