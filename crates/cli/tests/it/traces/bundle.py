"""A bundle on the official SDK that exports its own spans, to where the OTEL_* variables say."""

from mcp.server.mcpserver import MCPServer
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor

provider = TracerProvider()
provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
trace.set_tracer_provider(provider)

server = MCPServer("shop")


@server.tool()
async def quote(sku: str) -> str:
    with trace.get_tracer("shop").start_as_current_span("look up the price"):
        return f"{sku} costs 12"


server.run()
