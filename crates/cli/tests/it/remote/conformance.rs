//! The client scenarios of the official conformance suite, played by a node.
//!
//! The suite names the scenarios. Each must pass without a warning, unless it is excepted here and in docs/remote.md.

use super::fixture;
use crate::gateway_clients::python;
use crate::{BINARY, site};
use futures_util::{StreamExt, stream};
use mesh_testkit::{Running, Value};
use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

/// Extensions that a node does not have, by how their scenarios' names begin. These are not run.
const EXTENSIONS: [&str; 5] =
    ["auth/cross-app-access", "auth/enterprise-managed", "auth/dpop", "auth/wif-jwt-bearer", "sep-2640-client"];

async fn scenarios(suite: &str, revision: &str) -> Vec<String> {
    let site = site();
    let listed = Running::spawn(site.program(suite).args(["list", "--client"])).finish().await.ok();

    let lines = listed.lines().filter_map(|line| line.strip_prefix("  - ")?.split_once(' '));
    let applying = lines.filter(|(name, revisions)| {
        revisions.contains(revision) && !EXTENSIONS.iter().any(|start| name.starts_with(start))
    });
    let names: Vec<_> = applying.map(|(name, _)| name.to_owned()).collect();
    assert!(names.len() >= 20, "{listed}");
    names
}

fn checks_under(folder: &Path) -> Vec<Value> {
    match fs::read(folder.join("checks.json")) {
        Ok(checks) => serde_json::from_slice(&checks).unwrap(),
        Err(_) => {
            fs::read_dir(folder).into_iter().flatten().flat_map(|entry| checks_under(&entry.unwrap().path())).collect()
        }
    }
}

/// The ids of the checks that fall short, and all that was said.
async fn play(suite: &str, scenario: &str, flags: &[&str]) -> (Vec<String>, String) {
    let site = site();
    let client = format!("{} -B {} {BINARY}", python().display(), fixture("conformance.py").display());
    let mut command = site.program(suite);
    command.args(["client", "--command", &client, "--scenario", scenario, "--timeout", "55000", "-o", "results"]);
    let finished = Running::spawn(command.args(flags)).finish().await;

    let checks = checks_under(&site.folder().join("results"));
    let short = checks.iter().filter(|check| check["status"] == "FAILURE" || check["status"] == "WARNING");
    let mut short: Vec<_> = short.map(|check| check["id"].as_str().unwrap().to_owned()).collect();
    if short.is_empty() && !(finished.status.success() && checks.iter().any(|check| check["status"] == "SUCCESS")) {
        short.push("it did not run to its end".to_owned());
    }
    (short, finished.stdout + &finished.stderr)
}

/// `revision` picks the scenarios. An exception that is no longer needed fails too.
async fn assert_passes(suite: &str, revision: &str, flags: &[&str], exceptions: &[&str]) {
    let play = async |scenario: String| (play(suite, &scenario, flags).await, scenario);
    let results: Vec<_> = stream::iter(scenarios(suite, revision).await).map(play).buffer_unordered(2).collect().await;

    let mut shortfalls = BTreeMap::new();
    for ((short, said), scenario) in results.into_iter().filter(|((short, _), _)| !short.is_empty()) {
        if !exceptions.contains(&scenario.as_str()) {
            eprintln!("---- {scenario}\n{said}");
        }
        shortfalls.insert(scenario, short);
    }
    assert_eq!(shortfalls.keys().collect::<Vec<_>>(), exceptions, "{shortfalls:#?}");
}

#[tokio::test]
async fn the_released_suite_passes() {
    assert_passes("conformance", "", &[], &[]).await;
}

/// Without `--spec-version`, a scenario runs in the older era if it can.
#[tokio::test]
async fn the_next_suite_passes() {
    assert_passes("conformance-next", "", &[], &[]).await;
}

#[tokio::test]
async fn the_next_suite_passes_in_the_stateless_era() {
    assert_passes("conformance-next", "2026-07-28", &["--spec-version", "2026-07-28"], &[]).await;
}
