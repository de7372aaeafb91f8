//! `new` and `inspect`: the commands for whoever writes a bundle.

use crate::{assert_says, site};
use mesh_testkit::{json, puppet, repository};
use std::os::unix::fs::symlink;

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
        let tried = mesh_testkit::Running::spawn(site.program("sh").args(["-c", &format!("cd mine && {suggested}")]));
        assert_says(tried.finish().await.ok(), &["event "]);
        assert_says(site.cli(&["new", "mine", "--lang", language]).await.failed(2), &["exists already"]);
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
