//! The keys for probation and health calls, and settings that are stored with a version.

use std::time::Duration;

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

#[test]
fn stored_settings_are_read_again_as_they_were_and_hold_no_secret() {
    let site = Site::new(&[]);
    let secrets = "env = { API_KEY = 'hunter22', DB = 'pg://me:hunter22@db', MODE = 'fast' }\nbus.token = 'hunter22'";
    let old = format!(
        "seat_lease = '9s'\n[modules.shop]\ncommand = 'bin/run'\nargs = ['1.4']\nreplicas = 2\nwatch = ['lib']\n\
         sandbox.read = ['data']\nprobation = '1m'\nhealth.tool = 'ping'\n{secrets}\n[[modules.shop.on]]\nevent = 'a.b'\ntool = 'c'"
    );
    let old = site.load("a.toml", &old).modules.remove("shop").unwrap();
    let stored = serde_json::to_string(&old.definition()).unwrap();
    assert!(stored.contains("fast") && !stored.contains("hunter22"), "{stored}");
    let stored = serde_json::from_str(&stored).unwrap();

    let new = site.load("a.toml", &format!("[modules.shop]\ncommand = 'other'\n{secrets}"));
    assert_eq!(new.modules["shop"].earlier(&stored).unwrap(), *old);

    let bare = site.load("a.toml", "[modules.shop]\ncommand = 'other'");
    assert_mentions(&bare.modules["shop"].earlier(&stored).unwrap_err().to_string(), &["was not kept"]);
}
