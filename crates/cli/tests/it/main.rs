//! The product as its users meet it: the real binary, a real nats-server and real children.

mod authoring;
mod bus;
mod calls;
mod catalogue;
mod chaos;
mod commands;
mod configuration;
mod confinement;
mod conformance;
mod console;
mod crashes;
mod dead_letters;
mod deploy;
mod door;
mod durable;
mod editor;
mod events;
mod examples;
mod failed_changes;
mod failover;
mod floods;
mod gate;
mod gate_inputs;
mod gateway;
mod gateway_bytes;
mod gateway_clients;
mod gateway_everything;
mod gateway_http;
mod gateway_library;
mod gateway_listing;
mod gateway_schemas;
mod gateway_search;
mod handshake;
mod leases;
mod library_commands;
mod limits;
mod load;
mod logs;
mod manual;
mod mcp_methods;
mod observing;
mod odd_json;
mod operating;
mod packages;
mod private_bus;
mod privilege_bus;
mod privilege_roles;
mod questions;
mod reactions;
mod real_servers;
mod recent_calls;
mod released;
mod reloading;
mod remote;
mod restricted_callers;
mod revisions;
mod rotation;
mod scale;
mod stalled_files;
mod starting;
mod stopping;
mod subjects;
mod supervise;
mod swapping;
mod systemd;
mod tasks;
mod team;
mod timeouts;
mod tools;
mod topologies;
mod traces;
mod trees;
mod verify;
mod verify_library;
mod versions;
mod warnings;

use mesh_testkit::{Bus, Node, Site, module};

const BINARY: &str = env!("CARGO_BIN_EXE_mesh-tools");

fn site() -> Site {
    Site::new(BINARY)
}

/// A bus, and on it the node `alpha` with this configuration.
async fn mesh(toml: &str) -> (Bus, Node) {
    let bus = Bus::start().await;
    let node = site().on(&bus).serve(toml).await;
    (bus, node)
}

/// A [`mesh`] whose one module, `shop`, is the puppet.
async fn shop(flags: &[&str], keys: &str) -> (Bus, Node) {
    mesh(&module("shop", flags, keys)).await
}

#[track_caller]
fn assert_says(text: impl AsRef<str>, parts: &[&str]) {
    let text = text.as_ref();
    parts.iter().for_each(|part| assert!(text.contains(part), "{part:?} is not in: {text}"));
}
