//! `[callers]`, access rules, `isolate` and `[audit]`.

use crate::{Site, assert_mentions};

const SHOP: &str = "[modules.shop]\ncommand = 'shop'\n";

#[test]
fn a_mistake_in_a_rule_is_named_and_never_read_as_a_grant() {
    let site = Site::new(&[]);
    for (keys, words) in [
        ("tools = ['a']", ["access[0].callers", "is missing"]),
        ("callers = ['groups:ops']", ["callers[0]", "group:NAME"]),
        ("callers = 'ann, bob'", ["callers[0]", "not a caller's name"]),
        ("callers = ['*']\ntool = ['a']", ["access[0].tool", "did you mean `tools`"]),
        ("callers = ['*']\nwhen = 'arg.n < 1'", ["`arg`", "caller, groups, tool, args, annotations"]),
        ("callers = ['*']\nwhen = 'tool == refund'", ["`refund`", "quotes"]),
        ("callers = ['*']\nwhen = 'tool = 1'", ["access[0].when", "no CEL"]),
        ("callers = ['*']\nwhen = ''", ["access[0].when", "no CEL"]),
        ("callers = ['*']\nwhen = 'tool == “a”'", ["access[0].when", "no CEL"]),
        ("callers = ['*']\nrate = '60'", ["access[0].rate", "60/1m"]),
        ("callers = ['*']\nrate = '0/1m'", ["access[0].rate", "60/1m"]),
    ] {
        assert_mentions(&site.refusal("mesh.toml", &format!("{SHOP}[[modules.shop.access]]\n{keys}")), &words);
    }

    assert_mentions(&site.refusal("mesh.toml", &format!("{SHOP}access = []")), &["would let everyone call"]);
    let yaml = "modules:\n  shop:\n    command: shop\n    access:\n";
    assert_mentions(&site.refusal("mesh.yaml", yaml), &["would let everyone call"]);
    let emptied = format!("{yaml}      - callers: ['*']\n        tools:\n");
    assert_mentions(&site.refusal("mesh.yaml", &emptied), &["access[0].tools", "has no value"]);
}

#[test]
fn no_condition_makes_the_parser_panic() {
    let site = Site::new(&[]);
    let pieces =
        ["args", ".", "a", "(", ")", "[", "]", "{", "}", ":", ",", "?", "'", "\\", "-", "1", "&&", "has", ".all(", "é"];
    let mut random = fastrand::Rng::with_seed(1);
    let made_up = (0..300).map(|_| (0..random.usize(1..8)).map(|_| pieces[random.usize(..pieces.len())]).collect());
    let deep = ["(", "[", "!", "1+", "a."].map(|piece| piece.repeat(2000) + "1");

    let mut loaded = 0;
    for when in made_up.chain(deep) {
        let rule = serde_json::json!({"callers": "*", "when": when});
        let file = serde_json::json!({"modules": {"shop": {"command": "shop", "access": [rule]}}});
        loaded += usize::from(site.write("mesh.json", &file.to_string()).load_in(&site.env).is_ok());
    }
    assert!((1..100).contains(&loaded), "{loaded}");
}

#[test]
fn rules_are_no_part_of_a_modules_settings() {
    let site = Site::new(&[("MESH_TOOLS_CALLERS__GROUPS__ON_CALL", "cy,dee")]);
    let plain = site.load("mesh.toml", SHOP);
    let groups = "callers.groups = { on-call = ['ann'], ops = 'cy' }\n";
    let ruled = site.load("mesh.toml", &format!("{groups}{SHOP}access = [{{ callers = '*', rate = '5/s' }}]"));

    assert_eq!(plain.modules, ruled.modules);
    assert_eq!(ruled.callers.groups_of("cy"), ["on-call", "ops"]);
    assert!(ruled.callers.groups_of("ann").is_empty() && ruled.callers.is_delegate("gateway"));
}

#[test]
fn the_callers_name_needs_isolate_and_is_node_until_there_is_one() {
    let site = Site::new(&[]);
    for (keys, words) in [
        ("args = ['${caller}']", ["shop.args", "needs isolate"]),
        ("sandbox.write = ['/srv/${caller}']", ["shop.sandbox", "${caller}"]),
        ("max_children = 3", ["max_children", "needs `isolate`"]),
        ("isolate = 'user'", ["shop.isolate", "caller or session"]),
        ("isolate = 'caller'\nreplicas = 2", ["shop.replicas", "must be 1"]),
    ] {
        assert_mentions(&site.refusal("mesh.toml", &format!("{SHOP}{keys}")), &words);
    }
    let in_command = site.refusal("mesh.toml", "[modules.shop]\ncommand = '/opt/${caller}'\nisolate = 'caller'");
    assert_mentions(&in_command, &["shop.command", "same program"]);

    let config = site.load("mesh.toml", &format!("{SHOP}isolate = 'caller'\nargs = ['${{caller}}']"));
    assert_eq!(site.launch(&config, "shop").args, ["_node"]);
    let anns = config.modules["shop"].for_caller("ann").invocation_in("alpha", &site.env).unwrap();
    assert_eq!((anns.args, anns.secrets), (vec!["ann".into()], Vec::new()));

    // It was an ordinary variable before there was `isolate`.
    let site = Site::new(&[("caller", "me")]);
    assert_eq!(site.launch(&site.load("mesh.toml", &format!("{SHOP}args = ['${{caller}}']")), "shop").args, ["me"]);
}

#[test]
fn the_audit_log_needs_a_place_and_anonymous_is_no_delegate() {
    let site = Site::new(&[]);
    assert_mentions(&site.refusal("mesh.toml", "audit.arguments = true"), &["`file`, a `stream` or both"]);
    assert_mentions(&site.refusal("mesh.toml", "callers.delegates = ['anonymous']"), &["callers.delegates[0]"]);
}
