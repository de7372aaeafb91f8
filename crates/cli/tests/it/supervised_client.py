"""The official client behind `mesh-tools supervise`, with 64 callers, while the server is replaced 100 times."""

import asyncio
import itertools
import json
import os
import sys
from pathlib import Path

from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

BINARY, PUPPET = sys.argv[1:]
LOG = Path("relay.log")


def deploy(flags):
    Path("draft").write_text(f"#!/bin/sh\nexec '{PUPPET}' --journal server.journal {flags}\n")
    os.chmod("draft", 0o755)
    os.rename("draft", "server")


async def main(log):
    numbers, changes, stop = itertools.count(), asyncio.Queue(), asyncio.Event()

    async def hear(message):
        if "list_changed" in repr(message):
            changes.put_nowait(message)

    async def keep_calling():
        while not stop.is_set():
            n = next(numbers)
            result = await session.call_tool("sleep", {"ms": 100 + n % 400, "n": n})
            answer = json.loads(result.content[0].text)
            assert answer["arguments"]["n"] == n and answer["version"] != "broken"

    deploy("")
    relay = StdioServerParameters(command=BINARY, args=["supervise", "--", "./server"], env=dict(os.environ))
    async with stdio_client(relay, errlog=log) as streams, ClientSession(*streams, message_handler=hear) as session:
        await session.initialize()
        await session.list_tools()
        callers = asyncio.gather(*(keep_calling() for _ in range(64)))
        for number in range(1, 101):
            if number % 5 == 3:
                deploy(f"--version broken --say 'error: round {number}' --exit 1")
                while f"keeps serving: the server exited (1): error: round {number}" not in LOG.read_text():
                    await asyncio.sleep(0.02)
            else:
                deploy(f"--version {number} --tool new{number}")
                await changes.get()
                assert f"new{number}" in [tool.name for tool in (await session.list_tools()).tools]
            print(f"round {number} done", file=sys.stderr, flush=True)
        stop.set()
        await callers
    print(json.dumps({"calls": next(numbers)}))


with LOG.open("w") as opened:
    asyncio.run(main(opened))
