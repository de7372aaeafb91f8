//! The keys for probation and health calls, and settings that are stored with a version.

use std::sync::Arc;
use std::time::Duration;

use mesh_config::{Definition, ModuleConfig};

use crate::{Site, assert_mentions};

#[test]
fn a_health_call_reads_the_same_in_every_format_and_its_arguments_stay_as_they_are() {
    let files = [
        (
            "a.toml",
            "[modules.shop]\ncommand = 'x'\nhealth = { tool = 'ping', args = { maxAge = 5, 'a.b' = ['${X}'] } }",
        ),
        ("a.yaml", "modules:\n  shop:\n    command: x\n    health: {tool: ping, args: {maxAge: 5, a.b: ['${X}']}}"),
        (
            "a.json",
            r#"{"modules": {"shop": {"command": "x", "health": {"tool": "ping", "args": {"maxAge": 5, "a.b": ["${X}"]}}}}}"#,
        ),
    ];
    for (name, text) in files {
        let config = Site::new(&[]).load(name, text);
        let health = config.modules["shop"].health.as_ref().unwrap();
        assert_eq!((health.tool.as_str(), health.every, health.failures), ("ping", Duration::from_secs(30), 3));

        let args: serde_json::Value = serde_json::from_str(&health.args).unwrap();
        assert_eq!(args, serde_json::json!({"maxAge": 5, "a.b": ["${X}"]}), "{name}");
    }
}

#[test]
fn mistakes_name_their_key() {
    let mistakes = [
        ("health = {}", "health.tool"),
        ("health = { tool = 'a', failures = 0 }", "health.failures"),
        ("health = { tool = 'a', every = '0s' }", "health.every"),
        ("health = { tool = 'a', args = [1] }", "health.args"),
        ("health = { tool = 'a', evry = '1s' }", "every"),
        ("health.tool = 'cron.tick'\nexclusive_seats = ['cron']", "exclusive seat cron"),
        ("probation = 'soon'", "probation"),
    ];
    for (keys, named) in mistakes {
        assert_mentions(&Site::new(&[]).refusal("a.toml", &format!("[modules.shop]\ncommand = 'x'\n{keys}")), &[named]);
    }
}

fn shop(site: &Site, keys: &str) -> Arc<ModuleConfig> {
    site.load("a.toml", &format!("[modules.shop]\n{keys}")).modules.remove("shop").unwrap()
}

fn stored(module: &ModuleConfig) -> Definition {
    serde_json::from_str(&serde_json::to_string(&module.definition()).unwrap()).unwrap()
}

#[test]
fn an_earlier_version_is_started_as_it_was_and_confined_as_the_module_is_now() {
    let site = Site::new(&[]);
    let old_start = "command = 'bin/run'\nargs = ['1.4']\ncwd = 'v1'\nready = 'up'\nenv.MODE = 'fast'\n";
    let confinement = "deny = ['drop']\nuser = 'shop'\nsandbox.read = ['data']\nverify = 's.toml'\ninherit_env = false\n\
                       isolate = 'caller'\npublish = ['a.b']\nhealth = { tool = 'ping', args = { n = 1 } }\n";

    let old = shop(&site, &format!("{old_start}env.API_KEY = 'first'\nreplicas = 2"));
    let new = shop(&site, &format!("command = 'other'\nenv_file = 'e'\nenv.API_KEY = 'second'\n{confinement}"));
    let expected = shop(&site, &format!("{old_start}env.API_KEY = 'second'\n{confinement}"));
    assert_eq!(new.earlier(&stored(&old)).unwrap(), *expected);
    assert_eq!(expected.definition().identity(), old.definition().identity());
    assert_ne!(new.definition().identity(), old.definition().identity());

    // The process that has read a secret still knows it.
    let bare = shop(&site, "command = 'other'\nreplicas = 2");
    assert_eq!(bare.earlier(&old.definition()).unwrap(), *old);
    assert_mentions(&bare.earlier(&stored(&old)).unwrap_err().to_string(), &["env.API_KEY was not kept"]);

    let elsewhere = shop(&Site::new(&[]), "command = 'other'");
    assert_mentions(&elsewhere.earlier(&old.definition()).unwrap_err().to_string(), &["another folder"]);
}

#[test]
fn no_secret_is_stored_however_it_is_written() {
    let variables = [
        "API_TOKEN = 'hunter22'",
        "API_TOKEN = '${UNSET:-hunter22}'",
        "DB_PASSWORD = 'hunter22-${USER:-x}'",
        "DB = 'postgres://me:hunter22@${HOST:-db}/x'",
        "DB = 'mongodb://me:hunter22@a:1,b:2/x'",
        "DB = 'host=db password=hunter22'",
        "DB = 'Server=db;Pwd=hunter22'",
        "HOOK = 'https://example.com/?api_key=hunter22'",
    ];
    let remote = [
        "headers.Cookie = 'id=hunter22'",
        "headers.X-Auth = 'hunter22'",
        "headers.X-Tenant = 'hunter22-hunter22'",
        "oauth = { client_id = 'a', client_secret = 'hunter22' }",
    ];
    let urls = [
        "https://example.com/?k=hunter22",
        "https://hunter22@example.com/",
        "https://example.com/hunter22-hunter22/mcp",
    ];

    let variables = variables.map(|variable| format!("command = 'x'\nenv.{variable}"));
    let remote = remote.map(|key| format!("url = 'https://example.com/'\n{key}"));
    for keys in variables.into_iter().chain(remote).chain(urls.map(|url| format!("url = '{url}'"))) {
        let module = shop(&Site::new(&[]), &keys);
        let text = serde_json::to_string(&module.definition()).unwrap();
        assert!(!text.contains("hunter22"), "{text}");
        assert_eq!(module.earlier(&stored(&module)).unwrap(), *module, "{keys}");
    }
}

#[test]
fn the_text_that_stored_ids_are_made_of_stays_as_it_is() {
    let site = Site::new(&[]);
    let module = shop(&site, "env = { MODE = 'fast', API_KEY = 'x' }\nargs = ['1.4']\ncommand = 'run'\nreplicas = 2");
    let folder = serde_json::json!(site.dir.path());
    let table = r#"{"args":["1.4"],"command":"run","env":{"MODE":"fast"}}"#;
    assert_eq!(module.definition().identity(), format!(r#"[{folder},{table},[],{{}},[["env","API_KEY"]],null]"#));
}
