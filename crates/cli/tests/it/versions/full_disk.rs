//! A full state folder, or a lack of descriptors, delays a swap or a rollback, and loses neither.

use super::*;
use crate::{BINARY, assert_says};
use mesh_testkit::{Disk, Running};

const NO_SPACE: &str = "No space left on device";
const HISTORY: &str = "nodes/alpha/versions/shop/history.json";

async fn on_small_disk(keys: &str) -> (Bus, Disk, Node) {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    site.install("shop", &[]);
    site.install("other", &[]);
    let config = site.configure(&[SHOP, keys].concat());

    let (disk, node) = serve_on_small_disk(&site, &config).await;
    (bus, disk, node)
}

async fn serve_on_small_disk(site: &Site, config: &str) -> (Disk, Node) {
    let disk = Disk::mount(site.path("state")).await;
    let node = site.attach(Running::spawn(disk.enter(site, BINARY.as_ref()).args(["serve", "--config", config]))).await;
    node.settled().await;
    await_stored(&disk, "1").await;
    (disk, node)
}

async fn await_stored(disk: &Disk, version: &str) {
    eventually(&format!("version {version} is stored as the active one"), async || {
        let history = serde_json::from_slice::<Value>(&fs::read(disk.path(HISTORY)).unwrap_or_default());
        history.is_ok_and(|history| history["served"][0]["label"] == version)
    })
    .await;
}

/// Fills what a child that has ended gives back, too.
async fn fill_after_exit(disk: &Disk) {
    eventually("the ledger is empty", async || fs::read_dir(disk.path("nodes/alpha/ledger")).unwrap().count() == 0)
        .await;
    disk.fill().await;
}

#[tokio::test]
async fn a_version_that_meets_a_full_disk_is_not_rejected_and_takes_over_once_there_is_room() {
    let (_bus, disk, node) = on_small_disk("").await;
    disk.fill().await;
    node.site.install("shop", &["--version", "2"]);
    await_error(&node, NO_SPACE).await;
    assert_eq!(version(&node).await, "1");
    assert_eq!(versions(&node).await["rejected"], json!([]));

    disk.free();
    assert!(await_version(&node, "2").await["error"].is_null());
}

#[tokio::test]
async fn a_rollback_that_meets_a_full_disk_is_repeated() {
    for swap in ["overlap", "stop-first"] {
        let (_bus, disk, node) = on_small_disk(&format!("probation = '10m'\nswap = '{swap}'")).await;
        assert_eq!(version(&node).await, "1");
        node.site.install("shop", &["--version", "bad", "--fail", "echo"]);
        await_stored(&disk, "bad").await;
        node.serve.await_log("stopped pid").await;
        node.await_entry("shop", "has one child", |entry| entry["pids"].as_array().unwrap().len() == 1).await;

        eventually("the rollback has failed", async || {
            disk.fill().await;
            node.call("shop.echo", json!({})).await;
            node.serve.log().contains("not rolled back")
        })
        .await;
        assert_says(node.entry("shop").await["error"].to_string(), &["until it can be rolled back", NO_SPACE]);

        disk.free();
        await_error(&node, "was rolled back").await;
        node.call("shop.echo", json!({})).await.ok();
    }
}

#[tokio::test]
async fn a_copy_for_which_there_was_no_room_is_made_later() {
    let (_bus, disk, node) = on_small_disk("").await;
    disk.fill().await;
    disk.free_some(256 << 10);
    node.site.executable("shop", format!("{}#{}", crate::swapping::script("large"), "x".repeat(1 << 20)));
    await_version(&node, "large").await;
    node.serve.await_log("a rollback may fail").await;

    disk.free();
    node.serve.await_log("have been stored now").await;
    node.site.install("shop", &CANNOT_START);
    await_error(&node, "no schema").await;
    crash(&node).await;
    assert_eq!(version(&node).await, "large");
}

#[tokio::test]
async fn a_history_for_which_there_was_no_room_is_written_later() {
    let (_bus, disk, node) = on_small_disk("").await;
    let go = node.site.path("go");
    node.site.install("shop", &["--version", "2", "--await", &go]);
    node.await_entry("shop", "launches it", |entry| entry["launches"] == 2).await;

    // The old child is frozen, since its end would make room.
    let old = node.site.inhabitant(&node.call("shop.who", json!({})).await.ok()["pid"]);
    old.signal(mesh_testkit::Signal::STOP);
    disk.fill().await;
    node.site.write("go", "");
    node.serve.await_log("cannot be stored yet").await;

    disk.free();
    await_stored(&disk, "2").await;
}

#[tokio::test]
async fn a_launch_that_meets_a_full_disk_does_not_count_against_a_version_on_probation() {
    let (_bus, disk, node) = on_small_disk("probation = '10m'\nidle_timeout = '300ms'").await;
    node.site.install("shop", &["--version", "2"]);
    await_stored(&disk, "2").await;
    fill_after_exit(&disk).await;
    assert_says(node.call("shop.who", json!({})).await.json().to_string(), &[NO_SPACE]);

    disk.free();
    node.await_entry("shop", "has started", |entry| entry["error"].is_null()).await;
    assert_eq!(version(&node).await, "2");
    assert!(!node.serve.log().contains("rolling back"));
}

#[tokio::test]
async fn a_rollback_that_has_stopped_the_bad_version_first_ends_on_the_good_one() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    site.executable("1/run", crate::swapping::script("1"));
    site.executable("2/run", crate::swapping::script("bad --fail echo"));
    flip(&site, "current", "1");
    let config = site.configure("[modules.shop]\ncommand = 'current/run'\nprobation = '10m'\nswap = 'stop-first'");
    let (disk, node) = serve_on_small_disk(&site, &config).await;
    flip(&site, "current", "2");
    await_stored(&disk, "bad").await;

    // A second name keeps the bad child's ledger entry from making room when it is removed.
    for entry in fs::read_dir(disk.path("nodes/alpha/ledger")).unwrap().flatten() {
        fs::hard_link(entry.path(), disk.path(&entry.file_name().to_string_lossy())).unwrap();
    }
    disk.fill().await;
    crash(&node).await;
    node.serve.await_log("not rolled back").await;

    disk.free();
    await_error(&node, "was rolled back").await;
    assert_eq!(version(&node).await, "1");
}

#[tokio::test]
async fn a_swap_and_a_rollback_wait_for_descriptors() {
    let (_bus, node) = deployed("probation = '10m'").await;
    let pid = node.process().pid().to_string();
    let allow = |descriptors: u32| {
        let status = node.site.program("prlimit").args(["--pid", &pid, &format!("--nofile={descriptors}:")]).status();
        assert!(status.unwrap().success());
    };

    allow(3);
    node.site.install("shop", &["--version", "2"]);
    await_error(&node, "Too many open files").await;
    allow(1000);
    await_version(&node, "2").await;

    allow(3);
    crash(&node).await;
    node.serve.await_log("not rolled back").await;
    allow(1000);
    await_error(&node, "was rolled back").await;
    assert_eq!(version(&node).await, "1");
}

#[tokio::test]
async fn a_change_whose_failure_an_operator_was_told_is_not_made_later() {
    let (_bus, disk, node) = on_small_disk("[modules.other]\ncommand = './other'").await;
    disk.fill().await;
    node.site.install("shop", &["--version", "2"]);
    await_error(&node, NO_SPACE).await;
    let restart = node.request("mesh.node.alpha.ctl.restart", &[], br#"{"module":"shop"}"#).await;
    assert_says(restart.json().to_string(), &[NO_SPACE]);

    // The tries for another module show that the time for one has come and gone.
    let tries = |module: &str| node.serve.log().matches(&format!("{module}: trying the version on disk")).count();
    let before = tries("shop");
    node.site.install("other", &["--version", "2"]);
    eventually("the other module has been tried twice", async || tries("other") >= 2).await;
    assert_eq!(tries("shop"), before);
}
