//! Where the programs that tests run are.

use serde_json::json;
use std::path::{Path, PathBuf};
use std::{env, ffi::OsString, process::Command, sync::LazyLock};

/// The root of the checkout.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// `PATH`, with what `scripts/tools` installs first.
pub fn search_path() -> OsString {
    let inherited = env::var_os("PATH").unwrap_or_default();
    env::join_paths([repository().join("target/tools/bin")].into_iter().chain(env::split_paths(&inherited))).unwrap()
}

/// A program on [`search_path`].
pub fn tool(name: &str) -> PathBuf {
    let found = env::split_paths(&search_path()).map(|folder| folder.join(name)).find(|path| path.is_file());
    found.unwrap_or_else(|| panic!("{name} is not installed: run ./dev setup"))
}

/// The puppet, built on first use: Cargo builds no other package's binary for a test.
pub fn puppet() -> &'static str {
    static BUILT: LazyLock<String> = LazyLock::new(|| {
        // A folder of its own, so that no other build replaces it under a running test.
        let target = repository().join("target/puppet");
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(repository()).args(["build", "--package", "mesh-puppet", "--target-dir"]).arg(&target);
        let built = cargo.output().unwrap();
        assert!(built.status.success(), "cannot build the puppet: {}", String::from_utf8_lossy(&built.stderr));
        target.join("debug/puppet").into_os_string().into_string().unwrap()
    });
    &BUILT
}

/// The TOML table of a module that the puppet serves with `flags`, keeping its [`Journal`](crate::Journal). `keys` are
/// more lines of the table.
pub fn module(name: &str, flags: &[&str], keys: &str) -> String {
    let journal = format!("${{HOME}}/{name}.journal");
    let args = json!([&["--journal", &journal], flags].concat());
    format!("[modules.{name}]\ncommand = {}\nargs = {args}\n{keys}\n", json!(puppet()))
}
