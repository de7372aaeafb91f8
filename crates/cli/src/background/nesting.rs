//! Notices a gateway that a node has launched. A configuration shows that only if its entry names `mesh-tools`, and
//! not if a shell or a script stands between.

use crate::usage;
use mesh_config::{FileIdentity, Source, config_argument};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The nodes that this process descends from, each with its pid and its configuration.
fn enclosing_nodes() -> impl Iterator<Item = (u32, FileIdentity)> {
    mesh_process::ancestors().filter_map(|pid| {
        let command_line = fs::read(format!("/proc/{pid}/cmdline")).ok()?;
        let args: Vec<OsString> =
            command_line.split(|&byte| byte == 0).map(|arg| OsStr::from_bytes(arg).into()).collect();
        let file = config_argument(&args).filter(|_| args.iter().any(|arg| arg == "serve"))?;
        Some((pid, FileIdentity::of(&Path::new(&format!("/proc/{pid}/cwd")).join(file))))
    })
}

/// Whether a bundle of the file's node has launched this gateway, as an agent does that is a server itself. Counted as
/// a client, it would keep that node running for ever.
pub(super) fn runs_under_node_of(file: &Path) -> bool {
    enclosing_nodes().any(|(_, served)| served == FileIdentity::of(file))
}

/// Fails if this gateway is a module of a node whose tools it would offer. The list of tools would grow without end.
pub(super) fn refuse_loop(file: &Path) -> anyhow::Result<()> {
    if enclosing_nodes().any(|(pid, served)| writes_to_our_stdin(pid) && leads_to(file, &served)) {
        let file = file.display();
        return Err(usage(format!("this entry is a gateway for {file}, which leads back to the node that runs it")));
    }
    Ok(())
}

fn writes_to_our_stdin(pid: u32) -> bool {
    let Ok(stdin) = fs::read_link("/proc/self/fd/0") else { return false };
    let mut descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    descriptors.any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(|target| target == stdin))
}

/// Whether `file` is `goal`, or has a gateway among its modules whose file leads there.
fn leads_to(file: &Path, goal: &FileIdentity) -> bool {
    let mut unvisited: Vec<PathBuf> = vec![file.to_owned()];
    let mut visited = Vec::new();

    while let Some(file) = unvisited.pop() {
        let identity = FileIdentity::of(&file);
        if identity == *goal {
            return true;
        }
        if !visited.contains(&identity) {
            visited.push(identity);
            let config = Source { file: Some(file), ..Source::default() }.load();
            unvisited.extend(config.map(|config| config.files_of_gateways()).unwrap_or_default());
        }
    }
    false
}
