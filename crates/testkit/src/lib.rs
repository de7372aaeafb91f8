//! Real servers, real nodes and one misbehaving bundle, for tests. Everything here panics rather than fails, waits on
//! conditions for up to [`PATIENCE`], and ends what it started when it is dropped.
//!
//! ```no_run
//! use mesh_testkit::{Bus, Site, json, module};
//!
//! # async fn example(binary: &str) {
//! let bus = Bus::start().await;
//! // In crates/cli, `binary` is `env!("CARGO_BIN_EXE_mesh-tools")`.
//! let site = Site::new(binary).on(&bus);
//! let node = site.serve(&module("shop", &["--tool", "mailer.send"], "seats = ['mailer']")).await;
//!
//! assert_eq!(node.call("shop.echo", json!({"n": 1})).await.ok(), json!({"n": 1}));
//! let held = node.call("shop.hold", json!({})); // On its way already; await it later.
//! node.journal("shop").await_calls("hold", 1).await;
//! node.call("shop.crash", json!({"stderr": "error: no luck"})).await.failure("exited");
//! assert!(held.await.failure("exited").contains("no luck"));
//!
//! assert!(site.cli(&["ls"]).await.ok().contains("shop"));
//! node.stop().await;
//! # }
//! ```
//!
//! | part | job |
//! | --- | --- |
//! | [`Bus`], [`BusOptions`] | a `nats-server` on a free loopback port, which can be frozen, stopped and started again |
//! | [`Port`] | a free port for anything else: a cluster's routes, an HTTP listener |
//! | [`Site`] | a temporary folder and a clean environment, in which nodes and commands run |
//! | [`Disk`] | a small file system for a state folder, which can be filled |
//! | [`Node`] | a running `serve`; it derefs to a [`Caller`] on its bus |
//! | [`Caller`], [`Reply`], [`Listener`] | a plain NATS client, which shares no code with the product |
//! | [`Running`], [`Finished`] | any command, with its output captured |
//! | [`Process`] | a process that the test started, however indirectly |
//! | [`puppet`], [`module`], [`Site::install`], [`Journal`] | the bundle, its table in a file, a replaceable copy, and what it received |
//! | [`eventually`], [`soon`] | waiting |
//!
#![doc = include_str!("../puppet/README.md")]

mod bus;
mod caller;
mod disk;
mod journal;
mod node;
mod port;
mod process;
mod programs;
mod running;
mod site;
mod wait;

pub use bus::{Bus, BusOptions};
pub use caller::{Caller, Listener, Reply};
pub use disk::Disk;
pub use journal::Journal;
pub use node::Node;
pub use port::Port;
pub use process::Process;
pub use programs::{module, puppet, repository, search_path, tool};
pub use running::{Finished, Running};
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use site::Site;
pub use wait::{PATIENCE, eventually, soon};
