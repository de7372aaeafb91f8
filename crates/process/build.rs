//! Compiles `keeper/` into a static program of a few KiB, which the library embeds.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=keeper");
    println!("cargo::rerun-if-changed=src/wire.rs");
    let cargo = |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"));
    let target = cargo("TARGET");
    assert!(
        cargo("CARGO_CFG_TARGET_OS") == "linux" && matches!(&*cargo("CARGO_CFG_TARGET_ARCH"), "x86_64" | "aarch64"),
        "mesh-process needs Linux on x86_64 or aarch64, not {target}"
    );

    // Under `cargo clippy` the wrapper is clippy's driver, so the keeper is linted with the rest.
    let wrapper = env::var("RUSTC_WORKSPACE_WRAPPER").ok().filter(|wrapper| !wrapper.is_empty());
    let mut rustc = Command::new(wrapper.clone().unwrap_or_else(|| cargo("RUSTC")));
    rustc.args(wrapper.map(|_| cargo("RUSTC")));
    rustc.args(["keeper/main.rs", "--crate-name=mesh_keeper", "--edition=2024", "--target", &target]);
    rustc.args(["-Copt-level=s", "-Cpanic=abort", "-Clto", "-Cstrip=symbols", "-Crelocation-model=static"]);
    rustc.args(["-Clink-arg=-nostartfiles", "-Clink-arg=-nostdlib", "-Clink-arg=-static"]);
    if target.contains("musl") {
        rustc.arg("-Clink-self-contained=no");
    }
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.arg("-o").arg(PathBuf::from(cargo("OUT_DIR")).join("mesh-keeper"));
    assert!(rustc.status().expect("cannot run rustc").success(), "cannot compile the keeper");
}
