"""An MCP server on the official SDK: on stdio, or on HTTPS given a listening descriptor and a PEM file."""

import base64
import os
import sys

import anyio
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import BlobResourceContents, CallToolResult, EmbeddedResource, ImageContent, TextContent
from starlette.responses import Response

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


@server.tool()
def count() -> CallToolResult:
    return CallToolResult(content=[TextContent(type="text", text="Counted.")], structured_content={"open": 7})


@server.tool()
def scans() -> CallToolResult:
    jpeg, pdf, other = (base64.b64encode(content).decode() for content in (b"\xff\xd8\xff", b"%PDF-1.4", b"<svg/>"))
    images = [ImageContent(type="image", mime_type="image/png", data=data) for data in (jpeg, other)]
    file = EmbeddedResource(type="resource", resource=BlobResourceContents(uri="file:///a", blob=pdf))
    return CallToolResult(content=[*images, file])


@server.tool()
def forget() -> str:
    forgotten.update(sessions)
    return str(len(sessions))


sessions, forgotten = set(), set()


def guarded(app):
    """It speaks only the versions of MCP that have sessions."""

    async def check(scope, receive, send):
        headers = dict(scope.get("headers", ()))
        sessions.update({headers.get(b"mcp-session-id")} - {None})
        if scope["type"] == "http" and (b"authorization", b"Bearer the-real-bearer") not in scope["headers"]:
            app_for_this = Response(status_code=401)
        elif headers.get(b"mcp-protocol-version", b"") >= b"2026":
            app_for_this = Response(status_code=400)
        elif headers.get(b"mcp-session-id") in forgotten:
            app_for_this = Response(status_code=404)
        else:
            app_for_this = app
        await app_for_this(scope, receive, send)

    return check


if os.path.exists("more-tools"):
    server.tool(name="newer")(add)

if __name__ == "__main__":
    if sys.argv[1:]:
        from hypercorn.config import Config
        from hypercorn.trio import serve

        config = Config()
        config.bind = [f"fd://{sys.argv[1]}"]
        config.certfile = config.keyfile = sys.argv[2]
        anyio.run(serve, guarded(server.streamable_http_app()), config, backend="trio")
    else:
        server.run()
