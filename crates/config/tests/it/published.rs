//! The example files, the manual and the schema agree with the loader.

use serde_json::Value;

use crate::Site;

const EXAMPLE: &str = include_str!("../../../../config/mesh-tools.toml");

#[test]
fn the_example_loads_as_shipped_and_with_every_line_in_use() {
    let site = Site::new(&[("STRAY", "1")]);
    assert_eq!(site.load("m.toml", EXAMPLE).warnings(), [""; 0]);
    site.write("shop.key", "k");
    let config = site.load("m.toml", &EXAMPLE.replace("\n# ", "\n"));
    assert_eq!((config.modules.len(), config.warnings().len()), (3, 0));
    for name in config.modules.keys() {
        assert!(!crate::variables(&site.launch(&config, name)).contains(&"STRAY=1".into()), "{name} inherits");
    }
}

#[test]
fn the_demo_loads_without_a_warning() {
    let config = Site::new(&[]).load("demo.toml", include_str!("../../../../config/demo.toml"));
    assert_eq!((config.modules.len(), config.warnings().len()), (5, 0));
}

#[test]
fn the_manual_has_every_key_of_the_schema_with_its_default() {
    fn check(table: &Value, manual: &str) -> usize {
        let mut keys = 0;
        for (name, key) in table["properties"].as_object().into_iter().flatten() {
            let default = key.get("default").map(|default| format!("| `{default}` |")).unwrap_or_default();
            let named = |cell: &str| ['`', '.'].iter().any(|before| cell.contains(&format!("{before}{name}`")));
            let documented = |row: &str| row.split('|').nth(1).is_some_and(named) && row.contains(&default);
            assert!(manual.lines().any(documented), "no row for {name} {default}");
            assert!(key["description"].is_string(), "{name}");
            let inner = [key, &key["additionalProperties"], &key["items"]];
            keys += 1 + inner.iter().map(|inner| check(inner, manual)).sum::<usize>();
        }
        keys
    }
    let pages = [include_str!("../../../../docs/configuration.md"), include_str!("../../../../docs/gateway-door.md")];
    assert!(check(&mesh_config::schema(), &pages.concat()) > 70);
}
