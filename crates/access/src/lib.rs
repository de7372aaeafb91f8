//! Decides what a caller may do at a module. It does no I/O and reads no clock.
//!
//! A node's ingress asks a [`Policy`] about every request, by whichever subject it came, and `mesh-tools can` asks the
//! same one. Nothing here is released.

#![allow(missing_docs, reason = "only sibling crates use it, and most names say it all")]

mod arguments;
mod condition;
mod policy;
mod rate;
mod rule;
mod target;

#[doc(hidden)]
pub use {
    policy::{Decision, Policy, Refusal},
    rule::{Principal, Verdict},
    target::Target,
};

#[cfg(test)]
mod tests;
