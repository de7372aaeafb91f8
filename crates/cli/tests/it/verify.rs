//! `mesh-tools verify`: its phases, its outcomes, and the safety of its root.

use crate::{assert_says, site};
use mesh_testkit::{Running, Signal, Site, Value, eventually, json, puppet, repository};
use std::path::Path;

const ECHO: &str = "[[steps]]\ncall = 'echo'\nargs = { n = 1 }\nexpect = { n = 1 }\n";
const HOLD: &str = "[[steps]]\ncall = 'hold'\n";

/// A site with `s.toml`, whose bundle is the puppet, and a marked folder `root`.
async fn with_scenario(rest: &str) -> Site {
    let site = site();
    site.install("bundle", &[]);
    site.write("s.toml", format!("[bundle]\ncommand = './bundle'\n{rest}"));
    site.cli(&["verify", "--init-root", "root"]).await.ok();
    site
}

fn start(site: &Site) -> Running {
    site.spawn(&["verify", "s.toml", "--root", "root", "--json"])
}

/// Checks the exit code and the outcome, and gives the phases that ran and the last line.
async fn ends(run: Running, code: i32, outcome: &str) -> (String, Value) {
    let finished = run.finish().await;
    _ = if code == 0 { finished.ok() } else { finished.failed(code) };
    let lines: Vec<Value> = run.stdout().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let last = lines.last().unwrap().clone();
    assert_eq!(last["outcome"], outcome, "{last}");
    (lines.iter().filter_map(|line| line["phase"].as_str()).collect::<Vec<_>>().join(" "), last)
}

fn exists(site: &Site, name: &str) -> bool {
    Path::new(&site.path(name)).symlink_metadata().is_ok()
}

#[tokio::test]
async fn every_example_passes_its_own_scenario() {
    let folders = std::fs::read_dir(repository().join("bundles")).unwrap().map(|entry| entry.unwrap().path());
    let files: Vec<_> = folders.filter(|path| path.is_dir()).map(|path| path.join("scenario.toml")).collect();
    let run = Running::spawn(site().command(&["verify", "--json"]).args(&files));
    assert_eq!(ends(run, 0, "passed").await.1["passed"], 5);
}

#[tokio::test]
async fn phases_run_in_order_with_their_variables_and_leave_nothing() {
    let hooks = ["install", "reset", "setup", "cleanup"]
        .map(|name| format!("{name} = ['sh', '-c', 'echo {name} $port >> trace; touch ${{ROOT}}/{name}']\n"));
    let site = with_scenario(&format!(
        r#"env = {{ API = "port ${{port}}" }}
[hooks]
{}
[[services]]
command = ["sh", "-c", "setsid sleep 100 & echo listening on 4242; wait"]
ready = 'listening on (?<port>\d+)'
[[steps]]
call = "env"
expect = {{ env = {{ API = "port ${{port}}" }} }}
[[steps]]
call = "publish"
args = {{ event = "made", data = {{ n = 1, more = 2 }} }}
expect_events = [{{ event = "made", data = {{ n = 1.0 }} }}]
[[steps]]
call = "raw"
args = {{ error = {{ code = 1, message = "out of stock" }} }}
expect_error = "of stock"
expect_events = []"#,
        hooks.concat()
    ))
    .await;
    site.write("root/reset", "was here before");
    assert_eq!(ends(start(&site), 0, "passed").await.0, "prerequisites install reset launch setup steps cleanup");
    assert_eq!(std::fs::read_to_string(site.path("trace")).unwrap(), "install\nreset\nsetup 4242\ncleanup 4242\n");
    assert_eq!(
        ["install", "reset", "setup", "cleanup"].map(|name| exists(&site, &format!("root/{name}"))),
        [false, true, false, false]
    );
    assert_eq!(site.inhabitants(), [0; 0]);
}

#[tokio::test]
async fn only_an_expectation_that_did_not_hold_is_failed_and_it_shows_a_diff() {
    for (step, diff) in [
        ("call = 'echo'\nargs = { price = 13 }\nexpect = { price = 12 }", "- reply.price: 12\n+ reply.price: 13"),
        ("call = 'echo'\nexpect_error = 'no stock'", "- error: …no stock…\n+ error: (none"),
        ("call = 'raw'\nargs = { error = { message = 'a <b> & c' } }", "+ error: a <b> & c"),
        ("call = 'echo'\nexpect_events = [{ event = 'made' }]", "+ events[0]: (absent"),
        ("call = 'ecko'", "has no tool"),
    ] {
        let site = with_scenario(&format!("{ECHO}[[steps]]\n{step}\n{ECHO}")).await;
        let (phases, last) = ends(site.spawn(&["verify", "s.toml", "--json", "--junit", "out.xml"]), 1, "failed").await;
        assert_eq!(phases, "prerequisites launch steps cleanup");
        assert_says(last["message"].as_str().unwrap(), &["step 2", diff]);
        let read = "import xml.etree.ElementTree as x; print([[part.tag for part in case] for case in x.parse('out.xml').iter('testcase')])";
        let cases =
            Running::spawn(site.program(repository().join("target/tools/python/bin/python")).args(["-c", read]));
        assert_eq!(cases.finish().await.ok().trim(), "[[], ['failure'], ['skipped']]");
    }
}

#[tokio::test]
async fn a_missing_prerequisite_blocks_with_nothing_installed() {
    for (needed, named) in [
        ("os = 'plan9'", "plan9"),
        ("arch = 'vax'", "vax"),
        ("commands = ['sh', 'jq9']", "jq9"),
        ("env = ['SHOP_KEY']", "SHOP_KEY"),
    ] {
        let site =
            with_scenario(&format!("[requires]\n{needed}\n[hooks]\ninstall = ['touch', 'installed']\n{ECHO}")).await;
        let (phases, last) = ends(start(&site), 3, "blocked").await;
        assert_says(last.to_string(), &[named]);
        assert!(phases == "prerequisites" && !exists(&site, "installed"));
    }
}

#[tokio::test]
async fn any_other_trouble_interrupts_and_is_cleaned_up() {
    let wrong = "[[steps]]\ncall = 'sleep'\nargs = { ms = 500 }\nexpect = { version = 'other' }\n";
    for (rest, phases, cause) in [
        (format!("[hooks]\ninstall = ['sh', '-c', 'echo error: no disk >&2; exit 9']\n{ECHO}"), "install", "no disk"),
        (
            format!("[hooks]\nreset = ['sleep', '100']\n[timeouts]\nreset = '200ms'\n{ECHO}"),
            "reset",
            "not done in 200ms",
        ),
        (format!("args = ['--say', 'error: no key', '--exit', '1']\n{ECHO}"), "launch", "no key"),
        (format!("[[services]]\ncommand = ['false']\nready = 'up'\n{ECHO}"), "launch", "the service false"),
        (
            format!("[[services]]\ncommand = ['sh', '-c', 'echo up; sleep 0.2']\nready = 'up'\n{wrong}"),
            "launch steps",
            "the service sh exited",
        ),
        (format!("call_timeout = '100ms'\n{HOLD}expect_error = 'answer'"), "launch steps", "did not answer"),
        (format!("[timeouts]\nsteps = '100ms'\n{HOLD}"), "launch steps", "not done in 100ms"),
        ("[[steps]]\ncall = 'crash'\nargs = { stderr = 'error: boom' }".to_owned(), "launch steps", "boom"),
    ] {
        let site = with_scenario(&rest).await;
        let (ran, last) = ends(start(&site), 4, "interrupted").await;
        assert_eq!((ran, &last["dirty"]), (format!("prerequisites {phases} cleanup"), &json!(false)));
        assert_says(last.to_string(), &[cause]);
        assert_eq!(site.inhabitants(), [0; 0]);
    }
}

#[tokio::test]
async fn an_interrupt_cancels_and_still_cleans_up_while_a_second_run_is_locked_out() {
    let site =
        with_scenario(&format!("[hooks]\nsetup = ['mkdir', '${{ROOT}}/made']\ncleanup = ['touch', 'cleaned']\n{HOLD}"))
            .await;
    let run = start(&site);
    site.journal("bundle").await_calls("hold", 1).await;
    assert_says(ends(start(&site), 3, "blocked").await.1.to_string(), &["locked", &run.process().pid().to_string()]);
    site.cli(&["verify", "--reset", "root"]).await.failed(3);
    assert!(exists(&site, "root/made"));
    run.process().signal(Signal::INT);
    assert_eq!(ends(run, 130, "cancelled").await.0, "prerequisites launch setup steps cleanup");
    assert!(exists(&site, "cleaned") && !exists(&site, "root/made") && site.inhabitants().is_empty());
}

#[tokio::test]
async fn a_killed_run_leaves_the_root_dirty_until_a_reset_has_ended_and_removed_what_it_left() {
    let site =
        with_scenario(&format!("args = ['--descend', 'daemon']\n[hooks]\nsetup = ['mkdir', '${{ROOT}}/made']\n{HOLD}"))
            .await;
    let run = start(&site);
    site.journal("bundle").await_calls("hold", 1).await;
    let keeper = mesh_testkit::Process::living(&site.journal("bundle").entries("start")[0]["pid"]).parent();
    run.process().freeze().await;
    keeper.signal(Signal::KILL);
    run.end(Signal::KILL).await;
    eventually("the daemon alone survives", async || site.inhabitants().len() == 1).await;

    site.write("s.toml", format!("[bundle]\ncommand = './bundle'\n{ECHO}"));
    assert_says(ends(start(&site), 3, "blocked").await.1.to_string(), &["dirty", "--reset"]);
    site.cli(&["verify", "--reset", "root"]).await.ok();
    assert!(!exists(&site, "root/made") && site.inhabitants().is_empty());
    ends(start(&site), 0, "passed").await;
    site.write("root/.mesh-verify/paths.json", "{ torn");
    assert_says(ends(start(&site), 3, "blocked").await.1.to_string(), &["cannot be read"]);
    site.cli(&["verify", "--reset", "root"]).await.failed(3);
}

#[tokio::test]
async fn a_cleanup_that_cannot_finish_leaves_the_root_dirty_and_touches_nothing_outside() {
    let escape = "setup = ['sh', '-c', 'rmdir ${ROOT}/data; ln -s ../outside ${ROOT}/data; : ${ROOT}/data/precious ${ROOT}/../s.toml']";
    for (hook, cause) in [
        ("cleanup = ['false']", "exited (1)"),
        ("cleanup = ['sleep', '100']\n[timeouts]\ncleanup = '1s'", "not done in 1s"),
        (escape, "left alone"),
    ] {
        let site = with_scenario(&format!("[hooks]\n{hook}\n{ECHO}")).await;
        site.write("outside/precious", "");
        std::fs::create_dir(site.path("root/data")).unwrap();
        let (_, last) = ends(start(&site), 4, "interrupted").await;
        assert_says(last.to_string(), &[cause, r#""dirty":true"#]);
        ends(start(&site), 3, "blocked").await;
        assert!(exists(&site, "outside/precious") && exists(&site, "s.toml"));
        eventually("nothing runs", async || site.inhabitants().is_empty()).await;
    }
}

#[tokio::test]
async fn the_home_folder_and_its_ancestors_are_refused_marked_or_not_and_so_is_an_unmarked_folder() {
    let site = with_scenario(&format!("[hooks]\ninstall = ['touch', 'installed']\n{ECHO}")).await;
    site.cli(&["verify", "--init-root", "root/users/ann"]).await.ok();
    let site = site.clone().env("HOME", site.path("root/users/ann"));
    for folder in ["root/users/ann", "root/users", "root"] {
        assert_says(
            ends(site.spawn(&["verify", "s.toml", "--json", "--root", folder]), 3, "blocked").await.1.to_string(),
            &["home folder"],
        );
        assert_says(site.cli(&["verify", "--init-root", folder]).await.failed(3), &["home folder"]);
        site.cli(&["verify", "--reset", folder]).await.failed(3);
    }
    site.write("plain/file", "");
    assert_says(
        ends(site.spawn(&["verify", "s.toml", "--json", "--root", "plain"]), 3, "blocked").await.1.to_string(),
        &["--init-root"],
    );
    assert!(!exists(&site, "installed") && !exists(&site, "root/users/.mesh-verify"));
}

#[tokio::test]
async fn a_bad_scenario_is_named_and_nothing_runs_while_a_saved_one_reads_the_same() {
    let site = site();
    let good = format!("[bundle]\ncommand = '{}'\n{ECHO}", puppet());
    site.write("good.toml", format!("\u{feff}{}", good.replace('\n', "\r\n")));
    assert_says(site.cli(&["verify", "good.toml"]).await.ok(), &["ok     launch", "passed: good.toml"]);
    for (bad, named) in [
        (good.replace("expect", "expekt"), "expekt"),
        (good.replace("command", "comand"), "comand"),
        (good.replace(ECHO, ""), "no [[steps]]"),
    ] {
        site.write("bad.toml", bad);
        let run = site.spawn(&["verify", "good.toml", "bad.toml"]);
        assert_says(run.finish().await.failed(2), &["bad.toml", named]);
        assert_eq!(run.stdout(), "");
    }
}
