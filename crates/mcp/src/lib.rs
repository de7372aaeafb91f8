//! The client side of MCP over any byte stream, with payloads left as bytes.
