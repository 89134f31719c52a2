"""An MCP server on the official SDK: on stdio, or on HTTP at the listening descriptor given."""

import os
import sys

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("tickets")


@server.tool()
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


@server.tool(name="read.file")
def read_file(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError as error:
        raise ToolError(error.strerror) from None


@server.tool()
def die() -> str:
    os._exit(1)


if os.path.exists("more-tools"):
    server.tool(name="newer")(add)

if __name__ == "__main__":
    if sys.argv[1:]:
        from hypercorn.config import Config
        from hypercorn.trio import serve

        config = Config()
        config.bind = [f"fd://{sys.argv[1]}"]
        anyio.run(serve, server.streamable_http_app(), config, backend="trio")
    else:
        server.run()
