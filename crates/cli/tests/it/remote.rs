//! Modules that are a URL.

mod conformance;
mod failures;
mod logins;
mod loops;
mod mock;
mod modules;
mod sdks;
mod sessions;
mod streams;
mod tokens;

use crate::mesh;
use mesh_testkit::{Bus, Node, repository};
use std::path::PathBuf;

fn fixture(name: &str) -> PathBuf {
    repository().join("crates/cli/tests/it/remote").join(name)
}

/// The table of the module `desk`.
fn desk(url: &str, keys: &str) -> String {
    format!("[modules.desk]\nurl = '{url}'\n{keys}\n")
}

/// A mesh whose one module, `desk`, is at this URL.
async fn serve(url: &str, keys: &str) -> (Bus, Node) {
    mesh(&desk(url, keys)).await
}

/// Why a module could not start.
async fn start_error(node: &Node, module: &str) -> String {
    node.await_state(module, "failed").await["error"].as_str().unwrap().to_owned()
}
