//! The last good version can be launched again.

use super::*;
use crate::confinement::can_sandbox;
use crate::swapping::script;
use crate::{assert_says, team::reload};
use mesh_testkit::{module, puppet};
use std::os::unix::fs::MetadataExt;

const BROKEN: &str = "#!/bin/sh\necho 'error: no schema' >&2\nexit 1\n";

fn kept_files(node: &Node) -> Vec<String> {
    let entries = fs::read_dir(node.site.path("state/nodes/alpha/versions/shop")).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test]
async fn a_replaced_script_runs_from_its_copy_after_a_crash_an_idle_stop_and_a_restart_of_the_node() {
    for keys in ["idle_timeout = '500ms'", "idle_timeout = '500ms'\nstart = 'lazy'\nreplicas = 2\nswap = 'stop-first'"]
    {
        let (_bus, node) = deployed(keys).await;
        let rejected = fs::read(node.site.install("shop", &CANNOT_START)).unwrap();
        await_error(&node, "no schema").await;

        crash(&node).await;
        assert_eq!(version(&node).await, "1");
        node.await_state("shop", "idle").await;
        assert_eq!(version(&node).await, "1");

        let node = restarted(node).await;
        assert_eq!(version(&node).await, "1");
        assert_says(node.entry("shop").await["error"].to_string(), &["the new version failed", "no schema"]);
        assert_eq!(fs::read(node.site.path("shop")).unwrap(), rejected);

        node.site.install("shop", &["--version", "2"]);
        assert_eq!(await_version(&node, "2").await["error"], Value::Null);
        eventually("no mirror is left", async || kept_files(&node).iter().all(|name| !name.starts_with("run-"))).await;
    }
}

#[tokio::test]
async fn a_version_that_has_served_stays_kept_when_its_file_is_replaced_while_a_child_starts() {
    let (bus, site) = (Bus::start().await, site());
    let wait = "if [ -e hold ]; then touch held; while [ -e hold ]; do sleep 0.01; done; fi";
    site.executable("shop", script("1").replace("exec", &format!("{wait}\nexec")));
    let node = site.on(&bus).serve(&format!("{SHOP}watch = false")).await;

    node.site.write("hold", "");
    crash(&node).await;
    let replace_meanwhile = async {
        eventually("the next child is starting", async || node.site.folder().join("held").exists()).await;
        node.site.install("shop", &CANNOT_START);
        fs::remove_file(node.site.path("hold")).unwrap();
    };
    assert_eq!(tokio::join!(version(&node), replace_meanwhile).0, "1");

    crash(&node).await;
    assert_eq!(version(&node).await, "1");
}

#[tokio::test]
async fn a_program_that_was_overwritten_or_deleted_while_the_node_was_down_runs_from_its_copy() {
    let (bus, site) = (Bus::start().await, site());
    site.executable("shop", fs::read(puppet()).unwrap());
    let node = site.clone().on(&bus).serve(SHOP).await;
    node.stop().await;

    fs::write(site.path("shop"), "half a program").unwrap();
    let node = node.site.serve(SHOP).await;
    assert_eq!(version(&node).await, "1");
    node.stop().await;

    fs::remove_file(site.path("shop")).unwrap();
    let node = node.site.serve(SHOP).await;
    assert_eq!(version(&node).await, "1");
    assert_says(node.site.cli(&["versions", "shop"]).await.ok(), &["active", "rejected", "did not start"]);
}

#[tokio::test]
async fn a_copy_finds_its_neighbours_and_nothing_is_written_beside_them() {
    let (bus, site) = (Bus::start().await, site());
    site.write("app/label.py", "LABEL = 'one'\n");
    site.write("app/suffix.txt", "-and-data");
    let source = format!(
        "import os, label\ntext = open(os.path.dirname(__file__) + '/suffix.txt').read()\n\
         os.execv({0:?}, [{0:?}, '--version', label.LABEL + text])\n",
        puppet()
    );
    site.write("app/server.py", source);
    let toml = "[modules.shop]\ncommand = 'python3'\nargs = ['-B', 'app/server.py']\nwatch = ['app/server.py']";
    let node = site.on(&bus).serve(toml).await;

    node.site.write("app/server.py", "raise ValueError('no schema')\n");
    await_error(&node, "no schema").await;
    crash(&node).await;
    assert_eq!(version(&node).await, "one-and-data");
    assert_eq!(fs::read_dir(node.site.path("app")).unwrap().count(), 3);

    // With another import the old script would be a version that never was.
    node.site.write("app/label.py", "LABEL = 'two'\n");
    assert_says(node.site.cli(&["versions", "shop"]).await.ok(), &["cannot be launched again", "label.py has changed"]);
    crash(&node).await;
    let refusal = node.call("shop.who", json!({})).await.failure("unavailable");
    assert_says(refusal, &["no schema", "nor does the last good version start", "label.py has changed", "flip a link"]);

    node.site.write("app/label.py", "LABEL = 'one'\n");
    node.await_state("shop", "ready").await;
    assert_eq!(version(&node).await, "one-and-data");
}

#[tokio::test]
async fn a_flipped_link_is_passed_by_for_its_old_target_with_all_that_is_in_it() {
    let (bus, site) = (Bus::start().await, site());
    let run =
        format!("#!/bin/sh\n. \"$(dirname \"$0\")/lib.sh\"\nexec '{}' --version \"$label$(cat data)\"\n", puppet());
    for (folder, lib) in [("v1", "label=one"), ("v2", "echo 'error: no schema' >&2; exit 1")] {
        site.executable(&format!("{folder}/run"), &run);
        site.write(&format!("{folder}/lib.sh"), lib);
        site.write(&format!("{folder}/data"), format!("-in-{folder}"));
    }
    flip(&site, "current", "v1");
    let node = site.on(&bus).serve("[modules.shop]\ncommand = './current/run'\ncwd = 'current'").await;

    flip(&node.site, "current", "v2");
    await_error(&node, "no schema").await;
    let node = restarted(node).await;
    assert_eq!(version(&node).await, "one-in-v1");
    assert_eq!(fs::read_link(node.site.path("current")).unwrap().to_str(), Some("v2"));
}

#[tokio::test]
async fn old_settings_outlast_a_restart_of_the_node_and_their_secrets_are_not_stored() {
    let bus = Bus::start().await;
    let pinned = |flags, token: &str| module("shop", flags, &format!("env.API_TOKEN = '{token}'\ncall_timeout = '7s'"));
    let node = site().on(&bus).serve(&pinned(&["--version", "1.4"], "first-secret")).await;
    node.stop().await;
    let history = fs::read_to_string(node.site.path("state/nodes/alpha/versions/shop/history.json")).unwrap();
    assert!(history.contains("1.4") && !history.contains("first-secret"), "{history}");

    let node = node.site.serve(&pinned(&CANNOT_START, "first-secret")).await;
    assert_eq!(version(&node).await, "1.4");
    assert_eq!(node.call("shop.env", json!({})).await.ok()["env"]["API_TOKEN"], "first-secret");
    node.stop().await;

    let node = node.site.serve(&pinned(&CANNOT_START, "second-secret")).await;
    assert_eq!(version(&node).await, "1.4");
    assert_eq!(node.call("shop.env", json!({})).await.ok()["env"]["API_TOKEN"], "second-secret");

    reload(&node, &pinned(&["--version", "1.5"], "second-secret")).await;
    assert_eq!(await_version(&node, "1.5").await["error"], Value::Null);
}

#[tokio::test]
async fn a_new_version_that_only_an_outage_held_back_takes_over_when_that_ends() {
    let (bus, site) = (Bus::start().await, site());
    let needs_database = |version| script(version).replace("exec", "[ -e database ] || exit 1\nexec");
    site.executable("shop", needs_database("1"));
    site.write("database", "");
    let node = site.on(&bus).serve(SHOP).await;
    node.stop().await;

    fs::remove_file(node.site.path("database")).unwrap();
    node.site.executable("shop", needs_database("2"));
    let node = node.site.serve(SHOP).await;
    node.await_state("shop", "failed").await;
    node.site.write("database", "");
    assert_eq!(await_version(&node, "2").await["error"], Value::Null);
}

#[tokio::test]
async fn a_confined_bundle_runs_from_its_copy_too() {
    let mut confinements = Vec::new();
    if can_sandbox().await {
        confinements.push(format!("sandbox.read = ['.', {:?}]", puppet()));
    }
    if fs::metadata("/proc/self").unwrap().uid() == 0 {
        confinements.push("user = 'nobody'".to_owned());
    }

    for keys in confinements {
        let (bus, site) = (Bus::start().await, site());
        assert!(site.program("chmod").args(["755", "."]).status().unwrap().success());
        site.executable("app/puppet", fs::read(puppet()).unwrap());
        site.executable("app/run", "#!/bin/sh\nexec \"$(dirname \"$0\")/puppet\"\n");
        let toml = format!("[modules.shop]\ncommand = 'app/run'\ncwd = 'app'\n{}", keys.replace("'.'", "'app'"));
        let node = site.on(&bus).serve(&toml).await;

        node.site.executable("app/run", BROKEN);
        await_error(&node, "no schema").await;
        crash(&node).await;
        assert_eq!(version(&node).await, "1", "{keys}");

        let mirror = kept_files(&node).into_iter().find(|name| name.starts_with("run-")).unwrap();
        let mirror = fs::read_link(node.site.path(&format!("state/nodes/alpha/versions/shop/{mirror}"))).unwrap();
        node.stop().await;
        assert!(!mirror.exists(), "{mirror:?}");
    }
}

#[tokio::test]
async fn only_a_few_copies_are_kept_however_many_versions_come() {
    let (_bus, node) = deployed("watch = false").await;
    for number in 2..14 {
        node.site.executable(
            "shop",
            if number % 3 == 0 { format!("{BROKEN}# {number}") } else { script(&number.to_string()) },
        );
        node.site.cli(&["restart", "shop"]).await;
    }

    assert_eq!(version(&node).await, "13");
    eventually("three copies and the history are left", async || kept_files(&node).len() == 4).await;
}

#[tokio::test]
async fn a_history_that_cannot_be_read_is_named_and_left_as_it_is() {
    let (_bus, node) = deployed("").await;
    node.stop().await;
    let history = node.site.write("state/nodes/alpha/versions/shop/history.json", r#"{"format": 99}"#);

    let node = node.site.serve(SHOP).await;
    assert_eq!(version(&node).await, "1");
    assert_says(node.site.cli(&["status"]).await.ok(), &["no version is kept", "format 99"]);
    node.stop().await;
    assert_eq!(fs::read_to_string(history).unwrap(), r#"{"format": 99}"#);
}

#[tokio::test]
async fn a_script_that_names_the_flipped_link_is_not_taken_for_the_old_version() {
    let (bus, site) = (Bus::start().await, site());
    for folder in ["v1", "v2"] {
        site.executable(&format!("{folder}/run"), format!("#!/bin/sh\nexec {}\n", site.path("current/server")));
        site.executable(&format!("{folder}/server"), script(folder));
    }
    flip(&site, "current", "v1");
    let node = site.on(&bus).serve("[modules.shop]\ncommand = './current/run'").await;
    flip(&node.site, "current", "v2");
    await_version(&node, "v2").await;

    assert_says(node.site.cli(&["rollback", "shop"]).await.failed(1), &["its script names", "leads elsewhere"]);
}

#[tokio::test]
async fn files_that_a_new_gate_turns_down_do_not_come_back_as_the_last_good_version() {
    let (_bus, node) = deployed("").await;
    node.stop().await;
    node.site.write("scenario.toml", "[[steps]]\ncall = 'missing'");

    let node = node.site.serve(&format!("{SHOP}verify = 'scenario.toml'")).await;
    assert_says(node.call("shop.who", json!({})).await.failure("unavailable"), &["rejected by verify"]);
}

#[tokio::test]
async fn builds_that_never_start_and_files_that_a_copy_writes_leave_no_copies_behind() {
    let (bus, site) = (Bus::start().await, site());
    site.executable("shop", BROKEN);
    let node = site.on(&bus).serve(&format!("{SHOP}watch = false")).await;
    for number in 0..6 {
        node.site.executable("shop", format!("{BROKEN}# {number}"));
        node.site.cli(&["restart", "shop"]).await.failed(1);
    }
    assert!(kept_files(&node).len() <= 2, "{:?}", kept_files(&node));

    let writes = script("1").replace("exec", "case $0 in *tree*) echo $$ >\"$0.pid\";; esac\nexec");
    node.site.executable("shop", writes);
    node.site.cli(&["restart", "shop"]).await.ok();
    node.site.executable("shop", BROKEN);
    crash(&node).await;
    assert_eq!(version(&node).await, "1");

    assert_says(node.stop().await.stderr, &["has left", "shop.pid"]);
    let find =
        node.site.program("find").args(["state", "-path", "*/run-*", "!", "-type", "d", "-printf", "%f"]).output();
    assert_eq!(String::from_utf8(find.unwrap().stdout).unwrap(), "shop.pid");
}

#[tokio::test]
async fn a_rollback_that_cannot_be_stored_says_so() {
    let (_bus, node) = deployed("").await;
    node.site.install("shop", &["--version", "2"]);
    await_version(&node, "2").await;

    let history = node.site.path("state/nodes/alpha/versions/shop/history.json");
    eventually("it is stored", async || fs::read_to_string(&history).unwrap().contains(r#""label":"2""#)).await;
    fs::remove_file(&history).unwrap();
    fs::create_dir(&history).unwrap();

    let ended = node.site.cli(&["rollback", "shop"]).await;
    assert_says(ended.failed(1) + &ended.stdout, &["only until the node restarts", "history.json"]);
    assert_eq!(version(&node).await, "1");
}
