//! `new` and `inspect`: the commands for whoever writes a bundle.

use crate::{assert_says, site};
use mesh_testkit::{Bus, Running, json, puppet, repository, search_path};
use std::os::unix::fs::symlink;
use std::process::Command;

#[tokio::test]
async fn a_new_bundle_is_the_whole_example_and_does_the_call_that_it_suggests() {
    for (language, installed) in
        [("rust", "bin"), ("go", "bin"), ("python", ".venv"), ("node", "node_modules"), ("sh", "")]
    {
        let (site, example) = (site(), repository().join("bundles").join(language));
        let advice = site.cli(&["new", "mine", "--lang", language]).await.ok();
        let tracked =
            site.program("git").current_dir(&example).args(["-c", "safe.directory=*", "ls-files"]).output().unwrap();
        for file in String::from_utf8(tracked.stdout).unwrap().lines() {
            assert!(site.folder().join("mine").join(file).is_file(), "{language} lacks {file}");
        }
        // What `./setup` would install is there already, in the example.
        if !installed.is_empty() {
            symlink(example.join(installed), site.folder().join("mine").join(installed)).unwrap();
        }
        let suggested =
            advice.lines().find(|line| line.contains("inspect")).unwrap().replace("mesh-tools", crate::BINARY);
        let tried = Running::spawn(site.program("sh").args(["-c", &format!("cd mine && {suggested}")]));
        assert_says(tried.finish().await.ok(), &["event "]);
        assert_says(site.cli(&["new", "mine", "--lang", language]).await.failed(2), &["exists already"]);
    }
}

#[tokio::test]
async fn a_new_bundle_deploys_each_edit_of_its_source_and_can_be_rolled_back() {
    for (language, installed, source) in [
        ("python", ".venv", "server.py"),
        ("node", "node_modules", "server.js"),
        ("sh", "", "run"),
        ("go", "bin", "main.go"),
    ] {
        let (bus, site, example) = (Bus::start().await, site(), repository().join("bundles").join(language));
        let site = site.on(&bus);
        let advice = site.cli(&["new", "mine", "--lang", language]).await.ok();
        assert_says(advice, &["[modules.mine]", "probation = ", "serve --config mesh.toml"]);

        // The builds share the example's cache of modules, which is found by the real home folder.
        let mut rebuild = Command::new(site.path("mine/rebuild"));
        let rebuild = (language == "go").then(|| Running::spawn(rebuild.env("PATH", search_path())));
        if let Some(rebuild) = &rebuild {
            rebuild.await_stdout("built").await;
        } else if !installed.is_empty() {
            symlink(example.join(installed), site.folder().join("mine").join(installed)).unwrap();
        }
        let node = site.attach(site.spawn(&["serve", "--config", "mine/mesh.toml", "--node", "alpha"])).await;
        let first = node.await_state("mine", "ready").await["version"].take();

        let source = format!("mine/{source}");
        let text = std::fs::read_to_string(site.path(&source)).unwrap();
        site.executable(&source, text.replace(first.as_str().unwrap(), "7.7.7"));
        node.await_entry("mine", "runs the edit", |entry| entry["version"] == "7.7.7").await;
        assert_says(site.cli(&["versions", "mine"]).await.ok(), &["on probation"]);

        site.cli(&["rollback", "mine"]).await.ok();
        assert_eq!(node.entry("mine").await["version"], first, "{language}");
    }
}

#[tokio::test]
async fn inspect_runs_a_tool_and_shows_its_events_its_stderr_and_its_noise() {
    let site = site();
    let published = site
        .cli(&["inspect", "--call", "publish", "event=made", "data=7", "--", puppet(), "--say", "warming up"])
        .await;
    assert_says(published.ok(), &["event made 7"]);
    let noisy = site.spawn(&["inspect", "--call", "write", "stdout=oops", "stderr=hello", "--", puppet()]);
    noisy.finish().await.ok();
    assert_says(noisy.log(), &["no JSON-RPC message: oops", "hello"]);
    let crashed = site.cli(&["inspect", "--call", "crash", "stderr=error: no ink", "--", puppet()]).await;
    assert_says(crashed.failed(1), &["exited", "no ink"]);
}

#[tokio::test]
async fn inspect_names_each_mistake_in_a_tool_list() {
    let list = json!({"tools": [
        {"name": "two words", "inputSchema": {"type": "object"}},
        {"name": "bare"},
        {"name": "listy", "inputSchema": {"type": "array"}},
        {"name": "typo", "inputSchema": {"type": "object", "properties": {"n": {"type": "int"}}, "required": ["m"]}},
        {"name": "fine", "inputSchema": {"type": "object", "properties": {"n": {"type": ["integer", "null"]}}}},
    ]});
    let inspect = site().spawn(&["inspect", "--", puppet(), "--list", &list.to_string()]);
    inspect.finish().await.ok();
    assert_says(
        inspect.log(),
        &["two%20words", "\"bare\" has no inputSchema", "\"listy\" must have", "type \"int\"", "requires \"m\""],
    );
    assert!(!inspect.log().contains("fine"));
}
