//! Chromium goes through the scenarios of `scenarios.cjs`. Their screenshots are kept in `target/console-pages`.

use super::{Console, fixture, markup};
use crate::durable::STREAM;
use crate::{BINARY, assert_says, mesh, site};
use mesh_testkit::{Bus, BusOptions, Node, Running, Signal, Site, eventually, json, module, repository, tool};
use std::io::Write;
use std::process::ChildStdin;
use tokio::sync::{Mutex, MutexGuard};

/// Each browser is a dozen processes, which would starve the tests beside it.
static ONE_BROWSER: Mutex<()> = Mutex::const_new(());

struct Browser {
    script: Running,
    answers: ChildStdin,
    _home: Site,
    _turn: MutexGuard<'static, ()>,
}

impl Browser {
    async fn run(scenario: &str, console: &Console) -> Self {
        let turn = ONE_BROWSER.lock().await;
        let home = site().env("NODE_PATH", repository().join("target/tools/browser/node_modules"));
        let mut command = home.program(tool("node"));
        command.args([&fixture("browser.cjs"), scenario, &console.url]);
        command.arg(tool("chromium")).arg(repository().join("target/console-pages"));

        let script = Running::spawn(&mut command);
        Self { answers: script.stdin(), script, _home: home, _turn: turn }
    }

    /// Does something to the mesh once the scenario has asked for it.
    async fn when_asked<T>(&mut self, what: &str, action: impl Future<Output = T>) -> T {
        self.script.await_stdout(&format!("please: {what}")).await;
        let result = action.await;
        writeln!(self.answers, "{what}").unwrap();
        result
    }

    async fn finish(self) {
        self.script.finish().await.ok();
    }
}

/// A mesh in which each event of `markup` becomes a dead letter of `audit`.
async fn failing_reaction() -> (Bus, Node) {
    let bus = BusOptions { jetstream: true, ..BusOptions::default() }.start().await;
    let audit = module("audit", &[], "on = [{ event = 'markup.>', tool = 'record', max_deliver = 1 }]");
    let node = site().on(&bus).serve(&[STREAM, &markup(), &audit].concat()).await;
    node.serve.await_log("node alpha is ready").await;
    (bus, node)
}

async fn make_dead_letter(node: &Node) {
    node.call("markup.tell", json!({})).await.ok();
    node.serve.await_log("it is a dead letter").await;
}

#[tokio::test]
async fn the_mesh_its_modules_and_its_calls_are_shown_live_with_what_is_wrong_first() {
    let broken = module("broken", &["--say", "error: <i>no schema</i>", "--exit", "1"], "");
    let shop = module("shop", &["--tool", "mailer.send"], "seats = ['mailer']\ncall_timeout = '2m'");
    let (_bus, node) = mesh(&[markup(), broken, shop, module("notes", &[], "isolate = 'caller'")].concat()).await;
    let console = Console::start(&node.site, &[]).await;
    let mut browser = Browser::run("watching", &console).await;

    let make_calls = async {
        node.call("markup.fail", json!({})).await.failure("tool_error");
        node.call("markup.<i>unlisted</i>", json!({})).await.failure("unknown_tool");
        node.call("markup.crash", json!({})).await.failure("exited");
        node.site.cli(&["call", "notes.who", "--as", "ann"]).await.ok();
    };
    browser.when_asked("make calls", make_calls).await;
    let _held = node.site.spawn(&["call", "shop.hold", "key=never"]);

    browser.when_asked("launch it again", async { node.call("markup.draw", json!({})).await.ok() }).await;
    let rename = async { node.call("shop.relist", json!({"tools": ["mailer.post"]})).await.ok() };
    browser.when_asked("rename a tool", rename).await;
    browser.finish().await;
}

#[tokio::test]
async fn a_tool_is_tried_by_form_or_json_with_progress_cancel_images_and_a_command_that_works() {
    let (_bus, node) = mesh(&markup()).await;
    let console = Console::start(&node.site, &[]).await;
    let mut browser = Browser::run("trying", &console).await;

    let copied = browser.script.await_stdout("copied: ").await;
    let command = copied.replace("copied: mesh-tools", BINARY);
    let run = async { Running::spawn(node.site.program("sh").args(["-c", &command])).finish().await.ok() };
    let printed = browser.when_asked("run the command", run).await;
    assert_says(printed, &[r"\nit's <script>", r"gr\u00f6\u00dfe", "12345678901234567890123"]);
    browser.finish().await;
}

#[tokio::test]
async fn a_restart_and_a_rollback_happen_once_and_only_after_they_are_confirmed() {
    let bus = Bus::start().await;
    let mut nodes = Vec::new();
    for name in ["alpha", "beta"] {
        let site = site().on(&bus).named(name);
        site.install("shop", &[]);
        nodes.push(site.serve("[modules.shop]\ncommand = './shop'\nwatch = false").await);
    }
    let all_run = async |version: &str, launches: u64| {
        for node in &nodes {
            let entry = node.entry("shop").await;
            assert_eq!((&entry["version"], &entry["launches"]), (&json!(version), &json!(launches)));
        }
    };
    let operator = site().on(&bus);
    let console = Console::start(&operator, &[]).await;
    let mut browser = Browser::run("changing", &console).await;

    let install = async {
        all_run("1", 1).await;
        for node in &nodes {
            node.site.install("shop", &["--version", "2"]);
        }
    };
    browser.when_asked("see that nothing has happened, and install version 2", install).await;
    browser.when_asked("see version 2", all_run("2", 2)).await;
    browser.finish().await;
    all_run("1", 3).await;
}

#[tokio::test]
async fn events_appear_as_they_come_and_a_dead_letter_is_retried() {
    let (_bus, node) = failing_reaction().await;
    let console = Console::start(&node.site, &[]).await;
    let mut browser = Browser::run("reacting", &console).await;

    browser.when_asked("publish", make_dead_letter(&node)).await;
    let mend = async {
        node.call("audit.relist", json!({"tools": ["record"]})).await.ok();
        node.await_entry("audit", "lists it", |entry| entry["registrations"].to_string().contains("record")).await;
    };
    browser.when_asked("mend the module", mend).await;
    browser.finish().await;
    assert_eq!(node.journal("audit").calls("record").len(), 1);
}

#[tokio::test]
async fn an_empty_mesh_a_lost_bus_a_silent_node_and_a_stopped_console_are_each_named() {
    let mut bus = Bus::start().await;
    let site = site().on(&bus);
    let console = Console::start(&site, &[]).await;
    let mut browser = Browser::run("losing", &console).await;

    let node = browser.when_asked("start a node", site.serve(&module("shop", &[], ""))).await;
    browser.when_asked("kill the bus", bus.kill()).await;
    browser.when_asked("bring the bus back", bus.resume()).await;
    browser.when_asked("freeze the node", node.process().freeze()).await;
    let stop = async {
        node.process().thaw();
        node.stop().await
    };
    browser.when_asked("stop the node", stop).await;
    browser.when_asked("freeze the console", console.running.process().freeze()).await;
    browser.when_asked("thaw the console", async { console.running.process().thaw() }).await;
    browser.when_asked("stop the console", console.running.end(Signal::INT)).await.ok();
    browser.finish().await;
}

#[tokio::test]
async fn a_read_only_console_shows_everything_and_offers_no_action() {
    let (_bus, node) = failing_reaction().await;
    make_dead_letter(&node).await;
    let console = Console::start(&node.site, &["--read-only"]).await;
    let browser = Browser::run("reading", &console).await;
    browser.finish().await;
}

#[tokio::test]
async fn one_of_a_thousand_modules_is_found_and_called_by_keyboard() {
    let (bus, site) = (Bus::start().await, site());
    let table = |n| {
        let command = mesh_testkit::puppet();
        format!(
            "[modules.m{n:04}]\ncommand = '{command}'\nargs = ['--bare', '--tool', 'ping']\nidle_timeout = '100ms'\n"
        )
    };
    let node = site.on(&bus).launch(&(0..1000).map(table).collect::<String>()).await;
    eventually("all have started", async || node.serve.log().contains("node alpha is ready")).await;

    let console = Console::start(&node.site, &[]).await;
    let browser = Browser::run("thousand", &console).await;
    browser.finish().await;
}

#[tokio::test]
async fn markup_that_reached_a_page_would_be_noticed_and_still_could_not_run() {
    let bus = Bus::start().await;
    let operator = site().on(&bus);
    let console = Console::start(&operator, &[]).await;
    let browser = Browser::run("planted", &console).await;
    browser.finish().await;
}
