"""An MCP server: on stdio, or on the port that is given."""

import os
import sys

from mcp.server import MCPServer

server = MCPServer("test", log_level="CRITICAL")


@server.tool(name="maths.divide")
def divide(a: int, b: int) -> float:
    """Divide a by b."""
    return a / b


@server.tool()
def variable(name: str) -> str:
    return str(os.getpid()) if name == "pid" else os.environ.get(name, "unset")


@server.tool()
def crash() -> str:
    os._exit(1)


if len(sys.argv) > 1:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
