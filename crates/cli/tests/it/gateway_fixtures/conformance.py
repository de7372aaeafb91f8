"""A bundle with the tools that the MCP conformance suite expects."""

import json
import sys
import time


def text(words):
    return {"type": "text", "text": words}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


IMAGE = {"type": "image", "mimeType": "image/png", "data": "iVBORw0KGgo="}
RESOURCE = {"type": "resource", "resource": {"uri": "test://note", "mimeType": "text/plain", "text": "A note."}}
CONTENT = {
    "test_simple_text": [text("Some text.")],
    "test_image_content": [IMAGE],
    "test_audio_content": [{"type": "audio", "mimeType": "audio/wav", "data": "UklGRg=="}],
    "test_embedded_resource": [RESOURCE],
    "test_multiple_content_types": [text("Three parts."), IMAGE, RESOURCE],
    "test_error_handling": [text("It failed.")],
    "test_tool_with_progress": [text("Done.")],
    "json_schema_2020_12_tool": [],
}
SCHEMA = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"city": {"type": "string"}}}},
    "properties": {"address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}

for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params", {})
    result = {}
    if request["method"] == "initialize":
        info = {"name": "suite", "version": "1"}
        result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": info}
    elif request["method"] == "tools/list":
        result = {"tools": [{"name": name, "description": name, "inputSchema": SCHEMA} for name in CONTENT]}
    elif request["method"] == "tools/call":
        if params["name"] == "test_tool_with_progress":
            for done in (0, 50, 100):
                report = {"progressToken": params["_meta"]["progressToken"], "progress": done, "total": 100}
                send(method="notifications/progress", params=report)
                time.sleep(0.05)
        result = {"content": CONTENT[params["name"]], "isError": params["name"] == "test_error_handling"}
    if "id" in request:
        send(id=request["id"], result=result)
