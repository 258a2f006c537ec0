"""An MCP server over stdio, on the official SDK."""

import os

import anyio
from mcp.server import MCPServer

server = MCPServer("sums")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def about() -> str:
    return f"{os.getpid()} {os.environ['TOKEN']} {os.getcwd()}"


@server.tool()
async def hang() -> str:
    await anyio.Path("hanging").touch()
    await anyio.sleep(600)
    return "late"


server.run()
