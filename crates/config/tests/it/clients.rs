//! The files of MCP clients, as they are.

mod continue_dev;
mod gemini;
mod goose;
mod opencode;
mod remote;
mod slips;
mod timeouts;
mod zed;

use mesh_config::Config;
use serde_json::json;

use crate::{Site, assert_mentions, variables};

fn names(config: &Config) -> Vec<&str> {
    config.modules.keys().map(String::as_str).collect()
}

/// Those of `tools` that the module exposes.
fn exposed<'a>(config: &Config, module: &str, tools: &[&'a str]) -> Vec<&'a str> {
    tools.iter().copied().filter(|tool| config.modules[module].exposes(tool)).collect()
}

#[track_caller]
fn assert_skipped(config: &Config, server: &str, reason: &str) {
    let skipped = format!("{server:?} is skipped: ");
    let says_why = |note: &String| note.split_once(&skipped).is_some_and(|(_, why)| why.contains(reason));
    assert!(config.notes.iter().any(says_why), "{server} is not skipped for {reason:?}: {:#?}", config.notes);
    assert!(!config.modules.contains_key(server));
}

#[test]
fn an_mcp_servers_file_runs_what_it_can_and_names_the_rest() {
    let site = Site::new(&[("TOKEN", "t"), ("OTHER", "o")]);
    let config = site.load(
        "claude_desktop_config.json",
        r#"{"globalShortcut": "", "mcpServers": {
            "my files": {"command": "npx", "args": ["~/Desktop"], "env": {"A": "${TOKEN}", "PORT": 80}, "autoApprove": []},
            "my-files": {"type": "stdio", "command": "x", "env": null},
            "off": {"command": "x", "disabled": true},
            "remote": {"url": "https://example.com/mcp?key=hunter2"},
            "broken": {"args": []}
        }}"#,
    );
    assert_eq!(config.modules.keys().collect::<Vec<_>>(), ["my-files", "my-files-2"]);
    let invocation = site.launch(&config, "my-files-2");
    assert_eq!(invocation.args, ["/home/me/Desktop"]);
    assert_eq!(variables(&invocation), ["A=t", "HOME=/home/me", "PATH=/bin", "PORT=80"]);
    assert_eq!(config.modules["my-files"].handshake_timeout.as_secs(), 120);
    let notes = config.notes.join("\n");
    assert_mentions(&notes, &["\"my files\" is served as my-files-2", "\"off\"", "\"remote\"", "broken.command"]);
    assert!(!notes.contains("hunter2"));
}

#[test]
fn a_vs_code_file_starts_at_its_workspace() {
    let site = Site::new(&[("TOKEN", "t")]);
    site.write(".env", "B=b");
    let config = site.load(
        ".vscode/mcp.json",
        r#"{ // servers
            "inputs": [{"id": "key"}],
            "servers": {
                "a": {"command": "bin/run", "args": ["${workspaceFolder}${/}x", "${userHome}",], /* c */
                      "env": {"A": "${env:TOKEN}"}, "envFile": "${workspaceFolder}/.env"},
                "asks": {"command": "x", "env": {"K": "${input:key}"}},
            },
        }"#,
    );
    let invocation = site.launch(&config, "a");
    assert_eq!(variables(&invocation), ["A=t", "B=b", "HOME=/home/me", "PATH=/bin"]);
    assert_eq!((invocation.program, invocation.cwd), (site.path("bin/run").into(), site.path("")));
    assert_eq!(invocation.args, [site.path("x").into_os_string(), "/home/me".into()]);
    assert_mentions(&config.notes.concat(), &["\"asks\"", "${input:key}"]);
    let settings = site.load("settings.json", r#"{"editor.tabSize": 2, "mcp": {"servers": {"b": {"command": "x"}}}}"#);
    assert!(settings.modules.contains_key("b"));
}

#[test]
fn a_codex_file_keeps_its_limits_and_filters() {
    let site = Site::new(&[("TOKEN", "t"), ("OTHER", "o")]);
    let config = site.load(
        "config.toml",
        "model = 'any'
        [mcp_servers.a]
        command = './run'
        cwd = '/srv'
        env_vars = ['TOKEN']
        startup_timeout_sec = 20
        tool_timeout_sec = 1.5
        enabled_tools = ['read', 'write']
        disabled_tools = ['write']
        [mcp_servers.off]
        command = 'x'
        enabled = false",
    );
    let (a, invocation) = (&config.modules["a"], site.launch(&config, "a"));
    assert_eq!((config.modules.len(), a.handshake_timeout.as_secs(), a.call_timeout.as_millis()), (1, 20, 1500));
    assert_eq!(["read", "write", "other"].map(|tool| a.exposes(tool)), [true, false, false]);
    assert_eq!(invocation.program, "/srv/run");
    assert_eq!(variables(&invocation), ["HOME=/home/me", "PATH=/bin", "TOKEN=t"]);
}

#[test]
fn our_keys_count_in_a_clients_file() {
    let config = Site::new(&[]).load("mcp.json", r#"{"bus": {"url": "nats://a"}, "mcpServers": {}}"#);
    assert_eq!(config.bus.urls, ["nats://a"]);
}

#[test]
fn names_with_the_same_stem_are_numbered_around_those_that_are_taken() {
    let text = r#"{"mcpServers": {"文": {"command": "x"}, "字": {"command": "x"}, "名": {"command": "x"},
        "server-2": {"command": "x"}}}"#;
    let config = Site::new(&[]).load("mcp.json", text);
    assert_eq!(config.modules.keys().collect::<Vec<_>>(), ["server", "server-2", "server-3", "server-4"]);
}

#[test]
fn a_server_that_vs_code_would_sandbox_is_never_run_without_one() {
    let config = Site::new(&[]).load(
        ".vscode/mcp.json",
        r#"{"servers": {
            "boxed": {"command": "x", "sandboxEnabled": true, "sandbox": {"network": {"allowedDomains": ["a"]}}},
            "unclear": {"command": "x", "sandboxEnabled": "strict"},
            "open": {"command": "x", "sandboxEnabled": false}
        }}"#,
    );
    assert_eq!(names(&config), ["open"]);
    assert_skipped(&config, "boxed", "sandboxEnabled");
    assert_skipped(&config, "unclear", "sandboxEnabled");
}

#[test]
fn every_list_of_tools_in_an_entry_is_honoured() {
    let site = Site::new(&[]);
    for (mut entry, expected) in [
        (json!({"disabledTools": ["a"], "disabled_tools": ["b"]}), &["c"][..]),
        (json!({"exclude_tools": ["a"], "blockedTools": "b"}), &["c"]),
        (json!({"enabledTools": ["a", "b"], "includeTools": ["b", "c"]}), &["b"]),
        (json!({"type": "local", "tools": ["a"]}), &["a"]),
        (json!({"tools": ["*"]}), &["a", "b", "c"]),
        (json!({"tools": []}), &[]),
        (json!({"tools": {"a": false, "b": {"enabled": false}, "c": {"approval_mode": "auto"}}}), &["c"]),
        (json!({"tools": [{"name": "a", "description": "only describes it"}]}), &["a", "b", "c"]),
        (json!({"disabledTools": ["*"], "autoApprove": ["a"]}), &["a", "b", "c"]),
    ] {
        entry["command"] = json!("x");
        let config = site.load("mcp.json", &json!({"mcpServers": {"s": entry}}).to_string());
        assert_eq!(exposed(&config, "s", &["a", "b", "c"]), expected, "{entry}");
        assert_eq!(config.notes.concat().contains("none is served"), expected.is_empty());
    }

    let config = site.load("mcp.json", r#"{"mcpServers": {"s": {"command": "x", "disabledTools": {"a": true}}}}"#);
    assert_skipped(&config, "s", "`disabledTools` must be a list");
}

#[test]
fn the_servers_may_be_the_top_level_keys() {
    let site = Site::new(&[]);
    let config = site.load(
        "plugin/.mcp.json",
        r#"{"db": {"command": "${CLAUDE_PLUGIN_ROOT}/run"}, "events": {"command": "x"},
            "remote": {"type": "http", "url": "https://example.com"}, "bus": {"url": "nats://a"}}"#,
    );
    assert_eq!(names(&config), ["db", "events"]);
    assert_eq!(site.launch(&config, "db").program, site.path("plugin/run"));
    assert_eq!(config.bus.urls, ["nats://a"]);
    assert_skipped(&config, "remote", "URL");

    site.write("more.json", r#"{"a": {"command": "x"}}"#);
    assert_eq!(names(&site.load("m.toml", "include = 'more.json'")), ["a"]);
}

#[test]
fn a_mistake_in_our_own_format_is_not_taken_for_a_clients_file() {
    let site = Site::new(&[]);
    assert_mentions(&site.refusal("m.toml", "[shop]\ncommand = 'x'"), &["shop: unknown key"]);
    assert_mentions(&site.refusal("m.json", r#"{"buss": {"url": "nats://a"}}"#), &["did you mean `bus`"]);
    assert_mentions(&site.refusal("m.json", r#"{"module": {"a": {"command": "x"}}}"#), &["did you mean `modules`"]);
    assert_mentions(&site.refusal("m.json", r#"{"modules": {}, "a": {"command": "x"}}"#), &["a: unknown key"]);
}

#[test]
fn a_second_clients_list_beside_a_common_one_is_named_and_not_read() {
    let text = r#"{"mcpServers": {"a": {"command": "x"}}, "context_servers": {"a": {"command": "y"}}}"#;
    let config = Site::new(&[]).load("mcp.json", text);
    assert_eq!(names(&config), ["a"]);
    assert_mentions(&config.notes.concat(), &["`context_servers` is not read"]);
}

#[test]
fn a_clients_entry_keeps_its_stored_identity() {
    let site = Site::new(&[("TOKEN", "t")]);
    let text = r#"{"mcpServers": {"a": {"command": "x", "env": {"K": "${TOKEN}"}, "disabledTools": ["w*"]}}}"#;
    let stored = [("env", r#"[["K","${TOKEN}"]]"#), ("inherit_env", "[]"), ("deny", r#"["w[*]"]"#)];
    for file in ["mcp.json", ".gemini/settings.json"] {
        assert_eq!(site.load(file, text).modules["a"].identity(), stored.map(|(key, text)| (key, text.to_owned())));
    }
}

#[test]
fn text_without_a_clients_references_arrives_as_written() {
    let pieces = ["$", "${", "$$", "{", "}", ":-", "A", "HOME", "env", "é", " ", "\\", "\"", "x~"];
    let (site, mut rng) = (Site::new(&[("A", "a")]), fastrand::Rng::with_seed(1));
    let noise = |_| (0..rng.usize(..8)).map(|_| rng.choice(pieces).unwrap()).collect::<String>();
    let mut args: Vec<_> = (0..2000).map(noise).collect();
    args.retain(|arg| !arg.contains("${{") && !arg.contains("{env:"));

    let command = [&["x".to_owned()], &args[..]].concat();
    for (file, text) in [
        ("zed.json", json!({"context_servers": {"s": {"command": "x", "args": args}}})),
        ("goose.yaml", json!({"extensions": {"s": {"cmd": "x", "args": args}}})),
        ("continue.yaml", json!({"mcpServers": [{"name": "s", "command": "x", "args": args}]})),
        ("opencode.json", json!({"mcp": {"s": {"command": command}}})),
    ] {
        let config = site.load(file, &text.to_string());
        assert_eq!(site.launch(&config, "s").args, args.iter().map(String::as_str).collect::<Vec<_>>(), "{file}");
    }
}

#[test]
fn whatever_an_entry_holds_it_is_served_or_skipped_by_name_and_its_neighbour_runs() {
    let keys: Vec<_> = "command cmd args env envs environment env_keys env_vars cwd envFile timeout type enabled url \
        tools includeTools available_tools settings uses connectionTimeout tool_timeout_sec"
        .split(' ')
        .collect();
    let values = json!([null, true, 0, -1, 1e300, "", "x y", "$A${", "{file:", "${{", [], [1, ["x"]], {}, {"path": 1}]);
    let (site, mut rng) = (Site::new(&[]), fastrand::Rng::with_seed(2));
    for _ in 0..300 {
        let mut odd = json!({"name": "odd", "command": "x"});
        for _ in 0..rng.usize(1..4) {
            odd[*rng.choice(&keys).unwrap()] = rng.choice(values.as_array().unwrap()).unwrap().clone();
        }

        let good = json!({"name": "good", "command": "x"});
        for (file, text) in [
            ("mcp.json", json!({"mcpServers": {"odd": odd, "good": good}})),
            ("gemini.json", json!({"mcpServers": {"odd": odd, "good": good}})),
            (".mcp.json", json!({"odd": odd, "good": good})),
            ("zed.json", json!({"context_servers": {"odd": odd, "good": good}})),
            ("goose.yaml", json!({"extensions": {"odd": odd, "good": {"cmd": "x"}}})),
            ("continue.yaml", json!({"mcpServers": [odd, good]})),
            ("opencode.json", json!({"mcp": {"odd": odd, "good": {"command": ["x"]}}})),
        ] {
            let config = site.load(file, &text.to_string());
            assert!(config.modules.contains_key("good"), "{text}");
            assert_ne!(
                config.modules.contains_key("odd"),
                config.notes.concat().contains("\"odd\" is skipped"),
                "{text}"
            );
        }
    }
}
