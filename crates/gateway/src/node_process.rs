//! What the gateway needs to know of the node that `mcp --start` runs. The command implements both traits.

use futures_util::future::BoxFuture;
use std::sync::Arc;
use std::time::Duration;

/// Finds the gateway's node, or starts it.
#[doc(hidden)]
pub trait NodeStarter: Send + Sync {
    /// Returns once the node answers on its bus. The error is the cause, for a person.
    fn start(&self) -> BoxFuture<'_, Result<Arc<dyn NodeProcess>, String>>;
}

/// One run of that node.
#[doc(hidden)]
pub trait NodeProcess: Send + Sync {
    fn name(&self) -> &str;
    /// How long ago it began to serve.
    fn age(&self) -> Duration;
    /// False from the moment that it begins to stop.
    fn is_serving(&self) -> bool;
    fn ended(&self) -> BoxFuture<'_, ()>;
    /// Once it has ended: whether somebody had asked it to.
    fn was_stopped(&self) -> bool;
}
