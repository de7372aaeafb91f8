//! `user`, `limits` and `sandbox`, through a node.

use crate::{BINARY, assert_says, shop, site};
use mesh_testkit::{Bus, Node, Port, Running, Site, json, module, puppet, repository};
use std::os::unix::fs::{MetadataExt, PermissionsExt};

fn status(process: mesh_testkit::Process, file: &str) -> String {
    let text = std::fs::read_to_string(format!("/proc/{}/{file}", process.pid())).unwrap();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn a_kill_for_memory_says_so() {
    let (_bus, node) = shop(&[], "limits.memory = '32MiB'\nmax_message = '1GiB'").await;
    // The puppet builds the whole answer before it writes any.
    let failure = node.call("shop.big", json!({"bytes": 300_000_000})).await.failure("exited");
    assert_says(failure, &["over its memory limit of 32 MiB"]);
    node.call("shop.who", json!({})).await.ok();
}

#[tokio::test]
async fn open_files_and_processes_are_limited() {
    let (_bus, node) = shop(&[], "limits = { open_files = 77, processes = 4 }").await;
    assert_says(status(node.bundle("shop").await, "limits"), &["Max open files 77 77"]);
    let held = node.call("shop.hold", json!({}));
    node.journal("shop").await_calls("hold", 1).await;
    node.call("shop.descend", json!({"shapes": ["plain", "daemon", "forking"]})).await;
    assert_says(held.await.failure("exited"), &["over its limit of 4 processes"]);
}

#[tokio::test]
async fn a_bundle_runs_as_its_user_or_not_at_all() {
    let (bus, site) = (Bus::start().await, site());
    std::fs::set_permissions(site.folder(), std::fs::Permissions::from_mode(0o755)).unwrap();
    site.executable("run", std::fs::read(puppet()).unwrap());
    let modules =
        "[modules.shop]\ncommand = './run'\nuser = '54321:54321'\n[modules.lost]\ncommand = './run'\nuser = 'no-such'";
    let node = site.on(&bus).serve(modules).await;
    assert_says(node.call("lost.who", json!({})).await.failure("unavailable"), &["no-such"]);
    if node.site.folder().metadata().unwrap().uid() != 0 {
        return assert_says(node.call("shop.who", json!({})).await.failure("unavailable"), &["54321"]);
    }
    let bundle = node.bundle("shop").await;
    assert_says(status(bundle, "status"), &["Uid: 54321 54321 54321", "Gid: 54321", "CapEff: 0000000000000000"]);
    node.stop().await;
    assert!(!bundle.is_alive());
}

/// A node whose bundle tries each of these at its start, and logs which succeeded.
async fn prober(site: &Site, port: u16, keys: &str) -> (Node, String) {
    let tries = [
        ("granted", "cat public"),
        ("write", "echo x >data/new"),
        ("stray-write", "echo x >new"),
        ("state", "cat state/bus.url"),
        ("config", "cat mesh.toml"),
        ("secret", "cat bank.key"),
        ("signal", "kill -0 $PPID"),
        ("environment", "cat /proc/$PPID/environ"),
        ("network", &format!(": </dev/tcp/127.0.0.1/{port}")),
    ];
    let tries = tries.map(|(name, command)| format!("({command}) >/dev/null 2>&1 && can=\"$can {name}\"\n")).concat();
    site.executable("run", format!("#!/bin/bash\n{tries}echo \"it can:$can\" >&2\nexec {:?}\n", puppet()));
    ["public", "bank.key", "data/old"].iter().for_each(|file| _ = site.write(file, "some text"));
    let bank = module("bank", &[], "env.KEY = '${file:bank.key}'");
    let node = site.serve(&format!("{bank}[modules.shop]\ncommand = './run'\n{keys}")).await;
    node.call("shop.who", json!({})).await.ok();
    let can = node.serve.await_log("it can:").await.split_once("it can: ").unwrap().1.to_owned();
    (node, can)
}

/// False on a kernel that cannot enforce a sandbox, where all that is promised is a failed start.
pub(crate) async fn can_sandbox() -> bool {
    let (_bus, node) = shop(&[], "sandbox = {}").await;
    !node.entry("shop").await["error"].to_string().contains("cannot be enforced")
}

#[tokio::test]
async fn a_sandbox_that_the_kernel_cannot_enforce_is_a_failed_start() {
    let (bus, site) = (Bus::start().await, site());
    let modules =
        [module("shop", &[], "sandbox = {}"), module("till", &[], "sandbox.mode = 'files'"), module("bank", &[], "")];
    let config = site.configure(&modules.concat());
    let mut python = site.program(repository().join("target/tools/python/bin/python"));
    python.args(["-c", include_str!("confinement_without_landlock.py"), BINARY, "serve", "--config", &config]);
    let node = site.on(&bus).attach(Running::spawn(python.env("NATS_URL", bus.url()))).await;
    node.settled().await;
    assert_says(node.call("shop.who", json!({})).await.failure("unavailable"), &["cannot be enforced", "Linux 6.12"]);
    assert_says(node.call("till.who", json!({})).await.failure("unavailable"), &["Landlock is absent"]);
    node.call("bank.who", json!({})).await.ok();
}

#[tokio::test]
async fn a_sandbox_leaves_a_bundle_only_what_it_was_granted() {
    if !can_sandbox().await {
        return;
    }
    let port = Port::free();
    let _listener = std::net::TcpListener::bind(("127.0.0.1", port.number())).unwrap();
    let sandbox =
        |network| format!("sandbox = {{ read = ['.', {:?}], write = ['data'], network = {network} }}", puppet());
    for (keys, expected) in [
        (String::new(), "granted write stray-write state config secret signal environment network"),
        (sandbox(true), "granted write network"),
        (sandbox(false), "granted write"),
    ] {
        let (node, can) = prober(&site(), port.number(), &keys).await;
        assert_eq!(can, expected);
        node.stop().await;
    }
}

#[tokio::test]
async fn a_sandbox_that_would_expose_the_nodes_files_or_names_no_file_fails_the_start() {
    if !can_sandbox().await {
        return;
    }
    for (sandbox, cause) in
        [("write = ['.']", "mesh.toml"), ("read = ['state']", "state"), ("read = ['absent']", "absent")]
    {
        let (_bus, node) = shop(&[], &format!("sandbox = {{ {sandbox} }}")).await;
        assert_says(node.call("shop.who", json!({})).await.failure("unavailable"), &["sandbox", cause]);
        assert!(node.journal("shop").entries("start").is_empty());
    }
}

/// A site whose kernel seems to report this ABI of Landlock, and has no scopes.
async fn site_on_older_kernel(reported_abi: u8) -> Site {
    let site = site();
    let source = site.write("older.c", include_str!("confinement_older_kernel.c"));
    let library = site.path("older.so");

    let mut cc = site.program("cc");
    cc.args(["-shared", "-fPIC", &format!("-DREPORTED={reported_abi}"), &source, "-o", &library]);
    Running::spawn(&mut cc).finish().await.ok();
    site.env("LD_PRELOAD", library)
}

#[tokio::test]
async fn on_an_older_kernel_files_mode_guards_files_and_network_and_says_once_what_is_open() {
    if !can_sandbox().await {
        return;
    }
    let port = Port::free();
    let _listener = std::net::TcpListener::bind(("127.0.0.1", port.number())).unwrap();
    let keys =
        format!("sandbox = {{ mode = 'files', read = ['.', {:?}], write = ['data'], network = false }}", puppet());
    let warning = "the sandbox leaves it free to signal";

    // Ubuntu 22.04, Debian 12, Ubuntu 24.04, and the kernels of RHEL 9 that claim more than they have.
    for reported_abi in [1, 2, 4, 6] {
        let site = site_on_older_kernel(reported_abi).await;
        let (node, can) = prober(&site, port.number(), &keys).await;
        assert_eq!(can, "granted write signal", "ABI {reported_abi}");

        let check = site.cli(&["check", "--config", &site.path("mesh.toml")]).await.ok();
        assert_says(&check, &["warning: shop: on this kernel", warning]);
        assert_eq!(check.contains("ioctl"), reported_abi < 5, "{check}");

        node.call("shop.crash", json!({})).await.failure("exited");
        node.call("shop.who", json!({})).await.ok();
        assert_eq!(node.stop().await.stderr.matches(warning).count(), 1);
    }
}

#[tokio::test]
async fn on_an_older_kernel_a_strict_sandbox_is_refused_and_a_scenario_runs_in_its_modules_mode() {
    if !can_sandbox().await {
        return;
    }
    let site = site_on_older_kernel(2).await;
    site.executable("shop", format!("#!/bin/sh\nexec {:?}\n", puppet()));
    site.write("scenario.toml", "[bundle]\ncommand = './shop'\n[[steps]]\ncall = 'who'");
    let shop = "[modules.shop]\ncommand = './shop'\nverify = 'scenario.toml'\n";
    let cure = "set sandbox.mode = \"files\"";

    let node = site.serve(&format!("{shop}sandbox = {{}}")).await;
    assert_says(node.call("shop.who", json!({})).await.failure("unavailable"), &[cure]);
    let check = site.cli(&["check", "--config", &site.path("mesh.toml")]).await;
    check.failed(1);
    assert_says(check.stdout, &[cure]);

    site.configure(&format!("{shop}sandbox = {{ mode = 'files', read = [{:?}] }}", puppet()));
    site.cli(&["reload"]).await.ok();
    node.call("shop.who", json!({})).await.ok();
}
