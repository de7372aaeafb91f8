"""Plays a client scenario of the conformance suite with a node, as its operator and its caller would.

Its arguments are the binary, and the URL that the suite adds.
"""

import asyncio
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import urllib.request
from pathlib import Path

import nats

binary, url = sys.argv[1:]
scenario = os.environ["MCP_CONFORMANCE_SCENARIO"]
context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
# An operator gives up on a server that asks for one login after another.
MOST_LOGINS = 3


def module(folder):
    oauth = {key: context[key] for key in ("client_id", "client_secret") if key in context}
    if "private_key_pem" in context:
        (folder / "key.pem").write_text(context["private_key_pem"])
        oauth["private_key"] = "key.pem"
    if scenario == "auth/basic-cimd":
        oauth["client_id"] = "https://conformance-test.local/client-metadata.json"
    if scenario == "auth/pre-registration":
        oauth["grant"] = "authorization_code"

    # This one fails any client whose first request is `initialize`.
    stateless = scenario == "request-metadata"
    return {"url": url, "oauth": oauth, "asks": ["elicitation", "sampling", "roots"], "stateless": stateless}


class Operator:
    def __init__(self, bus):
        self.bus, self.logins = bus, 0

    def log_in(self, error):
        """Runs the command that an error names, if it names one, and visits its address."""
        command = re.search(r"run `mesh-tools (login [^`]*)`", error or "")
        if not command or self.logins == MOST_LOGINS:
            return False
        self.logins += 1

        with subprocess.Popen(
            [binary, *shlex.split(command[1])], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as login:
            for line in login.stdout:
                if line.startswith(b"http"):
                    urllib.request.urlopen(line.decode().strip()).read()
        return login.returncode == 0

    async def request(self, subject, body=None):
        headers = {"Mesh-Ask-To": "_INBOX.questions"}
        while True:
            reply = await self.bus.request(subject, json.dumps(body or {}).encode(), timeout=20, headers=headers)
            answer = json.loads(reply.data)
            print(subject, answer, file=sys.stderr)
            if "Nats-Service-Error" not in (reply.headers or {}) or not self.log_in(answer["error"]["message"]):
                return answer

    async def entry(self):
        while True:
            try:
                entry = json.loads((await self.bus.request("mesh.node.alpha.tools.desk", b"", timeout=20)).data)
            except nats.errors.NoRespondersError:
                entry = {"state": "starting"}
            if entry["state"] == "starting":
                await asyncio.sleep(0.02)
            elif entry["state"] != "failed" or not self.log_in(entry["error"]):
                return entry


async def answer(question):
    """Accepts a form as it is offered."""
    fields = json.loads(question.data)["params"]["requestedSchema"]["properties"]
    content = {name: field["default"] for name, field in fields.items() if "default" in field}
    await question.respond(json.dumps({"result": {"action": "accept", "content": content}}).encode())


async def play(bus_file):
    while not bus_file.exists():
        await asyncio.sleep(0.02)
    bus = await nats.connect(bus_file.read_text().strip())
    await bus.subscribe("_INBOX.questions", cb=answer)
    operator = Operator(bus)

    entry = await operator.entry()
    tools = {tool["name"]: tool for group in entry["registrations"] for tool in group["tools"]}
    calls = context.get("toolCalls") or [{"name": name, "arguments": {"a": 2, "b": 3}} for name in tools]
    if scenario == "json-schema-2020-12-preservation":
        calls = [{"name": "json_schema_echo", "arguments": {"schema": tools["json_schema_2020_12_tool"]["input"]}}]
    for call in calls:
        await operator.request(f"mesh.tool.desk.{call['name']}", call["arguments"])

    if scenario == "http-standard-headers":
        resources = await operator.request("mesh.mcp.desk.resources.list")
        await operator.request("mesh.mcp.desk.resources.read", {"uri": resources["resources"][0]["uri"]})
        prompts = await operator.request("mesh.mcp.desk.prompts.list")
        await operator.request("mesh.mcp.desk.prompts.get", {"name": prompts["prompts"][0]["name"]})
    await bus.close()


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    config = folder / "mesh.json"
    config.write_text(json.dumps({"node": "alpha", "state_dir": "state", "modules": {"desk": module(folder)}}))
    with subprocess.Popen([binary, "serve", "--config", config]) as node:
        try:
            asyncio.run(asyncio.wait_for(play(folder / "state/bus.url"), 50))
        finally:
            node.terminate()
