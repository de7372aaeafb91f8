//! Whom the gateway lets in over HTTP, and as which caller.

mod names;
mod token_file;

pub use token_file::{TokenEntry, TokenFile};
