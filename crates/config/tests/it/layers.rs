//! Flags over the environment over the file.

use mesh_config::{Source, Watch};

use crate::{Site, assert_mentions, variables};

#[test]
fn flags_beat_the_environment_which_beats_the_file() {
    let url = |variables: &[(&str, &str)], flag: Option<&str>| {
        let site = Site::new(variables);
        let source = Source { bus_url: flag.map(Into::into), ..site.write("m.toml", "bus.url = 'file'") };
        source.load_in(&site.env).unwrap().bus.urls.join(" ")
    };
    let both = [("NATS_URL", "nats"), ("MESH_TOOLS_BUS__URL", "a,b")];
    assert_eq!(url(&[("NATS_URL", ""), ("MESH_TOOLS_BUS__URL", "")], None), "file");
    assert_eq!(url(&both[..1], None), "nats");
    assert_eq!(url(&both, None), "a b");
    assert_eq!(url(&both, Some("flag")), "flag");
}

#[test]
fn the_environment_reaches_any_key_of_any_module() {
    let site = Site::new(&[
        ("MESH_TOOLS_MODULES__MY_SHOP__CALL_TIMEOUT", "2s"),
        ("MESH_TOOLS_MODULES__MY_SHOP__SEATS", "a, b"),
        ("MESH_TOOLS_MODULES__MY_SHOP__WATCH", "false"),
        ("MESH_TOOLS_MODULES__MY_SHOP__ENV__Mode", "010"),
        ("MESH_TOOLS_MODULES__MY_SHOP__LIMITS__MEMORY", "1MiB"),
        ("MESH_TOOLS_MODULES__MY_SHOP__TOOLS__GET_SUM__CALL_TIMEOUT", "3s"),
        ("MESH_TOOLS_MODULES__NEW__COMMAND", "/opt/new"),
        ("MESH_TOOLS_MODULES__NEW__ARGS", "-v,1"),
    ]);
    site.write("shop.toml", "[modules.My-Shop]\ncommand = 'x'\ntools.get-sum.call_timeout = '9s'");
    let config = site.load("m.toml", "include = 'shop.toml'");
    let shop = &config.modules["My-Shop"];
    assert_eq!((shop.call_timeout.as_secs(), shop.timeout_of("get-sum").as_secs()), (2, 3));
    assert_eq!((shop.seats.join(" "), &shop.watch, shop.limits.memory), ("a b".into(), &Watch::Off, Some(1 << 20)));
    assert!(variables(&site.launch(&config, "My-Shop")).contains(&"Mode=010".into()));
    assert_eq!(site.launch(&config, "new").args, ["-v", "1"]);
}

#[test]
fn an_inline_command_is_literal_and_takes_overrides() {
    let site = Site::new(&[("MESH_TOOLS_MODULES__SHOP__REPLICAS", "3"), ("MESH_TOOLS_NODE", "beta")]);
    let argv = ["./run", "${HOME}", "~", "$${"].map(String::from).to_vec();
    let config =
        Source { inline: Some(("shop".into(), argv.clone())), ..Source::default() }.load_in(&site.env).unwrap();
    let invocation = site.launch(&config, "shop");
    assert_eq!(invocation.program, std::env::current_dir().unwrap().join("run"));
    assert_eq!(invocation.args, ["${HOME}", "~", "$${"]);
    assert_eq!((config.node.as_str(), config.modules["shop"].replicas), ("beta", 3));
}

#[test]
fn a_variable_that_is_no_key_does_not_stop_a_node() {
    let site = Site::new(&[
        ("MESH_TOOLS_SERVICE_HOST", "10.0.0.1"),
        ("MESH_TOOLS_BUS", "x"),
        ("MESH_TOOLS_BUS__ULR", "x"),
        ("MESH_TOOLS_MODULES__GONE__REPLICAS", "2"),
    ]);
    let notes = site.load("m.toml", "#").notes;
    assert_eq!(notes.len(), 2);
    assert_mentions(&notes.join("\n"), &["MESH_TOOLS_BUS__ULR", "MESH_TOOLS_MODULES__GONE__REPLICAS"]);
}

#[test]
fn a_bad_value_is_blamed_on_its_variable() {
    let refusal = Site::new(&[("MESH_TOOLS_SHUTDOWN_TIMEOUT", "soon")]).refusal("m.toml", "shutdown_timeout = '1s'");
    assert!(refusal.starts_with("MESH_TOOLS_SHUTDOWN_TIMEOUT: shutdown_timeout: "), "{refusal}");
}

#[test]
fn the_state_folder_is_ours_then_the_files_then_systemds_then_xdgs() {
    let all = [("MESH_TOOLS_STATE_DIR", "/own"), ("STATE_DIRECTORY", "/unit:/second"), ("XDG_STATE_HOME", "/xdg")];
    let dir = |from: usize, text| Site::new(&all[from..]).load("m.toml", text).state_dir.display().to_string();
    let file = "state_dir = '/file'";
    assert_eq!([dir(0, file), dir(1, file), dir(1, "#"), dir(2, "#")], ["/own", "/file", "/unit", "/xdg/mesh-tools"]);
}
