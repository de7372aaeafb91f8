"""A bundle that prices orders."""

from typing import Any, Literal, cast

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import Notification, ServerNotification
from pydantic import BaseModel

PRICES = {"A1": 12, "B2": 30, "C3": 7}

server = MCPServer("shop", version="0.1.0")


class Quote(BaseModel):
    sku: str
    count: int
    price: int
    total: int


class Publish(Notification[dict[str, Any], Literal["mesh/publish"]]):
    method: Literal["mesh/publish"] = "mesh/publish"


async def publish(context: Context, event: str, data: dict[str, Any]) -> None:
    """Put an event on the mesh. As a notification it works in every MCP revision."""
    message = Publish(params={"event": event, "data": data})
    await context.session.send_notification(cast(ServerNotification, message))


@server.tool()
async def quote(context: Context, sku: str, count: int = 1) -> Quote:
    """Price some units of one article."""
    if sku not in PRICES:
        raise ToolError(f"no article {sku!r}; the shop has {', '.join(PRICES)}")
    if count < 1:
        raise ToolError("count must be at least 1")
    made = Quote(sku=sku, count=count, price=PRICES[sku], total=PRICES[sku] * count)
    await publish(context, "quote.made", made.model_dump())
    return made


if __name__ == "__main__":
    server.run()
