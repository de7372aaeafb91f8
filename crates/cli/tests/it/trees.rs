//! However a bundle or its node ends, no descendant is left.

use crate::{BINARY, shop, site};
use mesh_testkit::{Bus, Process, Running, Signal, Site, eventually, json, module};

const SHAPES: [&str; 8] = ["plain", "orphan", "setsid", "daemon", "deaf", "stopped", "forking", "holder"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Ending {
    Crash,
    FailedHandshake,
    SlowHandshake,
    Wedge,
    Stop,
    NodeKilled,
    KeeperKilled,
    BothKilled,
}

/// Every shape once and some twice, in an order that `TEST_SEED` decides.
fn shapes(ending: Ending) -> String {
    let seed = std::env::var("TEST_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(seed * 8 + ending as u64);
    let mut shapes = [&SHAPES[..], &random.choose_multiple(SHAPES, 3)].concat();
    random.shuffle(&mut shapes);
    shapes.join(",")
}

/// Those that a `forking` descendant made later are found by the launch's mark, wherever they have gone.
fn marked(site: &Site) -> Vec<u32> {
    let has_mark = |environment: Vec<u8>| String::from_utf8_lossy(&environment).contains("TREE=first");
    site.inhabitants()
        .into_iter()
        .filter(|pid| std::fs::read(format!("/proc/{pid}/environ")).is_ok_and(has_mark))
        .collect()
}

async fn nothing_is_left_after(ending: Ending) {
    use Ending::*;
    let bus = Bus::start().await;
    let site = site().on(&bus);
    let shapes = shapes(ending);
    // The start waits for the file `go`, so that no timeout runs while the tree is being proved alive.
    let mut flags = vec!["--descend", &shapes, "--linger", "--ignore-term", "--await", "go", "--announce", "started"];
    flags.extend(if ending == FailedHandshake { &["--exit", "1"][..] } else { &[] });
    flags.extend(if ending == SlowHandshake { &["--ignore", "initialize"][..] } else { &[] });
    let puppet = site.install("shop", &flags);
    // Only the first launch grows a tree.
    site.executable(
        "run",
        format!(
            "#!/bin/sh\nmkdir once || exec {} --announce started\nTREE=first exec {puppet}\n",
            mesh_testkit::puppet()
        ),
    );
    let patience = if matches!(ending, SlowHandshake | Wedge) { "3s" } else { "90s" };
    let toml = format!(
        "[modules.shop]\ncommand = './run'\nstop_timeout = '1s'\nhandshake_timeout = '{patience}'\n\
         ready = 'started'\nready_timeout = '90s'\ntools.wedge.call_timeout = '200ms'"
    );
    let node = site.launch(&toml).await;

    let start = &site.journal("shop").await_entries("start", 1).await[0];
    let bundle = Process::living(&start["pid"]);
    let keeper = bundle.parent();
    let mut tree = Vec::from_iter(start["message"].as_array().unwrap().iter().map(Process::living));
    eventually("one is stopped", async || tree.iter().any(|process| process.state() == Some('T'))).await;
    tree.push(bundle);
    let found = marked(&site);
    assert!(tree.iter().all(|process| found.contains(&process.pid())) && keeper != node.process());
    site.write("go", "");
    if !matches!(ending, FailedHandshake | SlowHandshake) {
        node.await_state("shop", "ready").await;
    }

    let mut _next = None;
    match ending {
        Crash => drop(node.call("shop.crash", json!({})).await.failure("exited")),
        FailedHandshake => drop(node.serve.await_log("exited (1)").await),
        SlowHandshake => drop(node.serve.await_log("did not answer initialize").await),
        Wedge => drop(node.call("shop.wedge", json!({})).await.failure("timeout")),
        Stop => {
            node.stop().await;
            assert_eq!(marked(&site), [0; 0], "{shapes}");
        }
        NodeKilled => drop(node.serve.end(Signal::KILL).await),
        KeeperKilled => keeper.signal(Signal::KILL),
        BothKilled => {
            // Frozen, neither can act on the other's death.
            keeper.freeze().await;
            node.process().freeze().await;
            keeper.signal(Signal::KILL);
            node.serve.end(Signal::KILL).await;
            assert!(tree.iter().any(|process| process.is_alive()), "nothing survived for the ledger to find");
            _next = Some(site.serve(&toml).await);
        }
    }
    // Reaping is up to the machine's init once the node is dead.
    let left = |process: &Process| {
        if matches!(ending, NodeKilled | BothKilled) { process.is_alive() } else { process.exists() }
    };
    tree.push(keeper);
    eventually(&format!("nothing is left of {shapes}"), async || !tree.iter().any(left) && marked(&site).is_empty())
        .await;
    if node.process().is_alive() {
        let serves = async || node.call("shop.echo", json!({})).await.kind().is_none();
        eventually("the module serves again", serves).await;
    }
}

macro_rules! endings {
    ($($name:ident: $ending:ident,)*) => {$(
        #[tokio::test]
        async fn $name() {
            nothing_is_left_after(Ending::$ending).await;
        }
    )*};
}

endings! {
    nothing_is_left_after_a_crash: Crash,
    nothing_is_left_after_a_failed_handshake: FailedHandshake,
    nothing_is_left_after_a_handshake_that_timed_out: SlowHandshake,
    nothing_is_left_after_a_wedge: Wedge,
    nothing_is_left_after_a_stop: Stop,
    nothing_is_left_after_the_node_is_killed: NodeKilled,
    nothing_is_left_after_the_keeper_is_killed: KeeperKilled,
    nothing_is_left_after_both_are_killed_and_the_node_starts_again: BothKilled,
}

#[tokio::test]
async fn a_bundle_has_its_own_session_and_none_of_the_nodes_descriptors() {
    let (_bus, node) = shop(&[], "").await;
    let session = |process: Process| {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
        stat.rsplit_once(") ").unwrap().1.split(' ').nth(3).unwrap().to_owned()
    };
    let bundle = node.bundle("shop").await;
    assert!(session(bundle) != session(node.process()) && session(bundle.parent()) != session(node.process()));
    let open = |process: Process| {
        let entries =
            std::fs::read_dir(format!("/proc/{}/fd", process.pid())).unwrap().map(|entry| entry.unwrap().path());
        let beyond_stdio = entries.filter(|path| !["0", "1", "2"].iter().any(|name| path.ends_with(name)));
        Vec::from_iter(beyond_stdio.filter_map(|path| std::fs::read_link(path).ok()))
    };
    let huge_pages =
        |pid: &str| std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap().contains("THP_enabled:\t1");
    assert!(huge_pages(&bundle.pid().to_string()) || !huge_pages("self"), "the node's allocator setting was inherited");
    let nodes = open(node.process());
    assert!(!nodes.is_empty() && !open(bundle).iter().any(|target| nodes.contains(target)));
}

#[tokio::test]
async fn as_pid_1_a_node_reaps_orphans_and_stops_on_sigterm() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    let config = site.configure(&module("shop", &["--descend", "daemon"], "stop_timeout = '1s'"));
    let mut unshare = site.program("unshare");
    unshare.args(["--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child", "sh", "-c"]);
    // The `sleep` becomes a child that the node never launched, as what `docker exec` leaves behind does.
    unshare.args([r#"sleep 100 & exec "$0" serve --config "$1""#, BINARY, &config]);
    let node = site.attach(Running::spawn(&mut unshare)).await;
    node.await_state("shop", "ready").await;
    // These are the pids outside the namespace; those in the catalogue and the journal are not.
    let inside = node.process().descendants();
    let status =
        |process: Process| std::fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap_or_default();
    let init = inside[0];
    assert!(status(init).lines().any(|line| line.starts_with("NSpid:") && line.ends_with("\t1")));
    let orphan = *inside.iter().find(|process| status(**process).starts_with("Name:\tsleep")).expect("no orphan");
    orphan.signal(Signal::KILL);
    eventually("the orphan is reaped", async || !orphan.exists()).await;
    node.call("shop.echo", json!({})).await.ok();
    init.signal(Signal::TERM);
    node.serve.finish().await.ok();
    assert_eq!(node.journal("shop").entries("eof").len(), 1);
}
