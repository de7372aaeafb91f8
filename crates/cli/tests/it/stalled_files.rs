//! A file that never answers, as on a stalled mount. A FIFO that nobody writes to acts the same way.

use crate::{assert_says, load::Load, site};
use mesh_testkit::{Bus, Node, Site, eventually, json, module};

pub(crate) fn stall(site: &Site, file: &str) {
    std::fs::remove_file(site.path(file)).unwrap();
    assert!(site.program("mkfifo").arg(file).status().unwrap().success());
}

pub(crate) fn mend(site: &Site, file: &str, content: &str) {
    std::fs::rename(site.write("draft", content), site.path(file)).unwrap();
}

fn threads_at_files(node: &Node) -> usize {
    let threads = std::fs::read_dir(format!("/proc/{}/task", node.process().pid())).unwrap();
    let name =
        |thread: std::io::Result<std::fs::DirEntry>| std::fs::read_to_string(thread.ok()?.path().join("comm")).ok();
    threads.filter_map(name).filter(|name| name == "files\n").count()
}

#[tokio::test]
async fn it_fails_only_the_launch_that_needs_it_names_itself_and_holds_one_thread() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    site.write("shop.env", "A=1");
    site.write("bank.key", "a key");
    let modules = [
        module("shop", &[], "env_file = 'shop.env'"),
        module("bank", &[], "env = { KEY = '${file:bank.key}' }"),
        module("neighbour", &[], ""),
    ];
    let node = site.serve(&modules.concat()).await;
    let load = Load::start(&node, "neighbour", 4);
    let cases = [("shop", "shop.env"), ("bank", "bank.key")];

    let mut waiting = Vec::new();
    for (name, file) in cases {
        stall(&site, file);
        node.call(&format!("{name}.crash"), json!({})).await.failure("exited");
        waiting.push(node.call(&format!("{name}.who"), json!({})));
    }
    site.cli(&["restart", "neighbour"]).await.ok();
    for (call, (_, file)) in waiting.into_iter().zip(cases) {
        assert_says(call.await.failure("unavailable"), &[&site.path(file), "did not answer in 5s"]);
    }

    eventually("each is tried again and again", async || node.serve.log().matches("did not answer in").count() >= 10)
        .await;
    eventually("one thread waits at each file", async || threads_at_files(&node) == 2).await;

    for (name, file) in cases {
        mend(&site, file, "A=2");
        node.await_state(name, "ready").await;
    }
    load.finish(&node.journal("neighbour")).await;
    node.stop().await;
}

#[tokio::test]
async fn a_scenario_that_never_answers_rejects_the_new_version_and_the_old_one_keeps_serving() {
    let bus = Bus::start().await;
    let site = site().on(&bus);
    site.install("shop", &[]);
    site.write("scenario.toml", "[[steps]]\ncall = 'who'");
    let node = site.serve("[modules.shop]\ncommand = './shop'\nverify = 'scenario.toml'\nwatch = false").await;

    stall(&site, "scenario.toml");
    site.install("shop", &["--version", "2"]);
    assert_says(site.cli(&["restart", "shop"]).await.failed(1), &["scenario.toml did not answer"]);
    assert_eq!(node.call("shop.who", json!({})).await.ok()["version"], "1");
}

#[tokio::test]
async fn supervise_names_an_env_file_that_never_answers() {
    let site = site();
    site.write("shop.env", "");
    stall(&site, "shop.env");
    let relay = site.cli(&["supervise", "--env-file", "shop.env", "--", mesh_testkit::puppet()]).await;
    assert_says(relay.failed(2), &["shop.env did not answer"]);
}
