//! What operators use: commands on the bus, metrics and probes over HTTP, reloading, and the permissions to grant.

pub(crate) mod control;
mod heartbeat;
pub(crate) mod http;
mod letters;
mod metrics;
pub(crate) mod permissions;
pub(crate) mod reload;
pub(crate) mod service_api;
