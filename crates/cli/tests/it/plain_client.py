"""Calls MODULE.TOOL with JSON arguments, knowing nothing of mesh-tools but its subjects and headers."""

import asyncio
import os
import sys

import nats


async def main(tool: str, arguments: str) -> int:
    bus = await nats.connect(os.environ["NATS_URL"])
    reply = await bus.request(f"mesh.tool.{tool}", arguments.encode(), timeout=60)
    await bus.close()
    sys.stdout.buffer.write(reply.data)
    return 1 if "Nats-Service-Error-Code" in (reply.headers or {}) else 0


sys.exit(asyncio.run(main(*sys.argv[1:])))
