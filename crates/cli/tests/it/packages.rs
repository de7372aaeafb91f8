//! The release archive and the Debian package work away from the checkout, for a user who has nothing else.

use crate::editor::Desk;
use crate::gateway::{Session, said};
use crate::{BINARY, assert_says, site};
use mesh_testkit::{Running, Site, json, puppet, repository, tool};
use std::fs;
use std::path::Path;
use std::process::Command;

/// Runs a step of packaging, which may take longer than a [`Running`] is given.
fn run(command: &mut Command) -> String {
    let ended = command.current_dir(repository()).env("PATH", mesh_testkit::search_path()).output().unwrap();
    assert!(ended.status.success(), "{command:?}: {}", String::from_utf8_lossy(&ended.stderr));
    String::from_utf8(ended.stdout).unwrap()
}

/// A user whose `mesh-tools` is this program, and whose `PATH` leads to no nats-server.
fn user_of(program: &str) -> Desk {
    let site = Site::new(program);
    site.executable("shop", fs::read(puppet()).unwrap());
    site.write("mcp.json", json!({"mcpServers": {"shop": {"command": "./shop"}}}).to_string());
    Desk(site.clone().env("PATH", site.path("bin")))
}

/// A `mesh-tools` that runs `program` with this folder as `/usr/sbin`, and with nothing in `/usr/local/bin`.
fn with_system_folder(machine: &Site, program: &str, sbin: &str) -> String {
    fs::create_dir_all(sbin).unwrap();
    let (unshare, mount) = (tool("unshare").display().to_string(), tool("mount").display().to_string());
    let mounts = format!("{mount} --bind {sbin} /usr/sbin && {mount} -t tmpfs none /usr/local/bin");
    let inner = format!(r#"{mounts} && exec {program} "$@""#);
    machine.executable(
        "enter",
        format!("#!/bin/sh\nexec {unshare} --map-root-user --mount /bin/sh -c '{inner}' - \"$@\"\n"),
    )
}

/// Makes a call as an editor does, and returns the nats-server that carried it.
async fn call_through_an_editor(user: &Desk) -> String {
    let mut editor = Session::open(user, &["--config", "mcp.json", "--start"]).await;
    assert_eq!(said(&editor.call("shop__echo", json!({"n": 1})).await), json!({"n": 1}));

    let command_line = |pid: u32| fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    let command_lines: Vec<_> = user.node().descendants().into_iter().map(|child| command_line(child.pid())).collect();
    let mut programs = command_lines.iter().filter_map(|line| line.split('\0').next());
    programs.find(|program| program.ends_with("nats-server")).unwrap().to_owned()
}

#[tokio::test]
async fn the_archive_has_both_programs_and_their_licences_and_serves_a_call() {
    let machine = site();
    let archive = run(Command::new("python3")
        .args(["scripts/dist.py", BINARY])
        .arg(tool("nats-server"))
        .arg(machine.path("dist")));
    run(Command::new("tar").args(["-xzf", archive.trim(), "-C"]).arg(machine.folder()));
    let folder = machine.folder().join(Path::new(archive.trim().trim_end_matches(".tar.gz")).file_name().unwrap());

    let text = |name: &str| fs::read_to_string(folder.join(name)).unwrap();
    assert_says(text("LICENSE-APACHE") + &text("LICENSE-MIT"), &["Apache License", "Permission is hereby granted"]);
    assert_says(text("licenses/nats-server.txt"), &["Apache License"]);
    assert_says(text("licenses/nats-server-dependencies.txt"), &["golang.org/x/crypto", "The Go Authors"]);
    assert_says(text("licenses/mesh-tools-dependencies.txt"), &["\ntokio 1.", "Tokio Contributors"]);
    assert_says(text("docs/guides/editor.md"), &["--start"]);

    // A link on PATH is how most people install such a folder.
    std::os::unix::fs::symlink(folder.join("mesh-tools"), machine.path("mesh-tools")).unwrap();
    let user = user_of(&machine.path("mesh-tools"));
    assert_eq!(Path::new(&call_through_an_editor(&user).await), folder.join("nats-server"));
}

#[tokio::test]
async fn the_package_serves_a_call_with_debians_nats_server() {
    let machine = site();
    let package = machine.path("mesh-tools.deb");
    run(Command::new("scripts/deb").args(["dev", "--fast", "--compress-system", "--output", &package]));
    // Installing it in earnest would add a user and a service to this machine.
    run(Command::new("dpkg-deb").args(["--extract", &package, &machine.path("root")]));
    for file in ["lib/systemd/system/mesh-tools.service", "share/doc/mesh-tools/guides/editor.md", "share/man/man1"] {
        assert!(machine.folder().join("root/usr").join(file).exists(), "{file}");
    }

    machine.executable("root/usr/sbin/nats-server", fs::read(tool("nats-server-2.9")).unwrap());
    let program = machine.path("root/usr/bin/mesh-tools");
    let user = user_of(&with_system_folder(&machine, &program, &machine.path("root/usr/sbin")));
    assert_eq!(call_through_an_editor(&user).await, "/usr/sbin/nats-server");
}

#[tokio::test]
async fn without_a_nats_server_the_error_has_the_command_that_installs_it() {
    let machine = site();
    let user = user_of(&with_system_folder(&machine, BINARY, &machine.path("empty")));
    let refusal = crate::editor::refusal(&user, "mcp.json", 1).await;
    assert_says(&refusal, &["nats-server", "PATH", "/usr/sbin", "install it with: "]);

    if fs::read_to_string("/etc/os-release").unwrap().contains("VERSION_CODENAME=bookworm") {
        assert!(refusal.ends_with(": sudo apt install nats-server"), "{refusal}");
    }
    let in_a_terminal = Running::spawn(&mut user.command(&["serve", "--config", "mcp.json"])).finish().await;
    assert_says(in_a_terminal.failed(1), &["install it with: "]);
}
