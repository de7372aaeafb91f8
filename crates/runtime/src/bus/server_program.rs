//! Finds the nats-server for a private bus, or says how to install one.

use std::path::{Path, PathBuf};

const PROGRAM: &str = "nats-server";
/// Debian's package is in the first, which is on no ordinary user's `PATH`. An editor's `PATH` may lack the second.
const FOLDERS: [&str; 2] = ["/usr/sbin", "/usr/local/bin"];
/// Releases that are still in use, and have no such package.
const WITHOUT_PACKAGE: [&str; 3] = ["bullseye", "focal", "jammy"];
/// The NATS project's own installer.
const INSTALLER: &str =
    "curl -fsSL https://binaries.nats.dev/nats-io/nats-server/v2@latest | sudo PREFIX=/usr/local/bin sh";

/// Looks on `PATH`, then beside this program, as in the release archive, and then where packages put it.
pub(super) fn find() -> Result<PathBuf, String> {
    let on_path: Vec<_> = std::env::var_os("PATH").iter().flat_map(std::env::split_paths).collect();
    let beside = std::env::current_exe().ok().and_then(|program| Some(program.parent()?.to_owned()));
    let mut others: Vec<_> = beside.into_iter().chain(FOLDERS.map(PathBuf::from)).collect();
    others.dedup();

    let found: Vec<_> =
        on_path.iter().chain(&others).map(|folder| folder.join(PROGRAM)).filter(|path| path.is_file()).collect();
    // Launching one that is not executable gives the right error.
    if let Some(path) = found.iter().find(|path| is_executable(path)).or(found.first()) {
        return Ok(path.clone());
    }

    let others: Vec<_> = others.iter().map(|folder| folder.to_string_lossy()).collect();
    let command = install_command(&std::fs::read_to_string("/etc/os-release").unwrap_or_default());
    Err(format!(
        "the private bus needs {PROGRAM}, which is neither on PATH nor in {}; set [bus] url, or install it with: {command}",
        others.join(", ")
    ))
}

fn is_executable(path: &Path) -> bool {
    rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
}

fn install_command(os_release: &str) -> &'static str {
    let words = |key: &str| -> Vec<&str> {
        let value = os_release.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='));
        value.unwrap_or_default().trim_matches(['"', '\'']).split_whitespace().collect()
    };
    let family = [words("ID"), words("ID_LIKE")].concat();
    let release = [words("VERSION_CODENAME"), words("UBUNTU_CODENAME")].concat();

    if release.iter().any(|name| WITHOUT_PACKAGE.contains(name)) {
        INSTALLER
    } else if family.contains(&"debian") || family.contains(&"ubuntu") {
        "sudo apt install nats-server"
    } else if family.first() == Some(&"fedora") {
        // Red Hat's systems say that they are like Fedora, but lack its package.
        "sudo dnf install nats-server"
    } else if family.contains(&"arch") {
        "sudo pacman -S nats-server"
    } else if family.contains(&"alpine") {
        "sudo apk add nats-server"
    } else {
        INSTALLER
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_system_gets_a_command_that_it_has() {
        for (os_release, word) in [
            ("VERSION_ID=\"12\"\nID=debian\nVERSION_CODENAME=bookworm", "apt"),
            ("ID=linuxmint\nID_LIKE=\"ubuntu debian\"\nUBUNTU_CODENAME=noble", "apt"),
            ("ID=linuxmint\nID_LIKE=\"ubuntu debian\"\nUBUNTU_CODENAME=jammy", "curl"),
            ("ID=fedora", "dnf"),
            ("ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"", "curl"),
            ("ID=manjaro\nID_LIKE=arch", "pacman"),
            ("ID=alpine", "apk"),
            ("", "curl"),
        ] {
            assert!(install_command(os_release).contains(word), "{os_release}");
        }
    }
}
