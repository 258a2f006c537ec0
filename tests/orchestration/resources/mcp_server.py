"""An MCP server on the official SDK: over stdio, or over HTTP on the socket that its argument numbers."""

import os
import sys

import anyio
import uvicorn
from mcp.server import MCPServer
from mcp.server.mcpserver import Context

server = MCPServer("sums")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def about() -> str:
    return f"{os.getpid()} {os.environ['TOKEN']}{os.environ['EMPTY']} {os.getcwd()}"


@server.tool()
async def hang() -> str:
    await anyio.Path("hanging").touch()
    await anyio.sleep(600)
    return "late"


@server.tool()
def team(context: Context) -> str:
    return context.request_context.request.headers["x-team"]


if sys.argv[1:]:
    uvicorn.run(server.streamable_http_app(), fd=int(sys.argv[1]), log_level="error")
else:
    server.run()
