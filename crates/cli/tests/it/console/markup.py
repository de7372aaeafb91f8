"""A bundle whose every name, description, log line and result is full of HTML."""

import base64
import json
import sys
import threading
import time

# Each of these would leave a trace if a browser took it for markup.
HTML = (
    """"'></textarea></pre></td></option><img src=x onerror="window.ran=1"><script>window.ran=1</script><b id=bold>"""
)
PICTURE = """<svg xmlns="http://www.w3.org/2000/svg" width="160" height="90" onload="top.ran=1">
<rect width="160" height="90" fill="teal"/><circle cx="80" cy="45" r="30" fill="gold"/></svg>"""

SCHEMA = {
    "type": "object",
    "required": ["text"],
    "properties": {
        "text": {"type": "string", "description": f"Any text {HTML}"},
        "count": {"type": "integer", "default": HTML},
        "gift": {"type": "boolean"},
        "size": {"enum": ["small", HTML]},
        "tags": {"type": "array", "items": {"type": "string"}},
        "<i>key</i>": {"type": "string"},
    },
}
TOOLS = [
    {"name": f"echo{HTML}", "title": HTML, "description": f"Echoes {HTML}", "inputSchema": SCHEMA},
    *({"name": name, "inputSchema": {"type": "object"}} for name in ("draw", "work", "fail", "crash", "tell", "..")),
]
LISTS = {
    "initialize": {
        "protocolVersion": "2025-11-25",
        "capabilities": {"tools": {}, "resources": {}, "prompts": {}},
        "serverInfo": {"name": HTML, "version": "<u>1</u>"},
        "instructions": f"Instructions {HTML}",
    },
    "tools/list": {"tools": TOOLS},
    "resources/list": {"resources": [{"uri": "javascript:window.ran=1", "name": HTML, "description": HTML}]},
    "resources/templates/list": {"resourceTemplates": [{"uriTemplate": "note://{<i>name</i>}", "name": HTML}]},
    "prompts/list": {"prompts": [{"name": f"greet{HTML}", "arguments": [{"name": "<i>who</i>"}]}]},
}


def send(**message):
    sys.stdout.write(json.dumps({"jsonrpc": "2.0", **message}) + "\n")
    sys.stdout.flush()


def log(line):
    print(line, file=sys.stderr, flush=True)


def text(words):
    return {"type": "text", "text": words}


def work(token):
    for step in range(1, 600):
        report = {"progressToken": token, "progress": step, "total": 600, "message": f"Working {HTML}"}
        send(method="notifications/progress", params=report)
        time.sleep(0.1)


def call(name, params):
    log(f"called {name} {HTML}")
    if name == "crash":
        sys.exit(f"error: dying {HTML}")
    if name == "fail":
        return {"isError": True, "content": [text(f"Failed {HTML}")]}
    if name == "tell":
        send(method="mesh/publish", params={"event": "said.<i/&amp;", "id": "<i>id</i>", "data": {"said": HTML}})
        return {"content": []}
    if name == "draw":
        image = {"type": "image", "mimeType": "image/svg+xml", "data": base64.b64encode(PICTURE.encode()).decode()}
        page = {"type": "image", "mimeType": "text/html", "data": base64.b64encode(HTML.encode()).decode()}
        link = {"type": "resource_link", "uri": "javascript:window.ran=1", "name": HTML}
        return {"content": [text(f"Drawn {HTML}"), image, page, link]}
    return {"content": [text(json.dumps(params.get("arguments")))]}


log(f"started {HTML}")
for line in sys.stdin:
    request = json.loads(line)
    method, params = request.get("method"), request.get("params", {})
    if method == "notifications/cancelled":
        log("the call was cancelled")
    elif method == "tools/call" and params["name"] == "work":
        threading.Thread(target=work, args=[params["_meta"]["progressToken"]], daemon=True).start()
    elif method == "tools/call":
        send(id=request["id"], result=call(params["name"], params))
    elif method and "id" in request:
        send(id=request["id"], result=LISTS.get(method, {}))
