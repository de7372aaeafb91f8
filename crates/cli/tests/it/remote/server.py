"""A server on the official Python SDK. Its arguments are a mode and a port."""

import asyncio
import os
import sys

from mcp.server.mcpserver import Context, MCPServer

mode, port = sys.argv[1], int(sys.argv[2])
notes = os.open("notes", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
server = MCPServer("python", version="1.0.0", log_level="WARNING")


@server.tool()
async def add(context: Context, a: int, b: int) -> dict[str, int]:
    await context.report_progress(1, 2)
    return {"sum": a + b}


@server.tool()
async def note(id: int) -> str:
    os.write(notes, f"{id}\n".encode())
    await asyncio.sleep(0.005)
    return "noted"


@server.resource("memo://greeting")
def greeting() -> str:
    return "hello"


if mode == "sse":
    server.run("sse", port=port)
else:
    server.run("streamable-http", port=port, json_response=mode == "json", stateless_http=mode == "sessionless")
