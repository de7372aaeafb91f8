//! Moves the bytes of one conversation with an MCP server. A transport knows nothing of modules or of what the
//! messages mean: that is the [`Endpoint`]'s part.

mod http;
mod stdio;

pub(crate) use http::{HttpEndpoint, HttpTransport};
pub use stdio::{Broken, EXIT_GRACE, End, StderrSink, StdioTransport};

use bytes::Bytes;
use std::io::{self, IoSlice};
use std::task::{Context, Poll};

/// Our end of the conversation, as a transport drives it.
pub trait Endpoint {
    /// Ready when it can take another message. Until then nothing is read, which slows the server.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<()>;

    /// Some bytes have arrived, perhaps only a part of a message.
    fn note_input(&mut self) {}

    /// Takes one line, without its line break.
    fn receive(&mut self, line: Bytes);

    /// Offers the bytes that wait to `write`, until there are no more or `write` is pending.
    /// `Ready(Ok(()))` means that it will never send anything again.
    fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        write: impl FnMut(&mut Context<'_>, &[IoSlice<'_>]) -> Poll<io::Result<usize>>,
    ) -> Poll<io::Result<()>>;
}
