//! The names, subjects and errors of a mesh-tools mesh, and a typed client.
//!
//! ```no_run
//! # async fn example() -> Result<(), mesh_client::Error> {
//! #[derive(serde::Deserialize)]
//! struct Quote {
//!     total: f64,
//! }
//!
//! let mesh = mesh_client::Client::connect("nats://127.0.0.1:4222").await?;
//! let quote: Quote = mesh.tool("shop", "quote").call(&serde_json::json!({"sku": "A1", "count": 2})).await?;
//! # Ok(())
//! # }
//! ```

mod address;
mod client;
mod directory;
mod error;
mod events;
mod exchange;
mod handles;
pub mod header;
mod inbox;
mod letters;
pub mod operate;
mod options;
mod patience;
pub mod pieces;
mod question;
mod refusals;
mod request;
mod resources;
mod session;
mod speaker;
mod sticky;
mod subscription;

pub use address::Address;
pub use client::Client;
pub use error::Error;
pub use events::Event;
pub use exchange::Reply;
pub use mesh_protocol::{
    ANONYMOUS, Catalogue, DeadLetter, ErrorKind, Failure, LogLevel, ModuleEntry, QUEUE_GROUP, Registration, RpcError,
    State, Subjects, ToolEntry, UnknownLevel, decode_tool, is_caller_name, is_literal, is_name,
};
pub use question::{Notification, Question};
pub use request::{Progress, Request};
pub use session::Session;
pub use subscription::Subscription;

#[doc(hidden)]
pub use {
    directory::{RawEntry, with_values},
    events::jetstream,
    exchange::{Exchange, Step},
    inbox::unique_number,
    letters::{LetterFilter, StoredLetter},
    mesh_protocol::Method,
    refusals::{Refusals, refused_subject},
    request::Wanted,
};
